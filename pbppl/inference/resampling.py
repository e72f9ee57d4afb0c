"""Sampling a posterior that is known in closed form, for a user who asks for NUTS or SVI all the same.

The sampler gets the tempered prior as a model of its own, with nothing integrated out. Trust is
still chosen exactly, so the two engines answer the same question and can be compared.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import log_softmax, logsumexp

from pbppl.arrays import Bools
from pbppl.inference.dirichlet import DirichletFamily
from pbppl.inference.family import Family
from pbppl.inference.gaussian import GaussianFamily
from pbppl.inference.latent import LatentFamily
from pbppl.inference.normal import NormalFamily, pair_responsibilities, update
from pbppl.inference.sites import TargetSite, TransitionSite, ValueSite
from pbppl.inference.trust import LocalTrust
from pbppl.posterior import DirichletMixture, Posterior, Tempering
from pbppl.priors.model import UserModel
from pbppl.problem import Problem


def resample(
    family: Family, exact: Posterior, grid: Sequence[float], engine: str, draws: int | None, seed: int
) -> Posterior:
    """`family`'s posterior over `grid`, drawn by `engine`; or `exact` with a note, if that can't be done."""
    problem = exact.problem

    def sampler(pairs: Callable[[], Any], site: TargetSite) -> LatentFamily:
        model = _model(problem, "T" if isinstance(site, TransitionSite) else "Q", pairs)
        return LatentFamily(model.read(problem, []), site, 1.0, engine, draws, seed)

    def refused(reason: str) -> Posterior:
        note = f"{engine.upper()} can't sample {reason}, so the exact engine was used. Leave `engine` out."
        return replace(exact, notes=(*exact.notes, note))

    assert isinstance(family, DirichletFamily | NormalFamily | GaussianFamily)
    tempering, extra_kl = Tempering.tempered(grid, family.reference), 0.0
    if not (tempering.prior + tempering.reference).all():
        return refused("under the flat prior that the paper's bounds have at λ = 0")
    if isinstance(family, DirichletFamily):
        conjugate, cells, K = family.conjugate(grid), family.cells, problem.layout.width
        alpha = np.zeros((cells.n_groups, 1, K + 1))
        alpha[cells.group, 0, cells.slot] = family.alpha
        alpha = (
            alpha[..., :K] * tempering.prior[:, None]
            + (family.flat[:, None] * tempering.prior + tempering.reference)[..., None] / K
        )
        if not alpha.all() or (problem.layout.n_outcomes != K).any() or problem.can_end.any():
            return refused("a Dirichlet that has a zero concentration, a padded slot or an outcome 'ended'")
        assert isinstance(exact.belief, DirichletMixture)
        # The weights of the prior mixture whose posterior has the chosen ones.
        chosen, (evidence, expected) = np.maximum(exact.belief.weights, 1e-300), conjugate.tables
        log_levels = log_softmax(np.log(chosen) - evidence, axis=1)
        levels = np.exp(log_levels)
        extra_kl = exact.kl - (chosen * (expected - evidence + np.log(chosen) - log_levels)).sum()
        sampled = sampler(lambda: _mixture(levels, dist.Dirichlet, alpha), TransitionSite(problem)).at(1)
    elif isinstance(family, NormalFamily):
        fit, visited = family.settled(tempering)[0], family.bellman.n > 0
        before = update(family.prior, family.bellman.wide, tempering, fit.targets._replace(precision=0.0 * visited))
        levels, extra_kl = pair_responsibilities(fit.trust, before.evidence, visited), _choice_kl(fit.trust, visited)
        site = ValueSite(family.bellman, True, family.reference, fixed=fit.targets)
        sampled = sampler(lambda: _mixture(levels, dist.Normal, before.centre, before.precision**-0.5), site).at(1)
    else:
        mean, root = family.tempered(1 if len(grid) > 1 else grid[0])
        site = ValueSite(family.bellman, True, family.reference, fixed=family.settled(grid)[0].targets)
        latent = sampler(lambda: dist.MultivariateNormal(mean, root @ root.T), site)
        sampled = latent.local(grid) if len(grid) > 1 else latent.at(1)
    assert sampled.sampling is not None
    return replace(
        sampled,
        belief=replace(sampled.belief, pair_trust=exact.belief.trust),  # type: ignore[type-var]
        kl=sampled.kl + extra_kl if family.reference else exact.kl,
        kl_se=sampled.kl_se * family.reference,
        sampling=replace(sampled.sampling, latents={}),
    )


def _mixture(weights: Any, kind: Any, *parameters: Any) -> Any:
    """In each group, the mixture over levels of a distribution whose parameters have shape (G, J, ...)."""
    if weights.shape[1] == 1:
        return kind(*(parameter[:, 0] for parameter in parameters))
    return dist.MixtureSameFamily(dist.Categorical(logits=np.log(np.maximum(weights, 1e-300))), kind(*parameters))


def _choice_kl(trust: LocalTrust | None, tested: Bools) -> float:
    """What the choice of trust adds to the KL from a mixture whose weights are exp(E ln w), normalised."""
    return 0.0 if trust is None else trust.kl - tested.sum() * logsumexp(trust.log_weights)


def _model(problem: Problem, target: str, pairs: Callable[[], Any]) -> UserModel:
    layout = problem.layout

    def tempered_prior() -> None:
        drawn = jnp.asarray(numpyro.sample(f"{target} by pair", pairs()))
        drawn = drawn[layout.group] if target == "T" else drawn
        table = jnp.zeros((*layout.pair_of.shape, *drawn.shape[1:]))
        numpyro.deterministic(target, table.at[layout.state, layout.action].set(drawn))

    return UserModel(tempered_prior)
