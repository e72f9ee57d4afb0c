"""The answer that a fit prints: what to do, whether that is better, what it rests on, and what the prior did."""

import textwrap

from pbppl.assessment.assessment import Assessment
from pbppl.core.formatting import WIDTH, amounts, laid_out, printable, rounded_down
from pbppl.core.labels import percent, plural
from pbppl.results.summary import choice_lines, outcome_name
from pbppl.study.answers import width

_MOST_LINES = 9
_MOST_WARNINGS = 3
#: Which lines may run on to a second, in turn, while there is room.
_MAY_WRAP = ("Gain", "Rests on", "Policy", "Verdict", "Prior", "Targeting")
_ROOM = WIDTH - 10


def answer_lines(assessment: Assessment) -> list[tuple[str, str]]:
    """Titled lines that take at most nine on a screen."""
    learned = assessment.learned
    lines = {"Verdict": _verdict(assessment), "Policy": learned.policy_line()}
    lines |= _amount(assessment) | choice_lines(assessment)
    lines |= {"Rests on": _rests_on(assessment), "Prior": learned.prior_line()}
    long = [title for title in _MAY_WRAP if len(lines.get(title, "")) > _ROOM][: _MOST_LINES - len(lines)]
    return [(title, _shortened(line, 1 + (title in long))) for title, line in lines.items()]


def _shortened(line: str, most: int) -> str:
    return " ".join(textwrap.wrap(line, _ROOM, max_lines=most, placeholder=" …", break_on_hyphens=False))


def _verdict(assessment: Assessment) -> str:
    gain = assessment.improvement
    if gain is None or assessment.baseline is None:
        return "none, as there is no baseline"
    if assessment.safe is not None and not assessment.safe.passed:
        return "not shown: no change is guaranteed to be better, so the policy is the baseline"
    baseline = "what the log did" if assessment.baseline.source == "logged" else assessment.baseline.description
    if gain.method == "posterior" and gain.verdict != "guaranteed better":
        baseline += ", by the model's own belief"
    return {
        "guaranteed better": f"guaranteed better than {baseline}",
        "probably better": f"probably better than {baseline}",
        "not shown": f"not shown to be better than {baseline}",
        "worse": f"worse than {baseline}: do not switch",
    }[gain.verdict]


def _amount(assessment: Assessment) -> dict[str, str]:
    """The gain as a rise or a fall in the user's own outcome; or with no baseline, the value."""
    gain = assessment.improvement
    estimate = gain or assessment.value
    title = "Value" if gain is None else "Gain"
    if estimate.reason is not None:
        return {title: f"unknown, as {estimate.reason.rstrip('.')}"}
    task = assessment.learned.task
    sign = assessment.space.study.log.sign if task.reward is None else 1
    name = outcome_name(assessment)
    span = "a decision" if task.horizon == 1 else "in all" if task.gamma == 1 else "in all, discounted"
    level = f"{round(100 * (1 - assessment.options.delta), 1):g}%"
    if gain is None:
        mean, low, high = amounts(
            [sign * estimate.mean, *sorted(sign * end for end in estimate.interval)], width(estimate)
        )
        return {title: f"{name} is {mean} {span} ({level} interval {low} to {high})"}
    if gain.interval == (0, 0):
        return {title: "none, as the two do equally well"}
    turn = -1 if gain.mean < 0 else 1
    mean, low, high = amounts([turn * gain.mean, *sorted(turn * end for end in gain.interval)], width(gain))
    words = f"{name} {'rises' if sign * turn > 0 else 'falls'} by {mean} {span} ({level} interval {low} to {high})"
    if gain.verdict == "guaranteed better" and gain.lower is not None:
        least = rounded_down(gain.lower, min(width(gain), gain.lower))
        words += f"; at least {least} is guaranteed"
    if gain.needed is not None:
        words += f"; to show that would take about {plural(gain.needed, 'row')}"
    return {title: words}


def _rests_on(assessment: Assessment) -> str:
    gain = assessment.improvement
    rows = plural(assessment.transitions, "decision")
    if assessment.space.study.log.fixed_sizes:
        return f"{rows} that were sampled for each state and action"
    if gain is not None and gain.robustness is not None and gain.reason is None and gain.interval != (0, 0):
        erased = "gain" if gain.mean > 0 else "loss"
        return (
            f"{rows}, and on no hidden cause of both action and outcome. One that explained "
            f"{percent(gain.robustness)} of what is unexplained in each would erase the {erased}"
        )
    if assessment.space.balance.chances_known:
        return f"{rows} that were made at random, with known chances"
    return f"{rows}, and on no hidden cause of both action and outcome"


def with_warnings(lines: list[tuple[str, str]], warnings: list[str]) -> str:
    """The lines, and the first few warnings."""
    shown = [printable(warning, 500) for warning in warnings[:_MOST_WARNINGS]]
    if len(warnings) > len(shown):
        shown.append(f"{len(warnings) - len(shown)} more are in fit.warnings.")
    return laid_out([*lines, *(("Warning", warning) for warning in shown)])
