"""Deciding what kind of prior a NumPyro model is. In doubt it is the more general kind."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from pbppl.errors import PriorError
from pbppl.inference.data import GaussianPrior
from pbppl.priors.base import Prior
from pbppl.priors.latent import LatentPrior, children, latent_values, side_counts, target_parameters
from pbppl.priors.tracing import Site, Trace, conjugate_kind, is_latent, run, site_shape, target_of, unwrapped
from pbppl.problem import Problem
from pbppl.targets import TARGETS


def read_model(prior: Prior, problem: Problem) -> Any:
    """Plain data if the target is the only latent site and is conjugate, and otherwise a `LatentPrior`."""
    task = problem.task
    trace = run(prior, task)
    site = target_of(trace, prior)
    name = site["name"]
    target = TARGETS[name]
    _refuse_hidden_randomness(prior, problem, trace, name)
    kind = conjugate_kind(site)
    dependants = children(prior, task, trace, name) if kind else []
    counts = None
    if kind == "Dirichlet" and dependants and not any(is_latent(trace[child]) for child in dependants):
        counts = side_counts(prior, task, [trace, run(prior, task, seed=1)], name, dependants)
    hierarchical = bool(latent_values(trace).keys() - {name})
    if (dependants and counts is None) or (hierarchical and kind == "MultivariateNormal"):
        kind = ""
    if kind == "MultivariateNormal":
        fn = unwrapped(site["fn"])
        return GaussianPrior.from_arrays(np.broadcast_to(fn.loc, site_shape(site)), fn.scale_tril, problem.layout)
    parameters = [np.asarray(array, dtype=float) for array in target_parameters(site, kind)]
    data = target.read(parameters, kind, problem.layout)
    if counts is not None:
        data = target.read([parameters[0] + counts], kind, problem.layout)
    if kind and not hierarchical:
        return data
    return replace(LatentPrior.of(prior, problem, trace, name, kind, counts), warnings=data.warnings)


def _refuse_hidden_randomness(prior: Prior, problem: Problem, trace: Trace, target: str) -> None:
    """With its latent sites fixed, a model must give the same result every time."""
    values = latent_values(trace)
    again = run(prior, problem.task, lambda site: values.get(site["name"]), seed=1)

    def content(site: Site | None) -> list[Any]:
        return (
            [] if site is None else jax.tree.leaves((site["value"], site["fn"] if site["type"] == "sample" else None))
        )

    for name in (name for name, site in (trace | again).items() if site["type"] == "sample" or name == target):
        first = content(trace.get(name))
        second = content(again.get(name))
        if len(first) != len(second) or not all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True)
        ):
            raise PriorError(
                f"The site {name!r} of the prior {prior.describe()} changes from run to run, through randomness "
                "that is no NumPyro site. Draw it with numpyro.sample, or once outside the model."
            )
