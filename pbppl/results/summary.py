"""The one-screen printout of a fit."""

from pbppl.assessment.assessment import Assessment
from pbppl.core.formatting import laid_out, printable
from pbppl.core.labels import plural
from pbppl.data.task import Task
from pbppl.results.wording import estimate_lines, guarantee_text, interval_text, verdict_text

_MOST_WARNINGS = 3
#: The lines that follow the estimates, in order. A fit has those that apply to it.
_TITLES = (
    *("Baseline", "Safe", "Policy", "Columns", "Guarantee", "Belief", "Task"),
    *("Prior", "Model", "Trust", "It adds", "Log", "Coverage", "Rests on"),
)


def sections(assessment: Assessment) -> list[tuple[str, str]]:
    """Each line of the printout, with its title."""
    delta = assessment.options.delta
    learned = assessment.learned
    first = dict(estimate_lines(assessment.value, assessment.improvement, delta))
    rest = learned.lines(assessment.value, assessment.improvement)
    rest["Task"] = f"{task_length(learned.task)}; {rest['Task']}"
    rest["Guarantee"] = guarantee_text(assessment.guarantee, assessment.value)
    rest["Log"] = assessment.log_summary
    if assessment.baseline is None or assessment.baseline_value is None:
        first = {"Verdict": verdict_text(None, delta)} | first
    else:
        worth = interval_text(assessment.baseline_value, delta)[0]
        rest["Baseline"] = f"{assessment.baseline.description}; its value is {worth}"
    if assessment.safe is not None:
        rest["Safe"] = _safe_text(assessment)
        if not assessment.safe.passed:
            first["Verdict"] = "not shown: no change is guaranteed to be better, so the policy is the baseline"
    return [*first.items(), *((title, rest[title]) for title in _TITLES if title in rest)]


def _safe_text(assessment: Assessment) -> str:
    """What `safe=True` made of the learned policy."""
    safe = assessment.safe
    assert safe is not None
    unit = assessment.learned.state_name
    kept, left = assessment.learned.count_changes()
    if safe.reason is not None:
        return f"the baseline is kept, as no change can be tested. {safe.reason}"
    if not (kept or left):
        return "the baseline is kept, as the model would change nothing"
    waiting = f"changes in {plural(left, unit)} are left for more data" if left else "none is left for more data"
    if not safe.candidates:
        return f"the baseline is kept, as the log is too thin to test any change; {waiting}"
    if not safe.passed:
        return f"the baseline is kept, as the holdout could not guarantee even the safest change; {waiting}"
    tested = f"{safe.passed} of {plural(safe.candidates, 'candidate')} passed on the holdout"
    return f"changes in {plural(kept, unit)} are kept, and {waiting} ({tested})"


def with_warnings(lines: list[tuple[str, str]], warnings: list[str]) -> str:
    """The sections, and the first few warnings."""
    shown = [printable(warning, 500) for warning in warnings[:_MOST_WARNINGS]]
    if len(warnings) > len(shown):
        shown.append(f"{len(warnings) - len(shown)} more are in fit.warnings.")
    return laid_out([*lines, *(("Warning", warning) for warning in shown)])


def task_length(task: Task) -> str:
    """Its horizon and its discount, in words."""
    discount = f"γ = {task.gamma:.10g}"
    if task.horizon is None:
        return discount
    return plural(task.horizon, "step") + f", {discount}" * (task.gamma < 1 and task.horizon > 1)
