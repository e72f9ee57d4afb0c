"""A task's rows, groups and slots: the one indexing that everything after it shares.

A *row* is an allowed, non-terminal (state, action) pair; rows are sorted by state. A *group* is a
set of tied rows, or a single row if nothing is tied. A *slot* is a place on the last axis of `T`:
a state, or with `successors` one of a row's K listed states. Slot K stands for "the episode ended".
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbppl import checks, limits
from pbppl.arrays import Bools, Floats, Ints
from pbppl.errors import InputError, TaskError
from pbppl.labels import Labels, listing
from pbppl.task import Task, check_size


@dataclass(frozen=True, eq=False)
class Layout:
    """The R rows and G groups of a task whose states and actions are known.

    Attributes:
        terminal: (S,) mask.
        state, action, group: (R,) indices.
        successors: (R, K) states padded with −1, or `None` if any state may follow.
    """

    task: Task
    states: Labels
    actions: Labels
    terminal: Bools
    state: Ints
    action: Ints
    group: Ints
    successors: Ints | None

    @classmethod
    def of(cls, task: Task) -> "Layout":
        """Lay out a task. Labels that it lacks are numbers, as many as its arrays have."""
        if not isinstance(task, Task):
            raise TaskError(f"task must be a pbppl.Task, but is a {type(task).__name__}.")
        S, A = task.shape
        if S is None or A is None:
            raise TaskError("The task's size is unknown. Give it `states` and `actions`, or pass `fit.task`.")
        check_size(S, A, task.allowed)
        states, actions = task.states or Labels(range(S)), task.actions or Labels(range(A))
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
        layout = cls(task, states, actions, terminal, state, action, group, successors)
        layout._check_structure()
        return layout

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
            row = unlike.argmax()
            raise TaskError(
                f"{self.name(row)} is tied to {self.name(self.leader[self.group[row]])}, but their successors "
                "are padded in different slots. Repeat a state in place of the −1, or untie the rows."
            )

    @property
    def n_rows(self) -> int:
        return len(self.state)

    @property
    def n_groups(self) -> int:
        return len(self.leader)

    @property
    def width(self) -> int:
        """K, the length of the last axis of `T`; also the slot that stands for "ended"."""
        return len(self.states) if self.successors is None else self.successors.shape[1]

    @cached_property
    def row_of(self) -> Ints:
        """(S, A) row indices, −1 for a pair that is no row."""
        return self.to_pairs(np.arange(self.n_rows), -1)

    @cached_property
    def _duplicates(self) -> tuple[Ints, Bools]:
        assert self.successors is not None
        merged = np.tile(np.arange(self.width), (self.n_groups, 1))
        ambiguous = np.zeros(self.n_rows, dtype=bool)
        ordered = np.sort(self.successors, axis=1)
        rows = np.flatnonzero(((np.diff(ordered, axis=1) == 0) & (ordered[:, 1:] >= 0)).any(axis=1))
        listed, group, members = self.successors[rows], self.group[rows], np.bincount(self.group)
        for earlier in reversed(range(self.width) if len(rows) else ()):
            same = (listed[:, earlier + 1 :] == listed[:, [earlier]]) & (listed[:, [earlier]] >= 0)
            agreeing = np.zeros((self.n_groups, same.shape[1]), dtype=int)
            np.add.at(agreeing, group, same)
            everywhere = agreeing == members[:, None]
            merged[:, earlier + 1 :][everywhere] = earlier
            ambiguous[rows] |= (same & ~everywhere[group]).any(axis=1)
        return merged, ambiguous

    def merged(self, group: Ints, slot: Ints) -> Ints:
        """Slots that hold the same state in every row of their group are one outcome, the first of them."""
        return slot if self.successors is None else self._duplicates[0][group, slot]

    @property
    def ambiguous(self) -> Bools:
        """(R,) rows that list a state twice in slots that other rows of their group tell apart."""
        return np.zeros(self.n_rows, dtype=bool) if self.successors is None else self._duplicates[1]

    @cached_property
    def leader(self) -> Ints:
        """(G,) each group's first row."""
        return np.unique(self.group, return_index=True)[1]

    @cached_property
    def speaker(self) -> Ints:
        """(G,) the row whose prior stands for its group's: the first that is not ambiguous, if there is one."""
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
        """(G,) the number of distinct possible next states."""
        if self.successors is None:
            return np.full(self.n_groups, self.width)
        return np.bincount(self.outcomes()[0])

    def next_state(self, row: Ints, slot: Ints) -> Ints:
        """The state that each (row, slot) leads to; −1 for "ended"."""
        ended = slot == self.width
        return np.where(ended, -1, slot if self.successors is None else self.successors[row, slot * ~ended])

    def first_rows(self, mask: Bools) -> Ints:
        """(..., S) each state's first row in a (..., R) mask that holds one for every live state; −1 if terminal."""
        live, starts = np.unique(self.state, return_index=True)
        rows = np.full((*mask.shape[:-1], len(self.states)), -1)
        rows[..., live] = np.minimum.reduceat(np.where(mask, np.arange(self.n_rows), self.n_rows), starts, axis=-1)
        return rows

    def best(self, Q: Floats) -> Floats:
        """(..., S) the largest of each state's (..., R) values; 0 if terminal."""
        live, starts = np.unique(self.state, return_index=True)
        V = np.zeros((*Q.shape[:-1], len(self.states)))
        V[..., live] = np.maximum.reduceat(Q, starts, axis=-1)
        return V

    def to_pairs(self, values: Any, fill: float) -> Any:
        """Spread (R, ...) values over an (S, A, ...) array."""
        table = np.full((len(self.states), len(self.actions), *values.shape[1:]), fill, dtype=values.dtype)
        table[self.state, self.action] = values
        return table

    def name(self, row: Any) -> str:
        """For example "state 3, action 'keep'"."""
        return f"state {self.states[self.state[row]]!r}, action {self.actions[self.action[row]]!r}"

    def place(self, index: tuple[int, ...]) -> str:
        """Name a row, or an entry of an (R, K) array."""
        if len(index) == 1:
            return self.name(index[0])
        slot = f"next state {self.states[index[1]]!r}" if self.successors is None else f"slot {index[1]}"
        return f"{self.name(index[0])}, {slot}"

    def check_entries(self, name: str) -> None:
        """Refuse an (R, K) array that would be too large."""
        if self.successors is None:
            limits.DENSE_ENTRIES.check(self.n_rows * self.width, f"{name} would have", limits.SPARSER)

    def rows_of(self, array: Floats, name: str, error: type[InputError]) -> Floats:
        """The (R, K) rows of an (S, A, K) array, or of a (G, K) one if rows are tied."""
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

    def transition_rows(self, T: Floats, name: str, error: type[InputError]) -> Floats:
        """`rows_of` for probabilities: each row must be a distribution over its possible slots."""
        rows = checks.distributions(self.rows_of(T, name, error), name, error, self.place)
        if self.successors is not None and (bad := (rows > 0) & (self.successors < 0)).any():
            raise error(
                f"{name} gives probability to {self.place(checks.first(bad))}, which `successors` pads with −1. "
                "Set it to 0, or list the state."
            )
        return rows
