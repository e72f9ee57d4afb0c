"""The rows of a table that are wanted, and a count of those that are not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pbppl.arrays import Bools, Ints
from pbppl.data.column import Column, match_keys
from pbppl.data.roles import Request
from pbppl.data.sources import Table
from pbppl.errors import LogError
from pbppl.labels import Labels, listing, plain

Roles = dict[str, list[Column]]


def take(roles: Roles, records: Ints) -> Roles:
    origin = roles["action"][0].origin.take(records)
    return {role: [column.take(records, origin) for column in group] for role, group in roles.items()}


@dataclass(frozen=True, eq=False)
class Rows:
    """The columns of each role.

    Attributes:
        unfiltered, kept: The rows before filtering and a mask of those kept, if a filter removed any.
        nothing: Why no row is left, if none is.
    """

    roles: Roles
    skipped: dict[str, int]
    notes: list[str] = field(default_factory=list)
    unfiltered: Roles | None = None
    kept: Bools | None = None
    nothing: str = ""

    @classmethod
    def of(cls, table: Table, request: Request) -> "Rows":
        read = table.read(request.names, request.hints)
        roles = {role: [read[name] for name in names] for role, names in request.roles.items()}
        junk = {"empty": empty_rows(list(read.values())), "repeating the header": _headers(roles)}
        skipped = table.skipped | {reason: int(rows.sum()) for reason, rows in junk.items() if rows is not None}
        filled = np.ones(len(roles["action"][0]), dtype=bool)
        for rows in junk.values():
            if rows is not None:
                filled &= ~rows
        nothing = "" if filled.any() else f"{table.name} has no rows. Give at least one transition."
        kept = filled
        for name, values in request.filters.items():
            before, kept = kept, kept & read[name].matches(match_keys(values))
            if not (nothing or kept.any()):
                nothing = _none_left(read[name].take(np.flatnonzero(before)), values)
        roles = roles if filled.all() else take(roles, np.flatnonzero(filled))
        if not nothing:
            _refuse_totals(roles)
        if kept is filled or (kept := kept[filled]).all():
            return cls(roles, skipped, list(table.notes), nothing=nothing)
        skipped["filtered out"] = int((~kept).sum())
        return cls(take(roles, np.flatnonzero(kept)), skipped, list(table.notes), roles, kept, nothing)


def empty_rows(columns: Sequence[Column]) -> Bools | None:
    """The rows in which all these columns are empty; `None` if one of them has no empty cell."""
    masks = []
    for column in columns:
        if (mask := column.empty_cells()) is None:
            return None
        masks.append(mask)
    return np.logical_and.reduce(masks)


def filled_columns(table: Table, names: Sequence[str]) -> list[Column]:
    """Some columns of a table that is no log, without its empty rows."""
    read = table.read(list(dict.fromkeys(names)))
    columns = [read[name] for name in names]
    empty = empty_rows(columns)
    return columns if empty is None else [column.take(np.flatnonzero(~empty)) for column in columns]


def _headers(roles: Roles) -> Bools | None:
    """Files that were pasted together have their headers among the rows."""
    columns = [column for group in roles.values() for column in group]
    if not all(column.codes is not None and not column.typed for column in columns):
        return None
    if not any(str(value).strip() == roles["action"][0].name for value in roles["action"][0].values):
        return None
    masks = []
    for column in columns:
        names = [str(value).strip().lstrip("\ufeff") == column.name for value in column.distinct]
        masks.append(column.spread(np.array(names, dtype=bool), False))
    return np.logical_and.reduce(masks)


def _refuse_totals(roles: Roles) -> None:
    """A last row needs no action, so one that only sums up the others could pass for a state."""
    last = take(roles, np.array([len(roles["action"][0]) - 1]))
    if not last["action"][0].is_empty()[0]:
        return
    for column in (column for group in last.values() for column in group if column.codes is not None):
        if re.fullmatch(r"(?i)(grand )?(totals?|summe|sum)\W*", str(column.values[column.coded[1][0]])):
            raise LogError(f"{column.origin.place(0)}, column {column.name!r}: this is a row of totals. Remove it.")


def _none_left(column: Column, wanted: Sequence[Any]) -> str:
    present = Labels.ordered(map(plain, column.distinct[:10_000]))
    return (
        f"no row of {column.origin.name} is left where {column.name!r} is in {list(wanted)}. "
        f"Filter on a value that it holds: {listing(map(str, present), 10)}."
    )
