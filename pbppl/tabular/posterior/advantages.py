"""What a pair's own steps leave open about its advantage, other evidence may settle.

A step is worth X = r + γV. In units of the spread of X in its state, a pair's mean X is

    the state's level + βτ · the action's logged share + η · its advantage in like states + Normal(0, τ²),

or else it is what the prior says, give or take the prior's strength. Each state draws its own case from a grid of
(β, η, τ), with weights that all states share and that the log sets. So the logger's choices count only as far as they
were right where they can be checked, and a state in which the logger is blind can say so.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from pbppl.core.arrays import Bools, Floats, run_ids, sum_by
from pbppl.tabular.planning import Outcomes
from pbppl.tabular.problem import Problem, Rewards

_BETAS = (0.0, 5.0, 20.0)
_ETAS = (0.0, 1.0)
_TAUS = (0.04, 0.15, 0.6)
#: A usual variance of advantages, which keeps one much-visited state from speaking for all that are like it.
_USUAL = 0.2
#: However well like states are known, this share of doubt remains about what they say of another.
_UNLIKE = 0.1
#: The grid's weights start from this many imaginary states, and the prior's case from as many again.
_IMAGINARY_STATES = 2.5
#: A pair's variance is drawn towards its state's by this many imaginary steps, and a state's towards all states'.
#: They are many, since a pair that has missed a rare loss looks both better and surer than it is.
_IMAGINARY_STEPS = 30
#: How many posterior standard deviations are taken off an advantage.
_MARGIN = 0.6
#: The weights are set on a sample of about this many states.
_SAMPLE = 5000


class Moments(NamedTuple):
    """The (P,) mean and variance of X in each pair, over n real or imaginary steps. Where n is 0, so are they."""

    n: Floats
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, counts: Outcomes, rewards: Rewards, V: Floats) -> "Moments":
        """A reward that is known only by its mean adds no variance here."""
        P = rewards.layout.n_pairs
        pair = run_ids(counts.bounds)
        slot = counts.slot[0]
        X = rewards.at(pair, slot) + rewards.gamma * np.append(V, 0)[rewards.layout.next_state(pair, slot)]
        n = sum_by(pair, counts.probability[0], P)
        weight = counts.probability[0] / _positive(n)[pair]
        mean = sum_by(pair, weight * X, P)
        return cls(n, mean, sum_by(pair, weight * (X - mean[pair]) ** 2, P))


class _Case(NamedTuple):
    """A Normal belief about the (A, S) advantages, up to each state's level."""

    mean: Floats
    variance: Floats

    def log_likelihood(self, z: Floats, noise: Floats) -> Floats:
        """(S,) of advantages z that are measured with this variance. The level has a flat prior."""
        precision = 1 / (self.variance + noise)
        squares = (precision * _centred(z - self.mean, precision) ** 2).sum(axis=0)
        total = precision.sum(axis=0)
        return (np.log(precision + (precision == 0)).sum(axis=0) - np.log(total + (total == 0)) - squares) / 2

    def update(self, z: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """How far the posterior mean is from z, and the posterior variance given the level."""
        precision = 1 / (self.variance + noise)
        pull = 1 - self.variance * precision
        return -pull * _centred(z - self.mean, precision), pull * self.variance


def _positive(total: Floats) -> Floats:
    """A total that may be divided by."""
    return np.maximum(total, 1e-300)


def _centred(table: Floats, weight: Floats) -> Floats:
    """An (A, S) table, less each state's weighted mean."""
    return table - (weight * table).sum(axis=0) / _positive(weight.sum(axis=0))


def _over(variance: Floats, n: Floats) -> Floats:
    """The variance of a mean of n steps, which is infinite for none."""
    return np.where(n > 0, variance / np.maximum(n, 1e-9), np.inf)


def _shared_weights(log_likelihood: Floats, imaginary: Floats) -> Floats:
    """(C,) the weight of each case, by EM from the (C, S) evidence of some states and (C,) imaginary ones."""
    likelihood = softmax(log_likelihood[:, :: 1 + log_likelihood.shape[1] // _SAMPLE], axis=0)
    weights = imaginary
    for _ in range(30):
        weights = imaginary + weights * (likelihood @ (1 / (weights @ likelihood)))
    return weights / weights.sum()


@dataclass(frozen=True, eq=False)
class Advantages:
    """The model at one V. Its tables are (A, S), which makes sums over a state's actions quick.

    Attributes:
        logged, prior: The moments of the logged steps, and of the prior's pseudo-counts.
        trust: (P,) in that prior.
        reward_trust: (P,) the trust in a prior on `R`.
    """

    problem: Problem
    logged: Moments
    prior: Moments
    trust: Floats
    reward_trust: Floats

    def _table(self, values: Floats | float) -> Floats:
        layout = self.problem.layout
        table = np.zeros(layout.pair_of.shape[::-1])
        table[layout.action, layout.state] = values
        return table

    @cached_property
    def _n(self) -> Floats:
        return self._table(self.logged.n)

    @cached_property
    def _compared(self) -> Bools:
        """(S,) the states in which more than one action was tried."""
        return np.count_nonzero(self._n, axis=0) > 1

    @cached_property
    def _squares(self) -> Floats:
        return self._table(self.logged.n * self.logged.variance)

    @cached_property
    def _reward_variance(self) -> Floats:
        rewards = self.problem.rewards
        return self._table(rewards.pool.observed.variance if rewards.noisy and rewards.pool else 0)

    @cached_property
    def _spread(self) -> Floats:
        """(S,) the variance of X over a state's steps, and over imaginary ones that are like any state's."""
        n = self._n
        between = _centred(self._table(self.logged.mean), n) ** 2
        squares = (self._squares + n * (between + self._reward_variance)).sum(axis=0)
        return (squares + _IMAGINARY_STEPS * squares.sum() / n.sum()) / (n.sum(axis=0) + _IMAGINARY_STEPS)

    @cached_property
    def _outcome_variance(self) -> Floats:
        """What a pair's outcome adds to X. It is drawn towards the share of the spread that is usual in this log."""
        repeats = np.maximum(self._n - 1, 0)
        usual = (self._squares / self._spread).sum() / max(repeats.sum(), 1)
        return (self._squares + _IMAGINARY_STEPS * usual * self._spread) / (repeats + _IMAGINARY_STEPS)

    def _standardised(self, means: Floats, weight: Floats) -> Floats:
        return _centred(self._table(means), weight) * (weight > 0) / np.sqrt(self._spread)

    def _noise(self, outcome_variance: Floats) -> Floats:
        """The variance of each logged advantage."""
        return _over(outcome_variance + self._reward_variance, self._n) / self._spread

    def _leads(self) -> csr_array:
        """(S, S) the share of each state's steps that entered each live state."""
        layout = self.problem.layout
        seen = self.problem.counts.tocoo()
        entered = layout.next_state(seen.row, seen.col)
        live = ~np.append(layout.terminal, True)[entered]
        state = layout.state[seen.row[live]]
        share = seen.data[live] / self._n.sum(axis=0)[state]
        return csr_array((share, (state, entered[live])), shape=(len(layout.states),) * 2)

    def _like_states(self, z: Floats, noise: Floats) -> _Case:
        """Each action's mean advantage in the other states, each counted by how much it leads where this one does."""
        leads = self._leads()
        own = leads.power(2).sum(axis=1)

        def summed(table: Floats) -> Floats:
            return (leads @ (leads.T @ table.T)).T - own * table

        precision = 1 / (_USUAL + noise)
        # An advantage is a contrast, so a state in which one action has all the visits says nothing.
        known = summed(precision * (1 - precision / _positive(precision.sum(axis=0))))
        doubt = _positive(_UNLIKE * summed(np.ones((1, len(own)))) + 1e-6 * own)
        total = np.maximum(known, 0) + doubt
        return _Case(summed(precision * _centred(z, precision)) / total, _USUAL * (_UNLIKE + doubt / total))

    def _prior_evidence(self, z: Floats) -> Floats:
        """(S,). The prior may know of rare outcomes, so its variance counts where that is the larger."""
        said = self._table(self.prior.n)
        variance = np.maximum(self._table(self.prior.variance), self._outcome_variance)
        firmness = np.clip(_over(variance, said) / self._spread, 1e-9, max(_TAUS) ** 2)
        return _Case(self._standardised(self.prior.mean, said), firmness).log_likelihood(z, self._noise(variance))

    def _cases(self) -> tuple[list[_Case], Floats]:
        """The grid's C cases, and each state's (C + 1, S) probabilities of those and of the prior's."""
        z = self._standardised(self.logged.mean, self._n)
        noise = self._noise(self._outcome_variance)
        smoothed = self._n + self._table(0.5)
        share = smoothed / _positive(smoothed.sum(axis=0))
        like = self._like_states(z, noise)
        grid = product(_BETAS, _ETAS, _TAUS)
        cases = [_Case(beta * tau * share + eta * like.mean, tau**2 + eta * like.variance) for beta, eta, tau in grid]

        said = self._table(self.prior.n)
        trust = (self._table(self.trust) * said).sum(axis=0) / _positive(said.sum(axis=0))
        evidence = np.stack([*(case.log_likelihood(z, noise) for case in cases), self._prior_evidence(z)])
        with np.errstate(divide="ignore"):
            evidence[:-1] += np.log1p(-np.minimum(trust, 1))
            evidence[-1] += np.log(trust)
        imaginary = _IMAGINARY_STATES * np.append(np.full(len(cases), 1 / len(cases)), 1)
        weights = _shared_weights(evidence[:, self._compared], imaginary)
        return cases, softmax(evidence + np.log(weights)[:, None], axis=0)

    def _left_open(self) -> Floats:
        """(S,) the share of a state's noise that no prior on `R` speaks for."""
        settled = self._table(self.reward_trust) * self._reward_variance
        noise = self._table(1) * self._outcome_variance + self._reward_variance
        return 1 - settled.sum(axis=0) / _positive(noise.sum(axis=0))

    def corrections(self, Q: Floats, without_prior: Floats) -> Floats:
        """(P,) what to add to a plan's Q-values, given those that it would have `without_prior` at the same V.

        The correction of an action that was never tried in its state is never upwards.
        """
        layout = self.problem.layout
        rewards = self.problem.rewards
        # One state's actions can't both show what the other evidence is worth, and be judged by it.
        if not self._spread.all() or self._compared.sum() < 2:
            return np.zeros(len(Q))
        cases, probabilities = self._cases()
        # The plan has already doubted the prior where that is all there is.
        without_prior = np.where(self.logged.n > 0, without_prior, Q)
        allowed = self._table(1)
        z = self._standardised(without_prior, allowed)
        noise = self._table(0 if rewards.se is None else rewards.se**2)
        if rewards.gamma or not rewards.noisy:
            noise += _over(self._outcome_variance, self._n)
        else:  # Pooling has already shrunk these rewards, so only the other evidence is added.
            z = 0 * z
        noise = np.where(allowed, noise / self._spread, np.inf)
        change = np.zeros(z.shape)
        variance = np.zeros(z.shape)
        for case, probability in zip(cases, probabilities[:-1], strict=True):
            move, left = case.update(z, noise)
            change += probability * move
            variance += probability * left
        change -= _MARGIN * np.sqrt(np.maximum(variance, 0) * (1 - probabilities[-1]))
        change = np.where(np.isinf(noise), np.minimum(change, 0), change)
        change *= np.sqrt(self._spread) * np.isfinite(noise).any(axis=0) * self._left_open()
        return change[layout.action, layout.state] + (1 - probabilities[-1, layout.state]) * (without_prior - Q)
