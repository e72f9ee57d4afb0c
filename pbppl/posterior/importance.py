"""Letting the draws from one Dirichlet posterior stand for another, as the paper's discussion proposes."""

import numpy as np
from scipy.special import gammaln, softmax

from pbppl.arrays import Floats, Ints, sum_by


def dirichlet_weights(log_T: Floats, drawn: Floats, wanted: Floats) -> Floats:
    """(n,) weights, summing to 1, that turn (E, n) draws from one (E,) concentration into draws from another.

    The ratio of the two densities is in proportion to Π T^(wanted − drawn).
    """
    differs = wanted != drawn
    return softmax((wanted - drawn)[differs] @ log_T[differs])


def effective_size(weights: Floats) -> float:
    """(Σw)² / Σw²: about how many independent draws the weighted ones are worth."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def effective_share(drawn: Floats, wanted: Floats, group: Ints) -> float:
    """What `effective_size` tends to, as a share of the draws: B(wanted)² / (B(drawn) B(2 wanted − drawn)).

    It is known before drawing, and sees the rare large weights that a sample misses.
    """
    used = (drawn > 0) | (wanted > 0)
    drawn = drawn[used]
    wanted = wanted[used]
    group = group[used]
    if (drawn == 0).any() or (2 * wanted <= drawn).any():
        return 0.0

    def log_beta(a: Floats) -> float:
        return float(gammaln(a).sum() - gammaln(sum_by(group, a, 0)).sum())

    return float(np.exp(2 * log_beta(wanted) - log_beta(drawn) - log_beta(2 * wanted - drawn)))
