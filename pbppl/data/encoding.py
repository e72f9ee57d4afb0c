"""From columns to labels, and to each record's index into them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbppl import limits
from pbppl.arrays import Ints
from pbppl.data.bulk import by_appearance
from pbppl.data.column import Column, objects
from pbppl.data.numerals import arrow_text, matching, number_in, spelled_numbers
from pbppl.errors import LogError
from pbppl.labels import Label, Labels, key, listing, plain

#: Fractions are taken for measurements from this many distinct ones if few repeat, and from this many anyway.
_MEASUREMENTS = 100, 10_000


def encode(*columns: Column) -> tuple[Labels, list[Ints]]:
    """The ordered labels that several columns share, and each column's indices into them; −1 for an empty cell.

    Untyped columns are numeric only if every value in all of them spells a number.
    """
    for column in columns:
        _refuse_continuous(column)
        limits.STATES.check(len(column.held), f"{column.title}, has", limits.COARSER)
    whole = [numbers for column in columns if (numbers := _integers(column)) is not None]
    found: Ints
    if len(whole) == len(columns):
        distinct, found = np.unique(np.concatenate(whole), return_inverse=True)
        labels = Labels(distinct.tolist())
    else:
        values = [plain(value) for column in columns for value in column.distinct]
        values = values if columns[0].typed else spelled_numbers(values, columns[0].separator) or list(map(str, values))
        labels = Labels.ordered(values)
        found = labels.find_all(values)
    each = np.split(found.astype(np.int32), np.cumsum([len(column.held) for column in columns])[:-1])
    return labels, [column.spread(indices, -1) for column, indices in zip(columns, each, strict=True)]


def encode_jointly(*groups: Sequence[Column]) -> tuple[Labels, list[Ints]]:
    """`encode` for labels that may span several columns. Such a label is a tuple, and −1 if any part is empty."""
    parts = [encode(*columns) for columns in zip(*groups, strict=True)]
    if len(parts) == 1:
        return parts[0]
    complete = np.logical_and.reduce([np.concatenate(indices) >= 0 for _, indices in parts])
    joint, table = np.zeros(complete.sum(), dtype=np.int64), np.zeros((1, 0), dtype=np.int64)
    for labels, indices in parts:
        joint, distinct = pd.factorize(joint * len(labels) + np.concatenate(indices)[complete], sort=True)
        table = np.column_stack([table[distinct // max(len(labels), 1)], distinct % max(len(labels), 1)])
    names = listing(repr(column.name) for column in groups[0])
    limits.STATES.check(len(table), f"The columns {names} of {groups[0][0].origin.name} make", limits.COARSER)
    codes = np.full(len(complete), -1, dtype=np.int32)
    codes[complete] = joint
    tuples = zip(*(labels.take(part) for (labels, _), part in zip(parts, table.T, strict=True)), strict=True)
    return Labels(tuples), np.split(codes, np.cumsum([len(group[0]) for group in groups])[:-1])


def identifiers(column: Column) -> tuple[Ints, NDArray[Any]]:
    """Codes in order of first appearance, and the distinct names. Spaces around a name don't count."""
    column.require_values()
    if column.codes is None:
        return by_appearance(column.values)
    names = _integers(column)
    if names is None:
        texts = pc.utf8_normalize(pc.utf8_trim_whitespace(arrow_text(column.distinct)), "NFC")
        if not column.typed and matching(texts, r"^-?(0|[1-9]\d*)([.,]0+)?$").all():
            texts = pc.replace_substring_regex(texts, r"[.,]0+$", "")
        names = texts.to_numpy(zero_copy_only=False)
    same = np.zeros(len(column.values), dtype=np.int64)
    same[column.held], names = pd.factorize(names)
    codes, order = by_appearance(column.codes, same)
    return codes, names[order]


def labels_like(columns: Sequence[Column], known: Labels | None = None) -> list[Label]:
    """Each record's label, or `None` if a cell is empty. Text is read as it is where `known` has it so."""
    parts = []
    for i, column in enumerate(columns):
        values = [plain(value) for value in column.distinct]
        numbers = spelled_numbers(values, column.separator)
        if known is not None:
            own = known if len(columns) == 1 else [label[i] for label in known if _spans(label, len(columns))]  # type: ignore[index]
            keys = set(map(key, own))
            pairs = zip(values, numbers or map(number_in, values), strict=True)
            values = [number if key(value) not in keys and key(number) in keys else value for value, number in pairs]
        elif not column.typed:
            values = numbers or list(map(str, values))
        parts.append(column.spread(objects(values), None))
    return list(parts[0]) if len(parts) == 1 else [None if None in row else row for row in zip(*parts, strict=True)]


def _spans(label: Label, n: int) -> bool:
    return isinstance(label, tuple) and len(label) == n


def _integers(column: Column) -> Ints | None:
    """The distinct values, if all are plain integers. Many of those are common, and this takes no loop."""
    values = column.distinct
    if values.dtype.kind == "i":
        return values.astype(np.int64)
    if not column.separator or not matching(texts := arrow_text(values), r"^(0|-?[1-9]\d{0,17})$").all():
        return None
    return texts.cast(pa.int64()).to_numpy()


def _refuse_continuous(column: Column) -> None:
    n, (few, many) = len(column.held), _MEASUREMENTS
    if n <= few or (n <= many and n <= len(column) / 2):
        return
    sample = [plain(value) for value in column.coded[0][column.held[:: n // few]]]
    sample = [part for value in sample for part in (value if isinstance(value, tuple) else [value])]
    if not column.typed:
        sample = [
            number_in(value.replace(",", ".") if column.separator else value) if isinstance(value, str) else value
            for value in sample
        ]
    if sum(isinstance(value, float) for value in sample) > few / 3:
        example = next(value for value in sample if isinstance(value, float))
        raise LogError(
            f"{column.title}, looks continuous: it has {n:,} different values in {len(column):,} rows, such as "
            f"{example!r}. States and actions must recur. Bin it first, for example with pandas.cut or pandas.qcut; "
            "or if these are bins already, number them."
        )
