"""NumPyro models that also carry their parameters, so that fitting them needs no JAX."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from pbppl.core import checks, limits
from pbppl.core.arrays import Floats
from pbppl.core.errors import PriorError
from pbppl.core.labels import plural
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.modelling.base import Prior
from pbppl.tabular.inference.data import DirichletPrior, NormalPrior, RewardPrior, finite_by_pair
from pbppl.tabular.priors.reading import ReadyMade
from pbppl.tabular.problem import Layout, Problem, infer
from pbppl.tabular.problem.endings import as_task_sees
from pbppl.tabular.problem.flags import split_log
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.pooling import Observed, Pool
from pbppl.tabular.problem.steps import Steps
from pbppl.tabular.targets.transitions import reference_concentration


def _sample(site: str, kind: str, *parameters: Any) -> Any:
    """Declare a NumPyro site, without the validation that would reject a zero concentration or an ignored NaN."""
    import numpyro

    return numpyro.sample(site, getattr(numpyro.distributions, kind)(*parameters, validate_args=False))


def checked_strength(strength: float | None) -> float:
    return checks.number(strength, "strength", "a positive number of pseudo-counts", lambda s: s > 0, PriorError)


def dirichlet(T: ArrayLike, strength: float) -> Prior:
    """The prior ``T ~ Dirichlet(strength * T)``: a model of the transitions, worth `strength` visits a pair.

    Args:
        T: (S, A, S) probabilities; or (S, A, K) with `successors`; or (G, K) with `tied`. Zeros are
            beliefs that data can overrule. The pairs of terminal states and forbidden actions may be all zero.
        strength: Pseudo-counts a pair.

    Example:
        >>> dirichlet([[[0.9, 0.1]], [[0.0, 1.0]]], strength=20)
        <prior: Dirichlet of shape (2, 1, 2), strength 20>
    """
    name = "The prior's T"
    array = checks.floats(T, name, PriorError)
    if array.ndim not in (2, 3):
        raise PriorError(f"{name} has shape {array.shape}. Give it shape (S, A, S), (S, A, K) or (G, K).")
    checks.non_negative(array, name, PriorError)
    total = array.sum(axis=-1, keepdims=True)
    checks.distributions(np.where(total == 0, 1, total), name, PriorError)
    return _Dirichlet(checks.frozen(array), checked_strength(strength))


@dataclass(frozen=True, eq=False, repr=False)
class _Dirichlet(ReadyMade):
    T: Floats
    strength: float

    def __call__(self, task: Task | None = None) -> Any:
        return _sample("T", "Dirichlet", _or_reference(self.strength * self.T))

    def read(self, problem: Problem) -> DirichletPrior:
        if rewards_only(problem.task):
            raise PriorError(
                "With one step and logged rewards, a prior on T has nothing to say. Put the belief on 'R'."
            )
        pairs = problem.layout.transitions_by_pair(self.T, "The prior's T", PriorError)
        return DirichletPrior.from_pairs(self.strength * pairs, problem.layout, "The prior's T")

    def shape(self) -> tuple[int, ...]:
        return self.T.shape[:2] if self.T.ndim == 3 else ()

    def describe(self) -> str:
        return f"Dirichlet of shape {self.T.shape}, strength {self.strength:g}"


@dataclass(frozen=True, eq=False, repr=False)
class FromLog(ReadyMade):
    log: Log
    strength: float

    def _steps(self, layout: Layout) -> Steps:
        log = as_task_sees(self.log, layout.task)
        log = log if layout.patterns == 1 else split_log(log, layout.states, layout.patterns)
        return Steps.of(log, layout, "the prior's log")

    def _alpha(self, layout: Layout, steps: Steps) -> csr_array:
        counts = steps.counts(layout)
        return counts.multiply(self.strength / np.maximum(counts.sum(axis=1), 1)[:, None]).tocsr()

    def _rewards(self, layout: Layout, steps: Steps) -> tuple[Pool, Floats, Floats]:
        """The log's pooled rewards, their (P,) means as logged, and the visits that those are worth."""
        pool = Pool(layout, Observed.of(layout, steps))
        n = pool.observed.n
        return (
            pool,
            self.log.sign * pool.updated(*pool.reference, n)[0],
            np.minimum(self.strength, n + pool.reference[1]),
        )

    def __call__(self, task: Task | None = None) -> Any:
        task = task or (Task(0) if len(self.log) else Task(horizon=1))
        task, _ = infer.with_labels(task, [as_task_sees(self.log, task)], ())
        layout = Layout.of(task)
        shape = len(layout.states), len(layout.actions), layout.width
        limits.DENSE_ENTRIES.check(math.prod(shape), "As a NumPyro model, the prior's T would have", limits.SPARSER)
        steps = self._steps(layout)
        drawn = None
        if task.reward is None and steps.reward is not None:
            pool, mean, visits = self._rewards(layout, steps)
            sd = np.sqrt(pool.observed.variance / visits)
            drawn = _sample("R", "Normal", layout.to_table(mean, mean.mean()), layout.to_table(sd, sd.mean()))
        if rewards_only(task):
            return drawn
        concentration = np.zeros(shape)
        concentration[layout.state, layout.action] = self._alpha(layout, steps)[layout.group][:, :-1].toarray()
        return _sample("T", "Dirichlet", _or_reference(concentration, task))

    def read(self, problem: Problem) -> DirichletPrior | RewardPrior:
        layout = problem.layout
        rewards = problem.rewards
        steps = self._steps(layout)
        moves = None if rewards_only(problem.task) else self._transitions(problem, steps)
        if steps.reward is not None and rewards.noisy:
            pool, mean, visits = self._rewards(layout, steps)
            warnings = moves.warnings if moves else steps.warnings
            return RewardPrior(mean, visits * (pool.observed.n > 0), "visits", beside=moves, warnings=warnings)
        if moves is None:
            raise PriorError(
                "The prior's log has no rewards, and with one step it could tell of nothing else. "
                "Name its reward column with columns={'reward': ...}."
            )
        if steps.reward is None or rewards.unseen is None:
            return moves
        slot = np.where(steps.ended, layout.width, np.maximum(steps.slot, 0))
        known = (
            steps.counted & ~np.append(rewards.unseen, not problem.can_end.any())[layout.next_state(steps.pair, slot)]
        )
        if np.allclose(rewards.at(steps.pair, slot)[known], steps.reward[known]):
            return moves
        warning = (
            "In the fitted log the reward follows from the next state, and the prior's log has other rewards. "
            "Only its transitions are used. Check that the two logs measure the same thing."
        )
        return replace(moves, warnings=(*moves.warnings, warning))

    def _transitions(self, problem: Problem, steps: Steps) -> DirichletPrior:
        warnings = steps.warnings
        alpha = self._alpha(problem.layout, steps).tocoo()
        # An outcome "ended" exists only where the fitted log has one.
        stray = (alpha.col == problem.layout.width) & ~problem.can_end[alpha.row]
        if stray.any():
            warnings += (
                f"The prior's log ends episodes in {plural(stray.sum(), 'pair')} where the fitted log never does, "
                "and those steps are left out of the prior. Give them a terminal next state to use them.",
            )
        alpha.data[stray] = 0
        return replace(DirichletPrior.of(alpha.tocsr()), warnings=warnings)

    def source_log(self) -> Log:
        return self.log

    def describe(self) -> str:
        size = plural(len(self.log.decisions()), "row") if self.log.assumed_one_run else self.log.describe()
        return f"a log of {size}, strength {self.strength:g}"


def normal(Q: ArrayLike, scale: ArrayLike) -> Prior:
    """The prior ``Q ~ Normal(Q, scale)`` on the optimal Q-values, such as an old agent's.

    Args:
        Q: (S, A) values. Those of terminal states and forbidden actions are ignored.
        scale: The standard deviation: a number, or an array that broadcasts to (S, A).

    Example:
        >>> normal([[1.0, 2.0], [0.5, 0.0]], scale=0.1)
        <prior: Normal on Q of shape (2, 2)>
    """
    loc = checks.floats(Q, "The prior's Q", PriorError)
    sd = checks.floats(scale, "scale", PriorError)
    if (
        loc.ndim != 2
        or any(n not in (1, m) for n, m in zip(sd.shape[::-1], loc.shape[::-1], strict=False))
        or sd.ndim > 2
    ):
        raise PriorError(
            f"Q has shape {loc.shape} and scale {sd.shape}. Give Q shape (S, A), and scale that or one number."
        )
    checks.non_negative(sd, "scale", PriorError)
    if sd.ndim == 0:
        checks.number(sd, "scale", "a positive number", lambda s: s > 0, PriorError)
    return _Normal(checks.frozen(loc), checks.frozen(np.broadcast_to(sd, loc.shape)))


@dataclass(frozen=True, eq=False, repr=False)
class _Normal(ReadyMade):
    Q: Floats
    scale: Floats

    def __call__(self, task: Task | None = None) -> Any:
        return _sample("Q", "Normal", self.Q, self.scale)

    def read(self, problem: Problem) -> NormalPrior:
        return NormalPrior.from_arrays(self.Q, self.scale, problem.layout)

    def shape(self) -> tuple[int, ...]:
        return self.Q.shape

    def describe(self) -> str:
        return f"Normal on Q of shape {self.Q.shape}"


def rewards(R: ArrayLike, strength: float) -> Prior:
    """A prior on the mean rewards that a log estimates: a forecast, worth `strength` visits a pair.

    Called as a model it has no log to say how noisy a visit is. It is then ``Beta(strength * R, strength * (1 - R))``
    if all of `R` lies strictly between 0 and 1, and otherwise Normal, with the variance of `R` over `strength`.

    Args:
        R: (S, A) mean rewards. Those of terminal states and forbidden actions are ignored.
        strength: Visits a pair. For a rate near 1%, 100 visits are one expected click.

    Example:
        >>> rewards([[0.02, 0.05], [0.04, 0.01]], strength=500)
        <prior: mean rewards of shape (2, 2), strength 500>
    """
    means = checks.floats(R, "The prior's R", PriorError)
    if means.ndim != 2:
        raise PriorError(f"The prior's R has shape {means.shape}. Give it shape (S, A), for (states, actions).")
    return _Rewards(checks.frozen(means), checked_strength(strength))


@dataclass(frozen=True, eq=False, repr=False)
class _Rewards(ReadyMade):
    R: Floats
    strength: float

    def __call__(self, task: Task | None = None) -> Any:
        if ((self.R > 0) & (self.R < 1)).all():
            return _sample("R", "Beta", self.strength * self.R, self.strength * (1 - self.R))
        scale = (np.nanstd(self.R) or 1) / self.strength**0.5
        return _sample("R", "Normal", self.R, scale)

    def read(self, problem: Problem) -> RewardPrior:
        if not problem.rewards.logged:
            raise PriorError(
                "The task declares `reward`, so a prior on R has nothing to say. Leave out one of the two."
            )
        layout = problem.layout
        mean = finite_by_pair(self.R, layout, "The prior's R")
        low, high = sorted(layout.sign * end + 0 for end in problem.task.reward_range or (-np.inf, np.inf))
        if (bad := (mean < low) | (mean > high)).any():
            raise PriorError(
                f"The prior's R is {mean[bad.argmax()]:g} at {layout.name(bad.argmax())}, outside the task's "
                f"reward_range {low, high}. Give it in the log's units, or widen the range."
            )
        return RewardPrior(mean, np.full(layout.n_pairs, self.strength), "visits")

    def shape(self) -> tuple[int, ...]:
        return self.R.shape

    def describe(self) -> str:
        return f"mean rewards of shape {self.R.shape}, strength {self.strength:g}"


def _or_reference(concentration: Floats, task: Task | None = None) -> Floats:
    """A Dirichlet can't be all zero, so such pairs take the reference."""
    silent = ~concentration.any(axis=-1, keepdims=True)
    return np.where(silent, reference_concentration(concentration.shape, task), concentration)
