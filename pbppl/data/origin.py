"""Where a log's records came from, so that a message can point at one."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from pbppl.core.arrays import Ints


@dataclass(frozen=True, eq=False)
class Origin:
    """The source of a run of consecutive records.

    Attributes:
        name: The file's path, or what else was read.
        unit: What `numbers` count: "line", "row" or "index".
        numbers: (N,) the place of each record in the source.
        identity: The same for two reads of one unchanged file; otherwise `None`.
        kept: If the rows were reduced to counts and so have no `numbers`, the values kept in each filtered column.
    """

    name: str
    unit: str
    numbers: Ints | range
    identity: str | None = None
    kept: Mapping[str, frozenset[Hashable]] | None = None

    def place(self, record: int) -> str:
        """For example "log.csv, line 12"."""
        return f"{self.name}, {self.unit} {self.numbers[record]}"

    def take(self, records: Ints) -> "Origin":
        """The origin of some of the records."""
        numbers = self.numbers
        return replace(self, numbers=records + numbers.start if isinstance(numbers, range) else numbers[records])
