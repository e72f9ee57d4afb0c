"""Tracing a NumPyro model under our JAX settings, and what its sites say."""

import copy
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from numpyro.ops.provenance import eval_provenance

from pbppl.core.errors import InputError, PriorError
from pbppl.data.task import Task
from pbppl.modelling.base import Prior, unwrapped
from pbppl.modelling.precision import own_settings

#: NumPyro's record of a site. Ours also says if a sample is "scanned": a series whose steps may depend on each other.
Site: TypeAlias = dict[str, Any]
Trace: TypeAlias = dict[str, Site]

#: A frame of a traceback whose path has one of these is not the user's.
_LIBRARIES = ("/site-packages/", "/pbppl/modelling/", "/pbppl/tabular/", "/pbppl/features/", "/contextlib.py")


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_weighted(site: Site) -> bool:
    """Whether a sample site's density is scaled or masked, and so no longer integrates to 1."""
    return site["scale"] is not None or isinstance(unwrapped(site["fn"]), dist.MaskedDistribution)


def site_shape(site: Site) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"]["sample_shape"]))


def stand_in(rng: np.random.Generator, site: Site) -> Any:
    """Some value that a continuous site can take. A draw would have to compile its distribution's sampler."""
    if not has_support(site["fn"]):
        raise PriorError(
            f"The distribution of the prior's latent site {site['name']!r} does not say which values it can take. "
            "Give its class a `support`, such as constraints.real."
        )
    try:
        transform = biject_to(site["fn"].support)
    except NotImplementedError:
        return None
    return transform(rng.uniform(0.1, 0.9, transform.inverse_shape(site_shape(site))))


def trace_of(model: Callable[[], Any], value_of: Callable[[Site], Any], seed: Any) -> Trace:
    """Run a model, and return its sites. Each latent one takes `value_of(site)`, or is drawn where that is `None`.

    It runs in double precision, unless its types then clash, as when a loop starts from an array of 32 bits.
    """

    def in_single_precision(site: Site) -> Any:
        with jax.enable_x64(True):
            value = value_of(site)
            if isinstance(value, jax.Array) and value.dtype.kind in "fi":
                return value.astype(np.float32 if value.dtype.kind == "f" else np.int32)
        return value

    with own_settings():
        with suppress(TypeError):
            return _trace(model, value_of, seed)
        with jax.enable_x64(False):
            return _trace(model, in_single_precision, seed)


def _trace(model: Callable[[], Any], value_of: Callable[[Site], Any], seed: Any) -> Trace:
    """Run a model once. A site that the model itself substitutes is a constant, and comes back as deterministic."""
    constants = set()
    axes: dict[str, int] = {}

    def substitute(site: Site) -> Any:
        name = site["name"]
        if (is_latent(site) or site["type"] == "param") and site["value"] is not None:
            constants.add(name)
        if site["type"] == "sample":
            axes[name] = len(site_shape(site))
        if not is_latent(site) or site["value"] is not None:
            return None
        if name.endswith("_unobserved") and name.removesuffix("_unobserved") + "_observed" in axes:
            # `obs_mask` leaves the entries that it never uses flat, so that they would have no posterior.
            site["fn"] = _unmasked(site["fn"])
        value = value_of(site)
        # `scan` picks a step of a series with a traced index, which a NumPy array can't take.
        return jnp.asarray(value) if value is not None and np.ndim(value) > axes[name] else value

    substituted = handlers.substitute(handlers.seed(model, seed), substitute_fn=substitute)
    with handlers.block():
        trace: Trace = handlers.trace(substituted).get_trace()
    for name in axes.keys() & trace.keys():
        trace[name]["scanned"] = np.ndim(trace[name]["value"]) > axes[name]
    return trace | {name: trace[name] | {"type": "deterministic"} for name in constants}


def _unmasked(fn: Any) -> Any:
    base = fn
    while isinstance(base, dist.MaskedDistribution | dist.ExpandedDistribution):
        base = base.base_dist
    return base.expand(fn.batch_shape)


def run(prior: Prior, task: Task | None, value_of: Callable[[Site], Any], seed: Any = 0) -> Trace:
    """Run a prior in a task, as `trace_of` does. If it fails, the error names the user's line."""
    try:
        return trace_of(lambda: prior(task), value_of, seed)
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
        raise PriorError(f"The prior {prior.describe()} raised {describe_error(cause)}{place}. {mend}") from cause


def describe_error(error: Exception) -> str:
    """An error's type and its first line. JAX's run to pages."""
    first_line = str(error).partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}"


def latent_values(trace: Trace) -> dict[str, Any]:
    return {name: site["value"] for name, site in trace.items() if is_latent(site)}


def log_density(site: Site) -> Any:
    """A sample site's total log density at its value."""
    return log_terms(site).sum()


def log_terms(site: Site) -> Any:
    """The log density of each entry of a sample site's batch. An observation outside its support has −∞."""
    fn = _checking_support(site["fn"]) if site["is_observed"] else site["fn"]
    try:
        terms = fn.log_prob(site["value"])
    except (TypeError, ValueError) as cause:
        raise PriorError(
            f"The density of the prior's site {site['name']!r} raised {describe_error(cause)}. Give `obs` as an array "
            "of the distribution's shape."
        ) from cause
    return terms * (1 if site["scale"] is None else site["scale"])


def _checking_support(fn: Any) -> Any:
    """A copy whose density is 0 outside any support that it declares. A mask may still hide such values."""

    def log_prob(value: Any) -> Any:
        inside = fn.support(value)
        event_axes = range(fn.support.event_dim - fn.event_dim, 0)
        return jnp.where(jnp.all(inside, axis=tuple(event_axes)), fn.log_prob(value), -jnp.inf)

    checking = copy.copy(fn)
    if isinstance(fn, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        checking.base_dist = _checking_support(fn.base_dist)
    elif has_support(fn):
        checking.log_prob = log_prob
    return checking


def has_support(fn: Any) -> bool:
    """Whether a distribution says which values it can take. A user's own need not."""
    support = unwrapped(fn).support
    return support is not None and not constraints.is_dependent(support)


def _contribution(site: Site) -> Any:
    if site["type"] == "sample":
        return log_density(site)
    return site["value"] if hasattr(site["value"], "shape") else ()


def parents(
    prior: Prior, task: Task | None, trace: Trace, names: Sequence[str], part: Callable[[Site], Any] = _contribution
) -> dict[str, set[str]]:
    """The latent sites that a `part` of each named site depends on: by default its density, or else its value."""

    def parts(**values: Any) -> dict[str, Any]:
        sites = run(prior, task, lambda site: values.get(site["name"]))
        return {name: part(sites[name]) for name in names}

    if not names:
        return {}
    with own_settings():
        sources = eval_provenance(parts, **latent_values(trace))
    return {name: set().union(*jax.tree.leaves(sources[name])) for name in names}


def support_of(site: Site) -> Any:
    """The values that a sample site can take, as a NumPyro constraint."""
    return unwrapped(site["fn"]).support


def children(prior: Prior, task: Task | None, trace: Trace, parent: str, kind: str = "sample") -> list[str]:
    """The other sites of a kind that depend on `parent`."""
    others = [name for name, site in trace.items() if site["type"] == kind and name != parent]
    return [name for name, sources in parents(prior, task, trace, others).items() if parent in sources]


def refuse_impossible_data(prior: Prior, task: Task | None, trace: Trace) -> None:
    """Observed values must be possible. Where the support moves with a latent site, the density sees to that."""
    observed = [name for name, site in trace.items() if site["type"] == "sample" and site["is_observed"]]
    with own_settings():
        checked = [trace[name] for name in observed if has_support(trace[name]["fn"])]
        outside = [site for site in checked if not np.all(support_of(site)(site["value"]))]
        unmasked = [site["name"] for site in outside if not np.isfinite(log_density(site))]
    for name, sources in parents(prior, task, trace, unmasked, support_of).items():
        if not sources:
            raise PriorError(
                f"The prior {prior.describe()} observes a value at its site {name!r} that "
                f"{type(unwrapped(trace[name]['fn'])).__name__} can't give. Correct the data, mask what is "
                "missing, or use a distribution that covers them."
            )


def refuse_flat_entries(prior: Prior, task: Task | None, trace: Trace, names: Sequence[str]) -> None:
    """A mask takes an entry's density away. On an unbounded support, one of the named sites must then give one."""
    values = latent_values(trace)
    bounded = constraints.interval, type(constraints.simplex)

    def total(changed: dict[str, Any]) -> Any:
        sites = run(prior, task, lambda site: (values | changed).get(site["name"]))
        return sum(log_density(sites[name]) for name in names)

    for name in (name for name in names if name in values and is_weighted(trace[name])):
        if support_of(trace[name]).is_discrete or isinstance(support_of(trace[name]), bounded):
            continue
        with own_settings():
            slopes = np.asarray(jax.grad(total)({name: values[name]})[name])
        if not slopes.all():
            raise PriorError(
                f"The prior {prior.describe()} masks entries of its latent site {name!r} and gives them no other "
                "density, so they have no distribution. Sample that site outside the mask."
            )


def refuse_hidden_randomness(whose: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> None:
    """Two runs of a model with the same latent values must give the same arrays for each site."""
    for name in {**first, **second}:
        one = jax.tree.leaves(first.get(name))
        other = jax.tree.leaves(second.get(name))
        if len(one) != len(other) or not all(map(partial(np.array_equal, equal_nan=True), one, other)):
            raise PriorError(
                f"The site {name!r} of the prior {whose} changes from run to run, through randomness "
                "that is no NumPyro site. Draw it with numpyro.sample, or once outside the model."
            )
