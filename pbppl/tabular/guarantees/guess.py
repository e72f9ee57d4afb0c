"""Guesses at a policy's values, which lower the variance of a replay and can't bias it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Floats, sum_by
from pbppl.core.pooling import Moments
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import occupancy, step_values


class Guess(NamedTuple):
    """(H, S) values, and (H, P) advantages if the choice of action is to be corrected too. With no horizon, H is 1."""

    values: Floats
    advantages: Floats | None = None

    def negated(self) -> "Guess":
        return Guess(-self.values, None if self.advantages is None else -self.advantages)


def empirical_model(sample: Sample, *policies: Floats) -> MDP:
    """The observed frequencies of the pairs that these policies take. Any other ends the run with a middling value."""
    declared = sample.declared
    layout = declared.layout
    pairs = np.flatnonzero(sum(np.atleast_2d(policy).sum(axis=0) for policy in policies))
    entries = sample.entries(pairs)
    pair = pairs[entries.owner]
    visits = sum_by(pair, entries.times, layout.n_pairs)
    p = entries.times / visits[pair]
    middling = declared.low + declared.width / 2
    if len(p) and (layout.horizon or declared.gamma < 1):
        steps = np.sum(declared.gamma ** np.arange(layout.horizon)) / 2 if layout.horizon else 1 / (1 - declared.gamma)
        middling = float(np.average(entries.reward, weights=entries.times) * steps)
    reward = np.where(visits > 0, sum_by(pair, p * entries.reward, layout.n_pairs), middling)
    shape = (layout.n_pairs, len(layout.states))
    moves = csr_array((p * (entries.state >= 0), (pair, np.maximum(entries.state, 0))), shape=shape)
    gamma = min(declared.gamma, 1 - 1e-6)
    return MDP(gamma, layout.state, moves, np.zeros(layout.n_pairs), reward, horizon=layout.horizon)


def completed(model: MDP, policy: Floats) -> Floats:
    """A policy with some action in every state: the first, where it has none."""
    undecided = sum_by(model.state, np.atleast_2d(policy)[0], model.n_states)[model.state] == 0
    return policy + undecided * (np.diff(model.state, prepend=-1) > 0)


def empirical_guess(sample: Sample, policy: Floats) -> Guess:
    """A policy's values in the observed frequencies."""
    model = empirical_model(sample, policy)
    return Guess(step_values(model, completed(model, policy)))


def expected_visits(sample: Sample, model: MDP, policy: Floats) -> Floats:
    """(P,) how often one run of a policy takes each pair."""
    return occupancy(model, policy, sample.start).sum(axis=0)


def outcome_variances(sample: Sample, values: Floats) -> Floats:
    """(P,) the variance of r + γV at each pair, for (S,) values. Two imaginary visits have the pooled variance."""
    P = sample.declared.layout.n_pairs
    entries = sample.entries(np.arange(P))
    X = entries.reward + sample.declared.gamma * np.append(values, 0)[entries.state]
    moments = Moments.of(entries.owner, X, entries.times, P)
    pooled = (moments.squares.sum() + (sample.declared.width / 10) ** 2) / (moments.dof.sum() + 1)
    return moments.shrunk_variance(2, pooled)
