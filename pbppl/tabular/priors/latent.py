"""A model with latent sites: how they depend on each other, and the model as a function of one unconstrained vector."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from scipy.linalg import block_diag

from pbppl.core.arrays import Floats
from pbppl.core.errors import PriorError
from pbppl.data.task import Task
from pbppl.modelling import coordinates
from pbppl.modelling.base import Prior, unwrapped
from pbppl.modelling.discrete import Enumeration
from pbppl.modelling.precision import own_settings
from pbppl.modelling.programs import Traced
from pbppl.modelling.tracing import (
    Site,
    Trace,
    children,
    is_latent,
    is_weighted,
    latent_values,
    log_density,
    parents,
    refuse_flat_entries,
    run,
    site_shape,
    support_of,
)
from pbppl.tabular.problem import Problem
from pbppl.tabular.targets import TARGETS

#: A model is checked on this many of its own draws.
_TRIED = 8


class Evaluation(NamedTuple):
    """A model at one value of its latent sites.

    Attributes:
        log_prior: (N,) the log density in unconstrained coordinates, split over the enumeration's units.
        parameters: For each target, its `target_parameters`.
        values: The other latent and deterministic sites.
        densities: Each latent site's own log density.
    """

    log_prior: Any
    parameters: Any
    values: dict[str, Any]
    densities: dict[str, Any]


class PriorDraws(NamedTuple):
    """Draws from a prior: (n, dim) `points` of its continuous sites, and the (n, ...) `values` of its reported ones."""

    points: Floats
    values: dict[str, Any]


def placeholder(site: Site) -> Floats:
    """A stand-in for a Dirichlet `T`, since drawing a large one takes minutes."""
    return np.broadcast_to(1 / site_shape(site)[-1], site_shape(site))


def target_parameters(site: Site, kind: str) -> tuple[Any, ...]:
    """What the likelihood needs of the target: its parameters if it is integrated out, and else its value."""
    if not kind:
        return (site["value"],)
    fn = unwrapped(site["fn"])
    parameters = [getattr(fn, name) for name in TARGETS[site["name"]].conjugates[kind]]
    return tuple((np if isinstance(p, np.ndarray) else jnp).broadcast_to(p, site_shape(site)) for p in parameters)


@dataclass(frozen=True, eq=False)
class LatentPrior:
    """A prior whose latent sites must be sampled.

    Attributes:
        kinds: For each target, with `R` last, the name of its distribution if it is integrated out, and "" if its
            value is used.
        shapes: The unconstrained shape of each continuous latent site, in the order of the vector.
        reported: The sites that results show, latent ones first, with the name of each axis that a plate gives.
        side_data: The observed sites and factors that bear on a latent site. Any others are constants.
        normalised: Whether the density integrates to 1, and can be drawn from forwards. With side data it can't.
        counts: Side data that are conjugate to a Dirichlet target.
        warnings: What was assumed or left out in reading it.
    """

    prior: Prior
    problem: Problem
    kinds: dict[str, str]
    shapes: dict[str, tuple[int, ...]]
    reported: dict[str, list[str | None]]
    side_data: tuple[str, ...]
    normalised: bool
    counts: Floats | None
    enumeration: Enumeration
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, prior: Prior, problem: Problem, trace: Trace, kinds: dict[str, str], counts: Floats | None
    ) -> "LatentPrior":
        samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
        latents = {name: site for name, site in samples.items() if is_latent(site) and not kinds.get(name)}
        discrete = {name: site for name, site in latents.items() if site["fn"].support.is_discrete}
        shapes = {name: coordinates.shape_of(site) for name, site in latents.items() if name not in discrete}
        observed = [name for name, site in samples.items() if site["is_observed"]]
        computed = [name for name, site in trace.items() if site["type"] == "deterministic" and name not in kinds]
        sources = parents(prior, problem.task, trace, [*observed, *computed])
        # A site computed from a target that is integrated out would only show its placeholder.
        shown = [name for name in computed if sources[name] and not any(map(kinds.get, sources[name]))]
        reported = {
            name: coordinates.plates(trace[name])
            for name in (*latents, *shown)
            if name in discrete or (name not in kinds and coordinates.is_small_array(trace[name]["value"]))
        }
        side_data = tuple(name for name in observed if sources[name])
        normalised = not side_data and not any(is_weighted(site) for site in latents.values())
        read = cls(prior, problem, kinds, shapes, reported, side_data, normalised, counts, Enumeration({}))
        refuse_flat_entries(prior, problem.task, trace, [name for name in samples if not kinds.get(name)])
        return replace(read, enumeration=read._enumeration(trace, discrete)) if discrete else read

    def _enumeration(self, trace: Trace, discrete: Trace) -> Enumeration:
        task = self.problem.task
        limits = parents(self.prior, task, trace, list(discrete), support_of)
        for name, sources in limits.items():
            if name in sources or sources - discrete.keys():
                raise PriorError(
                    f"The range of the prior's discrete site {name!r} depends on a continuous site or on a scan, so "
                    "it can't be summed out. Use a Categorical over every value, with probability 0 for some."
                )
        u = self.forward_draws(_TRIED).points[0]

        def site_given(name: str, earlier: dict[str, Any]) -> Site:
            return self._trace(u, earlier)[name] if limits[name] else discrete[name]

        def parameters(z: dict[str, Any]) -> Floats:
            each = zip(self.kinds, jax.device_get(self.evaluate(u, z).parameters), strict=True)
            return block_diag(*(TARGETS[target].by_group(arrays, self.problem.layout) for target, arrays in each))

        dependants = [child for name in discrete for child in children(self.prior, task, trace, name)]
        scanned = any(site["scanned"] for site in discrete.values())
        coupled = scanned or self.counts is not None or not all(map(self.kinds.get, dependants))
        return Enumeration.of(discrete, site_given, parameters, coupled)

    @property
    def target(self) -> str:
        """The first of them, which picks the bound."""
        return next(iter(self.kinds))

    @property
    def dim(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes.values())

    def _trace(self, u: Any, z: dict[str, Any]) -> Trace:
        parts = coordinates.split(self.shapes, u)

        def value_of(site: Site) -> Any:
            name = site["name"]
            if name in z:
                return z[name]
            if name not in parts:
                return self._integrated(site)
            return coordinates.constrained(site, parts[name])

        return run(self.prior, self.problem.task, value_of)

    def _integrated(self, site: Site) -> Any:
        """A stand-in for a target that is integrated out. Other sites get `None`."""
        kind = self.kinds.get(site["name"])
        return placeholder(site) if kind == "Dirichlet" else np.zeros(site_shape(site)) if kind else None

    def trace_at_a_draw(self) -> Trace:
        points, values = self.forward_draws(_TRIED)
        return self._trace(points[0], {name: values[name][0] for name in self.enumeration.assignments})

    def evaluate(self, u: Any, z: dict[str, Any]) -> Evaluation:
        """Run the model at the continuous sites `u` and the discrete ones `z`. JAX can trace this."""
        trace = self._trace(jnp.asarray(u), z)
        densities = {name: log_density(trace[name]) for name in (*self.shapes, *z)}
        terms = [densities[name] for name in z if name != self.enumeration.plated]
        terms += [log_density(trace[name]) for name in self.side_data]
        parts = coordinates.split(self.shapes, jnp.asarray(u))
        terms += [coordinates.log_prior(trace[name], part) for name, part in parts.items()]
        total = sum(terms, jnp.zeros(()))
        parameters = [
            [jnp.asarray(p, dtype=float) for p in target_parameters(trace[target], kind)]
            for target, kind in self.kinds.items()
        ]
        if self.counts is not None:
            total += _side_evidence(parameters[0][0], self.counts)
            parameters[0][0] += self.counts
        units = jnp.zeros(1)
        if self.enumeration.plated is not None:
            site = trace[self.enumeration.plated]
            units = jnp.broadcast_to(unwrapped(site["fn"]).log_prob(site["value"]), site_shape(site)).ravel()
        values = {name: trace[name]["value"] for name in self.reported}
        return Evaluation(units.at[0].add(total), parameters, values, densities)

    @own_settings()
    def forward_draws(self, n: int, seed: int = 0) -> PriorDraws:
        """n runs of the model, which ignore any side data, less those that have no finite density."""
        draw = Traced(self._forward, small=True)
        draws = [draw(each) for each in np.random.default_rng(seed).integers(2**31, size=n)]
        points, values, finite = jax.tree.map(lambda *series: np.stack(series), *draws)
        kept = np.ones(n, dtype=bool)
        for name, possible in finite.items():
            kept &= possible
            if not kept.any():
                raise PriorError(
                    f"The prior's site {name!r} must be sampled, but its own draw has no finite density. Check its "
                    "parameters for NaN and negative values; a sampled Dirichlet can't have a zero concentration."
                )
        points = np.nan_to_num(points[kept], nan=0, posinf=20, neginf=-20)
        return PriorDraws(points, {name: values[name][kept] for name in self.reported})

    def _forward(self, seed: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        trace = run(self.prior, self.problem.task, self._integrated, jax.random.key(seed))
        parts = [coordinates.unconstrained(trace[name]).ravel() for name in self.shapes]
        finite = {name: jnp.isfinite(log_density(trace[name])) for name in self.shapes}
        return jnp.concatenate([jnp.zeros(0), *parts]), {name: trace[name]["value"] for name in self.reported}, finite


def _side_evidence(alpha: Any, counts: Floats) -> Any:
    """ln ∫ Π T^c dDirichlet(α), less the Σ c ln T that the observed sites added at the uniform placeholder."""
    seen = np.nonzero(counts)
    total = alpha.sum(axis=-1)[counts.any(axis=-1)]
    n = counts.sum(axis=-1)[counts.any(axis=-1)]
    a = jnp.maximum(alpha[seen], 1e-300)
    rising = (gammaln(a + counts[seen]) - gammaln(a)).sum() - (gammaln(total + n) - gammaln(total)).sum()
    return rising + counts.sum() * np.log(counts.shape[-1])


def side_counts(prior: Prior, task: Task, traces: list[Trace], target: str, observed: list[str]) -> Floats | None:
    """The counts c, if the observed sites' log likelihood is Σ c ln T plus a term free of T; else `None`.

    Such side data are conjugate. c is read off the gradient, and then tested at other values of every site.
    """

    def likelihood(T: Any, values: Mapping[str, Any]) -> Any:
        sites = run(prior, task, lambda site: T if site["name"] == target else values.get(site["name"]))
        return sum(log_density(sites[name]) for name in observed)

    rng = np.random.default_rng(0)
    shape = np.shape(traces[0][target]["value"])
    one, two, three = (rng.dirichlet(np.full(shape[-1], 3.0), shape[:-1]) for _ in range(3))
    counts = one * np.asarray(jax.grad(likelihood)(one, latent_values(traces[0])))
    for values in map(latent_values, traces):
        change = float(likelihood(two, values) - likelihood(three, values))
        if not np.isclose(change, (counts * np.log(two / three)).sum(), rtol=1e-9, atol=1e-9):
            return None
    return counts if (counts >= 0).all() else None
