"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from pbppl.core.errors import LogError, MissingExtra
from pbppl.core.labels import listing, plain, suggestion
from pbppl.data.column import Column, objects
from pbppl.data.numerals import arrow_text, matching
from pbppl.data.origin import Origin
from pbppl.data.sources.files import File
from pbppl.data.sources.table import SEARCHED, Table, find_header

_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#GETTING_DATA"}


class ExcelTable(Table):
    """The sheet that is named, or else the one with the expected columns. Rows are numbered as Excel shows them."""

    def __init__(self, file: File, expected: Collection[str], sheet: str | None) -> None:
        sheets = _sheets(file, sheet)
        found = {name: find_header(rows[:SEARCHED], expected) for name, rows in sheets.items() if rows}
        if not found:
            raise LogError(f"{file.name} is empty. It needs a row of column names, and rows below that.")
        sheet = max(found, key=lambda name: found[name].fit)
        index, (hits, _) = found[sheet]
        if hits > 1 and len(rivals := [name for name in found if found[name].fit[0] == hits]) > 1:
            raise LogError(
                f"{file.name} has the same columns on several sheets: {listing(map(repr, rivals))}. "
                f"Name one, as in {f'{file.name}#{rivals[0]}'!r}. Logs can then be joined with +."
            )
        super().__init__(f"{file.name}, sheet {sheet!r}", (str(plain(cell)).strip() for cell in sheets[sheet][index]))
        self.rows = sheets[sheet][index + 1 :]
        self.skipped = {"above the header": index}
        numbers = range(index + 2, index + 2 + len(self.rows))
        self.origin = Origin(self.name, "row", numbers, file.identity and f"{file.identity}:{sheet}")

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.rows))
        columns = {name: self._column(name) for name in names}
        for name in numeric:
            _refuse_doubtful_points(columns[name])
        return columns

    def _column(self, name: str) -> Column:
        """A formula's error is an empty cell. Among features, where that may pass for a gap, only #N/A is."""
        index = self.header.index(name)
        column = replace(Column.of([row[index] for row in self.rows], name, self.origin), typed=False)
        errors = np.array([value in _ERRORS for value in column.values], dtype=bool)
        if not errors.any():
            return column
        rows = column.by_row(errors[column.held], False)
        if self.features:
            failed = rows & ~column.matches(["#N/A"])
            column.refuse(failed, doubt="that is a formula's error. Correct it, or empty the cell if it is missing")
        self.warnings += (
            f"{self.origin.place(int(rows.argmax()))}, column {name!r}: a formula's error was read as an empty cell "
            f"({rows.sum():,} like it in all). Correct the formula, or empty the cell.",
        )
        return replace(column, values=objects(None if value in _ERRORS else value for value in column.values))


def _refuse_doubtful_points(column: Column) -> None:
    """A workbook holds numbers as numbers, so text such as 85.060 may have been typed with a thousands point."""
    texts = arrow_text([value.strip() if isinstance(value, str) else "" for value in column.distinct])
    doubtful = matching(texts, r"^-?[1-9]\d{0,2}\.\d{3}$")
    if np.array_equal(doubtful, matching(texts, r"\d[.,]\d")):
        doubt = "its point is ambiguous: a decimal mark, or a thousands separator. Store the cells as numbers"
        column.refuse(column.by_row(doubtful, False), doubt=doubt)


def _with_errors_as_text(content: bytes) -> IO[bytes]:
    """The library reads an error as an empty cell, so an .xlsx file's are first marked as the text that they show."""
    stream = io.BytesIO(content)
    if not content.startswith(b"PK"):
        return stream
    with zipfile.ZipFile(stream) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    marked = io.BytesIO()
    with zipfile.ZipFile(marked, "w") as book:
        for name, part in parts.items():
            is_sheet = re.fullmatch(r"xl/worksheets/[^/]*\.xml", name)
            book.writestr(name, part.replace(b' t="e"', b' t="str"') if is_sheet else part)
    marked.seek(0)
    return marked


def _sheets(file: File, wanted: str | None) -> dict[str, list[list[Any]]]:
    try:
        from python_calamine import CalamineWorkbook
    except ImportError as cause:
        raise MissingExtra(f"Reading the workbook {file.name}", "python-calamine", "excel") from cause
    try:
        with file.open() as stream:  # By content, since the name may not end as the format expects.
            book = CalamineWorkbook.from_filelike(_with_errors_as_text(stream.read()))
        names = [name for name in book.sheet_names if wanted in (None, name)]
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as cause:  # A panic in the library is no Exception.
        raise LogError(
            f"{file.name} can't be read as a workbook ({cause}). If it is a zip archive, unpack it. "
            "Otherwise save it again, without a password."
        ) from cause
    if wanted is not None and not sheets:
        raise LogError(
            f"{file.name} has no sheet {wanted!r}.{suggestion(wanted, book.sheet_names)} "
            f"Name one of {listing(map(repr, book.sheet_names))}."
        )
    return sheets
