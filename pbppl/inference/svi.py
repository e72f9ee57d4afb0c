"""Stochastic variational inference with a Normal guide, on a flat vector."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.optim import Adam
from scipy.special import logsumexp

from pbppl.inference.sampler import Draws, LogDensity, Sampler, Starts
from pbppl.progress import progress

_BLOCK = 100
#: The guide has a full covariance up to this dimension, and a diagonal one above.
_FULL = 50


class Svi(Sampler):
    """Its draws are independent, and are dealt into two chains only so that they have NUTS's shape."""

    name = "svi"
    chains = 2

    def __init__(self, density: LogDensity, names: list[str], large: bool) -> None:
        super().__init__(density, names, large)
        self.steps, particles = (800, 1) if large else (6000, 4)
        # The rate falls steeply: early steps cross the prior, and late ones resolve a sharp posterior.
        self.optimiser = Adam(lambda step: 0.1 * 0.005 ** (step / self.steps), b2=0.95)

        def loss(guide: dict[str, Any], key: Any, args: Any) -> Any:
            u = _transform(guide, jax.random.normal(key, (particles, len(guide["loc"]))))
            values = jax.lax.map(lambda point: density(point, args), u)
            # Holding the guide fixed inside its own density drops a term of mean 0 and much variance.
            return (_log_guide(jax.lax.stop_gradient(guide), u) - values).mean()

        def block(state: Any, key: Any, args: Any) -> Any:
            def one(state: Any, key: Any) -> Any:
                return self.optimiser.eval_and_stable_update(lambda guide: (loss(guide, key, args), None), state)[
                    1
                ], None

            return jax.lax.scan(one, state, jax.random.split(key, _BLOCK))[0]

        self._block = jax.jit(block)

    def run(self, args: Any, starts: Starts, n: int, rng: np.random.Generator, *, pilot: bool = False) -> Draws:
        dim, log_unit = len(starts.scale), np.log(starts.scale)  # The mean moves in steps of this unit.
        lower = np.zeros((dim, dim) if dim <= _FULL else 0)
        guide = {
            "loc": starts.points[0] / starts.scale,
            "log_scale": log_unit - 2,
            "lower": lower,
            "log_unit": log_unit,
        }
        state = self.optimiser.init(guide)
        with progress("Tuning trust" if pilot else "SVI", self.steps, "step") as bar:
            for _ in range(self.steps // _BLOCK):
                state = jax.block_until_ready(self._block(state, jax.random.key(rng.integers(2**31)), args))
                bar.update(_BLOCK)
        guide, n = self.optimiser.get_params(state), n if pilot else max(n, 250 if self.large else 1000)
        u = np.asarray(_transform(guide, rng.standard_normal((self.chains * n, dim))))
        if pilot:
            return Draws(u.reshape(self.chains, n, dim))
        log_weights = self.log_densities(u, args) - np.asarray(_log_guide(guide, u))
        bound, warnings = float(log_weights.mean()), []
        if not (gap := logsumexp(log_weights) - np.log(len(u)) - bound) < 1:
            warnings.append(
                f"SVI's Normal guide is at least {gap:.2g} nats from the posterior, so intervals may be too narrow and "
                "the objective too low. Use engine='nuts'."
            )
        se = float(log_weights.std() / np.sqrt(len(u))) if np.isfinite(bound) else np.inf
        return Draws(u.reshape(self.chains, n, dim), bound, se, warnings=tuple(warnings))


def _parts(guide: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The guide's mean, its scales, and its unit lower triangle or `None`."""
    unit, lower = jnp.exp(jax.lax.stop_gradient(guide["log_unit"])), guide["lower"]
    triangle = jnp.eye(len(lower)) + jnp.tril(lower, -1) / np.sqrt(len(lower)) if lower.size else None
    return unit * guide["loc"], jnp.exp(guide["log_scale"]), triangle


def _transform(guide: dict[str, Any], noise: Any) -> Any:
    mean, scale, triangle = _parts(guide)
    return mean + scale * (noise if triangle is None else noise @ triangle.T)


def _log_guide(guide: dict[str, Any], u: Any) -> Any:
    mean, scale, triangle = _parts(guide)
    white = (u - mean) / scale
    if triangle is not None:
        white = jax.scipy.linalg.solve_triangular(triangle, white.T, lower=True).T
    return jax.scipy.stats.norm.logpdf(white).sum(axis=1) - guide["log_scale"].sum()
