"""Importance sampling: a density's integral from its draws, a proposal to reweight, and whether weights are sound."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax
from scipy.stats import Covariance, multivariate_normal, pareto, qmc, t

from pbppl.core.arrays import Floats, Ints, effective_size
from pbppl.modelling.diagnostics import chain_size

#: Above this many dimensions, the weights of `student_draws` are seldom sound.
MOST_DIMENSIONS = 12
#: The fewest draws that can stand for a posterior.
FEWEST = 20
#: Sound weights are worth this share of their number, and their tail is no heavier than this Pareto shape.
_LEAST_SHARE = 0.25
_HEAVIEST_TAIL = 0.6
_DEGREES = 5


def log_integral(
    u: Floats, log_density: Floats, density: Callable[[Floats], Floats], rng: np.random.Generator
) -> tuple[float, float]:
    """The log of a density's integral and its standard error, by bridge sampling (Meng and Wong, 1996).

    A Normal is fitted to the first half of each chain of (chains, n, dim) draws, and compared with the second half.
    """
    from sklearn.covariance import empirical_covariance, oas

    chains, n, dim = u.shape
    fitting = u[:, : n // 2].reshape(-1, dim)
    held = u[:, n // 2 :].reshape(-1, dim)
    sd = np.maximum(fitting.std(axis=0), 1e-9)
    # Shrinking would widen a thin ridge, so it is kept for when the draws are too few for the correlations.
    correlation = oas(fitting / sd)[0] if dim**2 > len(fitting) else empirical_covariance(fitting / sd)
    root = sd[:, None] * np.linalg.cholesky(correlation + 1e-9 * np.eye(dim))
    normal = multivariate_normal(fitting.mean(axis=0), Covariance.from_cholesky(root))
    proposals = normal.mean + rng.standard_normal(held.shape) @ root.T
    ours = log_density[:, n // 2 :].ravel() - normal.logpdf(held)
    theirs = density(proposals) - normal.logpdf(proposals)
    # The optimal bridge's fixed point: the Z at which the two samples are equally often mistaken for each other.
    span = np.concatenate([ours, theirs[np.isfinite(theirs)]])
    estimate = brentq(lambda z: expit(theirs - z).mean() - expit(z - ours).mean(), span.min() - 40, span.max() + 40)
    independent = expit(theirs - estimate)
    correlated = expit(estimate - ours)
    size = np.clip(np.nan_to_num(chain_size(correlated.reshape(chains, -1))), 1, len(held))
    with np.errstate(all="ignore"):
        error = independent.var() / independent.mean() ** 2 / len(held)
        error += correlated.var() / correlated.mean() ** 2 / size
    return float(estimate), float(np.sqrt(np.nan_to_num(error, nan=np.inf)))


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


def resample(weights: Floats, n: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling: n indices, each as often as its weight says, to within one."""
    return np.searchsorted(np.cumsum(weights)[:-1], (np.arange(n) + rng.random()) / n)


def are_sound(log_weights: Floats) -> bool:
    """Whether weighted draws can stand for a posterior.

    The effective size alone misses a posterior that is much wider than the proposal, as when only held-out
    steps bear on a site. The shape of a Pareto distribution fitted to the largest fifth of the weights sees that.
    """
    weights = softmax(log_weights)
    if effective_size(weights) < max(FEWEST, _LEAST_SHARE * len(weights)):
        return False
    threshold, *largest = np.sort(weights)[-(len(weights) // 5 + 1) :]
    with np.errstate(divide="ignore"):  # Equal weights have no tail.
        return bool(1 / pareto.fit(largest, floc=0, fscale=threshold)[0] <= _HEAVIEST_TAIL)
