"""The log density of a prior's latent sites given the log, with everything else summed or integrated out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from pbppl.inference.sites import TargetSite
from pbppl.posterior import Tempering
from pbppl.priors.latent import LatentPrior


class Setting(NamedTuple):
    """What changes between runs of one compiled density.

    Attributes:
        log_weights: (J,) the log weight of each level.
        free: If true, the weights are latent instead, with a Dirichlet(1) prior.
        power: The prior's density is raised to it.
        likelihood: 1, or 0 to ignore the log.
        data: The target site's observations, where they can move.
    """

    tempering: Tempering
    log_weights: Any
    data: Any
    free: Any = False
    power: Any = 1.0
    likelihood: Any = 1.0


class Density:
    """The vector holds the prior's continuous sites, and then one logit for each level of trust.

    Unless the weights are free, those logits are standard Normals that nothing depends on. They
    integrate to 1, and let one compiled sampler serve both cases. They may also be left off.
    """

    def __init__(self, prior: LatentPrior, site: TargetSite) -> None:
        self.prior, self.site = prior, site

    def _evaluate(self, u: Any, z: dict[str, Any]) -> tuple[Any, Any]:
        log_prior, parameters, _ = self.prior.evaluate(u, z)
        return log_prior, self.site.summary(parameters)

    def _evaluate_forwards(self, u: Any, z: dict[str, Any]) -> tuple[Any, Any]:
        """`_evaluate` with derivatives taken forwards. Backwards they would fill an S × A × S array."""
        fixed = jax.lax.stop_gradient(u)
        result = self._evaluate(fixed, z)
        for i, direction in enumerate(np.eye(len(u))):
            _, slope = jax.jvp(lambda u: self._evaluate(u, z), (fixed,), (direction,))
            result = jax.tree.map(lambda value, slope, i=i: value + slope * (u[i] - fixed[i]), result, slope)
        return result

    def terms(self, u: Any, setting: Setting) -> Any:
        """(C, N) the log joint density of each setting of the discrete sites, unit by unit."""
        prior, enumeration = self.prior, self.prior.enumeration
        log_weights = setting.log_weights
        if len(u) > prior.dim:
            log_weights = jnp.where(setting.free, jax.nn.log_softmax(u[prior.dim :]), log_weights)
        forwards = prior.dim <= 6 and prior.problem.layout.pair_of.size * prior.problem.layout.width > 100_000

        def given(z: dict[str, Any]) -> Any:
            log_prior, summary = (self._evaluate_forwards if forwards else self._evaluate)(u[: prior.dim], z)
            evidence, tested = self.site.log_evidence(summary, setting.tempering, setting.data)
            groups = setting.likelihood * jnp.where(tested, logsumexp(evidence + log_weights, axis=1), evidence[:, 0])
            if enumeration.owner is None:
                return setting.power * log_prior + groups.sum()
            return setting.power * log_prior + jax.ops.segment_sum(groups, enumeration.owner, len(log_prior))

        return jax.vmap(given)(enumeration.settings) if enumeration.settings else given({})[None]

    def __call__(self, u: Any, setting: Setting) -> Any:
        logits = u[self.prior.dim :]
        # The softmax of logs of unit exponentials is Dirichlet(1).
        weights = jnp.where(setting.free, logits - jnp.exp(logits), jax.scipy.stats.norm.logpdf(logits))
        return logsumexp(self.terms(u, setting), axis=0).sum() + weights.sum()
