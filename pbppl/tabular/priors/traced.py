"""Tracing a NumPyro model to find its targets `T`, `Q` and `R`, and its kind. In doubt it is the more general kind."""

from dataclasses import replace
from typing import Any

import numpy as np
import numpyro.distributions as dist

from pbppl.core.arrays import Floats
from pbppl.core.errors import PriorError
from pbppl.core.labels import listing
from pbppl.data.task import Task
from pbppl.modelling.base import Prior, unwrapped
from pbppl.modelling.precision import own_settings
from pbppl.modelling.tracing import (
    Site,
    Trace,
    children,
    is_latent,
    is_weighted,
    latent_values,
    refuse_hidden_randomness,
    refuse_impossible_data,
    run,
    site_shape,
    stand_in,
)
from pbppl.tabular.inference.data import GaussianPrior
from pbppl.tabular.priors.latent import LatentPrior, placeholder, side_counts, target_parameters
from pbppl.tabular.problem import Problem
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.targets import TARGETS

_LOOKALIKES = {"t": "T", "transitions": "T", "q": "Q", "r": "R", "reward": "R", "rewards": "R"}


def conjugate_kind(site: Site) -> str:
    """The name of a target site's distribution, if it is exactly one of that target's conjugate classes; else ""."""
    if site["type"] != "sample" or site["name"] not in TARGETS or site.get("scanned"):
        return ""
    kind = type(unwrapped(site["fn"]))
    return next((name for name in TARGETS[site["name"]].conjugates if kind is getattr(dist, name)), "")


def outline(prior: Prior, task: Task | None, seed: int = 0) -> Trace:
    """The model's sites at stand-in values, which show its structure and are no draws from it."""
    rng = np.random.default_rng(seed)

    def value_of(site: Site) -> Any:
        return placeholder(site) if conjugate_kind(site) == "Dirichlet" else stand_in(rng, site)

    return run(prior, task, value_of, seed)


@own_settings()
def read_model(prior: Prior, problem: Problem) -> Any:
    """Read a model as plain data if its targets are conjugate and its only latent sites, or else as a `LatentPrior`."""
    task = problem.task
    trace = outline(prior, task)
    sites, warnings = targets_of(trace, prior, task, problem.layout.patterns)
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
            mean = np.broadcast_to(fn.loc, site_shape(site))
            return replace(GaussianPrior.from_arrays(mean, fn.scale_tril, problem.layout), warnings=warnings)
        kinds[name] = kind
    if not hierarchical and all(kinds.values()):
        data = _conjugate(trace, kinds, side_data, problem)
        return replace(data, warnings=warnings + data.warnings)
    latent = LatentPrior.of(prior, problem, trace, kinds, side_data)
    drawn = _conjugate(latent.trace_at_a_draw(), kinds, side_data, problem)
    return replace(latent, warnings=warnings + drawn.warnings)


def _conjugate(trace: Trace, kinds: dict[str, str], counts: Floats | None, problem: Problem) -> Any:
    """The targets as they stand in a trace, checked, with any side `counts` added to `T`."""
    data = None
    for name, kind in kinds.items():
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


def targets_of(trace: Trace, prior: Prior, task: Task | None, patterns: int = 1) -> tuple[Trace, tuple[str, ...]]:
    """The target sites, with `R` last, checked to be things that can be tempered; and a warning for each lookalike."""
    sites = {name: site for name, site in trace.items() if site["type"] not in ("plate", "control_flow")}
    whose = f"The prior {prior.describe()}"
    unused = {name: why for name in sites if (why := _why_unused(name, sites, prior, task, patterns))}
    warnings = tuple(
        f"{whose} has a site {name!r} that counts as an ordinary one: {why}" for name, why in unused.items()
    )
    found = {name: sites[name] for name in TARGETS if name in sites and name not in unused}
    if not found and unused.keys() & TARGETS.keys():
        raise PriorError(" ".join([*warnings, "It has no other site that the log could test."]))
    if not found:
        raise PriorError(
            f"{whose} has no site named 'T' or 'Q' or 'R' (it has {listing(map(repr, sites)) or 'no sites'}). Declare "
            "the transitions, the Q-values or the mean rewards under that name, with numpyro.sample or "
            "numpyro.deterministic."
        )
    if found.keys() >= {"T", "Q"}:
        raise PriorError(f"{whose} has both a site 'T' and a site 'Q'. Rename the one that is not its belief.")
    for name, site in trace.items():
        if site["type"] in ("param", "mutable"):
            raise PriorError(
                f"{whose} has the {site['type']} site {name!r}, but a prior must be fixed before the data. "
                "Make it a constant, or give it a distribution with numpyro.sample."
            )
        if site["type"] == "plate" and len(site["value"]) < site["args"][0]:
            raise PriorError(f"{whose} subsamples the plate {name!r}. Remove its subsample_size.")
    for name, site in found.items():
        if _is_altered(site):
            raise PriorError(
                f"{whose} has its site {name!r} observed, scaled or masked, so it is no distribution to temper. "
                "Sample it plainly, or use numpyro.deterministic; pbppl.temper weakens a prior."
            )
    return found, warnings


def _is_altered(site: Site) -> bool:
    return site["type"] == "sample" and (site["is_observed"] or is_weighted(site))


def _why_unused(name: str, sites: Trace, prior: Prior, task: Task | None, patterns: int) -> str | None:
    """Why a site that looks like a target is none, and the mend. Without a task, `T` gives the shape."""
    if name not in TARGETS:
        meant = _LOOKALIKES.get(name.lower())
        return (
            meant and f"only the exact name {meant!r} is tested against the log. Call it that, or something unlike it."
        )
    if name == "T" and task is not None and rewards_only(task):
        return "with one step and logged rewards, nothing depends on the next state. Put the belief on 'R'."
    if name != "R":
        return None
    site = sites[name]
    shape = np.shape(site["value"])
    moves = np.shape(sites["T"]["value"]) if "T" in sites else ()
    wanted = task.shape if task is not None and None not in task.shape else moves[:2] if len(moves) == 3 else None
    if task is not None and task.reward is not None:
        return "the task declares `reward`. Leave that out to learn the rewards from the log, or rename the site."
    if "Q" in sites:
        return "its site 'Q' already includes the rewards. Rename the one that is not its belief."
    if len(shape) != 2 or (wanted or shape) not in (shape, (shape[0] * patterns, shape[1])):
        return f"it has shape {shape}, and mean rewards have {wanted or '(states, actions)'}. Reshape it, or rename it."
    if _is_altered(site) or (site["type"] == "sample" and site["fn"].support.is_discrete):
        return "it is observed, scaled, masked or discrete. Give mean rewards a plain continuous site, or rename it."
    if moves and conjugate_kind(sites["T"]) and name in children(prior, task, sites, "T", "deterministic"):
        return "it is computed from 'T', which is integrated out. Compute it from the parameters of 'T', or rename it."
    return None
