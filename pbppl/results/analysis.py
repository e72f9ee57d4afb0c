"""What follows from a record. Each part is computed when first asked for, and then kept."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pbppl.arrays import Floats, Ints, sum_by
from pbppl.planning.chain import occupancy, policy_values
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


@dataclass(frozen=True, eq=False)
class Improvement:
    """A policy's value less the baseline's.

    Attributes:
        mean, interval: The posterior mean and central credible interval, from paired draws.
        probability: The posterior probability that it is positive.
        lower: A bound that holds with probability 1 − δ whatever the prior; `None` if none can be given.
        verdict: "guaranteed better", "probably better", "not shown" or "worse".
    """

    mean: float
    interval: tuple[float, float]
    probability: float
    lower: float | None
    verdict: str


class Analysis:
    """The values and coverage of a record's policy. Every policy meets the same draws of the model."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.problem = record.problem
        self.belief = record.posterior.belief
        self.transitions = self.belief.transitions
        #: The pairs that the policy takes, one for each state that is not terminal.
        self.chosen: Ints = record.pairs[record.pairs >= 0]
        self.policy = sum_by(self.chosen, np.ones(len(self.chosen)), self.problem.layout.n_pairs)

    def values(self, *policies: Floats) -> Floats:
        """(policies, draws, S) the values of (P,) policies."""
        models = self.transitions.models(self.record.draws, self.record.seed, "Evaluating")
        return np.concatenate([[policy_values(mdp, policy) for policy in policies] for _, mdp in models], axis=1)

    def estimate(self, V: Floats) -> Estimate:
        return Estimate.of(V @ self.problem.task.start, self.record.delta)

    @cached_property
    def paired(self) -> Floats:
        """(1 or 2, draws, S) the values of the policy, and of the baseline if there is one."""
        return self.values(self.policy, *(self.record.baseline or ())[:1])

    @property
    def V(self) -> Floats:
        return self.paired[0]

    @cached_property
    def baseline_value(self) -> Estimate:
        return self.estimate(self.paired[-1])

    @cached_property
    def improvement(self) -> Improvement | None:
        if self.record.baseline is None:
            return None
        ours, delta, lower = self.value.draws, self.record.delta, self.record.gain()
        gains = ours - self.baseline_value.draws
        gains[np.abs(gains) <= 1e-9 * np.abs(ours)] = 0  # The same policy is no better for rounding error.
        gain, better, worse = Estimate.of(gains, delta), float((gains > 0).mean()), float((gains < 0).mean())
        sure = max(1 - delta, 0.5 + 1e-9)
        verdict = "probably better" if better >= sure else "worse" if worse >= sure else "not shown"
        return Improvement(
            gain.mean, gain.interval, better, lower, "guaranteed better" if (lower or 0) > 0 else verdict
        )

    @cached_property
    def value(self) -> Estimate:
        return self.estimate(self.V)

    @cached_property
    def p_best(self) -> Floats:
        """(P,) the share of draws in which each pair is optimal, alone or tied."""
        wins = sum(batch.sum(axis=0) for batch in self.belief.optimal_pairs(self.record.draws, self.record.seed))
        return np.asarray(wins) / self.record.draws

    @cached_property
    def usage(self) -> Floats:
        """(P,) the share of the policy's discounted steps that it takes in each pair, in the mean model."""
        visits = occupancy(self.transitions.mean_model(), self.policy, self.problem.task.start)
        return visits / (visits.sum() or 1)

    @cached_property
    def basis(self) -> np.ndarray:
        """(P,) what each pair's transitions rest on: "data", "prior" or "none"."""
        return np.where(self.problem.pooled_visits > 0, "data", np.where(self.belief.informed, "prior", "none"))

    @cached_property
    def lam(self) -> float:
        """The mean trust over visited pairs."""
        visited = self.problem.pooled_visits > 0
        trust = self.belief.trust[visited if visited.any() else slice(None)]
        return float(np.clip(trust.mean(), trust.min(), trust.max()))
