"""JSON Lines: one object a line. A file that is one array of objects is read too."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from pbppl.core.errors import LogError
from pbppl.data.column import Column, objects
from pbppl.data.origin import Origin
from pbppl.data.sources.files import File
from pbppl.data.sources.table import Table


class JsonTable(Table):
    """A key that an object lacks is an empty cell. Arrow's reader would take text for dates, and mix no types."""

    def __init__(self, file: File, *, array: bool) -> None:
        super().__init__(file.name, ())
        unit = "item" if array else "line"
        #: Each key's cells, up to the last row that has it. Equal texts share one object.
        self.cells: dict[str, list[Any]] = {}
        texts: dict[str, str] = {}
        length = 0
        with file.text() as stream:
            self.check_length(sum(1 for _ in stream))
        with file.text() as stream:
            lines: Iterable[Any] = (
                self._loaded(line, number) if line.strip() else {} for number, line in enumerate(stream, 1)
            )
            rows = self._loaded(stream.read(), 1) if array else lines
            for length, row in enumerate(rows, 1):
                if not isinstance(row, dict):
                    raise self._fault(f"{unit} {length}", f"found {row!r:.60}, where an object is needed")
                for name, value in row.items():
                    cells = self.cells.setdefault(name, [])
                    cells += [None] * (length - 1 - len(cells))
                    cells.append(texts.setdefault(value, value) if isinstance(value, str) else value)
        self.check_length(length)
        self.header = list(self.cells)
        self.origin = Origin(self.name, unit, range(1, length + 1), file.identity)

    def _loaded(self, text: str, line: int) -> Any:
        try:
            return json.loads(text.rstrip())
        except json.JSONDecodeError as cause:
            place = f"line {line + cause.lineno - 1}"
            raise self._fault(place, f"not JSON at column {cause.colno} ({cause.msg})") from cause
        except (RecursionError, ValueError) as cause:
            raise self._fault(f"line {line}", f"it can't be read ({cause})") from cause

    def _fault(self, place: str, what: str) -> LogError:
        return LogError(f"{self.name}, {place}: {what}. Write one JSON object on each line.")

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        self.check_length(len(self.origin.numbers))
        columns = {}
        for name in names:
            cells = self.cells[name] + [None] * (len(self.origin.numbers) - len(self.cells[name]))
            floats = set(map(type, cells)) == {float}
            columns[name] = Column.of(np.array(cells) if floats else objects(cells), name, self.origin)
        return columns
