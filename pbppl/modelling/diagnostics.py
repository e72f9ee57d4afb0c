"""Whether a sampler's draws can be relied on."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin, split_gelman_rubin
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
    with np.errstate(all="ignore"):  # A chain that never moves gives NaN, which counts as the worst.
        r_hat = np.nan_to_num(split_gelman_rubin(u), nan=np.inf)
        size = np.nan_to_num(effective_sample_size(u), nan=0)
    size = np.where(size < 0, np.inf, size)  # Anticorrelated draws can make the estimate negative.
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
    half = draws.shape[1] // 2
    if half < 2:
        return np.full(draws.shape[2], np.nan), np.full(draws.shape[2], np.nan)
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    total = len(split) * half

    def scores(values: Floats) -> Floats:
        ranks = rankdata(values.reshape(total, -1), axis=0)
        return ndtri((ranks - 3 / 8) / (total + 1 / 4)).reshape(values.shape)

    bulk = scores(split)
    with np.errstate(all="ignore"):
        r_hat = np.fmax(gelman_rubin(bulk), gelman_rubin(scores(np.abs(split - np.median(split, axis=(0, 1))))))
        size = effective_sample_size(bulk)
    most = total * np.log10(total)
    return r_hat, np.where(size < 0, most, np.minimum(size, most))
