"""NumPyro's MCMC and SVI on a log density: it goes in with its arguments, and draws and its integral come out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import HMC, MCMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_feasible
from numpyro.infer.util import log_density
from numpyro.optim import Adam
from scipy.special import logsumexp

from pbppl.core.arrays import Floats
from pbppl.core.errors import InputError, OptionError
from pbppl.core.parallel import progress
from pbppl.modelling.diagnostics import diagnose
from pbppl.modelling.importance import log_integral
from pbppl.modelling.programs import Program, Traced
from pbppl.modelling.settings import Settings
from pbppl.modelling.tracing import describe_error

#: The guide has a full covariance up to this dimension, and a diagonal one above.
_FULL_COVARIANCE = 50
#: The site of the coordinates that follow the prior's own, and the factor that holds the density.
_TRUST = "_trust"
_DENSITY = "_density"
#: What a Hamiltonian kernel records, by ArviZ's names.
_STATS = {
    "diverging": "diverging",
    "n_steps": "num_steps",
    "energy": "energy",
    "acceptance_rate": "accept_prob",
    "step_size": "adapt_state.step_size",
}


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
    stats: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


class Starts(NamedTuple):
    """(n, dim) points to start from, the best first, and a (dim,) guess at the density's width."""

    points: Floats
    scale: Floats


@dataclass(frozen=True, eq=False)
class Sampler(ABC):
    """Runs on any log density of a vector, and compiles once for each program.

    NumPyro's whole run is compiled as one function. Called bare, it would compile its loop again for each run.

    Attributes:
        shapes: The sites that the leading coordinates belong to. Only those are diagnosed.
        draws: The least number of draws that a run gives, unless the settings say.
        short: Whether runs are short, as for a costly density.
    """

    settings: Settings
    shapes: dict[str, tuple[int, ...]]
    draws: int
    short: bool
    _own: dict[Any, Any] = field(default_factory=dict)

    @property
    @abstractmethod
    def chains(self) -> int: ...

    @property
    @abstractmethod
    def length(self) -> int:
        """How many draws a chain gives."""

    @property
    def names(self) -> list[str]:
        """The site of each leading coordinate."""
        return [name for name, shape in self.shapes.items() for _ in range(int(np.prod(shape)))]

    def _sites(self, size: int) -> dict[str, tuple[int, ...]]:
        rest = size - len(self.names)
        return self.shapes | ({_TRUST: (rest,)} if rest else {})

    def _model(self, program: Program, start: Any, scale: Any, constants: Any, arguments: Any) -> None:
        """The density as a NumPyro model. Each site is its offset from `start`, in units of `scale`."""
        offsets = [
            numpyro.sample(name, dist.Normal().expand(shape).to_event().mask(False))
            for name, shape in self._sites(len(start)).items()
        ]
        u = start + scale * jnp.concatenate([offset.ravel() for offset in offsets])
        numpyro.factor(_DENSITY, program(constants, u, arguments))

    def _run_once(self, density: Traced, start: Floats, scale: Floats, arguments: Any, seed: Any) -> Any:
        program, constants = density.program(start, arguments)
        shared = self.settings.key is not None
        key = type(self), repr(self.shapes), self.length, self.short, self.settings.key if shared else program
        compiled = program.users if shared else self._own
        if key not in compiled:
            compiled[key] = jax.jit(partial(self._infer, partial(self._model, program)))
        try:
            return jax.device_get(compiled[key](seed, start, scale, constants, arguments))
        except Exception as cause:
            own = self.settings
            if isinstance(cause, InputError) or not (own.kernel or own.options or own.guide or own.optim or own.loss):
                raise
            raise OptionError(
                f"NumPyro raised {describe_error(cause)}, under the settings in `sampler`. A kernel or a "
                "guide must be a function of the model, such as NUTS or AutoNormal, that runs one chain at a time."
            ) from cause

    @abstractmethod
    def _infer(self, model: Callable[..., None], seed: Any, start: Any, scale: Any, *rest: Any) -> Any:
        """One run of NumPyro's, in JAX."""

    @abstractmethod
    def run(
        self, density: Traced, arguments: Any, starts: Starts, rng: np.random.Generator, *, pilot: bool = False
    ) -> Draws:
        """A pilot has one chain, and reports only its draws."""


def log_densities(density: Traced, arguments: Any, points: Floats) -> Floats:
    """At each of (n, dim) points, with NaN as −∞."""
    program, constants = density.program(points[0], arguments)
    arguments = jax.device_put(arguments)
    values = np.array([float(program.compiled(constants, u, arguments)) for u in points])
    return np.where(np.isnan(values), -np.inf, values)


class Nuts(Sampler):
    """Four chains, or two short ones. The integral comes from bridge sampling."""

    @property
    def chains(self) -> int:
        return self.settings.num_chains or (2 if self.short else 4)

    @property
    def length(self) -> int:
        if self.settings.num_samples:
            return self.settings.num_samples // self.settings.thinning
        return max(-(-self.draws // self.chains), 250 if self.short else 500)

    @property
    def _options(self) -> dict[str, Any]:
        """A user's kernel gets only the user's."""
        if self.settings.kernel:
            return self.settings.options
        if self.short:
            return {"step_size": 0.3, "target_accept_prob": 0.8, "max_tree_depth": (6, 8)} | self.settings.options
        dense = [tuple(self.shapes)] if 0 < len(self.names) <= 15 else False
        ours = {"step_size": 0.3, "target_accept_prob": 0.9, "max_tree_depth": (8, 10), "dense_mass": dense}
        return ours | self.settings.options

    def _infer(self, model: Callable[..., None], seed: Any, start: Any, scale: Any, *rest: Any) -> Any:
        settings = self.settings
        kernel = (settings.kernel or NUTS)(model, **self._options)
        mcmc = MCMC(
            kernel,
            num_warmup=(150 if self.short else 300) if settings.num_warmup is None else settings.num_warmup,
            num_samples=self.length * settings.thinning,
            thinning=settings.thinning,
            progress_bar=False,
            jit_model_args=True,
        )
        sites = self._sites(len(start))
        fields = {"lp": "potential_energy", **_STATS} if isinstance(kernel, HMC) else {}
        initial = {name: jnp.zeros(shape) for name, shape in sites.items()}
        mcmc.run(jax.random.key(seed), start, scale, *rest, init_params=initial, extra_fields=tuple(fields.values()))
        stats = {name: mcmc.get_extra_fields()[own] for name, own in fields.items()}
        offsets = jnp.hstack([mcmc.get_samples()[name].reshape(self.length, -1) for name in sites])
        # JAX keeps both in a cache that can't be emptied, and through them the program.
        vars(mcmc.sampler).clear()
        vars(mcmc).clear()
        return start + scale * offsets, stats

    def run(
        self, density: Traced, arguments: Any, starts: Starts, rng: np.random.Generator, *, pilot: bool = False
    ) -> Draws:
        count = 1 if pilot else self.chains
        chains = []
        with progress("Tuning trust" if pilot else "NUTS", count, "chain") as bar:
            for start in starts.points[np.arange(count) % len(starts.points)]:
                chains.append(self._run_once(density, start, starts.scale, arguments, rng.integers(2**31)))
                bar.update(1)
        u, stats = jax.tree.map(lambda *series: np.stack(series), *chains)
        if pilot:
            return Draws(u)
        at = partial(log_densities, density, arguments)
        stats["lp"] = -stats["lp"] if stats else at(np.concatenate(u)).reshape(count, -1)
        stats.setdefault("diverging", np.zeros(u.shape[:2], dtype=bool))
        bound, se = log_integral(u, stats["lp"], at, rng)
        accept = self._options.get("target_accept_prob", 0.8)
        warnings = diagnose(u[..., : len(self.names)], stats["diverging"], self.names, accept)
        return Draws(u, bound, se, stats["lp"] - bound, stats, warnings)


class Svi(Sampler):
    """A Normal guide. Its draws are independent, and are dealt into two chains only so that they have NUTS's shape."""

    @property
    def chains(self) -> int:
        return 2

    @property
    def length(self) -> int:
        return max(-(-self.draws // self.chains), 250 if self.short else 1000)

    def _guide(self, model: Callable[..., None]) -> Any:
        if self.settings.guide:
            return self.settings.guide(model)
        full = len(self.names) <= _FULL_COVARIANCE
        kind = autoguide.AutoMultivariateNormal if full else autoguide.AutoDiagonalNormal
        # These guides read only the sites' shapes. Shown the density, they would compile it a second time.
        return kind(numpyro.handlers.block(model, hide=[_DENSITY]), init_loc_fn=init_to_feasible)

    def _infer(self, model: Callable[..., None], seed: Any, start: Any, scale: Any, *rest: Any) -> Any:
        settings = self.settings
        steps = settings.num_steps or (800 if self.short else 6000)
        guide = self._guide(model)
        if isinstance(guide, autoguide.AutoDelta | autoguide.AutoLaplaceApproximation):
            raise OptionError(
                f"{type(guide).__name__} is fitted as a single point, which gives no evidence. "
                "Use a guide with a density, such as AutoNormal or AutoMultivariateNormal."
            )
        # The rate falls steeply: early steps cross the prior, and late ones resolve a sharp posterior.
        optimiser = settings.optim or Adam(lambda step: 0.1 * 0.005 ** (step / steps), b2=0.95)
        svi = SVI(model, guide, optimiser, settings.loss or Trace_ELBO(1 if self.short else 4))
        fit_key, draw_key = jax.random.split(jax.random.key(seed))
        fitted = svi.run(fit_key, steps, start, scale, *rest, progress_bar=False, stable_update=True)

        def draw(key: Any) -> tuple[Any, Any]:
            log_guide, sites = log_density(numpyro.handlers.seed(guide, key), (start, scale, *rest), {}, fitted.params)
            offset = jnp.concatenate([sites[name]["value"].ravel() for name in self._sites(len(start))])
            return start + scale * offset, log_guide - jnp.log(scale).sum()

        return jax.vmap(draw)(jax.random.split(draw_key, self.chains * self.length))

    def run(
        self, density: Traced, arguments: Any, starts: Starts, rng: np.random.Generator, *, pilot: bool = False
    ) -> Draws:
        u, log_guide = self._run_once(density, starts.points[0], starts.scale, arguments, rng.integers(2**31))
        by_chain = u.reshape(self.chains, -1, u.shape[1])
        if pilot:
            return Draws(by_chain)
        log_weights = log_densities(density, arguments, u) - log_guide
        bound = float(log_weights.mean())
        gap = logsumexp(log_weights) - np.log(len(u)) - bound
        warnings = []
        if not gap < 1:
            warnings.append(
                f"SVI's guide is at least {gap:.2g} nats from the posterior, so intervals may be too narrow and the "
                "objective too low. Use NUTS, or give `sampler` more `num_steps` or another `guide`."
            )
        se = float(log_weights.std() / np.sqrt(len(u))) if np.isfinite(bound) else np.inf
        return Draws(by_chain, bound, se, log_guide.reshape(self.chains, -1), warnings=tuple(warnings))
