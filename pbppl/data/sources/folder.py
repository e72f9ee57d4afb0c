"""A folder of Parquet files, which is read a part at a time."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from pbppl.core.errors import LogError
from pbppl.core.labels import Labels
from pbppl.data.column import Column
from pbppl.data.numerals import spelled_numbers
from pbppl.data.sources.files import identity
from pbppl.data.sources.frames import ArrowTable, PandasNotes, arrow_errors, counted, register_pandas_types
from pbppl.data.sources.partitioned import FAN, Deal, PartitionedTable, T
from pbppl.data.sources.table import PART_CELLS, Table

#: A folder is read this many rows at a time.
PART = 1 << 20
#: One pass over a folder gathers blocks of about this many cells in all.
_GATHERED = 40_000_000
#: What marks a table whose own records say which files count, with its name and a way to read it.
_MANAGED = {
    "_delta_log": ("a Delta table", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    ".hoodie": ("a Hudi table", "Hudi's own library"),
    "metadata/*.metadata.json*": ("an Iceberg table", "pyiceberg's table.scan().to_arrow()"),
    "snapshot/snapshot-*": ("a Paimon table", "pypaimon"),
    "_spark_metadata": ("the output of a Spark stream", "Spark's spark.read.parquet(path).toArrow()"),
}
#: The folders that such a table keeps its files in.
_INNER = re.compile(r"data|bucket-\d+|.+=.*")
_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetFolder(PartitionedTable):
    """Every file below a folder, but for those whose names start with . or _. A folder year=2024 adds a column.

    Attributes:
        keys: For each such column, its value in each file.
    """

    def __init__(self, path: str) -> None:
        import pyarrow.dataset

        register_pandas_types()
        self.root = Path(os.path.abspath(os.path.expanduser(path)))
        _refuse_managed(self.root)
        with arrow_errors(f"The folder {path}", "Keep only Parquet files in it, or name a single file."):
            dataset = pyarrow.dataset.dataset(self.root, format="parquet")
            self.files = sorted(dataset.get_fragments(), key=lambda file: _naturally(file.path))
            if not self.files:
                raise LogError(f"The folder {path} holds no Parquet files. Name a file, or a folder of those.")
            self.notes = [PandasNotes(file.physical_schema) for file in self.files]
            self.keys = _partition_keys([Path(file.path).relative_to(self.root) for file in self.files], self.notes[0])
            names = [
                name for i, file in enumerate(self.files) for name in (*file.physical_schema.names, *self._indexes(i))
            ]
            super().__init__(path, dict.fromkeys([*names, *self.keys]))
            self.warnings = self._unlike_summary()
        stamps = [identity(os.stat(file.path)) for file in self.files]
        if repeated := Labels(os.path.realpath(file.path) for file in self.files).repeated():
            raise LogError(f"The folder {path} holds {repeated[0]} twice, through a link. Remove the link.")
        self.identity = hashlib.sha256(" ".join(sorted(stamps)).encode()).hexdigest()
        self.padded = [name for name, values in self.keys.items() if _are_padded(values.drop_null().unique())]

    def _indexes(self, file: int) -> dict[str, range]:
        return self.notes[file].indexes(self._rows([self.files[file]])) if self.notes[file].ranges else {}

    @staticmethod
    def _rows(files: Sequence[Any]) -> int:
        return sum(file.metadata.num_rows for file in files)

    def _unlike_summary(self) -> tuple[str, ...]:
        """A warning if the list of files that Dask or Spark wrote is not of these files."""
        import pyarrow.parquet

        if not (summary := self.root / "_metadata").is_file():
            return ()
        listed = pyarrow.parquet.read_metadata(summary).num_rows
        if listed in (0, found := self._rows(self.files)):
            return ()
        return (
            f"The files in {self.name} hold {found:,} rows, and all were read, but its _metadata lists {listed:,}. "
            "Remove any file that is left from an earlier export, or else remove _metadata.",
        )

    def _batches(self, names: Sequence[str], rows: int | None = None) -> Iterator[ArrowTable]:
        import pyarrow.parquet

        for i, file in enumerate(self.files):
            shown = str(Path(self.name, os.path.relpath(file.path, self.root)))
            stored = [name for name in names if name in file.physical_schema.names]
            indexes = self._indexes(i)
            if lacking := [name for name in names if name not in (*stored, *indexes, *self.keys)]:
                raise LogError(
                    f"{shown} has no column {lacking[0]!r}, which other files have. Add it, or move the file."
                )
            first = 0
            with (
                arrow_errors(shown),
                pyarrow.parquet.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet,
            ):
                for batch in parquet.iter_batches(rows or PART, columns=stored):
                    last = first + len(batch)
                    columns = {name: pa.repeat(self.keys[name][i], len(batch)) for name in names if name in self.keys}
                    columns |= {name: counted(indexes[name][first:last]) for name in names if name in indexes}
                    columns |= {name: batch[name] for name in stored}
                    table = pa.table({name: columns[name] for name in names}, metadata=file.physical_schema.metadata)
                    yield ArrowTable(table, shown, first, padded=self.padded)
                    first = last

    def fold(self, names: Sequence[str], summarise: Callable[[Table], T], merge: Callable[[list[T]], T]) -> T:
        summaries: list[T] = []
        for batch in self._batches(names):
            summaries.append(summarise(batch))
            if len(summaries) == FAN:
                summaries = [merge(summaries)]
        return merge(summaries)

    def count_rows(self) -> int:
        return self._rows(self.files)

    def map_blocks(self, names: Sequence[str], deal: Deal, which: range, work: Callable[[Table], T]) -> list[T]:
        at_once = max(_GATHERED * deal.n_blocks // (self.count_rows() * len(names)), 1)
        groups = (which[start : start + at_once] for start in range(0, len(which), at_once))
        return [work(block) for group in groups for block in self._gathered(names, deal, group)]

    def _gathered(self, names: Sequence[str], deal: Deal, which: range) -> Iterator[Table]:
        pieces: dict[int, list[tuple[pa.Table, Any]]] = {each: [] for each in which}
        first = 0
        for batch in self._batches(names):
            numbers = first + np.arange(len(batch.table))
            first += len(numbers)
            block = deal.blocks(batch, numbers)
            for each, own in pieces.items():
                own.append((batch.table.select(names).filter(block == each), numbers[block == each]))
        for each in which:
            tables, rows = zip(*pieces.pop(each), strict=True)
            table = self._joined(tables)
            table.origin = replace(table.origin, numbers=np.concatenate(rows))
            yield table

    def _joined(self, tables: Sequence[pa.Table]) -> ArrowTable:
        with arrow_errors(self.name):
            whole = pa.concat_tables(tables, promote_options="permissive")
        return ArrowTable(whole, self.name, identity=self.identity, padded=self.padded)

    def _parts(self) -> Iterator[Table]:
        everywhere = [name for name in self.header if all(name in each.physical_schema.names for each in self.files)]
        names = list(dict.fromkeys([*everywhere, *self.keys, *self._indexes(0)]))
        return self._batches(names, PART_CELLS // len(self.header) + 1)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(self.count_rows())
        tables = [batch.table.select(names) for batch in self._batches(names)]
        return self._joined(tables or [pa.table(dict.fromkeys(names, pa.nulls(0)))]).read(names)


def _refuse_managed(root: Path) -> None:
    """Refuse a folder that is, holds or lies within a table whose files are not all current."""
    folders = [root]
    while _INNER.fullmatch(folders[-1].name):
        folders.append(folders[-1].parent)
    for folder, inner, _ in os.walk(root):
        if "_temporary" in inner and any(Path(folder, "_temporary").rglob("*.parquet")):
            raise LogError(
                f"{folder} holds the unfinished files of a job that is still running or has failed, so rows may be "
                "missing. Let it finish, or remove _temporary."
            )
        folders += [Path(folder)] * bool(inner)
    for place in folders:
        for mark, (kind, reader) in _MANAGED.items():
            if any(place.glob(mark)):
                raise LogError(
                    f"{place} is {kind}, whose folder also keeps rows that were deleted or replaced. "
                    f"Read it with {reader}, and pass the result."
                )


def _partition_keys(files: Sequence[Path], notes: PandasNotes) -> dict[str, pa.Array]:
    """The columns that folders such as year=2024 stand for, with an entry for each file."""
    parts = ([unquote(part).partition("=") for part in file.parent.parts] for file in files)
    found = [{name: text for name, equals, text in each if equals} for each in parts]
    names = dict.fromkeys(name for keys in found for name in keys)
    return {name: _typed([keys.get(name, _NULL) for keys in found], notes.kinds.get(name)) for name in names}


def _typed(texts: list[str], kind: str | None) -> pa.Array:
    """A folder's name has no type. Unless pandas noted one, it is read as a text file's cell is, so 01 stays 01."""
    distinct = list(set(texts) - {_NULL})
    values: Any = distinct
    if kind in ("datetime", "datetimetz"):
        values = pd.to_datetime(distinct, format="ISO8601", utc=True).tz_localize(None)
    elif kind != "unicode" and set(distinct) <= {"true", "false"}:
        values = [text == "true" for text in distinct]
    elif kind != "unicode" and (numbers := spelled_numbers(distinct, "")) and max(map(abs, numbers)) < 2**53:
        values = numbers
    return pa.array(list(map(dict(zip(distinct, values, strict=True)).get, texts)))


def _are_padded(distinct: pa.Array) -> bool:
    """Whether they are digits as text, of which no two spell one number."""
    texts = distinct.to_pylist()
    return all(isinstance(text, str) and text.isdecimal() for text in texts) and len(set(map(int, texts))) == len(texts)


def _naturally(path: str) -> list[Any]:
    """Sorts part.2 before part.10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", path))]
