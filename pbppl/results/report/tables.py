"""The short lists of a report: the decisions that change, and the pairs where the prior is wrong."""

import numpy as np

from pbppl.evaluation.assessment import Assessment
from pbppl.labels import listing, percent, text
from pbppl.planning.chain import advantages, occupancy
from pbppl.problem import Layout
from pbppl.results.formatting import amounts, spans


def changed_decisions(assessment: Assessment, most: int) -> tuple[list[dict[str, str]], int]:
    """The states where the policy departs from the baseline, the largest impact first, and how many there are.

    An impact is how often the policy comes there, times its action's advantage over the baseline. In the
    mean model the impacts of all states add up to the gain.
    """
    if assessment.baseline is None:
        return [], 0
    layout = assessment.problem.layout
    mdp = assessment.belief.transitions.mean_model()
    advantage = advantages(mdp, assessment.baseline.policy)
    impact = (occupancy(mdp, assessment.policy, layout.task.start) * advantage).sum(axis=0)
    policy = np.broadcast_to(assessment.policy, advantage.shape)
    baseline = np.broadcast_to(assessment.baseline.policy, advantage.shape)
    raised = policy > baseline + 1e-9
    changed = np.flatnonzero(raised.any(axis=0))
    pairs = changed[np.argsort(-np.abs(impact[changed]), kind="stable")][:most]
    shown = amounts(impact[pairs].tolist(), np.abs(impact[pairs]).max(initial=0) / 2)
    basis = {"data": "the log", "prior": "the prior alone", "none": "nothing"}
    decisions = []
    for pair, amount in zip(pairs, shown, strict=True):
        steps = np.flatnonzero(raised[:, pair])
        dropped = ((baseline - policy)[steps[0]] * (layout.state == layout.state[pair])).argmax()
        decision = _state_cells(layout, pair)
        if layout.horizon:
            decision["Steps"] = listing(spans(steps.tolist()), 3)
        decision["Recommended"] = text(layout.actions[layout.action[pair]])
        now = text(layout.actions[layout.action[dropped]])
        decision["In place of"] = f"{now} ({percent(baseline[steps[0], dropped])})"
        decision["Impact"] = amount
        decision["Rests on"] = basis[assessment.basis[pair]]
        decisions.append(decision)
    return decisions, len(np.unique(layout.state[changed]))


def _state_cells(layout: Layout, pair: int) -> dict[str, str]:
    """A pair's state under the log's own column names. A space keeps those apart from a table's other titles."""
    state = layout.state_frame(layout.state[[pair]]).astype(object)
    return {"State" if name == "state" else f"{name} ": text(state[name][0]) for name in state}


def worst_pairs(assessment: Assessment, most: int) -> list[dict[str, str]]:
    """The visited pairs that the prior fits worst: the least trusted, and among equals the most surprising."""
    belief = assessment.belief
    layout = belief.problem.layout
    n = belief.problem.pooled_visits
    pairs, gap, miss = belief.misfits()
    return [
        {
            **_state_cells(layout, pairs[i]),
            "Action": text(layout.actions[layout.action[pairs[i]]]),
            "Visits": f"{n[pairs[i]]:,.0f}",
            "Trust": f"{belief.trust[pairs[i]]:.2f}",
            "Largest miss": miss(i),
        }
        for i in np.lexsort((-gap, belief.trust[pairs].round(2)))[:most]
    ]
