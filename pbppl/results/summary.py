"""The one-screen printout of a fit."""

import textwrap

import numpy as np

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import Estimate, Improvement
from pbppl.core.arrays import Ints
from pbppl.core.labels import listing, percent, plural
from pbppl.data.task import Task
from pbppl.results.changes import changes, safe_text
from pbppl.results.formatting import (
    amounts,
    estimate_lines,
    guarantee_text,
    interval_text,
    printable,
    spans,
    verdict_text,
    width,
)
from pbppl.tabular.posterior.added import added
from pbppl.tabular.problem import Layout

_WIDTH = 100
_MOST_WARNINGS = 3
#: A prior that no pair trusts more than this has been dropped.
_LEAST_TRUST = 0.1


def with_warnings(lines: list[tuple[str, str]], warnings: list[str]) -> str:
    """The sections, and the first few warnings."""
    shown = [printable(warning, 500) for warning in warnings[:_MOST_WARNINGS]]
    shown += [f"{len(warnings) - len(shown)} more are in fit.warnings."] * (len(warnings) > len(shown))
    return laid_out([*lines, *(("Warning", warning) for warning in shown)])


def laid_out(lines: list[tuple[str, str]]) -> str:
    """Titled lines, wrapped to a terminal's width."""
    return "\n".join(
        textwrap.fill(line, _WIDTH, initial_indent=f"{title:<10}", subsequent_indent=" " * 10, break_on_hyphens=False)
        for title, line in lines
    )


def sections(assessment: Assessment) -> list[tuple[str, str]]:
    """Each line of the printout, with its title."""
    delta = assessment.options.delta
    rewards = "; rewards estimated from the log" * assessment.problem.rewards.logged
    lines = estimate_lines(assessment.value, assessment.improvement, delta)
    if assessment.baseline is None:
        lines.insert(0, ("Verdict", verdict_text(None, delta)))
    else:
        if assessment.climb and not assessment.climb.passed:
            lines[0] = ("Verdict", "not shown: no change is guaranteed to be better, so the policy is the baseline")
        worth = interval_text(assessment.baseline_value, delta)[0]
        lines.append(("Baseline", f"{assessment.baseline.description}; its value is {worth}"))
    return [
        *lines,
        *([("Safe", safe_text(assessment))] if assessment.climb else []),
        ("Policy", _columns(assessment) + _policy(assessment)),
        ("Guarantee", guarantee_text(assessment.guarantee, assessment.value)),
        *[("Belief", belief_text(assessment))] * (assessment.held_out is not None),
        ("Task", f"{task_length(assessment.problem.task)}; start {_start(assessment)}{rewards}"),
        ("Prior", _prior(assessment)),
        *[("Trust", _trust(assessment))] * (assessment.prior_name is not None),
        *_adds(assessment),
        ("Log", assessment.log_summary),
        ("Coverage", _coverage(assessment)),
        ("Rests on", _rests_on(assessment)),
    ]


def belief_text(assessment: Assessment) -> str:
    """What the mean model expects, how much of that can't be checked, and whether the log disagrees."""
    value = assessment.expected_value
    compared: list[tuple[str, float, Estimate | Improvement]] = [("value", value, assessment.value)]
    expected = f"a value of about {_about(value, assessment.value)}"
    if (checked := assessment.improvement) is not None:
        gain = float(assessment.impact.sum())
        compared.insert(0, ("gain", gain, checked))
        expected = f"a gain of about {_about(gain, checked)} and {expected}"
        unchecked = assessment.impact[assessment.problem.pooled_visits == 0].sum()
        if abs(unchecked) > _precision(gain, checked) / 100:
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


def _columns(assessment: Assessment) -> str:
    """What is chosen by what, in the log's own words."""
    log = assessment.study.fitted_log
    if log.state_columns in ((), ("state",)):
        return ""
    return f"{printable(log.action_column)} by {printable(', '.join(log.state_columns), 80)}: "


def _policy(assessment: Assessment) -> str:
    """With a horizon, the rule of each run of steps that share one."""
    layout = assessment.problem.layout
    steps = np.atleast_2d(assessment.learned.pairs) if assessment.climb is None else changes(assessment)[0]
    firsts = np.flatnonzero(np.diff(steps, axis=0, prepend=-2).any(axis=1))
    if len(firsts) == 1:
        return _rule(layout, steps[0]) + ", at every step" * (len(steps) > 1)
    rules = [
        f"{'step' if len(run) == 1 else 'steps'} {spans(run.tolist())[0]}: {_rule(layout, steps[run[0]])}"
        for run in np.split(np.arange(len(steps)), firsts[1:])
    ]
    if len(whole := ". ".join(rules)) <= 3 * (_WIDTH - 10):
        return whole
    return f"{rules[0]}. It changes at {plural(len(firsts) - 1, 'later step')}, as the policy table shows"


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
    if len(whole) <= 2 * (_WIDTH - 10):
        return whole
    uses = sorted(zip(names, np.bincount(action)[in_order], strict=True), key=lambda use: -use[1])
    commonest = listing((f"{name} in {plural(n, 'state')}" for name, n in uses), 3)
    return f"{commonest}; the policy table lists every state"


def task_length(task: Task) -> str:
    discount = f"γ = {task.gamma:.10g}"
    if task.horizon is None:
        return discount
    return plural(task.horizon, "step") + f", {discount}" * (task.gamma < 1 and task.horizon > 1)


def _start(assessment: Assessment) -> str:
    problem = assessment.problem
    states = np.flatnonzero(problem.task.start)
    where = (
        f"in state {printable(problem.layout.states[states[0]])}"
        if len(states) == 1
        else f"in any of {len(states):,} states"
    )
    return f"{where} ({problem.start_source})"


def _prior(assessment: Assessment) -> str:
    sampling = assessment.posterior.sampling
    if assessment.prior_name is None and sampling is None:
        return "none"
    engine = assessment.posterior.engine.replace("nuts", f"NUTS, {sampling and sampling.chains} chains").replace(
        "svi", "SVI"
    )
    valued = "; it guides the policy, and the model's value is from the log alone" * (
        assessment.belief is not assessment.belief.transitions
    )
    return f"{printable(assessment.prior_name or 'none', 70)} (engine: {engine}){valued}"


def _trust(assessment: Assessment) -> str:
    visited = assessment.problem.pooled_visits > 0
    trust = assessment.belief.trust[visited]
    if assessment.lam_option == "local" and len(trust) and len(trusts := assessment.belief.trusts) > 1:
        each = " and ".join(f"{by_pair[visited].mean():.2f} for {site}" for site, by_pair in trusts.items())
        return f"λ = {each} on average (evidence bound); tables show each pair's lower"
    if assessment.lam_option == "local" and len(trust):
        return (
            f"λ = {assessment.lam:.2f} on average, from {trust.min():.2f} to {trust.max():.2f} by pair (evidence bound)"
        )
    how = "as given" if isinstance(assessment.lam_option, float) else "chosen"
    objective = f"{assessment.bound_name} objective {assessment.learned.score.objective:,.4g}"
    return f"λ = {assessment.lam:.3g} for all pairs, {how} ({objective})"


def _adds(assessment: Assessment) -> list[tuple[str, str]]:
    """Whether a trusted prior on `T` knows more than what is easy to know."""
    belief = assessment.belief
    if not (belief.trusts.get("T", np.zeros(1)).max() > _LEAST_TRUST and belief.transitions.cells.n.any()):
        return []
    gain, error = added(belief.transitions)
    beyond = "knowing which outcomes are possible and what a state's actions share"
    if gain < max(2 * error, 0.005):
        return [("It adds", f"nothing that this log shows, beyond {beyond}")]
    return [("It adds", f"{np.expm1(gain):.0%} to a logged outcome's probability, beyond {beyond}")]


def _coverage(assessment: Assessment) -> str:
    problem = assessment.problem
    own = (problem.visits > 0).sum()
    pooled = (problem.pooled_visits > 0).sum()
    pairs = problem.layout.n_pairs
    tied = f"; {percent(pooled / pairs)} once tied pairs share their data" * (problem.task.tied is not None)
    return f"{own:,} of {pairs:,} state-action pairs visited ({percent(own / pairs)}){tied}"


def _rests_on(assessment: Assessment) -> str:
    blind = assessment.chosen[assessment.basis[assessment.chosen] != "data"]
    steps = f", which are {percent(assessment.usage[np.unique(blind)].sum())} of its steps" * bool(len(blind))
    no_data = f"no data in {len(blind):,} of {plural(len(assessment.chosen), 'decision')}{steps}"
    if not len(blind):
        no_data = "logged steps in every decision"
    if assessment.prior_name is None:
        return no_data
    share = float(assessment.usage @ assessment.belief.prior_share)
    return f"the prior for {percent(share)} of what is known where the policy goes; {no_data}"
