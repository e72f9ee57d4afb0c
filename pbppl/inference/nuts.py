"""NumPyro's No-U-Turn sampler, on a flat vector."""

from typing import Any

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import hmc

from pbppl.arrays import Floats
from pbppl.inference.bridge import log_integral
from pbppl.inference.sampler import Draws, LogDensity, Sampler, Starts
from pbppl.labels import plural
from pbppl.progress import progress

_BLOCK = 25
_MEND = "Raise `draws`, rescale or non-centre the site, or give it a tighter prior."


class Nuts(Sampler):
    """Four chains, or two if the density is costly. The integral comes from bridge sampling."""

    name = "nuts"

    def __init__(self, density: LogDensity, names: list[str], large: bool) -> None:
        super().__init__(density, names, large)
        self.chains, self.warmup, self.least = (2, 150, 250) if large else (4, 300, 500)
        start, step = hmc(potential_fn_gen=lambda args: lambda v: -density(args[0] * v, args[1]))
        options = {"dense_mass": len(names) <= 15 and not large, "max_tree_depth": (6, 8) if large else (8, 10)}

        def block(state: Any, args: Any) -> Any:
            def one(state: Any, _: None) -> Any:
                state = step(state, (args,))
                return state, (state.z, -state.potential_energy, state.diverging, state.num_steps, state.energy)

            return jax.lax.scan(one, state, length=_BLOCK)

        self._start = jax.jit(
            lambda u, key, args: start(
                u,
                self.warmup,
                0.3,
                target_accept_prob=0.9 - 0.1 * large,
                trajectory_length=None,
                model_args=(args,),
                rng_key=key,
                **options,
            )
        )
        self._block = jax.jit(block)

    def run(self, args: Any, starts: Starts, n: int, rng: np.random.Generator, *, pilot: bool = False) -> Draws:
        chains = self.chains // 2 if pilot else self.chains
        blocks = -(-(self.warmup + (n if pilot else max(n, self.least))) // _BLOCK)
        kept = []
        with progress("Tuning trust" if pilot else "NUTS", chains * blocks * _BLOCK, "step") as bar:
            for v in starts.points[:chains] / starts.scale:
                state, parts = self._start(v, jax.random.key(rng.integers(2**31)), (starts.scale, args)), []
                for _ in range(blocks):
                    state, part = self._block(state, (starts.scale, args))
                    parts.append(jax.device_get(part))
                    bar.update(_BLOCK)
                kept.append([np.concatenate(series)[self.warmup :] for series in zip(*parts, strict=True)])
        u, lp, diverging, n_steps, energy = (np.stack(series) for series in zip(*kept, strict=True))
        u = u * starts.scale
        if pilot:
            return Draws(u)
        bound, se = log_integral(u, lp, lambda points: self.log_densities(points, args), rng)
        stats = {"lp": lp, "diverging": diverging, "n_steps": n_steps, "energy": energy}
        return Draws(u, bound, se, stats, diagnose(u[..., : len(self.names)], diverging, self.names))


def diagnose(u: Floats, diverging: Floats, names: list[str]) -> tuple[str, ...]:
    """Warnings about (chains, n, dim) draws, whose coordinates belong to the named sites."""
    warnings = []
    if diverging.any():
        warnings.append(
            f"NUTS had {plural(diverging.sum(), 'divergence')} in {diverging.size:,} draws, so it may have "
            "missed part of the posterior. Rescale or non-centre the prior's sites, or give them tighter priors."
        )
    if not names:
        return tuple(warnings)
    with np.errstate(all="ignore"):  # A chain that never moves gives NaN, which counts as the worst.
        r_hat = np.nan_to_num(split_gelman_rubin(u), nan=np.inf)
        size = np.nan_to_num(effective_sample_size(u), nan=0)
    size = np.where(size < 0, np.inf, size)  # Anticorrelated draws can make the estimate negative.
    if r_hat.max() > 1.05:
        warnings.append(f"The chains disagree about {names[r_hat.argmax()]!r}: R-hat is {r_hat.max():.2f}. {_MEND}")
    if size.min() < 100:
        warnings.append(f"The effective sample size of {names[size.argmin()]!r} is only {size.min():.0f}. {_MEND}")
    return tuple(warnings)
