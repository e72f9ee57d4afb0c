"""What every source of rows offers: a header, and columns on request."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pbppl.core import limits
from pbppl.core.errors import LogError
from pbppl.core.labels import listing, suggestion
from pbppl.data.column import Column

#: A header is looked for in this many rows.
SEARCHED = 200
#: `Table.parts` have about this many cells.
PART_CELLS = 1 << 21


class Table(ABC):
    """Named columns of equal length.

    Attributes:
        roles: The columns that play each role, if the source itself says.
        next_of: The columns of the state, each with that of its next value, if the source itself says.
        groups: Names that stand for one or several columns of a state or of features.
        features: How many of the columns to be read are features.
        fitted, paired: Whether the rows are a log of features; and whether each finds its next state in another.
        skipped: How many rows were passed over, by reason.
        warnings: What had to be assumed, each with its mend.
        followed: Whether it is one of a source's `parts`, and not the last.
    """

    def __init__(self, name: str, header: Iterable[Any]) -> None:
        self.name = name
        self.header = [str(column) for column in header]
        self.roles: Mapping[str, Sequence[str]] = {}
        self.next_of: Mapping[str, str] = {}
        self.groups: dict[str, list[str]] = {}
        self.features = 0
        self.fitted = False
        self.paired = False
        self.skipped: dict[str, int] = {}
        self.warnings: tuple[str, ...] = ()
        self.followed = False

    @abstractmethod
    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        """These columns, each named once in the header. Of the `numeric` ones, the spelling does not matter."""

    def parts(self) -> Iterator["Table"]:
        """Runs of its rows, each of which fits in memory."""
        parts = self._parts()
        part = next(parts, self)
        for following in parts:
            part.followed = True
            yield part
            part = following
        yield part

    def _parts(self) -> Iterator["Table"]:
        """None, if it is best read whole."""
        return iter(())

    def check_length(self, rows: int) -> None:
        """Refuse a number of rows that is too large for what they are read for."""
        if self.fitted:
            limits.check_features(rows, self.features, self.name)
        limits.FEATURE_CELLS.check(rows * self.features, f"The features of {self.name} have", "Read fewer rows.")
        weight = limits.PAIRING if self.paired else 1
        limits.TRANSITIONS.check(rows, f"{self.name} has at least", limits.AS_COUNTS, weight)

    def spelled_out(self, names: Iterable[str]) -> tuple[str, ...]:
        """With the columns of each group in place of its name."""
        return tuple(part for name in names for part in self.groups.get(name, [name]))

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


class Header(NamedTuple):
    """A header's index among the rows, and how well it fits: its numbers of expected names and of cells."""

    row: int
    fit: tuple[int, int]


def find_header(rows: Sequence[Sequence[Any]], expected: Collection[str]) -> Header:
    """The row with the most expected names."""
    wanted = set(map(loose, expected))
    cells = [[name for cell in row[:2000] if (name := loose(str(cell)[:200]))] for row in rows]
    hits = [len(wanted.intersection(row)) for row in cells]
    if any(hits):
        best = max(range(len(rows)), key=lambda i: (hits[i], len(cells[i]) > 1))
    else:  # Failing that, the first row that is not much shorter than the rest.
        widest = max(map(len, cells), default=0)
        best = next((i for i, row in enumerate(cells) if len(row) > widest / 2), 0)
    return Header(best, (hits[best], len(cells[best])) if rows else (0, 0))
