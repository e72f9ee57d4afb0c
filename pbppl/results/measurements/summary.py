"""The printout of a fit on measurements."""

import numpy as np
import pandas as pd

from pbppl.core.labels import listing, percent, plural
from pbppl.features.assessment import Assessment
from pbppl.results.formatting import (
    amounts,
    estimate_lines,
    guarantee_text,
    interval_text,
    printable,
    verdict_text,
    width,
)
from pbppl.results.summary import task_length

#: A column with less than this share of the relevance is not named.
_NEGLIGIBLE = 0.02


def relevance(assessment: Assessment) -> pd.Series:
    shares = pd.Series(assessment.relevance, assessment.steps.frame.columns, name="relevance")
    return shares.sort_values(ascending=False, kind="stable")


def sections(assessment: Assessment) -> list[tuple[str, str]]:
    """Each line of the printout, with its title."""
    delta = assessment.options.delta
    lines = estimate_lines(assessment.value, assessment.improvement, delta)
    if assessment.baseline is None:
        lines.insert(0, ("Verdict", verdict_text(None, delta)))
    else:
        worth = interval_text(assessment.baseline_value, delta)[0]
        lines.append(("Baseline", f"{assessment.baseline.description}; its value is {worth}"))
    believed = amounts([assessment.believed_value.mean], width(assessment.value))[0]
    columns = plural(assessment.steps.frame.shape[1], "feature")
    return [
        *lines,
        ("Policy", _policy(assessment)),
        ("Columns", _columns(assessment)),
        ("Guarantee", guarantee_text(assessment.guarantee, assessment.value)),
        ("Belief", f"the model expects a value of {believed}"),
        ("Task", f"{task_length(assessment.steps.task)}; {columns}; starts as in the log"),
        ("Prior", printable(assessment.prior_name or "none", 70)),
        *[("Trust", _trust(assessment))] * (assessment.prior is not None),
        ("Log", assessment.study.description),
    ]


def action_names(assessment: Assessment) -> list[str]:
    actions = assessment.steps.task.actions or ()
    return [printable(label) if isinstance(label, str) else f"action {printable(label)}" for label in actions]


def _policy(assessment: Assessment) -> str:
    names = action_names(assessment)
    shares = np.bincount(assessment.decisions) / len(assessment.steps)
    taken = [a for a in np.argsort(-shares, kind="stable") if shares[a]]
    if len(taken) == 1:
        return f"{names[taken[0]]} in every logged row"
    return f"{listing((f'{names[a]} in {percent(shares[a])}' for a in taken), 5)} of the logged rows"


def _columns(assessment: Assessment) -> str:
    shares = relevance(assessment)
    named = shares[shares >= _NEGLIGIBLE]
    if named.empty:
        return "none changes the choice"
    listed = listing(f"{printable(name)} ({percent(share)})" for name, share in named.items())
    rest = len(shares) - len(named)
    return f"the choice rests on {listed}" + f", and hardly on the other {rest:,}" * (rest > 0)


def _trust(assessment: Assessment) -> str:
    how = "as given" if isinstance(assessment.options.lam, float) else "by evidence"
    level = np.mean([posterior.coefficients[0] for posterior in assessment.learned.policy.posteriors])
    return (
        f"λ = {assessment.lam:.2f} in which actions are good, and {level:.2f} in which rows are "
        f"({how}; KL {assessment.learned.score.kl:,.1f})"
    )
