"""Numbers as people write them: 1,234.5 and 1.234,5 and (12) and 12 €."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbppl.core.arrays import Bools, Floats
from pbppl.core.labels import plain

# No leading zeros: 007 is a code, not the number 7. So is 1E5, while 1E+05 is a number.
_LABEL = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]{1,2})?")
_NUMBER = r"^[+-]?((\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


class Parsed(NamedTuple):
    """A number for each text, or NaN; which texts have no single reading, and why; and what was assumed."""

    numbers: Floats
    doubtful: Bools | None = None
    doubt: str = ""
    warnings: tuple[str, ...] = ()


def number_in(value: Any) -> Any:
    """The number that a label spells, or else the label unchanged."""
    if not (isinstance(value, str) and _LABEL.fullmatch(value.strip())) or len(value) > 300:
        return value
    whole, _, fraction = value.strip().partition(".")
    if whole.lstrip("+-").isdigit() and not fraction.strip("0"):
        return int(whole)
    return plain(float(value))


def arrow_text(values: Sequence[Any] | Any) -> pa.Array:
    """Any values as Arrow strings."""
    try:
        return pa.array(values, pa.large_string())
    except (pa.ArrowException, UnicodeError):
        return pa.array([str(value).encode(errors="backslashreplace") for value in values], pa.large_string())


def matching(texts: pa.Array, pattern: str) -> Bools:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def parse_numbers(texts: pa.Array, separator: str) -> Parsed:
    """One column has one decimal mark. Where its values leave that open, only the usual one for `separator` will do."""
    dollars = matching(texts, "[$£¥₹]").any()  # Those who write these have a decimal point.
    if not matching(texts, r"^-?[0-9.,]+$").all():
        texts = _tidy(texts)
    point = matching(texts, _NUMBER.format(mark=".", group=","))
    comma = matching(texts, _NUMBER.format(mark=",", group="."))
    votes = (point & ~comma).sum(), (comma & ~point).sum()
    usual = "," if separator == ";" and not (dollars and matching(texts, ",").any()) else "."
    mark = usual if votes[0] == votes[1] else "." if votes[0] > votes[1] else ","
    other = "." if mark == "," else ","
    digits = pc.replace_substring(pc.replace_substring_regex(texts, f"^\\+|[{other} ']", ""), mark, ".")
    valid = point if mark == "." else comma
    numbers = pc.if_else(pa.array(valid), digits, "nan").cast(pa.float64()).to_numpy()
    if all(votes):
        return Parsed(numbers, (point | comma) & ~valid, f"others have the decimal mark {mark!r}. Use one throughout")
    # No format writes one number with three decimals, the last of them 0, and another with none.
    grouped = matching(texts, r"[.,]\d\d0$").any() and matching(texts, r"^-?[1-9]\d*$").any()
    if not (any(votes) or grouped or (dollars and other == ",")):
        doubt = (
            f"its {other!r} is ambiguous: a decimal mark, or a thousands separator. Export the column with no "
            "thousands separators, and with other than three decimals"
        )
        return Parsed(numbers, valid & matching(texts, f"[{other}]"), doubt)
    return Parsed(numbers)


def _tidy(texts: pa.Array) -> pa.Array:
    """With plain digits and spaces, the sign in front, and no currency symbol if the column has just one."""
    texts = pc.utf8_normalize(texts, "NFKC") if not matching(texts, "[²³¹⁰-₟]").any() else texts
    rewrites = [("[−–]", "-"), ("\u2019", "'")]
    currencies = [symbol for symbol in "$€£¥₹" if matching(texts, f"[{symbol}]").any()]
    if len(currencies) == 1:
        rewrites += [(rf"^([\s(+-]*)[{currencies[0]}]\s*", r"\1"), (rf"\s*[{currencies[0]}]([\s)-]*)$", r"\1")]
    # (12) is an accountant's −12, while (12,) is how a tuple prints.
    rewrites += [(r"^\s+|\s+$", ""), (r"^\((.*[^,])\)$", r"-\1"), (r"^(.*)-$", r"-\1")]
    for pattern, replacement in rewrites:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def spelled_numbers(values: Sequence[Any], separator: str) -> list[Any] | None:
    """The labels as numbers if every one spells a number, with a decimal comma where cells are not split by commas."""
    numbers = [number_in(value) for value in values]
    texts = [value for value in numbers if isinstance(value, str)]
    if not texts:
        return numbers
    if separator in ("", ",") or not all("," in value for value in texts):
        return None
    parsed = parse_numbers(arrow_text(values), separator)
    numbers = [number_in(str(value).replace(",", ".")) for value in values]
    sure = parsed.doubtful is None or not parsed.doubtful.any()
    return numbers if sure and np.array_equal(parsed.numbers, np.array(numbers, dtype=object)) else None
