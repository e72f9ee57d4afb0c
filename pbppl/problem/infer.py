"""Filling in the fields that a task leaves out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pbppl.arrays import Bools, Floats, Ints, sum_by
from pbppl.data import Log
from pbppl.errors import LogError
from pbppl.labels import Labels, listing
from pbppl.problem.layout import Layout
from pbppl.task import Task


def with_labels(task: Task, logs: Sequence[Log], shape: tuple[int, ...]) -> tuple[Task, list[str]]:
    """The task with states and actions: its own, else numbered by its or the prior's arrays, else the logs'."""
    labels: dict[str, Any] = {}
    warnings = []
    for axis, field in enumerate(("states", "actions")):
        if getattr(task, field):
            continue
        size = task.shape[axis] or (shape[axis] if axis < len(shape) else None)
        seen = Labels.ordered(*(getattr(log, field) for log in logs))
        # A log that uses 0 numbers its states as the arrays do, and so does one that leaves some unused.
        numbered = size is not None and (len(seen) != size or seen.find(0) >= 0)
        labels[field] = size if numbered else seen
        if size is not None and not numbered:
            warnings.append(
                f"The task names no {field}, so its arrays are taken to follow the log's in sorted order: "
                f"{listing(map(repr, seen))}. Declare `{field}` to confirm or change that."
            )
    return replace(task, **labels), warnings


def few_repeats(log: Log) -> list[str]:
    """A warning if the states are numbers that hardly recur, as a whole-numbered measurement's do."""
    parts = log.states[-1] if isinstance(log.states[-1], tuple) else log.states[-1:]
    if len(log.states) <= max(100, len(log) / 2) or all(isinstance(part, str) for part in parts):
        return []
    return [
        f"The log has {len(log.states):,} states in only {len(log):,} transitions, so few recur. If the state is a "
        "measurement, bin it, for example with pandas.cut. If it is as meant, declare the task's `states`."
    ]


def align(log: Log, states: Labels, actions: Labels) -> tuple[Ints, Ints, Ints]:
    """The log's state, action and next state as indices into the task's labels."""
    if log.fixed_sizes:
        if (len(log.states), len(log.actions)) != (len(states), len(actions)):
            raise LogError(
                f"The counts have {len(log.states)} states and {len(log.actions)} actions, but the task has "
                f"{len(states)} and {len(actions)}. Give them shape {(len(states), len(actions), len(states))}."
            )
        return log.state, log.action, log.next_state
    state = states.find_all(log.states).astype(np.int32)[log.state]
    action = actions.find_all(log.actions).astype(np.int32)[log.action]
    next_state = log.next_state_in(states)
    for kind, known, labels, logged, found in (
        ("state", states, log.states, log.state, state),
        ("action", actions, log.actions, log.action, action),
        ("state", states, log.states, log.next_state, next_state),
    ):
        if (bad := (found < 0) & (logged >= 0)).any():
            record = int(bad.argmax())
            raise LogError(
                f"{log.place(record)} has an {known.unknown(labels[logged[record]], kind)} "
                f"Correct the log, or list every label in the task's `{kind}s`."
            )
    return state, action, next_state


def terminal_states(logs: Sequence[Log], states: Labels, actions: Labels) -> Labels:
    """The states that are only entered with `terminated`, and never left. The first log to see a state decides."""
    terminal, decided = np.zeros((2, len(states)), dtype=bool)
    for log in logs:
        state, _, next_state = align(log, states, actions)
        live, entered = np.zeros((2, len(states)), dtype=bool)
        live[state] = live[next_state[~log.terminated & (next_state >= 0)]] = True
        entered[next_state[next_state >= 0]] = True
        terminal |= entered & ~live & ~decided
        decided |= entered | live
    return Labels(states.take(np.flatnonzero(terminal)))


def logged_pairs(log: Log, task: Task) -> Bools:
    """(S, A) the pairs that a log holds. In a state that it never leaves, any action that has somewhere to go."""
    assert task.states is not None
    assert task.actions is not None
    state, action, _ = align(log, task.states, task.actions)
    logged = np.zeros((len(task.states), len(task.actions)), dtype=bool)
    logged[state, action] = True
    possible = True if task.successors is None else task.successors.max(axis=2) >= 0
    return logged | (~logged.any(axis=1, keepdims=True) & possible)


def first_records(log: Log, horizon: int | None) -> Ints:
    """The records whose states are draws from the start: each episode's first, or with one step, all."""
    if horizon == 1 and not log.fixed_sizes:
        return np.arange(len(log.state))
    return np.zeros(0, dtype=int) if log.episode is None else np.unique(log.episode, return_index=True)[1]


def start_distribution(log: Log, layout: Layout) -> tuple[Floats, str]:
    """The default start, and where it comes from."""
    first = first_records(log, layout.task.horizon)
    if not len(first):
        return ~layout.terminal / np.sum(~layout.terminal), "uniform, as the log holds only counts"
    state = align(log, layout.states, layout.actions)[0]
    seen = sum_by(state[first], log.weights[first], len(layout.states))
    return seen / seen.sum(), f"as in the log's {'decisions' if layout.task.horizon == 1 else 'episodes'}"
