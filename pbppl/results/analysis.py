"""What follows from a record. Each part is computed when first asked for, and then kept."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pbppl.arrays import Floats, Ints, sum_by
from pbppl.planning import MDP
from pbppl.planning.chain import occupancy, policy_values
from pbppl.posterior.base import LONGEST
from pbppl.results.record import Record


@dataclass(frozen=True, eq=False)
class Estimate:
    """The posterior of a policy's value, averaged over the start distribution.

    Attributes:
        mean: The posterior mean.
        interval: The central credible interval. It holds only if the model is right.
        draws: The posterior draws behind both.
    """

    mean: float
    interval: tuple[float, float]
    draws: Floats = field(repr=False)

    @classmethod
    def of(cls, draws: Floats, delta: float) -> "Estimate":
        low, high = np.quantile(draws, [delta / 2, 1 - delta / 2])
        return cls(float(draws.mean()), (float(low), float(high)), draws)


class Analysis:
    """The values and coverage of a record's policy. Every policy meets the same draws of the model."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.problem = record.problem
        self.belief = record.posterior.belief
        self.transitions = self.belief.world
        #: The rows that the policy takes, one for each state that is not terminal.
        self.chosen: Ints = record.rows[record.rows >= 0]
        self.policy = sum_by(self.chosen, np.ones(len(self.chosen)), self.problem.layout.n_rows)

    def values(self, policy: Floats) -> Floats:
        """(draws, S) the values of an (R,) policy."""
        models = self.transitions.models(self.record.draws, self.record.seed, "Evaluating")
        return np.concatenate([policy_values(mdp, policy) for _, mdp in models])

    def estimate(self, V: Floats) -> Estimate:
        return Estimate.of(V @ self.problem.task.start, self.record.delta)

    @cached_property
    def V(self) -> Floats:
        return self.values(self.policy)

    @cached_property
    def value(self) -> Estimate:
        return self.estimate(self.V)

    @cached_property
    def p_best(self) -> Floats:
        """(R,) the share of draws in which each row is optimal, alone or tied."""
        wins = sum(batch.sum(axis=0) for batch in self.belief.optimal_rows(self.record.draws, self.record.seed))
        return np.asarray(wins) / self.record.draws

    def mean_model(self, *, reference: bool = True) -> MDP:
        mdp = self.transitions.mean(reference=reference)[0].mdp(self.problem.rewards)
        return replace(mdp, gamma=min(mdp.gamma, LONGEST))

    @cached_property
    def usage(self) -> Floats:
        """(R,) the share of the policy's discounted steps that it takes in each row, in the mean model."""
        visits = occupancy(self.mean_model(), self.policy, self.problem.task.start)
        return visits / (visits.sum() or 1)

    @cached_property
    def basis(self) -> np.ndarray:
        """(R,) what each row's transitions rest on: "data", "prior" or "none"."""
        return np.where(self.problem.pooled_visits > 0, "data", np.where(self.belief.informed, "prior", "none"))

    @cached_property
    def lam(self) -> float:
        """The mean trust over visited rows."""
        visited = self.problem.pooled_visits > 0
        trust = self.belief.trust[visited if visited.any() else slice(None)]
        return float(np.clip(trust.mean(), trust.min(), trust.max()))
