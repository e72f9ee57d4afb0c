"""Where a log's records came from, so that a message can point at one."""

from dataclasses import dataclass

from pbppl.arrays import Ints


@dataclass(frozen=True, eq=False)
class Origin:
    """The source of a run of consecutive records.

    Attributes:
        name: The file's path, or what else was read.
        unit: What `numbers` count: "line", "row" or "index".
        numbers: (N,) the place of each record in the source.
        identity: The same for two reads of one unchanged file; otherwise `None`.
    """

    name: str
    unit: str
    numbers: Ints
    identity: str | None = None

    def place(self, record: int) -> str:
        """For example "log.csv, line 12"."""
        return f"{self.name}, {self.unit} {self.numbers[record]}"

    def take(self, records: Ints) -> "Origin":
        """The origin of some of the records."""
        return Origin(self.name, self.unit, self.numbers[records], self.identity)
