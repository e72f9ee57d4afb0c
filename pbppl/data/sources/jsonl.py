"""JSON Lines: one object a line. A file that is one array of objects is read too."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pbppl.data.column import Column
from pbppl.data.origin import Origin
from pbppl.data.sources.files import File
from pbppl.data.sources.table import NO_HINTS, Hints, Table
from pbppl.errors import LogError


class JsonTable(Table):
    """A key that an object lacks is an empty cell. Arrow's reader would take text for dates, and mix no types."""

    def __init__(self, file: File, *, array: bool) -> None:
        super().__init__(file.name, ())
        self.file, self.notes = file, file.notes
        self.unit = "item" if array else "line"
        #: Each key's cells, up to the last row that has it. Equal texts share one object.
        self.cells: dict[str, list[Any]] = {}
        self.length, texts = 0, dict[str, str]()
        for row in self._items() if array else self._lines():
            if not isinstance(row, dict):
                raise self._fault(self.length + 1, f"found {row!r:.60}, where an object of named values is needed")
            for name, value in row.items():
                cells = self.cells.setdefault(name, [])
                if len(cells) < self.length:
                    cells += [None] * (self.length - len(cells))
                cells.append(texts.setdefault(value, value) if isinstance(value, str) else value)
            self.length += 1
        self.header = list(self.cells)

    def _lines(self) -> Iterator[Any]:
        lines = 0
        for block in self.file.blocks():
            self.check_length(lines := lines + block.count(b"\n"))
        for block in self.file.blocks():
            for line in block.splitlines():
                yield self._loaded(line, self.length + 1) if line.strip() else {}

    def _items(self) -> Iterator[Any]:
        items = self._loaded(b"".join(self.file.blocks()), 1)
        self.check_length(len(items))
        return iter(items)

    def _loaded(self, content: bytes, line: int) -> Any:
        try:
            return json.loads(content.decode())
        except json.JSONDecodeError as cause:
            self.unit = "line"
            raise self._fault(line + cause.lineno - 1, f"not JSON at column {cause.colno} ({cause.msg})") from cause
        except (RecursionError, ValueError) as cause:
            raise self._fault(line, f"it can't be read ({cause})") from cause

    def _fault(self, number: int, what: str) -> LogError:
        return LogError(f"{self.name}, {self.unit} {number}: {what}. Write one JSON object on each line.")

    def read(self, names: Sequence[str], hints: Hints = NO_HINTS) -> dict[str, Column]:
        origin, columns = Origin(self.name, self.unit, range(1, self.length + 1), self.file.identity), {}
        for name in names:
            cells = self.cells[name] + [None] * (self.length - len(self.cells[name]))
            floats = hints.get(name) == "number" and set(map(type, cells)) == {float}
            columns[name] = Column.of(np.array(cells) if floats else np.fromiter(cells, object), name, origin)
        return columns
