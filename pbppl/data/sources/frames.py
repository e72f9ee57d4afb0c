"""Tables that have types: pandas, Arrow and Parquet."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from pbppl.data.column import Column
from pbppl.data.origin import Origin
from pbppl.data.sources.builder import TEXT, Builder
from pbppl.data.sources.files import File
from pbppl.data.sources.table import Table
from pbppl.errors import InputError, LogError


class FrameTable(Table):
    """A pandas data frame. Named index levels count as columns, and rows are numbered from 0."""

    def __init__(self, frame: pd.DataFrame, name: str = "the data frame") -> None:
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self.frame = frame.reset_index(level=levels) if levels else frame
        super().__init__(name, self.frame.columns)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.frame))
        origin = Origin(self.name, "row", range(len(self.frame)))
        # A copy, so that a later change to the frame can't reach the log.
        return {name: Column.of(self.frame.iloc[:, self.header.index(name)].copy(), name, origin) for name in names}


class ArrowTable(Table):
    """An Arrow table, whose rows are numbered from `first`."""

    def __init__(self, table: pa.Table, name: str = "the table", first: int = 0, identity: str | None = None) -> None:
        super().__init__(name, table.column_names)
        self.table = table
        self.origin = Origin(name, "row", range(first, first + len(table)), identity)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.table))
        with arrow_errors(self.name):
            return {name: _built(self.table[name].chunks, self.table.field(name), self.origin) for name in names}


class ParquetTable(Table):
    """A Parquet file, whose columns are read side by side."""

    def __init__(self, file: File) -> None:
        import pyarrow.parquet

        self.file = file
        with file.open() as stream, arrow_errors(file.name):
            parquet = pyarrow.parquet.ParquetFile(stream)
            self.schema = parquet.schema_arrow
            self.metadata = parquet.metadata
            super().__init__(file.name, self.schema.names)
            self.origin = Origin(file.name, "row", range(self.metadata.num_rows), file.identity)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.origin.numbers))
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return dict(zip(names, pool.map(self._column, names), strict=True))

    def _column(self, name: str) -> Column:
        import pyarrow.parquet

        with self.file.open() as stream, arrow_errors(self.name):
            field = self.schema.field(name)
            encoded = [name] if str(field.type) in TEXT else []
            parquet = pyarrow.parquet.ParquetFile(
                stream, metadata=self.metadata, read_dictionary=encoded, pre_buffer=False
            )
            # Small batches stay in the cache, but each batch of text carries its row group's whole dictionary.
            batches = parquet.iter_batches(1 << (20 if encoded else 16), columns=[name], use_threads=False)
            return _built((batch[name] for batch in batches), field, self.origin)


def _built(arrays: Iterable[pa.Array], field: pa.Field, origin: Origin) -> Column:
    builder = Builder(field.type, len(origin.numbers))
    for cells in arrays:
        builder.add(cells)
    return replace(builder.column(field.name, origin), categorical=pa.types.is_dictionary(field.type))


@contextmanager
def arrow_errors(name: str, mend: str = "Copy or export it again.") -> Iterator[None]:
    """Report what Arrow can't read as bad input."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, LookupError, OSError, OverflowError, ValueError) as cause:
        raise LogError(f"{name} can't be read ({str(cause)[:200]}). {mend}") from cause
