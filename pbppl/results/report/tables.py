"""The short lists of a report: the decisions that change, and the pairs where the prior is wrong."""

import numpy as np

from pbppl.assessment.assessment import Assessment
from pbppl.core.arrays import Bools, Floats
from pbppl.core.labels import listing, percent, plural, text
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.results.changes import changes
from pbppl.results.formatting import amounts, spans
from pbppl.results.privacy import RARE, few, rare_states, withheld
from pbppl.tabular.problem import Layout
from pbppl.tabular.problem.policies import choosing


def changed_decisions(assessment: Assessment, most: int) -> tuple[list[dict[str, str]], int]:
    """The states where the policy departs from the baseline, the largest impact first, and how many there are."""
    if assessment.baseline is None:
        return [], 0
    return _departures(assessment, assessment.policy, assessment.impact, "Recommended", most)


def postponed_decisions(assessment: Assessment, most: int) -> tuple[list[dict[str, str]], int]:
    """The same for the learned policy's changes that a safe fit left for more data."""
    if assessment.climb is None:
        return [], 0
    left = choosing(changes(assessment)[1], assessment.problem.layout.n_pairs)
    return _departures(assessment, left, assessment.impact_of(assessment.bold), "Proposed", most)


def _departures(
    assessment: Assessment, policy: Floats, impact: Floats, title: str, most: int
) -> tuple[list[dict[str, str]], int]:
    assert assessment.baseline is not None
    layout = assessment.problem.layout
    shape = layout.horizon or 1, layout.n_pairs
    policy = np.broadcast_to(policy, shape)
    baseline = np.broadcast_to(assessment.baseline.policy, shape)
    raised = policy > baseline + 1e-9
    changed = np.flatnonzero(raised.any(axis=0))
    pairs = changed[np.argsort(-np.abs(impact[changed]), kind="stable")][:most]
    shown = amounts(impact[pairs].tolist(), np.abs(impact[pairs]).max(initial=0) / 2)
    name = assessment.study.fitted_log.action_column
    rare = rare_states(assessment)
    decisions = []
    for pair, amount in zip(pairs, shown, strict=True):
        steps = np.flatnonzero(raised[:, pair])
        dropped = ((baseline - policy)[steps[0]] * (layout.state == layout.state[pair])).argmax()
        decision = _state_cells(layout, pair, rare)
        if layout.horizon:
            decision["Steps"] = listing(spans(steps.tolist()), 3)
        decision[title if name == "action" else f"{title} {name}"] = text(layout.actions[layout.action[pair]])
        now = text(layout.actions[layout.action[dropped]])
        decision["In place of"] = f"{now} ({percent(baseline[steps[0], dropped])})"
        decision["Impact"] = amount
        decision["Rests on"] = _rests_on(assessment, pair)
        decisions.append(decision)
    return decisions, len(np.unique(layout.state[changed]))


def _rests_on(assessment: Assessment, pair: int) -> str:
    if assessment.basis[pair] != "data":
        return "the prior alone" if assessment.basis[pair] == "prior" else "nothing"
    count = int(assessment.problem.pooled_visits[pair])
    visits = f"under {FEWEST_SHOWN} visits" if few(count) else plural(count, "visit")
    share = assessment.belief.prior_share[pair]
    return f"{visits}; the prior for {percent(share)}" if share >= 0.01 else visits


def _state_cells(layout: Layout, pair: int, rare: Bools) -> dict[str, str]:
    """A pair's state under the log's own column names. A space keeps those apart from a table's other titles."""
    state = layout.state_frame(layout.state[[pair]]).astype(object)
    hidden = rare[layout.state[pair]]
    return {"State" if name == "state" else f"{name} ": RARE if hidden else text(state[name][0]) for name in state}


def worst_pairs(assessment: Assessment) -> list[dict[str, str]]:
    """The pairs that the prior fits worst, but for those whose miss would give away a few steps' outcomes."""
    belief = assessment.belief
    layout = belief.problem.layout
    n = belief.problem.pooled_visits
    name = assessment.study.fitted_log.action_column
    rare = rare_states(assessment)
    return [
        {
            **_state_cells(layout, pair, rare),
            "Action" if name == "action" else f"{name} ": text(layout.actions[layout.action[pair]]),
            "Visits": f"{n[pair]:,.0f}",
            "Trust": f"{belief.trust[pair]:.2f}",
            "Largest miss": withheld(miss, layout.states.take(np.flatnonzero(rare))),
        }
        for pair, miss in assessment.misfits
        if not few(n[pair])
    ]
