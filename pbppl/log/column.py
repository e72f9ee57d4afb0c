"""One dictionary-encoded column, and its reading as labels, numbers, flags or times.

Each reading converts the distinct values only, so its cost does not grow with the log.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl.arrays import Bools, Floats, Ints
from pbppl.errors import LogError
from pbppl.labels import Label, Labels, key, plain
from pbppl.log.origin import Origin

# No leading zeros: 007 is a code, not the number 7.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]{1,2})?")
_FLAGS = {"true": True, "yes": True, "1": True, "1.0": True}
_FLAGS |= {"false": False, "no": False, "0": False, "0.0": False}


def number_in(value: Any) -> Any:
    """The number that a text spells, or else the value unchanged."""
    if not (isinstance(value, str) and _NUMBER.fullmatch(value.strip())) or len(value) > 400:
        return value
    whole, _, fraction = value.strip().partition(".")
    if whole.lstrip("+-").isdigit() and not fraction.strip("0"):
        return int(whole)
    return plain(float(value))


@dataclass(frozen=True, eq=False)
class Column:
    """Record i holds ``values[codes[i]]``, and `None` stands for an empty cell.

    Attributes:
        typed: Whether the source has types. If not, every value is text that may spell a number.
    """

    name: str
    values: Sequence[Any]
    codes: Ints
    origin: Origin
    typed: bool = True

    @classmethod
    def of(cls, data: Any, name: str, origin: Origin) -> "Column":
        """Encode a sequence, an array or a pandas column. The rows of a 2-D array are tuples."""
        if isinstance(data, list | tuple):
            data = pd.Series([plain(item) for item in data], dtype=object)
        elif not isinstance(data, pd.Series):
            array = np.asarray(data)
            data = array if array.ndim == 1 else pd.Series([plain(row) for row in array], dtype=object)
        try:
            codes, distinct = pd.factorize(data)
        except TypeError as cause:
            raise LogError(f"{origin.name}, column {name!r}: {cause}. Use numbers, text or tuples of them.") from cause
        values = [None if isinstance(value, str) and not value else plain(value) for value in distinct]
        return cls(name, [*values, None], np.where(codes < 0, len(values), codes), origin)

    def take(self, records: Ints) -> "Column":
        """Some of the records, in the order given."""
        return replace(self, codes=self.codes[records], origin=self.origin.take(records))

    def blank(self, records: Bools) -> "Column":
        """The column with these records emptied."""
        return replace(self, values=[*self.values, None], codes=np.where(records, len(self.values), self.codes))

    def used(self) -> Ints:
        """The indices of the values that some record holds."""
        return np.flatnonzero(np.bincount(self.codes, minlength=len(self.values)))

    def is_empty(self) -> Bools:
        """Which records have no value."""
        return np.array([value is None for value in self.values], dtype=bool)[self.codes]

    def matches(self, wanted: Sequence[Any]) -> Bools:
        """Which records hold one of the wanted values. 4, 4.0 and "4" all match each other."""
        keys = {key(number_in(plain(value))) for value in wanted}
        hits = [value is not None and key(number_in(value)) in keys for value in self.values]
        return np.array(hits, dtype=bool)[self.codes]

    def convert(self, read: Callable[[Any], Any], expected: str, dtype: type) -> Any:
        """Apply `read` to every record, and report the first record that it fails on."""
        converted: Any = np.zeros(len(self.values), dtype=dtype)
        failed = np.zeros(len(self.values), dtype=bool)
        for i in self.used():
            try:
                if self.values[i] is None:
                    raise ValueError
                converted[i] = read(self.values[i])
            except (KeyError, OverflowError, TypeError, ValueError):
                failed[i] = True
        self._refuse(failed[self.codes], expected)
        return converted[self.codes]

    def _refuse(self, bad: Bools, expected: str) -> None:
        if bad.any():
            record = int(np.argmax(bad))
            value = self.values[self.codes[record]]
            found = "the value is missing (empty or NaN)" if value is None else f"found {value!r}"
            raise LogError(
                f"{self.origin.place(record)}, column {self.name!r}: {found}, where {expected} is needed. "
                f"Correct or remove that row ({bad.sum():,} like it in all)."
            )

    def numbers(self) -> Floats:
        """The records as finite numbers."""
        return self.convert(_finite, "a finite number", float)

    def is_dates(self) -> bool:
        """Whether a column of times holds dates rather than numbers. The first record decides."""
        first = self.values[self.codes[0]]
        return not (first is None or isinstance(number_in(first), int | float) or str(first).isdigit())

    def times(self) -> Floats:
        """The records as numbers, with dates in seconds."""
        if not self.is_dates():
            return self.numbers()
        return self.convert(_seconds, "a number, or a date written as 2024-01-31,", float)

    def flags(self) -> Bools:
        """The records as true or false."""
        return self.convert(lambda value: _FLAGS[str(value).strip().lower()], "true or false", bool)

    def require_values(self) -> None:
        """Refuse an empty cell."""
        self._refuse(self.is_empty(), "a label")


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)) or "_" in str(value):
        raise ValueError
    return number


def _seconds(value: Any) -> float:
    return pd.to_datetime(str(value), format="ISO8601", utc=True).timestamp()


def encode(*columns: Column) -> tuple[Labels, list[Ints]]:
    """The ordered labels that several columns share, and each column's indices into them.

    Untyped columns are numeric only if every value in all of them spells a number.
    """
    for column in columns:
        column.require_values()
    used = [column.used() for column in columns]
    values: list[list[Label]] = [[c.values[i] for i in u] for c, u in zip(columns, used, strict=True)]
    if not columns[0].typed:
        as_numbers = [[number_in(value) for value in group] for group in values]
        if not any(isinstance(value, str) for group in as_numbers for value in group):
            values = as_numbers
    labels = Labels.ordered(*values)
    indices: list[Ints] = []
    for column, positions, group in zip(columns, used, values, strict=True):
        lookup = np.zeros(len(column.values), dtype=np.int32)
        lookup[positions] = labels.find_all(group)
        indices.append(lookup[column.codes])
    return labels, indices


def encode_jointly(*groups: Sequence[Column]) -> tuple[Labels, list[Ints]]:
    """`encode` for labels that may span several columns. Such a label is a tuple."""
    parts = [encode(*columns) for columns in zip(*groups, strict=True)]
    if len(parts) == 1:
        return parts[0]
    stacked = np.stack([np.concatenate(indices) for _, indices in parts], axis=1)
    distinct, joint = np.unique(stacked, axis=0, return_inverse=True)
    labels = Labels(tuple(part[0][i] for part, i in zip(parts, row, strict=True)) for row in distinct)
    return labels, np.split(joint.ravel().astype(np.int32), np.cumsum([len(g[0].codes) for g in groups])[:-1])
