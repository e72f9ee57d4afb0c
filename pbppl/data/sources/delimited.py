"""CSV and its kin. The file is cut into blocks, which are parsed side by side."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from pbppl import limits
from pbppl.arrays import Ints
from pbppl.data.bulk import in_threads
from pbppl.data.column import Column
from pbppl.data.origin import Origin
from pbppl.data.sources.builder import Builder
from pbppl.data.sources.cells import TEXT, WrongType, guess_type, line_ends, parse
from pbppl.data.sources.dialect import Dialect
from pbppl.data.sources.files import LONGEST, File
from pbppl.data.sources.table import NO_HINTS, Hints, Table
from pbppl.errors import LogError


class DelimitedTable(Table):
    """The source has no types, so 007 and NA are labels like any other."""

    def __init__(self, file: File, expected: Collection[str]) -> None:
        with closing(file.blocks(1 << 18)) as blocks:
            start = next(blocks, b"")
        dialect = Dialect.of(start.decode(), expected)
        if dialect is None:
            raise LogError(f"{file.name} is empty. It needs a row of column names, and rows below that.")
        if any(re.search(r"[\x00-\x08]", name) for name in dialect.header):
            raise LogError(f"{file.name} is not text, Parquet or Excel. Save it as one of those.")
        super().__init__(file.name, (name.strip() for name in dialect.header))
        self.file, self.dialect, self.notes = file, dialect, file.notes
        self.skipped = {"above the header": dialect.above}
        self.estimate = file.size * (len(start.splitlines()) + 1) // len(start)

    def read(self, names: Sequence[str], hints: Hints = NO_HINTS) -> dict[str, Column]:
        if self.estimate > limits.TRANSITIONS.most / 2:  # Counting is quick, and takes no memory.
            lines = -self.dialect.lines
            for block in self.file.blocks():
                self.check_length(lines := lines + line_ends(block))
        first = dict(zip(self.header, self.dialect.first, strict=False))
        try:
            return self._read(
                {name: guess_type(first.get(name, ""), hints.get(name), self.dialect.separator) for name in names}
            )
        except WrongType:
            return self._read(dict.fromkeys(names, TEXT))

    def _read(self, kinds: dict[str, pa.DataType]) -> dict[str, Column]:
        names, types = list(kinds), {self.header.index(name): kind for name, kind in kinds.items()}
        builders = [Builder(self.estimate * 5 // 4) for _ in names]
        line, starts, rows = self.dialect.lines + 1, [], 0
        for block in in_threads(partial(parse, self.dialect, types), self._blocks()):
            if block.fault:
                raise LogError(f"{self.name}, line {line + block.lines}: {block.fault}")
            starts.append((line, block.starts))
            line, rows = line + block.lines, rows + len(block.starts)
            self.check_length(rows)
            for builder, array in zip(builders, block.arrays, strict=True):
                builder.add(array)
        numbers: Ints | range = range(self.dialect.lines + 1, line)
        if len(numbers) != rows:
            numbers = np.concatenate([first + np.asarray(within, dtype=int) for first, within in starts])
        origin = Origin(self.name, "line", numbers, self.file.identity)

        def finish(i: int) -> Column:
            column = builders[i].column(names[i], origin, trim=self.dialect.padded)
            return replace(column, typed=False, separator=self.dialect.separator)

        return dict(zip(names, in_threads(finish, range(len(names))), strict=True))

    def _blocks(self) -> Iterator[bytes]:
        """The text below the header, cut between rows."""
        above, carried = self.dialect.lines, b""
        for block in self.file.blocks():
            while above and block:
                block, above = re.sub(rb"\A[^\r\n]*(\r\n?|\n)?", b"", block, count=1), above - 1
            block, carried = carried + block, b""
            if (quote := self.dialect.open_quote(block)) is not None and len(block) < LONGEST:
                while quote is not None:  # That cell's row may have begun with other cells of several lines.
                    cut = block.rfind(b"\n", 0, quote) + 1
                    block, carried = block[:cut], block[cut:] + carried
                    quote = self.dialect.open_quote(block)
            if block:
                yield block
        if carried:
            yield carried
