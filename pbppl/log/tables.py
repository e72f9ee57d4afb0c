"""The sources of a log, each behind one small interface: a header, and columns on request."""

import csv
import os
from collections.abc import Sequence
from itertools import islice
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from pbppl.errors import LogError
from pbppl.log.column import Column
from pbppl.log.origin import Origin


class Table(Protocol):
    """Named columns of equal length."""

    name: str
    header: list[str]

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        """These columns, each named once in the header."""


def open_table(source: Any) -> Table:
    """The table behind a path or a data frame."""
    if isinstance(source, pd.DataFrame):
        return FrameTable(source)
    if isinstance(source, str | os.PathLike):
        return CsvTable(os.fspath(source))
    raise LogError(
        f"A log can't be read from a {type(source).__name__}. "
        "Pass the path of a CSV file or a pandas data frame, or use Log.from_arrays."
    )


class FrameTable:
    """A pandas data frame. Named index levels count as columns, and rows are numbered from 0."""

    name = "the data frame"

    def __init__(self, frame: pd.DataFrame) -> None:
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self.frame = frame.reset_index(level=levels) if levels else frame
        self.header = [str(column) for column in self.frame.columns]

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        origin = Origin(self.name, "row", np.arange(len(self.frame)))
        return {name: Column.of(self.frame.iloc[:, self.header.index(name)], name, origin) for name in names}


class CsvTable:
    """A comma-separated UTF-8 file with its header on the first line. Every cell is read as text."""

    def __init__(self, path: str) -> None:
        self.name = path
        try:
            with open(path, encoding="utf-8-sig", newline="") as file:
                self.header = next(csv.reader(file), [])
                stat = os.fstat(file.fileno())
        except OSError as cause:
            raise LogError(f"{path} can't be opened: {cause.strerror}. Check the path.") from cause
        except (UnicodeDecodeError, csv.Error) as cause:
            raise self._unreadable(cause) from cause
        if not self.header:
            raise LogError(f"{path} is empty, or starts with an empty line. Line 1 must name the columns.")
        self.identity = f"{stat.st_dev}:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}"

    def _unreadable(self, cause: Exception) -> LogError:
        return LogError(f"{self.name} can't be read ({cause}). Save it as comma-separated UTF-8 text.")

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        text = pa.dictionary(pa.int32(), pa.string())
        try:
            with open(self.name, "rb") as file:
                table = pyarrow.csv.read_csv(
                    file,
                    parse_options=pyarrow.csv.ParseOptions(ignore_empty_lines=False, newlines_in_values=True),
                    convert_options=pyarrow.csv.ConvertOptions(
                        include_columns=names, column_types=dict.fromkeys(names, text)
                    ),
                ).unify_dictionaries()
        except pa.ArrowException as cause:
            self._refuse_ragged_row()
            raise self._unreadable(cause) from cause
        origin = Origin(self.name, "line", self._line_numbers(table.num_rows), self.identity)
        columns = {}
        for name in names:
            array = table[name].combine_chunks()
            values = [value or None for value in array.dictionary.to_pylist()]
            columns[name] = Column(name, values, array.indices.to_numpy(), origin, typed=False)
        return columns

    def _line_numbers(self, n_rows: int) -> Any:
        """The line on which each row ends. The file is parsed again only if a cell spans lines."""
        with open(self.name, "rb") as file:
            newlines, last = 0, b""
            while block := file.read(1 << 22):
                newlines, last = newlines + block.count(b"\n"), block[-1:]
        if newlines + (last != b"\n") > n_rows + 1:
            lines = [line for line, _ in islice(self._rows(), 1, None)]
            if len(lines) == n_rows:
                return np.array(lines)
        return np.arange(2, n_rows + 2)

    def _rows(self) -> Any:
        with open(self.name, encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.reader(file)
            try:
                for row in reader:
                    yield reader.line_num, row
            except csv.Error as cause:
                raise self._unreadable(cause) from cause

    def _refuse_ragged_row(self) -> None:
        line = 0
        for line, row in self._rows():
            if row and len(row) != len(self.header):
                raise LogError(
                    f"{self.name}, line {line}: found {len(row)} cells, where the header has "
                    f"{len(self.header)}. Complete the row, or quote any cell that holds a comma."
                )
        if line == 1:
            raise LogError(f"The log is empty: {self.name} has no rows. Give at least one transition.")
