"""Features: a data frame with one row an observation, whose columns are numbers or categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pbppl.core import limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import Label, Labels, listing
from pbppl.data import dates
from pbppl.data.column import Column, objects
from pbppl.data.labelling import indexed, labels_like
from pbppl.data.numerals import arrow_text, matching
from pbppl.data.sources import open_table
from pbppl.data.spelling import folded, united

_CATEGORIES = "If these are categories, list the column under `categories` too (--column categories=NAME)"
_DATED = "a date or a duration is no feature. Give a number in its place, such as an age in days"
_LISTED = "a list is no feature. Give each of its entries a column"
_SIGNS = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD"
#: A unit follows a number with a space, or is a usual one. So 1st, 2B and 4G are no amounts.
_UNITS = r" \S*\pL\S*|[kKMghms]|[kmcµ][gmlLs]|lbs?|oz|min|hrs?|yrs?|k?Wh?|[KMGT]B| ?(%|°\w?|\p{Sc})"
_AMOUNT = rf"^[-+(]?(({_SIGNS}) ?-?\d[\d.,' ]*\w?|\d[\d.,' ]*({_UNITS}))\)?$"
#: Text that would pass for categories: its pattern, from how many different values it is doubted, and why.
_LOOKALIKES = (
    (dates.WRITTEN, 1, _DATED),
    (r"^\d\d?:\d\d", 20, "a time of day is no feature. Give a number in its place, such as the hour"),
    (_AMOUNT, 3, "that looks like an amount. Give the numbers alone, all in one unit"),
    (r"^\[[^\]]*\]$", 20, _LISTED),
)
_DIGITS = (r"^[1-9]\d*$", 20, "that is a number stored as text. Convert the column with pandas.to_numeric")


def read_features(source: Any, like: pd.DataFrame) -> pd.DataFrame:
    """The columns of `like`, each of the same kind, with a row for each of the source's, and a data frame's index.

    The categories of `like` keep their codes, and new ones follow them.
    """
    table = open_table(source, list(like.columns))
    names = {name: table.require(name, "for features", "Give each column that the log had.") for name in like.columns}
    table.features = len(names)
    read = table.read(list(names.values()), [names[name] for name in names if not is_category(like[name])])
    columns: dict[str, Any] = {}
    for name, own in names.items():
        column = read[own]
        columns[name] = _categories_like(column, like[name]) if is_category(like[name]) else _numbers(column)
    return pd.DataFrame(columns, index=source.index if isinstance(source, pd.DataFrame) else None)


def observations(names: Sequence[str], *groups: Sequence[Column], adjusting: bool = False) -> pd.DataFrame:
    """The rows of each group of columns, one group below another, under these names.

    Columns that are only for `adjusting` may be codes, with many more categories.
    """
    most = limits.LEVELS if adjusting else limits.CATEGORIES
    features: dict[str, Any] = {}
    for name, *columns in zip(names, *groups, strict=True):
        if _are_numbers(columns):
            features[name] = np.concatenate([_numbers(column) for column in columns])
            continue
        for column in columns:
            _refuse_lookalikes(column, _LOOKALIKES if adjusting else (*_LOOKALIKES, _DIGITS))
        mend = "If it is an id, name it as `episode`, `cluster` or `adjust`. If it is an amount, remove its units."
        most.check(max(len(column.held) for column in columns), f"{columns[0].title}, has", mend)
        features[name] = _categories(columns)
    return pd.DataFrame(features)


def is_category(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def values_of(column: pd.Series) -> Floats:
    """The numbers, or the categories' codes, with NaN where missing."""
    return np.where(column.isna(), np.nan, column.cat.codes) if is_category(column) else column.to_numpy()


def equal_rows(features: pd.DataFrame, these: Ints, those: Ints) -> Bools:
    """Which of these rows equal those. Two missing values are equal."""
    equal = np.ones(len(these), dtype=bool)
    for name in features:
        values = values_of(features[name])
        ours = values[these]
        theirs = values[those]
        equal &= (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return equal


def rows_of(features: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    """Some rows, numbered from 0, with only the categories that they hold. Row −1 is all missing."""
    taken = features.reindex(rows).reset_index(drop=True)
    for name in taken.select_dtypes("category"):
        taken[name] = taken[name].cat.remove_unused_categories()
    return taken


def stacked(
    frames: Sequence[pd.DataFrame], most: limits.Limit = limits.CATEGORIES, *, exact: bool = True
) -> pd.DataFrame:
    """Frames of the same columns, one below another, with their categories united."""
    features: dict[str, Any] = {}
    for name in frames[0]:
        columns = [frame[name] for frame in frames]
        categories = [Labels.of(column.cat.categories) if is_category(column) else Labels() for column in columns]
        labels, moved = united(categories, exact=exact)
        most.check(len(labels), f"Together, the logs' column {name!r} has", "Merge rare categories.")
        if not labels:
            features[name] = np.concatenate([values_of(column) for column in columns])
            continue
        codes = []
        for column, own in zip(columns, moved, strict=True):
            if not len(own) and column.notna().any():
                raise LogError(
                    f"The feature {name!r} holds numbers in one log, and categories in the other: "
                    f"{listing(map(repr, labels))}. Give it the same kind in both."
                )
            codes.append(np.append(own, -1)[column.astype("category").cat.codes])
        features[name] = _categorical(np.concatenate(codes), labels)
    return pd.DataFrame(features)


def _refuse_lookalikes(column: Column, lookalikes: Sequence[tuple[str, int, str]]) -> None:
    """Refuse dates, amounts and lists that would become categories, unless the user says that they are."""
    if column.categorical:
        return
    column.refuse(column.by_row(column.widths() >= 0, False), doubt=_LISTED)
    column = column.unmarked()
    texts = pc.utf8_trim_whitespace(pc.utf8_normalize(arrow_text(column.distinct), "NFKC"))
    for pattern, least, doubt in lookalikes:
        found = matching(texts, pattern)
        if found.sum() >= least and found.mean() > 0.5:
            column.refuse(column.by_row(found, False), doubt=f"{doubt}. {_CATEGORIES}")


def _numbers(column: Column) -> Floats:
    if column.values.dtype.kind in "Mm":
        column.refuse(~column.is_empty(), doubt=_DATED)
    return column.amounts()


def _are_numbers(columns: Sequence[Column]) -> bool:
    """They are if most rows or most different values are. Where there are types, whole numbers as text are codes."""
    if any(column.categorical or column.values.dtype == bool for column in columns):
        return False
    column = next((column for column in columns if not column.is_empty().all()), None)
    if column is None or column.values.dtype != object:
        return True
    column = column.unmarked()
    numeric = column.spells_numbers()
    if numeric.all():
        codes = (isinstance(value, str) and value.strip().isdigit() for value in column.distinct)
        return not (column.typed and len(numeric) and all(codes))
    return bool(numeric.mean() > 0.5 or column.by_row(numeric, False).sum() > (~column.is_empty()).sum() / 2)


def _categories(columns: Sequence[Column]) -> pd.Categorical:
    """Text that is all true or false is `True` and `False`, and there NA is missing."""
    unmarked = [column.unmarked() for column in columns]
    if not all(set(folded(column.distinct)) <= {"true", "false"} for column in unmarked):
        labels, codes = indexed(columns)
        return _categorical(np.concatenate(codes), labels)
    flags = np.concatenate([column.by_row(1 * (folded(column.distinct) == "true"), -1) for column in unmarked])
    return _categorical(flags, [False, True]).remove_unused_categories()


def _categories_like(column: Column, like: pd.Series) -> pd.Categorical:
    """A value is the known category that it spells. New ones follow the known."""
    known = Labels.of(like.cat.categories)
    column = column.unmarked() if set(map(type, known)) <= {bool, int, float} else column
    codes, values = pd.factorize(objects(labels_like([column], known)))
    labels = Labels([*known, *Labels.ordered(value for value in values if known.find(value) < 0)])
    return _categorical(np.append(labels.find_all(values), -1)[codes], labels)


def _categorical(codes: Ints, labels: Sequence[Label]) -> pd.Categorical:
    """To pandas, True and 1 are one category."""
    same, distinct = pd.factorize(objects(labels))
    return pd.Categorical.from_codes(np.append(same, -1)[codes], pd.Index(distinct.tolist(), tupleize_cols=False))
