"""`MeasuredFit`: what `select` returns for a log of measurements."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pbppl.assessment.estimates import Estimate
from pbppl.core import checks
from pbppl.core.arrays import Ints
from pbppl.core.errors import PriorError, WrongSpace
from pbppl.core.labels import percent, text
from pbppl.data.column import objects
from pbppl.data.rows import beside
from pbppl.data.task import Task
from pbppl.features.assessment import Assessment
from pbppl.modelling.base import SiteDraws, name_of
from pbppl.results.acting import FIRST_STEP, measured_rows
from pbppl.results.export import checked_groups
from pbppl.results.fit import Fit
from pbppl.results.measurements import export, plots, storage, summary
from pbppl.results.measurements.rules import Rules
from pbppl.results.parameters import Parameters
from pbppl.results.plots import bound_curve
from pbppl.results.report import render
from pbppl.results.trial import MeasuredTrial
from pbppl.trials.measured import MeasuredDesign


def _for_tables(member: str, instead: str) -> NoReturn:
    raise WrongSpace(f"{member} is about a table of states, and this fit is on measurements. Use {instead}.")


class MeasuredFit(Fit):
    """A `Fit` whose policy acts on any rows of measurements. Print it for a summary."""

    _assessment: Any

    def __init__(self, assessment: Assessment) -> None:
        self._assessment = assessment

    @property
    def task(self) -> Task:
        """The task, with its actions filled in."""
        return self._assessment.steps.task

    @property
    def transitions(self) -> int:
        """The number of transitions read."""
        return len(self._assessment.steps)

    @property
    def policy(self) -> NoReturn:
        _for_tables("`policy`", "`act` or `rules`")

    @property
    def probabilities(self) -> NoReturn:
        _for_tables("`probabilities`", "`act`")

    @property
    def trust(self) -> NoReturn:
        _for_tables("`trust`", "`lam`, which holds for all rows")

    @property
    def engine(self) -> str:
        """How the posterior was found."""
        return "gaussian process"

    @property
    def kl_se(self) -> float:
        """0, as `kl` is in closed form."""
        return 0.0

    @property
    def curve(self) -> pd.DataFrame:
        """The evidence bound's `empirical` term, `kl` and `objective` at each `lam`, for the last Bellman targets."""
        return pd.DataFrame([{"lam": lam, **asdict(score)} for lam, score in self._assessment.learned.curve.items()])

    @cached_property
    def warnings(self) -> list[str]:
        """What to know before acting on the fit. Each names its mend."""
        return list(self._assessment.warnings)

    @property
    def relevance(self) -> pd.Series:
        """Each column's share of what the choice rests on, the largest first. All are 0 if the choice never varies."""
        return summary.relevance(self._assessment)

    def rules(self, depth: int = 3) -> Rules:
        """A decision tree of at most this depth that mimics the policy, with its own value and gain."""
        return Rules.of(self._assessment, checks.count(depth, "depth"))

    def policy_table(self) -> pd.DataFrame:
        """One row for each logged step: its measurements, the `logged_action`, and the `action` of the policy."""
        steps = self._assessment.steps
        actions = objects(self.task.actions or ())
        added = {"step": steps.stage} if steps.stages > 1 else {}
        added |= {"logged_action": actions[steps.action], "action": actions[self._assessment.decisions]}
        added = {beside(name, steps.frame.columns): values for name, values in added.items()}
        return steps.frame.iloc[steps.state].reset_index(drop=True).assign(**added)

    def act(
        self,
        frame: Any,
        step: int | str = FIRST_STEP,
        *,
        columns: str | Sequence[str] | None = None,
        details: bool = False,
        seed: int | None = None,
        encoding: str | None = None,
    ) -> Any:
        """The action for each row, as a Series with the frame's index.

        Args:
            frame: Today's rows, with the log's features: a data frame, or any file that `read_log` takes.
            step: With a horizon, how many decisions came before this one: a number, or the name of a column.
            details: Give a data frame instead, of `action`, its `margin` over the next best in units of reward, and
                whether the row is `far` from anything logged.
        """
        assessment = self._assessment
        policy = assessment.learned.policy
        rows = measured_rows(assessment.steps, frame, step, columns, encoding)
        scores = policy.scores(rows.state, assessment.prior_at(rows.state), rows.step)
        more = {"margin": np.ptp(np.sort(scores)[:, -2:], axis=1), "far": policy.far(rows.state)} if details else {}
        table = rows.answer(self.task.actions or (), scores.argmax(axis=1), **more)
        return table if details else table["action"]

    def explore(self, *, max_cost: float | None = None) -> MeasuredTrial:
        """What to try next: a `Trial`, which gives any rows their actions at random.

        Args:
            max_cost: A cap on the expected loss of value against the baseline while it runs.
        """
        return MeasuredTrial(MeasuredDesign(self._assessment), max_cost)

    def evaluate(self, policy: Any = None) -> Estimate:
        """The model's own belief in its policy, which takes the Bellman targets as known. Act on `value` instead."""
        if policy is not None:
            _for_tables("`evaluate` of another policy", "pbppl.certify")
        return self._assessment.believed_value

    def sample_policies(self, n: int, seed: int = 0) -> NoReturn:
        _for_tables("`sample_policies`", "`act`")

    @property
    def _parameters(self) -> Parameters:
        return _parameters(self._assessment)

    def _groups(self, groups: Collection[str], include_target: bool | None) -> dict[str, Any]:
        if include_target:
            _for_tables("`include_target`", "`act` with details=True")
        return export.to_arviz(self._assessment, checked_groups(groups))

    def plot_bound(self, ax: Any = None) -> Any:
        """The bound against λ, split into its two terms. Like every plot, it returns the Matplotlib axes."""
        return bound_curve(self._assessment.learned.curve, None, ax)

    def plot_trust(self, ax: Any = None) -> NoReturn:
        _for_tables("`plot_trust`", "`plot_bound`")

    def plot_coverage(self, ax: Any = None) -> Any:
        """The logged actions, over the two columns that matter most."""
        return plots.coverage(self._assessment, ax)

    def plot_policy(self, ax: Any = None) -> Any:
        """The policy's actions at the logged rows, over the two columns that matter most."""
        return plots.policy(self._assessment, ax)

    def plot_relevance(self, ax: Any = None) -> Any:
        """The columns that matter most."""
        return plots.relevance(self._assessment, ax)

    @property
    def _decisions(self) -> Ints:
        return self._assessment.decisions

    @property
    def _state_columns(self) -> Sequence[str]:
        return list(self._assessment.steps.frame)

    @property
    def _has_evidence(self) -> bool:
        """With one step the targets are the logged rewards."""
        return self.task.horizon == 1

    def _take_prior(self, functions: Sequence[Callable[..., Any]]) -> None:
        """Whichever of these functions has the prior's name, or the only one, if it gives the values that it gave."""
        prior = self._assessment.prior
        if prior is None or prior.solved is not None or not self._assessment.learned.policy.uses_prior:
            return
        named = [function for function in functions if name_of(function) == prior.function_name]
        if not (named or len(functions) == 1):
            raise PriorError(
                f"This fit trusts its prior, whose function {prior.function_name} can't be saved. Pass it, as in "
                f"load(path, prior={prior.function_name}); or for a comparison, pass a list of them."
            )
        steps = self._assessment.steps
        for function in named or functions:
            vars(prior).update(function=function)
            if np.allclose(prior.at(steps.frame[:100]), steps.prior[:100], 1e-4, 1e-4 * np.abs(steps.prior).max()):
                return
        raise PriorError(
            f"The function that was passed does not give the values that {prior.function_name} gave when the fit was "
            "saved. Pass that function as it was, or fit the log again."
        )

    def _tree(self) -> dict[str, Any]:
        return storage.to_tree(self._assessment)

    def _lines(self) -> list[tuple[str, str]]:
        return [*summary.sections(self._assessment), *self._parameters.lines()]

    def _report(self, entries: Mapping[str, Any], table: pd.DataFrame | None, subject: str) -> bytes:
        rules = self.rules()
        rows = [
            {"If": condition, "Recommended": text(action), "Logged rows": percent(share)}
            for condition, action, share in rules.table().itertuples(index=False)
        ]
        figures = [
            ("The recommended action at the logged rows, over the columns that matter most", self.plot_policy),
            ("The action that was logged there", self.plot_coverage),
            ("How much each column matters", self.plot_relevance),
            *[("The evidence against trust, and its two terms", self.plot_bound)]
            * (self._assessment.prior is not None),
        ]
        parameters = {name: _parameters(entry) for name, entry in entries.items()}
        fill = partial(render.filled, "measurements.html", entries, table, subject, self.explore())
        lines = summary.sections(self._assessment)
        own = {"rules": rows, "rules_lines": rules.lines(), "discounted": self._assessment.study.steps.task.gamma != 1}
        return fill(lines, self.warnings, figures, parameters, priors=[], **own)


def _parameters(assessment: Assessment) -> Parameters:
    model = assessment.prior.model if assessment.prior else None
    return Parameters(model.site_draws(assessment.draws.beta) if model else SiteDraws(), assessment.options.delta)
