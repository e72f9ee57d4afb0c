"""From columns to labels and each row's index into them, with warnings of labels that look like slips."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbppl.core import limits
from pbppl.core.arrays import Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import Label, Labels, key, listing, plain
from pbppl.data.column import Column, objects
from pbppl.data.numerals import arrow_text, matching, number_in, spelled_numbers
from pbppl.data.spelling import respelled

#: Fractions are taken for measurements from a few distinct ones if those hardly repeat, and from many anyway.
_FEW = 100
_MANY = 10_000
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "."}
#: What exports do to an id: spaces and unseen marks, a list of one, a decimal point, thousands separators, zeros.
_ID_SPELLINGS = (
    (r"[\pZ\pC]|^'", ""),
    (r"^\((.*),\)$", r"\1"),
    (r"^(\d+)[.,]0{1,2}$", r"\1"),
    (r"(\d)[,'](\d{3})(?:[,'](\d{3}))?", r"\1\2\3"),
    (r"^(\D*)0+(\d+)$", r"\1\2"),
)
_ROUNDED_IDS = (
    "The episode ids are rounded numbers, such as {}, so several episodes may count as one. Export them as text."
)
_BIN = "Bin it, for example with pandas.cut; or if these are bins already, number them."


def label_indices(*columns: Column, if_continuous: str = _BIN) -> tuple[Labels, list[Ints]]:
    """The ordered labels that several columns share, and each column's indices into them; −1 for an empty cell.

    Untyped columns are numeric only if every value in all of them spells a number.
    """
    for column in columns:
        _refuse_continuous(column, if_continuous)
        limits.STATES.check(len(column.held), f"{column.title}, has", limits.COARSER)
    _refuse_other_shapes(*columns)
    found: Ints
    if all(column.values.dtype.kind == "i" for column in columns):
        distinct, found = np.unique(np.concatenate([column.distinct for column in columns]), return_inverse=True)
        labels = Labels(distinct.tolist())
    else:
        values = [plain(value) for column in columns for value in column.distinct]
        values = values if columns[0].typed else spelled_numbers(values, columns[0].separator) or list(map(str, values))
        labels = Labels.ordered(values)
        found = labels.find_all(values)
    each = np.split(found.astype(np.int32), np.cumsum([len(column.held) for column in columns])[:-1])
    return labels, [column.by_row(indices, -1) for column, indices in zip(columns, each, strict=True)]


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


def identifiers(column: Column) -> tuple[Ints, NDArray[Any]]:
    """Codes in order of first appearance, and the distinct names. Spaces around a name don't count."""
    column.require_values()
    if column.codes is None:
        return by_appearance(column.values)
    names = column.distinct
    if names.dtype == object:
        texts = pc.utf8_normalize(pc.utf8_trim_whitespace(arrow_text(names)), "NFC")
        if not column.typed and matching(texts, r"^-?(0|[1-9]\d*)([.,]0+)?$").all():
            texts = pc.replace_substring_regex(texts, r"[.,]0+$", "")
        names = texts.to_numpy(zero_copy_only=False)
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


def identifier_warnings(names: NDArray[Any]) -> tuple[str, ...]:
    """Warnings of episodes' distinct `names` that may be one id in two spellings, or several ids in one."""
    if names.dtype.kind == "f" and (np.abs(names) > 2.0 ** (np.finfo(names.dtype).nmant + 1)).any():
        return (_ROUNDED_IDS.format(repr(plain(np.abs(names).max()))),)
    if names.dtype != object:
        return ()
    texts = arrow_text(names)
    if (rounded := matching(texts, r"^\d[.,]\d+[eE]\+\d\d$")).any():
        return (_ROUNDED_IDS.format(names[rounded.argmax()]),)
    folded = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    for pattern, replacement in _ID_SPELLINGS:
        if matching(folded, pattern).any():
            folded = pc.replace_substring_regex(folded, pattern, replacement)
    codes = folded.dictionary_encode().indices.to_numpy()
    if not len(repeated := np.flatnonzero(np.bincount(codes) > 1)):
        return ()
    alike = [" and ".join(map(repr, names[codes == code][:3])) for code in repeated[:3]]
    return (
        f"Some episode ids differ only in case, spacing or leading zeros, and count as different episodes, each "
        f"with its own start and end: {', '.join(alike)} ({len(repeated):,} like that in all). If they are the same, "
        "spell them alike in the log.",
    )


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


def label_warnings(labels: Labels, kind: str) -> Iterator[str]:
    """Labels of several columns are checked column by column. `kind` is a noun, such as "state"."""
    lists = () if labels.whole else (label for label in labels if isinstance(label, tuple) and len(label) == 1)
    if twice := next((label for label in lists if labels.find(label[0]) >= 0), None):
        yield f"The list {list(twice)!r} and the value {twice[0]!r} count as different {kind}s. Write them all alike."
    columns: dict[int, dict[Label, None]] = defaultdict(dict)
    for label in () if labels.whole else labels:
        for i, part in enumerate(label) if isinstance(label, tuple) else [(0, label)]:
            columns[i][part] = None
    for column in columns.values():
        if not any(isinstance(label, str) for label in column):
            continue
        groups = defaultdict(list)
        codes = all(str(label).isdecimal() for label in column)
        for label in column:
            groups[str(label).lstrip("0") if codes else _folded(label)].append(label)
        if alike := [" and ".join(map(repr, group)) for group in groups.values() if len(group) > 1]:
            yield (
                f"Some {kind} labels differ only in case, spacing, punctuation or leading zeros, and count as "
                f"different {kind}s: {listing(alike, 3)}. If they are the same, spell them alike in the log."
            )
        words = [label for label in column if isinstance(number_in(label), str)]
        if words and len(column) > len(words) + 2 and all(_is_missing(word) for word in words):
            yield (
                f"The {kind}s are numbers but for {listing(map(repr, words))}, which counts as a {kind} of its own. "
                "If it stands for a missing value, correct or remove those rows."
            )


def _is_missing(label: Label) -> bool:
    return str(label).strip().casefold() in _MISSING or str(label).startswith("#")


def _folded(label: Label) -> str:
    folded = unicodedata.normalize("NFKC", str(number_in(label))).casefold()
    return "".join(c for c in folded if c.isprintable() and not c.isspace()).removesuffix(".")
