"""Pooled advantages: what a pair's own steps leave open, the logger's choices and similar states may settle.

A step is worth X = r + γV. In units of the spread of X in its state, a pair's mean X is

    the state's level + βτ · the action's logged share + η · its advantage in similar states + Normal(0, τ²),

or else it is what the prior says, give or take the prior's strength. Each state draws its own component of this
mixture, with weights that all states share and that the log sets. So the logger's choices count only as far as they
were right where they can be checked, and a state in which the logger is blind can say so.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from pbppl.core.arrays import Bools, Floats
from pbppl.core.pooling import Moments
from pbppl.tabular.problem import Layout, Problem

_BETAS = (0.0, 5.0, 20.0)
_ETAS = (0.0, 1.0)
_TAUS = (0.04, 0.15, 0.6)
#: The prior's claim counts as no vaguer than the grid's vaguest.
_LOOSEST = max(_TAUS) ** 2
#: A usual variance of advantages, which keeps one much-visited state from speaking for all that are like it.
_USUAL = 0.2
#: However well similar states are known, this share of doubt remains about what they say of another.
_UNLIKE = 0.1
#: The grid's weights start from this many imaginary states, and the prior's from as many again.
_IMAGINARY_STATES = 2.5
#: A pair's variance is drawn towards its state's by this many imaginary steps, and a state's towards all states'.
#: They are many, since a pair that has missed a rare loss looks both better and surer than it is.
_IMAGINARY_STEPS = 30
#: How many posterior standard deviations are taken off an advantage.
_MARGIN = 0.6
#: Where the logger's choices have proved telling, a change from its usual action must gain this many standard errors.
_STAY = 2.5
#: The weights are set on a sample of about this many states.
_SAMPLE = 5000


class _Component(NamedTuple):
    """One Normal of the mixture: a belief about the (A, S) advantages, up to each state's level."""

    mean: Floats
    variance: Floats

    def log_likelihood(self, z: Floats, noise: Floats) -> Floats:
        """Each state's log likelihood of advantages z, measured with this variance. The level has a flat prior."""
        precision = 1 / (self.variance + noise)
        squares = (precision * _centred(z - self.mean, precision) ** 2).sum(axis=0)
        log_precision = np.log(np.where(precision > 0, precision, 1)).sum(axis=0)
        total = precision.sum(axis=0)
        return (log_precision - np.log(np.where(total > 0, total, 1)) - squares) / 2

    def shift(self, z: Floats, noise: Floats) -> Floats:
        """How far each advantage's posterior mean, less a margin for its doubt, is from z."""
        pull = 1 - self.variance / (self.variance + noise)
        residual = _centred(z - self.mean, 1 / (self.variance + noise))
        return -pull * residual - _MARGIN * np.sqrt(pull * self.variance)


def corrections(problem: Problem, Q: Floats, V: Floats, prior: Moments, trust: Floats, reward_trust: Floats) -> Floats:
    """What to add to the (P,) Q-values of a plan, in which V follows each step.

    Args:
        prior: The moments of X over the pseudo-counts of a prior on `T`.
        trust, reward_trust: Each pair's trust in that prior, and in one on `R`.
    """
    layout = problem.layout
    rewards = problem.rewards
    table = partial(_table, layout)
    seen = problem.counts.tocoo()
    worth = rewards.unpooled.worth(seen.row, seen.col, V)
    n, mean, squares = map(table, Moments.of(seen.row, worth, seen.data, layout.n_pairs))
    reward_variance = table(rewards.pool.observed.variance if rewards.noisy and rewards.pool else 0)
    level = _state_mean(mean, n)
    about_level = (squares + n * ((mean - level) ** 2 + reward_variance)).sum(axis=0)
    spread = Moments(n.sum(axis=0), level, about_level).shrunk_variance(_IMAGINARY_STEPS)
    compared = np.count_nonzero(n, axis=0) > 1
    # One state's actions can't both show what the other evidence is worth, and be judged by it.
    if not spread.all() or compared.sum() < 2:
        return np.zeros(len(Q))

    def standardised(means: Floats, weight: Floats) -> Floats:
        return np.where(weight > 0, _centred(means, weight), 0) / np.sqrt(spread)

    # A pair's variance is drawn towards the share of its state's spread that is usual in this log.
    of_outcome = Moments(n, mean, squares / spread).shrunk_variance(_IMAGINARY_STEPS)
    logged = standardised(mean, n)
    noise = _of_mean(of_outcome + reward_variance / spread, n)
    components = _components(problem, n, logged, noise)
    evidence = [component.log_likelihood(logged, noise) for component in components]
    # The prior may know of rare outcomes, so its variance counts where that is the larger.
    strength = table(prior.n)
    widest = np.maximum(table(prior.squares / _positive(prior.n)) / spread, of_outcome)
    claim = _Component(standardised(table(prior.mean), strength), np.clip(_of_mean(widest, strength), 1e-9, _LOOSEST))
    evidence.append(claim.log_likelihood(logged, _of_mean(widest + reward_variance / spread, n)))
    probabilities = _probabilities(np.stack(evidence), _state_mean(table(trust), strength), compared)

    allowed = table(1)
    noise = table(0 if rewards.se is None else rewards.se**2) / spread
    if rewards.gamma or not rewards.noisy:
        noise += _of_mean(of_outcome, n)
        planned = standardised(table(Q), allowed)
    else:  # Pooling has already shrunk these rewards, so only the other evidence is added, where no prior is trusted.
        planned = np.zeros(n.shape)
        probabilities *= 1 - _state_mean(table(reward_trust), allowed)
    noise = np.where(allowed, noise, np.inf)
    # Where the prior is right, the plan needs no correction.
    shifts = [chance * each.shift(planned, noise) for each, chance in zip(components, probabilities[:-1], strict=True)]
    shift = _never_up_if_untried(np.sum(shifts, axis=0), noise)
    telling = probabilities[:-1][[beta > 0 for beta, _, _ in product(_BETAS, _ETAS, _TAUS)]].sum(axis=0)
    shift += _STAY * telling * n / np.maximum(n.sum(axis=0), 1) ** 1.5
    return (shift * np.sqrt(spread))[layout.action, layout.state]


def _table(layout: Layout, values: Floats | float) -> Floats:
    """Spread the pairs' values over an (A, S) table, which makes sums over a state's actions quick."""
    table = np.zeros(layout.pair_of.shape[::-1])
    table[layout.action, layout.state] = values
    return table


def _never_up_if_untried(shift: Floats, noise: Floats) -> Floats:
    """The shifts, without any in favour of an untried action, or in a state where none was tried."""
    untried = np.isinf(noise)
    return np.where(untried.all(axis=0) | (untried & (shift > 0)), 0, shift)


def _components(problem: Problem, n: Floats, z: Floats, noise: Floats) -> list[_Component]:
    """One component for each (β, η, τ), given the logged advantages z and their variances."""
    allowed = problem.layout.pair_of.T >= 0
    smoothed = n + 0.5 * allowed
    share = smoothed / _positive(smoothed.sum(axis=0))
    similar = _similar_states(problem, n, z, noise)
    return [
        _Component(beta * tau * share + eta * similar.mean, tau**2 + eta * similar.variance)
        for beta, eta, tau in product(_BETAS, _ETAS, _TAUS)
    ]


def _probabilities(evidence: Floats, trust: Floats, compared: Bools) -> Floats:
    """Each state's probability of each component, from their (C, S) log likelihoods. The last is the prior's.

    It has odds of trust to 1 − trust, times a weight that is set in the states that have `compared` actions.
    """
    with np.errstate(divide="ignore"):
        evidence = np.vstack([evidence[:-1] + np.log1p(-np.minimum(trust, 1)), evidence[-1] + np.log(trust)])
    imaginary = _IMAGINARY_STATES * np.append(np.full(len(evidence) - 1, 1 / (len(evidence) - 1)), 1)
    return softmax(evidence + np.log(_shared_weights(evidence[:, compared], imaginary))[:, None], axis=0)


def _shared_weights(log_likelihood: Floats, imaginary: Floats) -> Floats:
    """The weight of each of C components, by EM from the (C, S) evidence of some states and (C,) imaginary ones."""
    likelihood = softmax(log_likelihood[:, :: 1 + log_likelihood.shape[1] // _SAMPLE], axis=0)
    weights = imaginary
    for _ in range(30):
        weights = imaginary + weights * (likelihood @ (1 / (weights @ likelihood)))
    return weights / weights.sum()


def _similar_states(problem: Problem, n: Floats, z: Floats, noise: Floats) -> _Component:
    """Each action's mean advantage in the other states, each counted by how much it leads where this one does."""
    layout = problem.layout
    seen = problem.counts.tocoo()
    entered = layout.next_state(seen.row, seen.col)
    live = ~np.append(layout.terminal, True)[entered]
    state = layout.state[seen.row[live]]
    leads = csr_array((seen.data[live] / n.sum(axis=0)[state], (state, entered[live])), shape=(n.shape[1],) * 2)
    own = leads.power(2).sum(axis=1)

    def summed(table: Floats) -> Floats:
        return (leads @ (leads.T @ table.T)).T - own * table

    precision = 1 / (_USUAL + noise)
    # An advantage is a contrast, so a state in which one action has all the visits says nothing.
    known = summed(precision * (1 - precision / _positive(precision.sum(axis=0))))
    doubt = _positive(_UNLIKE * summed(np.ones((1, len(own)))) + 1e-6 * own)
    total = np.maximum(known, 0) + doubt
    return _Component(summed(precision * _centred(z, precision)) / total, _USUAL * (_UNLIKE + doubt / total))


def _positive(total: Floats) -> Floats:
    """A total that may be divided by."""
    return np.maximum(total, 1e-300)


def _state_mean(table: Floats, weight: Floats) -> Floats:
    """Each state's weighted mean of an (A, S) table."""
    return (weight * table).sum(axis=0) / _positive(weight.sum(axis=0))


def _centred(table: Floats, weight: Floats) -> Floats:
    """An (A, S) table, less each state's weighted mean."""
    return table - _state_mean(table, weight)


def _of_mean(variance: Floats, n: Floats) -> Floats:
    """The variance of a mean of n steps, which is infinite for none."""
    return np.where(n > 0, variance / np.maximum(n, 1e-9), np.inf)
