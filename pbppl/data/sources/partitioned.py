"""Sources that may not fit in memory, such as a Dask data frame."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from pbppl.core.arrays import Ints
from pbppl.data.column import Column, match_key, objects
from pbppl.data.sources.frames import FrameTable
from pbppl.data.sources.table import Table

T = TypeVar("T")

#: This many results are merged at a time.
FAN = 8


class Deal(NamedTuple):
    """How rows are dealt into blocks at random. Those that agree in the columns `together` stay together."""

    n_blocks: int
    together: Sequence[str] = ()

    def blocks(self, part: Table, numbers: Ints) -> Ints:
        """The block of each row of a part, whose rows have these numbers in the whole."""
        key = np.zeros(len(numbers), dtype=np.uint64) if self.together else pd.util.hash_array(numbers)
        for column in part.read(self.together).values():
            spelled = objects(str(match_key(value)).strip().casefold() for value in column.distinct)
            key = pd.util.hash_array(key + column.by_row(pd.util.hash_array(spelled), np.uint64(0)).astype(np.uint64))
        return (key % np.uint64(self.n_blocks)).astype(int)


class PartitionedTable(Table):
    """A table that is summed up part by part. `read` takes it whole, if it is small enough."""

    identity: str | None = None

    @abstractmethod
    def fold(self, names: Sequence[str], summarise: Callable[[Table], T], merge: Callable[[list[T]], T]) -> T:
        """The merged summaries of all parts. Both functions are pure, since a lost result is computed again."""

    @abstractmethod
    def count_rows(self) -> int: ...

    @abstractmethod
    def map_blocks(self, names: Sequence[str], deal: Deal, which: range, work: Callable[[Table], T]) -> list[T]:
        """What a pure function makes of each of some blocks. A block keeps its rows' order and their numbers."""


class DaskFrame(PartitionedTable):
    """Its partitions are summed up where they lie, by whatever scheduler is current."""

    def __init__(self, frame: Any) -> None:
        indexed = frame.index.name is not None and frame.index.name not in frame.columns
        self.frame = frame.reset_index() if indexed else frame
        super().__init__("the Dask data frame", self.frame.columns)

    def _only(self, names: Sequence[str]) -> Any:
        return self.frame[[self.frame.columns[self.header.index(name)] for name in names]]

    def fold(self, names: Sequence[str], summarise: Callable[[Table], T], merge: Callable[[list[T]], T]) -> T:
        from dask.delayed import delayed

        level = [delayed(_summary)(summarise, part, i) for i, part in enumerate(self._only(names).to_delayed())]
        while len(level) > 1:
            level = [delayed(merge, name="merge", pure=False)(level[i : i + FAN]) for i in range(0, len(level), FAN)]
        return level[0].compute()

    @cached_property
    def _lengths(self) -> list[int]:
        return self.frame.map_partitions(len).compute().tolist()

    def count_rows(self) -> int:
        return sum(self._lengths)

    def map_blocks(self, names: Sequence[str], deal: Deal, which: range, work: Callable[[Table], T]) -> list[T]:
        import dask
        from dask.delayed import delayed

        parts = zip(self._only(names).to_delayed(), np.cumsum([0, *self._lengths]), strict=False)
        dealt = [delayed(_dealt, nout=len(which))(part, first, tuple(deal), which) for part, first in parts]
        work = delayed(work, traverse=False)
        blocks = [delayed(_worked)(work, [pieces[j] for pieces in dealt], self.name) for j in range(len(which))]
        # Dask's default is a thread for each core, and each would hold a block's fit.
        return list(dask.compute(*blocks, num_workers=1))

    def _parts(self) -> Iterator[Table]:
        for number, part in enumerate(self.frame.partitions):
            yield FrameTable(part.compute(), f"{self.name}, partition {number}")

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.frame))
        return FrameTable(self._only(names).compute(), self.name).read(names)


def _summary(summarise: Callable[[Table], T], part: pd.DataFrame, number: int) -> T:
    return summarise(FrameTable(part, f"the Dask data frame, partition {number}"))


def _dealt(part: pd.DataFrame, first: int, deal: tuple[Any, ...], which: range) -> list[pd.DataFrame]:
    part = part.set_axis(first + np.arange(len(part)))
    block = Deal(*deal).blocks(FrameTable(part), part.index.to_numpy())
    return [part[block == each] for each in which]


def _worked(work: Callable[[Table], T], pieces: list[pd.DataFrame], name: str) -> T:
    frame = pd.concat(pieces)
    for column in pieces[0].select_dtypes("category"):  # Partitions that list other categories lose the type.
        frame[column] = frame[column].astype("category")
    table = FrameTable(frame, name)
    table.origin = replace(table.origin, numbers=frame.index.to_numpy())
    return work(table)
