"""Deciding what kind of prior a NumPyro model is. In doubt it is the more general kind."""

from typing import Any

import jax
import numpy as np
from scipy.linalg import block_diag

from pbppl.errors import PriorError
from pbppl.priors.base import Prior
from pbppl.priors.data import DirichletPrior, GaussianPrior, NormalPrior, q_by_pair
from pbppl.priors.latent import LatentPrior, target_parameters
from pbppl.priors.running import Site, Trace, family, is_latent, run, target_of, unwrapped
from pbppl.priors.structure import children, latent_values, side_counts
from pbppl.problem import Layout, Problem


def read_model(prior: Prior, problem: Problem, notes: list[str]) -> Any:
    """Plain data if the target is the only latent site and is conjugate, and otherwise a `LatentPrior`."""
    task, layout = problem.task, problem.layout
    trace = run(prior, task)
    site = target_of(trace, prior)
    target = site["name"]
    _refuse_hidden_randomness(prior, problem, trace, target)
    kind = family(site)
    dependants = children(prior, task, trace, target) if kind else []
    counts = None
    if kind == "Dirichlet" and dependants and not any(is_latent(trace[name]) for name in dependants):
        counts = side_counts(prior, task, [trace, run(prior, task, seed=1)], dependants)
    hierarchical = bool(latent_values(trace).keys() - {target})
    if (dependants and counts is None) or (hierarchical and kind == "MultivariateNormal"):
        kind = ""
    if kind == "MultivariateNormal":
        return _gaussian(site, layout)
    parameters = [np.asarray(array, dtype=float) for array in target_parameters(site, kind)]
    if counts is not None:
        plain_data(parameters, target, kind, layout, [])
        parameters = [parameters[0] + counts]
    data = plain_data(parameters, target, kind, layout, notes)
    return data if kind and not hierarchical else LatentPrior.of(prior, problem, trace, target, kind, counts)


def plain_data(parameters: list[Any], target: str, kind: str, layout: Layout, notes: list[str]) -> Any:
    """Check the target's parameters at one value of the latent sites. Its value stands as a prior of weight 1."""
    if kind == "Normal":
        return NormalPrior.from_arrays(parameters[0], parameters[1], layout)
    if target == "Q":
        return NormalPrior(q_by_pair(parameters[0], layout, "The prior's Q"), np.ones(layout.n_pairs))
    name = "The concentration of the prior's T" if kind else "The prior's T"
    pairs = (layout.by_pair if kind else layout.transitions_by_pair)(parameters[0], name, PriorError)
    return DirichletPrior.from_rows(pairs, layout, name, notes)


def _refuse_hidden_randomness(prior: Prior, problem: Problem, trace: Trace, target: str) -> None:
    """With its latent sites fixed, a model must give the same result every time."""
    values = latent_values(trace)
    again = run(prior, problem.task, lambda site: values.get(site["name"]), seed=1)

    def content(site: Site | None) -> list[Any]:
        return (
            [] if site is None else jax.tree.leaves((site["value"], site["fn"] if site["type"] == "sample" else None))
        )

    for name in (name for name, site in (trace | again).items() if site["type"] == "sample" or name == target):
        first, second = content(trace.get(name)), content(again.get(name))
        if len(first) != len(second) or not all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True)
        ):
            raise PriorError(
                f"The site {name!r} of the prior {prior.describe()} changes from run to run, through randomness "
                "that is no NumPyro site. Draw it with numpyro.sample, or once outside the model."
            )


def _gaussian(site: Site, layout: Layout) -> GaussianPrior:
    """A multivariate Normal over all pairs, or one for each state, restricted to the pairs."""
    fn, shape = unwrapped(site["fn"]), np.shape(site["value"])
    mean = q_by_pair(np.broadcast_to(np.asarray(fn.loc, float), shape), layout, "The mean of the prior's Q")
    factors = np.broadcast_to(np.asarray(fn.scale_tril, float), (*shape, shape[-1])).reshape(-1, shape[-1], shape[-1])
    if not (np.isfinite(factors).all() and np.diagonal(factors, axis1=1, axis2=2).all()):
        raise PriorError(
            "The covariance of the prior's Q is not positive definite, or has NaN. Add a little to its diagonal."
        )
    factor = block_diag(*np.tril(factors))[layout.state * len(layout.actions) + layout.action]
    return GaussianPrior(mean, factor @ factor.T)
