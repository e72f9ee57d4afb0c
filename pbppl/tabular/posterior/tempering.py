"""A grid of λ, as weights on the prior and on the reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pbppl.core.arrays import Floats

#: The weight of a relaxed site at λ = 1, where it is certain. No log can move it.
CERTAIN = 1e12


class Tempering(NamedTuple):
    """For each of J values of λ, the multiples of the prior's and the reference's pseudo-counts or precision."""

    lam: Floats
    prior_weight: Floats
    reference_weight: Floats

    @classmethod
    def tempered(cls, grid: Sequence[float], reference_weight: float) -> "Tempering":
        """λ of the prior and 1 − λ of a reference whose weight is 1, or 0 for the paper's bounds."""
        lam = np.array(grid, dtype=float)
        return cls(lam, lam, (1 - lam) * reference_weight)

    @classmethod
    def relaxed(cls, grid: Sequence[float], kappa: float, reference_weight: float = 1.0) -> "Tempering":
        """For a site that is a value, not a distribution: it has κλ/(1 − λ) times the reference's weight.

        Under the paper's bounds it stays certain at every λ.
        """
        lam = np.array(grid, dtype=float)
        uncertain = (lam < 1) & bool(reference_weight)
        return cls(lam, np.where(uncertain, kappa * lam / np.maximum(1 - lam, 1e-300), CERTAIN), 1.0 * uncertain)
