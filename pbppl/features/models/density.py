"""The log density of a model's latent sites given the logged steps, with its discrete sites summed out."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from numpyro.distributions.transforms import biject_to

from pbppl.core.arrays import Floats, Ints
from pbppl.data.features import is_category
from pbppl.data.task import Task
from pbppl.features.models.rows import NEXT, Evidence
from pbppl.features.models.sites import Sites, some_trace
from pbppl.modelling import coordinates
from pbppl.modelling.base import unwrapped
from pbppl.modelling.discrete import Enumeration
from pbppl.modelling.programs import Traced
from pbppl.modelling.tracing import Site, Trace, latent_values, log_density, log_terms, run, site_shape, support_of

#: With more rows than this, a program is worth optimising.
_FEW_ROWS = 3000


class Evaluation(NamedTuple):
    """The model at one value of its latent sites.

    Attributes:
        log_prior: (N,) the log density of those, split over the enumeration's units.
        log_likelihood: (n,) for each observed site, with 0 where its cell is missing.
        means: (n,) what each site of a step expects. For a category, the chance of its first label.
        values: Of the latent sites, and of the reported ones that follow from them.
    """

    log_prior: Any
    log_likelihood: dict[str, Any]
    means: dict[str, Any]
    values: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Density:
    """A function of a vector and of (n,) weights for the rows, so that one program serves the log and every fold.

    The vector has the continuous latent sites, and then the missing cells that are latent.
    """

    evidence: Evidence
    task: Task
    sites: Sites
    enumeration: Enumeration

    @classmethod
    def of(cls, evidence: Evidence, task: Task, sites: Sites) -> "Density":
        density = cls(evidence, task, sites, Enumeration({}))
        if not sites.discrete:
            return density
        trace = some_trace(evidence.model, task)
        u = np.random.default_rng(0).uniform(-1, 1, density.dim)
        first = {name: trace[name]["value"] for name in sites.discrete}

        def rows(z: dict[str, Any]) -> Floats:
            return np.column_stack([np.zeros(len(evidence)), *density.evaluate(u, z).log_likelihood.values()])

        discrete = {name: trace[name] for name in sites.discrete}
        coupled = any(site["scanned"] for site in discrete.values()) or bool(sites.imputed)
        enumeration = Enumeration.of(discrete, lambda name, z: density._trace(u, first | z)[name], rows, coupled)
        if enumeration.plated and density._priors_depend_on(enumeration, u):
            enumeration = Enumeration.of(discrete, lambda name, z: discrete[name], rows, coupled=True)
        return replace(density, enumeration=enumeration)

    def _priors_depend_on(self, enumeration: Enumeration, u: Floats) -> bool:
        """Whether a latent site or side data depend on the discrete one, whose elements then can't be summed apart."""
        totals = [float(self._log_prior(self._trace(u, enumeration.nth(c)), u)) for c in range(enumeration.size)]
        return not np.allclose(totals, totals[0])

    def __getstate__(self) -> dict[str, Any]:
        """Without its compiled parts."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, Traced)}

    @cached_property
    def _missing(self) -> dict[str, Ints]:
        return {name: np.flatnonzero(np.isnan(self.evidence.columns[name])) for name in self.sites.imputed}

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each part of the vector."""
        return self.sites.continuous | {name: rows.shape for name, rows in self._missing.items()}

    @property
    def dim(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes.values())

    def __call__(self, u: Any, weights: Any) -> Any:
        return logsumexp(self.terms(u, weights), axis=0).sum()

    def terms(self, u: Any, weights: Any) -> Any:
        """(C, N) the log joint density of each assignment of the discrete sites, unit by unit."""
        enumeration = self.enumeration

        def given(z: dict[str, Any]) -> Any:
            log_prior, log_likelihood, *_ = self.evaluate(u, z)
            rows = jnp.where(weights > 0, sum(log_likelihood.values(), jnp.zeros(len(weights))), 0)
            if enumeration.owner is None:
                return log_prior + rows.sum()
            return log_prior + jax.ops.segment_sum(rows, enumeration.owner, len(log_prior))

        return jax.vmap(given)(enumeration.assignments) if enumeration.assignments else given({})[None]

    def evaluate(self, u: Any, z: dict[str, Any]) -> Evaluation:
        """At the vector `u` and the discrete sites `z`."""
        trace = self._trace(u, z)
        plated = self.enumeration.plated
        total = self._log_prior(trace, u) + sum(log_density(trace[name]) for name in z if name != plated)
        units = jnp.zeros(1)
        if plated is not None:
            site = trace[plated]
            units = jnp.broadcast_to(unwrapped(site["fn"]).log_prob(site["value"]), site_shape(site)).ravel()
        log_likelihood = {
            name: jnp.where(np.isnan(self.evidence.columns[name]), 0, log_terms(trace[name] | {"is_observed": True}))
            for name in self.sites.observed
        }
        means = {name: self._expected(trace[name]) for name in self.sites.of_step}
        return Evaluation(units.at[0].add(total), log_likelihood, means, self._values(trace))

    def _values(self, trace: Trace) -> dict[str, Any]:
        return {name: trace[name]["value"] for name in (*self.sites.shared, *self.sites.reported)}

    def _log_prior(self, trace: Trace, u: Any) -> Any:
        """Of the vector, with any side data."""
        parts = coordinates.split(self.shapes, jnp.asarray(u))
        terms = [coordinates.log_prior(trace[name], parts[name]) for name in self.sites.continuous]
        terms += [log_density(trace[name]) for name in self.sites.side_data]
        for name, rows in self._missing.items():
            site = trace[name]
            jacobian = biject_to(support_of(site)).log_abs_det_jacobian(self._spread(name, parts), site["value"])
            terms.append((log_terms(site) + jacobian)[rows].sum())
        return sum(terms, jnp.zeros(()))

    def _spread(self, name: str, parts: dict[str, Any]) -> Any:
        """(n,) the coordinates of a site's missing cells, each in its row."""
        return jnp.zeros(len(self.evidence)).at[self._missing[name]].set(parts[name])

    def _trace(self, u: Any, z: dict[str, Any], seed: Any = None) -> Trace:
        """With a `seed`, the observed sites are drawn. Otherwise they have the log's values."""
        parts = coordinates.split(self.shapes, jnp.asarray(u))

        def value_of(site: Site) -> Any:
            name = site["name"]
            if name in self.sites.continuous:
                return coordinates.constrained(site, parts[name])
            if name not in self.sites.observed or seed is not None:
                return z.get(name)
            column = self.evidence.columns[name]
            support = support_of(site)
            if name in parts:
                return jnp.where(np.isnan(column), biject_to(support)(self._spread(name, parts)), np.nan_to_num(column))
            filled = jnp.where(np.isnan(column), support.feasible_like(np.zeros(len(column))), np.nan_to_num(column))
            is_whole = support.is_discrete and not (np.nan_to_num(column) % 1).any()
            return filled.astype(int) if is_whole else filled

        return run(self.evidence.model, self.task, value_of, 0 if seed is None else jax.random.key(seed))

    def _expected(self, site: Site) -> Any:
        frame = self.evidence.model.frame
        name = site["name"].removeprefix(NEXT)
        if not (site["name"].startswith(NEXT) and is_category(frame[name])):
            return mean_of(site, np.full(len(frame), np.nan))
        if site["type"] != "sample":
            return 1.0 * (site["value"] == 0)
        return jnp.exp(site["fn"].log_prob(np.zeros(len(frame), dtype=int)))

    def from_prior(self, seed: Any) -> tuple[Any, dict[str, Any]]:
        """The vector and the discrete sites in one run forwards, which ignores any side data."""
        trace = run(self.evidence.model, self.task, lambda site: None, jax.random.key(seed))
        parts = [coordinates.unconstrained(trace[name]).ravel() for name in self.sites.continuous]
        parts += [coordinates.unconstrained(trace[name])[rows] for name, rows in self._missing.items()]
        return jnp.concatenate([jnp.zeros(0), *parts]), {name: trace[name]["value"] for name in self.sites.discrete}

    def replicated(self, u: Any, z: dict[str, Any], seed: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The latent sites' values, and a draw of each observed site at the logged rows."""
        trace = self._trace(u, z, seed)
        drawn = latent_values(trace)
        return self._values(trace), {name: drawn[name] for name in self.sites.observed}

    def compiled(self, function: Any) -> Traced:
        return Traced(function, small=len(self.evidence) <= _FEW_ROWS)

    @cached_property
    def traced(self) -> Traced:
        """The density itself, for a sampler."""
        return self.compiled(self)


def mean_of(site: Site, otherwise: Any) -> Any:
    """(n,) a formula's value, or the mean of a site's distribution if it has one."""
    if site["type"] != "sample":
        return jnp.asarray(site["value"], dtype=float)
    with suppress(NotImplementedError):
        mean = jnp.broadcast_to(site["fn"].mean, np.shape(site["value"]))
        return jnp.where(jnp.isfinite(mean), mean, otherwise)
    return otherwise
