"""One block of delimited text as Arrow arrays. Arrow parses it, or if it is irregular, Python's reader does."""

import csv
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pbppl.arrays import Ints
from pbppl.data.numerals import matching
from pbppl.data.sources.dialect import Dialect
from pbppl.labels import plural

TEXT = pa.dictionary(pa.int32(), pa.string())
#: This many bytes stay in a core's cache.
_CACHED = 1 << 18


class Block(NamedTuple):
    """Columns, the line within the block on which each row starts, the block's lines, and any fault on the next."""

    arrays: list[pa.Array]
    starts: Ints | range
    lines: int
    fault: str = ""


class WrongType(Exception):
    """A column holds more than its first cell suggested, so it has to be read as text."""


def guess_type(first: str, hint: str | None, separator: str) -> pa.DataType:
    """A type that is quicker to parse than text, and loses nothing. `hint` is as for `Table.read`."""
    if hint == "flag" and first.lower() in ("true", "false", "0", "1"):
        return pa.bool_()
    # Beside semicolons, 1.234 may be a thousand. Anywhere, 01.2024 may be a month.
    month = re.fullmatch(r"\d\d\.(19|20)\d\d|(19|20)\d\d\.\d\d", first)
    if hint == "number" and separator != ";" and re.fullmatch(r"-?[0-9.]+(e[+-]?[0-9]+)?", first) and not month:
        return pa.float64()
    return pa.int32() if hint is None and re.fullmatch(r"0|-?[1-9][0-9]{0,8}", first) else TEXT


def line_ends(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))


def parse(dialect: Dialect, types: Mapping[int, pa.DataType], block: bytes) -> Block:
    """The columns at these positions, of these types."""
    quoted = b'"' in block
    if quoted and (quote := dialect.open_quote(block)) is not None:
        fault = 'a quote (") opens a cell and never closes it. Close or remove the quote.'
        return Block([], range(0), line_ends(block[:quote]), fault)
    # Arrow would read the code 007 as the number 7.
    coded = pa.int32() in types.values() and _has_leading_zero(block, dialect.separator)
    asked = {str(i): TEXT if coded and kind == pa.int32() else kind for i, kind in types.items()}
    if not (quoted and dialect.padded):
        with suppress(pa.ArrowException):
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(dialect.width))), use_threads=False, block_size=2 * _CACHED
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.separator, ignore_empty_lines=False, newlines_in_values=quoted
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=asked, null_values=[""], include_columns=list(asked)
                ),
            )
            if not quoted or len(table) == line_ends(block) + (not block.endswith(b"\n")):
                arrays = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table)
                return Block(list(map(_as_type, arrays, types.values())), range(len(table)), len(table))
    return _parse_slowly(dialect, types, block)


def _has_leading_zero(block: bytes, separator: str) -> bool:
    """Whether a 0 follows a separator, a space or a sign, and comes before a digit or a letter."""
    content, mark = np.frombuffer(b"\n" + block[:2], np.uint8), ord(separator)
    parts = [content, *(np.frombuffer(block, np.uint8)[i : i + _CACHED + 2] for i in range(0, len(block), _CACHED))]
    for part in parts:
        found, before, after = part[1:-1] == 48, part[:-2], part[2:]
        found &= after >= 48
        found &= before < 46 if mark < 46 else ((before < 46) | (before == mark)) & (after != mark)
        if found.any():
            return True
    return False


def _as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type != TEXT or kind == TEXT:
        return array
    texts = pc.utf8_trim(array.dictionary, " ")
    if kind == pa.int32() and not matching(texts, r"^(0|-?[1-9]\d*)?$").all():
        raise WrongType
    try:
        return pc.if_else(pc.equal(texts, ""), None, texts).cast(kind).take(array.indices)
    except pa.ArrowException:
        raise WrongType from None


def _parse_slowly(dialect: Dialect, types: Mapping[int, pa.DataType], block: bytes) -> Block:
    text = io.StringIO(block.decode(), newline=None)
    reader = csv.reader(text, delimiter=dialect.separator, skipinitialspace=dialect.padded)
    rows, starts, lines, widths = [], [], 0, (dialect.named, dialect.width, len(dialect.header))
    try:
        for row in reader:
            if len(row) not in widths and any(map(str.strip, row)):
                return Block([], range(0), lines, _ragged(dialect, row))
            rows.append(row)
            starts.append(lines)
            lines = reader.line_num
    except csv.Error as cause:
        return Block([], range(0), lines, f"it can't be read ({cause}). Look for a quote that is not closed.")
    columns = (pa.array([row[i] if i < len(row) else "" for row in rows], pa.string()) for i in types)
    arrays = [_as_type(cells.dictionary_encode(), kind) for cells, kind in zip(columns, types.values(), strict=True)]
    return Block(arrays, np.array(starts), lines)


def _ragged(dialect: Dialect, row: list[str]) -> str:
    mend = (
        f"Column {dialect.header[len(row)]!r} has no cell. Complete the row, or remove it if it is a note."
        if len(row) < dialect.named
        else f"Quote any cell that holds {dialect.separator!r}, or give every column a name."
    )
    shown = dialect.separator.join(row)
    return f"found {plural(len(row), 'cell')}, where the header has {len(dialect.header)}: {shown!r:.80}. {mend}"
