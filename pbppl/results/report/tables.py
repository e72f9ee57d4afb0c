"""The short lists of a report: the decisions that change, and the pairs where the prior is wrong."""

import numpy as np

from pbppl.evaluation.assessment import Assessment
from pbppl.labels import percent, text
from pbppl.planning.chain import occupancy, policy_values
from pbppl.results.formatting import amounts


def changed_decisions(assessment: Assessment, most: int) -> tuple[list[dict[str, str]], int]:
    """The states where the policy departs from the baseline, the largest impact first, and how many there are.

    An impact is how often the policy comes there, times its action's advantage over the baseline. In the
    mean model the impacts of all states add up to the gain.
    """
    if assessment.baseline is None:
        return [], 0
    layout = assessment.problem.layout
    baseline = assessment.baseline.policy
    mdp = assessment.belief.transitions.mean_model()
    V = policy_values(mdp, baseline)[0]
    impact = occupancy(mdp, assessment.policy, layout.task.start) * (mdp.backup(V) - V[layout.state])
    changed = assessment.chosen[baseline[assessment.chosen] < 1 - 1e-9]
    pairs = changed[np.argsort(-np.abs(impact[changed]), kind="stable")][:most]
    others = baseline * (1 - assessment.policy)
    dropped = layout.first_pairs(others == layout.best(others)[layout.state])[layout.state[pairs]]
    shown = amounts(impact[pairs].tolist(), np.abs(impact[pairs]).max(initial=0) / 2)
    basis = {"data": "the log", "prior": "the prior alone", "none": "nothing"}
    decisions = [
        {
            "State": text(layout.states[layout.state[pair]]),
            "Recommended": text(layout.actions[layout.action[pair]]),
            "In place of": f"{text(layout.actions[layout.action[now]])} ({percent(baseline[now])})",
            "Impact": amount,
            "Rests on": basis[assessment.basis[pair]],
        }
        for pair, now, amount in zip(pairs, dropped, shown, strict=True)
    ]
    return decisions, len(changed)


def worst_pairs(assessment: Assessment, most: int) -> list[dict[str, str]]:
    """The visited pairs that the prior fits worst: the least trusted, and among equals the most surprising."""
    belief = assessment.belief
    layout = belief.problem.layout
    n = belief.problem.pooled_visits
    pairs, gap, miss = belief.misfits()
    return [
        {
            "State": text(layout.states[layout.state[pairs[i]]]),
            "Action": text(layout.actions[layout.action[pairs[i]]]),
            "Visits": f"{n[pairs[i]]:,.0f}",
            "Trust": f"{belief.trust[pairs[i]]:.2f}",
            "Largest miss": miss(i),
        }
        for i in np.lexsort((-gap, belief.trust[pairs].round(2)))[:most]
    ]
