"""A model's continuous latent sites as one vector of unconstrained coordinates, which is what a sampler moves."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro.distributions.transforms import biject_to

from pbppl.core.errors import PriorError
from pbppl.modelling.base import unwrapped
from pbppl.modelling.tracing import Site, is_weighted, log_density

#: Results leave out a continuous site that has more entries than this.
_MOST_REPORTED = 5000


def split(shapes: Mapping[str, tuple[int, ...]], u: Any) -> dict[str, Any]:
    """Each site's part of the vector."""
    ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes.values())])
    return {name: u[ends[i] : ends[i + 1]].reshape(shape) for i, (name, shape) in enumerate(shapes.items())}


def constrained(site: Site, part: Any) -> Any:
    """The site's value at these coordinates."""
    if not _is_whitened(site):
        return biject_to(site["fn"].support)(part)
    fn = unwrapped(site["fn"])
    return fn.loc + jnp.einsum("...ij,...j->...i", fn.scale_tril, part)


def log_prior(site: Site, part: Any) -> Any:
    """The log density of the coordinates from which a site has its value."""
    if _is_whitened(site):
        return dist.Normal().log_prob(part).sum()
    return log_density(site) + biject_to(site["fn"].support).log_abs_det_jacobian(part, site["value"]).sum()


def is_small_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray) and value.size <= _MOST_REPORTED


def plates(site: Site) -> list[str | None]:
    """The name of each axis that belongs to a plate. A deterministic site does not say where its event begins."""
    shape = np.shape(site["value"])
    names: list[str | None] = [None] * len(shape)
    for plate in site.get("cond_indep_stack", ()):
        events = [site["fn"].event_dim] if site["type"] == "sample" else range(len(shape))
        axes = [len(shape) - event + plate.dim for event in events]
        for axis in [axis for axis in axes if axis >= 0 and shape[axis] == plate.size and not names[axis]][:1]:
            names[axis] = plate.name
    return names


def unconstrained(site: Site) -> Any:
    """The coordinates of a site's value."""
    if not _is_whitened(site):
        return biject_to(site["fn"].support).inv(site["value"])
    fn = unwrapped(site["fn"])
    solve = jnp.vectorize(partial(solve_triangular, lower=True), signature="(n,n),(n)->(n)")
    return solve(fn.scale_tril, site["value"] - fn.loc)


def _is_whitened(site: Site) -> bool:
    """A multivariate Normal is sampled through standard Normals, which suit NUTS whatever its covariance."""
    return type(unwrapped(site["fn"])) is dist.MultivariateNormal and not is_weighted(site)


def shape_of(site: Site) -> tuple[int, ...]:
    """The shape of a continuous site's coordinates."""
    if isinstance(unwrapped(site["fn"]), dist.Delta):
        raise PriorError(f"The prior's site {site['name']!r} is a Delta. Declare it with numpyro.deterministic.")
    try:
        return tuple(biject_to(site["fn"].support).inverse_shape(np.shape(site["value"])))
    except NotImplementedError as cause:
        raise PriorError(
            f"The prior's site {site['name']!r} has a support that NUTS and SVI can't move in. "
            "Build it from Normal sites with numpyro.deterministic."
        ) from cause
