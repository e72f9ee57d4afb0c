"""A log's records as pairs and slots of a layout."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import listing, plural
from pbppl.data import Log
from pbppl.tabular.problem.infer import align
from pbppl.tabular.problem.layout import Layout, rewards_only

#: This many steps are compared with their successors at a time, to bound the memory.
_CHUNK = 1 << 16


@dataclass(frozen=True, eq=False)
class Steps:
    """The records that fall on a pair, in time order.

    Attributes:
        record: Their positions in the log.
        slot: The slot of the state entered; −1 if that is unrecorded.
        ended: Whether the step terminated without entering a terminal state.
        weight: How many transitions each stands for.
        counted: Whether its outcome is known. It is not in an ambiguous pair, or where a horizon hides it.
        reward, spread: Net of cost. `spread` is for a reduced log, as in `Log`.
        gross: The reward before its cost.
    """

    record: Ints
    pair: Ints
    slot: Ints
    ended: Bools
    counted: Bools
    weight: Ints
    reward: Floats | None
    spread: Floats | None
    gross: Floats | None
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, log: Log, layout: Layout, whose: str = "the log", *, may_be_empty: bool = False) -> "Steps":
        """Place a log's records. Those that contradict the task raise, and those left out give a warning."""
        state, action, next_state = align(log, layout.states, layout.actions)
        pair = layout.pair_of[state, action]
        enters_terminal = np.append(layout.terminal, False)[next_state]
        after_end = layout.terminal[state]
        if (bad := after_end & ~enters_terminal & (next_state >= 0)).any():
            i = int(bad.argmax())
            raise LogError(
                f"{log.place(i)} goes on from the terminal state {layout.states[state[i]]!r} to "
                f"{layout.states[next_state[i]]!r}. Take the state out of `terminal`, or remove such rows."
            )
        warnings = []
        for unused, reason, mend in (
            (after_end, "from a terminal state", "Take the state out of `terminal`"),
            (
                (pair < 0) & ~after_end,
                "with an action that is not allowed there",
                "Allow the action in `allowed`",
            ),
        ):
            if unused.any():
                warnings.append(
                    f"Left out of {whose}: {plural(log.weights[unused].sum(), 'transition')} {reason} "
                    f"(the first at {log.place(int(unused.argmax()))}). {mend} to use them."
                )
        record = np.flatnonzero(pair >= 0)
        if not (len(record) or may_be_empty):
            raise LogError(
                f"Nothing is left of {whose}: every step is from a terminal state or takes an action that "
                "is not allowed. Check the task's `terminal` and `allowed`."
            )
        ended = (log.terminated & ~enters_terminal)[record]
        if rewards_only(layout.task):
            ended[:] = False
            next_state = state
        slot = _slots(log, layout, record, pair[record], next_state[record])
        cost = layout.cost[pair[record]]
        gross = None if log.reward is None else log.reward[record]
        return cls(
            record=record,
            pair=pair[record],
            slot=slot,
            ended=ended,
            counted=(ended | (slot >= 0)) & ~layout.ambiguous[pair[record]],
            weight=log.weights[record],
            reward=None if gross is None else gross - cost,
            spread=None if log.spread is None else log.spread[record] - np.outer(cost, [1, 1, 0]),
            gross=gross,
            warnings=tuple(warnings),
        )

    def take(self, which: Ints) -> "Steps":
        arrays = {name: array[which] for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def copied(self, copies: Ints | None) -> "Steps":
        """With each step as many times as its record has `copies`."""
        if copies is None:
            return self
        steps = replace(self, weight=self.weight * copies[self.record])
        return steps.take(np.flatnonzero(steps.weight))

    @property
    def extremes(self) -> tuple[Floats, Floats]:
        """The least and the greatest logged reward of each record."""
        assert self.reward is not None
        return (self.reward, self.reward) if self.spread is None else (self.spread[:, 0], self.spread[:, 1])

    def before_cost(self, layout: Layout) -> "Steps":
        """With the rewards as they were logged. Those are what is pooled, since a cost is known exactly."""
        spread = None if self.spread is None else self.spread + np.outer(layout.cost[self.pair], [1, 1, 0])
        return replace(self, reward=self.gross, spread=spread)

    def counts(self, layout: Layout) -> csr_array:
        """How often each group had each outcome, with shape (G, K + 1)."""
        outcome = np.where(self.ended, layout.width, self.slot)[self.counted]
        shape = (layout.n_groups, layout.width + 1)
        return csr_array(
            (self.weight[self.counted].astype(float), (layout.group[self.pair[self.counted]], outcome)), shape=shape
        )


def _slots(log: Log, layout: Layout, record: Ints, pair: Ints, next_state: Ints) -> Ints:
    if layout.successors is None:
        return next_state
    slot = np.empty(len(pair), dtype=np.int32)
    for start in range(0, len(pair), _CHUNK):
        part = slice(start, start + _CHUNK)
        slot[part] = (layout.successors.take(pair[part], axis=0) == next_state[part, None]).argmax(axis=1)
    slot[(next_state < 0) | (layout.next_state(pair, slot) != next_state)] = -1
    if (bad := (slot < 0) & (next_state >= 0)).any():
        i = int(bad.argmax())
        listed = layout.successors[pair[i]]
        raise LogError(
            f"{log.place(int(record[i]))} goes from {layout.name(pair[i])} to {layout.states[next_state[i]]!r}, "
            f"which is outside that pair's successors: {listing(map(repr, layout.states.take(listed[listed >= 0])))}. "
            f"Add the state to `successors`, or correct the log ({bad.sum():,} like it in all)."
        )
    return slot
