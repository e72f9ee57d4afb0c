"""A task's pairs, groups and slots: the one indexing that everything after it shares.

A *pair* is a state that is not terminal and an action that it allows, sorted by state.
A *group* is a set of tied pairs, or a single pair if nothing is tied.
A *slot* is a place on the last axis of `T`: a state, or with `successors` one of a pair's K listed states.
Slot K stands for "the episode ended".
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import checks, limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import InputError, TaskError
from pbppl.core.labels import Labels, listing
from pbppl.data import Log
from pbppl.data.task import Task, check_size, for_each_action


def rewards_only(task: Task) -> bool:
    """Whether a log can tell only of rewards, as there is one step. Each pair then has one slot, its own state."""
    return task.horizon == 1 and task.reward is None


@dataclass(frozen=True, eq=False)
class Layout:
    """The P pairs and G groups of a task whose states and actions are known.

    Attributes:
        terminal: (S,) mask.
        state, action, group: (P,) indices.
        successors: (P, K) states padded with −1, or `None` if any state may follow.
        state_columns: The names of the log's columns that a state was read from.
        patterns: Into how many states flags of eligibility have split each of the user's.
        sign: −1 if rewards are the negative of a logged loss.
    """

    task: Task
    states: Labels
    actions: Labels
    terminal: Bools
    state: Ints
    action: Ints
    group: Ints
    successors: Ints | None
    state_columns: tuple[str, ...] = ()
    patterns: int = 1
    sign: int = 1

    @classmethod
    def of(cls, task: Task, state_columns: tuple[str, ...] = ()) -> "Layout":
        """Lay out a task. Labels that it lacks are numbers, as many as its arrays have."""
        if not isinstance(task, Task):
            raise TaskError(f"task must be a pbppl.Task, but is a {type(task).__name__}.")
        S, A = task.shape
        if S is None or A is None:
            raise TaskError("The task's size is unknown. Give it `states` and `actions`, or pass `fit.task`.")
        if isinstance(task.allowed, str):
            raise TaskError("allowed='logged' needs a log, and there is none here. Pass `fit.task`, or a mask.")
        check_size(S, A, task.allowed, task.horizon)
        states = task.states or Labels(range(S))
        actions = task.actions or Labels(range(A))
        task = replace(task, states=states, actions=actions)
        terminal = np.zeros(S, dtype=bool)
        terminal[states.find_all(task.terminal or ())] = True
        live = (np.ones((S, A), dtype=bool) if task.allowed is None else task.allowed) & ~terminal[:, None]
        if terminal.all():
            raise TaskError("Every state is terminal, so there is nothing to decide. Shorten `terminal`.")
        if (stuck := np.flatnonzero(~live.any(axis=1) & ~terminal)).size:
            raise TaskError(
                f"There is no allowed action in state {listing(map(repr, states.take(stuck)))}. "
                "Allow one in `allowed`, or list the state in `terminal`."
            )
        state, action = np.nonzero(live)
        group = np.arange(len(state)) if task.tied is None else np.unique(task.tied[live], return_inverse=True)[1]
        successors = None if task.successors is None else task.successors[live]
        if rewards_only(task):
            successors = state[:, None]
        layout = cls(task, states, actions, terminal, state, action, group, successors, state_columns)
        layout._check_structure()
        return layout

    @classmethod
    def of_log(cls, task: Task, log: Log) -> "Layout":
        return replace(cls.of(task, log.state_columns), patterns=log.patterns, sign=log.sign)

    @cached_property
    def cost(self) -> Floats:
        """(P,) what each pair's action costs."""
        return for_each_action(self.task.cost, self.actions)[self.action]

    def at_pairs(self, array: Any) -> Any:
        """The (P,) pairs of an (S, A) array, or of one flattened state by state. It may be for the unsplit states."""
        table = array.reshape(-1, len(self.actions))
        return table[self.state // (len(self.states) // len(table)), self.action]

    def split_moves(self, T: Any) -> Any:
        """Transitions among unsplit states, as among the split ones. They lead to each pattern of flags alike."""
        count = self.patterns
        if count == 1 or T.shape[-1:] != (self.width // count,):
            return T
        return T.repeat(count, axis=0).repeat(count, axis=-1) / count

    def _check_structure(self) -> None:
        tied = self.task.tied
        if tied is not None and (bad := tied[self.state, self.action] < 0).any():
            raise TaskError(f"tied is negative for {self.name(bad.argmax())}. Use ids from 0 to G − 1.")
        if self.successors is None or (self.width and self.successors.min() >= 0):
            return
        listed = self.successors >= 0
        if (empty := ~listed.any(axis=1)).any():
            raise TaskError(
                f"successors lists no state for {self.name(empty.argmax())}. "
                "List at least one, or rule the action out with `allowed`."
            )
        if (unlike := (listed != listed[self.leader[self.group]]).any(axis=1)).any():
            pair = unlike.argmax()
            raise TaskError(
                f"{self.name(pair)} is tied to {self.name(self.leader[self.group[pair]])}, but their successors "
                "are padded in different slots. Repeat a state in place of the −1, or untie the pairs."
            )

    @property
    def gamma(self) -> float:
        """The discount to compute with. One step is a problem whose future counts for nothing."""
        return 0.0 if self.task.horizon == 1 else self.task.gamma

    @property
    def horizon(self) -> int | None:
        """The number of steps H if a policy may change with the step, and otherwise `None`."""
        return None if self.task.horizon == 1 else self.task.horizon

    def refuse_horizon(self, what: str, mend: str) -> None:
        """Raise for something that has one value for all steps, if there are several."""
        if self.horizon:
            raise TaskError(f"{what} can't change with the step, as a horizon of {self.horizon} needs. {mend}")

    @property
    def n_pairs(self) -> int:
        return len(self.state)

    @property
    def n_groups(self) -> int:
        return len(self.leader)

    @property
    def width(self) -> int:
        """K, the length of the last axis of `T`; also the slot that stands for "ended"."""
        return len(self.states) if self.successors is None else self.successors.shape[1]

    @cached_property
    def pair_of(self) -> Ints:
        """The (S, A) table of pair indices, with −1 for a terminal state or a forbidden action."""
        return self.to_table(np.arange(self.n_pairs), -1)

    @cached_property
    def _duplicates(self) -> tuple[Ints, Bools]:
        assert self.successors is not None
        merged = np.tile(np.arange(self.width), (self.n_groups, 1))
        ambiguous = np.zeros(self.n_pairs, dtype=bool)
        ordered = np.sort(self.successors, axis=1)
        pairs = np.flatnonzero(((np.diff(ordered, axis=1) == 0) & (ordered[:, 1:] >= 0)).any(axis=1))
        listed = self.successors[pairs]
        group = self.group[pairs]
        members = np.bincount(self.group)
        for earlier in reversed(range(self.width) if len(pairs) else ()):
            same = (listed[:, earlier + 1 :] == listed[:, [earlier]]) & (listed[:, [earlier]] >= 0)
            agreeing = np.zeros((self.n_groups, same.shape[1]), dtype=int)
            np.add.at(agreeing, group, same)
            everywhere = agreeing == members[:, None]
            merged[:, earlier + 1 :][everywhere] = earlier
            ambiguous[pairs] |= (same & ~everywhere[group]).any(axis=1)
        return merged, ambiguous

    def merged(self, group: Ints, slot: Ints) -> Ints:
        """Slots that hold the same state in every pair of their group are one outcome, the first of them."""
        return slot if self.successors is None else self._duplicates[0][group, slot]

    @property
    def ambiguous(self) -> Bools:
        """A mask of the pairs that list a state twice, in slots that other pairs of their group tell apart."""
        return np.zeros(self.n_pairs, dtype=bool) if self.successors is None else self._duplicates[1]

    @cached_property
    def leader(self) -> Ints:
        """The first pair of each group."""
        return np.unique(self.group, return_index=True)[1]

    @cached_property
    def representative(self) -> Ints:
        """The pair whose prior stands for each group's: the first that is not ambiguous, if there is one."""
        order = np.lexsort((self.ambiguous, self.group))
        return order[np.searchsorted(self.group[order], np.arange(self.n_groups))]

    def outcomes(self) -> tuple[Ints, Ints]:
        """The (group, slot) of every distinct possible outcome. Without successors there are G × S."""
        if self.successors is None:
            limits.DENSE_ENTRIES.check(self.n_groups * self.width, "This needs a table of", limits.SPARSER)
            return np.divmod(np.arange(self.n_groups * self.width), self.width)
        group, slot = np.nonzero(self.successors[self.leader] >= 0)
        distinct = self.merged(group, slot) == slot
        return group[distinct], slot[distinct]

    @cached_property
    def n_outcomes(self) -> Ints:
        """The number of distinct states that can follow each group."""
        if self.successors is None:
            return np.full(self.n_groups, self.width)
        return np.bincount(self.outcomes()[0])

    def next_state(self, pair: Ints, slot: Ints) -> Ints:
        """The state that each (pair, slot) leads to; −1 for "ended"."""
        if self.successors is None:
            return np.where(slot == self.width, -1, slot)
        return self._entered.take(pair * np.int64(self.width + 1) + slot)

    @cached_property
    def _entered(self) -> Ints:
        """`successors` with a last slot for "ended", flat, which is the quickest to look up."""
        assert self.successors is not None
        return np.pad(self.successors, [(0, 0), (0, 1)], constant_values=-1).ravel()

    @cached_property
    def _runs(self) -> tuple[Ints, Ints]:
        """The states that are not terminal, and the first pair of each."""
        return np.unique(self.state, return_index=True)

    def first_pairs(self, mask: Bools) -> Ints:
        """Each state's first pair in a (..., P) mask, which holds one for every live state. It is −1 if terminal."""
        live, starts = self._runs
        pairs = np.full((*mask.shape[:-1], len(self.states)), -1)
        pairs[..., live] = np.minimum.reduceat(np.where(mask, np.arange(self.n_pairs), self.n_pairs), starts, axis=-1)
        return pairs

    def pairs_like(self, other: "Layout") -> Ints:
        """The pair that has the labels of each of another layout's."""
        state = self.states.find_all(other.states)
        action = self.actions.find_all(other.actions)
        return self.pair_of[state[other.state], action[other.action]]

    def best(self, Q: Floats) -> Floats:
        """The largest of each state's (..., P) values, with shape (..., S). It is 0 if terminal."""
        live, starts = self._runs
        V = np.zeros((*Q.shape[:-1], len(self.states)))
        V[..., live] = np.maximum.reduceat(Q, starts, axis=-1)
        return V

    def greedy(self, Q: Floats) -> Ints:
        """Each state's first pair with the largest of (..., P) values, with shape (..., S). It is −1 if terminal."""
        return self.first_pairs(self.best(Q)[..., self.state] == Q)

    def to_table(self, values: Any, fill: float) -> Any:
        """Spread (P, ...) values over an (S, A, ...) array."""
        table = np.full((len(self.states), len(self.actions), *values.shape[1:]), fill, dtype=values.dtype)
        table[self.state, self.action] = values
        return table

    def state_frame(self, states: Ints) -> pd.DataFrame:
        """These states under the log's own column names, or else in a column "state"."""
        labels = self.states.take(states)
        width = len(self.state_columns)
        if width > 1 and all(isinstance(label, tuple) and len(label) == width for label in labels):
            return pd.DataFrame(labels, columns=list(self.state_columns))
        return pd.DataFrame({self.state_columns[0] if width == 1 else "state": labels})

    def name(self, pair: Any) -> str:
        """Name a pair for a message, as in "state 3, action 'keep'"."""
        return f"state {self.states[self.state[pair]]!r}, action {self.actions[self.action[pair]]!r}"

    def place(self, index: tuple[int, ...]) -> str:
        """Name a pair, or an entry of a (P, K) array."""
        if len(index) == 1:
            return self.name(index[0])
        slot = f"next state {self.states[index[1]]!r}" if self.successors is None else f"slot {index[1]}"
        return f"{self.name(index[0])}, {slot}"

    def check_entries(self, name: str) -> None:
        """Refuse a (P, K) array that would be too large."""
        if self.successors is None:
            limits.DENSE_ENTRIES.check(self.n_pairs * self.width, f"{name} would have", limits.SPARSER)

    def by_pair(self, array: Floats, name: str, error: type[InputError]) -> Floats:
        """The (P, K) pairs of an (S, A, K) array, or of a (G, K) one if pairs are tied."""
        array = self.split_moves(array)
        full = (len(self.states), len(self.actions), self.width)
        if array.shape[-1:] == full[-1:]:
            self.check_entries(name)
        if array.shape == full:
            return array[self.state, self.action]
        shapes = f"{full}, for (states, actions, {'next states' if self.successors is None else 'successors'})"
        if self.task.tied is not None:
            grouped = (int(self.task.tied.max()) + 1, self.width)
            if array.shape == grouped:
                return array[self.task.tied[self.state, self.action]]
            shapes += f", or {grouped}, with one row for each id in `tied`"
        raise error(f"{name} has shape {array.shape}. This task needs shape {shapes}.")

    def transitions_by_pair(self, T: Floats, name: str, error: type[InputError]) -> Floats:
        """`by_pair` for probabilities: each pair must be a distribution over its possible slots."""
        pairs = checks.distributions(self.by_pair(T, name, error), name, error, self.place)
        if self.successors is not None and (bad := (pairs > 0) & (self.successors < 0)).any():
            raise error(
                f"{name} gives probability to {self.place(checks.first(bad))}, which `successors` pads with −1. "
                "Set it to 0, or list the state."
            )
        return pairs
