"""Posteriors of a prior with latent sites on part of a log or at another λ, from one fit's draws.

Those draws are only an importance sampler's proposal. Their own density is divided out, and the part's
data alone choose the trust, so the rest of the log has no say as long as the weights are sound.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logsumexp, softmax

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.modelling.importance import MOST_DIMENSIONS, are_sound, resample, student_draws
from pbppl.modelling.precision import own_settings
from pbppl.modelling.samplers import Draws
from pbppl.tabular.inference.trust import LocalTrust
from pbppl.tabular.posterior import Posterior, Sampling
from pbppl.tabular.priors.latent import PriorDraws
from pbppl.tabular.sampling.density import Arguments, Density
from pbppl.tabular.sampling.latent import (
    PROPOSED,
    LatentFamily,
    Proposal,
    Thinned,
    conditioned,
    refitted,
    trust_weights,
)
from pbppl.tabular.targets.base import Conditioned, Likelihood

#: How often the trust, and any observations that move, are refitted to the weighted draws.
_ROUNDS = 5
#: Unsound weights are met with up to this many new proposals.
_TRIES = 3


class FoldFamily(LatentFamily):
    """It reweights the whole log's proposal for a grid. Where that stays unsound, it runs the sampler on the fold."""

    def __init__(
        self,
        density: Density,
        likelihoods: Sequence[Likelihood],
        reference_weight: float,
        proposals: Mapping[tuple[float, ...], Proposal],
        integrates: bool,
    ) -> None:
        super().__init__(density, likelihoods, reference_weight)
        self.integrates = integrates
        self.normaliser = Draws(np.zeros(0), next(iter(proposals.values())).log_normaliser, 0.0)
        self.prior_draws = PriorDraws(np.zeros((0, 0)), {})
        self._proposals = proposals

    def usable(self, grid: Sequence[float]) -> tuple[Sequence[float], tuple[str, ...]]:
        """Which values of λ give a distribution depends on the prior alone, so they are the whole log's."""
        return [lam for lam in grid if not self.powered or (lam,) in self._proposals], ()

    def proposals(self) -> dict[tuple[float, ...], Proposal]:
        return {}

    def local(self, grid: Sequence[float]) -> Posterior:
        proposal = self._proposals.get(tuple(grid))
        posterior = _adapted(self, proposal, grid)[0] if proposal else None
        return posterior or super().local(grid)


def reweighted_posteriors(family: LatentFamily, proposal: Proposal, grid: Sequence[float]) -> dict[float, Posterior]:
    """At each λ where sound weights can be had, going from one λ to the next."""
    posteriors = {}
    for lam in sorted(grid, reverse=True):
        posterior, proposal = _adapted(family, proposal, [lam])
        if posterior is not None:
            posteriors[lam] = posterior
    return posteriors


def _adapted(family: LatentFamily, proposal: Proposal, grid: Sequence[float]) -> tuple[Posterior | None, Proposal]:
    """The posterior for a grid, unless the weights stay unsound; and the last proposal that was tried."""
    tries = _TRIES if 0 < family.prior.dim <= MOST_DIMENSIONS else 0
    while proposal.targets:
        posterior, log_weights = _reweighted(family, proposal, grid)
        if posterior is not None or not tries or not np.isfinite(log_weights.max()):
            return posterior, proposal
        proposal = _refitted_proposal(family, proposal, log_weights)
        tries -= 1
    return None, proposal


@own_settings()
def _refitted_proposal(family: LatentFamily, last: Proposal, log_weights: Floats) -> Proposal:
    affordable = family.density.affordable_draws // family.prior.enumeration.size
    return family.proposal(
        *student_draws(last.points, log_weights, affordable, family.density.seed), last.log_normaliser
    )


def _reweighted(family: LatentFamily, proposal: Proposal, grid: Sequence[float]) -> tuple[Posterior | None, Floats]:
    """The posterior for a grid, unless the weights are unsound; and the (H,) log weights."""
    H, C, _ = proposal.log_prior.shape
    n = H if family.prior.dim else PROPOSED
    likelihoods = family.started(proposal.targets, grid)
    arguments = family.arguments(grid, likelihoods)
    given = conditioned(likelihoods, proposal.targets, arguments)
    ends = np.cumsum([len(each.tested) for each in given])
    owner = family.prior.enumeration.owner
    owner = np.zeros(ends[-1], dtype=int) if owner is None else owner
    trusts: list[LocalTrust | None] = [None] * len(given)
    moving = likelihoods[0].pilots
    rounds = _ROUNDS if len(grid) > 1 or moving else 0
    for done in range(rounds + 1):
        terms = _terms(proposal.log_prior, given, owner, arguments)
        log_weights = logsumexp(terms, axis=1).sum(axis=1) - proposal.log_density
        if not np.isfinite(log_weights.max()):
            return None, log_weights
        rng = np.random.default_rng(family.density.seed)
        draw = resample(softmax(log_weights), n, rng)
        assignment = family.prior.enumeration.draw(terms[draw], rng)
        taken = np.split(C * draw[:, None] + assignment[:, owner], ends[:-1], axis=1)
        resampled = [each.take(draws) for each, draws in zip(given, taken, strict=True)]
        if done == rounds:
            break
        trusts, likelihoods = refitted(resampled, likelihoods)
        arguments = arguments._replace(log_weights=trust_weights(trusts))
        if moving:
            given = conditioned(likelihoods, proposal.targets, arguments)
    if family.prior.dim and not are_sound(log_weights):
        return None, log_weights
    log_prior = np.take_along_axis(proposal.log_prior[draw], assignment[:, None], axis=1).sum(axis=(1, 2))
    bound = logsumexp(log_weights) - np.log(H) - proposal.log_normaliser
    thinned = Thinned(resampled, log_prior, Sampling(family.engine, 1, n, {}, {}, ()))
    return family.posterior(thinned, arguments, trusts, bound), log_weights


def _terms(log_prior: Floats, given: Sequence[Conditioned], owner: Ints, arguments: Arguments) -> Floats:
    """(H, C, N) `Density.terms` at each draw, in NumPy."""
    terms = arguments.power * log_prior
    if arguments.observed:
        groups = np.hstack(
            [
                np.where(each.tested, logsumexp(each.evidence + log_weights, axis=2), each.evidence[..., 0])
                for each, log_weights in zip(given, arguments.log_weights, strict=True)
            ]
        )
        terms += np.reshape([sum_by(owner, each, terms.shape[2]) for each in groups], terms.shape)
    return terms
