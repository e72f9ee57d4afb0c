"""Estimates, verdicts and guarantees in words."""

from pbppl.core.formatting import amounts, rounded_down
from pbppl.core.labels import percent
from pbppl.study.answers import Estimate, Guarantee, Improvement, width

_METHODS = {
    "cross-fitted": " (cross-fitted, so from steps that did not choose the policy)",
    "holdout": " (from the held-out part of the log)",
    "doubly robust": "",
    "posterior": " (if the model is right)",
}


def interval_text(estimate: Estimate | Improvement, delta: float) -> tuple[str, str]:
    """An estimate, and its interval in words. Where the log can't check it there is no number to show."""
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
        return "not shown to be better than the baseline: the log can't check it"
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
    if gain.lower is not None and gain.verdict == "guaranteed better":
        gain_line += f"; guaranteed at least {rounded_down(gain.lower, width(gain))}"
    if gain.needed is not None:
        gain_line += f"; to show a gain of that size would take about {gain.needed:,} transitions"
    lines = [("Verdict", verdict_text(gain, delta)), ("Gain", gain_line), value_line]
    if assumed := hidden_cause_text(gain):
        lines.insert(2, ("Assumes", assumed))
    return lines


def hidden_cause_text(gain: Improvement) -> str | None:
    """What a verdict assumes where the actions' chances are not known, and how wrong that would have to be."""
    if gain.robustness is None or gain.reason is not None or gain.interval == (0, 0):
        return None
    return (
        f"no hidden cause drove both the logged actions and the outcome. One that explained {percent(gain.robustness)} "
        f"of what is unexplained in each would erase the {'gain' if gain.mean > 0 else 'loss'}"
    )


def guarantee_text(guarantee: Guarantee, value: Estimate) -> str:
    """A guarantee in one sentence. Its bound is rounded down, so that what is printed holds too."""
    if guarantee.lower is None:
        return f"none. {guarantee.reason}"
    if guarantee.vacuous:
        return "none from this log"
    bound = f"at least {rounded_down(guarantee.lower, width(value))} with {100 * (1 - guarantee.delta):g}% confidence"
    return f"a value of {bound}, whatever the prior ({guarantee.method.replace('bell', 'Bell')} bound)"
