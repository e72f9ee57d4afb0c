"""The references: what a prior becomes, under the evidence bound, when it is not trusted at all."""

from typing import Any

import numpy as np

from pbppl.arrays import Floats
from pbppl.errors import PriorError, TaskError
from pbppl.priors.data import NormalPrior
from pbppl.problem import Layout
from pbppl.task import Task

#: A relaxed site has κλ/(1 − λ) times the reference's weight. κ only spaces the grid of λ.
KAPPA = {"T": 10.0, "Q": 100.0}
#: That weight at λ = 1, where the site is certain. No log can move it.
CERTAIN = 1e12


def relaxed_weight(lam: Any, target: str) -> Any:
    """How many times the reference's weight a site's value has, at trust λ."""
    return np.where(lam < 1, KAPPA[target] * lam / np.maximum(1 - lam, 1e-300), CERTAIN)


def reference_concentration(shape: tuple[int, ...], task: Task | None) -> Floats:
    """One pseudo-count a pair, spread evenly over its possible outcomes, for a `T` of this shape."""
    even = np.broadcast_to(1 / shape[-1], shape)
    if task is None or task.successors is None:
        return even
    layout = Layout.of(task)
    layout.by_pair(even, "The prior's T", PriorError)
    groups = np.zeros((layout.n_groups, layout.width))
    group, slot = layout.outcomes()
    groups[group, slot] = 1 / layout.n_outcomes[group]
    reference = even.copy()
    index = layout.state, layout.action
    reference[index if task.tied is None or len(shape) == 3 else task.tied[index]] = groups[layout.group]
    return reference


def reference_normal(values: tuple[float, float] | None) -> NormalPrior:
    """The Normal that is centred on the range of values, and has its ends one standard deviation away."""
    if values is None:
        raise TaskError(
            "A prior on Q needs the range of possible values. Give the task `return_range`; with a gamma below 1, "
            "`reward` or `reward_range` will do."
        )
    low, high = values
    return NormalPrior(np.array((low + high) / 2), np.array(((high - low) / 2 or 1.0) ** -2))
