"""Whether a sampler's draws can be relied on."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.special import ndtri
from scipy.stats import rankdata

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.labels import plural


def diagnose(u: Floats, diverging: Bools, names: list[str], accept: float) -> tuple[str, ...]:
    """Warnings about (chains, n, dim) draws, whose coordinates belong to the named sites.

    `accept` is the run's `target_accept_prob`.
    """
    warnings = []
    if diverging.any():
        higher = 0.99 if accept < 0.99 else 1 - (1 - accept) / 10
        warnings.append(
            f"NUTS had {plural(diverging.sum(), 'divergence')} in {diverging.size:,} draws, so it may have missed part "
            f"of the posterior. Pass sampler={{'target_accept_prob': {higher:.6g}}}. If they remain, rescale or "
            "non-centre the prior's sites, or give them tighter priors."
        )
    if not names:
        return tuple(warnings)
    r_hat = np.nan_to_num(_r_hat(u), nan=np.inf)  # A chain that never moves counts as the worst.
    size = np.nan_to_num(chain_size(u), nan=0)
    longer = max(4 * u.shape[1], 1000)
    mend = (
        f"Pass sampler={{'num_warmup': {longer // 2}, 'num_samples': {longer}}}, rescale or non-centre the site, "
        "or give it a tighter prior."
    )
    if r_hat.max() > 1.05:
        warnings.append(f"The chains disagree about {names[r_hat.argmax()]!r}: R-hat is {r_hat.max():.2f}. {mend}")
    if size.min() < 100:
        warnings.append(f"The effective sample size of {names[size.argmin()]!r} is only {size.min():.0f}. {mend}")
    return tuple(warnings)


def kept_divergences(diverging: Bools, kept: Ints) -> Bools:
    """(chains, m) for the `kept` draws of (chains, n). Thinning must hide none, so each marks the nearest free one."""
    marks = diverging[:, kept]
    dropped = diverging.copy()
    dropped[:, kept] = False
    for chain, draw in np.argwhere(dropped):
        marks[chain, np.where(marks[chain], np.inf, np.abs(kept - draw)).argmin()] = True
    return marks


def convergence(draws: Floats) -> tuple[Floats, Floats]:
    """The rank-normalised split R-hat and the bulk effective size of (chains, n, K) draws (Vehtari et al., 2021).

    Both are NaN for a constant, and with under four draws a chain.
    """
    if draws.shape[1] < 4:
        return np.full(draws.shape[2], np.nan), np.full(draws.shape[2], np.nan)
    bulk = _normal_scores(draws)
    tails = _normal_scores(np.abs(draws - np.median(draws, axis=(0, 1))))
    return np.fmax(_r_hat(bulk), _r_hat(tails)), chain_size(bulk)


def _normal_scores(draws: Floats) -> Floats:
    ranks = rankdata(np.concatenate(draws), axis=0)
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


@np.errstate(all="ignore")
def _r_hat(draws: Floats) -> Floats:
    return split_gelman_rubin(draws)


@np.errstate(all="ignore")
def chain_size(draws: Floats) -> Floats:
    """How many independent draws (chains, n, ...) correlated ones are worth, capped as in Stan and ArviZ."""
    total = draws.shape[0] * draws.shape[1]
    return total / np.maximum(total / effective_sample_size(draws), 1 / np.log10(total))
