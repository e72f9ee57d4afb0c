"""Tracing a NumPyro model under our JAX settings, and what its sites say."""

import copy
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from pbppl.core.errors import InputError, PriorError
from pbppl.core.labels import listing
from pbppl.data.task import Task
from pbppl.modelling.base import Prior
from pbppl.modelling.precision import own_settings
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.targets import TARGETS

Site: TypeAlias = dict[str, Any]
Trace: TypeAlias = dict[str, Site]

_LOOKALIKES = {"t": "T", "transitions": "T", "q": "Q", "r": "R", "reward": "R", "rewards": "R"}


def unwrapped(distribution: Any) -> Any:
    """A distribution without the wrappers that plates and `to_event` add."""
    import numpyro.distributions as dist

    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


def conjugate_kind(site: Site) -> str:
    """The name of a target site's distribution, if it is exactly one of that target's conjugate classes; else ""."""
    import numpyro.distributions as dist

    if site["type"] != "sample" or site["name"] not in TARGETS or is_scanned(site):
        return ""
    kind = type(unwrapped(site["fn"]))
    return next((name for name in TARGETS[site["name"]].conjugates if kind is getattr(dist, name)), "")


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_scanned(site: Site) -> bool:
    """Whether it comes from `scan` or `cond`. Its parts may then depend on each other."""
    return bool(site.get("_control_flow_done"))


def is_weighted(site: Site) -> bool:
    """Whether a sample site's density is scaled or masked, and so no longer integrates to 1."""
    import numpyro.distributions as dist

    return site["scale"] is not None or isinstance(unwrapped(site["fn"]), dist.MaskedDistribution)


def site_shape(site: Site) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"]["sample_shape"]))


def placeholder(site: Site) -> Any:
    """A stand-in for a Dirichlet `T`, since drawing a large one takes minutes. Other sites get `None`."""
    if conjugate_kind(site) == "Dirichlet":
        return np.broadcast_to(1 / site_shape(site)[-1], site_shape(site))
    return None


def _stand_in(rng: np.random.Generator, site: Site) -> Any:
    """Some value that a continuous site can take. A draw would have to compile its distribution's sampler."""
    from numpyro.distributions.transforms import biject_to

    if (value := placeholder(site)) is not None:
        return value
    try:
        transform = biject_to(site["fn"].support)
    except NotImplementedError:
        return None
    return transform(rng.uniform(0.1, 0.9, transform.inverse_shape(site_shape(site))))


def run(prior: Prior, task: Task | None, value_of: Callable[[Site], Any] | None = None, seed: Any = 0) -> Trace:
    """The model's sites. Each latent one takes `value_of(site)`, or is drawn where that is `None`.

    By default they take stand-ins, which show the model's structure and are no draws from it. A site that the model
    itself substitutes is a constant, and comes back as a deterministic one.
    """
    import jax
    import jax.numpy as jnp
    from numpyro import handlers

    value_of = value_of or partial(_stand_in, np.random.default_rng(seed))
    constants = set()

    def substitute(site: Site) -> Any:
        if (is_latent(site) or site["type"] == "param") and site["value"] is not None:
            constants.add(site["name"])
        if not is_latent(site) or site["value"] is not None:
            return None
        value = value_of(site)
        # `scan` picks a step's value with a traced index, which a NumPy array can't take.
        return jnp.asarray(value) if value is not None and "_scan_current_index" in site["infer"] else value

    try:
        with own_settings(), handlers.block():
            model = handlers.substitute(handlers.seed(prior.__call__, seed), substitute_fn=substitute)
            trace = handlers.trace(model).get_trace(task)
        return trace | {name: trace[name] | {"type": "deterministic", "constant": True} for name in constants}
    except InputError:
        raise
    except Exception as cause:
        frames = traceback.extract_tb(cause.__traceback__)
        own = [frame for frame in frames if not any(p in frame.filename.replace("\\", "/") for p in _LIBRARIES)]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        mend = "Correct the model so that it runs on its own, with a proper prior on every site."
        if isinstance(cause, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            mend = (
                "Work on sampled values with jax.numpy only: no NumPy functions or arrays indexed by them, and no `if`."
            )
        first_line = str(cause).partition("\n")[0].rstrip(".")
        raise PriorError(
            f"The prior {prior.describe()} raised {type(cause).__name__}: {first_line}{place}. {mend}"
        ) from cause


_LIBRARIES = ("/site-packages/", "/pbppl/priors/", "/pbppl/targets/", "/contextlib.py")


def latent_values(trace: Trace) -> dict[str, Any]:
    return {name: site["value"] for name, site in trace.items() if is_latent(site)}


def log_density(site: Site) -> Any:
    """A sample site's total log density at its value. An observation outside its support has −∞."""
    fn = _checking_support(site["fn"]) if site["is_observed"] else site["fn"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Out-of-support")
        return (fn.log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])).sum()


def _checking_support(fn: Any) -> Any:
    """A copy with NumPyro's check of values turned on. It goes inside any mask, which may hide missing values."""
    import numpyro.distributions as dist

    fn = copy.copy(fn)
    if isinstance(fn, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        fn.base_dist = _checking_support(fn.base_dist)
    else:
        fn._validate_args = True
    return fn


def parents(prior: Prior, task: Task | None, trace: Trace, names: list[str]) -> dict[str, set[str]]:
    """The latent sites that each named site's density, or a deterministic site's value, depends on."""
    import jax
    from numpyro.ops.provenance import eval_provenance

    def terms(**values: Any) -> dict[str, Any]:
        sites = run(prior, task, lambda site: values.get(site["name"]))
        return {n: log_density(sites[n]) if sites[n]["type"] == "sample" else sites[n]["value"] for n in names}

    if not names:
        return {}
    with own_settings():
        sources = eval_provenance(terms, **latent_values(trace))
    return {name: set().union(*jax.tree.leaves(sources[name])) for name in names}


def children(prior: Prior, task: Task | None, trace: Trace, parent: str, kind: str = "sample") -> list[str]:
    """The other sites of a kind that depend on `parent`."""
    others = [name for name, site in trace.items() if site["type"] == kind and name != parent]
    return [name for name, sources in parents(prior, task, trace, others).items() if parent in sources]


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
