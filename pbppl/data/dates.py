"""Dates as people write them, as seconds since 1970."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats
from pbppl.data.numerals import Parsed

MEND = "Give their format with date_format= (--date-format), as in '%d/%m/%Y'"
#: Months that would pass for numbers: 01.2024 and 2024.01.
DOTTED_MONTH = r"^((0[1-9]|1[0-2])\.(19|20)\d\d|(19|20)\d\d\.(0[1-9]|1[0-2]))$"
#: Text that can only be a date or a month.
WRITTEN = (
    r"(?i)^\s*((mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?"
    r"((19|20)\d\d[-/.](0[1-9]|1[0-2])|\d\d?[-/](19|20)\d\d|(19|20)\d\d\W?[QW]\d\d?|Q[1-4]\W?(19|20)\d\d"
    r"|\d{4}([-/.]\d\d?){2}|(\d\d?([-/]|\. ?)){2}\d{4}|(\d\d?[-/]){2}\d\d|(\d\d\.){2}\d\d"
    r"|(\d+\w*\W*)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|t?ember|o?ber)?"
    r"\W*(\d\d?[a-z]*\W+)?(\d{4}|\d\d))($|,? +\d|T\d)"
)
#: A day and a month in either order, and then a year.
_NUMERIC = r"^(\d\d?)[-/. ]+(\d\d?)[-/. ]+(?=\d)"
#: What pandas would refuse or misread: a weekday, Jan-24, 01.2024, 2024Q1, Q1 2024, 2024-W05, and a year from 69 to 99.
_REWRITES: tuple[tuple[str, Any], ...] = (
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", ""),
    (r"^([A-Za-z]{3,9})[-'](\d\d)$", r"1 \1 \2"),
    (r"^(\d+)\.(\d+)$", r"\1-\2"),
    (r"(?i)^(q[1-4])\W*(\d{4})$", r"\2\1"),
    (r"(?i)^(\d{4})\W*q([1-4])$", lambda found: f"{found[1]}-{3 * int(found[2]) - 2:02}"),
    (r"(?i)^(\d{4})\W*w(\d\d?)$", lambda found: _monday(int(found[1]), int(found[2]))),
    (r"^(\w+[-/. ]+\w+[-/., ]+)(69|[7-9]\d)\b", r"\g<1>19\2"),
)
#: pandas would fill in a year that is left out, and would take a month past 12 for the day.
_HAS_YEAR = r"\d{4}|\w+[-/. ]+\d{4}|\w+[-/. ]+\w+[-/., ]+(?:\d{4}|\d\d(?:[\s,]|$))"
_NO_MONTH = r"(?:1[3-9]|[2-9]\d)/"


def seconds(moments: Any) -> Floats:
    """From NumPy's dates or durations, with NaN for NaT."""
    if moments.dtype.kind == "M":
        moments = moments - np.datetime64(0, "s")
    return moments / np.timedelta64(1, "s")


def to_seconds(texts: Any, date_format: str) -> Floats:
    """NaN for a text that is not in this format."""
    moments = pd.to_datetime(pd.Series(texts), format=date_format, errors="coerce", utc=True)
    return seconds(moments.dt.tz_localize(None).to_numpy())


def from_digits(numbers: Floats) -> Floats | None:
    """The dates that numbers such as 202401 or 20240131 stand for, if they all do."""
    for date_format, scale in (("%Y%m", 100), ("%Y%m%d", 10_000)):
        if len(numbers) and 1900 * scale < numbers.min() <= numbers.max() < 2200 * scale and not (numbers % 1).any():
            codes, distinct = pd.factorize(numbers)
            found = to_seconds(distinct.astype(int).astype(str), date_format)
            return None if np.isnan(found).any() else found[codes]
    return None


def parse_dates(values: list[str], title: str) -> Parsed:
    """One column has one order of day and month. Where its values leave that open and it matters, they are doubtful."""
    texts = pd.Series(values, dtype=str).str.normalize("NFKC").str.strip()
    for pattern, replacement in _REWRITES:
        texts = texts.str.replace(pattern, replacement, regex=True)
    texts = texts.where(texts.str.match(_HAS_YEAR), "")
    if not texts.str.match(_NUMERIC).any():
        return Parsed(to_seconds(texts, "mixed"))
    day_first = _in_order(texts, r"\2/\1/")
    if texts.str.match(r"\d+\. ?\d+\.").all():  # Nobody puts the month first with dots.
        return Parsed(day_first)
    month_first = _in_order(texts, r"\1/\2/")
    if np.isnan(day_first + month_first).any() or np.array_equal(day_first, month_first):
        return Parsed(min(day_first, month_first, key=lambda reading: np.isnan(reading).sum()))
    # If one reading falls on the same day of every month, the other is a few days of one month in every year.
    for reading, order in ((day_first, "day"), (month_first, "month")):
        dates = pd.to_datetime(reading, unit="s")
        if dates.day.nunique() == 1:
            warning = f"The dates in {title} are ambiguous, and were read as monthly, with the {order} first. {MEND}."
            # Within one year, both readings have the same order and the same gaps.
            return Parsed(reading, warnings=(warning,) if dates.year.nunique() > 1 else ())
    doubt = f"the dates are ambiguous: none shows whether the day or the month comes first. {MEND}"
    return Parsed(day_first, day_first != month_first, doubt)


def _in_order(texts: pd.Series, month_and_day: str) -> Floats:
    texts = texts.str.replace(_NUMERIC, month_and_day, regex=True)
    return to_seconds(texts.mask(texts.str.match(_NO_MONTH), ""), "mixed")


def _monday(year: int, week: int) -> str:
    try:
        return date.fromisocalendar(year, week, 1).isoformat()
    except ValueError:
        return ""
