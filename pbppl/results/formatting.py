"""Numbers and labels as people read them."""

import math
from collections.abc import Sequence

from pbppl.guarantees import Guarantee
from pbppl.labels import Label, text


def amounts(values: Sequence[float], uncertainty: float) -> list[str]:
    """The values, with just enough decimals to show two digits of their uncertainty."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    scale = max(uncertainty, largest * 1e-5)
    decimals = max(0, 1 - math.floor(math.log10(scale))) if 0 < scale < math.inf else 0
    style = ".3g" if largest >= 1e12 or decimals > 8 else f"z,.{decimals}f"
    return [format(value, style) for value in values]


def guarantee_text(guarantee: Guarantee, uncertainty: float = 0.0) -> str:
    """A guarantee in one sentence. Its bound is rounded down, so that what is printed holds too."""
    if guarantee.lower is None:
        return f"none. {guarantee.reason}"
    bound = f"at least {rounded_down(guarantee.lower, uncertainty)} with {100 * (1 - guarantee.delta):g}% confidence"
    if guarantee.vacuous:
        return f"{bound}, which is vacuous: it holds without any log"
    return f"{bound}, whatever the prior ({guarantee.method.replace('bell', 'Bell')} bound)"


def rounded_down(value: float, uncertainty: float) -> str:
    """A lower bound, to about the decimals that `amounts` would show."""
    scale = max(uncertainty, abs(value) * 1e-3)
    decimals = max(0, 1 - math.floor(math.log10(scale))) if 0 < scale < math.inf else 0
    return format(math.floor(value * 10**decimals) / 10**decimals, f"z,.{decimals}f")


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
