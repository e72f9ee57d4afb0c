"""The normalising constant of a density, from its draws (Meng and Wong, 1996)."""

from collections.abc import Callable

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy.linalg import solve_triangular
from scipy.optimize import brentq
from scipy.special import expit

from pbppl.core.arrays import Floats


def log_integral(
    u: Floats, log_density: Floats, density: Callable[[Floats], Floats], rng: np.random.Generator
) -> tuple[float, float]:
    """ln ∫ f and its standard error, by bridge sampling between (chains, n, dim) draws and a Normal.

    The Normal is fitted to the first half of each chain, and only the second half enters the estimate.
    """
    chains, n, dim = u.shape
    fitting = u[:, : n // 2].reshape(-1, dim)
    held = u[:, n // 2 :].reshape(-1, dim)
    mean = fitting.mean(axis=0)
    root = _covariance_root(fitting)

    def log_ratio(points: Floats, values: Floats) -> Floats:
        white = solve_triangular(root, (points - mean).T, lower=True)
        return values + 0.5 * (white**2).sum(axis=0) + np.log(np.diag(root)).sum() + 0.5 * dim * np.log(2 * np.pi)

    proposals = mean + rng.standard_normal(held.shape) @ root.T
    ours = log_ratio(held, log_density[:, n // 2 :].ravel())
    theirs = log_ratio(proposals, density(proposals))
    # The optimal bridge's fixed point: the Z at which the two samples are equally often mistaken for each other.
    span = np.concatenate([ours, theirs[np.isfinite(theirs)]])
    estimate = brentq(lambda z: expit(theirs - z).mean() - expit(z - ours).mean(), span.min() - 40, span.max() + 40)
    independent = expit(theirs - estimate)
    correlated = expit(estimate - ours)
    with np.errstate(all="ignore"):
        size = np.clip(np.nan_to_num(effective_sample_size(correlated.reshape(chains, -1)), nan=1), 1, len(held))
        error = (
            independent.var() / independent.mean() ** 2 / len(held) + correlated.var() / correlated.mean() ** 2 / size
        )
    return float(estimate), float(np.sqrt(np.nan_to_num(error, nan=np.inf)))


def _covariance_root(points: Floats) -> Floats:
    """The Cholesky factor of the covariance, with the correlations shrunk by their share of noise."""
    n, dim = points.shape
    sd = np.maximum(points.std(axis=0), 1e-9)
    white = (points - points.mean(axis=0)) / sd
    off_diagonal = white.T @ white / n * (1 - np.eye(dim))
    noise = ((1 - off_diagonal**2) ** 2).sum() - dim
    shrink = np.clip(noise / n / max((off_diagonal**2).sum(), 1e-300), 1e-6, 1)
    return sd[:, None] * np.linalg.cholesky(np.eye(dim) + (1 - shrink) * off_diagonal)
