"""Theorem 3 of Fard and Pineau (2010): the bound for priors on Q-values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pbppl.tabular.bounds.criterion import Score
from pbppl.tabular.bounds.empirical import td_error
from pbppl.tabular.bounds.paper import PaperBound, checked, fewest_samples
from pbppl.tabular.posterior import Posterior
from pbppl.tabular.problem import Problem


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
    least, most = _value_range(problem)
    if problem.ends:
        least = min(least, 0)
        most = max(most, 0)
    return max(most - least, high - low + problem.task.gamma * (most - least))


def _value_range(problem: Problem) -> tuple[float, float]:
    assert problem.value_range is not None
    return problem.value_range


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
