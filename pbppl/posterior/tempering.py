"""Levels of trust, as weights on the prior and on the reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pbppl.arrays import Floats
from pbppl.priors.reference import relaxed_weight


class Tempering(NamedTuple):
    """Level j has ``prior[j]`` times the prior's pseudo-counts or precision, and ``reference[j]`` the reference's."""

    lam: Floats
    prior: Floats
    reference: Floats

    @classmethod
    def tempered(cls, grid: Sequence[float], reference: float) -> "Tempering":
        """λ of the prior and 1 − λ of a reference whose weight is 1, or 0 for the paper's bounds."""
        lam = np.array(grid, dtype=float)
        return cls(lam, lam, (1 - lam) * reference)

    @classmethod
    def relaxed(cls, grid: Sequence[float], target: str, reference: float = 1.0) -> "Tempering":
        """For a site that is a value, not a distribution. Under the paper's bounds it stays certain at every λ."""
        lam = np.array(grid, dtype=float)
        relaxing = lam if reference else np.ones_like(lam)
        return cls(lam, relaxed_weight(relaxing, target), 1.0 * (relaxing < 1))
