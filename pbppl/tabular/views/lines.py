"""The lines of the printout that are particular to a table of states."""

import numpy as np

from pbppl.core.arrays import Ints
from pbppl.core.formatting import WIDTH, amounts, printable, spans, trust_text
from pbppl.core.labels import listing, percent, plural
from pbppl.study.answers import Estimate, Improvement, width
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.posterior.added import added
from pbppl.tabular.posterior.base import LEAST_TRUST
from pbppl.tabular.problem import Layout
from pbppl.tabular.views.changes import changes


def lines(beliefs: TableBeliefs, value: Estimate, gain: Improvement | None) -> dict[str, str]:
    """Each line, by its title."""
    rewards = "; rewards estimated from the log" if beliefs.problem.rewards.logged else ""
    found = {
        "Policy": policy_line(beliefs),
        "Belief": _belief(beliefs, value, gain),
        "Task": f"start {_start(beliefs)}{rewards}",
        "Prior": _prior(beliefs),
        "Coverage": _coverage(beliefs),
        "Rests on": _rests_on(beliefs),
    }
    if beliefs.prior_name is not None:
        found["Trust"] = _trust(beliefs)
    return found | dict(_adds(beliefs))


def policy_line(beliefs: TableBeliefs) -> str:
    return _columns(beliefs) + _policy(beliefs) + _mixing(beliefs)


def prior_line(beliefs: TableBeliefs) -> str:
    if beliefs.prior_name is None:
        return "none"
    share = percent(float(beliefs.usage @ beliefs.belief.prior_share))
    return f"{trust_text(beliefs.lam)}; {share} of what the policy goes by is from {printable(beliefs.prior_name, 60)}"


def _belief(beliefs: TableBeliefs, checked_value: Estimate, checked: Improvement | None) -> str:
    """What the mean model expects, how much of that can't be checked, and whether the log disagrees."""
    value = beliefs.expected_value
    compared: list[tuple[str, float, Estimate | Improvement]] = [("value", value, checked_value)]
    expected = f"a value of about {_about(value, checked_value)}"
    if checked is not None and (beliefs.safe is None or beliefs.safe.passed):
        gain = float(beliefs.impact.sum())
        compared.insert(0, ("gain", gain, checked))
        expected = f"a gain of about {_about(gain, checked)} and {expected}"
        unchecked = beliefs.impact[beliefs.problem.pooled_visits == 0].sum()
        if abs(unchecked) > _precision(gain, checked) / 10:
            expected += f". Of that gain, {_about(unchecked, checked)} lies where no logged step can check it"
    for name, believed, estimate in compared:
        if not _covers(estimate, believed):
            side = "higher" if believed > estimate.mean else "lower"
            return f"the model expects {expected}. That {name} is {side} than the log bears out: go by the log"
    return f"the model expects {expected}"


def _precision(believed: float, checked: Estimate | Improvement) -> float:
    return abs(believed) / 10 if checked.reason else width(checked)


def _about(believed: float, checked: Estimate | Improvement) -> str:
    """With as many decimals as the log's own estimate has."""
    return amounts([believed], _precision(believed, checked))[0]


def _covers(estimate: Estimate | Improvement, number: float) -> bool:
    rounding = 1e-6 * abs(number)
    return estimate.interval[0] - rounding <= number <= estimate.interval[1] + rounding


def _columns(beliefs: TableBeliefs) -> str:
    """What is chosen by what, in the log's own words."""
    log = beliefs.study.fitted_log
    if log.state_columns in ((), ("state",)):
        return ""
    return f"{printable(log.action_column)} by {printable(', '.join(log.state_columns), 80)}: "


def _policy(beliefs: TableBeliefs) -> str:
    """With a horizon, the rule of each run of steps that share one."""
    layout = beliefs.problem.layout
    steps = np.atleast_2d(beliefs.likeliest) if beliefs.safe is None else changes(beliefs)[0]
    firsts = np.flatnonzero(np.diff(steps, axis=0, prepend=-2).any(axis=1))
    if len(firsts) == 1:
        return _rule(layout, steps[0]) + ", at every step" * (len(steps) > 1)
    rules = [
        f"{'step' if len(run) == 1 else 'steps'} {spans(run.tolist())[0]}: {_rule(layout, steps[run[0]])}"
        for run in np.split(np.arange(len(steps)), firsts[1:])
    ]
    if len(whole := ". ".join(rules)) <= 3 * (WIDTH - 10):
        return whole
    return f"{rules[0]}. It changes at {plural(len(firsts) - 1, 'later step')}, as the policy table shows"


def _mixing(beliefs: TableBeliefs) -> str:
    """Where a budget runs out within a state."""
    layout = beliefs.problem.layout
    mixed = int((np.atleast_2d(layout.best(beliefs.adopted)) < 1 - 1e-9)[:, ~layout.terminal].any(axis=0).sum())
    return f"; it mixes two actions in {plural(mixed, 'state')}" if mixed and beliefs.safe is None else ""


def _rule(layout: Layout, pairs: Ints) -> str:
    """A state that has no pair and is not terminal follows the baseline."""
    if (pairs < 0).all():
        return "the baseline"
    partial = bool((pairs[~layout.terminal] < 0).any())
    return _actions(layout, pairs, partial) + "; elsewhere the baseline" * partial


def _actions(layout: Layout, pairs: Ints, partial: bool) -> str:
    action = layout.action[pairs[pairs >= 0]]
    state = layout.state[pairs[pairs >= 0]]
    in_order = list(dict.fromkeys(action.tolist()))
    labels = [layout.actions[a] for a in in_order]
    names = [printable(label) if isinstance(label, str) else f"action {printable(label)}" for label in labels]
    if len(names) == 1 and not partial:
        return f"{names[0]} in every state"
    runs = [spans(layout.states.take(state[action == a])) for a in in_order]
    numbered = all(type(label) is int for label in layout.states)
    if numbered and all(isinstance(label, str) for label in labels) and all(len(s) == 1 for s in runs):
        whole = ", ".join(f"{name} {s[0]}" for name, s in zip(names, runs, strict=True))
    else:
        whole = "; ".join(f"{name} in {', '.join(s)}" for name, s in zip(names, runs, strict=True))
    if len(whole) <= 2 * (WIDTH - 10):
        return whole
    uses = sorted(zip(names, np.bincount(action)[in_order], strict=True), key=lambda use: -use[1])
    commonest = listing((f"{name} in {plural(n, 'state')}" for name, n in uses), 3)
    return f"{commonest}; the policy table lists every state"


def _start(beliefs: TableBeliefs) -> str:
    problem = beliefs.problem
    states = np.flatnonzero(problem.task.start)
    where = (
        f"in state {printable(problem.layout.states[states[0]])}"
        if len(states) == 1
        else f"in any of {len(states):,} states"
    )
    return f"{where} ({problem.start_source})"


def _prior(beliefs: TableBeliefs) -> str:
    sampling = beliefs.posterior.sampling
    if beliefs.prior_name is None and sampling is None:
        return "none"
    engine = beliefs.posterior.engine.replace("nuts", f"NUTS, {sampling and sampling.chains} chains").replace(
        "svi", "SVI"
    )
    valued = "; it guides the policy, and the model's value is from the log alone" * (
        beliefs.belief is not beliefs.belief.transitions
    )
    return f"{printable(beliefs.prior_name or 'none', 70)} (engine: {engine}){valued}"


def _trust(beliefs: TableBeliefs) -> str:
    visited = beliefs.problem.pooled_visits > 0
    trust = beliefs.belief.trust[visited]
    if beliefs.lam_option == "local" and len(trust) and len(trusts := beliefs.belief.trusts) > 1:
        each = " and ".join(f"{by_pair[visited].mean():.2f} for {site}" for site, by_pair in trusts.items())
        return f"λ = {each} on average (evidence bound); tables show each pair's lower"
    if beliefs.lam_option == "local" and len(trust):
        return f"λ = {beliefs.lam:.2f} on average, from {trust.min():.2f} to {trust.max():.2f} by pair (evidence bound)"
    how = "as given" if isinstance(beliefs.lam_option, float) else "chosen"
    objective = f"{beliefs.bound_name} objective {beliefs.plan.score.objective:,.4g}"
    return f"λ = {beliefs.lam:.3g} for all pairs, {how} ({objective})"


def _adds(beliefs: TableBeliefs) -> list[tuple[str, str]]:
    """Whether a trusted prior on `T` knows more than what is easy to know."""
    belief = beliefs.belief
    if not (belief.trusts.get("T", np.zeros(1)).max() > LEAST_TRUST and belief.transitions.cells.n.any()):
        return []
    gain, error = added(belief.transitions)
    beyond = "knowing which outcomes are possible and what a state's actions share"
    if gain < max(2 * error, 0.005):
        return [("It adds", f"nothing that this log shows, beyond {beyond}")]
    return [("It adds", f"{np.expm1(gain):.0%} to a logged outcome's probability, beyond {beyond}")]


def _coverage(beliefs: TableBeliefs) -> str:
    problem = beliefs.problem
    own = (problem.visits > 0).sum()
    pooled = (problem.pooled_visits > 0).sum()
    pairs = problem.layout.n_pairs
    tied = f"; {percent(pooled / pairs)} once tied pairs share their data" * (problem.task.tied is not None)
    return f"{own:,} of {pairs:,} state-action pairs visited ({percent(own / pairs)}){tied}"


def _rests_on(beliefs: TableBeliefs) -> str:
    blind = beliefs.chosen[beliefs.basis[beliefs.chosen] != "data"]
    steps = f", which are {percent(beliefs.usage[np.unique(blind)].sum())} of its steps" * bool(len(blind))
    no_data = f"no data in {len(blind):,} of {plural(len(beliefs.chosen), 'decision')}{steps}"
    if not len(blind):
        no_data = "logged steps in every decision"
    if beliefs.prior_name is None:
        return no_data
    share = float(beliefs.usage @ beliefs.belief.prior_share)
    return f"the prior for {percent(share)} of what is known where the policy goes; {no_data}"
