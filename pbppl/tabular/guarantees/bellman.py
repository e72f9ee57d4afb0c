"""The Bellman guarantee: a policy's value when every pair is as bad as its confidence set allows."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.tabular.guarantees.radii import Radii
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.planning.linear import rough_fixed_point

#: At γ = 1 the operator is shrunk towards the lowest value by this factor, which makes it a contraction.
_SHRINK = 1 - 1e-6


def worst_means(
    owner: Ints, X: Floats, count: Floats, least: Floats, radius: Floats, guess: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """For each owner, min {p · X : n · KL(p̂ ‖ p) ≤ radius}, where unseen outcomes are worth `least` or more.

    Every t > 0 gives the lower bound  least − t + exp(Σ p̂ ln(X − least + t) − radius/n),  so the search
    for the best t may stop anywhere. An owner with no outcomes gets `least`.

    Returns:
        The bounds; the worst p at each outcome, whose remainder is on `least`; and ln t, for the next `guess`.
    """
    m = len(least)
    n = sum_by(owner, count, m)
    p = count / n[owner]
    excess = np.maximum(X - least[owner], 0)
    budget = radius / np.maximum(n, 1)
    scale = sum_by(owner, p * excess, m)
    centre = np.log(np.where(scale > 0, scale, 1))
    low = centre - 32
    high = centre + 16
    log_t = centre if guess is None else np.clip(guess, low, high)
    step = np.zeros(m)
    for _ in range(40):
        log_t = log_t + step
        ratio = excess / np.exp(log_t)[owner]
        near = 1 / (1 + ratio)
        gain = sum_by(owner, p * np.log1p(ratio), m) - budget
        first = np.maximum(sum_by(owner, p * near, m), 1e-300)
        second = sum_by(owner, p * near**2, m)
        # The bound rises with t while the worst p sums to more than 1. Newton's method, kept within a bracket.
        surplus = gain + np.log(first)
        slope = np.minimum(first - second / first, -1e-300)
        low = np.where(surplus > 0, log_t, low)
        high = np.where(surplus > 0, high, log_t)
        newton = log_t - np.clip(surplus, 8 * slope, -8 * slope) / slope
        nearer_half = np.abs(newton - log_t) <= (high - low) / 2  # A longer step could bounce between the ends.
        step = np.where(nearer_half, newton, (low + high) / 2) - log_t
        if (np.abs(step) < 1e-6)[(scale > 0) & (high > centre - 28)].all():  # A smaller t is as good as 0.
            break
    worst = p * near * np.exp(np.minimum(gain, -np.log(first)))[owner]
    return least + np.maximum(np.exp(log_t) * np.expm1(gain), 0) * (n > 0), worst, log_t


class Values(NamedTuple):
    """Lower bounds on a policy's value from the start, and in each of the (S,) states at the first step."""

    start: float
    states: Floats


def bellman_guarantee(sample: Sample, policy: Floats, radii: Radii) -> Values:
    """The values under the pessimistic operator L. A state without a policy gets the lowest value."""
    V = (_backwards if sample.declared.layout.horizon else _settled)(sample, policy, radii)
    return Values(_from_start(sample, V, radii.start), V)


def _backwards(sample: Sample, policy: Floats, radii: Radii) -> Floats:
    """(S,) L applied once for each step of the horizon, from the last."""
    declared = sample.declared
    layout = declared.layout
    shape = (len(declared.ranges), layout.n_pairs)
    policy = np.broadcast_to(policy, shape)
    radius = np.broadcast_to(radii.pairs, shape)
    pairs = np.flatnonzero(policy.any(axis=0))
    entries = sample.entries(pairs)
    V = np.zeros(len(layout.states))
    for step in reversed(range(len(policy))):
        X = entries.reward + declared.gamma * np.append(V, 0)[entries.state]
        least = declared.least(V, step)[0][pairs]
        Q = worst_means(entries.owner, X, entries.times, least, radius[step, pairs])[0]
        low = declared.ranges[step, 0]
        V = ~layout.terminal * (low + sum_by(layout.state[pairs], policy[step, pairs] * (Q - low), len(V)))
    return V


def _settled(sample: Sample, policy: Floats, radii: Radii) -> Floats:
    """(S,) the fixed point of L, or a little less.

    Value iteration crawls when γ is near 1, so Newton's method proposes each V. Whatever it proposes,
    V − max(V − LV) / (1 − γ) is below the fixed point, and only that is returned.
    """
    declared = sample.declared
    layout = sample.declared.layout
    S = len(layout.states)
    pairs = np.flatnonzero(policy)
    low = declared.low
    state = layout.state[pairs]
    entries = sample.entries(pairs)
    shrink = _SHRINK if declared.gamma == 1 else 1.0
    modulus = shrink * declared.gamma
    live = ~layout.terminal
    V = best = low * live
    log_t = None
    for _ in range(50):
        X = entries.reward + declared.gamma * np.append(V, 0)[entries.state]
        least, least_state = declared.least(V)
        Q, p, log_t = worst_means(
            entries.owner, np.maximum(X, low), entries.times, least[pairs], radii.pairs[pairs], log_t
        )
        residual = live * (low + shrink * sum_by(state, policy[pairs] * (Q - low), S)) - V
        best = np.maximum(best, V - live * max(-residual.min(), 0) / (1 - modulus))
        if np.abs(residual).max() <= (1 - modulus) * 1e-7 * declared.width:
            break
        owner = np.concatenate([entries.owner, np.arange(len(pairs))])
        target = np.concatenate([np.where(low > X, -1, entries.state), least_state[pairs]])
        weight = np.concatenate([p, np.maximum(1 - sum_by(entries.owner, p, len(pairs)), 0)]) * (target >= 0)
        slopes = csr_array(
            (modulus * policy[pairs][owner] * weight, (state[owner], np.maximum(target, 0))), shape=(S, S)
        )
        V = live * np.clip(V + rough_fixed_point(slopes, residual), *declared.return_range)
    return best


def _from_start(sample: Sample, V: Floats, radius: float) -> float:
    """An undeclared start is one more pair, whose outcomes are the episodes' first states."""
    declared = sample.declared
    if declared.start is not None:
        return float(declared.start @ V)
    states, count = np.unique(sample.firsts, return_counts=True)
    least = V.min() if declared.closed[0] else min(V.min(), declared.low)
    return float(worst_means(0 * states, V[states], 1.0 * count, np.array([least]), np.array([radius]))[0][0])
