"""Stand-ins, fitted to the log, for the parts of a step that a model leaves out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints
from pbppl.data.features import equal_rows, is_category
from pbppl.data.task import Task
from pbppl.features.encoding import Encoding
from pbppl.features.learning import process_alone
from pbppl.features.models.rows import NEXT
from pbppl.features.policy import Policy
from pbppl.features.steps import FeatureSteps
from pbppl.study.options import Options


def regression(steps: FeatureSteps, outcome: Floats, seed: int) -> Policy:
    """The learner's own fit to an (N,) outcome of the steps, whose Q-values are that outcome's means."""
    once = replace(steps, task=Task(horizon=1, actions=steps.task.actions), gross=outcome, step=0 * steps.step)
    once = replace(once, next_state=once.state, ended=np.ones(len(once), dtype=bool), cost=0 * once.cost)
    return process_alone(once, Options(seed=seed, caution=0.0))


def missing_parts(steps: FeatureSteps, given: tuple[str, ...]) -> list[str]:
    """The sites that a simulator needs, and a model with the `given` ones lacks."""
    parts = ["reward"]
    if steps.task.horizon != 1:
        going = steps.take(steps.known & ~steps.ended)
        parts += ["terminated"] * bool(steps.ended.any())
        changes = (
            name for name in steps.frame if not equal_rows(steps.frame[[name]], going.state, going.next_state).all()
        )
        parts += [NEXT + name for name in changes]
    return [name for name in parts if name not in given]


@dataclass(frozen=True, eq=False)
class StandIns:
    """For these `names` of sites.

    The reward and the chance of ending come from the learner. A number follows a linear regression for each action,
    plus a logged residual. A category follows a logged step with the same label and action.
    """

    steps: FeatureSteps
    names: list[str]
    seed: int

    @cached_property
    def _means(self) -> dict[str, Policy]:
        known = self.steps.take(self.steps.known)
        outcomes = {"reward": (self.steps, self.steps.as_logged), "terminated": (known, 1.0 * known.ended)}
        return {name: regression(*outcomes[name], self.seed) for name in self.names if name in outcomes}

    @cached_property
    def _going(self) -> FeatureSteps:
        return self.steps.take(self.steps.known & ~self.steps.ended)

    @cached_property
    def _encoding(self) -> Encoding:
        return Encoding.of(self.steps.frame)

    def _terms(self, frame: pd.DataFrame, action: Ints) -> Floats:
        """The inputs, the actions' flags, and their products at half the scale."""
        inputs = self._encoding.inputs(frame)
        flags = np.eye(self.steps.n_actions, dtype=np.float32)[action]
        return np.hstack([inputs, flags, (inputs[:, None] * flags[..., None]).reshape(len(frame), -1) / 2])

    @cached_property
    def _numbers(self) -> dict[str, tuple[Any, Floats]]:
        """Each number's regression, and its residuals. It has only the terms that the log speaks for."""
        from sklearn.feature_selection import SelectFwe, f_regression
        from sklearn.linear_model import LinearRegression

        going = self._going
        if not len(going):
            return {}
        terms = self._terms(going.frame.iloc[going.state], going.action).astype(float)
        fits = {}
        for name in (name for name in going.frame if NEXT + name in self.names and not is_category(going.frame[name])):
            after = going.frame[name].to_numpy()[going.next_state]
            seen = np.isfinite(after)
            if seen.sum() < 3:
                continue
            with np.errstate(all="ignore"):
                used = SelectFwe(f_regression).fit(terms[seen], after[seen]).get_support()
            fit = LinearRegression().fit(np.column_stack([terms[seen][:, used], np.ones(seen.sum())]), after[seen])
            slopes = np.zeros(terms.shape[1])
            slopes[used] = fit.coef_[:-1]
            fits[name] = slopes, after[seen] - terms[seen] @ slopes
        return fits

    def __call__(self, frame: pd.DataFrame, action: Ints, rng: np.random.Generator) -> dict[str, Any]:
        """(n,) for each name: the mean of the reward or the ending, or a draw of a feature's value or code."""
        rows = np.arange(len(frame))
        nothing = np.zeros((len(frame), self.steps.n_actions, 1))
        found: dict[str, Any] = {name: fit.scores(frame, nothing, 0)[rows, action] for name, fit in self._means.items()}
        terms = self._terms(frame, action) if self._numbers else np.zeros(0)
        for name, (slopes, residuals) in self._numbers.items():
            logged = self.steps.frame[name]
            drawn = terms @ slopes + rng.choice(residuals, len(frame))
            found[NEXT + name] = drawn.clip(logged.min(), logged.max())
        for name in (name for name in frame if NEXT + name in self.names and is_category(frame[name])):
            found[NEXT + name] = self._next_codes(name, frame[name].cat.codes.to_numpy(int), action, rng)
        return found

    def _next_codes(self, name: str, codes: Ints, action: Ints, rng: np.random.Generator) -> Ints:
        """Where no logged step had that label and action, the label stays."""
        going = self._going
        logged = going.frame[name].cat.codes.to_numpy(int)
        cells = logged[going.state] * going.n_actions + going.action
        order = np.argsort(cells, kind="stable")
        first, end = (
            np.searchsorted(cells[order], codes * going.n_actions + action, side) for side in ("left", "right")
        )
        picked = np.minimum(first + (rng.random(len(codes)) * (end - first)).astype(int), len(order) - 1)
        return np.where(end > first, logged[going.next_state[order[picked]]], codes)
