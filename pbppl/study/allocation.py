"""The best actions for given rows within a total: a multiple-choice knapsack."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import eye_array, kron

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import OptionError

#: This many rows, the nearest to changing their action, are settled by an integer programme.
_CORE = 60


def allocated(scores: Floats, uses: Floats, total: float, rng: np.random.Generator) -> Ints:
    """(n,) the actions with the highest sum of (n, A) scores whose (A,) uses add up to at most the total.

    A score of −∞ rules an action out, and a row with no action left gets −1. Equal rows are served in a random order.
    """
    chosen = np.full(len(scores), -1)
    rows = rng.permutation(np.flatnonzero(np.isfinite(scores).any(axis=1)))
    scores = scores[rows]
    total += 1e-9 * uses.max()
    least = np.where(np.isfinite(scores), uses, np.inf).min(axis=1, initial=np.inf).sum()
    if least > total:
        raise OptionError(
            f"The budget can't be met: it is {total:g}, and these rows use at least {least:g}. Raise it, or pass fewer."
        )
    if len(rows):
        chosen[rows] = _settled(scores - scores.max(axis=1, keepdims=True), uses, total)
    return chosen


def _settled(scores: Floats, uses: Floats, total: float) -> Ints:
    def best(price: float) -> Ints:
        return (scores - price * uses).argmax(axis=1)

    if uses[best(0)].sum() <= total:
        return best(0)
    low = 0.0
    high = (1e-300 - 2 * scores[np.isfinite(scores)].min()) / np.diff(np.unique(uses)).min()
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if uses[best(middle)].sum() > total else (low, middle)

    # The rows that are torn at that price take the dearer action in turn, while there is room.
    sparing = best(high)
    spending = best(low)
    served = np.cumsum(uses[spending] - uses[sparing]) <= total - uses[sparing].sum()
    chosen = np.where(served, spending, sparing)

    priced = np.sort(scores - high * uses, axis=1)
    from_turn = np.abs(np.arange(len(scores)) - served.sum())
    core = np.lexsort((from_turn, (priced[:, -1] - priced[:, -2]) * (sparing == spending)))[:_CORE]
    room = total - uses[chosen].sum() + uses[chosen[core]].sum()
    chosen[core] = _exact(scores[core], uses, room, chosen[core])
    return chosen


def _exact(scores: Floats, uses: Floats, total: float, otherwise: Ints) -> Ints:
    n, n_actions = scores.shape
    possible = np.isfinite(scores)
    losses = -np.where(possible, scores, 0)
    one_each = LinearConstraint(kron(eye_array(n), np.ones((1, n_actions))), 1, 1)
    within = LinearConstraint(np.tile(uses, n) / uses.max(), ub=total / uses.max())
    solution = milp(
        losses.ravel() / (np.median(losses.max(axis=1)) or 1),
        constraints=[one_each, within],
        integrality=1,
        bounds=Bounds(0, 1.0 * possible.ravel()),
        options={"mip_rel_gap": 1e-9, "node_limit": 2000},
    )
    found = otherwise if solution.x is None else solution.x.reshape(n, n_actions).argmax(axis=1)
    gain = (scores[np.arange(n), found] - scores[np.arange(n), otherwise]).sum()
    return found if gain > 0 and uses[found].sum() <= total else otherwise
