"""A sparse MDP, or a batch of them side by side."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

from pbppl.core.arrays import Bools, Floats, Ints, compact, run_bounds, run_ids, sum_by, take_runs
from pbppl.core.checks import SUM_TOLERANCE
from pbppl.core.errors import TaskError
from pbppl.tabular.problem import Problem, Rewards

#: At γ = 1 an estimated or drawn model may trap a policy for good. This discount ends such a run after about 1e9 steps.
_LONGEST = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class MDP:
    """P pairs over S states. A pair's expectation of x is ``moves @ x + rest * mean(x)``.

    A state with no pair is terminal, and probability that a pair lacks ends the episode. A batch is
    one MDP made of `copies` equal-sized blocks that never reach each other, and has no `rest`.

    Attributes:
        state: (P,) the state of each pair, sorted.
        moves: (P, S) probabilities. An entry may be stored more than once.
        rest: (P,) probability spread evenly over all states.
        reward: (P,) expected rewards.
        nearby: (S, S) if given, this part of the `rest` of each state's pairs goes to these states, and only
            what is left of it, which is more than 0, is spread evenly.
        horizon: The number of steps, if that is finite. Values and policies then have a first axis for the step.
    """

    gamma: float
    state: Ints
    moves: csr_array
    rest: Floats
    reward: Floats
    copies: int = 1
    nearby: csr_array | None = None
    horizon: int | None = None

    @property
    def n_states(self) -> int:
        return self.moves.shape[1]

    @cached_property
    def bounds(self) -> Ints:
        """Where each state's pairs start: those of state s are ``bounds[s]:bounds[s + 1]``."""
        return run_bounds(self.state, self.n_states)

    @cached_property
    def live(self) -> Ints:
        """The states that have a pair."""
        return np.flatnonzero(np.diff(self.bounds))

    @cached_property
    def _spreads(self) -> bool:
        return bool(self.rest.any())

    @cached_property
    def _stride(self) -> int:
        """How many pairs each live state has, if all have the same few; else 0."""
        sizes = np.diff(self.bounds)[self.live]
        return int(sizes[0]) if len(sizes) > 1000 and sizes.min() == sizes.max() <= 16 else 0

    def finite(self) -> "MDP":
        """An MDP in which every policy has a finite value. It differs from this only at γ = 1 with no horizon."""
        return replace(self, gamma=_LONGEST) if self.gamma == 1 and self.horizon is None else self

    def backup(self, V: Floats) -> Floats:
        """The value of taking each pair and then collecting the (S,) values V."""
        Q = self.moves @ V
        if self._spreads:
            mean = V.mean()
            Q += self.rest * (mean if self.nearby is None else mean + (self.nearby @ (V - mean))[self.state])
        Q *= self.gamma
        Q += self.reward
        return Q

    def entering(self, taken: Floats) -> Floats:
        """How often each state is entered, if each pair is `taken` this often."""
        rest = sum_by(self.state, taken * self.rest, self.n_states)
        near = np.zeros(self.n_states) if self.nearby is None else rest @ self.nearby
        return taken @ self.moves + near + (rest.sum() - near.sum()) / self.n_states

    def best(self, Q: Floats) -> Floats:
        """The largest of the (P,) values of each state's pairs, or 0 in a terminal state."""
        best = np.zeros(self.n_states)
        if self._stride:  # Several times faster than reducing many short runs.
            best[self.live] = reduce(np.maximum, Q.reshape(-1, self._stride).T)
        else:
            best[self.live] = np.maximum.reduceat(Q, self.bounds[self.live])
        return best

    def first_pair(self, mask: Bools) -> Ints:
        """Each state's first pair in a (P,) mask, or −1 if it has none."""
        pairs = np.flatnonzero(mask)
        pairs = pairs[np.diff(self.state[pairs], prepend=-1) > 0]
        chosen = np.full(self.n_states, -1)
        chosen[self.state[pairs]] = pairs
        return chosen

    def by_copy(self, array: Any) -> Any:
        """An array over the states or pairs of a batch, with a first axis for the copy."""
        return np.moveaxis(array.reshape(*array.shape[:-1], self.copies, -1), -2, 0)

    def repeated(self, n: int) -> "MDP":
        """A batch of n copies of an MDP that has no `rest`."""
        state = (self.state + self.n_states * np.arange(n)[:, None]).ravel()
        moves = kron(eye_array(n), self.moves, format="csr")
        return MDP(self.gamma, state, moves, np.zeros(len(state)), np.tile(self.reward, n), n, horizon=self.horizon)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Probabilities of each group's slots, in one model or in n.

    Attributes:
        bounds: (G + 1,) the entries of group g are ``bounds[g]:bounds[g + 1]``.
        slot, probability: (n, E) entries. A slot may occur more than once in a group.
        rest: (G,) probability spread evenly over all states; only for a single model.
    """

    bounds: Ints
    slot: Ints
    probability: Floats
    rest: Floats | None = None

    @classmethod
    def frequencies(cls, counts: csr_array) -> "Outcomes":
        """The one model in proportion to a sparse matrix of groups by slots. A group with no count has no outcome."""
        totals = np.maximum(counts.sum(axis=1), 1e-300)
        return cls(counts.indptr, counts.indices[None], (counts.data / totals[run_ids(counts.indptr)])[None])

    def at(self, group: Ints, slot: Ints, width: int) -> Floats:
        """The probability of N outcomes in each of the n models, with shape (n, N). Slot `width` is "ended"."""
        wanted, which = np.unique(group.astype(np.int64) * (width + 1) + slot, return_inverse=True)
        keys = run_ids(self.bounds) * (width + 1) + self.slot
        n = len(self.probability)
        place = np.searchsorted(wanted, keys)
        found = np.append(wanted, -1)[place] == keys
        cells = (np.arange(n)[:, None] * len(wanted) + place)[found]
        stored = sum_by(cells, self.probability[found], n * len(wanted)).reshape(n, -1)[:, which]
        return stored if self.rest is None else stored + np.where(slot < width, self.rest[group] / width, 0)

    def draw(self, group: Ints, rng: np.random.Generator) -> Ints:
        """Draw a slot from each of N groups in each of the n models, which must have no `rest`."""
        n = len(self.probability)
        G = len(self.bounds) - 1
        copy = np.arange(n)[:, None]
        # Each group sums to 1, so the running total over all models passes group g of model i at i · G + g.
        entry = np.searchsorted(np.cumsum(self.probability), copy * G + group + rng.random((n, len(group))))
        entry = np.clip(entry - copy * self.probability.shape[1], self.bounds[group], self.bounds[group + 1] - 1)
        return np.take_along_axis(self.slot, entry, axis=1)

    def dense(self, width: int) -> Floats:
        """The probabilities as an (n, G, K) array, leaving out "ended". The models must have no `rest`."""
        n = len(self.probability)
        G = len(self.bounds) - 1
        cells = (np.arange(n)[:, None] * G + run_ids(self.bounds)) * (width + 1) + self.slot
        return sum_by(cells.ravel(), self.probability.ravel(), n * G * (width + 1)).reshape(n, G, -1)[..., :-1]

    def mdp(self, rewards: Rewards, *, reward_draws: Floats | None = None) -> MDP:
        """The MDPs with these probabilities."""
        layout = rewards.layout
        group = layout.group
        n = len(self.probability)
        P = layout.n_pairs
        S = len(layout.states)
        bounds = self.bounds
        slot = self.slot
        probability = self.probability
        if not np.array_equal(group, np.arange(len(bounds) - 1)):
            entries, bounds = take_runs(bounds, group)
            slot = slot[:, entries]
            probability = probability[:, entries]
        pair = run_ids(bounds)
        copy = np.arange(n)[:, None]
        values = rewards.values[None] if reward_draws is None else reward_draws
        values = np.broadcast_to(values, (n, *rewards.values.shape))
        paid = probability * rewards.at(pair, slot, values)
        reward = sum_by((copy * P + pair).ravel(), paid.ravel(), n * P)
        rest = np.zeros(n * P) if self.rest is None else self.rest[group]
        if rest.any():
            reward += rest * rewards.uniform_mean
        next_state = layout.next_state(pair, slot)
        data = np.where(next_state >= 0, probability, 0)
        columns = copy * S + np.maximum(next_state, 0)
        starts = np.append(copy * len(pair) + bounds[:-1], n * len(pair))
        moves = compact(data.ravel(), columns.ravel(), starts, n * S)
        return MDP(rewards.gamma, (copy * S + layout.state).ravel(), moves, rest, reward, n, horizon=layout.horizon)


def known_transitions(rewards: Rewards, T: Floats) -> MDP:
    """The MDP of a user's transition array, which is checked."""
    layout = rewards.layout
    S = len(layout.states)
    if layout.successors is None:
        pairs = layout.by_pair(T, "T", TaskError)
        stored = np.flatnonzero(pairs != 0)
        pair, slot = np.divmod(stored, S)
        chance = pairs.take(stored)
        bounds = run_bounds(pair, len(pairs))
        total = sum_by(pair, chance, len(pairs))
        # Checking the nonzero entries is far quicker. Any fault is then placed by the full check.
        if not ((chance > 0).all() and (np.abs(total - 1) <= SUM_TOLERANCE).all()):
            layout.transitions_by_pair(T, "T", TaskError)
        moves = compact(chance / total[pair], slot, bounds, S)
    else:
        pairs = layout.transitions_by_pair(T, "T", TaskError)
        total = np.ones(1)
        bounds = layout.width * np.arange(len(pairs) + 1)
        moves = compact(pairs.ravel(), np.maximum(layout.successors, 0).ravel(), bounds, S)
    reward = rewards.values
    if rewards.by != "pair":
        reward = moves @ reward if rewards.by == "next state" else np.einsum("rk,rk->r", pairs, reward) / total
    return MDP(layout.gamma, layout.state, moves, np.zeros(len(pairs)), reward, horizon=layout.horizon)


def empirical_mdp(problem: Problem) -> MDP:
    """The maximum-likelihood model. An unvisited pair pays nothing and ends the episode."""
    return Outcomes.frequencies(problem.counts).mdp(problem.rewards.unpooled)
