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
from scipy.special import gammaln

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError, OptionError
from pbppl.core.labels import key, plain
from pbppl.data import dates
from pbppl.data.numerals import Parsed, arrow_text, matching, number_in, parse_numbers, spelled_numbers
from pbppl.data.origin import Origin
from pbppl.data.spelling import SPELLINGS_MEND, as_flags, folded, trimmed, truths

#: How programs write a missing number or flag. A dash or "none" may mean 0.
_MARKER = r"(?i)^\s*(na|#?n/a|nan|null|<na>|\\n)\s*$"
#: This many rows stay in a core's cache, and usually show every label.
_STRIDE = 1 << 16


class Times(NamedTuple):
    """(N,) numbers; whether they are dates, in seconds; and what was assumed in reading them."""

    values: Floats
    dated: bool
    warnings: tuple[str, ...] = ()


def objects(values: Iterable[Any]) -> NDArray[Any]:
    """A flat array, even of tuples."""
    return np.fromiter(values, dtype=object)


def present(codes: Ints, n: int) -> Bools:
    """(n,) which codes occur."""
    seen = np.zeros(n, dtype=bool)
    seen[codes[:_STRIDE]] = True
    if not seen.all():
        seen[codes] = True
    return seen


def look_up(table: NDArray[Any], codes: Ints, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """``table[codes]``, several times quicker for narrow codes."""
    out = np.empty(len(codes), dtype=table.dtype) if out is None else out
    for start in range(0, len(codes), _STRIDE):
        out[start : start + _STRIDE] = table.take(codes[start : start + _STRIDE])
    return out


def _filled(value: Any) -> Any:
    """A cell as a label, or `None` if it is text with nothing in it, or a list with a missing number."""
    value = plain(value)
    if isinstance(value, tuple):
        return None if any(isinstance(part, float) and np.isnan(part) for part in value) else value
    return None if isinstance(value, str) and not value.strip() else value


def match_key(value: Any) -> Hashable:
    """What a filter compares. 4, 4.0 and "4" all match each other, and so do True and "TRUE"."""
    found = key(number_in(plain(value)))
    return str(found).lower() if str(found).lower() in ("true", "false") else found


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds ``values[codes[i]]``, or ``values[i]`` without codes. `None`, NaN and NaT are empty cells.

    Attributes:
        values: Numbers, flags or dates; or, with codes, Python objects.
        typed: Whether the source has types. If not, text may spell a number.
        separator: What splits the cells of the text file that it is from, which hints at the decimal mark.
        categorical: Whether the source says that the values are categories, even if they are numbers.
        padded: Whether they are digits with leading zeros that a filter may also name as numbers: month=01 as 1.
        spellings: Whether two spellings of a label are the "same" or "different". With `None` they are refused.
    """

    name: str
    values: NDArray[Any]
    codes: Ints | None
    origin: Origin
    typed: bool = True
    separator: str = ""
    categorical: bool = False
    padded: bool = False
    spellings: str | None = "different"

    @classmethod
    def of(cls, data: Any, name: str, origin: Origin) -> "Column":
        """From a sequence, an array or a pandas column. The rows of a 2-D array are tuples."""
        dtype = getattr(data, "dtype", None)
        if isinstance(data, list | tuple):
            data = objects(map(plain, data))
        elif isinstance(dtype, pd.CategoricalDtype):
            labels = cls.of(dtype.categories.to_series(), name, origin)._cells()
            codes = pd.Categorical(data).codes.astype(np.int32) % (len(labels) + 1)
            return cls(name, objects([*map(_filled, labels), None]), codes, origin, categorical=True)
        elif getattr(dtype, "kind", "") == "m":
            data = pd.TimedeltaIndex(np.asarray(data)).to_numpy()
        elif isinstance(dtype, pd.DatetimeTZDtype):
            data = pd.DatetimeIndex(data).tz_convert(None).to_numpy()
        elif np.ma.is_masked(data):
            hidden = map(np.any, np.ma.getmaskarray(data))
            data = objects(None if hide else plain(cell) for cell, hide in zip(data.data, hidden, strict=True))
        elif not isinstance(data, pd.Series) or isinstance(data.dtype, np.dtype) or data.dtype.kind == "f":
            data = np.asarray(data)
            data = data if data.ndim == 1 and data.dtype.kind != "V" else objects(map(plain, data))
        if isinstance(data, np.ndarray) and data.dtype.kind in "biufMm":
            return cls(name, data, None, origin)
        try:
            try:
                codes, distinct = pd.factorize(data)
            except (NotImplementedError, TypeError):  # Lists and arrays can be labels, as tuples.
                codes, distinct = pd.factorize(objects(map(plain, data)))
        except (TypeError, UnicodeError) as cause:
            raise LogError(f"{origin.name}, column {name!r}: {cause}. Use numbers, text or tuples of them.") from cause
        values = list(map(_filled, distinct))
        codes = (codes % (len(values) + 1)).astype(np.int32)
        return cls(name, objects([*values, None]), codes, origin)

    def __len__(self) -> int:
        return len(self.origin.numbers)

    @property
    def title(self) -> str:
        return f"{self.origin.name}, column {self.name!r}"

    def take(self, rows: Ints, origin: Origin | None = None) -> "Column":
        """Some of the rows, in the order given. Columns of one table can share their `origin`."""
        origin = origin or self.origin.take(rows)
        if self.codes is None:
            return replace(self, values=self.values[rows], origin=origin)
        return replace(self, codes=self.codes[rows], origin=origin)

    @cached_property
    def coded(self) -> tuple[NDArray[Any], Ints]:
        """Values and codes, whether or not the column came with codes."""
        if self.codes is not None:
            return self.values, self.codes
        if self.values.dtype.kind == "i" and len(self) and self.values.min() >= 0 and self.values.max() < len(self):
            return np.arange(int(self.values.max()) + 1), self.values
        codes, distinct = pd.factorize(self.values, use_na_sentinel=False)
        return distinct, codes.astype(np.int32)

    @cached_property
    def held(self) -> Ints:
        """The indices of the `coded` values that some row holds, the empty ones aside."""
        values, codes = self.coded
        return np.flatnonzero(present(codes, len(values)) & ~pd.isna(values))

    @property
    def distinct(self) -> NDArray[Any]:
        """The `held` values."""
        return self.coded[0][self.held]

    def by_row(self, results: NDArray[Any], fill: Any) -> NDArray[Any]:
        """From a result for each `distinct` value to one for each row. Empty cells get `fill`."""
        values, codes = self.coded
        table = np.full(len(values), fill, dtype=results.dtype)
        table[self.held] = results
        unchanged = table.dtype.kind == "i" and np.array_equal(table, np.arange(len(table)))
        return codes.astype(table.dtype, copy=False) if unchanged else look_up(table, codes)

    def is_empty(self) -> Bools:
        if self.values.dtype.kind in "biu":
            return np.zeros(len(self), dtype=bool)
        missing = pd.isna(self.values)
        if self.codes is None:
            return missing
        return look_up(missing, self.codes) if missing.any() else np.zeros(len(self), dtype=bool)

    def matches(self, values: Iterable[Any]) -> Bools:
        """Which rows hold one of these values."""
        wanted = set(map(match_key, trimmed(objects(values))))
        hits = np.array([match_key(value) in wanted for value in trimmed(objects(self.distinct))], dtype=bool)
        if self.padded:
            hits |= [str(int(value)) in wanted for value in self.distinct]
        if self.separator not in ("", ",") and (numbers := spelled_numbers(list(self.distinct), self.separator)):
            hits |= [key(number) in wanted for number in numbers]
        if (flags := as_flags(self.distinct)) is not None:
            hits = np.isin(flags, truths(wanted))
        alike = pd.Index(folded(self.distinct)).isin(folded(list(wanted))) & ~hits
        if self.spellings is None:
            doubt = f"`where` spells that otherwise, so it may be the same value or another. {SPELLINGS_MEND}"
            self.refuse(self.by_row(alike, False), doubt=doubt)
        return self.by_row(hits | (alike & (self.spellings == "same")), False)

    def refuse(self, bad: Bools, needed: str = "", doubt: str = "") -> None:
        """Report the first of the bad rows, if there is one: what is `needed` there, or else the `doubt` about it."""
        if not bad.any():
            return
        row = int(np.argmax(bad))
        value = self.values[row if self.codes is None else self.codes[row]]
        found = "the value is missing (empty or NaN)" if pd.isna(value) is True else f"found {plain(value)!r:.80}"
        mend = f"but {doubt}" if doubt else f"where {needed} is needed. Correct that row"
        raise LogError(
            f"{self.origin.place(row)}, column {self.name!r}: {found}, {mend} ({bad.sum():,} like it in all)."
        )

    def require_values(self) -> None:
        """Refuse an empty cell."""
        self.refuse(self.is_empty(), "a label, even if only 'none',")

    def widths(self) -> Ints:
        """How many entries each of the `distinct` values has if it is a list, and else −1."""
        values = self.distinct
        if values.dtype != object or tuple not in set(map(type, values)):
            return np.full(len(values), -1)
        return np.array([len(value) if isinstance(value, tuple) else -1 for value in values])

    def scalars(self) -> "Column":
        """With each list of one entry as that entry, as in an array of shape (N, 1). Any other list is refused."""
        if self.values.dtype != object or not self.typed or (widths := self.widths()).max(initial=-1) < 0:
            return self
        self.refuse(self.by_row(np.abs(widths) != 1, False), "one value, and no list,")
        entries = [value[0] if isinstance(value, tuple) and value else value for value in self.values]
        return replace(self, values=objects(entries)).scalars()

    def unmarked(self) -> "Column":
        """With NA and the like as empty cells."""
        if self.values.dtype != object or not (marked := matching(arrow_text(self.values), _MARKER)).any():
            return self
        values = self.values.copy()
        values[marked] = None
        return replace(self, values=values)

    def numbers(self, *, optional: bool = False, needed: str = "a finite number") -> Floats:
        """The rows as finite numbers, with yes and no as 1 and 0. If they are `optional`, an empty cell gives NaN."""
        column = self.scalars()
        numbers = self._cells().astype(float, copy=False) if self._is_numeric else column._undoubted(column._parsed())
        if not self._is_numeric and (flags := as_flags(column.distinct, initials=True)) is not None:
            numbers = column.by_row(flags, np.nan)
        self.refuse(~np.isfinite(numbers) & ~(optional & column.is_empty()), needed)
        return numbers

    def amounts(self) -> Floats:
        """The rows as numbers, or as percentages if all but 0 have the sign. An empty cell gives NaN."""
        column = self.unmarked()
        bare = column._without_percent()
        needed = "a finite number (or an empty cell, if it is missing)"
        return bare.numbers(optional=True, needed=needed) / (1 if bare is column else 100)

    def spells_numbers(self) -> Bools:
        """Which of the `distinct` values are numbers or their text, with either decimal mark. Flags are not."""
        parsed = self._without_percent()._parsed()
        flags = np.array([isinstance(value, bool) for value in self.distinct], dtype=bool)
        return (~np.isnan(parsed.numbers) | (parsed.doubtful is not None and parsed.doubtful)) & ~flags

    def probabilities(self) -> Floats:
        """The rows as `amounts` above 0 and up to 1. An empty cell gives NaN."""
        try:
            chances = self.amounts()
            self.refuse(chances > 1, doubt="a chance is at most 1. Divide percentages by 100, and invert weights")
            self.refuse(chances <= 0, doubt="an action that was taken had a chance above 0. Export it unrounded")
        except LogError as cause:
            raise LogError(
                f"{cause} If the column is not the chance that the logged action had, leave it out with "
                '"propensity": None in `columns` (--column propensity=).'
            ) from None
        return chances

    def copies(self, other: "Column") -> bool:
        """Whether it equals the other wherever that is filled, which chance does in under one log in a million."""
        filled = np.flatnonzero(~other.is_empty())
        for rows in (filled[:100], filled[:10_000], filled):  # Most columns differ at once.
            ours = self.take(rows)._keys()
            if not np.array_equal(ours, other.take(rows)._keys()):
                return False
        ties = pd.Series(ours).value_counts().to_numpy()
        orders = gammaln(len(ours) + 1) - gammaln(ties + 1).sum()
        return bool(orders > np.log(1e6))

    def _keys(self) -> NDArray[Any]:
        return self.by_row(objects(map(match_key, self.distinct)), None)

    def times(self, date_format: str | None, *, optional: bool = False) -> Times:
        """The rows as numbers or as dates, whichever most are. If they are `optional`, a bad one gives NaN."""
        return self.scalars()._times(date_format, optional)

    def _times(self, date_format: str | None, optional: bool) -> Times:
        if self.values.dtype.kind in "Mm":
            times = Times(dates.seconds(self.values), self.values.dtype.kind == "M")
        elif date_format is not None:
            times = Times(self.by_row(self._formatted_dates(date_format), np.nan), True)
        elif self._is_numeric:
            times = Times(self._cells().astype(float, copy=False), False)
        else:
            parsed = self._parsed()
            texts = arrow_text(self._period_starts())
            months = not self.typed and matching(texts, dates.DOTTED_MONTH).all()
            dated = bool(months or np.isnan(parsed.numbers).sum() > len(texts) / 2)
            parsed = dates.parse_dates(texts.to_pylist(), self.title) if dated else parsed
            times = Times(
                self.by_row(parsed.numbers, np.nan) if optional else self._undoubted(parsed), dated, parsed.warnings
            )
        bad = ~np.isfinite(times.values)
        if optional and bad.any():
            return Times(np.where(bad, np.nan, times.values), times.dated)
        if times.dated:
            self.refuse(self.is_empty(), "a date")
            like = f"in the format {date_format!r}" if date_format else "like the others"
            self.refuse(bad, doubt=f"the dates must all be {like}. Correct that row. Or else: {dates.MEND}")
            return times
        self.refuse(bad, "a number")
        calendar = dates.from_digits(times.values)
        return times if calendar is None else Times(calendar, True)

    def flags(self) -> Bools:
        """The rows as true or false."""
        if self.values.dtype == bool:
            return self.values
        column = self.scalars()
        flags = column.by_row(truths(column.distinct), np.float32("nan"))
        self.refuse(np.isnan(flags), "true or false, yes or no, or 1 or 0")
        return flags == 1

    @property
    def _is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    def _cells(self) -> NDArray[Any]:
        return self.values if self.codes is None else self.values[self.codes]

    def _without_percent(self) -> "Column":
        if self.values.dtype != object:
            return self
        texts = arrow_text(self.distinct)
        signed = matching(texts, r"%\s*$")
        if not (signed.any() and (signed | matching(texts, r"^\s*0([.,]0*)?\s*$")).all()):
            return self
        return replace(self, values=objects(None if text is None else str(text).rstrip("% ") for text in self.values))

    def _parsed(self) -> Parsed:
        """The `distinct` values as numbers, with NaN for what is neither a number nor its text."""
        values = objects(self.distinct)
        parsed = parse_numbers(
            arrow_text([value if isinstance(value, str) else "" for value in values]), self.separator
        )
        numeric = np.array([isinstance(value, int | float) for value in values], dtype=bool)
        numbers = parsed.numbers.copy()
        numbers[numeric] = [value if abs(value) < 1e308 else np.inf for value in values[numeric]]
        return parsed._replace(numbers=numbers)

    def _period_starts(self) -> NDArray[Any]:
        """The `distinct` values, with each of pandas' periods as its first moment."""
        values = self.distinct
        return pd.PeriodIndex(values).start_time.astype(str) if pd.api.types.infer_dtype(values) == "period" else values

    def _formatted_dates(self, date_format: str) -> Floats:
        try:
            return dates.to_seconds([str(plain(value)).strip() for value in self.distinct], date_format)
        except (TypeError, ValueError) as cause:
            raise OptionError(
                f"date_format={date_format!r} can't be used ({cause}). Write it as '%d/%m/%Y'."
            ) from cause

    def _undoubted(self, parsed: Parsed) -> Floats:
        if parsed.doubtful is not None:
            self.refuse(self.by_row(parsed.doubtful, False), doubt=parsed.doubt)
        return self.by_row(parsed.numbers, np.nan)
