"""What a prior on `T` adds to a strong reference.

Trust is measured against a reference that lets anything follow anything, so a prior earns it merely by knowing
which outcomes are possible. The reference here is told that, and learns what a state's actions share.
"""

import numpy as np

from pbppl.core.arrays import Floats, sum_by
from pbppl.core.pooling import predictive_strengths
from pbppl.tabular.posterior.transitions import Transitions


def added(belief: Transitions) -> tuple[float, float]:
    """The mean log ratio of a step's probabilities under the two, had it been left out; and its standard error."""
    cells = belief.cells
    seen = cells.counts > 0
    counts, chances = belief.left_out()
    totals = cells.n[cells.group[seen]]
    bases = _bases(belief)[:, seen]
    strengths = predictive_strengths(counts, totals, bases)
    reference = (counts - 1 + strengths @ bases) / (totals - 1 + strengths.sum())
    ratio = np.log(chances / reference)
    mean = np.average(ratio, weights=counts)
    return float(mean), float(np.sqrt(counts @ (ratio - mean) ** 2) / counts.sum())


def _bases(belief: Transitions) -> Floats:
    """Three distributions over each group's cells, with shape (3, E). The first stands in where another says nothing.

    They are even over all outcomes, even over those that the prior allows, and as under the state's other actions.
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
