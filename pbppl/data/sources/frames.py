"""Tables that have types: pandas, Arrow and Parquet."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from pbppl.data.column import Column
from pbppl.data.numerals import matching
from pbppl.data.origin import Origin
from pbppl.data.sources.files import File
from pbppl.data.sources.table import Table
from pbppl.errors import InputError, LogError

_TEXT = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")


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
            # A copy, since Arrow may share its memory with the user's arrays.
            columns = {name: arrow_column(self.table[name], name, self.origin) for name in names}
        return {name: replace(column, values=column.values.copy()) for name, column in columns.items()}


class ParquetTable(Table):
    """A Parquet file, read a column at a time."""

    def __init__(self, file: File) -> None:
        import pyarrow.parquet

        self.file = file
        with file.open() as stream, arrow_errors(file.name):
            parquet = pyarrow.parquet.ParquetFile(stream)
            super().__init__(file.name, parquet.schema_arrow.names)
            self.texts = [field.name for field in parquet.schema_arrow if str(field.type) in _TEXT]
            self.origin = Origin(file.name, "row", range(parquet.metadata.num_rows), file.identity)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        import pyarrow.parquet

        self.check_length(len(self.origin.numbers))
        with self.file.open() as stream, arrow_errors(self.name):
            parquet = pyarrow.parquet.ParquetFile(stream, read_dictionary=self.texts)
            return {name: arrow_column(parquet.read([name])[name], name, self.origin) for name in names}


def arrow_column(cells: pa.ChunkedArray, name: str, origin: Origin) -> Column:
    """Numbers stay numbers, and text is dictionary-encoded."""
    encoded = pa.types.is_dictionary(cells.type)
    cells.validate(full=encoded)  # A damaged file's codes may point at no label.
    if len(cells) != len(origin.numbers):
        raise ValueError(f"column {name!r} has the wrong length")
    if str(cells.type.value_type if encoded else cells.type) not in _TEXT:
        cells = cells.cast(cells.type.value_type) if encoded else cells
        return Column.of(cells.to_pandas(integer_object_nulls=True, date_as_object=False), name, origin)
    cells = cells if encoded else cells.cast(pa.large_string()).dictionary_encode()
    whole = cells.cast(pa.dictionary(pa.int32(), pa.large_string())).combine_chunks()
    texts = whole.dictionary.fill_null("")
    values = texts.to_numpy(zero_copy_only=False)
    values[matching(texts, r"^[\s\pZ]*$")] = None
    if whole.null_count:
        return Column(name, np.append(values, [None]), whole.indices.fill_null(len(values)).to_numpy(), origin)
    return Column(name, values, whole.indices.to_numpy(), origin)


@contextmanager
def arrow_errors(name: str, mend: str = "Copy or export it again.") -> Iterator[None]:
    """Report what Arrow can't read as bad input."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, LookupError, OSError, OverflowError, ValueError) as cause:
        raise LogError(f"{name} can't be read ({str(cause)[:200]}). {mend}") from cause
