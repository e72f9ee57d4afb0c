"""What a log says of each pair's advantage, with the pairs pooled so that a lucky one is not believed.

    a pair's logged mean = its state's level + features · β + a part of its own + noise

A trial goes where the log is thin. There the fit's own posterior knows nothing of how the other rare actions fared.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.pooling import Effects, MixedModel

#: The variances that a pair's own part may have, relative to the `scale`'s square. The prior on their root is flat.
_GRID = np.geomspace(1e-4, 4, 20)
#: The same for a state's level, whose prior is thus all but flat.
_VAGUE = 1e6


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

    def _centred(self, values: Floats) -> Floats:
        """(P,) values, less the weighted mean of each one's state."""
        level = sum_by(self.state, self.precision * values, 0) / (sum_by(self.state, self.precision, 0) + 1e-300)
        return values - level[self.state]

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, P) draws of the pairs' true means, less their states' levels."""
        expected = self.features @ self.prior
        y = self._centred(self.shown - expected)
        X = np.stack([self._centred(column) for column in self.features.T])
        noise = np.divide(1, self.precision, out=np.full(len(y), np.inf), where=self.precision > 0)
        model = MixedModel(y, noise, self.state, self.state.max() + 1, np.indices(X.shape)[0], X, len(X))
        variances = self.scale**2 * _GRID
        fits = [Effects(model, _VAGUE * self.scale**2, np.eye(len(self.prior)), variance) for variance in variances]
        chances = softmax([fit.log_evidence for fit in fits] + np.log(_GRID) / 2)
        draws = []
        for fit, variance, n in zip(fits, variances, rng.multinomial(count, chances), strict=True):
            levels, beta = fit.errors(n, rng)
            reliability = np.minimum(variance * fit.weight, 1)
            residual = y - fit.fitted - levels[:, self.state] - beta @ X
            doubt = np.sqrt(variance * (1 - reliability)) * rng.standard_normal(residual.shape)
            draws.append(expected + (fit.beta + beta) @ self.features.T + reliability * residual + doubt)
        return rng.permutation(np.concatenate(draws))
