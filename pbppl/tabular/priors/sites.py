"""Finding a model's targets: its sites `T`, `Q` and `R`, which a log can test."""

from typing import Any

import numpy as np

from pbppl.core.errors import PriorError
from pbppl.core.labels import Labels, listing
from pbppl.data.task import Task
from pbppl.modelling.base import Prior, SiteDraws
from pbppl.modelling.tracing import Site, Trace, children, is_scanned, is_weighted, run, site_shape, stand_in, unwrapped
from pbppl.tabular.posterior import Posterior
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.targets import TARGETS

_LOOKALIKES = {"t": "T", "transitions": "T", "q": "Q", "r": "R", "reward": "R", "rewards": "R"}


def conjugate_kind(site: Site) -> str:
    """The name of a target site's distribution, if it is exactly one of that target's conjugate classes; else ""."""
    import numpyro.distributions as dist

    if site["type"] != "sample" or site["name"] not in TARGETS or is_scanned(site):
        return ""
    kind = type(unwrapped(site["fn"]))
    return next((name for name in TARGETS[site["name"]].conjugates if kind is getattr(dist, name)), "")


def placeholder(site: Site) -> Any:
    """A stand-in for a Dirichlet `T`, since drawing a large one takes minutes. Other sites get `None`."""
    if conjugate_kind(site) == "Dirichlet":
        return np.broadcast_to(1 / site_shape(site)[-1], site_shape(site))
    return None


def outline(prior: Prior, task: Task | None, seed: int = 0) -> Trace:
    """The model's sites at stand-in values, which show its structure and are no draws from it."""
    rng = np.random.default_rng(seed)

    def value_of(site: Site) -> Any:
        return placeholder(site) if conjugate_kind(site) == "Dirichlet" else stand_in(rng, site)

    return run(prior, task, value_of, seed)


def targets_of(trace: Trace, prior: Prior, task: Task | None) -> tuple[Trace, tuple[str, ...]]:
    """The target sites, with `R` last, checked to be things that can be tempered; and a warning for each lookalike."""
    sites = {name: site for name, site in trace.items() if site["type"] not in ("plate", "control_flow")}
    whose = f"The prior {prior.describe()}"
    unused = {name: why for name in sites if (why := _why_unused(name, sites, prior, task))}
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


def _why_unused(name: str, sites: Trace, prior: Prior, task: Task | None) -> str | None:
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
    if len(shape) != 2 or shape != (wanted or shape):
        return f"it has shape {shape}, and mean rewards have {wanted or '(states, actions)'}. Reshape it, or rename it."
    if _is_altered(site) or (site["type"] == "sample" and site["fn"].support.is_discrete):
        return "it is observed, scaled, masked or discrete. Give mean rewards a plain continuous site, or rename it."
    if moves and conjugate_kind(sites["T"]) and name in children(prior, task, sites, "T", "deterministic"):
        return "it is computed from 'T', which is integrated out. Compute it from the parameters of 'T', or rename it."
    return None


def site_draws(posterior: Posterior) -> SiteDraws:
    """The draws of the prior's other sites, with the task's labels along each plate of states or actions."""
    sampling = posterior.sampling
    if sampling is None:
        return SiteDraws()
    layout = posterior.problem.layout
    named = {"state": layout.states, "action": layout.actions, "next_state": layout.states}
    labels: dict[tuple[str, int], Labels] = {}
    for site, (dims, _) in zip(sampling.latents, posterior.latent_variables().values(), strict=True):
        labels |= {(site, axis): named[dim] for axis, dim in enumerate(dims) if dim in named}
    chains = sampling.chains if sampling.engine.endswith("nuts") else 0
    return SiteDraws(sampling.prior_latents, sampling.latents, chains, labels)
