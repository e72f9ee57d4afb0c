"""The short lists of a report: the decisions that change, and the pairs where the prior is wrong."""

import numpy as np

from pbppl.core.arrays import Bools, Floats
from pbppl.core.formatting import amounts, spans
from pbppl.core.labels import listing, percent, plural, text
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.study.learned import Section
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.problem import Layout
from pbppl.tabular.problem.policies import choosing
from pbppl.tabular.views.changes import changes
from pbppl.tabular.views.privacy import RARE, few, rare_states, withheld

#: A list has at most this many decisions.
_MOST = 8


def sections(beliefs: TableBeliefs, policy: str) -> list[Section]:
    """What changes, and what a safe fit left for more data. `policy` is the printout's line."""
    rows, changed = changed_decisions(beliefs, _MOST)
    words = (
        f"The recommended policy departs from the baseline in {changed:,} of "
        f"{plural(int((~beliefs.problem.layout.terminal).sum()), 'state')}. "
        f"{'These matter most. ' if changed > len(rows) else ''}In brackets is how often the baseline takes the action "
        "that is dropped. Impact is each state's part of the gain that the model expects. Rests on gives how often "
        "the log tried the action there, and how much of what is known of it comes from the prior."
    )
    if not rows:
        words = f"{'Nothing: the recommended policy is the baseline. ' if beliefs.baseline else ''}Policy: {policy}."
    found = [Section("What changes", words, rows)]
    rows, waiting = postponed_decisions(beliefs, _MOST)
    if rows:
        words = (
            f"The model would also make changes in {plural(waiting, 'state')}, which this log can't guarantee. The "
            f"baseline stays there.{' These promise most.' if waiting > len(rows) else ''}"
        )
        found.append(Section("Left for more data", words, rows))
    return found


def changed_decisions(beliefs: TableBeliefs, most: int) -> tuple[list[dict[str, str]], int]:
    """The states where the policy departs from the baseline, the largest impact first, and how many there are."""
    if beliefs.baseline is None:
        return [], 0
    return _departures(beliefs, beliefs.adopted, beliefs.impact, "Recommended", most)


def postponed_decisions(beliefs: TableBeliefs, most: int) -> tuple[list[dict[str, str]], int]:
    """The same for the learned policy's changes that a safe fit left for more data."""
    if beliefs.safe is None:
        return [], 0
    left = choosing(changes(beliefs)[1], beliefs.problem.layout.n_pairs)
    return _departures(beliefs, left, beliefs.impact_of(beliefs.proposed), "Proposed", most)


def _departures(
    beliefs: TableBeliefs, policy: Floats, impact: Floats, title: str, most: int
) -> tuple[list[dict[str, str]], int]:
    layout = beliefs.problem.layout
    shape = layout.horizon or 1, layout.n_pairs
    policy = np.broadcast_to(policy, shape)
    baseline = np.broadcast_to(beliefs.baseline_policy, shape)
    raised = policy > baseline + 1e-9
    changed = np.flatnonzero(raised.any(axis=0))
    pairs = changed[np.argsort(-np.abs(impact[changed]), kind="stable")][:most]
    shown = amounts(impact[pairs].tolist(), np.abs(impact[pairs]).max(initial=0) / 2)
    name = beliefs.study.fitted_log.action_column
    rare = rare_states(beliefs)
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
        decision["Rests on"] = _rests_on(beliefs, pair)
        decisions.append(decision)
    return decisions, len(np.unique(layout.state[changed]))


def _rests_on(beliefs: TableBeliefs, pair: int) -> str:
    if beliefs.basis[pair] != "data":
        return "the prior alone" if beliefs.basis[pair] == "prior" else "nothing"
    count = int(beliefs.problem.pooled_visits[pair])
    visits = f"under {FEWEST_SHOWN} visits" if few(count) else plural(count, "visit")
    share = beliefs.belief.prior_share[pair]
    return f"{visits}; the prior for {percent(share)}" if share >= 0.01 else visits


def _state_cells(layout: Layout, pair: int, rare: Bools) -> dict[str, str]:
    """A pair's state under the log's own column names. A space keeps those apart from a table's other titles."""
    state = layout.state_frame(layout.state[[pair]]).astype(object)
    hidden = rare[layout.state[pair]]
    return {"State" if name == "state" else f"{name} ": RARE if hidden else text(state[name][0]) for name in state}


def worst_pairs(beliefs: TableBeliefs) -> list[dict[str, str]]:
    """The pairs that the prior fits worst, but for those whose miss would give away a few steps' outcomes."""
    belief = beliefs.belief
    layout = belief.problem.layout
    n = belief.problem.pooled_visits
    name = beliefs.study.fitted_log.action_column
    rare = rare_states(beliefs)
    return [
        {
            **_state_cells(layout, pair, rare),
            "Action" if name == "action" else f"{name} ": text(layout.actions[layout.action[pair]]),
            "Visits": f"{n[pair]:,.0f}",
            "Trust": f"{belief.trust[pair]:.2f}",
            "Largest miss": withheld(miss, layout.states.take(np.flatnonzero(rare))),
        }
        for pair, miss in beliefs.misfits
        if not few(n[pair])
    ]
