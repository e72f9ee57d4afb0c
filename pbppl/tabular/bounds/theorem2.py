"""Theorem 2 of Fard and Pineau (2010): the bound for priors on transitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbppl.core.errors import OptionError
from pbppl.tabular.bounds.criterion import Score
from pbppl.tabular.bounds.empirical import empirical_values
from pbppl.tabular.bounds.paper import PaperBound, checked, fewest_samples
from pbppl.tabular.posterior import Posterior
from pbppl.tabular.problem import Problem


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
