"""Running a model with its target site tempered. The parameters are rewritten, since scaling a density would not do."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from pbppl.errors import PriorError
from pbppl.priors.base import Prior
from pbppl.priors.data import NormalPrior
from pbppl.priors.reference import reference_concentration, reference_normal, relaxed_weight
from pbppl.priors.running import Site, family, unwrapped
from pbppl.problem import Layout
from pbppl.problem.rewards import declared_rewards, value_range
from pbppl.task import Task


def run_tempered(prior: Prior, task: Task | None, lam: float, reference: float) -> Any:
    """Run the model at trust λ, against a reference of weight 1 or 0."""
    relaxed: list[Site] = []

    def rewrite(site: Site) -> None:
        if site["type"] not in ("sample", "deterministic") or site["name"] not in ("T", "Q"):
            return
        if kind := family(site):
            tempered = _CONJUGATE[kind](site["fn"], task, lam, reference)
            site["fn"] = tempered.to_event(site["fn"].event_dim - tempered.event_dim)
        elif lam < 1 and not reference:
            raise PriorError(
                f"Under the paper's bounds the site {site['name']!r} is tempered by raising the whole density to the "
                "power λ, which is no model that can be sampled. Use bound='evidence', or pass `lam` to select."
            )
        elif lam < 1:
            site["name"] += "_untempered"
            relaxed.append(site)

    handler = Messenger()
    handler.process_message = rewrite
    with numpyro.validation_enabled(False):
        with handler:
            result = prior(task)
        for site in relaxed:
            target, value = site["name"][0], site["value"]
            weight = float(relaxed_weight(lam, target))
            if target == "T":
                fn = dist.Dirichlet(reference_concentration(jnp.shape(value), task) + weight * value)
            else:
                wide = _wide(task)
                fn = dist.Normal((wide.mean + weight * value) / (1 + weight), (wide.precision * (1 + weight)) ** -0.5)
            result = numpyro.sample(target, fn)
    return result


def _wide(task: Task | None) -> NormalPrior:
    if task is None:
        raise PriorError("Tempering the site 'Q' needs the range of values. Pass the task, as temper(..., task=task).")
    rewards = task.reward_range if task.reward is None else declared_rewards(Layout.of(task)).bounds
    return reference_normal(value_range(task, rewards, bool(task.terminal)))


def _dirichlet(fn: Any, task: Task | None, lam: float, reference: float) -> Any:
    alpha = jnp.broadcast_to(unwrapped(fn).concentration, fn.shape())
    even = reference_concentration(fn.shape(), task)
    alpha = jnp.where(alpha.any(axis=-1, keepdims=True), alpha, even)
    return dist.Dirichlet(lam * alpha + (1 - lam) * reference * even, validate_args=False)


def _pull(task: Task | None, lam: float, reference: float) -> tuple[float, float]:
    """The reference's mean, and the precision that it has at trust λ."""
    if not reference:
        return 0.0, 0.0
    wide = _wide(task)
    return float(wide.mean), (1 - lam) * float(wide.precision)


def _normal(fn: Any, task: Task | None, lam: float, reference: float) -> Any:
    centre, pull = _pull(task, lam, reference)
    own = lam * jnp.broadcast_to(unwrapped(fn).scale, fn.shape()) ** -2.0
    return dist.Normal((own * unwrapped(fn).loc + pull * centre) / (own + pull), (own + pull) ** -0.5)


def _multivariate(fn: Any, task: Task | None, lam: float, reference: float) -> Any:
    centre, pull = _pull(task, lam, reference)
    base, identity = unwrapped(fn), np.eye(fn.shape()[-1])
    # The precision λΣ⁻¹ + pull·I, inverted without inverting Σ, which may be nearly singular.
    shrink = jnp.linalg.inv(lam * identity + pull * base.covariance_matrix)
    loc = centre + lam * jnp.einsum("...ij,...j->...i", shrink, jnp.broadcast_to(base.loc, fn.shape()) - centre)
    return dist.MultivariateNormal(loc, shrink @ base.covariance_matrix)


_CONJUGATE = {"Dirichlet": _dirichlet, "Normal": _normal, "MultivariateNormal": _multivariate}
