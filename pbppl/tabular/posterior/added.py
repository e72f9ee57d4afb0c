"""What a prior on `T` adds to a strong reference.

Trust is measured against a reference that lets anything follow anything, so a prior earns it merely by knowing
which outcomes are possible. The reference here is told that, and learns what a state's actions share.
"""

import numpy as np
from scipy.optimize import minimize

from pbppl.core.arrays import Floats, sum_by
from pbppl.tabular.posterior.transitions import Transitions

#: The reference's three strengths are fitted on about this many distinct observations.
_SAMPLE = 20_000


def added(belief: Transitions) -> tuple[float, float]:
    """The mean log ratio of a step's probabilities under the two, had it been left out; and its standard error."""
    cells = belief.cells
    seen = cells.counts > 0
    counts, chances = belief.left_out()
    others = cells.n[cells.group[seen]] - 1
    bases = _bases(belief)[:, seen]
    strengths = _strengths(*(each[..., :: 1 + len(counts) // _SAMPLE] for each in (counts, others, bases)))
    reference = (counts - 1 + strengths @ bases) / (others + strengths.sum())
    ratio = np.log(chances / reference)
    mean = np.average(ratio, weights=counts)
    return float(mean), float(np.sqrt(counts @ (ratio - mean) ** 2) / counts.sum())


def _bases(belief: Transitions) -> Floats:
    """(3, E) chances: even over all outcomes, even over those that the prior allows, and as under the state's other
    actions. The first stands in where another says nothing.
    """
    cells = belief.cells
    layout = cells.problem.layout
    even = 1 / cells.n_outcomes[cells.group]
    possible = belief.prior_mean().probability[0] > 0
    pair = layout.leader[cells.group]
    move = layout.state[pair] * (len(layout.states) + 1) + layout.next_state(pair, cells.slot) + 1
    move = np.unique(move, return_inverse=True)[1]
    elsewhere = sum_by(move, cells.counts, 0)[move] - cells.counts
    bases = [even]
    for weight in (possible, elsewhere):
        total = cells.total(weight)[cells.group]
        bases.append(np.where(total > 0, weight / np.maximum(total, 1), even))
    return np.stack(bases)


def _strengths(counts: Floats, others: Floats, bases: Floats) -> Floats:
    """The pseudo-counts of each base that predict a left-out step best."""

    def loss(logs: Floats) -> tuple[float, Floats]:
        strengths = np.exp(logs)
        above = counts - 1 + strengths @ bases
        below = others + strengths.sum()
        slope = strengths * (bases @ (counts / above) - (counts / below).sum())
        return -float(counts @ np.log(above / below)), -slope

    return np.exp(minimize(loss, np.zeros(3), jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * 3).x)
