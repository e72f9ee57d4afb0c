"""Pooled advantages: what a pair's own steps leave open, the logger's choices and similar states may settle.

A step is worth X = r + γV. In units of the spread of X in its state, a pair's mean X is

    the state's level + βτ · the action's logged share + η · its advantage in similar states + Normal(0, τ²).

Each state draws its own (β, η, τ) from a grid, with weights that all states share and that the log sets. So the
logger's choices count only as far as they were right where they can be checked, and a state in which the logger is
blind can say so.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from pbppl.core.arrays import Floats
from pbppl.core.pooling import Moments
from pbppl.tabular.problem import Problem

_BETAS = (0.0, 5.0, 20.0)
_ETAS = (0.0, 1.0)
_TAUS = (0.04, 0.15, 0.6)
#: A usual variance of advantages, which keeps one much-visited state from speaking for all that are like it.
_USUAL = 0.2
#: However well similar states are known, this share of doubt remains about what they say of another.
_UNLIKE = 0.1
#: The grid's weights start from this many imaginary states.
_IMAGINARY_STATES = 2.5
#: A pair's variance is drawn towards its state's by this many imaginary steps, and a state's towards all states'.
#: They are many, since a pair that has missed a rare loss looks both better and surer than it is.
_IMAGINARY_STEPS = 30
#: How many posterior standard deviations are taken off an advantage.
_MARGIN = 0.6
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


def corrections(problem: Problem, Q: Floats, V: Floats) -> Floats:
    """What to add to the (P,) Q-values of a plan, in which V follows each step.

    The tables here are (A, S), which makes sums over a state's actions quick.
    """
    layout = problem.layout
    rewards = problem.rewards

    def table(values: Floats | float) -> Floats:
        filled = np.zeros(layout.pair_of.shape[::-1])
        filled[layout.action, layout.state] = values
        return filled

    seen = problem.counts.tocoo()
    worth = rewards.unpooled.worth(seen.row, seen.col, V)
    n, mean, squares = map(table, Moments.of(seen.row, worth, seen.data, layout.n_pairs))
    reward_variance = table(rewards.pool.observed.variance if rewards.noisy and rewards.pool else 0)
    level = (n * mean).sum(axis=0) / _positive(n.sum(axis=0))
    about_level = (squares + n * ((mean - level) ** 2 + reward_variance)).sum(axis=0)
    spread = Moments(n.sum(axis=0), level, about_level).shrunk_variance(_IMAGINARY_STEPS)
    # One state's actions can't both show what the other evidence is worth, and be judged by it.
    if not spread.all() or (np.count_nonzero(n, axis=0) > 1).sum() < 2:
        return np.zeros(len(Q))

    # A pair's variance is drawn towards the share of its state's spread that is usual in this log.
    outcome_share = Moments(n, mean, squares / spread).shrunk_variance(_IMAGINARY_STEPS)
    logged = np.where(n > 0, mean - level, 0) / np.sqrt(spread)
    mixture = _mixture(problem, n, logged, _of_mean(outcome_share + reward_variance / spread, n))

    allowed = table(1)
    noise = table(0 if rewards.se is None else rewards.se**2) / spread
    planned = np.zeros(n.shape)
    if rewards.gamma or not rewards.noisy:  # Otherwise pooling has already shrunk the rewards, which are all there is.
        noise += _of_mean(outcome_share, n)
        planned = _centred(table(Q), allowed) * allowed / np.sqrt(spread)
    noise = np.where(allowed, noise, np.inf)
    shift = np.sum([probability * component.shift(planned, noise) for component, probability in mixture], axis=0)
    shift = _never_up_if_untried(shift, noise) * np.sqrt(spread)
    return shift[layout.action, layout.state]


def _never_up_if_untried(shift: Floats, noise: Floats) -> Floats:
    """The shifts, without any in favour of an untried action, or in a state where none was tried."""
    untried = np.isinf(noise)
    return np.where(untried.all(axis=0) | (untried & (shift > 0)), 0, shift)


def _mixture(problem: Problem, n: Floats, z: Floats, noise: Floats) -> list[tuple[_Component, Floats]]:
    """Each component, and its (S,) posterior probabilities given the logged advantages z and their variances."""
    allowed = problem.layout.pair_of.T >= 0
    smoothed = n + 0.5 * allowed
    share = smoothed / _positive(smoothed.sum(axis=0))
    similar = _similar_states(problem, n, z, noise)
    components = [
        _Component(beta * tau * share + eta * similar.mean, tau**2 + eta * similar.variance)
        for beta, eta, tau in product(_BETAS, _ETAS, _TAUS)
    ]
    evidence = np.stack([component.log_likelihood(z, noise) for component in components])
    weights = _shared_weights(evidence[:, np.count_nonzero(n, axis=0) > 1])
    return list(zip(components, softmax(evidence + np.log(weights)[:, None], axis=0), strict=True))


def _shared_weights(log_likelihood: Floats) -> Floats:
    """The weight of each of C components, by EM from the (C, S) log likelihoods of some states."""
    likelihood = softmax(log_likelihood[:, :: 1 + log_likelihood.shape[1] // _SAMPLE], axis=0)
    weights = np.ones(len(likelihood))
    for _ in range(30):
        weights = _IMAGINARY_STATES / len(weights) + weights * (likelihood @ (1 / (weights @ likelihood)))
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


def _centred(table: Floats, weight: Floats) -> Floats:
    """An (A, S) table, less each state's weighted mean."""
    return table - (weight * table).sum(axis=0) / _positive(weight.sum(axis=0))


def _of_mean(variance: Floats, n: Floats) -> Floats:
    """The variance of a mean of n steps, which is infinite for none."""
    return np.where(n > 0, variance / np.maximum(n, 1e-9), np.inf)
