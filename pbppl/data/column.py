"""One column of a source, and its reading as numbers, flags or times.

Text is dictionary-encoded, and each reading converts the distinct values only.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.arrays import Bools, Floats, Ints
from pbppl.data import dates
from pbppl.data.bulk import look_up, present
from pbppl.data.numerals import Parsed, arrow_text, matching, number_in, parse_numbers, spelled_numbers
from pbppl.data.origin import Origin
from pbppl.errors import LogError
from pbppl.labels import key, plain

# Excel writes TRUE and FALSE in the user's language.
_TRUE = ("1", "1,0", "true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero", "waar")
_FALSE = ("0", "0,0", "false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "onwaar")
_FLAGS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)


class Times(NamedTuple):
    """(N,) numbers, and whether they are dates, in seconds."""

    values: Floats
    dated: bool


def objects(values: Iterable[Any]) -> NDArray[Any]:
    """A flat array, even of tuples."""
    return np.fromiter(values, dtype=object)


def match_keys(values: Iterable[Any]) -> frozenset[Hashable]:
    """What a filter compares. 4, 4.0 and "4" all match each other, and so do True and "TRUE"."""
    return frozenset(map(_match_key, values))


def _match_key(value: Any) -> Hashable:
    found = key(number_in(plain(value)))
    return str(found).lower() if str(found).lower() in ("true", "false") else found


@dataclass(frozen=True, eq=False)
class Column:
    """Record i holds ``values[codes[i]]``, or ``values[i]`` without codes. `None`, NaN and NaT are empty cells.

    Attributes:
        values: Numbers, flags or dates; or, with codes, Python objects.
        typed: Whether the source has types. If not, text may spell a number.
        separator: What splits the cells of the text file that it is from, which hints at the decimal mark.
    """

    name: str
    values: NDArray[Any]
    codes: Ints | None
    origin: Origin
    typed: bool = True
    separator: str = ""

    @classmethod
    def of(cls, data: Any, name: str, origin: Origin) -> "Column":
        """From a sequence, an array or a pandas column. The rows of a 2-D array are tuples."""
        if isinstance(data, list | tuple):
            data = objects(map(plain, data))
        elif isinstance(getattr(data, "dtype", None), pd.DatetimeTZDtype):
            data = pd.DatetimeIndex(data).tz_convert(None).to_numpy()
        elif not isinstance(data, pd.Series) or isinstance(data.dtype, np.dtype):
            data = np.asarray(data)
            data = data if data.ndim == 1 else objects(map(plain, data))
        if isinstance(data, np.ndarray) and data.dtype.kind in "biufMm":
            return cls(name, data, None, origin)
        try:
            try:
                codes, distinct = pd.factorize(data)
            except TypeError:  # Lists and arrays can be labels, as tuples.
                codes, distinct = pd.factorize(objects(map(plain, data)))
        except (TypeError, UnicodeError) as cause:
            raise LogError(f"{origin.name}, column {name!r}: {cause}. Use numbers, text or tuples of them.") from cause
        values = [None if isinstance(value, str) and not value.strip() else plain(value) for value in distinct]
        return cls(name, objects([*values, None]), np.where(codes < 0, len(values), codes).astype(np.int32), origin)

    def __len__(self) -> int:
        return len(self.origin.numbers)

    @property
    def title(self) -> str:
        return f"{self.origin.name}, column {self.name!r}"

    def take(self, records: Ints, origin: Origin | None = None) -> "Column":
        """Some of the records, in the order given. Columns of one table can share their `origin`."""
        origin = origin or self.origin.take(records)
        if self.codes is None:
            return replace(self, values=self.values[records], origin=origin)
        return replace(self, codes=self.codes[records], origin=origin)

    def blank(self, records: Bools) -> "Column":
        """The column with these records emptied."""
        values, codes = self.coded
        return replace(self, values=objects([*values, None]), codes=np.where(records, np.int32(len(values)), codes))

    @cached_property
    def coded(self) -> tuple[NDArray[Any], Ints]:
        """Values and codes, whether or not the column came with codes."""
        values = self.values
        if self.codes is not None:
            return values, self.codes
        if values.dtype.kind == "b":
            return np.array([False, True]), values.view(np.uint8)
        if values.dtype.kind == "i" and len(values) and values.min() >= 0 and (top := values.max()) < len(values):
            return np.arange(int(top) + 1), values
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        return distinct, codes

    @cached_property
    def held(self) -> Ints:
        """The indices of the `coded` values that some record holds, the empty ones aside."""
        values, codes = self.coded
        return np.flatnonzero(present(codes, len(values)) & ~pd.isna(values))

    def spread(self, results: NDArray[Any], fill: Any) -> NDArray[Any]:
        """From a result for each `held` value to one for each record. Empty cells get `fill`."""
        values, codes = self.coded
        table = np.full(len(values), fill, dtype=results.dtype)
        table[self.held] = results
        if codes.dtype == table.dtype and np.array_equal(table, np.arange(len(table))):
            return codes
        return look_up(table, codes)

    @property
    def distinct(self) -> NDArray[Any]:
        """The `held` values."""
        return self.coded[0][self.held]

    def empty_cells(self) -> Bools | None:
        """Which records have no value; `None` if all have one."""
        if self.values.dtype.kind in "biu" or not (missing := pd.isna(self.values)).any():
            return None
        missing = missing if self.codes is None else look_up(missing, self.codes)
        return missing if missing.any() else None

    def is_empty(self) -> Bools:
        missing = self.empty_cells()
        return np.zeros(len(self), dtype=bool) if missing is None else missing

    def matches(self, wanted: frozenset[Hashable]) -> Bools:
        """Which records hold a value with one of these `match_keys`."""
        values = list(self.distinct)
        hits = np.array([_match_key(value) in wanted for value in values], dtype=bool)
        if self.separator not in ("", ",") and (numbers := spelled_numbers(values, self.separator)):
            hits |= [key(number) in wanted for number in numbers]
        return self.spread(hits, False)

    def refuse(self, bad: Bools | None, expected: str, doubt: str = "") -> None:
        """Report the first of the bad records, if there is one."""
        if bad is None or not bad.any():
            return
        record = int(np.argmax(bad))
        value = self.values[record if self.codes is None else self.codes[record]]
        found = "the value is missing (empty or NaN)" if pd.isna(value) is True else f"found {plain(value)!r:.80}"
        mend = f"but {doubt}" if doubt else f"where {expected} is needed. Correct or remove that row"
        raise LogError(
            f"{self.origin.place(record)}, column {self.name!r}: {found}, {mend} ({bad.sum():,} like it in all)."
        )

    def require_values(self) -> None:
        """Refuse an empty cell."""
        self.refuse(self.empty_cells(), "a label")

    def numbers(self, *, optional: bool = False) -> Floats:
        """The records as finite numbers. If they are `optional`, an empty cell gives NaN."""
        if self.codes is None and self.values.dtype.kind in "biuf":
            numbers = self.values.astype(float, copy=False)
        else:
            numbers = self._settled(self._as_numbers())
        if not (finite := np.isfinite(numbers)).all():
            self.refuse(~finite & ~(optional & self.is_empty()), "a finite number")
        return numbers

    def _as_numbers(self) -> Parsed:
        values = self.distinct
        numeric = np.array([isinstance(value, int | float | np.number) for value in objects(values)], dtype=bool)
        numeric &= values.dtype.kind not in "Mm"
        parsed = parse_numbers(arrow_text(objects(values[~numeric])), self.separator)
        numbers, doubtful = np.zeros(len(values)), np.zeros(len(values), dtype=bool)
        numbers[numeric] = [value if abs(value) < 1e308 else np.inf for value in objects(values[numeric])]
        numbers[~numeric] = parsed.numbers
        doubtful[~numeric] = False if parsed.doubtful is None else parsed.doubtful
        return Parsed(numbers, doubtful, parsed.doubt)

    def _settled(self, parsed: Parsed) -> Floats:
        if parsed.doubtful is not None and parsed.doubtful.any():
            self.refuse(self.spread(parsed.doubtful, False), "", parsed.doubt)
        return self.spread(parsed.numbers, np.nan)

    def times(self, notes: list[str], *, optional: bool = False) -> Times:
        """The records as numbers or as dates, whichever most are. If they are `optional`, a bad one gives NaN."""
        kind = self.values.dtype.kind
        if self.codes is None:
            times = Times(
                dates.seconds(self.values) if kind in "Mm" else self.values.astype(float, copy=False), kind == "M"
            )
        else:
            parsed, texts = self._as_numbers(), arrow_text(self.distinct)
            months = matching(texts, r"^((0[1-9]|1[0-2])\.(19|20)\d\d|(19|20)\d\d\.(0[1-9]|1[0-2]))$").all()
            dated = bool(np.isnan(parsed.numbers).sum() > len(texts) / 2 or (months and not self.typed))
            parsed = dates.parse_dates(texts.to_pylist(), notes, self.title) if dated and len(texts) else parsed
            times = Times(self._settled(parsed), dated)
        if not (finite := np.isfinite(times.values)).all():
            if optional:
                return Times(np.where(finite, times.values, np.nan), times.dated)
            self.refuse(~finite, "a date like the others, or written as 2024-01-31," if times.dated else "a number")
        calendar = None if times.dated else dates.from_digits(times.values)
        return times if calendar is None else Times(calendar, True)

    def flags(self) -> Bools:
        """The records as true or false."""
        if self.codes is None and self.values.dtype.kind == "b":
            return self.values
        spellings = (str(number_in(plain(value))).strip().casefold() for value in self.distinct)
        flags = self.spread(np.array([_FLAGS.get(spelling, 2) for spelling in spellings], dtype=np.uint8), 2)
        if flags.max(initial=0) > 1:
            self.refuse(flags > 1, "true or false, yes or no, or 1 or 0")
        return flags.astype(bool)
