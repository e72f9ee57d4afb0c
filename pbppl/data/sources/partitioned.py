"""Sources that may not fit in memory: a folder of Parquet files, and a Dask data frame."""

import hashlib
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from pbppl.data.column import Column
from pbppl.data.sources.files import identity
from pbppl.data.sources.frames import ArrowTable, FrameTable, arrow_errors
from pbppl.data.sources.table import Table
from pbppl.errors import LogError

T = TypeVar("T")

#: A folder is read this many rows at a time.
PART = 1 << 20
#: This many results are merged at a time.
_FAN = 8


class PartitionedTable(Table):
    """A table that is summed up part by part. `read` takes it whole, if it is small enough."""

    identity: str | None = None

    @abstractmethod
    def fold(self, names: Sequence[str], summarise: Callable[[Table], T], merge: Callable[[list[T]], T]) -> T:
        """The merged summaries of all parts. Both functions are pure, since a lost result is computed again."""


class ParquetFolder(PartitionedTable):
    """Every file below a folder, but for those whose names start with . or _. A folder year=2024 adds a column."""

    def __init__(self, path: str) -> None:
        import pyarrow.dataset

        with arrow_errors(f"The folder {path}", "Keep only Parquet files in it, or name a single file."):
            root = os.path.abspath(os.path.expanduser(path))
            dataset = pyarrow.dataset.dataset(root, format="parquet", partitioning="hive")
            self.files = sorted(dataset.get_fragments(), key=lambda file: _naturally(file.path))
            if not self.files:
                raise LogError(f"The folder {path} holds no Parquet files. Name a file, or a folder of those.")
            stamps = sorted(identity(os.stat(file.path)) for file in self.files)
            self.keys = [field for field in dataset.schema if field.name not in self.files[0].physical_schema.names]
            names = [name for file in self.files for name in file.physical_schema.names]
        super().__init__(path, dict.fromkeys([*names, *(field.name for field in self.keys)]))
        self.root = root
        self.identity = hashlib.sha256(" ".join(stamps).encode()).hexdigest()

    def _batches(self, names: Sequence[str]) -> Iterator[ArrowTable]:
        import pyarrow.dataset
        import pyarrow.parquet

        for file in self.files:
            shown = str(Path(self.name, os.path.relpath(file.path, self.root)))
            first = 0
            keys = pyarrow.dataset.get_partition_keys(file.partition_expression)
            stored = [name for name in names if name in file.physical_schema.names]
            if lacking := [name for name in names if name not in stored and name not in [f.name for f in self.keys]]:
                raise LogError(
                    f"{shown} has no column {lacking[0]!r}, which other files have. Add it, or move the file."
                )
            with (
                arrow_errors(shown),
                pyarrow.parquet.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet,
            ):
                for batch in parquet.iter_batches(PART, columns=stored):
                    columns = {n: batch[n] if n in stored else pa.repeat(keys.get(n), len(batch)) for n in names}
                    yield ArrowTable(pa.table(columns), shown, first)
                    first += len(batch)

    def fold(self, names: Sequence[str], summarise: Callable[[Table], T], merge: Callable[[list[T]], T]) -> T:
        summaries: list[T] = []
        for batch in self._batches(names):
            summaries.append(summarise(batch))
            if len(summaries) == _FAN:
                summaries = [merge(summaries)]
        return merge(summaries)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(sum(file.metadata.num_rows for file in self.files))
        with arrow_errors(self.name):
            tables = [batch.table for batch in self._batches(names)] or [pa.table(dict.fromkeys(names, pa.nulls(0)))]
            whole = pa.concat_tables(tables, promote_options="permissive")
        return ArrowTable(whole, self.name, identity=self.identity).read(names)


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
            level = [delayed(merge, name="merge", pure=False)(level[i : i + _FAN]) for i in range(0, len(level), _FAN)]
        return level[0].compute()

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.frame))
        return FrameTable(self._only(names).compute(), self.name).read(names)


def _summary(summarise: Callable[[Table], T], part: pd.DataFrame, number: int) -> T:
    return summarise(FrameTable(part, f"the Dask data frame, partition {number}"))


def _naturally(path: str) -> list[Any]:
    """Sorts part.2 before part.10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", path))]
