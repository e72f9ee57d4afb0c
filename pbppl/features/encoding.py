"""From a data frame of measurements to a matrix of standardised numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.labels import Labels
from pbppl.data.features import is_category

#: Only this many of a column's categories, the commonest, are told apart.
MOST_CATEGORIES = 30


@dataclass(frozen=True)
class Number:
    """A column of numbers. Values beyond `low` and `high` count as those, and a missing one as the mean and a flag."""

    name: str
    low: float
    high: float
    mean: float
    sd: float
    has_gaps: bool

    @classmethod
    def of(cls, name: str, values: Floats) -> "Number":
        known = values[np.isfinite(values)]
        if not len(known):
            return cls(name, 0.0, 0.0, 0.0, 1.0, True)
        low, high = _usual_range(np.sort(known))
        clipped = known.clip(low, high)
        return cls(name, low, high, float(clipped.mean()), float(clipped.std() or 1), bool(np.isnan(values).any()))

    @property
    def width(self) -> int:
        return 1 + self.has_gaps

    def encode(self, column: pd.Series) -> Floats:
        values = column.to_numpy(dtype=float)
        missing = np.isnan(values)
        standard = np.where(missing, 0, (values.clip(self.low, self.high) - self.mean) / self.sd)
        return np.column_stack([standard, missing][: self.width])

    def unusual(self, column: pd.Series) -> Bools:
        values = column.to_numpy(dtype=float)
        return (values < self.low) | (values > self.high) | (np.isnan(values) & (not self.has_gaps))


def _usual_range(ordered: Floats) -> tuple[float, float]:
    """A little beyond the central 99%, or less where a code such as 9999 fills more than the rest."""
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
    def of(cls, name: str, column: pd.Series) -> "Category":
        counts = column.value_counts()
        commonest = counts[counts > 0].index[:MOST_CATEGORIES]
        return cls(name, Labels.ordered(Labels.of(commonest)), bool(column.isna().any()))

    @property
    def width(self) -> int:
        return len(self.levels) + self.has_gaps

    def _codes(self, column: pd.Series) -> Ints:
        """Positions among the flags; −1 for none."""
        values = column.array
        gap = len(self.levels) if self.has_gaps else -1
        return np.append(self.levels.find_all(values.categories), gap)[values.codes]

    def encode(self, column: pd.Series) -> Floats:
        return self._codes(column)[:, None] == np.arange(self.width)

    def unusual(self, column: pd.Series) -> Bools:
        return self._codes(column) < 0


@dataclass(frozen=True, eq=False)
class Encoding:
    """How each of a log's C columns becomes some of D inputs."""

    columns: tuple[Any, ...]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Encoding":
        return cls(
            tuple(
                Category.of(name, column) if is_category(column) else Number.of(name, column.to_numpy(dtype=float))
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
