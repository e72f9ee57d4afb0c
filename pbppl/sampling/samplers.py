"""NumPyro's MCMC and SVI on a log density: it goes in with its arguments, and draws and its integral come out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_feasible
from numpyro.infer.util import log_density
from numpyro.optim import Adam
from scipy.special import logsumexp

from pbppl.arrays import Floats
from pbppl.labels import plural
from pbppl.progress import progress
from pbppl.sampling.bridge import log_integral

#: An unnormalised log density of a vector, given arguments whose shapes never change.
LogDensity: TypeAlias = Callable[[Any, Any], Any]

#: The guide has a full covariance up to this dimension, and a diagonal one above.
_FULL_COVARIANCE = 50
_MEND = "Raise `draws`, rescale or non-centre the site, or give it a tighter prior."


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws from an approximation q of a density f.

    Attributes:
        u: (chains, n, dim).
        bound: E_q[ln f − ln q]. For NUTS that is the log of f's integral, and for SVI a lower bound on it.
        bound_se: Its Monte Carlo error.
        log_density: (chains, n) ln q.
        stats: (chains, n) statistics of the sampler, under ArviZ's names.
    """

    u: Floats
    bound: float = np.nan
    bound_se: float = np.nan
    log_density: Floats = field(default_factory=lambda: np.zeros(0))
    stats: dict[str, Floats] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


class Starts(NamedTuple):
    """(n, dim) points to start from, the best first, and a (dim,) guess at the density's width."""

    points: Floats
    scale: Floats


class Sampler(ABC):
    """Compiles once for one log density, and then runs for any arguments.

    NumPyro's whole run is compiled as one function. Called bare, it would compile its loop again for each run.

    Attributes:
        names: The site that each of the leading coordinates belongs to. Only those are diagnosed.
        draws: The least number of draws that a run gives.
        short: Whether runs are short, as for a costly density.
    """

    chains: int

    def __init__(self, density: LogDensity, names: list[str], draws: int, short: bool) -> None:
        self.density = jax.jit(density)
        self.names = names
        self.draws = draws
        self.short = short
        self._compiled = jax.jit(self._infer)

    def model(self, start: Any, scale: Any, arguments: Any) -> None:
        """The density as a NumPyro model. Its one site is the offset from `start`, in units of `scale`."""
        offset = numpyro.sample("offset", dist.Normal().expand(start.shape).to_event(1).mask(False))
        numpyro.factor("density", self.density(start + scale * offset, arguments))

    def log_densities(self, points: Floats, arguments: Any) -> Floats:
        """At each of (n, dim) points, with NaN as −∞."""
        arguments = jax.device_put(arguments)
        values = np.array([self.density(u, arguments) for u in points])
        return np.where(np.isnan(values), -np.inf, values)

    @abstractmethod
    def _infer(self, key: Any, start: Any, scale: Any, arguments: Any) -> Any:
        """One run of NumPyro's, in JAX."""

    @abstractmethod
    def run(self, arguments: Any, starts: Starts, rng: np.random.Generator, *, pilot: bool = False) -> Draws:
        """A pilot has fewer chains, and reports only its draws."""


class Nuts(Sampler):
    """Four chains, or two short ones. The integral comes from bridge sampling."""

    @property
    def chains(self) -> int:  # type: ignore[override]
        return 2 if self.short else 4

    def kernel(self, model: Callable[..., None]) -> Any:
        if self.short:
            return NUTS(model, step_size=0.3, target_accept_prob=0.8, max_tree_depth=(6, 8))
        dense = len(self.names) <= 15
        return NUTS(model, step_size=0.3, target_accept_prob=0.9, max_tree_depth=(8, 10), dense_mass=dense)

    def _infer(self, key: Any, start: Any, scale: Any, arguments: Any) -> Any:
        mcmc = MCMC(
            self.kernel(self.model),
            num_warmup=150 if self.short else 300,
            num_samples=max(-(-self.draws // self.chains), 250 if self.short else 500),
            progress_bar=False,
            jit_model_args=True,
        )
        fields = ("potential_energy", "diverging", "num_steps", "energy")
        mcmc.run(key, start, scale, arguments, init_params={"offset": jnp.zeros(start.shape)}, extra_fields=fields)
        extra = mcmc.get_extra_fields()
        stats = {
            "lp": -extra["potential_energy"],
            "diverging": extra["diverging"],
            "n_steps": extra["num_steps"],
            "energy": extra["energy"],
        }
        u = start + scale * mcmc.get_samples()["offset"]
        # JAX keeps both in a cache that can't be emptied, and through them the model's arrays in double precision.
        vars(mcmc.sampler).clear()
        vars(mcmc).clear()
        return u, stats

    def run(self, arguments: Any, starts: Starts, rng: np.random.Generator, *, pilot: bool = False) -> Draws:
        points = starts.points[: self.chains // 2 if pilot else self.chains]
        chains = []
        with progress("Tuning trust" if pilot else "NUTS", len(points), "chain") as bar:
            for start in points:
                key = jax.random.key(rng.integers(2**31))
                chains.append(jax.device_get(self._compiled(key, start, starts.scale, arguments)))
                bar.update(1)
        u, stats = jax.tree.map(lambda *series: np.stack(series), *chains)
        if pilot:
            return Draws(u)
        bound, se = log_integral(u, stats["lp"], partial(self.log_densities, arguments=arguments), rng)
        warnings = diagnose(u[..., : len(self.names)], stats["diverging"], self.names)
        return Draws(u, bound, se, stats["lp"] - bound, stats, warnings)


class Svi(Sampler):
    """A Normal guide. Its draws are independent, and are dealt into two chains only so that they have NUTS's shape."""

    chains = 2

    def guide(self, model: Callable[..., None]) -> Any:
        full = len(self.names) <= _FULL_COVARIANCE
        kind = autoguide.AutoMultivariateNormal if full else autoguide.AutoDiagonalNormal
        # These guides read only the site's shape. Shown the density, they would compile it a second time.
        return kind(numpyro.handlers.block(model, hide=["density"]), init_loc_fn=init_to_feasible)

    def _infer(self, key: Any, start: Any, scale: Any, arguments: Any) -> Any:
        steps = 800 if self.short else 6000
        n = self.chains * max(-(-self.draws // self.chains), 250 if self.short else 1000)
        guide = self.guide(self.model)
        # The rate falls steeply: early steps cross the prior, and late ones resolve a sharp posterior.
        optimiser = Adam(lambda step: 0.1 * 0.005 ** (step / steps), b2=0.95)
        svi = SVI(self.model, guide, optimiser, Trace_ELBO(1 if self.short else 4))
        fit_key, draw_key = jax.random.split(key)
        fitted = svi.run(fit_key, steps, start, scale, arguments, progress_bar=False, stable_update=True)

        def draw(key: Any) -> tuple[Any, Any]:
            log_guide, sites = log_density(
                numpyro.handlers.seed(guide, key), (start, scale, arguments), {}, fitted.params
            )
            return start + scale * sites["offset"]["value"], log_guide - jnp.log(scale).sum()

        return jax.vmap(draw)(jax.random.split(draw_key, n))

    def run(self, arguments: Any, starts: Starts, rng: np.random.Generator, *, pilot: bool = False) -> Draws:
        key = jax.random.key(rng.integers(2**31))
        u, log_guide = jax.device_get(self._compiled(key, starts.points[0], starts.scale, arguments))
        by_chain = u.reshape(self.chains, -1, u.shape[1])
        if pilot:
            return Draws(by_chain)
        log_weights = self.log_densities(u, arguments) - log_guide
        bound = float(log_weights.mean())
        gap = logsumexp(log_weights) - np.log(len(u)) - bound
        warnings = []
        if not gap < 1:
            warnings.append(
                f"SVI's Normal guide is at least {gap:.2g} nats from the posterior, so intervals may be too narrow and "
                "the objective too low. Use engine='nuts'."
            )
        se = float(log_weights.std() / np.sqrt(len(u))) if np.isfinite(bound) else np.inf
        return Draws(by_chain, bound, se, log_guide.reshape(self.chains, -1), warnings=tuple(warnings))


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
