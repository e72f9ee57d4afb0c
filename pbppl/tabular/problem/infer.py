"""Filling in the fields that a task leaves out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.core.errors import LogError
from pbppl.core.labels import Labels, listing
from pbppl.data import Log, dates
from pbppl.data.column import objects
from pbppl.data.numerals import arrow_text, matching
from pbppl.data.task import Task
from pbppl.tabular.problem.layout import Layout

#: Fewer values than this may each fill an episode by chance.
_FEW = 10
#: Seconds since 1970, from 2001 on.
_UNIX_TIME = 1e9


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


def doubtful_states(log: Log) -> list[str]:
    """A warning if the state, or a part of it, looks like an id, a time or a whole-numbered measurement."""
    if log.features is not None or log.fixed_sizes:
        return []
    for name, parts in _state_parts(log):
        codes, distinct = pd.factorize(objects(parts), use_na_sentinel=False)
        if _names_episodes(log, codes, len(distinct)):
            return [
                f"The {len(distinct):,} values of {name} never change within an episode, and few recur in another, as "
                "with an id. Nothing learned then carries over to a new episode. If it is an id, name it as `episode` "
                "and leave it out of the state. If it is as meant, declare the task's `states`."
            ]
        if _are_times(log, codes, distinct):
            return [
                f"The values of {name} look like times, such as {distinct[0]!r}, which never come again. If so, name "
                "it as `time` and leave it out of the state. If it is as meant, declare the task's `states`."
            ]
    if len(log.states) <= max(100, len(log) / 2):
        return []
    return [
        f"The log has {len(log.states):,} states in only {len(log):,} transitions, so few recur. If the state holds an "
        "id or a time, leave that out. If it is a measurement, name it under `features`, or bin it, for example with "
        "pandas.cut. If it is as meant, declare the task's `states`."
    ]


def _state_parts(log: Log) -> Iterator[tuple[str, Sequence[Any]]]:
    """What to call each column of the state, and its value in each state."""
    if len(log.state_columns) > 1 and all(isinstance(label, tuple) for label in log.states):
        yield from zip(map(repr, log.state_columns), zip(*log.states, strict=True), strict=True)
    else:
        yield "the state", log.states


def _names_episodes(log: Log, codes: Ints, n: int) -> bool:
    """Whether the n values of a part, with these (S,) codes, last a whole episode and seldom recur in another."""
    if log.episode is None or n < max(_FEW, log.n_episodes / 2) or len(log) == log.n_episodes == log.terminated.sum():
        return False
    own = np.zeros(log.episode.max() + 1, dtype=codes.dtype)
    own[log.episode] = codes[log.state]
    going_on = ~log.terminated & (log.next_state >= 0)
    stays = codes[log.next_state[going_on]] == codes[log.state[going_on]]
    return bool(stays.all() and (own[log.episode] == codes[log.state]).all())


def _are_times(log: Log, codes: Ints, distinct: NDArray[Any]) -> bool:
    """Whether a part's values are written as dates, or are numbers as large as dates or Unix times that only rise."""
    if len(distinct) < 2 or pd.api.types.infer_dtype(distinct) not in ("integer", "string", "period"):
        return False
    if not isinstance(distinct[0], int):
        return bool(matching(arrow_text(distinct), dates.WRITTEN).all())
    numbers = distinct.astype(float)
    known = log.next_state >= 0
    rise = numbers[codes[log.next_state[known]]] - numbers[codes[log.state[known]]]
    return bool((numbers.min() >= _UNIX_TIME or dates.from_digits(numbers) is not None) and (rise >= 0).all())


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
    """An (S, A) mask of a log's pairs. In a state that it never leaves, any action that has somewhere to go counts."""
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
    seen = sum_by(state[first], (log.weights * log.relative_weight)[first], len(layout.states))
    return seen / seen.sum(), f"as in the log's {'decisions' if layout.task.horizon == 1 else 'episodes'}"
