"""Planning the replay of a policy beside a baseline: how many runs, in what blocks, and how each stack is used.

The constants were tuned for width. None bears on whether the bound holds.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from pbppl.bounds.betting import Aim
from pbppl.core.arrays import Floats, sum_by
from pbppl.tabular.guarantees.forecast import Forecast, Heights, Quotas
from pbppl.tabular.guarantees.guess import Guess, empirical_model, expected_visits, outcome_variances
from pbppl.tabular.guarantees.sample import Sample

#: The least and the greatest margin of each policy, as shares of the range of values.
MARGINS = (0.05, 0.2)
#: The prior's weight on each stack's never running out.
ENDLESS = 0.97
#: How many stacks are expected to be lower than the part that is taken in batches.
OVERDRAWN = 0.3
#: The share of a run's variance that its control variates are expected to leave.
LEFT = 0.3
#: An aimed bet needs about this many returns for each standard error in their span.
BETS = 3.0


def gain_forecast(
    earlier: Sample, policies: tuple[Floats, Floats], guesses: tuple[Guess, Guess], heights: Heights, starts: float
) -> Forecast:
    """For a policy and a baseline, with the number of runs that promises the highest bound, at most `starts`.

    More runs lower the variance, until stacks run out and runs fail. Runs beyond those that the bet needs widen the
    margin and then share a block, and spare outcomes go into batches.
    """
    width = earlier.declared.width
    heights = replace(heights, dispersion=heights.dispersion * _clumping(earlier), endless=ENDLESS)
    demand = _Demand.of(earlier, policies, guesses, heights)
    most = max(min(starts, heights.mean[demand.used].sum() / max(demand.visits.sum(), 1)), 1)
    sizes = np.unique(np.geomspace(max(most / 100, 1), most, 20).astype(int))
    plan = max((demand.plan(int(runs)) for runs in sizes), key=lambda plan: plan.bound)

    affordable = plan.aim.count * plan.aim.se / BETS
    margin = float(np.clip((affordable - demand.at_stake.sum()) / 2 / width, *MARGINS))
    span = float(demand.at_stake.sum() + 2 * margin * width)
    block = max(int(affordable / span), 1)

    quota = heights.quantile(0.3)
    quota[demand.used] = plan.quota
    need = plan.aim.count * demand.visits
    reserve = 0.2 * need + 2 * _deviation(need, demand.visits) + 2
    quotas = Quotas(np.full(len(need), np.inf), np.minimum(demand.batched, quota), need, reserve, quota)
    return Forecast(
        guesses, heights, quotas, block, margin, replace(plan.aim, count=plan.aim.count // block, span=span)
    )


class _Plan(NamedTuple):
    """What a number of runs promises, and the quotas of the stacks that they use."""

    bound: float
    aim: Aim
    quota: Floats


@dataclass(frozen=True, eq=False)
class _Demand:
    """What one run of each of two policies is expected to ask of the stacks.

    Attributes:
        needs: (2, G) each policy's visits.
        spread: (G,) the variance of r + γV.
        parting: The chance that the two ever differ.
        gain: The difference of their guessed values.
        at_stake: (2,) what is lost if a run of each fails.
        width: The range of values.
    """

    heights: Heights
    needs: Floats
    spread: Floats
    parting: float
    gain: float
    at_stake: Floats
    width: float

    @classmethod
    def of(
        cls, earlier: Sample, policies: tuple[Floats, Floats], guesses: tuple[Guess, Guess], heights: Heights
    ) -> "_Demand":
        declared = earlier.declared
        layout = declared.layout
        model = empirical_model(earlier, *policies)
        visits = [expected_visits(earlier, model, policy) for policy in policies]
        ours, theirs = (guess.values for guess in guesses)
        low, high = declared.return_range
        return cls(
            heights=heights,
            needs=np.array([sum_by(layout.group, each, layout.n_groups) for each in visits]),
            spread=outcome_variances(earlier, (ours + theirs)[len(ours) // 2] / 2)[layout.leader],
            parting=min(np.maximum(visits[0] - visits[1], 0).sum(), 1),
            gain=float((ours[0] - theirs[0]) @ earlier.start),
            at_stake=np.maximum([ours[0] @ earlier.start - low, high - theirs[0] @ earlier.start], 0),
            width=declared.width,
        )

    @cached_property
    def visits(self) -> Floats:
        """(G,) since the policies read the same outcomes, a stack serves the one that needs more."""
        return self.needs.max(axis=0)

    @cached_property
    def used(self) -> np.ndarray:
        return np.flatnonzero(self.visits)

    @cached_property
    def batched(self) -> Floats:
        return self.heights.quantile(OVERDRAWN / max(len(self.used), 10))

    def plan(self, runs: int) -> _Plan:
        used = self.used
        heights = replace(self.heights, mean=self.heights.mean[used])
        needs = self.needs[:, used]
        need = runs * self.visits[used]
        span = self.at_stake.sum() + 2 * MARGINS[0] * self.width
        apart = np.abs(needs[0] - needs[1])
        unshared = apart + self.parting * needs.min(axis=0)
        variance = self.spread[used] @ (apart**2 / np.maximum(self.batched[used], need) + LEFT * unshared / runs)
        se = np.sqrt(variance) + 1e-6 * self.width

        # A stack is read for as long as the risk of finding it empty costs less than a run that fails for certain.
        risk = self.at_stake.sum() / (runs * se + span) * (1 + np.sqrt(heights.dispersion * heights.mean) / 2)
        quota = heights.quantile(np.minimum(risk, 0.99))
        likely = np.minimum(quota, np.maximum(heights.quantile(0.4), 2))
        failing = np.minimum(_excess(runs * needs, likely).sum(axis=1) / runs, 1)
        reach = np.minimum(quota, need + _deviation(need, self.visits[used]) + 0.5)
        emptied = heights.below(reach) @ -np.expm1(-need)

        se = np.sqrt(se**2 + self.at_stake**2 @ (failing * (1 - failing)) / runs)
        mean = self.gain - self.at_stake @ failing
        slack = se + BETS * span / runs
        return _Plan(mean - se - slack * (1 + emptied / 2), Aim(runs, float(mean), float(se), float(span)), quota)


def _deviation(need: Floats, visits: Floats) -> Floats:
    """About the standard deviation of a stack's `need`, if each run's `visits` to it are geometric."""
    return np.sqrt(need * (1 + 2 * visits))


def _excess(mean: Floats, limit: Floats) -> Floats:
    """E (N − limit)₊ for a Poisson N."""
    return mean * gammainc(limit, mean + 1e-9) - limit * gammainc(limit + 1, mean)


def _clumping(earlier: Sample, parts: int = 8) -> float:
    """How much more than Poisson counts the stacks' heights vary between parts of a log, as visits come in runs."""
    G = len(earlier.heights)
    part = np.arange(len(earlier.stack)) * parts // max(len(earlier.stack), 1)
    counts = np.bincount(part * G + earlier.stack, minlength=parts * G).reshape(parts, G)
    counts = counts[:, counts.sum(axis=0) >= parts]
    return max(float(np.mean(counts.var(axis=0, ddof=1) / counts.mean(axis=0))), 1) if counts.size else 1
