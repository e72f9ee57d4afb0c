"""The names of states and actions.

Two labels are the same when they print the same, so the 3 of a task, the 3.0 of a data frame and
the "3" of a CSV file are one state, while "007" and 7 are two.
"""

import datetime
import decimal
import difflib
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from pbppl.core.arrays import Ints

Label: TypeAlias = Hashable
_FLAGS: dict[Hashable, bool] = {"1": True, "true": True, "0": False, "false": False}
#: The apostrophe that keeps a spreadsheet from running text as a formula is no part of a label.
_GUARD = re.compile(r"^'+(?=[-=+@\t\r'])")


def plain(label: Any) -> Label:
    """A label as a built-in Python value: NumPy scalars unwrapped, 3.0 as 3, lists as tuples, dates as ISO text.

    Bytes that spell UTF-8 are that text, since files don't agree on which they hold.
    """
    if type(label) is int:
        return label
    if isinstance(label, bytes):
        try:
            label = label.decode()
        except UnicodeDecodeError:
            return bytes(label)
    if isinstance(label, str):  # macOS writes é as two characters, which print as one.
        return unicodedata.normalize("NFC", _GUARD.sub("", str(label)))
    if isinstance(label, np.datetime64):
        label = label.astype("datetime64[us]").item()
    if isinstance(label, datetime.datetime) and label.tzinfo:
        label = label.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return _duration(label)
    if isinstance(label, datetime.date):
        return str(label).removesuffix(" 00:00:00")
    if isinstance(label, np.floating | decimal.Decimal):
        label = int(label) if _is_whole(label) else float(str(label))  # a float32 0.1 is the label 0.1
    elif isinstance(label, np.generic) or hasattr(label, "__array__"):
        label = np.asarray(label).tolist()
    if isinstance(label, tuple | list):
        return tuple(plain(part) for part in label)
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _duration(length: Any) -> str:
    """In the largest unit that it is a whole number of, so that its type's own unit does not show."""
    exact = np.timedelta64(length)
    units = (exact.astype(f"timedelta64[{unit}]") for unit in ("D", "s", "ms", "us"))
    return str(next((rounded for rounded in units if rounded == exact), exact))


def _is_whole(number: Any) -> bool:
    return math.isfinite(number) and number == int(number)


def text(label: Label) -> str:
    """A label as it is printed and written to files."""
    return f"({', '.join(map(text, label))})" if isinstance(label, tuple) else str(label)


def key(label: Label) -> Hashable:
    """What decides whether two plain labels are the same."""
    return tuple(map(key, label)) if isinstance(label, tuple) else str(label)


def _flag(label: Label) -> bool | None:
    return _FLAGS.get(str(label).lower())


def _rank(label: Label) -> tuple[Any, ...]:
    if isinstance(label, tuple):
        return 2, tuple(map(_rank, label))
    if isinstance(label, int | float):
        return 0, label
    return 1, str(label).casefold(), str(label)


def listing(items: Iterable[str], most: int = 6) -> str:
    """The first few items, comma-separated, and how many are left out."""
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def plural(n: int, noun: str) -> str:
    """For example "1 row" or "1,200 rows"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def percent(share: float) -> str:
    """A share in whole percent, which never rounds to none or to all."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 - 1e-9 else f"{share:.0%}"


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence offering the known names nearest to `name`, or nothing if none is near."""
    folded = {candidate.strip().casefold(): candidate for candidate in known[:10_000]}
    near = difflib.get_close_matches(name.strip().casefold(), folded, n=3, cutoff=0.75)
    return f" Did you mean {' or '.join(repr(folded[candidate]) for candidate in near)}?" if near else ""


class Labels(tuple[Label, ...]):
    """A tuple of plain labels that can find a label's index."""

    @classmethod
    def of(cls, labels: Iterable[Any]) -> "Labels":
        """The labels in the order given."""
        if isinstance(labels, cls):
            return labels
        return cls(labels) if isinstance(labels, range) else cls(map(plain, labels))

    @classmethod
    def ordered(cls, *groups: Iterable[Label]) -> "Labels":
        """The distinct labels of all groups: numbers by value, then text alphabetically."""
        if groups and all(isinstance(group, cls) and group.whole for group in groups):
            return cls(sorted(set().union(*groups)))  # type: ignore[type-var]
        distinct: dict[Hashable, Label] = {}
        for group in groups:
            for label in group:
                distinct.setdefault(key(label), label)
        if all(_flag(label) is not None for label in distinct.values()):  # The first spelling of each stands.
            distinct = {_flag(label): label for label in reversed(distinct.values())}
        return cls(sorted(distinct.values(), key=_rank))

    @cached_property
    def whole(self) -> bool:
        """Whether all are integers, which compare as they print."""
        return set(map(type, self)) <= {int}

    @cached_property
    def _indices(self) -> dict[Hashable, int]:
        return {key(label): i for i, label in enumerate(self)}

    @cached_property
    def _printed(self) -> dict[str, int]:
        """Labels of several columns, by the text that a file would hold for them."""
        return {text(label): i for i, label in enumerate(self) if isinstance(label, tuple)}

    def find(self, label: Any) -> int:
        """The index of a label, or −1. Among just two, True and False are also 1 and 0."""
        if type(label) is int and 0 <= label < len(self) and type(self[label]) is int and self[label] == label:
            return label  # Numbered labels need no table, which is slow to build for many.
        index = self._indices.get(key(plain(label)), -1)
        if index < 0 and len(self) <= 2 and (flag := _flag(plain(label))) is not None:
            return next((i for i, own in enumerate(self) if _flag(own) is flag), -1)
        return self._printed.get(label, -1) if index < 0 and isinstance(label, str) else index

    def find_all(self, labels: Iterable[Any]) -> Ints:
        """The index of each label, or −1."""
        if isinstance(labels, Labels) and self.whole and labels.whole:
            if labels == self:
                return np.arange(len(self))
            indices = dict(zip(self, range(len(self)), strict=True))
            return np.array([indices.get(label, -1) for label in labels], dtype=np.int64)
        return np.array([self.find(label) for label in labels], dtype=np.int64)

    def repeated(self) -> list[Label]:
        """The labels that occur again later."""
        if self.whole and len(set(self)) == len(self):
            return []
        return [label for i, label in enumerate(self) if self._indices[key(label)] != i]

    def unknown(self, label: Any, kind: str) -> str:
        """Say that `label` is not one of these. `kind` is "state" or "action"."""
        label = plain(label)
        hint = suggestion(label, [text(known) for known in self]) if isinstance(label, str) else ""
        return f"unknown {kind} {label!r}. The task's {kind}s are {listing(map(repr, self))}.{hint}"

    def take(self, indices: Ints) -> list[Label]:
        """The labels at these indices."""
        return [self[i] for i in indices]
