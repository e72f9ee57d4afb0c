"""Tracing a NumPyro model under our JAX settings, and what its sites say."""

import copy
import traceback
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from pbppl.core.errors import InputError, PriorError
from pbppl.data.task import Task
from pbppl.modelling.base import Prior
from pbppl.modelling.precision import own_settings

Site: TypeAlias = dict[str, Any]
Trace: TypeAlias = dict[str, Site]


def unwrapped(distribution: Any) -> Any:
    """A distribution without the wrappers that plates and `to_event` add."""
    import numpyro.distributions as dist

    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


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


def stand_in(rng: np.random.Generator, site: Site) -> Any:
    """Some value that a continuous site can take. A draw would have to compile its distribution's sampler."""
    from numpyro.distributions.transforms import biject_to

    try:
        transform = biject_to(site["fn"].support)
    except NotImplementedError:
        return None
    return transform(rng.uniform(0.1, 0.9, transform.inverse_shape(site_shape(site))))


def run(prior: Prior, task: Task | None, value_of: Callable[[Site], Any], seed: Any = 0) -> Trace:
    """The model's sites. Each latent one takes `value_of(site)`, or is drawn where that is `None`.

    A site that the model itself substitutes is a constant, and comes back as a deterministic one.
    """
    import jax
    import jax.numpy as jnp
    from numpyro import handlers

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


_LIBRARIES = ("/site-packages/", "/pbppl/modelling/", "/pbppl/tabular/", "/contextlib.py")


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
