"""A model with latent sites: how they depend on each other, and the model as a function of one unconstrained vector."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro.distributions.transforms import biject_to
from scipy.linalg import block_diag

from pbppl.arrays import Floats
from pbppl.errors import PriorError
from pbppl.priors.base import Prior
from pbppl.priors.discrete import Enumeration
from pbppl.priors.precision import compiling
from pbppl.priors.tracing import (
    Site,
    Trace,
    children,
    is_latent,
    is_weighted,
    latent_values,
    log_density,
    placeholder,
    run,
    site_shape,
    unwrapped,
)
from pbppl.problem import Problem
from pbppl.targets import TARGETS
from pbppl.task import Task


class Evaluation(NamedTuple):
    """A model at one value of its latent sites.

    Attributes:
        log_prior: (N,) the log density in unconstrained coordinates, split over the enumeration's units.
        parameters: For each target, its `target_parameters`.
        values: The other latent and deterministic sites.
    """

    log_prior: Any
    parameters: Any
    values: dict[str, Any]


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
        reported: The sites that results show.
        normalised: Whether the density integrates to 1. With side data it does not.
        counts: Side data that are conjugate to a Dirichlet target.
        warnings: What was assumed or left out in reading it.
    """

    prior: Prior
    problem: Problem
    kinds: dict[str, str]
    shapes: dict[str, tuple[int, ...]]
    reported: tuple[str, ...]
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
        with compiling():
            shapes = {name: _unconstrained_shape(site) for name, site in latents.items() if name not in discrete}
        # A site computed from a target that is integrated out would only show its placeholder.
        hidden = list(kinds)
        for target in filter(kinds.get, kinds):
            hidden += children(prior, problem.task, trace, target, "deterministic")
        shown = [name for name, site in trace.items() if name in latents or site["type"] == "deterministic"]
        reported = tuple(n for n in shown if n not in hidden and getattr(trace[n]["value"], "size", 1) <= 5000)
        normalised = all(is_latent(site) and not is_weighted(site) for site in samples.values())
        partial = cls(prior, problem, kinds, shapes, reported, normalised, counts, Enumeration({}))
        if not discrete:
            return partial
        u = partial.prior_draws(1)[0]

        def parameters(z: dict[str, Any]) -> Floats:
            with compiling():
                each = zip(kinds, jax.device_get(partial.evaluate(u, z).parameters), strict=True)
            return block_diag(*(TARGETS[target].by_group(arrays, problem.layout) for target, arrays in each))

        dependants = [child for name in discrete for child in children(prior, problem.task, trace, name)]
        coupled = counts is not None or not all(map(kinds.get, dependants))
        return replace(partial, enumeration=Enumeration.of(discrete, parameters, coupled))

    @property
    def target(self) -> str:
        """The first of them, which picks the bound."""
        return next(iter(self.kinds))

    @property
    def dim(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes.values())

    def split(self, u: Any) -> dict[str, Any]:
        """Each continuous site's part of the vector."""
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in self.shapes.values())])
        return {name: u[ends[i] : ends[i + 1]].reshape(shape) for i, (name, shape) in enumerate(self.shapes.items())}

    def evaluate(self, u: Any, z: dict[str, Any]) -> Evaluation:
        """Run the model at the continuous sites `u` and the discrete ones `z`. JAX can trace this."""
        parts = self.split(jnp.asarray(u))
        terms = {}

        def value_of(site: Site) -> Any:
            name = site["name"]
            if name in z:
                return z[name]
            if name not in parts:
                return placeholder(site) if self.kinds[name] == "Dirichlet" else jnp.zeros(site_shape(site))
            if _is_whitened(site):
                fn = unwrapped(site["fn"])
                terms[name] = dist.Normal().log_prob(parts[name]).sum()
                return fn.loc + jnp.einsum("...ij,...j->...i", fn.scale_tril, parts[name])
            transform = biject_to(site["fn"].support)
            value = transform(parts[name])
            terms[name] = (
                log_density(site | {"value": value}) + transform.log_abs_det_jacobian(parts[name], value).sum()
            )
            return value

        trace = run(self.prior, self.problem.task, value_of)
        counted = {*terms, self.enumeration.plated, *filter(self.kinds.get, self.kinds)}
        rest = [log_density(site) for name, site in trace.items() if site["type"] == "sample" and name not in counted]
        total = sum([*terms.values(), *rest], jnp.zeros(()))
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
        return Evaluation(units.at[0].add(total), parameters, {name: trace[name]["value"] for name in self.reported})

    def prior_draws(self, n: int, seed: int = 0) -> Floats:
        """(n, dim) forward draws of the continuous sites, which ignore any side data."""
        rng = np.random.default_rng(seed)
        draws = np.zeros((n, self.dim))
        for draw in draws:
            value_of = placeholder if self.kinds.get("T") else lambda _: None
            trace = run(self.prior, self.problem.task, value_of, int(rng.integers(2**31)))
            with compiling():
                parts = [
                    rng.standard_normal(shape)
                    if _is_whitened(site)
                    else biject_to(site["fn"].support).inv(site["value"])
                    for site, shape in ((trace[name], shape) for name, shape in self.shapes.items())
                ]
            draw[:] = np.concatenate([[], *map(np.ravel, parts)])
        return np.nan_to_num(draws, nan=0, posinf=20, neginf=-20)


def _is_whitened(site: Site) -> bool:
    """A multivariate Normal is sampled through standard Normals, which suit NUTS whatever its covariance."""
    return type(unwrapped(site["fn"])) is dist.MultivariateNormal and not is_weighted(site)


def _unconstrained_shape(site: Site) -> tuple[int, ...]:
    if isinstance(unwrapped(site["fn"]), dist.Delta):
        raise PriorError(f"The prior's site {site['name']!r} is a Delta. Declare it with numpyro.deterministic.")
    if not all(np.isfinite(leaf).all() for leaf in (site["value"], log_density(site))):
        raise PriorError(
            f"The prior's site {site['name']!r} must be sampled, but its own draw has no finite density. Check its "
            "parameters for NaN and negative values; a Dirichlet that is sampled can't have a zero concentration."
        )
    try:
        return tuple(biject_to(site["fn"].support).inverse_shape(np.shape(site["value"])))
    except NotImplementedError as cause:
        raise PriorError(
            f"The prior's site {site['name']!r} has a support that NUTS and SVI can't move in. "
            "Build it from Normal sites with numpyro.deterministic."
        ) from cause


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
    with compiling():
        counts = one * np.asarray(jax.grad(likelihood)(one, latent_values(traces[0])))
        for values in map(latent_values, traces):
            change = float(likelihood(two, values) - likelihood(three, values))
            if not np.isclose(change, (counts * np.log(two / three)).sum(), rtol=1e-9, atol=1e-9):
                return None
    return counts if (counts >= 0).all() else None
