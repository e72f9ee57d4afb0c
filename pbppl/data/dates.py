"""Dates as people write them, as seconds since 1970."""

from typing import Any

import numpy as np
import pandas as pd

from pbppl.arrays import Floats
from pbppl.data.numerals import Parsed

DAY = 86_400.0
_CLOCK = r"^(?P<day>.*?)(?:[\st,]+(?P<clock>\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?:\s*[ap]m)?))?$"
_MONTHS = (
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b",
    r"\1",
)
#: Each leaves a day's parts one space apart. "Jan-24" is a month, while "Jan 24" might be a day.
_REWRITES = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", ""),
    _MONTHS,
    (r"(?<=\d)(st|nd|rd|th)\b", ""),
    (r"^([a-z]{3})[-'](\d\d)$", r"1 \1 \2"),
    (r"^q([1-4])\W*(\d{4})$", r"\2q\1"),
    *((rf"^(\d{{4}})\W*q{quarter + 1}$", rf"\1 {3 * quarter + 1}") for quarter in range(4)),
    (r"^(\d{4})\W*w(\d\d?)$", r"\1 w \2 1"),
    (r"^(\d{4})m(\d\d?)$", r"\1 \2"),
    (r"[-/.,\s年月日]+", " "),
)
_FORMATS = (
    "%Y %m %d",
    "%Y %m",
    "%m %Y",
    "%d %b %Y",
    "%b %d %Y",
    "%d %b %y",
    "%b %Y",
    "%Y %b",
    "%Y %b %d",
    "%G w %V %u",
)


def seconds(moments: Any) -> Floats:
    """From NumPy's dates or durations, with NaN for NaT."""
    if moments.dtype.kind == "M":
        moments = moments - np.datetime64(0, "s")
    return moments / np.timedelta64(1, "s")


def from_digits(numbers: Floats) -> Floats | None:
    """The dates that numbers such as 202401 or 20240131 stand for, if they all do."""
    for form, scale in (("%Y%m", 100), ("%Y%m%d", 10_000)):
        if len(numbers) and 1900 * scale < numbers[0] < 2200 * scale and (numbers % 1 == 0).all():
            codes, distinct = pd.factorize(numbers)
            if distinct.min() > 1900 * scale and distinct.max() < 2200 * scale:
                found = _parse(pd.Series(distinct.astype(int).astype(str)), form)
                return None if np.isnan(found).any() else found[codes]
    return None


def parse_dates(values: list[str], notes: list[str], where: str) -> Parsed:
    """One column has one order of day and month. Where its values leave that open and it matters, they are doubtful."""
    texts = pd.Series(values, dtype=object).str.strip()
    found = _parse(texts.where(texts.str.match(r"\d{4}\D")), "ISO8601")
    if not np.isnan(found).any():
        return Parsed(found)
    parts = texts.str.normalize("NFKC").str.lower().str.extract(_CLOCK)
    codes, distinct = pd.factorize(parts["day"].fillna(""))
    days = pd.Series(distinct, dtype=object)
    dotted = days.str.fullmatch(r"\d+\. ?\d+\. ?\d+\.?").all()  # Nobody puts the month first with dots.
    for pattern, replacement in _REWRITES:
        days = days.str.replace(pattern, replacement, regex=True)
    days, clock = days.str.strip(), _time_of_day(parts["clock"])
    found = np.where(np.isnan(found), _first(days, _FORMATS)[codes] + clock, found)
    day_first, month_first = (
        np.where(np.isnan(found), _first(days, (f"{order} %Y", f"{order} %y"))[codes] + clock, found)
        for order in ("%d %m", "%m %d")
    )
    failures = np.isnan(day_first).sum(), np.isnan(month_first).sum()
    if dotted or any(failures):
        return Parsed(day_first if dotted or failures[0] <= failures[1] else month_first)
    return _either(day_first, month_first, notes, where)


def _either(day_first: Floats, month_first: Floats, notes: list[str], where: str) -> Parsed:
    """If one reading falls on the same day of every month, the other is a few days of one month in every year."""
    if np.array_equal(day_first, month_first):
        return Parsed(day_first)
    for reading, order in ((day_first, "day"), (month_first, "month")):
        dates = pd.to_datetime(reading, unit="s")
        if dates.day.nunique() == 1:
            if dates.year.nunique() > 1:  # Within one year, both have the same order and the same gaps.
                notes.append(
                    f"The dates in {where} are ambiguous. They were read with the {order} first, which makes them "
                    "monthly. Write them as 2024-01-31 to confirm or change that."
                )
            return Parsed(reading)
    doubt = "the dates are ambiguous: none shows whether the day or the month comes first. Write them as 2024-01-31"
    return Parsed(day_first, day_first != month_first, doubt)


def _time_of_day(clock: pd.Series) -> Floats:
    forms = [f"{hour}:%M{rest}{half}" for hour, half in (("%H", ""), ("%I", "%p")) for rest in ("", ":%S", ":%S.%f")]
    codes, distinct = pd.factorize(clock.fillna("0:00"))
    return _first(pd.Series(distinct, dtype=object).str.replace(" ", ""), tuple(forms))[codes] % DAY


def _first(texts: pd.Series, forms: tuple[str, ...]) -> Floats:
    """By the first format that fits each text."""
    found = np.full(len(texts), np.nan)
    for form in forms:
        if (left := np.isnan(found) & texts.str.contains(r"\d").to_numpy(bool)).any():
            found[left] = _parse(texts[left], form)
    return found


def _parse(texts: pd.Series, form: str) -> Floats:
    moments = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return seconds(moments.dt.tz_localize(None).to_numpy())
