"""Tables that have types: pandas, Arrow and Parquet."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa

from pbppl.data.bulk import in_threads
from pbppl.data.column import Column
from pbppl.data.origin import Origin
from pbppl.data.sources.builder import Builder, is_text
from pbppl.data.sources.files import File
from pbppl.data.sources.table import NO_HINTS, Hints, Table
from pbppl.errors import InputError, LogError


class FrameTable(Table):
    """A pandas data frame. Named index levels count as columns, and rows are numbered from 0."""

    def __init__(self, frame: pd.DataFrame, name: str = "the data frame") -> None:
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self.frame = frame.reset_index(level=levels) if levels else frame
        super().__init__(name, self.frame.columns)

    def read(self, names: Sequence[str], hints: Hints = NO_HINTS) -> dict[str, Column]:
        self.check_length(len(self.frame))
        origin = Origin(self.name, "row", range(len(self.frame)))
        # A copy, so that a later change to the frame can't reach the log.
        return {name: Column.of(self.frame.iloc[:, self.header.index(name)].copy(), name, origin) for name in names}


class ArrowTable(Table):
    """An Arrow table, whose rows are numbered from `first`."""

    def __init__(self, table: pa.Table, name: str = "the table", first: int = 0, identity: str | None = None) -> None:
        super().__init__(name, table.column_names)
        self.table, self.origin = table, Origin(name, "row", range(first, first + len(table)), identity)

    def read(self, names: Sequence[str], hints: Hints = NO_HINTS) -> dict[str, Column]:
        self.check_length(len(self.table))
        with arrow_errors(self.name):
            return {name: _column(self.table[name].chunks, name, self.origin) for name in names}


class ParquetTable(Table):
    """A Parquet file, read a column and a row group at a time."""

    def __init__(self, file: File) -> None:
        import pyarrow.parquet

        content = file.content()
        self.source = content if isinstance(content, str) else pa.py_buffer(content.getvalue())
        with arrow_errors(file.name), pyarrow.parquet.ParquetFile(self._opened()) as parquet:
            self.schema, self.metadata = parquet.schema_arrow, parquet.metadata
            super().__init__(file.name, self.schema.names)
        self.origin = Origin(file.name, "row", range(self.metadata.num_rows), file.identity)

    def _opened(self) -> Any:
        return pa.OSFile(self.source) if isinstance(self.source, str) else pa.BufferReader(self.source)

    def read(self, names: Sequence[str], hints: Hints = NO_HINTS) -> dict[str, Column]:
        self.check_length(self.metadata.num_rows)
        with arrow_errors(self.name):
            return dict(zip(names, in_threads(self._read_one, names), strict=True))

    def _read_one(self, name: str) -> Column:
        import pyarrow.parquet

        encoded = [name] if is_text(self.schema.field(name).type) else None
        with self._opened() as source:
            parquet = pyarrow.parquet.ParquetFile(source, metadata=self.metadata, read_dictionary=encoded)
            # Each batch of text would carry its row group's whole dictionary.
            batches = parquet.iter_batches(1 << (20 if encoded else 16), columns=[name], use_threads=False)
            return _column((batch.column(name) for batch in batches), name, self.origin)


def _column(arrays: Iterable[pa.Array], name: str, origin: Origin) -> Column:
    builder = Builder(len(origin.numbers))
    for array in arrays:
        array.validate(full=pa.types.is_dictionary(array.type))  # A damaged file's codes may point at no label.
        builder.add(array)
    if builder.length + len(builder.others) != len(origin.numbers):
        raise ValueError(f"column {name!r} has the wrong length")
    return builder.column(name, origin)


@contextmanager
def arrow_errors(name: str, mend: str = "Copy or export it again.") -> Iterator[None]:
    """Report what Arrow can't read as bad input."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, LookupError, OSError, OverflowError, ValueError) as cause:
        raise LogError(f"{name} can't be read ({str(cause)[:200]}). {mend}") from cause
