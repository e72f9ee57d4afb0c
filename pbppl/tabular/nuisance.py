"""The model that a doubly robust estimate corrects: the log's frequencies, with each pair drawn towards its state.

A policy is chosen for its pairs' luck. A model that believed in that luck would misjudge both where the policy goes and
what it gains there, and the product of those two errors is the estimate's bias. So the pull towards the state is as
strong as predicts the log best, which is very strong where actions do nothing. No prior has a say.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import step_values
from pbppl.tabular.problem import Layout, Rewards
from pbppl.tabular.problem.steps import Steps

#: The strengths of that pull to choose among, in visits.
_STRENGTHS = 0.125 * 2.0 ** np.arange(15)
#: A state is drawn towards all states alike by this many, so that no policy is trapped for good.
_ANYWHERE = 0.02


@dataclass(frozen=True)
class Shrinkage:
    """How many visits its state's outcomes, and its state's mean reward, are worth to a pair."""

    outcomes: float
    rewards: float

    @classmethod
    def of(cls, steps: Steps, rewards: Rewards, logged: Floats) -> "Shrinkage":
        """For outcomes, the weaker of the pulls that best predict s′, and r + γV(s′) under the `logged` policy.

        The first misses a small shift towards better states. The second misses what matters only to another policy.
        """
        layout = rewards.layout
        rough = nuisance_model(steps, rewards, cls(1, 1))
        V = np.append(step_values(rough, logged)[0], 0)
        seen = _outcomes(steps, layout)
        worth = (
            rewards.at(seen.row, seen.col) * (not rewards.noisy)
            + rough.gamma * V[layout.next_state(seen.row, seen.col)]
        )
        outcomes = min(
            _strength(layout, seen.row, worth, seen.data), _likeliest_strength(_entered(seen, layout), layout)
        )
        if steps.reward is None or not rewards.noisy:
            return cls(outcomes, outcomes)
        within = 0 if steps.spread is None else steps.spread[:, 2]
        return cls(outcomes, _strength(layout, steps.pair, steps.reward, steps.weight, within))


NO_SHRINKAGE = Shrinkage(1e-9, 1e-9)


def nuisance_model(steps: Steps, rewards: Rewards, shrinkage: Shrinkage) -> MDP:
    """A pair that the steps miss behaves as its state does."""
    layout = rewards.layout
    seen = _outcomes(steps, layout)
    entered = _entered(seen, layout)
    paid = rewards.values
    n = entered.sum(axis=1)
    pooled = _by_state(entered, layout)
    pulled = shrinkage.outcomes / (n + shrinkage.outcomes) / (pooled.sum(axis=1) + _ANYWHERE)[layout.state]
    going_on = pooled[:, :-1].sum(axis=1) + _ANYWHERE
    moves = (diags_array(1 / (n + shrinkage.outcomes)) @ entered[:, :-1]).tocsr()
    nearby = (diags_array(1 / going_on) @ pooled[:, :-1]).tocsr()
    if rewards.noisy:
        assert steps.reward is not None
        total = sum_by(steps.pair, steps.weight * steps.reward, layout.n_pairs)
        paid = _shrunk(total, sum_by(steps.pair, steps.weight, layout.n_pairs), layout, shrinkage.rewards)
    elif rewards.by != "pair":
        total = sum_by(seen.row, seen.data * rewards.at(seen.row, seen.col), layout.n_pairs)
        paid = _shrunk(total, n, layout, shrinkage.rewards)
    rest = pulled * going_on[layout.state]
    return MDP(layout.gamma, layout.state, moves, rest, paid, nearby=nearby, horizon=layout.horizon).finite()


def _outcomes(steps: Steps, layout: Layout) -> coo_array:
    """(P, K + 1) how often each pair, or one tied to it, had each outcome."""
    return steps.counts(layout)[layout.group].tocoo()


def _entered(seen: coo_array, layout: Layout) -> csr_array:
    """(P, S + 1) those outcomes by the state that they led to. The last column counts "ended"."""
    S = len(layout.states)
    return csr_array((seen.data, (seen.row, layout.next_state(seen.row, seen.col) % (S + 1))), (layout.n_pairs, S + 1))


def _by_state(entered: csr_array, layout: Layout) -> csr_array:
    """(S, S + 1) the total over each state's pairs."""
    seen = entered.tocoo()
    shape = len(layout.states), entered.shape[1]
    return csr_array((seen.data, (layout.state[seen.row], seen.col)), shape)


def _shrunk(total: Floats, n: Floats, layout: Layout, strength: float) -> Floats:
    """(P,) means, drawn towards their state's, which is drawn towards that of all."""
    overall = total.sum() / max(n.sum(), 1)
    in_state = (sum_by(layout.state, total, 0) + _ANYWHERE * overall) / (sum_by(layout.state, n, 0) + _ANYWHERE)
    return (total + strength * in_state[layout.state]) / (n + strength)


def _likeliest_strength(entered: csr_array, layout: Layout) -> float:
    """The pull under which each next state is likeliest, had it been left out."""
    seen = entered.tocoo()
    if not seen.nnz:
        return 1.0
    n = entered.sum(axis=1)
    alike = _by_state(entered, layout)[layout.state[seen.row], seen.col] - 1 + _ANYWHERE / entered.shape[1]
    in_state = alike / (sum_by(layout.state, n, 0)[layout.state[seen.row]] - 1 + _ANYWHERE)
    scores = [seen.data @ np.log((seen.data - 1 + k * in_state) / (n[seen.row] - 1 + k)) for k in _STRENGTHS]
    return float(_STRENGTHS[np.argmax(scores)])


def _strength(layout: Layout, pair: Ints, value: Floats, weight: Floats | Ints, within: Floats | float = 0) -> float:
    """The pull that best predicts each of a pair's values from the rest. Each is the mean of `weight` like it."""
    value = value - weight @ value / max(weight.sum(), 1)
    state = layout.state[pair]
    own, in_state = (sum_by(ids, weight * value, 0)[ids] - value for ids in (pair, state))
    n, n_state = (sum_by(ids, weight, 0)[ids] - 1 for ids in (pair, state))
    errors = []
    for k in _STRENGTHS:
        pull = k / (n_state + _ANYWHERE)
        miss = value - (own + pull * in_state) / (n + k)
        errors.append(weight @ (miss**2 + within * (1 + (1 + pull) / (n + k)) ** 2))
    return float(_STRENGTHS[np.argmin(errors)])
