"""What every source of rows offers: a header, and columns on request."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from pbppl import limits
from pbppl.data.column import Column
from pbppl.errors import LogError
from pbppl.labels import listing, suggestion

#: A header is looked for in this many rows.
SEARCHED = 200

#: Says of a column that only its reading as a "number" or as a "flag" matters, and not its text.
Hints = Mapping[str, str]
NO_HINTS: Hints = MappingProxyType({})


class Table(ABC):
    """Named columns of equal length.

    Attributes:
        roles: The columns that play each role, if the source itself says.
        skipped: How many rows were passed over, by reason.
        notes: What had to be assumed, each with its mend.
    """

    def __init__(self, name: str, header: Iterable[Any]) -> None:
        self.name, self.header = name, [str(column) for column in header]
        self.roles: Mapping[str, Sequence[str]] = {}
        self.skipped: dict[str, int] = {}
        self.notes: list[str] = []

    @abstractmethod
    def read(self, names: Sequence[str], hints: Hints = NO_HINTS) -> dict[str, Column]:
        """These columns, each named once in the header."""

    def check_length(self, rows: int) -> None:
        limits.TRANSITIONS.check(rows, f"{self.name} has at least", limits.AS_COUNTS)

    def matching(self, name: str) -> list[str]:
        """The header names equal to `name`, or failing that, equal but for case and separators."""
        exact = [column for column in self.header if column == name]
        return exact or [column for column in self.header if loose(column) == loose(name)]

    def require(self, name: Any, purpose: str, mend: str = "Correct the name.") -> str:
        """The one header name that `name` stands for."""
        found = self.matching(str(name))
        if len(found) > 1:
            raise LogError(f"{self.name} has {len(found)} columns named {name!r}. Rename all but one.")
        if not found:
            raise LogError(
                f"{self.name} has no column {name!r} {purpose}.{suggestion(str(name), self.header)} "
                f"Its columns are {listing((f'{column!r:.60}' for column in self.header), 12)}. {mend}"
            )
        return found[0]


def loose(name: str) -> str:
    """A column's name without case, spaces and the like."""
    return re.sub(r"[\s_\ufeff\u200b-]", "", unicodedata.normalize("NFKC", name).casefold())


def find_header(rows: Sequence[Sequence[Any]], expected: Collection[str]) -> tuple[tuple[int, int], int]:
    """How well the likeliest header fits, and its index: it has the most expected names, and then the most cells."""
    wanted = set(map(loose, expected))
    cells = [[name for cell in row[:2000] if (name := loose(str(cell)[:200]))] for row in rows]
    hits = [len(wanted.intersection(row)) for row in cells]
    if any(hits):
        best = max(range(len(rows)), key=lambda i: (hits[i], len(cells[i]) > 1))
    else:  # Failing that, the first row that is not much shorter than the rest.
        widest = max(map(len, cells), default=0)
        best = next((i for i, row in enumerate(cells) if len(row) > widest / 2), 0)
    return ((hits[best], len(cells[best])) if rows else (0, 0)), best
