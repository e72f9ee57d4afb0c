"""Which changes to the baseline a safe fit kept, and which it left for more data."""

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.tabular.beliefs import TableBeliefs


def changes(beliefs: TableBeliefs) -> tuple[Ints, Ints]:
    """(H, S) the pairs that replace the baseline, and the learned policy's where none does; else −1."""
    layout = beliefs.problem.layout
    baseline = beliefs.baseline_policy

    def departs(policy: Floats) -> Floats:
        return np.atleast_2d(layout.best(np.abs(policy - baseline)))

    kept = departs(beliefs.adopted) > 1e-9
    left = (departs(beliefs.proposed) > 1e-9) & ~kept
    return np.where(kept, beliefs.likeliest, -1), np.where(left, beliefs.plan.pairs, -1)


def count_changes(beliefs: TableBeliefs) -> tuple[int, int]:
    """In how many states a change was kept, and in how many one was left, at any step."""
    kept, left = (int((pairs >= 0).any(axis=0).sum()) for pairs in changes(beliefs))
    return kept, left
