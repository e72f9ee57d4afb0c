"""`read_log`: from a file, a table or a dataset to a `Log`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pbppl.core import checks
from pbppl.core.errors import LogError, OptionError
from pbppl.data.column import match_key
from pbppl.data.log import Log
from pbppl.data.long_log import LongLog
from pbppl.data.origin import Origin
from pbppl.data.panel import Panel
from pbppl.data.records import Records, added
from pbppl.data.reduction import NO_PROPENSITIES, reduce_logs
from pbppl.data.rows import Request, Rows
from pbppl.data.sources import PartitionedTable, Table, open_table
from pbppl.data.transitions import from_transitions

LAST = ("truncated", "terminated", "churn")


def read_log(
    source: Any,
    *,
    columns: Mapping[str, Any] | None = None,
    where: Mapping[str, Any] | None = None,
    last: str = "truncated",
    encoding: str | None = None,
    date_format: str | None = None,
    spellings: str | None = None,
    after_end: str | None = None,
) -> Log:
    """Read a log with one row a decision.

    Args:
        source: The path of a CSV, TSV, JSON Lines, Parquet or Excel file; a pandas, Polars or Arrow table; or a
            Minari dataset. A folder of Parquet files or a Dask data frame may be larger than memory: if its rows
            hold their next state it is reduced to counts, which leaves the Bellman guarantee and no holdout.
            One-step decisions on features are dealt into blocks, which are read again as a fit needs them.
        columns: Maps each role to your column's name. `state`, `action`, `next_state`, `reward`, `terminated`,
            `truncated`, `episode`, `time` and `propensity`, the chance that the logged action had, take the column
            of their own name unless given another, or `None`. Without a next state, the episode's next row supplies
            it, and a gap in time splits the episode. The rest are read only if named, and like a state may be lists:
            `features`, numbers and categories in place of `state`, whose next values are the columns ``next_<name>``;
            `adjust`, what else may have driven both the action and the outcome; `cluster`, which rows that are
            not independent share; and `categories`, those features that are categories whatever they look like.
            `loss` takes the place of `reward` where less is better. `weight` is how much of the population a row
            stands for. `eligible` maps an action to a column of flags, and allows it only where that is true.
            With ``"state": None`` there is nothing to decide on, as in an A/B test.
        where: Maps a column to the value, or the values, to keep. A filter on an outcome voids the guarantees.
        last: Without a next state, what an episode's final row is: ``"truncated"`` (unused, and counted),
            ``"terminated"``, or ``"churn"``, which is terminated unless it falls on the log's last time.
        encoding: A text file's encoding, such as ``"cp1252"``, if it is not UTF-8.
        date_format: How `time` is written, such as ``"%d/%m/%Y"``, if its values can't say.
        spellings: Whether labels and ids such as North and north, or 007 and 7, are the ``"same"`` or ``"different"``.
        after_end: Whether to ``"drop"`` the steps after an episode's ending, or to ``"keep"`` them as a new episode.
            Without either option, a log that needs it is refused.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"bin": [0, 1, 0], "action": ["keep", "replace", "keep"]})
        >>> read_log(frame, columns={"state": "bin"})
        <Log: 2 transitions in 1 episode, 2 states, 2 actions, 1 row with no next state>
    """
    checks.choice(last, "last", LAST)
    asked = replace(Request.of(columns, where), date_format=date_format, spellings=spellings, after_end=after_end)
    table = open_table(source, asked.expected, encoding)
    request = asked.on(table)
    if "terminated" not in asked.roles:
        request.refuse_unread_flags(table)
    warnings: tuple[str, ...] = ()
    if date_format is not None and "time" not in request.roles:
        warnings += ("date_format has no effect, since no column is read as `time`. Name it in `columns`.",)
    if "next_state" in request.roles and last != "truncated":
        warnings += (
            f"last={last!r} has no effect, since the rows hold their next state. Flag the endings in a column "
            "`terminated`, or turn `next_state` off in `columns`.",
        )
    if "propensity" in request.roles and (chosen := request.filtered("action", "propensity")):
        request = request.without("propensity")
        warnings += (
            f"The propensities are not used, since they are not the actions' chances among the rows that a filter on "
            f"{chosen[0]!r} keeps. To use them, drop that filter.",
        )
    by_row = request.features or request.roles.keys() & {"adjust", "cluster", "weight", "eligible"}
    countable = "next_state" in request.roles and not by_row
    if countable and isinstance(table, PartitionedTable):
        warnings += (NO_PROPENSITIES,) if "propensity" in request.roles else ()
        return replace(Log.of(_reduced(table, request)), reading_warnings=table.warnings + warnings)
    may_stand_alone = request.features and "next_state" not in request.roles and last == "truncated"
    if may_stand_alone and isinstance(table, PartitionedTable) and (long := LongLog.read(table, request, warnings)):
        return long
    rows = Rows.of(table, request).required(warnings)
    if "next_state" in request.roles:
        return Log.of(from_transitions(rows))
    if last == "churn" and not {"episode", "time"} <= rows.roles.keys():
        raise OptionError("last='churn' needs to know who left when. Name the columns of `episode` and `time`.")
    return Log.from_panel(Panel.of(rows, last))


class _Tally(NamedTuple):
    """What some partitions of a table come to: their counts, or else why a filter left none."""

    counts: Records | None
    skipped: dict[str, int]
    why_empty: str


def _reduced(table: PartitionedTable, request: Request) -> Records:
    """Counts have no order, so the columns that give one are not read."""
    request = request.without("episode", "time", "truncated", "propensity")
    counts, skipped, why_empty = table.fold(request.names, partial(_tally, request), _merge)
    if counts is None:
        raise LogError(f"The log is empty: {why_empty or f'{table.name} has no rows. Give at least one transition.'}")
    kept = {name: frozenset(map(match_key, values)) for name, values in request.filters.items()}
    origin = Origin(table.name, "record", range(0), table.identity, kept)
    bias = request.selection_bias() if "filtered out" in skipped else None
    return replace(counts, origins=(origin,), skipped=skipped, selection_bias=bias or counts.selection_bias)


def _tally(request: Request, partition: Table) -> _Tally:
    rows = Rows.of(partition, request)
    counts = None if rows.why_empty else reduce_logs([from_transitions(rows)])
    skipped = rows.skipped if counts is None else dict(counts.skipped)
    return _Tally(counts, skipped, rows.why_empty if rows.kept is not None else "")


def _merge(tallies: list[_Tally]) -> _Tally:
    counts = [tally.counts for tally in tallies if tally.counts is not None]
    skipped = added(*(tally.skipped for tally in tallies))
    why_empty = next((tally.why_empty for tally in tallies if tally.why_empty), "")
    return _Tally(reduce_logs(counts) if counts else None, skipped, why_empty)
