"""When two pieces of text are one label in two spellings, such as North and north, 007 and 7, or yes and 1."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import Label, Labels, key, plain
from pbppl.data.numerals import arrow_text, matching

SPELLINGS_MEND = "Pass spellings='same' or spellings='different' (--spellings) to say which, or correct the log"
#: Spaces and unseen marks around a label, and the apostrophe that keeps a spreadsheet from reading a formula.
_EDGES = r"^[\pZ\pC]*'([=+@-])|^[\pZ\pC]+|[\pZ\pC]+$"
#: What typing and exports do to a label: spaces and marks, a list of one, a decimal point.
_SLIPS = ((r"[\pZ\pC]|^'|\.$", ""), (r"^\((.*),\)$", r"\1"), (r"^(\d+)[.,]0{1,2}$", r"\1"))
#: What they do to a code besides: thousands separators, and leading zeros.
_CODE_SLIPS = ((r"^(\d{1,3})[,'](\d{3})(?:[,'](\d{3}))?$", r"\1\2\3"), (r"^([^\d.,]*)0+(\d+)$", r"\1\2"))
_TRUTHS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}
_INITIALS = {"t": 1.0, "y": 1.0, "f": 0.0, "n": 0.0}


def trimmed(values: NDArray[Any]) -> NDArray[Any]:
    """An array of objects, with nothing around each text."""
    is_text = np.array([isinstance(value, str) for value in values], dtype=bool)
    texts = pc.replace_substring_regex(pc.utf8_normalize(arrow_text(values[is_text]), "NFC"), _EDGES, r"\1")
    values = values.copy()
    values[is_text] = texts.to_numpy(zero_copy_only=False)
    return values


def folded(values: Any, *, codes: bool = True) -> NDArray[Any]:
    """A text for each value, which all of its spellings share. Only among `codes` is 007 a spelling of 7."""
    texts = pc.utf8_lower(pc.utf8_normalize(arrow_text(values), "NFKC"))
    for pattern, replacement in (*_SLIPS, *_CODE_SLIPS) if codes else _SLIPS:
        if matching(texts, pattern).any():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts.to_numpy(zero_copy_only=False)


def truths(values: Any, *, initials: bool = True) -> Floats:
    """1 or 0 for each value that is a flag, and NaN for any other. With `initials`, T, F, Y and N are flags too."""
    words = [re.sub(r"[.,]0+$", "", str(value).strip().lower()) for value in values]
    return pd.Series(words, dtype=object).map(_TRUTHS | _INITIALS if initials else _TRUTHS).to_numpy(float)


def as_flags(values: Any, *, initials: bool = False) -> Floats | None:
    """The `truths` of some distinct values, if every one is a flag."""
    flags = truths(values[:100], initials=initials)
    return flags if len(flags) == len(values) and not np.isnan(flags).any() else None


def respelled(values: Iterable[Any], known: Iterable[Label]) -> list[Label]:
    """Each value as the one known label that it spells, or else as it is."""
    labels = [plain(value) for value in values]
    printed = {key(label): label for label in known}
    strange = [i for i, label in enumerate(labels) if key(label) not in printed]
    if strange and printed:
        own = list(printed.values())
        fold = folded if as_flags(own, initials=True) is None else truths
        spellings = pd.Series(own, fold(own), dtype=object)
        twins = spellings[~spellings.index.duplicated(keep=False)].to_dict()
        for i, spelling in zip(strange, fold([labels[i] for i in strange]), strict=True):
            labels[i] = twins.get(spelling, labels[i])
    return [printed.get(key(label), label) for label in labels]


def united(groups: Sequence[Labels], *, exact: bool) -> tuple[Labels, list[Ints]]:
    """The labels of several logs, and where each log's are among them. Unless `exact`, the first spelling stands."""
    spelled: list[Labels] = []
    for group in groups:
        as_it_is = exact or not spelled or group.whole or group in spelled
        spelled.append(group if as_it_is else Labels(respelled(group, chain(*spelled))))
    labels = Labels.ordered(*spelled)
    return labels, [labels.find_all(group) for group in spelled]
