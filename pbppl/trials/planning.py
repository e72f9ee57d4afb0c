"""The sums that plan a trial: how much of it a cap allows, which pairs are worth trying, and how long it must run."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from pbppl.core.arrays import Floats, sum_by
from pbppl.data.task import Task
from pbppl.study.budget import Budget
from pbppl.study.design import Design, Pairs, Shares

#: The least exposure that is worth a trial, and the relative tolerance to which the largest within a cap is found.
_LEAST = 1e-4
_TOLERANCE = 0.01
#: The verdict allows for an effect that comes up to this many steps late.
_LATER_STEPS = 4


def shares_within(design: Design, exposure: float, budget: Budget | None) -> Shares:
    """The shares at this exposure, with as few decisions spared as keeps a trial within the budget."""
    shares = Shares.of(exposure)
    if budget is None or not exposure:
        return shares

    def excess(spared: float) -> float:
        return design.use(shares._replace(spared=spared)) - budget.limit

    if excess(0) <= 0:
        return shares
    return shares._replace(spared=1.0 if excess(1) >= 0 else float(brentq(excess, 0, 1, xtol=1e-6)))


def exposure_within(design: Design, max_cost: float, budget: Budget | None) -> float:
    """The largest share of the decisions that can enter the trial, if its cost's upper bound is to be in the cap."""

    def excess(exposure: float) -> float:
        return design.cost(shares_within(design, exposure, budget)).upper - max_cost

    if excess(1) <= 0:
        return 1.0
    if excess(_LEAST) > 0:
        return 0.0
    return float(brentq(excess, _LEAST, 1, rtol=_TOLERANCE)) * (1 - _TOLERANCE)


def value_of_information(pairs: Pairs) -> Floats:
    """The (P,) gain in value that is expected from knowing one pair exactly (Dearden, Friedman and Russell, 1998).

    A pair that the policy passes over may turn out better than its choice, and its choice worse than the next best.
    """
    firsts = np.unique(pairs.state, return_index=True)[1]
    mean = pairs.advantages.mean(axis=0)
    chosen = pairs.policy == np.maximum.reduceat(pairs.policy, firsts)[pairs.state]
    expected = np.add.reduceat(pairs.policy * mean, firsts)[pairs.state]
    next_best = np.maximum.reduceat(np.where(chosen, -np.inf, mean), firsts)[pairs.state]
    surprise = np.where(chosen, next_best - pairs.advantages, pairs.advantages - expected)
    return pairs.occupancy * np.maximum(surprise, 0).mean(axis=0)


def sample_size(pairs: Pairs, task: Task, gain: float, delta: float, power: float) -> float | None:
    """The episodes at which a two-sided test at level δ finds this gain with this power: (z + z′)²σ²/gain².

    σ² is the variance of one episode's doubly robust estimate, from the gain's spread over states, and from the
    noise of each step and its later ones. It is `None` if the trial can't tell the policy from the baseline.
    """
    differs = np.abs(pairs.change) > 1e-9
    if not (differs.any() and pairs.rate[differs].all()):
        return None
    within = np.sum(pairs.change[differs] ** 2 * pairs.noise[differs] / pairs.rate[differs])
    reach = min(_LATER_STEPS + 1, task.horizon or np.inf)
    within *= np.sum(task.gamma ** (2 * np.arange(reach)))
    visits = sum_by(pairs.state, pairs.rate, 0)
    gains = sum_by(pairs.state, pairs.change * pairs.advantages.mean(axis=0), 0)
    between = np.sum(gains[visits > 0] ** 2 / visits[visits > 0]) - gains.sum() ** 2 / visits.sum()
    z = max(ndtri(1 - delta / 2) + ndtri(power), 0)
    return max(float(z**2 * (within + between) / gain / gain), 1 / pairs.length)
