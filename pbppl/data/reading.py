"""`read_log`: from a file, a table or a dataset to a `Log`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pbppl import checks
from pbppl.data.column import match_keys
from pbppl.data.log import Log
from pbppl.data.origin import Origin
from pbppl.data.panel import Panel
from pbppl.data.reduction import reduce_logs
from pbppl.data.roles import Request
from pbppl.data.rows import Rows
from pbppl.data.sources import PartedTable, Table, open_table
from pbppl.data.transitions import from_transitions
from pbppl.errors import LogError, OptionError

LAST = ("truncated", "terminated", "churn")


def read_log(
    source: Any,
    *,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    where: Mapping[str, Any] | None = None,
    last: str = "truncated",
) -> Log:
    """Read a log with one row a decision.

    Args:
        source: The path of a CSV, TSV, JSON Lines, Parquet or Excel file; a pandas, Polars or Arrow table; or a
            Minari dataset. A folder of Parquet files or a Dask data frame may be larger than memory: if its rows
            hold their next state it is reduced to counts, which leaves the Bellman guarantee and no holdout.
        columns: Maps `state`, `action`, `next_state`, `reward`, `terminated`, `truncated`, `episode`
            and `time` to your columns' names. `state` and `next_state` may be lists of columns.
            Without a next state, the episode's next row supplies it, and a gap in time splits
            the episode. `None` ignores a column that happens to have a role's name.
        where: Maps a column to the value, or the values, to keep.
        last: Without a next state, what an episode's final row is: ``"truncated"`` (unused, and counted),
            ``"terminated"``, or ``"churn"``, which is terminated unless it falls on the log's last time.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"bin": [0, 1, 0], "action": ["keep", "replace", "keep"]})
        >>> read_log(frame, columns={"state": "bin"})
        <Log: 2 transitions in 1 episode, 2 states, 2 actions, 1 row with no next state>
    """
    checks.choice(last, "last", LAST)
    asked = Request.of(columns, where)
    table = open_table(source, asked.expected)
    request = asked.on(table)
    notes = [] if "terminated" in asked.roles else request.unused_flags(table)
    if "next_state" not in request.roles:
        return _from_panel(_rows(table, request, notes), last)
    if last != "truncated":
        notes.append(
            f"last={last!r} has no effect, since the rows hold their next state. Flag the endings in a column "
            "`terminated`, or turn `next_state` off in `columns`."
        )
    if isinstance(table, PartedTable):
        return _reduced(table, request, notes)
    return from_transitions(_rows(table, request, notes))


def _rows(table: Table, request: Request, notes: list[str]) -> Rows:
    rows = Rows.of(table, request)
    if rows.nothing:
        raise LogError(f"The log is empty: {rows.nothing}")
    return replace(rows, notes=[*rows.notes, *notes])


def _from_panel(rows: Rows, last: str) -> Log:
    if last == "churn" and not {"episode", "time"} <= rows.roles.keys():
        raise OptionError("last='churn' needs to know who left when. Name the columns of `episode` and `time`.")
    panel = Panel.of(rows, last)
    log = panel.log()
    # One month's rows make no transition yet, but will when they are added to the months before.
    if not (len(log) or (panel.timed and panel.times.values.min() == panel.times.values.max())):
        raise LogError(
            f"The log is empty: no row of {log.origins[0].name} is followed by another of its episode. "
            "Check `episode` and `time`, or name the next state's column with columns={'next_state': ...}."
        )
    return log


class _Tally(NamedTuple):
    """What some parts of a table come to. `nothing` says why there is no log."""

    log: Log | None
    skipped: Counter[str]
    nothing: str


def _reduced(table: PartedTable, request: Request, notes: list[str]) -> Log:
    """Counts have no order, so the columns that give one are not read."""
    roles = {role: names for role, names in request.roles.items() if role not in ("episode", "time", "truncated")}
    request = replace(request, roles=roles)
    log, skipped, nothing = table.fold(request.names, partial(_tally, request), _merge)
    if log is None:
        raise LogError(f"The log is empty: {nothing or f'{table.name} has no rows. Give at least one transition.'}")
    kept = {name: match_keys(values) for name, values in request.filters.items()}
    origin = Origin(table.name, "record", range(0), table.identity, kept)
    return replace(log, origins=(origin,), skipped=dict(skipped), notes=tuple(notes))


def _tally(request: Request, part: Table) -> _Tally:
    rows = Rows.of(part, request)
    log = None if rows.nothing else reduce_logs([from_transitions(rows)])
    return _Tally(log, +Counter(rows.skipped), rows.nothing if rows.kept is not None else "")


def _merge(tallies: list[_Tally]) -> _Tally:
    logs = [tally.log for tally in tallies if tally.log is not None]
    skipped = sum((tally.skipped for tally in tallies), Counter[str]())
    return _Tally(reduce_logs(logs) if logs else None, skipped, next(filter(None, (t.nothing for t in tallies)), ""))
