"""The screen: a prior is set aside where it confuses one action with another.

A prior that knows roughly where a state leads predicts the log better than the reference does, even
with its actions mixed up, so evidence alone would trust it. But a policy needs the difference between
actions. So each pair's own prior is raced against those that its state's other actions have.
"""

import numpy as np
from scipy.special import expit, logsumexp, softmax

from pbppl.core.arrays import Bools, Floats, Ints, run_bounds, sum_by
from pbppl.tabular.inference.trust import LocalTrust, local_trust

#: The trust at which priors are raced, and the share of pairs that are unlike their state.
RACE = 0.4
_UNLIKE = 0.05
#: A pair meets all its rivals, unless that is more than 4 and the rounds would handle more numbers than this.
_WORK = 10_000_000


def rivals(state: Ints, counts: int) -> list[Ints]:
    """For each round, the (P,) other pair of its state whose prior each pair meets, or −1."""
    bounds = run_bounds(state, state[-1] + 1)
    first = bounds[state]
    size = np.diff(bounds)[state]
    place = np.arange(len(state)) - first
    # With too many to meet, they are the nearest on either side.
    rounds = min(size.max() - 1, max(4, _WORK // (counts + len(state))))
    steps = [sign * distance for distance in range(1, rounds + 1) for sign in (1, -1)][:rounds]
    return [np.where(size - 1 > i, first + (place + step) % size, -1) for i, step in enumerate(steps)]


def passing(own: Floats, others: Floats, state: Ints, tested: Bools) -> Floats:
    """How far each pair passes: in full, unless its own prior is more likely the wrong one than the right one.

    A state is sound or confused, with a shared chance that is fitted, and most of its pairs are like it.

    Args:
        own: (P,) each pair's log marginal likelihood under its own prior.
        others: (n, P) the same under its rivals', NaN where it has no more.
    """
    met = (~np.isnan(others)).sum(axis=0)
    raced = tested & (met > 0)
    lead = np.zeros(len(own))
    lead[raced] = own[raced] - logsumexp(np.nan_to_num(others[:, raced], nan=-np.inf), axis=0) + np.log(met[raced])
    S = state[-1] + 1
    odds = np.log((1 - _UNLIKE) / _UNLIKE)
    kinds = [np.logaddexp(lead + odds, 0), np.logaddexp(lead, odds)]  # Up to one constant.
    evidence = np.column_stack([sum_by(state, kind, S) for kind in kinds])
    known = sum_by(state, raced, S) > 0
    sound, confused = local_trust(evidence, known).responsibilities(evidence, known)[state].T
    right = sound * expit(lead + odds) + confused * expit(lead - odds)
    return np.where((met == 0) | (right > 0.5 - 1e-9), 1, 2 * right)


def sound_states(lead: Floats) -> Floats:
    """The probability that a prior on rewards is sound in each state, from its log Bayes factors there.

    One reward says far less than one transition, so doubt counts against the prior. An unknown share of the
    states is sound: none with probability ½, all with probability ¼, and otherwise some fifths.
    """
    share = np.linspace(1e-9, 1 - 1e-9, 6)
    sound = np.log(share) + lead[:, None]
    either = np.logaddexp(sound, np.log1p(-share))
    return np.minimum(np.exp(sound - either) @ softmax(either.sum(axis=0) + np.log([8, 1, 1, 1, 1, 4])), 1)


def screened(log_evidence: Floats, tested: Bools, passing: Floats) -> tuple[Floats, LocalTrust]:
    """The (..., G, J) probability of each λ, and the posterior of the weights that goes with them.

    As far as a pair passes, its λ maximises the bound; otherwise it is the first, λ = 0. The bound
    holds for every posterior, so it holds for this one.
    """
    trust = local_trust(log_evidence, tested, passing)
    responsibilities = passing[:, None] * trust.responsibilities(log_evidence, tested)
    responsibilities[..., 0] += 1 - passing
    totals = np.einsum("g,...gj->...j", tested, responsibilities)
    return responsibilities, LocalTrust(1 + np.atleast_2d(totals).mean(axis=0))
