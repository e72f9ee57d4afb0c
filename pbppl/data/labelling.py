"""From columns to labels and each row's index into them, in one spelling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbppl.core import limits
from pbppl.core.arrays import Bools, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import Label, Labels, key, listing, plain
from pbppl.data.column import Column, objects
from pbppl.data.numerals import arrow_text, matching, number_in, spelled_numbers
from pbppl.data.spelling import SPELLINGS_MEND, as_flags, folded, respelled, trimmed

#: Fractions are taken for measurements from a few distinct ones if those hardly repeat, and from many anyway.
_FEW = 100
_MANY = 10_000
_BIN = "Bin it, for example with pandas.cut; or if these are bins already, number them."


def label_indices(*columns: Column, if_continuous: str = _BIN) -> tuple[Labels, list[Ints]]:
    """The ordered labels that several columns share, and each column's indices into them; −1 for an empty cell.

    Untyped columns are numeric only if every value in all of them spells a number.
    """
    for column in columns:
        _refuse_continuous(column, if_continuous)
        limits.STATES.check(len(column.held), f"{column.title}, has", limits.COARSER)
    _refuse_other_shapes(*columns)
    return indexed(columns)


def indexed(columns: Sequence[Column]) -> tuple[Labels, list[Ints]]:
    """`label_indices`, however many labels there are."""
    found: Ints
    if all(column.values.dtype.kind == "i" for column in columns):
        distinct, found = np.unique(np.concatenate([column.distinct for column in columns]), return_inverse=True)
        labels = Labels(distinct.tolist())
    else:
        values = [plain(value) for column in columns for value in column.distinct]
        values = values if columns[0].typed else spelled_numbers(values, columns[0].separator) or list(map(str, values))
        values = list(_in_one_spelling(objects(values), columns))
        labels = Labels.ordered(values)
        found = labels.find_all(values)
    return labels, _for_each(columns, found)


def _for_each(columns: Sequence[Column], indices: Ints) -> list[Ints]:
    """From an index for each distinct value of each column, to one for each of their rows. An empty cell gets −1."""
    each = np.split(indices.astype(np.int32), np.cumsum([len(column.held) for column in columns])[:-1])
    return [column.by_row(own, -1) for column, own in zip(columns, each, strict=True)]


def state_indices(*groups: Sequence[Column], if_continuous: str) -> tuple[Labels, list[Ints]]:
    """`label_indices` for states that may span several columns. Such a label is a tuple, or −1 if a part is empty."""
    parts = [label_indices(*columns, if_continuous=if_continuous) for columns in zip(*groups, strict=True)]
    if len(parts) == 1:
        return parts[0]
    complete = np.logical_and.reduce([np.concatenate(indices) >= 0 for _, indices in parts])
    joint = np.zeros(complete.sum(), dtype=np.int64)
    table = np.zeros((1, 0), dtype=np.int64)
    for labels, indices in parts:
        joint, distinct = pd.factorize(joint * len(labels) + np.concatenate(indices)[complete], sort=True)
        table = np.column_stack([table[distinct // max(len(labels), 1)], distinct % max(len(labels), 1)])
    names = listing(repr(column.name) for column in groups[0])
    limits.STATES.check(len(table), f"The columns {names} of {groups[0][0].origin.name} make", limits.COARSER)
    codes = np.full(len(complete), -1, dtype=np.int32)
    codes[complete] = joint
    tuples = zip(*(labels.take(part) for (labels, _), part in zip(parts, table.T, strict=True)), strict=True)
    return Labels(tuples), np.split(codes, np.cumsum([len(group[0]) for group in groups])[:-1])


def _in_one_spelling(values: NDArray[Any], columns: Sequence[Column], *, ids: bool = False) -> NDArray[Any]:
    """The columns' distinct values, with those that are one label in the spelling that most rows have."""
    kinds = set(map(type, values))
    if kinds <= {bool, int, float} or kinds == {tuple}:
        return values
    values = trimmed(values)
    flags = as_flags(values)
    texts = arrow_text(values)
    codes = ids or bool(matching(texts, r"^\d+$").all())
    label = pd.factorize(folded(values, codes=codes) if flags is None else flags)[0]
    spelling = texts.dictionary_encode().indices.to_numpy()
    if label.max() == spelling.max() or columns[0].spellings == "different":
        return values
    rows = np.concatenate([np.bincount(column.coded[1])[column.held] for column in columns])
    usual = pd.Series(np.bincount(spelling, rows)[spelling]).groupby(label).idxmax().to_numpy()[label]
    if columns[0].spellings is None and flags is None:
        for column, own in zip(columns, _for_each(columns, np.arange(len(values))), strict=True):
            if (odd := (own >= 0) & (spelling != spelling[usual])[own]).any():
                other = values[usual[own[odd.argmax()]]]
                column.refuse(odd, doubt=f"other rows have {other!r}, which may be the same or not. {SPELLINGS_MEND}")
    return values[usual]


def identifiers(column: Column) -> tuple[Ints, NDArray[Any]]:
    """Codes in order of first appearance, and the distinct names."""
    column.require_values()
    if column.values.dtype.kind in "fO":
        doubt = "that id was rounded, so several may look like one. Export the ids as text"
        column.refuse(column.by_row(_are_rounded(column.distinct), False), doubt=doubt)
    if column.codes is None:
        return by_appearance(column.values)
    names = column.distinct
    if names.dtype == object:
        texts = arrow_text(names)
        if not column.typed and matching(texts, r"^\s*-?(0|[1-9]\d*)([.,]0+)?\s*$").all():
            texts = pc.replace_substring_regex(texts, r"[.,]0+\s*$", "")
        names = _in_one_spelling(texts.to_numpy(zero_copy_only=False), [column], ids=True)
    same, names = pd.factorize(names)
    table = np.zeros(len(column.values), dtype=np.int32)
    table[column.held] = same
    codes, order = by_appearance(column.codes, table)
    return codes, names[order]


def cluster_indices(columns: Sequence[Column]) -> tuple[Labels, Ints]:
    """The clusters' labels, which are tuples for several columns, and each row's index into them."""
    codes, names = zip(*map(identifiers, columns), strict=True)
    if len(columns) == 1:
        return Labels.of(names[0].tolist()), codes[0]
    distinct, cluster = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    parts = (own[indices].tolist() for own, indices in zip(names, distinct.T, strict=True))
    return Labels.of(zip(*parts, strict=True)), cluster.ravel().astype(np.int32)


def _are_rounded(ids: NDArray[Any]) -> Bools:
    """Which are floats too large to be exact, or what a spreadsheet makes of long numbers: 1.23E+11."""
    if ids.dtype.kind == "f":
        return np.abs(ids) > 2.0 ** (np.finfo(ids.dtype).nmant + 1)
    return matching(arrow_text(ids), r"^\d[.,]\d+[eE]\+\d\d$")


def by_appearance(values: NDArray[Any], table: Ints | None = None) -> tuple[Ints, NDArray[Any]]:
    """Codes from 0 in order of first appearance, and the distinct values. It is quickest where they come in runs.

    With a `table`, the values are looked up in that first.
    """
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
    codes, distinct = pd.factorize(values[starts] if table is None else table[values[starts]])
    return np.repeat(codes.astype(np.int32), np.diff(starts, append=len(values))), distinct


def labels_like(columns: Sequence[Column], known: Labels | None = None) -> list[Label]:
    """Each row's label, or `None` if a cell is empty. Text is read as it is where `known` has it so."""
    parts = []
    for i, column in enumerate(columns):
        values = [plain(value) for value in column.distinct]
        numbers = spelled_numbers(values, column.separator)
        if known is not None:
            own = known if len(columns) == 1 else [label[i] for label in known if _spans(label, len(columns))]  # type: ignore[index]
            keys = set(map(key, own))
            pairs = zip(values, numbers or map(number_in, values), strict=True)
            values = [number if key(value) not in keys and key(number) in keys else value for value, number in pairs]
            values = respelled(values, own)
        elif not column.typed:
            values = numbers or list(map(str, values))
        parts.append(column.by_row(objects(values), None))
    return list(parts[0]) if len(parts) == 1 else [None if None in row else row for row in zip(*parts, strict=True)]


def _spans(label: Label, n: int) -> bool:
    return isinstance(label, tuple) and len(label) == n


def as_features(names: str | list[str]) -> str:
    """The mend for a state that looks continuous."""
    return (
        f"If it is a measurement, use `features` in place of `state`: columns={{'features': {names!r}}}, or "
        f"--column features={names if isinstance(names, str) else ','.join(names)}. If not: {_BIN}"
    )


def _refuse_other_shapes(first: Column, *others: Column) -> None:
    """The list [3] is not the label 3, so next states of another shape than the states would all be new ones."""
    for column in others:
        widths = np.unique(first.widths())
        if len(widths) == 1 and widths[0] not in column.widths() and set(map(type, column.distinct[:99])) != {str}:
            shape = "single values" if widths[0] < 0 else f"lists of {widths[0]}"
            column.refuse(~column.is_empty(), doubt=f"{first.name!r} holds {shape}. Give both the same shape")


def _refuse_continuous(column: Column, mend: str) -> None:
    n = len(column.held)
    if n <= _FEW or (n <= _MANY and n <= len(column) / 2):
        return
    sample = [plain(value) for value in column.distinct[:: n // _FEW]]
    sample = [part for value in sample for part in (value if isinstance(value, tuple) else [value])]
    if not column.typed:
        sample = [
            number_in(value.replace(",", ".") if column.separator else value) if isinstance(value, str) else value
            for value in sample
        ]
    if sum(isinstance(value, float) for value in sample) > _FEW / 3:
        example = next(value for value in sample if isinstance(value, float))
        raise LogError(
            f"{column.title}, looks continuous: it has {n:,} different values in {len(column):,} rows, such as "
            f"{example!r}. States and actions must recur. {mend}"
        )
