"""What a log says of each pair's advantage, with the pairs pooled so that a lucky one is not believed.

    a pair's logged mean = its state's level + features · β + a part of its own + noise

A trial goes where the log is thin. There the fit's own posterior knows nothing of how the other rare actions fared.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pbppl.core.arrays import Floats, Ints, sum_by

#: The variances that a pair's own part may have, relative to the `scale`'s square. The prior on their root is flat.
_GRID = np.geomspace(1e-4, 4, 20)


class _Fitted(NamedTuple):
    """Given the own parts' variance: the log evidence, β's posterior, and each pair's (P,) weight."""

    evidence: float
    mean: Floats
    covariance: Floats
    weight: Floats


@dataclass(frozen=True, eq=False)
class Pooled:
    """A Bayesian regression on P pairs.

    Attributes:
        state, shown, precision: (P,) each pair's state, logged mean, and that mean's precision, 0 if it has no visit.
        features: (P, F), in the units of `shown`.
        prior: (F,) the mean of β. Each has a standard deviation of 1.
        scale: About the largest difference between two actions that would be no surprise.
    """

    state: Ints
    shown: Floats
    precision: Floats
    features: Floats
    prior: Floats
    scale: float

    @cached_property
    def _residual(self) -> Floats:
        return self.shown - self.features @ self.prior

    def _level(self, values: Floats, weight: Floats) -> Floats:
        """(P,) the weighted mean of each pair's state."""
        return (sum_by(self.state, weight * values, 0) / (sum_by(self.state, weight, 0) + 1e-300))[self.state]

    def _fitted(self, variance: float) -> _Fitted:
        """The states' levels have a flat prior, so they are taken out by centring."""
        weight = self.precision / (1 + variance * self.precision)
        y = self._residual - self._level(self._residual, weight)
        X = np.column_stack([column - self._level(column, weight) for column in self.features.T])
        covariance = np.linalg.inv((X.T * weight) @ X + np.eye(len(self.prior)))
        mean = covariance @ (X.T @ (weight * y))
        totals = sum_by(self.state, weight, 0)
        determinants = np.log(weight[weight > 0]).sum() - np.log(totals[totals > 0]).sum()
        misfit = weight @ (y - X @ mean) ** 2 + mean @ mean
        return _Fitted(float(determinants + np.linalg.slogdet(covariance)[1] - misfit) / 2, mean, covariance, weight)

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, P) of the pairs' true means, less their states' levels."""
        variances = self.scale**2 * _GRID
        fits = [self._fitted(variance) for variance in variances]
        chances = softmax([fit.evidence for fit in fits] + np.log(_GRID) / 2)
        draws = np.empty((count, len(self.state)))
        for i, j in enumerate(rng.choice(len(fits), count, p=chances)):
            _, mean, covariance, weight = fits[j]
            explained = self.features @ (self.prior + rng.multivariate_normal(mean, covariance, check_valid="ignore"))
            totals = sum_by(self.state, weight, 0)
            level = self._level(self.shown - explained, weight)
            level += (rng.standard_normal(len(totals)) / np.sqrt(np.where(totals > 0, totals, 1)))[self.state]
            reliability = np.minimum(variances[j] * weight, 1)
            doubt = np.sqrt(variances[j] * (1 - reliability)) * rng.standard_normal(len(weight))
            draws[i] = explained + reliability * (self.shown - explained - level) + doubt
        return draws
