"""The Gaussian working likelihood of Q-values: each pair observes the mean of r + γV over its logged steps."""

from dataclasses import replace

import numpy as np

from pbppl.arrays import Floats, run_ids, sum_by, take_runs
from pbppl.planning.mdp import empirical_outcomes
from pbppl.posterior.base import LONGEST
from pbppl.posterior.values import Targets, settle
from pbppl.priors.reference import reference_normal
from pbppl.problem import Problem

#: No pair's standard deviation counts as less than this share of the range of rewards.
FLOOR = 1e-3


class Bellman:
    """The empirical Bellman operator B̂, and the noise of its targets."""

    def __init__(self, problem: Problem) -> None:
        problem.layout.refuse_horizon("A prior on Q", "Put the prior on `T` or `R`, or give only `gamma`.")
        self.problem, self.n = problem, problem.pooled_visits
        self.wide = reference_normal(problem.value_range)
        outcomes = empirical_outcomes(problem)
        self.mdp = replace(outcomes.mdp(problem.rewards), gamma=min(problem.layout.gamma, LONGEST))
        entries, bounds = take_runs(outcomes.bounds, problem.layout.group)
        self._row, self._slot, self._share = (
            run_ids(bounds),
            outcomes.slot[0, entries],
            outcomes.probability[0, entries],
        )

    def targets(self, V: Floats) -> Targets:
        """σ̂² is shrunk towards the pooled variance by two observations: alone it is 0 at n = 1, and often too small."""
        problem, n, pair = self.problem, self.n, self._row
        value = self.mdp.backup(V)
        X = (
            problem.rewards.at(pair, self._slot)
            + self.mdp.gamma * np.append(V, 0)[problem.layout.next_state(pair, self._slot)]
        )
        squares, repeats = n * sum_by(pair, self._share * (X - value[pair]) ** 2, len(n)), np.maximum(n - 1, 0)
        pooled = squares.sum() / repeats.sum() if repeats.any() else float(np.var(X)) if len(X) else 0.0
        low, high = problem.rewards.bounds
        variance = np.maximum((squares + 2 * pooled) / (repeats + 2), (FLOOR * (high - low or 1)) ** 2)
        reward_error = 0 if problem.rewards.se is None else problem.rewards.se**2
        return Targets(value, n / (variance + n * reward_error))

    def empirical(self) -> Targets:
        """The targets at Q̂, the fixed point of B̂."""
        return self.targets(settle(self.mdp, np.ones(len(self.n)), np.zeros(len(self.n))).V)
