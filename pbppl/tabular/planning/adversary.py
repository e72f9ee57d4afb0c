"""The pessimistic part of a cautious plan: some probability goes to a pair's worst outcome."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Bools, Floats, Ints, compact, run_bounds
from pbppl.tabular.planning.mdp import MDP
from pbppl.tabular.problem import Rewards


@dataclass(frozen=True, eq=False)
class Adversary:
    """An adversary who places part of the probability of N pairs.

    Attributes:
        pairs: (N,) those pairs, sorted.
        share: (N,) the probability that it places. The MDP that goes with it holds the remainder.
        can_end: (N,) whether they have the outcome "ended".
    """

    pairs: Ints
    share: Floats
    can_end: Bools
    rewards: Rewards

    def among(self, used: Bools) -> "Adversary":
        """The same adversary, in only the pairs of a (P,) mask."""
        kept = used[self.pairs]
        return Adversary(self.pairs[kept], self.share[kept], self.can_end[kept], self.rewards)

    @cached_property
    def _successors(self) -> Ints | None:
        successors = self.rewards.layout.successors
        return None if successors is None else successors[self.pairs]

    def worth(self, slot: Ints, V: Floats) -> Floats:
        """The worth r + γV of one slot in each of the adversary's N pairs."""
        return self.rewards.worth(self.pairs, slot, V)

    def worst(self, V: Floats) -> Ints:
        """The slot whose worth is least, in each of the adversary's N pairs."""
        layout = self.rewards.layout
        rewards = self.rewards
        X = rewards.gamma * V + (rewards.values if rewards.by == "next state" else 0)
        if self._successors is not None:
            X = np.append(X, np.inf)[self._successors]
        if rewards.by == "outcome":
            X = X + rewards.values[self.pairs]
        slot = np.broadcast_to(X.argmin(axis=-1), len(self.pairs))
        if not self.can_end.any():
            return slot
        return np.where(self.can_end & (rewards.ended[self.pairs] < self.worth(slot, V)), layout.width, slot)

    def placed(self, slot: Ints, mdp: MDP, at: Ints) -> MDP:
        """The whole MDP, once the adversary has chosen its slots. Its pairs are `at` these sorted places in `mdp`."""
        next_state = self.rewards.layout.next_state(self.pairs, slot)
        reward = mdp.reward.copy()
        reward[at] += self.share * self.rewards.at(self.pairs, slot)
        entries = np.where(next_state >= 0, self.share, 0), np.maximum(next_state, 0), run_bounds(at, len(reward))
        return replace(mdp, moves=mdp.moves + compact(*entries, mdp.n_states), reward=reward)


def backup(mdp: MDP, adversary: Adversary | None, V: Floats) -> Floats:
    """The (P,) value of taking each pair against any adversary, and then collecting V."""
    Q = mdp.backup(V)
    if adversary is not None:
        Q[adversary.pairs] += adversary.share * adversary.worth(adversary.worst(V), V)
    return Q
