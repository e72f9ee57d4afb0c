"""Warnings about what the model's belief in a policy's value rests on. Each names its mend."""

import numpy as np

from pbppl.core.formatting import amounts
from pbppl.core.labels import listing, percent
from pbppl.study.answers import Estimate, width
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.planning.chain import policy_values
from pbppl.tabular.planning.linear import SMALL
from pbppl.tabular.problem.layout import rewards_only

#: The share of the policy's steps on unvisited pairs from which a warning is due.
_LEANING = 0.02


def belief_warnings(beliefs: TableBeliefs, value: Estimate) -> list[str]:
    """`value` is the log's own estimate, whose width says what is large enough to matter."""
    found = [_unseen_transitions(beliefs, value), _leaning_on_prior(beliefs), _heavy_tail(beliefs), _few_draws(beliefs)]
    return list(filter(None, found))


def _states_on(beliefs: TableBeliefs, basis: str) -> tuple[float, str]:
    """The share of the policy's steps on pairs of this basis, and their states, the busiest first."""
    layout = beliefs.problem.layout
    pairs = np.unique(beliefs.chosen[beliefs.basis[beliefs.chosen] == basis])
    pairs = pairs[np.argsort(-beliefs.usage[pairs], kind="stable")]
    return beliefs.usage[pairs].sum(), listing(map(repr, dict.fromkeys(layout.states.take(layout.state[pairs]))), 4)


def _unseen_transitions(beliefs: TableBeliefs, value: Estimate) -> str | None:
    """The reference lets anything follow anything. Does the value depend on that?"""
    task = beliefs.problem.task
    with_ = beliefs.expected_value
    model = beliefs.belief.transitions.mean_model(with_reference=False)
    without = float(policy_values(model, beliefs.adopted)[0] @ task.start)
    share, states = _states_on(beliefs, "none")
    causes = []
    if abs(with_ - without) > _material(beliefs, value) + 1e-6 * abs(with_):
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


def _material(beliefs: TableBeliefs, value: Estimate) -> float:
    """The least change that matters: half the expected gain, within a tenth and half of the value's interval."""
    interval = width(value)
    gain = abs(beliefs.impact.sum()) if beliefs.baseline else interval
    return float(np.clip(gain / 2, interval / 10, interval / 2))


def _leaning_on_prior(beliefs: TableBeliefs) -> str | None:
    share, states = _states_on(beliefs, "prior")
    if share < _LEANING:
        return None
    return (
        f"{percent(share)} of the policy's steps rest on the prior alone (state {states}). The log never tried "
        "those actions there, so trust is extrapolated. Check the prior there, log some tries, or raise `caution`."
    )


def _heavy_tail(beliefs: TableBeliefs) -> str | None:
    """It takes draws, which are too slow to make unasked for a large problem."""
    task = beliefs.problem.task
    if task.gamma < 1 or task.horizon or len(task.start) > SMALL:
        return None
    value = beliefs.believed_value
    draws = beliefs.V @ task.start
    slack = value.interval[1] - value.interval[0] + 1e-6 * abs(value.mean)
    if np.abs(draws - np.median(draws)).max() <= 100 * slack:
        return None
    return (
        "In some posterior draws the policy hardly ever ends, and those dominate the model's mean value. "
        "Read the interval instead, or use a gamma (γ) below 1."
    )


def _few_draws(beliefs: TableBeliefs) -> str | None:
    draws = beliefs.draws
    needed = int(np.ceil(2 / beliefs.options.delta))
    if draws >= needed:
        return None
    return f"{draws} draws can't locate the ends of the credible interval. Raise `draws` to at least {needed:,}."
