"""The bounds of Fard and Pineau (2010): Theorem 2 for priors on transitions, and Theorem 3 for priors on Q-values."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, ClassVar, ParamSpec, TypeVar

import numpy as np

from pbppl.bounds.evidence import Score
from pbppl.core import checks
from pbppl.core.arrays import Ints
from pbppl.core.errors import OptionError
from pbppl.core.labels import listing, plural
from pbppl.tabular.bounds.criterion import Criterion
from pbppl.tabular.bounds.empirical import empirical_values, td_error
from pbppl.tabular.posterior import Posterior
from pbppl.tabular.problem import Problem

#: The paper's search: λ from 0 to 1 in tenths.
TENTHS = tuple(j / 10 for j in range(11))


def name_pairs(problem: Problem, pairs: Ints) -> str:
    """Count and name some pairs for a message, as in "2 pairs: (state 0, action 1), (state 3, action 1)"."""
    names = listing((f"({problem.layout.name(pair)})" for pair in pairs), 4)
    return f"{plural(len(pairs), 'pair')}: {names}"


def fewest_samples(problem: Problem) -> float:
    """The theorems' n_min. Only a fold can have a pair with one sample, and its score only chooses λ."""
    return max(float(problem.pooled_visits.min()), 2.0)


class PaperBound(Criterion):
    """A bound that needs γ < 1 and a fixed sample of at least two in every pair, and searches λ in tenths.

    Attributes:
        constant: The name of its one argument, which is also an option of `select`.
    """

    constant: ClassVar[str]
    grid = TENTHS
    reference_weight = 0.0

    def check(self, problem: Problem) -> list[str]:
        if problem.task.horizon:
            raise OptionError(f"{self.name} is for a task with no horizon. Use the default bound='evidence'.")
        if problem.task.gamma == 1:
            raise OptionError(f"{self.name} needs gamma (γ) below 1. Lower it, or use the default bound='evidence'.")
        if (short := np.flatnonzero(problem.pooled_visits < 2)).size:
            raise OptionError(
                f"{self.name} needs at least 2 samples in every pair, and there are fewer in "
                f"{name_pairs(problem, short)}. Use the default bound='evidence', which needs none."
            )
        if problem.fixed_sizes:
            return []
        return [
            f"{self.name} assumes that each pair's sample size was fixed in advance, so on logged episodes "
            "its objective is only a score. The default bound='evidence' needs no such assumption."
        ]


P = ParamSpec("P")
R = TypeVar("R")

_COUNT = "a whole number of at least 1", lambda x: x >= 1 and x.is_integer()
_RULES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "value": ("a finite number", lambda x: True),
    "td_error": ("a number of at least 0", lambda x: x >= 0),
    "kl": ("a number of at least 0, or inf", lambda x: x >= 0),
    "radius": ("a number of at least 0, or inf", lambda x: x >= 0),
    "n_states": _COUNT,
    "n_actions": _COUNT,
    "n_min": ("at least 2", lambda x: x >= 2),
    "gamma": ("a number from 0 to below 1", lambda x: 0 <= x < 1),
    "k": ("a positive number", lambda x: x > 0),
    "c": ("a number of at least 0", lambda x: x >= 0),
    "delta": ("a number strictly between 0 and 1", lambda x: 0 < x < 1),
}
_MAY_BE_INFINITE = ("kl", "radius", "k")


def checked(formula: Callable[P, R]) -> Callable[P, R]:
    """Check each argument that has a rule under its name, unless it is left at its default."""
    signature = inspect.signature(formula)

    def exempt(name: str, value: Any) -> bool:
        infinite = name in _MAY_BE_INFINITE and isinstance(value, float) and value == math.inf
        return infinite or name not in _RULES or value is signature.parameters[name].default

    @wraps(formula)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            if not exempt(name, value):
                checks.number(value, name, *_RULES[name])
        return formula(*args, **kwargs)

    return wrapper


@checked
def theorem2(value: float, kl: float, *, n_states: int, n_min: float, k: float, delta: float = 0.05) -> float:
    """Equations 6 and 7: a lower bound on the mean true value of the optimal policy of a model drawn from q.

    Args:
        value: The mean value of those policies in the empirical MDP.
        kl: KL(q ‖ p).
        n_min: The fewest samples in any pair.
        k: Lemma 1's constant. Above `proven_k`, the result is a score and bounds nothing.

    Example:
        >>> round(theorem2(1.5, 10.0, n_states=10, n_min=20, k=200), 4)
        1.4919
    """
    if kl == math.inf:
        return -math.inf
    complexity = kl - math.log(delta) + n_states * math.log(2) + math.log(n_states) + math.log(n_min)
    return value - math.sqrt(complexity / ((n_min - 1) * k**2 / 2))


def lemma1_k(problem: Problem) -> float:
    """The k of Lemma 1: transitions within kε of the truth, in L1, give values within ε."""
    task = problem.task
    rewards = problem.rewards
    assert task.reward is not None
    span = float(np.ptp(np.append(rewards.values, 0) if problem.ends else rewards.values))
    sensitivity = task.gamma * span if task.reward.ndim == 2 else span / 2
    return (1 - task.gamma) ** 2 / sensitivity if sensitivity else math.inf


@dataclass(frozen=True)
class Theorem2(PaperBound):
    """The paper's criterion for transition priors. `k` is the proven constant unless given."""

    k: float | None = None

    name = "Theorem 2"
    constant = "k"

    def check(self, problem: Problem) -> list[str]:
        warnings = super().check(problem)
        if problem.rewards.logged:
            raise OptionError(
                "Theorem 2 needs known rewards. Give the task `reward`, or use the default bound='evidence'."
            )
        if self.k is not None and self.k > lemma1_k(problem):
            warnings.append(
                f"k = {self.k:g} is above the proven {lemma1_k(problem):.3g}, so the objective is a score and "
                "bounds nothing. Leave `k` out for the theorem as proven."
            )
        return warnings

    def score(self, posteriors: Sequence[Posterior], *, delta: float, draws: int, seed: int) -> list[Score]:
        problem = posteriors[0].problem
        S = len(problem.layout.states)
        n_min = fewest_samples(problem)
        k = lemma1_k(problem) if self.k is None else self.k
        values = empirical_values([q.belief for q in posteriors], draws, seed).tolist()
        return [
            Score(value, q.kl, theorem2(value, q.kl, n_states=S, n_min=n_min, k=k, delta=delta))
            for q, value in zip(posteriors, values, strict=True)
        ]


@checked
def theorem3(
    td_error: float,
    kl: float,
    *,
    n_states: int,
    n_actions: int,
    n_min: float,
    gamma: float,
    c: float,
    delta: float = 0.05,
) -> float:
    """Equations 13 and 14: an upper bound on E_q ‖Q − Q*‖∞.

    Args:
        td_error: E_q ‖Q − B̂Q‖∞.
        kl: KL(q ‖ p).
        n_min: The fewest samples in any pair.
        c: The width of the range of r + γ max Q. Below `proven_c`, the result is a score and bounds nothing.

    Example:
        >>> round(theorem3(0.2, 100.0, n_states=45, n_actions=4, n_min=20, gamma=0.9, c=0.1), 3)
        3.711
    """
    if kl == math.inf:
        return math.inf
    complexity = kl - math.log(delta) + math.log(n_states) + math.log(n_actions) + math.log(n_min)
    return td_error / (1 - gamma) + math.sqrt(complexity * c**2 / (2 * (n_min - 1) * (1 - gamma) ** 2))


def target_width(problem: Problem) -> float:
    """The width of the range in which r + γ max Q lies, when Q is within the range of values."""
    low, high = problem.rewards.bounds
    assert problem.value_range is not None
    least, most = problem.value_range
    if problem.ends:
        least = min(least, 0)
        most = max(most, 0)
    return max(most - least, high - low + problem.task.gamma * (most - least))


@dataclass(frozen=True)
class Theorem3(PaperBound):
    """The paper's criterion for Q-value priors. It minimises the theorem, so its scores are the negatives."""

    c: float | None = None

    name = "Theorem 3"
    constant = "c"

    def check(self, problem: Problem) -> list[str]:
        warnings = super().check(problem)
        if self.c is not None and self.c < target_width(problem):
            warnings.append(
                f"c = {self.c:g} is below the proven {target_width(problem):.3g}, so the objective is a score and "
                "bounds nothing. Leave `c` out for the theorem as proven."
            )
        elif problem.rewards.logged and problem.task.reward_range is None:
            warnings.append(
                "Theorem 3 needs the range of rewards, and the log's was used, so the objective is only a score. "
                "Give the task `reward_range`."
            )
        return warnings

    def score(self, posteriors: Sequence[Posterior], *, delta: float, draws: int, seed: int) -> list[Score]:
        problem = posteriors[0].problem
        layout = problem.layout
        gamma = problem.task.gamma
        S, A = layout.pair_of.shape
        bound = partial(theorem3, n_states=S, n_actions=A, n_min=fewest_samples(problem), gamma=gamma, delta=delta)
        c = target_width(problem) if self.c is None else self.c
        errors = [td_error(q.belief, draws, seed) for q in posteriors]
        return [
            Score(-error / (1 - gamma), q.kl, -bound(error, q.kl, c=c))
            for q, error in zip(posteriors, errors, strict=True)
        ]
