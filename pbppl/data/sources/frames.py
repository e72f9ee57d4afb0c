"""Tables that have types: pandas, Polars, Arrow and Parquet."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pbppl.core.errors import InputError, LogError
from pbppl.data.column import Column
from pbppl.data.origin import Origin
from pbppl.data.sources.builder import TEXT, Builder
from pbppl.data.sources.files import File
from pbppl.data.sources.table import PART_CELLS, Table


class FrameTable(Table):
    """A pandas data frame. Named index levels count as columns, and rows are numbered from 0."""

    def __init__(self, frame: pd.DataFrame, name: str = "the data frame") -> None:
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self.frame = frame.reset_index(level=levels) if levels else frame
        super().__init__(name, self.frame.columns)
        self.origin = Origin(name, "row", range(len(frame)))

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.frame))
        # A copy, so that a later change to the frame can't reach the log.
        columns = (self.frame.iloc[:, self.header.index(name)].copy() for name in names)
        return {name: Column.of(column, name, self.origin) for name, column in zip(names, columns, strict=True)}


class PolarsTable(Table):
    """A Polars data frame, lazy or not. Only the columns that are read are computed."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame.lazy()
        super().__init__("the data frame", self.frame.collect_schema().names())

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        import polars

        self.check_length(self.frame.select(polars.len()).collect().item())
        frame = self.frame.select(polars.nth([self.header.index(name) for name in names])).collect()
        origin = Origin(self.name, "row", range(len(frame)))
        columns = {}
        for series in frame:
            if re.search("Int128|Object", str(series.dtype)):  # Arrow has no such types.
                columns[series.name] = Column.of(series.to_list(), series.name, origin)
            else:
                columns |= ArrowTable(series.to_frame().to_arrow(), self.name).read([series.name])
        return columns


class PandasNotes:
    """What pandas writes beside an Arrow schema, where Arrow or Parquet has no type to say it.

    Attributes:
        ranges: Each named index that counts evenly, and so is stored as no column.
        kinds: What pandas calls each column's type, such as "categorical".
    """

    def __init__(self, schema: pa.Schema) -> None:
        notes = schema.pandas_metadata or {}
        self.ranges = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in notes.get("index_columns", ())
            if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in schema.names
        }
        self.kinds = {column.get("field_name"): column.get("pandas_type") for column in notes.get("columns", ())}

    def indexes(self, rows: int) -> dict[str, range]:
        """The `ranges` that still fit the table. Notes outlive a filter or a slice."""
        return {name: numbers for name, numbers in self.ranges.items() if len(numbers) == rows}

    def built(self, arrays: Iterable[pa.Array], field: pa.Field, origin: Origin) -> Column:
        builder = Builder(field.type, len(origin.numbers))
        for cells in arrays:
            builder.add(cells)
        categorical = pa.types.is_dictionary(field.type) or self.kinds.get(field.name) == "categorical"
        return replace(builder.column(field.name, origin), categorical=categorical)


@cache
def register_pandas_types() -> None:
    """Arrow reads intervals as structs and periods as integers, until pandas has once converted such an array."""
    pa.array(pd.arrays.IntervalArray.from_breaks([0, 1]))


class ArrowTable(Table):
    """An Arrow table, whose rows are numbered from `first`. The `padded` columns are so, as in `Column`."""

    def __init__(
        self,
        table: pa.Table,
        name: str = "the table",
        first: int = 0,
        identity: str | None = None,
        padded: Collection[str] = (),
    ) -> None:
        self.notes = PandasNotes(table.schema)
        for index, numbers in self.notes.indexes(len(table)).items():
            table = table.append_column(index, counted(numbers))
        super().__init__(name, table.column_names)
        self.table = table
        self.origin = Origin(name, "row", range(first, first + len(table)), identity)
        self.padded = padded

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.table))
        with arrow_errors(self.name):
            columns = (self.notes.built(self.table[name].chunks, self.table.field(name), self.origin) for name in names)
            return {column.name: replace(column, padded=column.name in self.padded) for column in columns}


def counted(numbers: range) -> pa.Array:
    return pa.array(np.arange(numbers.start, numbers.stop, numbers.step))


class ParquetTable(Table):
    """A Parquet file, whose columns are read side by side."""

    def __init__(self, file: File) -> None:
        import pyarrow.parquet

        register_pandas_types()
        self.file = file
        mend = "Copy or export it again. If it holds Polars' 128-bit integers, pass polars.read_parquet(path)."
        with file.open() as stream, arrow_errors(file.name, mend):
            parquet = pyarrow.parquet.ParquetFile(stream)
            self.schema = parquet.schema_arrow
            self.metadata = parquet.metadata
            self.notes = PandasNotes(self.schema)
            self.indexes = self.notes.indexes(self.metadata.num_rows)
            super().__init__(file.name, [*self.schema.names, *self.indexes])
            self.origin = Origin(file.name, "row", range(self.metadata.num_rows), file.identity)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.origin.numbers))
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return dict(zip(names, pool.map(self._column, names), strict=True))

    def _parts(self) -> Iterator[Table]:
        import pyarrow.parquet

        first = 0
        with self.file.open() as stream, arrow_errors(self.name):
            parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            for batch in parquet.iter_batches(PART_CELLS // len(self.header) + 1):
                table = pa.table(batch)
                for name, numbers in self.indexes.items() if len(batch) < self.metadata.num_rows else ():
                    table = table.append_column(name, counted(numbers[first : first + len(batch)]))
                yield ArrowTable(table, self.name, first)
                first += len(batch)

    def _column(self, name: str) -> Column:
        import pyarrow.parquet

        if name in self.indexes:
            return Column.of(counted(self.indexes[name]), name, self.origin)
        with self.file.open() as stream, arrow_errors(self.name):
            field = self.schema.field(name)
            encoded = [name] if str(field.type) in TEXT else []
            parquet = pyarrow.parquet.ParquetFile(
                stream, metadata=self.metadata, read_dictionary=encoded, pre_buffer=False
            )
            # Small batches stay in the cache, but each batch of text carries its row group's whole dictionary.
            batches = parquet.iter_batches(1 << (20 if encoded else 16), columns=[name], use_threads=False)
            return self.notes.built((batch[name] for batch in batches), field, self.origin)


@contextmanager
def arrow_errors(name: str, mend: str = "Copy or export it again.") -> Iterator[None]:
    """Report what Arrow can't read as bad input."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, LookupError, OSError, OverflowError, ValueError) as cause:
        raise LogError(f"{name} can't be read ({str(cause)[:200]}). {mend}") from cause
