"""A fit's summary: its printout in full."""

from pbppl.assessment.assessment import Assessment
from pbppl.core.formatting import amounts, printable
from pbppl.core.labels import plural
from pbppl.data.task import Task
from pbppl.results.wording import estimate_lines, guarantee_text, interval_text, verdict_text
from pbppl.study.answers import width

#: The lines that follow the estimates, in order. A fit has those that apply to it.
_TITLES = (
    *("Outcome", "Baseline", "Safe", "Targeting", "Budget", "Policy", "Columns", "Guarantee", "Belief", "Task"),
    *("Prior", "Model", "Trust", "It adds", "Log", "Coverage", "Rests on"),
)


class Text(str):
    """Text that a prompt or a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def sections(assessment: Assessment) -> list[tuple[str, str]]:
    """Each line of the printout, with its title."""
    delta = assessment.options.delta
    learned = assessment.learned
    first = dict(estimate_lines(assessment.value, assessment.improvement, delta))
    rest = learned.lines(assessment.value, assessment.improvement)
    rest["Task"] = f"{task_length(learned.task)}; {rest['Task']}"
    rest["Guarantee"] = guarantee_text(assessment.guarantee, assessment.value)
    rest["Log"] = assessment.log_summary
    rest |= choice_lines(assessment)
    log = assessment.space.study.log
    if log.is_loss:
        rest["Outcome"] = (
            f"{outcome_name(assessment)}, of which less is better. Values are of its negative: a gain is a fall in it"
        )
    elif log.outcome_column != "reward" or learned.task.cost:
        rest["Outcome"] = f"{outcome_name(assessment)}, of which more is better"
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


def outcome_name(assessment: Assessment) -> str:
    """What is counted, in the user's own word."""
    log = assessment.space.study.log
    task = assessment.learned.task
    declared = task.reward is not None
    name = "reward" if declared else printable(log.outcome_column, 24)
    if not task.cost:
        return name
    return f"{name} plus cost" if log.is_loss and not declared else f"{name} less cost"


def choice_lines(assessment: Assessment) -> dict[str, str]:
    """Whether targeting is worth it, and what the policy uses of any budget."""
    lines = {}
    options = assessment.options
    if assessment.targeting is not None and assessment.targeting.gain.reason is None:
        gain, action = assessment.targeting
        single = f"{'' if isinstance(action, str) else 'action '}{printable(action, 20)} {_for_whom(assessment)}"
        mean, low, high = amounts([gain.mean, *gain.interval], width(gain))
        lines["Targeting"] = {
            "not shown": f"not shown to pay: {single} may do as well (gain {mean}, {low} to {high})",
            "worse": f"does not pay: {single} does better (gain {mean}, {low} to {high})",
        }.get(gain.verdict, f"pays: it gains {mean} ({low} to {high}) over {single.rstrip(',')}")
        if gain.interval == (0, 0):
            lines["Targeting"] = f"none: the policy is {single.rstrip(',')}"
    if options.budget is not None and assessment.use is not None:
        used = "an unknown amount" if assessment.use.reason else f"{assessment.use.mean:.3g}"
        slack = "" if assessment.learned.prices.high else "; more would not pay"
        lines["Budget"] = f"it uses {used} for each decision, and the limit is {options.budget.limit:g}{slack}"
    return lines


def _for_whom(assessment: Assessment) -> str:
    assert assessment.targeting is not None
    budget = assessment.options.budget
    action = assessment.learned.actions.find(assessment.targeting.action)
    if budget is not None and assessment.learned.uses[action] > budget.limit:
        return "at random, else the next best,"
    eligible = assessment.space.eligible
    return "for everyone" if eligible[eligible.any(axis=1), action].all() else "wherever eligible"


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


def task_length(task: Task) -> str:
    """Its horizon and its discount, in words."""
    discount = f"γ = {task.gamma:.10g}"
    if task.horizon is None:
        return discount
    return plural(task.horizon, "step") + f", {discount}" * (task.gamma < 1 and task.horizon > 1)
