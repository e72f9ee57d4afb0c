"""Numbers and labels as people read them."""

import math
from collections.abc import Sequence

from pbppl.assessment.estimates import Estimate, Improvement
from pbppl.core.labels import Label, percent, text
from pbppl.tabular.guarantees import Guarantee

_METHODS = {
    "cross-fitted": " (cross-fitted, so from steps that did not choose the policy)",
    "holdout": " (from the held-out part of the log)",
    "doubly robust": "",
    "posterior": " (if the model is right)",
}


def amounts(values: Sequence[float], uncertainty: float) -> list[str]:
    """The values, with just enough decimals to show two digits of their uncertainty."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    scale = max(uncertainty, largest * 1e-5)
    decimals = max(0, 1 - math.floor(math.log10(scale))) if 0 < scale < math.inf else 0
    style = ".3g" if largest >= 1e12 or decimals > 8 else f"z,.{decimals}f"
    if uncertainty <= largest * 1e-7 and style != ".3g":  # An exact number needs no trailing zeros.
        return [format(round(value, decimals), "z,.12g") for value in values]
    return [format(value, style) for value in values]


def width(*estimates: Estimate | Improvement) -> float:
    """The narrowest finite interval's, which sets how many decimals are worth showing."""
    widths = [estimate.interval[1] - estimate.interval[0] for estimate in estimates]
    return min(filter(math.isfinite, widths), default=max(abs(estimate.mean) for estimate in estimates) / 10)


def interval_text(estimate: Estimate | Improvement, delta: float) -> tuple[str, str]:
    """An estimate, and its interval in words. Where the log is too thin there is no number to show."""
    if estimate.reason is not None:
        return "unknown", f"as {estimate.reason.rstrip('.')}"
    mean, low, high = amounts([estimate.mean, *estimate.interval], width(estimate))
    kind = "credible interval" if estimate.method == "posterior" else "interval"
    return mean, f"{100 * (1 - delta):g}% {kind} {low} to {high}"


def verdict_text(gain: Improvement | None, delta: float) -> str:
    if gain is None:
        return "none, as there is no baseline"
    if gain.verdict == "guaranteed better":
        return f"guaranteed better than the baseline, with {100 * (1 - delta):g}% confidence"
    if gain.reason is not None:
        return "not shown to be better than the baseline: the log is too thin to check"
    if gain.interval == (0, 0):
        return "not shown to be better than the baseline: the two do equally well"
    side = {"probably better": "lies above", "not shown": "includes", "worse": "lies below"}[gain.verdict]
    why = f"the gain's interval {side} 0"
    if gain.method == "posterior":
        why = f"posterior probability {percent(min(max(gain.probability, 1e-3), 0.999))}"
    return {
        "probably better": f"probably better than the baseline ({why}), but not guaranteed",
        "not shown": f"not shown to be better than the baseline ({why})",
        "worse": f"worse than the baseline ({why})",
    }[gain.verdict]


def estimate_lines(value: Estimate, gain: Improvement | None, delta: float) -> list[tuple[str, str]]:
    """The titled lines that a printout leads with."""
    value_line = ("Value", ", ".join(interval_text(value, delta)) + _METHODS[value.method] * (value.reason is None))
    if gain is None:
        return [value_line]
    gain_line = ", ".join(interval_text(gain, delta))
    if gain.lower is not None and gain.lower > 0:
        gain_line += f"; guaranteed at least {rounded_down(gain.lower, width(gain))}"
        gain_line += " only if the failed check is ignored" * (gain.verdict != "guaranteed better")
    elif gain.lower is not None:
        gain_line += f"; guarantee: {none_text(gain.needed, gain.method)}"
    return [("Verdict", verdict_text(gain, delta)), ("Gain", gain_line), value_line]


def none_text(needed: int | None, method: str) -> str:
    """In place of a bound that says nothing. The `method` of the estimates tells whether the fit had a holdout."""
    if needed is None:
        return "none from this log"
    holdout = ", with holdout=0.5" * (method == "cross-fitted")
    return f"none from this log (by a rough estimate, one would take {needed:,} transitions{holdout})"


def guarantee_text(guarantee: Guarantee, value: Estimate) -> str:
    """A guarantee in one sentence. Its bound is rounded down, so that what is printed holds too."""
    if guarantee.lower is None:
        return f"none. {guarantee.reason}"
    if guarantee.vacuous:
        return none_text(guarantee.needed, value.method)
    bound = f"at least {rounded_down(guarantee.lower, width(value))} with {100 * (1 - guarantee.delta):g}% confidence"
    return f"a value of {bound}, whatever the prior ({guarantee.method.replace('bell', 'Bell')} bound)"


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
