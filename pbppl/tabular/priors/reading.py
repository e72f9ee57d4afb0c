"""Deciding what kind of prior a NumPyro model is. In doubt it is the more general kind."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.modelling.base import Prior
from pbppl.modelling.model import UserModel
from pbppl.modelling.precision import own_settings
from pbppl.modelling.tracing import (
    Trace,
    children,
    is_latent,
    latent_values,
    refuse_hidden_randomness,
    refuse_impossible_data,
    run,
    site_shape,
    unwrapped,
)
from pbppl.tabular.inference.data import GaussianPrior
from pbppl.tabular.priors.sites import conjugate_kind, outline, targets_of
from pbppl.tabular.problem import Problem
from pbppl.tabular.targets import TARGETS


class ReadyMade(Prior):
    """A prior for a table that carries its own parameters, so that it need not be traced."""

    @abstractmethod
    def read(self, problem: Problem) -> Any:
        """The prior on a problem's pairs, as `read_prior` gives it."""

    def shape(self) -> tuple[int, ...]:
        """The numbers of states and actions that its arrays have, or ()."""
        return ()


def read_prior(prior: Prior, problem: Problem) -> Any:
    """Any prior on a problem's pairs: a `ConjugatePrior` or a `LatentPrior`.

    Each has the name of its `target`, and `warnings` about what was assumed or left out.
    """
    return prior.read(problem) if isinstance(prior, ReadyMade) else read_model(prior, problem)


def implied_shape(prior: Prior) -> tuple[int, ...]:
    """The numbers of states and actions that a prior implies, for a task that does not give them; or ()."""
    if isinstance(prior, ReadyMade):
        return prior.shape()
    if isinstance(prior, UserModel) and prior.task_parameter() is not None:
        return ()
    site, *_ = targets_of(outline(prior, None), prior, None)[0].values()
    shape = np.shape(site["value"])
    return shape[:2] if len(shape) == TARGETS[site["name"]].ndim else ()


def read_model(prior: Prior, problem: Problem) -> Any:
    """Plain data if the targets are the only latent sites and are conjugate, and otherwise a `LatentPrior`."""
    from pbppl.tabular.priors.latent import LatentPrior, side_counts

    task = problem.task
    trace = outline(prior, task)
    sites, warnings = targets_of(trace, prior, task)
    values = latent_values(trace)
    twice = (run(prior, task, lambda site: values.get(site["name"]), seed) for seed in (0, 1))
    refuse_hidden_randomness(prior.describe(), *(_content(each, sites) for each in twice))
    refuse_impossible_data(prior, task, trace)
    hierarchical = bool(values.keys() - sites.keys())
    kinds = {}
    side_data = None
    for name, site in sites.items():
        kind = conjugate_kind(site)
        dependants = children(prior, task, trace, name) if kind else []
        if kind and len(sites) > 1:  # A target that is computed from this one needs its value too.
            dependants += sites.keys() & children(prior, task, trace, name, "deterministic")
        counts = None
        if kind == "Dirichlet" and dependants and not any(c in sites or is_latent(trace[c]) for c in dependants):
            side_data = counts = side_counts(prior, task, [trace, outline(prior, task, seed=1)], name, dependants)
        if (dependants and counts is None) or (hierarchical and kind == "MultivariateNormal"):
            kind = ""
        if kind == "MultivariateNormal":
            fn = unwrapped(site["fn"])
            gaussian = GaussianPrior.from_arrays(
                np.broadcast_to(fn.loc, site_shape(site)), fn.scale_tril, problem.layout
            )
            return replace(gaussian, warnings=warnings)
        kinds[name] = kind
    if not hierarchical and all(kinds.values()):
        data = _conjugate(trace, kinds, side_data, problem)
        return replace(data, warnings=warnings + data.warnings)
    latent = LatentPrior.of(prior, problem, trace, kinds, side_data)
    with own_settings():
        drawn = latent.trace_at_a_draw()
    return replace(latent, warnings=warnings + _conjugate(drawn, kinds, side_data, problem).warnings)


def _conjugate(trace: Trace, kinds: dict[str, str], counts: Floats | None, problem: Problem) -> Any:
    """The targets as they stand in a trace, checked, with any side `counts` added to `T`."""
    from pbppl.tabular.priors.latent import target_parameters

    data = None
    for name, kind in kinds.items():
        with own_settings():
            parameters = [np.asarray(array, dtype=float) for array in target_parameters(trace[name], kind)]
        read = TARGETS[name].read(parameters, kind, problem.layout)
        if counts is not None and kind == "Dirichlet":
            read = TARGETS[name].read([parameters[0] + counts], kind, problem.layout)
        data = read if data is None else replace(read, beside=data, warnings=data.warnings + read.warnings)
    return data


def _content(trace: Trace, targets: Trace) -> dict[str, Any]:
    """What a fit uses of each site: its value, and any distribution."""
    samples = {name: (site["value"], site["fn"]) for name, site in trace.items() if site["type"] == "sample"}
    return {name: trace[name]["value"] for name in trace if name in targets} | samples
