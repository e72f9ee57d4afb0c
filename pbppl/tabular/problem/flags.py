"""Flags of eligibility on a table of states.

Where the state decides the flags, they are only a mask of allowed actions. Where they vary within a state, every state
is split into one for each pattern of flags, since those who are eligible may differ from the rest in other ways too.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pbppl.core.arrays import Bools, Ints, sum_by
from pbppl.core.errors import PriorError
from pbppl.core.labels import Label, Labels, text
from pbppl.data import Log
from pbppl.data.eligibility import allowed_by, with_forced_chances
from pbppl.data.task import Task, allowed_mask
from pbppl.study.statistics import pattern_of
from pbppl.tabular.problem.infer import align


def with_flags(task: Task, resolved: Task, log: Log) -> tuple[Task, Log]:
    """The task and the log, once flags are part of the table. `resolved` is the task as the log completed it."""
    assert log.flags is not None
    assert log.next_flags is not None
    assert resolved.states is not None
    assert resolved.actions is not None
    log = Log.of(with_forced_chances(log, resolved.actions))
    task = replace(task, states=resolved.states, actions=resolved.actions, terminal=resolved.terminal)
    whole = log.with_unseen()
    assert whole.flags is not None
    assert whole.next_flags is not None
    state = align(whole, resolved.states, resolved.actions)[0]
    flags = np.ones((len(resolved.states), whole.flags.shape[1]), dtype=bool)
    flags[state] = whole.flags
    if (flags[state] == whole.flags).all():
        return _allowing(task, allowed_by(flags, log.eligible, resolved.actions)), log

    both = np.vstack([whole.flags, whole.next_flags[whole.next_state >= 0]])
    pattern = pattern_of(both)
    patterns = both[np.unique(pattern, return_index=True)[1]]
    possible = allowed_by(patterns, log.eligible, resolved.actions)
    count = len(patterns)
    states = Labels(split_label(label, each) for label in resolved.states for each in patterns.tolist())
    seen = sum_by(state * count + pattern[: len(state)], whole.relative_weight, len(states)).reshape(-1, count)
    task = _split(task, states, seen + 1e-9 * seen.sum(axis=0))
    return _allowing(task, np.tile(possible, (len(resolved.states), 1))), split_log(log, states, count)


def split_label(state: Label, flags: list[bool]) -> tuple[Label, ...]:
    return (*state, *flags) if isinstance(state, tuple) else (state, *flags)


def unsplit_labels(states: Labels, patterns: int, n_flags: int) -> Labels:
    """The states as they were before each was split into so many."""
    if patterns == 1:
        return states
    parts: list[Any] = list(states[::patterns])
    return Labels(label[0] if len(label) == n_flags + 1 else label[:-n_flags] for label in parts)


def split_log(log: Log, states: Labels, patterns: int) -> Log:
    """The log among states that are split by its flags."""
    whole = log.with_unseen()
    if whole.flags is None or whole.next_flags is None:
        raise PriorError("The log has the role `eligible`, and the prior's log does not. Read both in the same way.")

    def placed(state: Ints, flags: Bools) -> Ints:
        keys = state.astype(np.int64) * len(state) + pattern_of(flags)
        _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        labels = [split_label(whole.states[state[row]], flags[row].tolist()) for row in first]
        found = np.where(state[first] < 0, -1, states.find_all(labels))
        if (unknown := (found < 0) & (state[first] >= 0)).any():
            raise PriorError(
                f"The prior's log has the state and flags {text(labels[unknown.argmax()])}, which the fitted log "
                "lacks. Leave out its rows like that."
            )
        return found[kind].astype(np.int32)

    split = replace(
        whole,
        states=states,
        state=placed(whole.state, whole.flags),
        next_state=placed(whole.next_state, whole.next_flags),
        state_columns=(*(log.state_columns or ["state"]), *log.flag_names),
        patterns=patterns,
    )
    return split if split.reward is None else split._parted()


def _allowing(task: Task, eligible: Bools) -> Task:
    """Only the eligible actions are ever logged, so "logged" needs no narrowing."""
    if isinstance(task.allowed, str):
        return task
    declared = allowed_mask(task)
    return replace(task, allowed=eligible if declared is None else declared & eligible)


def _split(task: Task, states: Labels, seen: Any) -> Task:
    """Each state's copies get its part of every array. `seen` has how often each had each of the E patterns."""
    count = seen.shape[1]
    fields: dict[str, Any] = {}
    for name in ("reward", "allowed", "successors", "tied"):
        if isinstance(array := getattr(task, name), np.ndarray):
            array = array.repeat(count, axis=0)
            fields[name] = array.repeat(count, axis=2) if array.ndim == 3 else array
    if (successors := fields.get("successors")) is not None:
        fields["successors"] = np.where(successors < 0, -1, successors * count + np.arange(successors.shape[2]) % count)
    if "tied" in fields:
        fields["tied"] = fields["tied"] * count + (np.arange(len(states)) % count)[:, None]
    if task.start is not None:
        fields["start"] = (task.start[:, None] * seen / seen.sum(axis=1, keepdims=True)).ravel()
    assert task.states is not None
    ended = np.isin(np.arange(len(states)) // count, task.states.find_all(task.terminal or ()))
    return replace(task, states=states, terminal=Labels(states.take(np.flatnonzero(ended))), **fields)
