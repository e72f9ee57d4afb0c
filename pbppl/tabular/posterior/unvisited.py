"""What to do in a state that the log never acted in: what the logger did in the states that pay most like it.

A plan knows only such a state's declared rewards, and by itself would take the action that is cheapest at once.
"""

import numpy as np
from scipy.spatial import KDTree

from pbppl.core.arrays import Bools
from pbppl.tabular.problem import Problem

#: This many kinds of state are asked. What their actions pay may differ from the state's by this share of its spread.
_ASKED = 2
_ALIKE = 0.25


def unlike_logger(problem: Problem, unknown: Bools) -> Bools:
    """(P,) the pairs to leave alone in the (S,) `unknown` states."""
    layout = problem.layout
    declares_moves = layout.successors is not None or layout.task.tied is not None
    visits = layout.to_table(problem.visits, 0)
    visited = visits.any(axis=1)
    if problem.rewards.logged or declares_moves or not (layout.gamma and unknown.any() and visited.any()):
        return np.zeros(layout.n_pairs, dtype=bool)
    pays = layout.to_table(np.broadcast_to(problem.rewards.uniform_mean, layout.n_pairs), 0)
    kinds, kind = np.unique(pays[visited], axis=0, return_inverse=True)
    habits = np.zeros(kinds.shape)
    np.add.at(habits, kind.ravel(), visits[visited])

    own = pays[unknown]
    nearest = KDTree(kinds).query(own, range(1, min(_ASKED, len(kinds)) + 1))[1]
    alike = np.ptp(kinds[nearest] - own[:, None], axis=2) <= (_ALIKE + 1e-9) * np.ptp(own, axis=1, keepdims=True)
    votes = np.zeros(pays.shape)
    votes[unknown] = (habits[nearest] * alike[..., None]).sum(axis=1)
    voted = votes[layout.state, layout.action]
    return voted < layout.best(voted)[layout.state]
