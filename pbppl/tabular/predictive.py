"""Scores that put different priors on one footing: how well each predicts what it has not seen."""

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.study.study import Study
from pbppl.tabular.posterior import Belief, Posterior
from pbppl.tabular.problem import Rewards
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.pooling import Observed
from pbppl.tabular.problem.steps import Steps


def predictive_score(study: Study, belief: Belief) -> float:
    """The mean log probability of a held-out transition, or else of one left out. NaN for a prior on Q.

    With one step and logged rewards it is that of a reward.
    """
    of_rewards = rewards_only(belief.problem.task) and belief is belief.transitions
    if study.cut is None:
        return _mean(*_left_out_rewards(belief.problem.rewards)) if of_rewards else belief.predictive(None)
    # Only what the fitted part allows for can be scored, and that is the same for every prior.
    layout = belief.problem.layout
    later = study.cut.later
    if later.count is None:
        state = layout.states.find_all(later.states)[later.state]
        known = (state >= 0) & ~layout.terminal[state] & (layout.actions.find_all(later.actions)[later.action] >= 0)
        later = later.take(np.flatnonzero(known & ((later.next_state_in(layout.states) >= 0) | (later.next_state < 0))))
    steps = Steps.of(later.pruned(), layout, may_be_empty=True)
    rewards = belief.problem.rewards
    if not (of_rewards and rewards.pool and rewards.se is not None and steps.reward is not None):
        return belief.predictive(steps.counts(layout))
    observed = rewards.pool.observed
    if observed.ends is not None:
        rate = (rewards.gross[steps.pair] - observed.ends[0]) / np.ptp(observed.ends)
        chance = np.where(steps.reward + rewards.layout.cost[steps.pair] > np.mean(observed.ends), rate, 1 - rate)
        return _mean(1.0 * steps.weight, np.log(np.maximum(chance, 1e-300)))
    variance = (observed.variance + rewards.se**2)[steps.pair]
    return _mean(1.0 * steps.weight, _log_normal(steps.reward - rewards.values[steps.pair], variance))


def evidence_error(first: Posterior, second: Posterior) -> float:
    """The standard error of the difference in their evidence over logs like this one, with that of any sampler.

    It is the jackknife's: leaving an observation out changes the evidence by its log probability given the rest.
    """
    variance = first.kl_se**2 + second.kl_se**2
    for (counts, ours), (_, theirs) in zip(_left_out(first.belief), _left_out(second.belief), strict=True):
        gap = ours - theirs
        variance += float(counts @ (gap - _mean(counts, gap)) ** 2) if counts.any() else 0
    return float(np.sqrt(variance))


def _left_out(belief: Belief) -> list[tuple[Floats, Floats]]:
    """For the transitions and for the rewards, each distinct observation's count and its log probability."""
    parts = [_left_out_rewards(belief.problem.rewards)]
    if not rewards_only(belief.problem.task):
        counts, chances = belief.transitions.left_out()
        parts.append((counts, np.log(np.maximum(chances, 1e-300))))
    return parts


def _left_out_rewards(rewards: Rewards) -> tuple[Floats, Floats]:
    """Each pair's posterior counts as the Beta or the Normal that has its moments.

    Only the moments of a pair's rewards are kept, so two values a standard deviation from their mean stand for them.
    """
    if rewards.pool is None or rewards.se is None:
        return np.zeros(0), np.zeros(0)
    observed = rewards.pool.observed
    uncertainty = np.maximum(rewards.se**2, 1e-12 * observed.variance)
    if observed.ends is not None:
        return _left_out_ends(observed, rewards.gross, uncertainty)
    reward = observed.mean + np.array([[-1], [1]]) * np.sqrt(observed.variance * (1 - 1 / np.maximum(observed.n, 1)))
    others = np.maximum(1 - uncertainty / observed.variance, 1e-6)  # Their share of the posterior's precision.
    log_chances = _log_normal((reward - rewards.gross) / others, observed.variance + uncertainty / others)
    return np.tile(observed.n / 2, 2), log_chances.ravel()


def _left_out_ends(observed: Observed, mean: Floats, uncertainty: Floats) -> tuple[Floats, Floats]:
    assert observed.ends is not None
    low, high = observed.ends
    visits = np.maximum((mean - low) * (high - mean) / uncertainty - 1, observed.n + 1e-6)
    rates = np.stack([high - mean, mean - low]) / (high - low)
    counts = np.round(observed.n * np.stack([high - observed.mean, observed.mean - low]) / (high - low))
    chances = np.maximum(rates * visits - 1, 1e-6) / np.maximum(visits - 1, 1e-6)
    return counts.ravel(), np.log(np.minimum(chances, 1)).ravel()


def _log_normal(error: Floats, variance: Floats) -> Floats:
    return -0.5 * (error**2 / variance + np.log(2 * np.pi * variance))


def _mean(counts: Floats, values: Floats) -> float:
    return float(np.average(values, weights=counts)) if counts.any() else np.nan
