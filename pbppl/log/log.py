"""The log of past decisions."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pbppl import checks
from pbppl.arrays import Bools, Floats, Ints
from pbppl.errors import LogError
from pbppl.labels import Labels, plural, text
from pbppl.log.column import Column, encode, encode_jointly
from pbppl.log.origin import Origin

#: The next state of a terminated step whose source does not say where it led.
UNRECORDED = -1


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """N records of a state, the action taken and the state that followed.

    Make one with `read_log`, `Log.from_arrays` or `Log.from_counts`. ``len(log)`` is the number
    of transitions, and ``log + later`` joins two logs by label.

    Attributes:
        states, actions: The labels that the index arrays point into.
        state, action, next_state: (N,) indices, in time order. A terminated step's next state may be −1.
        reward: (N,), or `None` if rewards were not logged.
        terminated: (N,) whether the step ended its episode for good.
        episode: (N,) episode numbers from 0, in order of their first step. `None` for counts.
        count: (N,) how often each record happened. `None` unless the log holds counts.
        origins: Where the records came from, run by run.
        skipped: How many rows of the source gave no record, by reason.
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
        arrays = {"state": state, "action": action, "next_state": next_state}
        optional = {"reward": reward, "terminated": terminated, "truncated": truncated, "episode": episode}
        arrays |= {name: array for name, array in optional.items() if array is not None}
        lengths = {name: _length(array, name) for name, array in arrays.items()}
        if len(set(lengths.values())) > 1:
            raise LogError(f"The arrays differ in length: {lengths}. Give one entry for each transition.")
        if not lengths["state"]:
            raise LogError("The log is empty: its arrays have length 0. Give at least one transition.")
        origin = Origin("the log's arrays", "index", np.arange(lengths["state"]))
        return assemble({name: [Column.of(array, name, origin)] for name, array in arrays.items()})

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

    def next_state_in(self, states: Labels) -> Ints:
        """`next_state` as indices into other labels; −1 where unrecorded or not among them."""
        return np.append(states.find_all(self.states), UNRECORDED)[self.next_state]

    def place(self, record: int) -> str:
        """Where a record stands in its source."""
        for origin in self.origins[:-1]:
            if record < len(origin.numbers):
                return origin.place(record)
            record -= len(origin.numbers)
        return self.origins[-1].place(record)

    def take(self, records: Ints) -> "Log":
        """Some of the records, in the order given. Episodes keep their numbers."""
        names = ("state", "action", "next_state", "reward", "terminated", "episode", "count")
        arrays = {name: array[records] for name in names if (array := getattr(self, name)) is not None}
        origin = self.origins[0].take(records) if len(self.origins) == 1 else Origin("the joined log", "index", records)
        return replace(self, origins=(origin,), **arrays)

    def pruned(self) -> "Log":
        """Without the labels that no record uses. A log of counts keeps its shape."""
        if self.count is not None:
            return self
        states = np.union1d(self.state, self.next_state[self.next_state >= 0])
        actions, action = np.unique(self.action, return_inverse=True)
        labels = Labels(self.states.take(states))
        state, next_state = np.searchsorted(states, self.state), self.next_state_in(labels)
        return replace(
            self,
            states=labels,
            actions=Labels(self.actions.take(actions)),
            state=state,
            action=action,
            next_state=next_state,
        )

    def to_frame(self) -> pd.DataFrame:
        """The records as a data frame of labels, one row a transition, which `read_log` reads back."""
        columns = {
            "episode": self.episode,
            "state": self.states.take(self.state),
            "action": self.actions.take(self.action),
            "next_state": pd.Series(Labels([*self.states, None]).take(self.next_state), dtype=object),
            "reward": self.reward,
            "terminated": self.terminated,
        }
        frame = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
        return frame.loc[frame.index.repeat(self.weights)].reset_index(drop=True)

    def __add__(self, later: "Log") -> "Log":
        if not isinstance(later, Log):
            return NotImplemented
        if (self.reward is None) != (later.reward is None):
            raise LogError("One log has rewards and the other has none. Give rewards to both or to neither.")
        if (self.count is None) != (later.count is None):
            raise LogError(
                "A log of counts has no time order, so it can't be joined to a log of episodes. "
                "Add the episodes' transitions to the counts instead."
            )
        both = (self, later)
        states = Labels.ordered(self.states, later.states)
        actions = Labels.ordered(self.actions, later.actions)

        def joined(first: Any, second: Any, shift: int = 0) -> Any:
            return None if first is None else np.concatenate([first, second + shift if shift else second])

        return Log(
            states=states,
            actions=actions,
            state=np.concatenate([states.find_all(log.states)[log.state] for log in both]),
            action=np.concatenate([actions.find_all(log.actions)[log.action] for log in both]),
            next_state=np.concatenate([log.next_state_in(states) for log in both]),
            reward=joined(self.reward, later.reward),
            terminated=joined(self.terminated, later.terminated),
            episode=joined(
                self.episode, later.episode, shift=0 if self.episode is None else int(self.episode.max()) + 1
            ),
            count=joined(self.count, later.count),
            origins=self.origins + later.origins,
            skipped=dict(Counter(self.skipped) + Counter(later.skipped)),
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
        return f"{plural(len(self), 'transition')} {form}"

    def __repr__(self) -> str:
        parts = [self.describe(), plural(len(self.states), "state"), plural(len(self.actions), "action")]
        parts += ["with rewards"] * (self.reward is not None)
        parts += [f"{plural(n, 'row')} {reason}" for reason, n in self.skipped.items()]
        return f"<Log: {', '.join(parts)}>"


def assemble(
    roles: Mapping[str, Sequence[Column]],
    *,
    terminated: Bools | None = None,
    episode: Ints | None = None,
    skipped: Mapping[str, int] | None = None,
) -> Log:
    """A log from its columns, by role. `terminated` and `episode` override the columns of those roles."""
    origin = roles["action"][0].origin

    def flags(role: str) -> Bools:
        return roles[role][0].flags() if role in roles else np.zeros(len(origin.numbers), dtype=bool)

    terminated = flags("terminated") if terminated is None else terminated
    blank = np.logical_and.reduce([column.is_empty() for column in roles["next_state"]])
    recorded = np.flatnonzero(~(terminated & blank))
    states, (state, entered) = encode_jointly(roles["state"], [c.take(recorded) for c in roles["next_state"]])
    next_state = np.full_like(state, UNRECORDED)
    next_state[recorded] = entered
    actions, (action,) = encode(*roles["action"])
    if episode is None and "episode" in roles:
        _, (episode,) = encode(*roles["episode"])
    if episode is None:
        over = terminated | flags("truncated")
        episode = np.cumsum(np.append(False, over[:-1] | (state[1:] != next_state[:-1])))
    return Log(
        states=states,
        actions=actions,
        state=state,
        action=action,
        next_state=next_state,
        reward=roles["reward"][0].numbers() if "reward" in roles else None,
        terminated=terminated,
        episode=pd.factorize(episode)[0],
        count=None,
        origins=(origin,),
        skipped={reason: int(n) for reason, n in (skipped or {}).items() if n},
    )


def _length(array: Any, name: str) -> int:
    if isinstance(array, str) or not hasattr(array, "__len__") or getattr(array, "ndim", 1) == 0:
        raise LogError(f"{name} must be an array with one entry for each transition, but is {array!r}.")
    return len(array)
