"""Thousands of small MDPs at once. The models lie along the last axis, so that every step is one long vector."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Floats, Ints, run_ids, take_runs
from pbppl.tabular.problem import Rewards

#: Sweeps of value iteration to start with. They find most policies, for less than one factorisation costs.
_SWEEPS = 5
#: Values closer than this, relative to the largest, are tied.
_TIE = 1e-13


def tells_apart(rewards: Rewards) -> bool:
    """Whether a `DenseBatch`'s ties are far narrower than the usual gaps between rewards. If not, use an `MDP`."""
    distinct = np.unique(np.append(rewards.values, rewards.ended))
    tie = _TIE * np.abs(distinct).max() / (1 - rewards.layout.gamma)
    return len(distinct) == 1 or bool(100 * tie < np.quantile(np.diff(distinct), 0.1, method="lower"))


@dataclass(frozen=True, eq=False)
class DenseBatch:
    """n MDPs with γ < 1. A policy is (S,) action indices, with 0 in terminal states.

    Attributes:
        moves, discount: (S, A, S, n) and (S, A, n). Their product is γ times the transition probabilities.
        reward: (S, A, n), −∞ for an action that is not allowed.
    """

    moves: Floats
    discount: Floats
    reward: Floats

    def backup(self, V: Floats) -> Floats:
        """The value of taking each action and then collecting (S, n) V, with shape (S, A, n)."""
        return self.reward + self.discount * np.einsum("sakn,kn->san", self.moves, V)

    def values(self, policies: Ints) -> Floats:
        """The (S, m) values of m policies: each in its own model, or all in the only one."""
        state = np.arange(len(policies))
        chosen = state, policies.T, np.arange(self.reward.shape[-1])[:, None]
        system = self.moves.transpose(0, 1, 3, 2)[chosen]
        system *= -self.discount[chosen][..., None]
        system[:, state, state] += 1
        return np.ascontiguousarray(np.linalg.solve(system, self.reward[chosen][..., None])[..., 0].T)

    def optimal(self) -> Ints:
        """Each model's optimal policy, with shape (S, n). Ties go to the first action."""
        Q = self.reward
        for _ in range(_SWEEPS):
            Q = self.backup(Q.max(axis=1))
        return self._improve(Q.argmax(axis=1))

    def _improve(self, policies: Ints) -> Ints:
        """Policy iteration, on only the models whose policy still changes."""
        result = np.empty_like(policies)
        batch = self
        which = np.arange(policies.shape[1])
        for rounds in count():
            V = batch.values(policies)
            Q = batch.backup(V)
            # Only rounding error can keep a search going for long, and a wider tie then ends it.
            optimal = Q.max(axis=1, keepdims=True) - _TIE * 10.0 ** (rounds // 100) * np.abs(V).max(axis=0) <= Q
            result[:, which] = greedy = optimal.argmax(axis=1)
            kept = np.take_along_axis(optimal, policies[:, None], axis=1)[:, 0]
            if kept.all():
                break
            changed = np.flatnonzero(~kept.all(axis=0))
            policies = np.where(kept, policies, greedy)[:, changed]
            which = which[changed]
            batch = DenseBatch(*(array[..., changed] for array in (batch.moves, batch.discount, batch.reward)))
        return result


class DenseBuilder:
    """Makes batches from the weights of E outcomes, of which group g has ``slot[bounds[g]:bounds[g + 1]]``."""

    def __init__(self, rewards: Rewards, bounds: Ints, slot: Ints) -> None:
        layout = rewards.layout
        self._gamma = layout.gamma
        S, A = layout.pair_of.shape
        E = len(slot)
        entry, pair_bounds = take_runs(bounds, layout.group)
        pair = run_ids(pair_bounds)
        slot = slot[entry]
        place = layout.state[pair] * A + layout.action[pair]
        next_state = layout.next_state(pair, slot)
        paid = rewards.at(pair, slot)
        self._total = csr_array((np.ones(len(entry)), (place, entry)), shape=(S * A, E))
        self._paid = csr_array((paid, (place, entry)), shape=(S * A, E))
        cell = place * S + np.maximum(next_state, 0)
        going_on = next_state >= 0
        in_order = np.array_equal(cell, entry) and E == S * A * S and going_on.all()
        self._moves = None if in_order else csr_array((going_on.astype(float), (cell, entry)), shape=(S * A * S, E))
        self._idle = (layout.pair_of < 0)[..., None]
        self._barred = np.where(self._idle & ~layout.terminal[:, None, None], -np.inf, 0)

    def batch(self, weights: Floats) -> DenseBatch:
        """The models whose probabilities are in proportion to (E, n) weights."""
        S, A, _ = self._idle.shape
        moves = weights if self._moves is None else self._moves @ weights
        total = (self._total @ weights).reshape(S, A, -1) + self._idle
        reward = (self._paid @ weights).reshape(S, A, -1) / total + self._barred
        return DenseBatch(moves.reshape(S, A, S, -1), self._gamma / total, reward)
