"""A task's arrays, from files whose rows and columns carry labels.

A *long* file has a row for each entry. A *wide* one has a row for each state, and a column for each action.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import checks, limits
from pbppl.core.arrays import Bools, Ints
from pbppl.core.errors import TaskError
from pbppl.core.labels import Label, Labels, listing, plain, text
from pbppl.data.column import Column, objects
from pbppl.data.labelling import label_indices, labels_like
from pbppl.data.numerals import number_in
from pbppl.data.rows import filled_columns
from pbppl.data.sources import Table, open_table
from pbppl.data.sources.table import loose
from pbppl.data.task import Task

_AXES = ("state", "action", "next_state")


def read_labels(path: str, kind: str, state_columns: Sequence[str]) -> list[Label]:
    """A list of states or actions, in the file's order."""
    table = open_table(path, [kind, *state_columns])
    names = axis_columns(table, kind, state_columns) or [table.require(kind, "to list", "Add that header.")]
    columns = filled_columns(table, names)
    for column in columns:
        column.require_values()
    return labels_like(columns)


def axis_columns(table: Table, axis: str, state_columns: Sequence[str]) -> list[str]:
    """A state is in a column of that name, or in the same columns as in the log."""
    own = {"state": state_columns, "next_state": [f"next_{name}" for name in state_columns]}.get(axis, ())
    names = next((names for names in (own, [axis]) if names and all(map(table.matching, names))), [])
    return [table.require(name, f"for {axis}") for name in names]


class ArrayFile:
    """The file of one field. `axes` holds the columns of labels, and `values` the others."""

    def __init__(self, path: str, field: str, state_columns: Sequence[str]) -> None:
        table = open_table(path, [*_AXES, field, *state_columns])
        axes = {axis: names for axis in _AXES if (names := axis_columns(table, axis, state_columns))}
        if not axes and table.header[:1] == [""]:  # pandas leaves an index unnamed.
            axes = {"state": [""]}
        if not axes:
            table.require("state", f"for {field}", "Label its rows with the columns state and action.")
        keys = [name for names in axes.values() for name in names]
        others = [name for name in table.header if name and name not in keys]
        named = [
            name
            for name in table.matching(field) + table.matching("value") + table.matching("probability")
            if name in others
        ]
        self.path, self.field = path, field
        self.wide = list(axes) == ["state"] and field != "start" and not (len(others) == 1 and named)
        others = [table.require(name, f"for {field}") for name in (others if self.wide else named[:1] or others)]
        read = dict(zip(keys + others, filled_columns(table, keys + others), strict=True))
        self.axes = {axis: [read[name] for name in names] for axis, names in axes.items()}
        self.values = [read[name] for name in others]
        self.origin = read[keys[0]].origin
        if not len(self.origin.numbers):
            raise TaskError(f"{path} has no rows. Give it one for each entry of {field}.")
        for name in keys:
            read[name].require_values()

    def states(self) -> list[Label]:
        return [
            label for axis in ("state", "next_state") if axis in self.axes for label in labels_like(self.axes[axis])
        ]

    def actions(self) -> list[Label]:
        if self.wide:
            return [number_in(plain(column.name)) for column in self.values]
        return labels_like(self.axes["action"]) if "action" in self.axes else []

    def by_state(self) -> dict[Label, float]:
        """For `start`."""
        self._require_axes(["state"], only=True)
        states = labels_like(self.axes["state"])
        self._refuse_repeats(pd.factorize(objects(states))[0])
        return dict(zip(states, self._value().numbers().tolist(), strict=True))

    def array(self, task: Task) -> Any:
        """The field's array. It must cover every row of the task, which has its labels."""
        assert task.states is not None
        assert task.actions is not None
        live = (
            np.ones((len(task.states), len(task.actions)), dtype=bool) if task.allowed is None else task.allowed.copy()
        )
        live[task.states.find_all(task.terminal or ())] = False
        if self.field == "successors":
            return self._successors(task, live)
        if self.field == "allowed" and not self.values:  # Just a list of the pairs that are.
            self._require_axes(["state", "action"], only=True)
            return ~np.isnan(self._grid(task, np.ones((len(self.origin.numbers), 1))))
        if "next_state" in self.axes:
            self._require_axes(
                ["next_state"] if self.field == "reward" else ["state", "action"], only=self.field != "reward"
            )
            return self._by_next_state(task, live)
        if self.wide and self.values:
            self._header_actions(task)  # A column of remarks is refused as that, and not for its first cell.
        columns = self.values if self.wide and self.values else [self._value()]
        grid = self._grid(task, np.column_stack(self._numbers(columns)))
        self._refuse_gaps(task, np.isnan(grid) & live)
        return np.nan_to_num(grid, nan=-1 if self.field == "tied" else 0)

    def _numbers(self, columns: list[Column]) -> list[Any]:
        """NaN stands for an empty cell. The groups of `tied` may have names, and are then numbered alphabetically."""
        if self.field == "allowed":
            return [column.flags() for column in columns]
        if self.field == "reward":
            return [column.numbers(optional=True) for column in columns]
        groups, indices = label_indices(*columns)
        ids = groups if all(isinstance(group, int) for group in groups) else range(len(groups))
        return [np.array([*ids, np.nan])[index] for index in indices]

    def _grid(self, task: Task, values: Any, axes: Sequence[str] = _AXES[:2]) -> Any:
        """An array over these axes, with NaN where the file says nothing. One that the file lacks is broadcast."""
        labels = [task.actions if axis == "action" else task.states for axis in axes]
        shape = [len(known or ()) for known in labels]
        stored = [n if axis in self.axes or self.wide else 1 for n, axis in zip(shape, axes, strict=True)]
        limits.DENSE_ENTRIES.check(int(np.prod(stored, dtype=float)), f"{self.field} would have", limits.SPARSER)
        index = [self._indices(axis, task) if axis in self.axes else np.zeros(len(values), dtype=int) for axis in axes]
        self._refuse_repeats(np.ravel_multi_index(index, stored))
        grid = np.full(stored, np.nan)
        if self.wide:
            grid[index[0][:, None], self._header_actions(task)] = values
        else:
            grid[tuple(index)] = values[:, 0]
        return np.broadcast_to(grid, shape)

    def _by_next_state(self, task: Task, live: Bools) -> Any:
        values = self._value().numbers()
        if task.successors is None:
            grid = self._grid(task, values[:, None], _AXES)
            if np.isnan(checks.unbroadcast(grid)).any():
                self._refuse_gaps(task, np.isnan(grid) & live[..., None])
            return np.broadcast_to(np.nan_to_num(checks.unbroadcast(grid)), grid.shape)
        S, A, _ = task.successors.shape
        every = np.arange(S)[:, None, None], np.arange(A)[:, None], task.successors
        listed = wanted = np.zeros((), dtype=np.int64)
        for axis, size, each in zip(_AXES, (S, A, S), every, strict=True):
            if axis in self.axes:
                listed, wanted = listed * size + self._indices(axis, task), wanted * size + each
        self._refuse_repeats(listed)
        found = pd.Index(listed).get_indexer(wanted.ravel()).reshape(wanted.shape)
        self._refuse_gaps(task, (found < 0) & (task.successors >= 0) & live[..., None])
        return np.append(values, 0)[found]

    def _successors(self, task: Task, live: Bools) -> Ints:
        """A pair's slots follow the order of its rows."""
        self._require_axes(list(_AXES), only=False)
        state, action, next_state = (self._indices(axis, task) for axis in _AXES)
        slot = pd.Series(state).groupby([state, action]).cumcount().to_numpy()
        limits.SPARSE_ENTRIES.check(live.size * (int(slot.max()) + 1), "successors would have", "List fewer a row.")
        successors = np.full((*live.shape, slot.max() + 1), -1)
        successors[state, action, slot] = next_state
        self._refuse_gaps(task, (successors[..., 0] < 0) & live)
        return successors

    def _indices(self, axis: str, task: Task) -> Ints:
        known, kind = (task.actions, "action") if axis == "action" else (task.states, "state")
        assert known is not None
        codes, labels = pd.factorize(objects(labels_like(self.axes[axis], known)))
        indices = known.find_all(labels)[codes]
        if (bad := indices < 0).any():
            raise TaskError(
                f"{self.origin.place(int(bad.argmax()))}, column {self.axes[axis][0].name!r} has an "
                f"{known.unknown(labels[codes[bad.argmax()]], kind)} Correct it, or add it to `{kind}s`."
            )
        return indices

    def _header_actions(self, task: Task) -> Ints:
        known: Labels = task.actions or Labels()
        alike = {loose(text(action)): action for action in known}
        names: list[Any] = [column.name for column in self.values]
        names = [name if known.find(name) >= 0 else alike.get(loose(name), number_in(name)) for name in names]
        if (bad := (indices := known.find_all(names)) < 0).any():
            raise TaskError(
                f"{self.path} has a column for an {known.unknown(names[bad.argmax()], 'action')} Correct or remove it."
            )
        if len(set(indices)) < len(indices):
            raise TaskError(
                f"{self.path} has two columns for one action, among {listing(map(repr, names))}. Remove one."
            )
        return indices

    def _value(self) -> Column:
        if len(self.values) != 1:
            name = "probability" if self.field == "start" else self.field
            raise TaskError(f"{self.path} needs one column of values beside its labels. Name it {name!r}.")
        return self.values[0]

    def _require_axes(self, axes: list[str], *, only: bool) -> None:
        if not set(axes) <= self.axes.keys() or (only and len(axes) < len(self.axes)):
            raise TaskError(f"{self.path} has {listing(self.axes)}. For {self.field}, label it by {listing(axes)}.")

    def _refuse_repeats(self, entries: Ints) -> None:
        if (again := pd.Series(entries).duplicated().to_numpy()).any():
            first = self.origin.numbers[int((entries == entries[again.argmax()]).argmax())]
            raise TaskError(
                f"{self.origin.place(int(again.argmax()))} repeats the labels of {self.origin.unit} {first}. "
                "Remove one of them."
            )

    def _refuse_gaps(self, task: Task, missing: Bools) -> None:
        if not missing.any():
            return
        assert task.states is not None
        assert task.actions is not None
        state, action, *slot = index = checks.first(missing)
        entry = f"state {task.states[state]!r}, action {task.actions[action]!r}"
        if slot:
            entry += f", next state {task.states[slot[0] if task.successors is None else task.successors[index]]!r}"
        raise TaskError(
            f"{self.path} has no {self.field} for {entry} ({missing.sum():,} like it in all). Add it, or rule it out "
            "with `terminal`, `allowed` or `successors`."
        )
