"""Features: a data frame with one row an observation, whose columns are numbers or categories."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import Label, Labels, key, listing, plain
from pbppl.data.column import Column, match_key, objects
from pbppl.data.labelling import label_warnings
from pbppl.data.numerals import arrow_text, matching
from pbppl.data.sources import open_table
from pbppl.data.spelling import respelled

_DATE = r"^\s*(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}(\d{4}|\d\d))($|[ T])"
_FLAGS: dict[Hashable, Label] = {"true": True, "false": False}
#: More categories than this, none of which recurs, are names.
_FEW = 20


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
        _refuse_structure(read[own])
        known = Labels.of(like[name].cat.categories) if is_category(like[name]) else None
        columns[name] = _numbers(read[own]) if known is None else _categories([read[own]], known)
    return pd.DataFrame(columns, index=source.index if isinstance(source, pd.DataFrame) else None)


def observations(
    names: Sequence[str], *groups: Sequence[Column], most: limits.Limit = limits.CATEGORIES
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The rows of each group of columns, one group below another, under these names; and what was assumed."""
    features: dict[str, Any] = {}
    warnings: list[str] = []
    for name, *columns in zip(names, *groups, strict=True):
        for column in columns:
            _refuse_structure(column)
        first = columns[0]
        if _are_numbers(columns):
            features[name] = np.concatenate([_numbers(column) for column in columns])
            continue
        mend = "If it is an id, name it as `episode`, `cluster` or `adjust`. If it is an amount, remove its units."
        most.check(max(len(column.held) for column in columns), f"{first.title}, has", mend)
        features[name] = _categories(columns, Labels())
        warnings += _doubts(first)
    return pd.DataFrame(features), tuple(warnings)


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


def stacked(frames: Sequence[pd.DataFrame], most: limits.Limit = limits.CATEGORIES) -> pd.DataFrame:
    """Frames of the same columns, one below another, with their categories united."""
    features: dict[str, Any] = {}
    for name in frames[0]:
        columns = [frame[name] for frame in frames]
        categories = [Labels.of(column.cat.categories) if is_category(column) else Labels() for column in columns]
        united = Labels.ordered(*categories)
        most.check(len(united), f"Together, the logs' column {name!r} has", "Merge rare categories.")
        if not united:
            features[name] = np.concatenate([values_of(column) for column in columns])
            continue
        codes = []
        for column, own in zip(columns, categories, strict=True):
            if not own and column.notna().any():
                raise LogError(
                    f"The feature {name!r} holds numbers in one log, and categories in the other: "
                    f"{listing(map(repr, united))}. Give it the same kind in both."
                )
            codes.append(np.append(united.find_all(own), -1)[column.astype("category").cat.codes])
        features[name] = _categorical(np.concatenate(codes), united)
    return pd.DataFrame(features)


def category_warnings(features: pd.DataFrame) -> Iterator[str]:
    """Categories that look like slips."""
    for name in features.select_dtypes("category"):
        yield from label_warnings(Labels.of(features[name].cat.categories), f"{name!r} value")


def _refuse_structure(column: Column) -> None:
    """Dates and lists are neither numbers nor categories."""
    dated = "a date or a duration is no feature. Give a number in its place, such as an age in days"
    if column.values.dtype.kind in "Mm":
        column.refuse(~column.is_empty(), doubt=dated)
    if column.values.dtype != object or column.categorical:
        return
    listed = np.array([isinstance(value, tuple) for value in column.distinct], dtype=bool)
    texts = arrow_text(column.distinct)
    listed |= matching(texts, r"^\[[^\]]*\]$") & (len(texts) > _FEW)
    column.refuse(column.by_row(listed, False), doubt="a list is no feature. Give each of its entries a column")
    column.refuse(column.by_row(matching(texts, _DATE) & matching(texts, _DATE).all(), False), doubt=dated)


def _numbers(column: Column) -> Floats:
    needed = "a finite number (or an empty cell, if it is missing)"
    return column.amounts(needed)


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


def _categories(columns: Sequence[Column], known: Labels) -> pd.Categorical:
    """A value is a `known` category that it prints as, or failing that, one that it spells in another way."""
    spellings = {match_key(label): label for label in known}
    unmarked = [column.unmarked() for column in columns]
    words = {match_key(value) for value in known or chain(*(column.distinct for column in unmarked))}
    if words and words <= _FLAGS.keys():
        columns = unmarked
        spellings = {**_FLAGS, "1": True, "0": False}
    values = [plain(value) for column in columns for value in column.distinct]
    printed = {key(label): label for label in known}
    values = respelled([printed.get(key(value), spellings.get(match_key(value), value)) for value in values], known)
    labels = Labels([*known, *(label for label in Labels.ordered(values) if key(label) not in printed)])
    each = np.split(labels.find_all(values), np.cumsum([len(column.held) for column in columns])[:-1])
    codes = [column.by_row(indices, -1) for column, indices in zip(columns, each, strict=True)]
    return _categorical(np.concatenate(codes), labels)


def _categorical(codes: Ints, labels: Sequence[Label]) -> pd.Categorical:
    """To pandas, True and 1 are one category."""
    same, distinct = pd.factorize(objects(labels))
    return pd.Categorical.from_codes(np.append(same, -1)[codes], pd.Index(distinct.tolist(), tupleize_cols=False))


def _doubts(column: Column) -> Iterator[str]:
    """Why a column that is read as categories may not be meant so."""
    if column.categorical or column.values.dtype != object or not len(column.held):
        return
    if column.spells_numbers().all():
        yield (
            f"{column.title}, holds numbers as text, which count as categories. Convert them with pandas.to_numeric, "
            "or confirm with astype('category')."
        )
    elif _FEW < len(column.held) == len(column):
        yield f"{column.title}, differs in every row, as an id does, so nothing can be learned from it. Leave it out."
