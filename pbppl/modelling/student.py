"""A Student t proposal for importance sampling, drawn evenly."""

import numpy as np
from scipy.special import softmax
from scipy.stats import qmc, t

from pbppl.core.arrays import Floats, effective_size

#: Above this many dimensions its weights are seldom sound.
MOST_DIMENSIONS = 12
_DEGREES = 5


def student_draws(points: Floats, log_weights: Floats, affordable: int, seed: int) -> tuple[Floats, Floats]:
    """Sobol draws of a t with the centre and spread of weighted (n, dim) points, and its log density at each.

    There are 128 or 256 of them, or the power of two next above `affordable` if that is fewer.
    """
    dim = points.shape[1]
    # A few heavy weights can't give a covariance, so they are flattened. Another try then goes the rest of the way.
    while effective_size(softmax(log_weights)) < np.isfinite(log_weights).sum() / 4:
        log_weights = log_weights / 2
    weights = softmax(log_weights)
    centre = weights @ points
    covariance = (weights * (points - centre).T) @ (points - centre)
    root = np.linalg.cholesky(covariance + np.diag(1e-6 * np.diag(covariance) + 1e-24))
    H = min(128 if dim <= 4 else 256, 1 << affordable.bit_length())
    white = t.ppf(qmc.Sobol(dim, seed=np.random.default_rng([seed, 2])).random(H), _DEGREES)
    return centre + white @ root.T, t.logpdf(white, _DEGREES).sum(axis=1) - np.log(np.diag(root)).sum()
