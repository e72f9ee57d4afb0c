"""CSV and its kin. The expected column names find the header and the separator, and Arrow splits the cells."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pbppl.core.arrays import Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import plural
from pbppl.data.column import Column
from pbppl.data.numerals import arrow_text, matching
from pbppl.data.origin import Origin
from pbppl.data.sources.builder import Builder
from pbppl.data.sources.files import ENCODING_MEND, File
from pbppl.data.sources.frames import arrow_errors
from pbppl.data.sources.table import PART_CELLS, SEARCHED, Table, find_header


class _Row(NamedTuple):
    """The cells of a row, and the line on which it ends."""

    cells: list[str]
    line: int


class DelimitedTable(Table):
    """The source has no types, so 007 and NA are labels like any other."""

    def __init__(self, file: File, expected: Collection[str]) -> None:
        self.file = file
        with file.text() as stream:
            lines = stream.read(1 << 18).split("\n")
        candidates = {separator: _first_rows(lines, separator) for separator in ",;\t|"}
        found = {mark: find_header([row.cells for row in rows], expected) for mark, rows in candidates.items()}
        self.separator = max(found, key=lambda mark: found[mark].fit)
        if not any(found[self.separator].fit):
            raise LogError(f"{file.name} is empty. It needs a row of column names, and rows below that.")
        above = found[self.separator].row
        header, *below = candidates[self.separator][above:]
        if re.search(r"[\x00-\x08]", "".join(header.cells)):
            raise LogError(f"{file.name} is not {file.encoding} text, Parquet or Excel. {ENCODING_MEND}")
        super().__init__(file.name, map(str.strip, header.cells))
        self.skipped = {"above the header": above}
        self.header_line = header.line
        self.first_line = header.line + 1
        first = next((row for row in below if _is_filled(row.cells)), header)
        self.padded = any(_is_padded(lines[row.line - 1], self.separator) for row in (header, first))
        # Some programs end each row, or only the header, with a separator.
        named = max(i for i, name in enumerate(self.header) if name) + 1
        fits = len(first.cells) >= named and not any(first.cells[named:])
        self.width = len(first.cells if fits else header.cells)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        lines, quotes = self._count()
        numeric = numeric if self.separator != ";" else ()  # Beside semicolons, 1.234 may be a thousand.
        builders = self._built(names, numeric, lines, quotes > 0)
        if spelled := [name for name in names if name not in builders]:
            builders |= self._built(spelled, (), lines, quotes > 0)
        numbers: Ints | range = range(self.first_line, self.first_line + lines)
        blank = 0
        if builders[names[0]].length != lines or quotes % 2:
            numbers, blank = self._row_lines()
        self.skipped["empty"] = blank
        origin = Origin(self.name, "line", numbers, self.file.identity)
        with arrow_errors(self.name):
            return {name: self._untyped(builders.pop(name).column(name, origin)) for name in names}

    def _parts(self) -> Iterator[Table]:
        """A part ends with a line, and outside any quotes."""
        line = self.first_line
        with self._body() as stream:
            while lines := list(islice(stream, PART_CELLS // self.width + 1)):
                quotes = sum(each.count('"') for each in lines)
                while quotes % 2 and (more := stream.readline()):
                    lines.append(more)
                    quotes += more.count('"')
                part = copy(self)
                vars(part).update(file=self.file.holding("".join(lines)), header_line=0, first_line=line)
                line += len(lines)
                yield part

    def _built(self, names: Sequence[str], numeric: Collection[str], lines: int, quoted: bool) -> dict[str, Builder]:
        """Plain numbers are converted here, which is much quicker. A `numeric` column of anything else is left out."""
        builders = {name: Builder(pa.float64() if name in numeric else pa.string(), lines) for name in names}

        def add(batch: pa.RecordBatch) -> None:
            for name, cells in zip(names, batch.columns, strict=True):
                if name not in numeric:
                    builders[name].add(cells)
                elif name in builders and (numbers := _plain_numbers(cells)) is not None:
                    builders[name].add(numbers)
                else:
                    builders.pop(name, None)

        with arrow_errors(self.name), self.file.open() as stream, ThreadPoolExecutor(1) as pool:
            try:
                adding = pool.submit(lambda: None)
                # Arrow splits each batch while the one before is added.
                for batch in self._split(stream, names, quoted) if lines else ():
                    adding.result()
                    adding = pool.submit(add, batch)
                adding.result()
            except pa.ArrowInvalid:
                self._row_lines()
                raise
        return builders

    def _count(self) -> tuple[int, int]:
        """The lines below the header, and the quotes in them. Too many are refused as soon as they show."""
        lines = 0
        quotes = 0
        with self._body() as stream:
            while block := stream.read(1 << 20) + stream.readline():
                lines += block.count("\n") + (not block.endswith("\n"))
                quotes += '"' in block and block.count('"')
                self.check_length(lines)
        return lines, quotes

    def _split(self, stream: IO[bytes], names: Sequence[str], quoted: bool) -> pa.RecordBatchReader:
        types = {str(self.header.index(name)): pa.large_string() for name in names}
        encoding = self.file.encoding
        if self.padded:  # Arrow has no option for spaces around cells.
            mark = re.escape(self.separator)
            cell = rf'(?m)(?:^|(?<={mark})) *("(?:[^"]|"")*"|[^{mark}\n]*?) *(?={mark}|$)'
            with self.file.text() as padded:
                stream = io.BytesIO(re.sub(cell, r"\1", padded.read()).encode())
            encoding = "utf-8"
        return pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(self.width))), skip_rows=self.header_line, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{self.separator}') else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), check_utf8=False),
        )

    def _row_lines(self) -> tuple[Ints, int]:
        """Each row's first line, and how many blank lines are no row. Arrow tells no line, even of a fault."""
        starts = []
        blank = 0
        line = self.first_line
        with self._body() as stream:
            reader = csv.reader(stream, delimiter=self.separator, skipinitialspace=self.padded, strict=True)
            try:
                for cells in reader:
                    if len(cells) in (0, self.width):
                        starts.append(line)
                    elif _is_filled(cells):
                        raise LogError(f"{self.name}, line {line}: {self._ragged(cells)}")
                    else:
                        blank += 1
                    line = self.first_line + reader.line_num
            except csv.Error as cause:
                raise LogError(
                    f'{self.name}, line {line}: a quote (") opens a cell and does not close at its end ({cause}). '
                    "Close or remove the quote."
                ) from cause
        return np.array(starts, dtype=np.int64), blank

    @contextmanager
    def _body(self) -> Iterator[IO[str]]:
        with self.file.text() as stream:
            for _ in range(self.header_line):
                stream.readline()
            yield stream

    def _ragged(self, cells: list[str]) -> str:
        mend = f"Quote any cell that holds {self.separator!r}, and give every row the same number of cells."
        if any(self.header[len(cells) :]):
            mend = f"Column {self.header[len(cells)]!r} has no cell. Complete the row, or remove it if it is a note."
        shown = self.separator.join(cells)
        return f"found {plural(len(cells), 'cell')}, where {self.width} are needed: {shown!r:.80}. {mend}"

    def _untyped(self, column: Column) -> Column:
        column = replace(column, typed=False, separator=self.separator)
        if column.codes is None:
            return column
        texts = arrow_text(column.values)
        if matching(texts, r"^(0|-?[1-9]\d{0,17})$").all():
            return replace(column, values=texts.cast(pa.int64()).to_numpy())
        return replace(column, values=pc.replace_substring(texts, "\r\n", "\n").to_numpy(zero_copy_only=False))


def _plain_numbers(cells: pa.Array) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        numbers = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
        if pc.all(pc.is_finite(numbers), min_count=0).as_py():
            return numbers
    return None


def _first_rows(lines: list[str], separator: str) -> list[_Row]:
    """As far as they can be read."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in islice(reader, SEARCHED):
            rows.append(_Row(cells, reader.line_num))
    return rows


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _is_padded(line: str, separator: str) -> bool:
    """Whether a space follows every separator."""
    bare = re.sub(r'"[^"]*"', "x", line)
    return separator in bare and separator not in bare.replace(f"{separator} ", "x")
