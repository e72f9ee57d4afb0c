"""How the rest of a model depends on its target site, which decides whether that site can be integrated out."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.ops.provenance import eval_provenance

from pbppl.arrays import Floats
from pbppl.priors.base import Prior
from pbppl.priors.precision import compiling
from pbppl.priors.running import Site, Trace, is_latent, run
from pbppl.task import Task


def latent_values(trace: Trace) -> dict[str, Any]:
    return {name: site["value"] for name, site in trace.items() if is_latent(site)}


def log_density(site: Site) -> Any:
    """A sample site's total log density at its value."""
    return jnp.sum(site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"]))


def children(prior: Prior, task: Task | None, trace: Trace, parent: str, kind: str = "sample") -> list[str]:
    """The other sites of a kind whose density, or for a deterministic site whose value, depends on `parent`."""
    others = [name for name, site in trace.items() if site["type"] == kind and name != parent]
    if not others:
        return []

    def terms(**values: Any) -> dict[str, Any]:
        sites = run(prior, task, lambda site: values.get(site["name"]))
        return {name: log_density(sites[name]) if kind == "sample" else sites[name]["value"] for name in others}

    with compiling():
        sources = eval_provenance(terms, **latent_values(trace))
    return [name for name in others if any(parent in leaf for leaf in jax.tree.leaves(sources[name]))]


def side_counts(prior: Prior, task: Task, traces: list[Trace], observed: list[str]) -> Floats | None:
    """The counts c, if the observed sites' log likelihood is Σ c ln T plus a term free of T; else `None`.

    Such side data are conjugate. c is read off the gradient, and then tested at other values of every site.
    """

    def likelihood(T: Any, values: Mapping[str, Any]) -> Any:
        sites = run(prior, task, lambda site: T if site["name"] == "T" else values.get(site["name"]))
        return sum(log_density(sites[name]) for name in observed)

    rng, shape = np.random.default_rng(0), np.shape(traces[0]["T"]["value"])
    one, two, three = (rng.dirichlet(np.full(shape[-1], 3.0), shape[:-1]) for _ in range(3))
    with compiling():
        counts = one * np.asarray(jax.grad(likelihood)(one, latent_values(traces[0])))
        for values in map(latent_values, traces):
            change = float(likelihood(two, values) - likelihood(three, values))
            if not np.isclose(change, (counts * np.log(two / three)).sum(), rtol=1e-9, atol=1e-9):
                return None
    return counts if (counts >= 0).all() else None
