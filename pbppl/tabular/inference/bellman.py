"""The Gaussian working likelihood of Q-values: each pair observes the mean of r + γV over its logged steps."""

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.core.errors import TaskError
from pbppl.core.pooling import Moments
from pbppl.tabular.inference.data import NormalPrior
from pbppl.tabular.planning import empirical_mdp, optimal_plan
from pbppl.tabular.posterior.values import Targets
from pbppl.tabular.problem import Problem

#: No pair's standard deviation counts as less than this share of the range of rewards.
FLOOR = 1e-3


def reference_normal(values: tuple[float, float] | None) -> NormalPrior:
    """The Normal that is centred on the range of values, and has its ends one standard deviation away."""
    if values is None:
        raise TaskError(
            "A prior on Q needs the range of possible values. Give the task `return_range`; with a gamma below 1, "
            "`reward` or `reward_range` will do."
        )
    low, high = values
    return NormalPrior(np.array((low + high) / 2), np.array(((high - low) / 2 or 1.0) ** -2))


class Bellman:
    """The empirical Bellman operator B̂, and the noise of its targets.

    Attributes:
        n: (P,) the steps that inform each pair.
        reference: What a prior on Q becomes at λ = 0.
    """

    def __init__(self, problem: Problem) -> None:
        problem.layout.refuse_horizon("A prior on Q", "Put the prior on `T` or `R`, or give only `gamma`.")
        self.problem = problem
        self.n = problem.pooled_visits
        self.reference = reference_normal(problem.value_range)
        self._rewards = problem.rewards.unpooled
        self.mdp = empirical_mdp(problem).finite()
        self._seen = problem.counts[problem.layout.group].tocoo()

    def targets(self, V: Floats) -> Targets:
        """What each pair observes if V follows it. Its variance is shrunk, since alone that is often too small."""
        problem = self.problem
        n = self.n
        X = self._rewards.worth(self._seen.row, self._seen.col, V)
        moments = Moments.of(self._seen.row, X, self._seen.data, len(n))
        pooled = moments.pooled_variance
        if len(X) and not moments.dof.any():
            pooled = float(np.var(X))
        low, high = problem.rewards.bounds
        variance = np.maximum(moments.shrunk_variance(2, pooled), (FLOOR * (high - low or 1)) ** 2)
        reward_error = 0 if self._rewards.se is None else self._rewards.se**2
        return Targets(self.mdp.backup(V), n / (variance + n * reward_error))

    def empirical(self) -> Targets:
        """The targets at Q̂, the fixed point of B̂."""
        return self.targets(optimal_plan(self.mdp).V)
