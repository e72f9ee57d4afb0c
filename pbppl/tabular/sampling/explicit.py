"""Sampling a posterior that is known in closed form, for a user who asks for NUTS or SVI all the same.

The sampler gets the tempered prior as a model of its own, with nothing integrated out. Trust is
still chosen exactly, so the two engines answer the same question and can be compared.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro

from pbppl.modelling.base import UserModel
from pbppl.modelling.settings import Settings
from pbppl.tabular.inference.family import Family
from pbppl.tabular.posterior import Posterior, Tempering
from pbppl.tabular.priors.latent import PriorDraws
from pbppl.tabular.priors.traced import read_model
from pbppl.tabular.sampling.density import Density
from pbppl.tabular.sampling.latent import LatentFamily
from pbppl.tabular.targets import TARGETS


def sample_explicitly(
    family: Family, exact: Posterior, grid: Sequence[float], settings: Settings, draws: int | None, seed: int
) -> Posterior:
    """`family`'s posterior over `grid`, drawn by a sampler; or `exact` with a warning, if that can't be done."""
    target = TARGETS[list(exact.belief.trusts)[-1]]
    layout = exact.problem.layout
    tempering = Tempering.tempered(grid, family.reference_weight)
    proper = (tempering.prior_weight + tempering.reference_weight).all()
    flat = "under the flat prior that the paper's bounds have at λ = 0"
    explicit = target.explicit(family, exact, grid) if proper else flat
    if isinstance(explicit, str):
        warning = (
            f"{settings.engine.upper()} can't sample {explicit}, so the exact engine was used. Leave `engine` out."
        )
        return replace(exact, warnings=(*exact.warnings, warning))

    def tempered_prior() -> None:
        groups = numpyro.sample(f"{target.name} by pair", explicit.distribution())
        pairs = target.pairs(jnp.asarray(groups), layout)
        table = jnp.zeros((*layout.pair_of.shape, *pairs.shape[1:]))
        numpyro.deterministic(target.name, table.at[layout.state, layout.action].set(pairs))

    prior = read_model(UserModel(tempered_prior), exact.problem)
    density = Density(prior, [explicit.likelihood], settings, draws, seed, short=False)
    sampling_family = LatentFamily(density, [explicit.likelihood], 1.0)
    sampling_family.prior_draws = PriorDraws(np.zeros((0, 0)), {})  # The exact engine draws the prior.
    sampled = sampling_family.local(explicit.grid)
    assert sampled.sampling is not None
    return replace(
        sampled,
        belief=replace(sampled.belief, pair_trust=exact.belief.trust, **explicit.kept),  # type: ignore[type-var]
        kl=sampled.kl + explicit.kl if family.reference_weight else exact.kl,
        kl_se=sampled.kl_se * family.reference_weight,
        sampling=replace(sampled.sampling, latents={}, plates={}, log_prior={}),
    )
