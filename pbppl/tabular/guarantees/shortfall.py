"""Roughly how much data a guarantee would take. It is an estimate, and may be off by a factor of three or more."""

import numpy as np

from pbppl.core.arrays import Floats, sum_by
from pbppl.tabular.guarantees.guess import completed, empirical_model, expected_visits, outcome_variances
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.planning.chain import step_values

#: A bound lies about this many standard errors below the truth, and this many spans over the number of runs.
_ERRORS = 2.0
_SPANS = 2.5
#: A logger is taken never to try a pair if it did not in this many visits for each of the state's pairs.
_NEVER = 20


def steps_needed(sample: Sample, policy: Floats, baseline: Floats | None, gain: float | None) -> float | None:
    """How many steps like the sample's would give even odds of guaranteeing a `gain` of this size; or with no
    baseline, a value above the lowest. `None` if no number would.
    """
    declared = sample.declared
    layout = declared.layout
    policies = [policy] if baseline is None else [policy, baseline]
    model = empirical_model(sample, *policies)
    values = step_values(model, completed(model, policy))
    span = declared.width
    if gain is None:
        gain = span = float(values[0] @ sample.start - declared.low)
    if gain <= 0:
        return None

    needs = [sum_by(layout.group, expected_visits(sample, model, each), layout.n_groups) for each in policies]
    demand = np.max(needs, axis=0)
    visits = sample.heights[layout.group]
    tries = sum_by(layout.state, visits, 0)[layout.state] / np.bincount(layout.state)[layout.state]
    never = ((visits == 0) & (tries >= _NEVER))[layout.leader]
    spare = gain / span / 2 - demand[never].sum()
    if spare <= 0:
        return None

    demand = demand * ~never
    heights = sample.heights + 0.5
    sizes = heights.sum() / max(demand.sum(), 1) * 0.8 ** np.arange(100)
    runs = next((n for n in sizes if np.maximum(demand - heights / n, 0).sum() <= spare / 5), sizes[-1])
    apart = np.abs(needs[0] - sum(needs[1:])) * ~never
    se = np.sqrt(outcome_variances(sample, values[len(values) // 2])[layout.leader] @ (apart**2 / heights))
    # At x² times the sample, the bound reaches 0 where gain = a/x + b/x².
    a = _ERRORS * se
    b = _SPANS * span / runs
    return float(((a + np.sqrt(a**2 + 4 * b * gain)) / (2 * gain)) ** 2 * sample.heights.sum())
