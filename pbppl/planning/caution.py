"""The pessimistic part of a cautious plan: some probability goes to each row's worst outcome."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from pbppl.arrays import Bools, Floats, Ints
from pbppl.planning.mdp import MDP
from pbppl.problem import Rewards


@dataclass(frozen=True, eq=False)
class Caution:
    """An opponent who places part of each row's probability.

    Attributes:
        share: (R,) the probability that it places. The MDP that goes with it holds the remainder.
        can_end: (R,) the rows that have the outcome "ended".
    """

    share: Floats
    rewards: Rewards
    can_end: Bools

    def worth(self, slot: Ints, V: Floats) -> Floats:
        """(R,) X = r + γV at one slot of each row."""
        layout, row = self.rewards.layout, np.arange(len(slot))
        return self.rewards.at(row, slot) + layout.task.gamma * np.append(V, 0)[layout.next_state(row, slot)]

    def worst(self, V: Floats) -> Ints:
        """(R,) the slot at which X is least."""
        layout, rewards = self.rewards.layout, self.rewards
        X = layout.task.gamma * V + (rewards.values if rewards.by == "next state" else 0)
        if layout.successors is not None:
            X = np.append(X, np.inf)[layout.successors]
        if rewards.by == "outcome":
            X = X + rewards.values
        slot = np.broadcast_to(X.argmin(axis=-1), layout.n_rows)
        return np.where(self.can_end & (rewards.ended < self.worth(slot, V)), layout.width, slot)

    def placed(self, slot: Ints, mdp: MDP) -> MDP:
        """The whole MDP, once the opponent has chosen its slots."""
        row = np.arange(len(slot))
        next_state = self.rewards.layout.next_state(row, slot)
        entries = self.share * (next_state >= 0), np.maximum(next_state, 0), np.arange(len(slot) + 1)
        return replace(
            mdp,
            moves=mdp.moves + csr_array(entries, shape=mdp.moves.shape),
            reward=mdp.reward + self.share * self.rewards.at(row, slot),
        )
