"""Labels that are kept as they were written, but are probably not what was meant."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from pbppl.data.numerals import number_in
from pbppl.labels import Label, Labels, listing

_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "."}


def label_warnings(labels: Labels, kind: str) -> Iterator[str]:
    """Labels of several columns are checked column by column. `kind` is "state" or "action"."""
    columns: dict[int, dict[Label, None]] = defaultdict(dict)
    for label in () if labels.whole else labels:
        for i, part in enumerate(label) if isinstance(label, tuple) else [(0, label)]:
            columns[i][part] = None
    for column in columns.values():
        if not any(isinstance(label, str) for label in column):
            continue
        groups = defaultdict(list)
        for label in column:
            groups[_folded(label)].append(label)
        if alike := [" and ".join(map(repr, group)) for group in groups.values() if len(group) > 1]:
            yield (
                f"Some {kind} labels differ only in case, spacing or punctuation, and count as different {kind}s: "
                f"{listing(alike, 3)}. If they are the same, spell them alike in the log."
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
