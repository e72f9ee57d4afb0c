"""Warnings about what a fitted policy's value rests on. Each names its mend."""

import numpy as np

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.folds import logger_changed
from pbppl.core.labels import listing, percent
from pbppl.results.formatting import amounts, width
from pbppl.tabular.planning.chain import policy_values
from pbppl.tabular.planning.linear import SMALL
from pbppl.tabular.problem.layout import rewards_only

#: The share of the policy's steps on unvisited pairs from which a warning is due.
_LEANING = 0.02


def all_warnings(assessment: Assessment) -> list[str]:
    """Those from fitting, from the checks of the log, and about what the value rests on."""
    found = [_unchecked(assessment), _changing_logger(assessment)]
    found += [*assessment.fitting_warnings, *(check.warning for check in assessment.checks)]
    found += [check(assessment) for check in (_unseen_transitions, _leaning_on_prior, _heavy_tail, _few_draws)]
    return list(filter(None, found))


def _unchecked(assessment: Assessment) -> str | None:
    if assessment.held_out is not None:
        return None
    return (
        "Release 0.1.0 saved this fit, and its verdict was never checked on held-out data. Its numbers are the "
        "model's own belief, which flatters the policy that it chose. Fit the log again for a checked verdict."
    )


def _changing_logger(assessment: Assessment) -> str | None:
    """Where the dealt folds alone would say "better", and the forward folds withhold that or can't tell."""
    gain = assessment.held_out.gain if assessment.held_out else None
    shown = assessment.improvement
    if gain is None or shown is None or gain.method != "cross-fitted" or shown.verdict == "guaranteed better":
        return None
    delta = assessment.options.delta / assessment.rivals
    log = assessment.study.fitted_log
    if gain.spanned and gain.interval(delta)[0] <= 0 < gain.spanned[0].interval(delta)[0]:
        return (
            "The logger's choices changed along the log. So its later steps must confirm the gain of what the earlier "
            "ones teach, and they don't yet. If its episodes are independent, and no choice depended on another's "
            "outcome, pass split='episodes' to judge by all of them alike."
        )
    if not gain.spanned and gain.interval(delta)[0] > 0 and logger_changed(log, assessment.options.split):
        return (
            "The logger's choices changed along the log, and its later steps can't check what the earlier ones teach. "
            'If it was learning from the outcomes, "probably better" comes too easily. Confirm it with a trial.'
        )
    return None


def _states_on(assessment: Assessment, basis: str) -> tuple[float, str]:
    """The share of the policy's steps on pairs of this basis, and their states, the busiest first."""
    layout = assessment.problem.layout
    pairs = np.unique(assessment.chosen[assessment.basis[assessment.chosen] == basis])
    pairs = pairs[np.argsort(-assessment.usage[pairs], kind="stable")]
    return assessment.usage[pairs].sum(), listing(map(repr, dict.fromkeys(layout.states.take(layout.state[pairs]))), 4)


def _unseen_transitions(assessment: Assessment) -> str | None:
    """The reference lets anything follow anything. Does the value depend on that?"""
    task = assessment.problem.task
    with_ = assessment.expected_value
    model = assessment.belief.transitions.mean_model(with_reference=False)
    without = float(policy_values(model, assessment.policy)[0] @ task.start)
    share, states = _states_on(assessment, "none")
    causes = []
    if abs(with_ - without) > _material(assessment) + 1e-6 * abs(with_):
        shown = amounts([without, with_], abs(with_ - without))
        causes.append(f"without them the mean model gives {shown[0]}, not {shown[1]}")
    if share >= _LEANING:
        causes.append(f"{percent(share)} of the policy's steps take an action never tried there (state {states})")
    if not causes:
        return None
    if rewards_only(task):
        return f"{causes[-1]}. Their rewards are borrowed from other pairs. Log some tries, or raise `caution`."
    fields = {
        "successors": "the states that can follow in `successors`",
        "tied": "pairs that behave alike in `tied`",
    }
    missing = [advice for name, advice in fields.items() if getattr(task, name) is None]
    mend = f"Declare {' and '.join(missing)}, or add" if missing else "Add"
    return f"The model's value rests on transitions that were never seen: {'; '.join(causes)}. {mend} data or a prior."


def _material(assessment: Assessment) -> float:
    """The least change that matters: half the expected gain, within a tenth and half of the value's interval."""
    interval = width(assessment.value)
    gain = abs(assessment.impact.sum()) if assessment.baseline else interval
    return float(np.clip(gain / 2, interval / 10, interval / 2))


def _leaning_on_prior(assessment: Assessment) -> str | None:
    share, states = _states_on(assessment, "prior")
    if share < _LEANING:
        return None
    return (
        f"{percent(share)} of the policy's steps rest on the prior alone (state {states}). The log never tried "
        "those actions there, so trust is extrapolated. Check the prior there, log some tries, or raise `caution`."
    )


def _heavy_tail(assessment: Assessment) -> str | None:
    """It takes draws, which are too slow to make unasked for a large problem."""
    task = assessment.problem.task
    if task.gamma < 1 or task.horizon or len(task.start) > SMALL:
        return None
    value = assessment.believed_value
    draws = assessment.V @ task.start
    slack = value.interval[1] - value.interval[0] + 1e-6 * abs(value.mean)
    if np.abs(draws - np.median(draws)).max() <= 100 * slack:
        return None
    return (
        "In some posterior draws the policy hardly ever ends, and those dominate the model's mean value. "
        "Read the interval instead, or use a gamma (γ) below 1."
    )


def _few_draws(assessment: Assessment) -> str | None:
    draws = assessment.draws
    needed = int(np.ceil(2 / assessment.options.delta))
    if draws >= needed:
        return None
    return f"{draws} draws can't locate the ends of the credible interval. Raise `draws` to at least {needed:,}."
