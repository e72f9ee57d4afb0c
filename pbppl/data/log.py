"""The log of past decisions."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pbppl import checks, limits
from pbppl.arrays import Bools, Floats, Ints
from pbppl.data.bulk import look_up, present
from pbppl.data.column import Column, objects
from pbppl.data.lookalikes import label_warnings
from pbppl.data.origin import Origin
from pbppl.data.rows import Rows
from pbppl.errors import LogError
from pbppl.labels import Labels, plural, text

if TYPE_CHECKING:
    from pbppl.data.panel import Panel

#: The next state of a terminated step whose source does not say where it led.
UNRECORDED = -1
_ARRAYS = ("state", "action", "next_state", "reward", "terminated", "episode", "count", "spread")


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """N records of a state, the action taken and the state that followed.

    Make one with `read_log`, `Log.from_arrays` or `Log.from_counts`. ``len(log)`` is the number
    of transitions, and ``log + later`` joins two logs by label. If both were read from rows with no next
    state, and one starts after the other ends, their episodes link up as if they were one file.

    Attributes:
        states, actions: The labels that the index arrays point into.
        state, action, next_state: (N,) indices, in time order. A terminated step's next state may be −1.
        reward: (N,), or `None` if rewards were not logged.
        terminated: (N,) whether the step ended its episode for good.
        episode: (N,) episode numbers from 0, in order of their first step. `None` for counts.
        skipped: How many rows of the source gave no record, by reason.

    Besides those, `weights`, `n_episodes`, `warnings` and `to_frame` are public. The other members are
    pbppl's own, and may change:
        count: (N,) how often each record happened. `None` unless the log holds counts.
        origins: Where the records came from, run by run.
        notes: What had to be assumed in reading it.
        state_columns: The names of the columns that the state was read from.
        reduced: Whether it holds counts of logged steps, whose totals were not fixed in advance.
        spread: (N, 3) if reduced, the least, the greatest and the variance of the rewards that `reward` averages.

    Example:
        >>> log = Log.from_arrays(["new", "worn"], ["run", "fix"], ["worn", "new"])
        >>> len(log + log), log.states, log.next_state.tolist()
        (4, ('new', 'worn'), [1, 0])
    """

    states: Labels
    actions: Labels
    state: Ints
    action: Ints
    next_state: Ints
    reward: Floats | None
    terminated: Bools
    episode: Ints | None
    count: Ints | None
    origins: tuple[Origin, ...]
    skipped: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    state_columns: tuple[str, ...] = ()
    reduced: bool = False
    spread: Floats | None = None
    #: The rows that it was paired from. A log that is derived from this one has none.
    panel: "Panel | None" = field(default=None, init=False)

    @classmethod
    def from_arrays(
        cls,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        *,
        reward: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        episode: ArrayLike | None = None,
    ) -> "Log":
        """A log from (N,) arrays in time order. States, actions and episodes are labels.

        Without `episode`, one begins after a terminated or truncated step, and wherever `state`
        is not the last `next_state`.

        Example:
            >>> Log.from_arrays(["new", "worn"], ["run", "fix"], ["worn", "new"], reward=[5, -3])
            <Log: 2 transitions in 1 episode, 2 states, 2 actions, with rewards>
        """
        from pbppl.data.transitions import from_transitions

        arrays = {"state": state, "action": action, "next_state": next_state}
        optional = {"reward": reward, "terminated": terminated, "truncated": truncated, "episode": episode}
        arrays |= {name: array for name, array in optional.items() if array is not None}
        lengths = {name: _length(array, name) for name, array in arrays.items()}
        if len(set(lengths.values())) > 1:
            raise LogError(f"The arrays differ in length: {lengths}. Give one entry for each transition.")
        if not lengths["state"]:
            raise LogError("The log is empty: its arrays have length 0. Give at least one transition.")
        limits.TRANSITIONS.check(lengths["state"], "The arrays hold", limits.AS_COUNTS)
        origin = Origin("the log's arrays", "index", range(lengths["state"]))
        # Copies, so that a later change to the arrays can't reach the log.
        copies = {name: array if isinstance(array, list | tuple) else copy(array) for name, array in arrays.items()}
        return from_transitions(Rows({name: [Column.of(array, name, origin)] for name, array in copies.items()}, {}))

    @classmethod
    def from_counts(cls, counts: ArrayLike) -> "Log":
        """A log from an (S, A, S) array of counts, whose row totals were fixed in advance.

        Its states and actions are numbered from 0, in the task's order.

        Example:
            >>> Log.from_counts([[[3, 1]], [[0, 4]]])
            <Log: 8 transitions as counts, 2 states, 1 action>
        """
        table = checks.floats(counts, "counts", LogError)
        if table.ndim != 3 or table.shape[0] != table.shape[2]:
            raise LogError(f"counts has shape {table.shape}. Give it shape (S, A, S).")
        checks.non_negative(table, "counts", LogError)
        table_of_ints = checks.integers(table, "counts", LogError)
        if not table_of_ints.any():
            raise LogError("The log is empty: every count is 0. Give at least one transition.")
        state, action, next_state = np.nonzero(table_of_ints)
        return cls(
            states=Labels(range(table.shape[0])),
            actions=Labels(range(table.shape[1])),
            state=state,
            action=action,
            next_state=next_state,
            reward=None,
            terminated=np.zeros(len(state), dtype=bool),
            episode=None,
            count=table_of_ints[state, action, next_state],
            origins=(Origin("counts", "nonzero entry", np.arange(len(state))),),
        )

    def __len__(self) -> int:
        return len(self.state) if self.count is None else int(self.count.sum())

    @property
    def weights(self) -> Ints:
        """(N,) how many transitions each record stands for."""
        return np.ones(len(self.state), dtype=np.int64) if self.count is None else self.count

    @property
    def n_episodes(self) -> int:
        """The number of episodes; 0 for a log of counts."""
        return 0 if self.episode is None else int(np.count_nonzero(np.bincount(self.episode)))

    @property
    def fixed_sizes(self) -> bool:
        """Whether it came from an array of counts, with row totals fixed in advance and positions for labels."""
        return self.count is not None and not self.reduced

    @property
    def warnings(self) -> list[str]:
        """What was assumed in reading it, and labels that look like slips. A fit repeats them."""
        return [*self.notes, *label_warnings(self.states, "state"), *label_warnings(self.actions, "action")]

    def next_state_in(self, states: Labels) -> Ints:
        """`next_state` as indices into other labels; −1 where unrecorded or not among them."""
        return _relabelled(self.next_state, self.states, states)

    def place(self, record: int) -> str:
        """Where a record stands in its source."""
        if self.reduced:
            return " or ".join(dict.fromkeys(origin.name for origin in self.origins))
        for origin in self.origins[:-1]:
            if record < len(origin.numbers):
                return origin.place(record)
            record -= len(origin.numbers)
        return self.origins[-1].place(record)

    def take(self, records: Ints) -> "Log":
        """Some of the records, in the order given. Episodes keep their numbers."""
        arrays = {name: array[records] for name in _ARRAYS if (array := getattr(self, name)) is not None}
        if self.reduced or len(self.origins) == 1:
            return replace(self, origins=self.origins if self.reduced else (self.origins[0].take(records),), **arrays)
        bounds = np.cumsum([0, *(len(origin.numbers) for origin in self.origins)])
        source = np.searchsorted(bounds, records, side="right") - 1
        if (np.diff(source) < 0).any():
            return replace(self, origins=(Origin("the joined log", "index", records),), **arrays)
        origins = (origin.take(records[source == i] - bounds[i]) for i, origin in enumerate(self.origins))
        return replace(self, origins=tuple(origins), **arrays)

    def pruned(self) -> "Log":
        """Without the labels that no record uses. A log from an array of counts keeps its shape."""
        if self.fixed_sizes:
            return self
        S = len(self.states)
        seen = present(self.state, S) | present(self.next_state, S + 1)[:S]
        states = Labels(self.states.take(np.flatnonzero(seen)))
        actions = Labels(self.actions.take(np.flatnonzero(present(self.action, len(self.actions)))))
        return self._on(states, actions)

    def _on(self, states: Labels, actions: Labels) -> "Log":
        return replace(
            self,
            states=states,
            actions=actions,
            state=_relabelled(self.state, self.states, states),
            action=_relabelled(self.action, self.actions, actions),
            next_state=self.next_state_in(states),
        )

    def to_frame(self) -> pd.DataFrame:
        """The records as a data frame of labels, one row a transition, which `read_log` reads back."""
        limits.TRANSITIONS.check(len(self), "The data frame would have", "Use the log's arrays and `count` instead.")
        columns = {
            "episode": self.episode,
            "state": self.states.take(self.state),
            "action": self.actions.take(self.action),
            "next_state": pd.Series(objects([*self.states, None])[self.next_state], dtype=object),
            "reward": self.reward,
            "terminated": self.terminated,
        }
        frame = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
        return frame.loc[frame.index.repeat(self.weights)].reset_index(drop=True)

    def __add__(self, later: "Log") -> "Log":
        from pbppl.data.reduction import reduce_logs

        if not isinstance(later, Log):
            return NotImplemented
        if (self.reward is None) != (later.reward is None):
            raise LogError("One log has rewards and the other has none. Give rewards to both or to neither.")
        if self.fixed_sizes != later.fixed_sizes:
            raise LogError(
                "A log of counts has no time order, so it can't be joined to a log of episodes. "
                "Add the episodes' transitions to the counts instead."
            )
        ours, theirs = self.state_columns, later.state_columns
        if len(ours) > 1 and ours != theirs and sorted(ours) == sorted(theirs):
            raise LogError(f"One log's state is {ours} and the other's {theirs}. Name the columns in one order.")
        if self.reduced or later.reduced:
            return reduce_logs([self, later])
        limits.TRANSITIONS.check(len(self.state) + len(later.state), "The joined log has", limits.AS_COUNTS)
        notes: list[str] = []
        if self.panel and later.panel and (linked := self.panel.continued(later.panel, notes)) is not None:
            return linked
        joined = Log.concatenated([self, later])
        return replace(joined, notes=(*joined.notes, *notes))

    @staticmethod
    def concatenated(logs: Sequence["Log"]) -> "Log":
        """The records of logs of one kind, end to end. Their episodes stay apart."""
        states, actions = (Labels.ordered(*(getattr(log, name) for log in logs)) for name in ("states", "actions"))
        parts, episodes = [], 0
        for log in logs:
            parts.append(
                replace(log._on(states, actions), episode=None if log.episode is None else log.episode + episodes)
            )
            episodes += 0 if log.episode is None else int(log.episode.max(initial=-1)) + 1
        names = [name for name in _ARRAYS if getattr(logs[0], name) is not None]
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(
            parts[0],
            **arrays,
            origins=tuple(origin for log in logs for origin in log.origins),
            skipped=dict(sum((Counter(log.skipped) for log in logs), Counter[str]())),
            notes=tuple(dict.fromkeys(note for log in logs for note in log.notes)),
            state_columns=next((log.state_columns for log in reversed(logs) if log.state_columns), ()),
        )

    def digest(self) -> str:
        """A SHA-256 of the labels and records, whatever they were read from."""
        digest = hashlib.sha256(ascii([list(map(text, labels)) for labels in (self.states, self.actions)]).encode())
        for array in (self.state, self.action, self.next_state, self.reward, self.terminated, self.episode, self.count):
            digest.update(b"none" if array is None else np.asarray(array, dtype="<f8").tobytes())
        return digest.hexdigest()

    def describe(self) -> str:
        """For example "4,292 transitions in 37 episodes"."""
        form = "as counts" if self.episode is None else f"in {plural(self.n_episodes, 'episode')}"
        form = "reduced to counts, which leaves the Bellman guarantee only" if self.reduced else form
        return f"{plural(len(self), 'transition')} {form}"

    def account(self) -> list[str]:
        """What was read, and then each kind of row that was passed over."""
        return [self.describe(), *(f"{plural(n, 'more row')} {reason}" for reason, n in self.skipped.items())]

    def __repr__(self) -> str:
        parts = [self.describe(), plural(len(self.states), "state"), plural(len(self.actions), "action")]
        parts += ["with rewards"] * (self.reward is not None)
        parts += [f"{plural(n, 'row')} {reason}" for reason, n in self.skipped.items()]
        return "\n".join([f"<Log: {', '.join(parts)}>", *(f"Warning: {warning}" for warning in self.warnings)])


def _relabelled(indices: Ints, old: Labels, new: Labels) -> Ints:
    """The same labels as indices into other ones. −1 stays −1."""
    return look_up(np.append(new.find_all(old), -1).astype(np.int32), indices)


def _length(array: Any, name: str) -> int:
    if isinstance(array, str) or not hasattr(array, "__len__") or getattr(array, "ndim", 1) == 0:
        raise LogError(f"{name} must be an array with one entry for each transition, but is {array!r}.")
    return len(array)
