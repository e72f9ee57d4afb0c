"""`LongLog`: one-step decisions on features that are too many for memory, dealt at random into blocks that are not."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial

import numpy as np
import pandas as pd

from pbppl.core.labels import plural
from pbppl.data.log import Log
from pbppl.data.panel import Panel
from pbppl.data.records import Records
from pbppl.data.rows import Request, Rows
from pbppl.data.sources import PartitionedTable, Table
from pbppl.data.sources.partitioned import Deal, T

#: A block has about this many rows, or fewer if they would have more cells than this.
BLOCK_ROWS = 250_000
_BLOCK_CELLS = 10_000_000
#: A block of fewer clusters or episodes than this could hardly judge a policy.
_FEWEST_GROUPS = 50


@dataclass(frozen=True, eq=False, repr=False)
class LongLog(Log):
    """Its arrays are those of the `first` block. What can't go by blocks reads it `whole`, within the usual limits."""

    first: Log = field(kw_only=True)
    table: PartitionedTable = field(kw_only=True)
    request: Request = field(kw_only=True)
    deal: Deal = field(kw_only=True)
    rows: int = field(kw_only=True)

    @classmethod
    def read(cls, table: PartitionedTable, request: Request, warnings: tuple[str, ...]) -> "LongLog | None":
        """`None` if the table is short, or can't be dealt without splitting a cluster."""
        size = min(BLOCK_ROWS, _BLOCK_CELLS // len(request.names))
        rows = table.count_rows()
        if request.filters and rows > 2 * size:
            rows = table.fold(request.names, partial(_count_kept, request), _total)
        if rows <= 2 * size:
            return None
        deal = Deal(-(-rows // size), request.roles.get("cluster") or request.roles.get("episode") or ())
        if deal.together and len(table.fold(deal.together, partial(_groups, deal), _united)) < _groups_needed(deal):
            return None
        (first,) = table.map_blocks(request.names, deal, range(1), partial(_log, request, table.warnings + warnings))
        records = {each.name: getattr(first, each.name) for each in fields(Records)}
        return cls(**records, first=first, table=table, request=request, deal=deal, rows=rows)

    def map_blocks(self, work: Callable[[Log], T], first: int = 0) -> list[T]:
        """What a pure function makes of each block from the `first` on, wherever the source does its work."""
        which = range(first, self.deal.n_blocks)
        return self.table.map_blocks(self.request.names, self.deal, which, partial(_on_log, work, self.request))

    def whole(self) -> Log:
        return _log(self.request, (), self.table)

    def __len__(self) -> int:
        return self.rows

    def describe(self) -> str:
        return f"{plural(self.rows, 'row')} in {self.deal.n_blocks} blocks"

    def decisions(self) -> Log:
        return self.first.decisions()

    def digest(self) -> str:
        return self.first.digest()

    def until(self, horizon: int | None) -> Log:
        return self.whole().until(horizon)

    def to_frame(self) -> pd.DataFrame:
        return self.whole().to_frame()

    def __add__(self, later: Log) -> Log:
        return self.whole() + later

    def __radd__(self, earlier: Log) -> Log:
        return earlier + self.whole()


def _count_kept(request: Request, part: Table) -> int:
    return len(Rows.of(part, replace(request, features=())).origin.numbers)


def _total(counts: list[int]) -> int:
    return sum(counts)


def _groups_needed(deal: Deal) -> int:
    return _FEWEST_GROUPS * deal.n_blocks


def _groups(deal: Deal, part: Table) -> set[int]:
    """Codes for as many of a part's groups as are needed."""
    rows = len(part.read(deal.together)[deal.together[0]].origin.numbers)
    codes = deal._replace(n_blocks=1 << 62).blocks(part, np.arange(rows))
    return set(np.unique(codes)[: _groups_needed(deal)].tolist())


def _united(groups: list[set[int]]) -> set[int]:
    return set().union(*groups)


def _log(request: Request, warnings: tuple[str, ...], block: Table) -> Log:
    return Log.from_panel(Panel.of(Rows.of(block, request).required(warnings), "truncated"))


def _on_log(work: Callable[[Log], T], request: Request, block: Table) -> T:
    return work(_log(request, (), block))
