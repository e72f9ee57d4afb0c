"""Where a policy spends its time, among the observations of a log."""

from typing import NamedTuple

import numpy as np

from pbppl.core.arrays import Floats, sum_by
from pbppl.features.bellman import LONGEST, Bellman


class Stage(NamedTuple):
    """A policy's discounted steps at one stage: (O,) at each observation, and the (O, A) weight of a logged step."""

    mass: Floats
    weights: Floats


def occupancy(bellman: Bellman, policy: Floats, start: Floats) -> list[Stage]:
    """Each stage of a (T, O, A) policy, from an (O,) start distribution.

    The weights are those with which the regression makes its Q-values out of its targets, run forwards from the start
    and kept from 0 to the largest that a fitted step has. Where actions do nothing, they hardly depend on the policy.
    """
    steps = bellman.steps
    mass = start
    stages: list[Stage] = []
    for t in range(steps.task.horizon or int(2 * min(steps.lifetime, LONGEST)) + 1):
        stage = min(t, steps.stages - 1)
        regression = bellman.trusts[bellman.which(stage)].regression
        total = float(mass.sum())
        weights = bellman.features.values(
            regression.covariance @ bellman.features.totals(mass[:, None] * policy[stage])
        )
        weights = np.maximum(weights + (total - regression.at_steps(weights).sum()) / len(regression.state), 0)
        logged = regression.at_steps(weights)
        last = Stage(mass, np.minimum(weights, logged.max()) * np.float64(total / (logged.sum() or 1)))
        going = last.weights[steps.state, steps.action] * steps.onward * steps.known
        mass = sum_by(steps.next_state, going, len(mass))
        stages = [*stages, last] if steps.task.horizon or not stages else [_added(stages[0], last, 1)]
        if steps.task.horizon is None and mass.sum() < 1e-3:
            break
    if steps.task.horizon is None:  # The rest is like the last step, and dwindles as that did.
        return [_added(stages[0], last, mass.sum() / max(total - mass.sum(), total / steps.lifetime))]
    return stages


def _added(one: Stage, other: Stage, times: float) -> Stage:
    return Stage(one.mass + times * other.mass, one.weights + times * other.weights)
