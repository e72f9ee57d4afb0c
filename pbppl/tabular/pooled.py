"""What a log says of each pair's advantage, with the pairs pooled so that a lucky one is not believed.

    a pair's logged mean = its state's level + features · β + a part of its own + noise

A trial goes where the log is thin. There the fit's own posterior knows nothing of how the other rare actions fared.
"""

import numpy as np
from scipy.special import softmax

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.pooling import Effects, MixedModel

#: The variances that a pair's own part may have, relative to the `scale`'s square. The prior on their root is flat.
_GRID = np.geomspace(1e-4, 4, 20)
#: The same for a state's level, whose prior is thus all but flat.
_VAGUE = 1e6


def pooled_draws(
    state: Ints, means: Floats, precision: Floats, features: Floats, scale: float, count: int, rng: np.random.Generator
) -> Floats:
    """Posterior draws, (count, P), of the pairs' true means less their states' levels. Each β is standard Normal.

    A pair with no visit has a `precision` of 0. `scale` is about the largest likely difference between two actions.
    """

    def centred(values: Floats) -> Floats:
        return values - (sum_by(state, precision * values, 0) / (sum_by(state, precision, 0) + 1e-300))[state]

    y = centred(means)
    X = np.stack([centred(column) for column in features.T])
    noise = np.divide(1, precision, out=np.full(len(y), np.inf), where=precision > 0)
    model = MixedModel(y, noise, state, state.max() + 1, np.indices(X.shape)[0], X, len(X))
    variances = scale**2 * _GRID
    fits = [Effects(model, _VAGUE * scale**2, np.eye(len(X)), variance) for variance in variances]
    chances = softmax([fit.log_evidence for fit in fits] + np.log(_GRID) / 2)
    draws = []
    for fit, variance, n in zip(fits, variances, rng.multinomial(count, chances), strict=True):
        levels, beta = fit.errors(n, rng)
        reliability = np.minimum(variance * fit.weight, 1)
        residual = y - fit.fitted - levels[:, state] - beta @ X
        error = np.sqrt(variance * (1 - reliability)) * rng.standard_normal(residual.shape)
        draws.append((fit.beta + beta) @ features.T + reliability * residual + error)
    return rng.permutation(np.concatenate(draws))
