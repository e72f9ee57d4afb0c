"""`read_log`: from a file or a data frame to a `Log`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl import checks
from pbppl.arrays import Floats, Ints
from pbppl.errors import LogError
from pbppl.labels import Labels, listing
from pbppl.log.column import Column, encode
from pbppl.log.log import Log, assemble
from pbppl.log.order import has_next_row, time_order
from pbppl.log.roles import assign_roles, require_column
from pbppl.log.tables import open_table

Roles = dict[str, list[Column]]


def read_log(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    where: Mapping[str, Any] | None = None,
    last: str = "truncated",
) -> Log:
    """Read a log from a CSV file or a pandas data frame, one row a decision.

    Args:
        source: The path or the data frame.
        columns: Maps `state`, `action`, `next_state`, `reward`, `terminated`, `truncated`, `episode`
            and `time` to your columns' names. `state` and `next_state` may be lists of columns.
            Without a next state, the episode's next row supplies it, and a gap in time splits
            the episode. `None` ignores a column that happens to have a role's name.
        where: Maps a column to the value, or the values, to keep.
        last: Without a next state, what an episode's final row is: ``"truncated"`` (unused, and
            counted) or ``"terminated"``.

    Example:
        >>> frame = pd.DataFrame({"bin": [0, 1, 0], "action": ["keep", "replace", "keep"]})
        >>> read_log(frame, columns={"state": "bin"})
        <Log: 2 transitions in 1 episode, 2 states, 2 actions, 1 row with no next state>
    """
    checks.choice(last, "last", ("truncated", "terminated"))
    if not isinstance(where, Mapping | None):
        raise LogError(f"where must map columns to the values to keep, as in {{'group': 4}}, but is {where!r}.")
    table = open_table(source)
    names = assign_roles(table, columns)
    filters = [(require_column(table, name, "to filter on"), values) for name, values in (where or {}).items()]
    needed = [name for group in names.values() for name in group] + [name for name, _ in filters]
    read = table.read(list(dict.fromkeys(needed)))

    filled = np.flatnonzero(~np.logical_and.reduce([column.is_empty() for column in read.values()]))
    if not len(filled):
        raise LogError(f"The log is empty: {table.name} has no rows. Give at least one transition.")
    kept: Ints = filled
    for name, values in filters:
        kept = _filter(read[name], values, kept)
    skipped = {"empty": len(read[needed[0]].codes) - len(filled), "filtered out": len(filled) - len(kept)}

    roles = {role: [read[name] for name in group] for role, group in names.items()}
    if "next_state" not in roles:
        return _from_visits(roles, filled, kept, last, skipped)
    roles = _take(roles, kept)
    if "time" in roles:
        (time,) = roles["time"]
        times = time.times()
        order = time_order(_episodes(roles), times, time.origin)
        return _by_calendar(assemble(_take(roles, order), skipped=skipped), times[order], _episodes(roles)[order], time)
    return assemble(roles, skipped=skipped)


def _by_calendar(log: Log, times: Floats, episode: Ints, column: Column) -> Log:
    """Interleave the episodes by time, unless time is a number that they all count from one origin."""
    first_times = times[np.unique(episode, return_index=True)[1]]
    if not column.is_dates() and (first_times == first_times[0]).all():
        return log
    log = log.take(np.argsort(times, kind="stable"))
    return replace(log, episode=pd.factorize(log.episode)[0])


def _filter(column: Column, values: Any, rows: Ints) -> Ints:
    wanted = [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    column = column.take(rows)
    kept = rows[column.matches(wanted)]
    if not len(kept):
        present = Labels.ordered(column.values[i] for i in column.used())
        raise LogError(
            f"The log is empty: no row of {column.origin.name} is left where {column.name!r} is in {wanted}. "
            f"Filter on a value that it holds: {listing(map(str, present), 10)}."
        )
    return kept


def _take(roles: Roles, rows: Ints) -> Roles:
    return {role: [column.take(rows) for column in group] for role, group in roles.items()}


def _episodes(roles: Roles) -> Ints:
    if "episode" in roles:
        return encode(*roles["episode"])[1][0]
    return np.zeros(len(roles["action"][0].codes), dtype=np.int32)


def _from_visits(roles: Roles, filled: Ints, kept: Ints, last: str, skipped: dict[str, int]) -> Log:
    """A log from rows that hold no next state."""
    timed = "time" in roles
    if timed:
        time = roles["time"][0].take(kept).times()
    else:  # Count each episode's rows before filtering, so that a row filtered out leaves a gap.
        ids = roles["episode"][0].codes[filled] if "episode" in roles else np.zeros(len(filled))
        time = pd.Series(ids).groupby(ids).cumcount().to_numpy(float)[np.searchsorted(filled, kept)]
    roles = _take(roles, kept)
    episode = _episodes(roles)
    order = time_order(episode, time, roles["action"][0].origin)
    roles = _take(roles, order)
    follows, final = has_next_row(episode[order], time[order], None if timed else 1.0)

    flags = {role: roles[role][0].flags() for role in ("terminated", "truncated") if role in roles}
    truncated = flags.get("truncated", np.zeros_like(final))
    terminated = flags.get("terminated", np.zeros_like(final)) | (final & ~truncated & (last == "terminated"))
    follows &= ~(terminated | truncated)
    used = np.flatnonzero(follows | terminated)
    if not len(used):
        raise LogError(
            f"The log is empty: no row of {roles['action'][0].origin.name} is followed by another of its "
            "episode. Name the next state's column with columns={'next_state': ...}."
        )
    entered = [column.take(used + follows[used]).blank(~follows[used]) for column in roles["state"]]
    log = assemble(
        _take(roles, used) | {"next_state": entered},
        terminated=terminated[used],
        episode=np.cumsum(np.append(False, ~follows[:-1]))[used],
        skipped=skipped | {"with no next state": len(follows) - len(used)},
    )
    return _by_calendar(log, time[order][used], episode[order][used], roles["time"][0]) if timed else log
