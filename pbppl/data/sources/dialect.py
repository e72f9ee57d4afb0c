"""How a delimited text file is laid out. The expected column names find both its header and its separator."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from pbppl.data.sources.table import SEARCHED, find_header

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Dialect:
    """A separator, and a header that ends on line `lines`.

    Attributes:
        above: The number of rows above the header.
        first: The cells of the first row below it.
        padded: Whether spaces surround the separators, and so are no part of the cells.
    """

    separator: str
    header: list[str]
    above: int
    lines: int
    first: list[str]
    padded: bool

    @classmethod
    def of(cls, start: str, expected: Collection[str]) -> "Dialect | None":
        """From the start of the text; `None` if that is blank."""
        best: tuple[tuple[int, int], Dialect | None] = (0, 0), None
        lines = io.StringIO(start, newline=None).readlines()
        for separator in _SEPARATORS:
            rows = list(islice(_leniently(lines, separator), SEARCHED))
            fit, index = find_header([cells for _, _, cells in rows], expected)
            if fit > best[0]:
                below = next((row for row in rows[index + 1 :] if any(map(str.strip, row[2]))), (0, 0, []))
                padded = any(_is_padded("".join(lines[top:end]), separator) for top, end, _ in (rows[index], below))
                best = fit, cls(separator, rows[index][2], index, rows[index][1], below[2], padded)
        return best[1]

    @property
    def width(self) -> int:
        """The usual number of cells in a row. Some programs end each row, or only the header, with a separator."""
        return (
            len(self.first) if len(self.first) >= self.named and not any(self.first[self.named :]) else len(self.header)
        )

    @property
    def named(self) -> int:
        """The number of columns up to the last that has a name."""
        return max(i for i, name in enumerate(self.header) if name.strip()) + 1

    def open_quote(self, block: bytes) -> int | None:
        """Where a quoted cell starts that the block does not close. A quote inside a cell, as in 5", opens nothing."""
        if b'"' not in block or block.count(b'"') % 2 == 0:
            return None
        start = b"(?:^|(?<=[%b\r\n]))%b" % (re.escape(self.separator.encode()), b" *" * self.padded)
        cells = re.finditer(start + b'"(?:[^"]++|"")*+("?)', block)
        return next((cell.start() for cell in cells if not cell[1]), None)


def _leniently(lines: list[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's span of lines and its cells, as far as they can be read."""
    reader, top = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            yield top, reader.line_num, cells
            top = reader.line_num
    except csv.Error:
        return


def _is_padded(line: str, separator: str) -> bool:
    bare = re.sub(r'"[^"]*"', "x", line)
    return separator in bare and f"{separator}" not in bare.replace(f"{separator} ", "x")
