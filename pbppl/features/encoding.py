"""From a data frame of measurements to a matrix of standardised numbers.

A column's *flags* are the values that each get an input of 0 or 1 to themselves. `None` among them is an empty cell.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.labels import Label, Labels
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.data.features import is_category

#: Only this many of a column's categories, the commonest, are told apart.
MOST_CATEGORIES = 30
#: How codes for a missing number are mostly written: −999, 9998, 99.9.
_NINES = re.compile(r"-?9\.?9[9.]*[78]?(\.0)?")


@dataclass(frozen=True)
class Number:
    """A column of numbers. Values beyond `low` and `high` count as those.

    An empty cell, and each of the `codes` such as −999, counts as the mean and raises a flag of its own.
    """

    name: str
    low: float
    high: float
    mean: float
    sd: float
    has_gaps: bool
    codes: Sequence[float] = ()

    @classmethod
    def of(cls, name: str, values: Floats) -> "Number":
        known = values[np.isfinite(values)]
        if not len(known):
            return cls(name, 0.0, 0.0, 0.0, 1.0, True)
        codes = _codes(known)
        known = known[~np.isin(known, codes)]
        low, high = _usual_range(np.sort(known))
        clipped = known.clip(low, high)
        has_gaps = bool(np.isnan(values).any())
        return cls(name, low, high, float(clipped.mean()), float(clipped.std() or 1), has_gaps, codes)

    @property
    def flags(self) -> tuple[Label, ...]:
        return (*self.codes, None) if self.has_gaps else tuple(self.codes)

    @property
    def width(self) -> int:
        return 1 + len(self.flags)

    def raised(self, column: pd.Series) -> Ints:
        """The position of each row's flag, or −1 if it raises none."""
        return pd.Index(np.array(self.flags, dtype=float)).get_indexer(column.to_numpy(dtype=float))

    def amounts(self, column: pd.Series) -> Floats:
        """The number that each row counts as."""
        values = column.to_numpy(dtype=float)
        return np.where(np.isnan(values) | np.isin(values, self.codes), self.mean, values.clip(self.low, self.high))

    def encode(self, column: pd.Series) -> Floats:
        standard = (self.amounts(column) - self.mean) / self.sd
        return np.column_stack([standard, self.raised(column)[:, None] == np.arange(len(self.flags))])

    def unusual(self, column: pd.Series) -> Bools:
        return (self.raised(column) < 0) & ~column.between(self.low, self.high).to_numpy()


def _codes(known: Floats) -> tuple[float, ...]:
    """The values far from all the rest that are written in nines, or that fill a twentieth of the rows.

    Each distinct value counts once in what is far, so a code may fill most of the rows. A real amount that is taken
    for a code loses nothing, since its flag tells it from any other.
    """
    distinct, counts = np.unique(known, return_counts=True)
    distance = np.abs(distinct - np.quantile(distinct, 0.5, method="lower"))
    far = distance > 10 * (np.quantile(distance, 0.5, method="lower") or np.inf)
    common = max(FEWEST_SHOWN, len(known) / 20)
    candidates = zip(distinct[far].tolist(), counts[far], strict=True)
    return tuple(value for value, count in candidates if count >= common or _NINES.fullmatch(str(value)))


def _usual_range(ordered: Floats) -> tuple[float, float]:
    """A little beyond the central 99%, or less where more rows than that are wild."""
    low, high = float(ordered[0]), float(ordered[-1])
    for tail, margin in ((0.005, 0.25), (0.1, 5.0)):
        cut = min(int(np.ceil(tail * len(ordered))), (len(ordered) - 1) // 2)
        first = ordered[cut]
        last = ordered[-1 - cut]
        if last > first:
            reach = margin * (last - first)
            low = first - reach if tail < 0.1 else max(low, first - reach)
            high = last + reach if tail < 0.1 else min(high, last + reach)
    return float(low), float(high)


@dataclass(frozen=True)
class Category:
    """A column of labels, with a flag for each of its `levels` and for a gap. Any other label raises no flag."""

    name: str
    levels: Labels
    has_gaps: bool

    @classmethod
    def of(cls, name: str, column: pd.Series, most: int = MOST_CATEGORIES) -> "Category":
        counts = column.value_counts()
        commonest = counts[counts > 0].index[:most]
        return cls(name, Labels.ordered(Labels.of(commonest)), bool(column.isna().any()))

    @property
    def flags(self) -> tuple[Label, ...]:
        return (*self.levels, None) if self.has_gaps else self.levels

    @property
    def width(self) -> int:
        return len(self.flags)

    def raised(self, column: pd.Series) -> Ints:
        """The position of each row's flag, or −1 if it raises none."""
        values = column.array
        gap = len(self.levels) if self.has_gaps else -1
        return np.append(self.levels.find_all(values.categories), gap)[values.codes]

    def encode(self, column: pd.Series) -> Floats:
        return self.raised(column)[:, None] == np.arange(self.width)

    def unusual(self, column: pd.Series) -> Bools:
        return self.raised(column) < 0


@dataclass(frozen=True, eq=False)
class Encoding:
    """How each of a log's C columns becomes some of D inputs."""

    columns: tuple[Any, ...]

    @classmethod
    def of(cls, frame: pd.DataFrame, most: int = MOST_CATEGORIES) -> "Encoding":
        """It tells apart only the `most` common categories of a column."""
        return cls(
            tuple(
                Category.of(name, column, most)
                if is_category(column)
                else Number.of(name, column.to_numpy(dtype=float))
                for name, column in frame.items()
            )
        )

    @cached_property
    def owner(self) -> Ints:
        """(D,) the column of each input."""
        return np.repeat(np.arange(len(self.columns)), [column.width for column in self.columns])

    def inputs(self, frame: pd.DataFrame) -> Floats:
        """(n, D)."""
        return np.concatenate([column.encode(frame[column.name]) for column in self.columns], axis=1, dtype=np.float32)

    def unusual(self, frame: pd.DataFrame) -> Bools:
        """(n,) whether some column is out of its usual range, or holds a category or a gap that is not known."""
        return np.any([column.unusual(frame[column.name]) for column in self.columns], axis=0)
