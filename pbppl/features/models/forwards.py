"""A model's posterior run forwards: as a simulator, and for what each logged row would be worth without itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import PriorError
from pbppl.data.features import is_category
from pbppl.features.models.density import mean_of
from pbppl.features.models.posterior import Sample
from pbppl.features.models.record import left_out_weights
from pbppl.features.models.rows import NEXT
from pbppl.features.models.sites import fixed_value
from pbppl.features.models.stand_ins import StandIns, missing_parts
from pbppl.features.models.values import VALUE, WithLikelihood
from pbppl.features.solver import ROWS, Outcome, solve
from pbppl.features.steps import FeatureSteps
from pbppl.features.surface import Surface
from pbppl.modelling.precision import own_settings
from pbppl.modelling.programs import Traced
from pbppl.modelling.tracing import run

#: How many draws of the latent sites one simulated batch of steps uses, where later steps follow and where none do.
_DRAWS_OF_MANY = 20
_DRAWS_OF_ONE = 200
#: Over many steps, rows are left out by this many draws.
_LEAVING_OUT = 48


@dataclass(frozen=True, eq=False)
class Forwards:
    """A simulator from a `sample`, whose stand-ins and starts come from those of the `steps` that it has seen."""

    sample: Sample
    steps: FeatureSteps
    seed: int

    @property
    def _gives_values(self) -> bool:
        return isinstance(self.sample.density.evidence.model.function, WithLikelihood)

    @property
    def _once(self) -> bool:
        """Whether the rewards are the Q-values."""
        return self._gives_values or self.steps.task.horizon == 1

    @cached_property
    def _seen(self) -> FeatureSteps:
        return self.steps.take(self.sample.density.evidence.record[self.sample.seen]).pruned()

    @cached_property
    def stand_ins(self) -> StandIns:
        names = [] if self._gives_values else missing_parts(self._seen, self.sample.density.sites.of_step)
        return StandIns(self._seen, names, self.seed)

    @cached_property
    def _latents(self) -> list[dict[str, Any]]:
        shared = self.sample.density.sites.shared
        return [{name: each.values[name] for name in shared} for each in self.sample.evaluations()]

    @cached_property
    def surface(self) -> Surface:
        """The simulator's Q-values."""
        return solve(self, self._seen, self.seed, once=self._once)

    def _sites(self, frame: pd.DataFrame, action: Ints, latents: dict[str, Any], seed: Any) -> dict[str, Any]:
        """One run. Where a mean does as well as a draw it is taken, so that a rare harm always counts."""
        density = self.sample.density
        sites = density.sites
        model = density.evidence.model.at(frame, action)
        trace = run(model, density.task, partial(fixed_value, latents), jax.random.key(seed))
        if self._gives_values:
            return {"reward": trace[VALUE]["value"]}
        found = {name: jnp.asarray(trace[name]["value"], dtype=float) for name in sites.of_step}
        ending_matters = any("terminated" in sites.sources[name] for name in found if name.startswith(NEXT))
        means = found.keys() & ({"reward"} if ending_matters else {"reward", "terminated"})
        return found | {name: mean_of(trace[name], found[name]) for name in means}

    def _runs(self, frame: pd.DataFrame, action: Ints, draws: Ints, seeds: Ints) -> Iterator[dict[str, Floats]]:
        """What each of these draws makes of up to `ROWS` rows."""
        rows = np.arange(ROWS) % len(frame)
        program = Traced(partial(self._sites, frame.iloc[rows], action[rows]), small=False)
        for draw, seed in zip(draws, seeds, strict=True):
            latents = self._latents[draw]
            with own_settings():
                found = program(latents, seed)
            yield {name: values[: len(frame)] for name, values in found.items()}

    def __call__(self, frame: pd.DataFrame, action: Ints, seed: int) -> Outcome:
        """Each step is under a draw of its own. Its reward is the mean over all the draws."""
        rng = np.random.default_rng(seed)
        count = min(len(self.sample), _DRAWS_OF_ONE if self._once else _DRAWS_OF_MANY)
        draws = rng.permutation(len(self.sample))[:count]
        runs = list(self._runs(frame, action, draws, rng.integers(2**31, size=count)))
        own = rng.integers(count, size=len(frame)), np.arange(len(frame))
        stacks = {name: np.stack([each[name] for each in runs]) for name in runs[0]}
        found = {name: stack.mean(axis=0) if name == "reward" else stack[own] for name, stack in stacks.items()}
        return self._outcome(frame, action, found | self.stand_ins(frame, action, rng))

    def _outcome(self, frame: pd.DataFrame, action: Ints, found: dict[str, Floats]) -> Outcome:
        for name, values in found.items():
            if (bad := ~np.isfinite(values)).any():
                raise PriorError(
                    f"Run forwards, the prior {self.sample.density.evidence.model.name} gives a value that is not "
                    f"finite to its site {name!r}, at {frame.iloc[int(bad.argmax())].to_dict()}. Make it work there "
                    "under every action, as by clipping what it feeds back."
                )
        changed = {name: _like(frame[name], found[NEXT + name]) for name in frame if NEXT + name in found}
        ended = found.get("terminated", np.zeros(len(frame))).clip(0, 1)
        return Outcome(frame.assign(**changed), self._net(found["reward"], action), ended)

    def _net(self, reward: Floats, action: Ints) -> Floats:
        """A model describes the reward as it is logged. Only Q-values of many steps are net already."""
        return reward if self._gives_values and self.steps.task.horizon != 1 else self.steps.net(reward, action)

    def left_out_changes(self) -> Floats:
        """(n, A) how each seen row's Q-values would move if the posterior had not seen it. Other rows have 0.

        Q is the reward and the `surface`'s value after it, so a row counts only by its own step.
        """
        density = self.sample.density
        frame = density.evidence.model.frame
        n_actions = self.steps.n_actions
        changes = np.zeros((len(frame), n_actions))
        if not (density.sites.shared and density.sites.observed):
            return changes
        count = min(len(self.sample), _DRAWS_OF_ONE if self._once else _LEAVING_OUT)
        draws = np.linspace(0, len(self.sample), count, endpoint=False).astype(int)
        evaluations = self.sample.thinned(count).evaluations()
        log_likelihood = np.array([sum(each.log_likelihood.values()) for each in evaluations], dtype=np.float32)
        seen = np.flatnonzero(self.sample.seen)
        for rows in np.split(seen, range(ROWS, len(seen), ROWS)):
            weights = left_out_weights(log_likelihood[:, rows]) - 1 / count
            for action in range(n_actions):
                worth = self._worth(frame.iloc[rows].reset_index(drop=True), np.full(len(rows), action), draws)
                changes[rows, action] = (weights * (worth - worth.mean(axis=0))).sum(axis=0)
        return changes

    def _worth(self, frame: pd.DataFrame, action: Ints, draws: Ints) -> Floats:
        """(D, n) under each draw, with the same luck."""
        others = self.stand_ins(frame, action, np.random.default_rng(self.seed))
        runs = [each | others for each in self._runs(frame, action, draws, np.full(len(draws), self.seed))]
        found = {name: np.concatenate([each[name] for each in runs]) for name in runs[0]}
        action = np.tile(action, len(draws))
        if self._once:
            return self._net(found["reward"], action).reshape(len(draws), -1)
        outcome = self._outcome(frame.iloc[np.tile(np.arange(len(frame)), len(draws))], action, found)
        later = self.steps.task.gamma * (1 - outcome.ended) * self.surface.values(outcome.following).max(axis=1)
        return (outcome.reward + later).reshape(len(draws), -1)


def _like(column: pd.Series, values: Floats) -> Any:
    """Simulated values as a column of the same kind."""
    if not is_category(column):
        return values
    count = len(column.cat.categories)
    if (bad := (values % 1 != 0) | (values < -1) | (values >= count)).any():
        raise PriorError(
            f"The prior's site {NEXT + str(column.name)!r} gave {values[bad.argmax()]:g}. For a category it must give "
            f"codes from 0 to {count - 1}, as features.codes does."
        )
    return pd.Categorical.from_codes(values.astype(int), dtype=column.dtype)
