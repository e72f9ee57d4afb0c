"""The short lists of a report: the decisions that change, and the pairs where the prior is wrong."""

import numpy as np

from pbppl.arrays import run_ids
from pbppl.labels import text
from pbppl.planning.chain import occupancy, policy_values
from pbppl.posterior import QValues
from pbppl.results.analysis import Analysis
from pbppl.results.formatting import amounts, percent


def changed_decisions(analysis: Analysis, most: int) -> tuple[list[dict[str, str]], int]:
    """The states where the policy departs from the baseline, the largest impact first, and how many there are.

    An impact is how often the policy comes there, times its action's advantage over the baseline. In the
    mean model the impacts of all states add up to the gain.
    """
    if analysis.record.baseline is None:
        return [], 0
    layout, baseline, mdp = analysis.problem.layout, analysis.record.baseline[0], analysis.transitions.mean_model()
    V = policy_values(mdp, baseline)[0]
    impact = occupancy(mdp, analysis.policy, layout.task.start) * (mdp.backup(V) - V[layout.state])
    changed = analysis.chosen[baseline[analysis.chosen] < 1 - 1e-9]
    pairs = changed[np.argsort(-np.abs(impact[changed]), kind="stable")][:most]
    others = baseline * (1 - analysis.policy)
    dropped = layout.first_pairs(others == layout.best(others)[layout.state])[layout.state[pairs]]
    shown = amounts(impact[pairs].tolist(), np.abs(impact[pairs]).max(initial=0) / 2)
    basis = {"data": "the log", "prior": "the prior alone", "none": "nothing"}
    decisions = [
        {
            "State": text(layout.states[layout.state[pair]]),
            "Recommended": text(layout.actions[layout.action[pair]]),
            "In place of": f"{text(layout.actions[layout.action[now]])} ({percent(baseline[now])})",
            "Impact": amount,
            "Rests on": basis[analysis.basis[pair]],
        }
        for pair, now, amount in zip(pairs, dropped, shown, strict=True)
    ]
    return decisions, len(changed)


def worst_pairs(analysis: Analysis, most: int) -> list[dict[str, str]]:
    """The visited pairs that the prior fits worst: the least trusted, and among equals the most surprising."""
    problem, belief, layout = analysis.problem, analysis.belief, analysis.problem.layout
    n = problem.pooled_visits
    if isinstance(belief, QValues):
        pairs = np.flatnonzero(n)
        gap = np.abs(belief.targets.value - belief.mean)[pairs] * np.sqrt(belief.targets.precision[pairs])

        def finding(i: int) -> str:
            return f"The log points to a value of {belief.targets.value[pairs[i]]:.3g}."

    else:
        prior = analysis.transitions.prior_mean()
        group, slot, expected = run_ids(prior.bounds), prior.slot[0], prior.probability[0]
        visits = n[layout.leader][group]
        observed = problem.counts[group, slot] / np.maximum(visits, 1)
        informed = np.add.reduceat(expected, prior.bounds[:-1])[group] > 0
        surprise = np.abs(observed - expected) * np.sqrt(visits) * informed
        cell = np.lexsort((-surprise, group))[prior.bounds[:-1]]
        cell = cell[surprise[cell] > 0]
        pairs, gap = layout.leader[group[cell]], surprise[cell]

        def finding(i: int) -> str:
            state = int(layout.next_state(pairs[[i]], slot[cell[[i]]])[0])
            outcome = "An ending" if state < 0 else f"Next state {text(layout.states[state])}"
            return f"{outcome}: {percent(expected[cell[i]])} in the prior, {percent(observed[cell[i]])} in the log."

    return [
        {
            "State": text(layout.states[layout.state[pairs[i]]]),
            "Action": text(layout.actions[layout.action[pairs[i]]]),
            "Visits": f"{n[pairs[i]]:,.0f}",
            "Trust": f"{belief.trust[pairs[i]]:.2f}",
            "Largest miss": finding(i),
        }
        for i in np.lexsort((-gap, belief.trust[pairs].round(2)))[:most]
    ]
