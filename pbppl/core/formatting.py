"""Numbers, labels and lines as people read them."""

import math
import textwrap
from collections.abc import Sequence

from pbppl.core.labels import Label, text

#: Of a printout, in characters.
WIDTH = 100


def amounts(values: Sequence[float], uncertainty: float) -> list[str]:
    """The values, with just enough decimals to show two digits of their uncertainty."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    scale = max(uncertainty, largest * 1e-5)
    decimals = max(0, 1 - math.floor(math.log10(scale))) if 0 < scale < math.inf else 0
    style = ".3g" if largest >= 1e12 or decimals > 8 else f"z,.{decimals}f"
    if uncertainty <= largest * 1e-7 and style != ".3g":  # An exact number needs no trailing zeros.
        return [format(round(value, decimals), "z,.12g") for value in values]
    return [format(value, style) for value in values]


def rounded_down(value: float, uncertainty: float) -> str:
    """A lower bound, to about the decimals that `amounts` would show."""
    scale = max(uncertainty, abs(value) * 1e-3)
    decimals = max(0, 1 - math.floor(math.log10(scale))) if 0 < scale < math.inf else 0
    return format(math.floor(value * 10**decimals) / 10**decimals, f"z,.{decimals}f")


def trust_text(lam: float) -> str:
    """How far a prior was trusted."""
    return f"{'set aside' if lam < 0.1 else 'partly trusted' if lam < 0.7 else 'trusted'} (λ = {lam:.2f})"


def printable(label: Label, most: int = 40) -> str:
    """A label that can't break a line or steer a terminal."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text(label))
    return shown if len(shown) <= most else shown[: most - 1] + "…"


def spans(labels: Sequence[Label]) -> list[str]:
    """The labels, with each run of consecutive integers as "3–7"."""
    runs: list[list[Label]] = []
    for label in labels:
        if runs and type(label) is int and type(runs[-1][-1]) is int and runs[-1][-1] == label - 1:
            runs[-1].append(label)
        else:
            runs.append([label])
    return [
        printable(run[0]) if len(run) == 1 else f"{run[0]}{' to ' if str(run[0])[0] == '-' else '–'}{run[-1]}"
        for run in runs
    ]


def laid_out(lines: list[tuple[str, str]]) -> str:
    """Titled lines, wrapped to a terminal's width."""
    return "\n".join(
        textwrap.fill(line, WIDTH, initial_indent=f"{title:<10}", subsequent_indent=" " * 10, break_on_hyphens=False)
        for title, line in lines
    )
