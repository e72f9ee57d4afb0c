"""Posteriors of a prior with latent sites: NUTS or SVI on those, and exact conditioning given each draw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

from pbppl.core.arrays import Floats, effective_size
from pbppl.core.errors import OptionError
from pbppl.core.labels import plural
from pbppl.modelling.diagnostics import kept_divergences
from pbppl.modelling.importance import FEWEST, MOST_DIMENSIONS, student_draws
from pbppl.modelling.precision import own_settings
from pbppl.modelling.samplers import Draws, Starts, log_densities
from pbppl.tabular.inference.family import Family
from pbppl.tabular.inference.screen import screened
from pbppl.tabular.inference.trust import LocalTrust, local_trust, weighted_sum
from pbppl.tabular.posterior import Posterior, Sampling, Tempering
from pbppl.tabular.priors.latent import Evaluation, PriorDraws
from pbppl.tabular.sampling.density import Arguments, Density, by_target
from pbppl.tabular.targets import TARGETS
from pbppl.tabular.targets.base import Conditioned, Likelihood

#: How many draws of the latent sites are kept for a fold to reweight.
PROPOSED = 200
#: How many draws from the prior describe its latent sites.
_PRIOR_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class Proposal:
    """H draws of the continuous sites from a posterior or near it, each under all C assignments of the discrete ones.

    Attributes:
        points: (H, dim).
        targets: For each target, its conjugate prior at each of the H · C.
        log_prior: (H, C, N) the prior's log density, split over the enumeration's units.
        log_density: (H,) the normalised log density that they were drawn from.
        log_normaliser: The log of the prior's integral.
    """

    points: Floats
    targets: list[list[Any]]
    log_prior: Floats
    log_density: Floats
    log_normaliser: float


@dataclass(frozen=True, eq=False)
class Thinned:
    """H draws of the latent sites, chain by chain: every target given each, and their (H,) log prior densities."""

    given: list[Conditioned]
    log_prior: Floats
    sampling: Sampling


class LatentFamily(Family):
    """Under the evidence bound only the target is tempered, or relaxed. Under the paper's, a target that
    can't be integrated out is kept, and the whole density is raised to the power λ."""

    #: Whether the evidence is estimated. Without it the KL is NaN.
    integrates = True

    def __init__(self, density: Density, likelihoods: Sequence[Likelihood], reference_weight: float) -> None:
        self.density = density
        self.prior = density.prior
        self.likelihoods = likelihoods
        self.reference_weight = reference_weight
        self.engine = density.settings.engine
        flat = not reference_weight and density.targets[0].has_flat_reference
        self.powered = flat and not self.prior.kinds[self.prior.target]
        self._runs: dict[tuple[float, ...], tuple[Draws, Arguments]] = {}

    def usable(self, grid: Sequence[float]) -> tuple[Sequence[float], tuple[str, ...]]:
        if not self.powered:
            return grid, ()
        name, least = self.density.heaviest_tail
        usable = [lam for lam in grid if lam > least or lam == 1]
        warning = (
            f"Under the paper's bounds this prior's density is raised to the power λ, and its site {name!r} is "
            f"then no distribution unless λ is above {least:.2g}. Those are left out; use bound='evidence' for all."
        )
        return usable, (warning,) if len(usable) < len(grid) else ()

    def at(self, lam: float) -> Posterior:
        usable, warnings = self.usable([lam])
        if not usable:
            raise OptionError(warnings[0])
        return self.local([lam])

    @own_settings()
    def local(self, grid: Sequence[float]) -> Posterior:
        density = self.density
        kept = density.draws
        dim = self.prior.dim
        J = len(grid)
        rng = np.random.default_rng(density.seed)
        likelihoods = self.started(density.prior_targets, grid)
        arguments = self.arguments(grid, likelihoods)
        sampler = density.sampler(self.engine)
        starts = density.starts(arguments, rng)
        trusts: list[LocalTrust | None] = [None] * len(likelihoods)
        fresh = starts.points[:2][-1:]
        for _ in range(max(likelihoods[0].pilots, J > 1)):
            # Where gradients are costly, NUTS spends too many of them on the weights.
            piloting = density.sampler("svi") if density.large else sampler
            pilot = piloting.run(density.traced, arguments, starts, rng, pilot=True)
            given = self._thin(pilot, 20 if density.large else 300, likelihoods, arguments, rng).given
            trusts, likelihoods = refitted(given, likelihoods)
            arguments = arguments._replace(data=[likelihood.data for likelihood in likelihoods])
            width = np.pad(pilot.u[..., :dim].std(axis=(0, 1)), (0, arguments.log_weights.size), constant_values=1)
            # The fourth chain starts afresh, so that R-hat can still show a mode that the pilot missed.
            points = np.concatenate([pilot.u[0, [-1, 0, pilot.u.shape[1] // 2]], fresh])
            starts = Starts(points, np.maximum(width, 1e-3 * starts.scale))
        arguments = arguments._replace(log_weights=trust_weights(trusts), free=False)
        if density.large and dim:
            # The idle logits would cost more than compiling again.
            starts = Starts(starts.points[:, :dim], starts.scale[:dim])
        draws = sampler.run(density.traced, arguments, starts, rng, pilot=not self.integrates)
        self._runs[tuple(grid)] = draws, arguments
        self._latest = arguments
        thinned = self._thin(draws, kept, likelihoods, arguments, rng)
        error = float(np.hypot(draws.bound_se, self.normaliser.bound_se))
        warnings = [*draws.warnings, *(f"On the prior's side data: {each}" for each in self.normaliser.warnings)]
        if error > 0.5:
            warnings.append(
                f"The evidence is uncertain by about {error:.2g} nats. Give `sampler` a larger `num_samples`, or use "
                "fewer latent sites."
            )
        posterior = self.posterior(thinned, arguments, trusts, draws.bound - self.normaliser.bound)
        kl_se = float(np.hypot(error, posterior.kl_se))
        points, values = self.prior_draws
        sampling = replace(thinned.sampling, warnings=tuple(warnings), prior_latents=values, prior_points=points)
        return replace(posterior, kl_se=kl_se, sampling=sampling)

    @cached_property
    def _untrusted(self) -> Arguments:
        """The arguments under which the density is the prior's. They have the shapes that are already compiled."""
        like = self._latest
        untrusted = [Tempering.tempered([0.0] * len(weights), 1.0) for weights in like.log_weights]
        return Arguments(untrusted, np.zeros(like.log_weights.shape), like.data, observed=0.0)

    @cached_property
    def normaliser(self) -> Draws:
        """The prior's integral. With side data that takes a run of NUTS, since a lower bound would not do."""
        if self.prior.normalised:
            return Draws(np.zeros(0), 0.0, 0.0)
        density = self.density
        rng = np.random.default_rng([density.seed, 1])
        return density.sampler("nuts").run(density.traced, self._untrusted, density.starts(self._untrusted, rng), rng)

    @cached_property
    def prior_draws(self) -> PriorDraws:
        """Forwards, or with side data from the run that integrated the prior."""
        density = self.density
        if self.prior.normalised:
            return self.prior.forward_draws(_PRIOR_DRAWS, density.seed)
        points = np.concatenate(self.normaliser.u)
        rng = np.random.default_rng([density.seed, 5])
        points = rng.permutation(points)[: min(_PRIOR_DRAWS, density.affordable_draws)]
        values = density.values(points, density.assignments(points, self._untrusted, rng))
        return PriorDraws(points[:, : self.prior.dim], values)

    @own_settings()
    def declared(self, sampling: Sampling | None, draws: int) -> Posterior:
        assert sampling is not None
        discrete = {name: sampling.prior_latents[name] for name in self.prior.enumeration.assignments}
        each = (
            self.density.valid_evaluation(u, {name: values[i] for name, values in discrete.items()})
            for i, u in enumerate(sampling.prior_points)
        )
        evaluations = list(islice(filter(None, each), draws))
        given = conditioned(self.likelihoods, by_target(evaluations), self.arguments([1.0], self.likelihoods))
        beliefs = [target.belief(target.responsibilities(None)) for target in given]
        posterior = Posterior(beliefs.pop(), 0.0, 0.0, sampling=self.sampling(1, evaluations))
        return self.density.targets[-1].joined(posterior, beliefs[0] if beliefs else None)

    def started(self, priors: Sequence[Sequence[Any]], grid: Sequence[float]) -> list[Likelihood]:
        """The likelihoods to begin with, given some draws of each target's prior."""
        return [likelihood.started(each, grid) for likelihood, each in zip(self.likelihoods, priors, strict=True)]

    def arguments(self, grid: Sequence[float], likelihoods: Sequence[Likelihood]) -> Arguments:
        """With the weights of the grid free, if it has several values."""
        temperings = [
            TARGETS[name].tempering(grid, kind, self.reference_weight) for name, kind in self.prior.kinds.items()
        ]
        # With no weight at all on the prior or a reference, the log says nothing about the latent sites.
        observed = float((temperings[0].prior_weight + temperings[0].reference_weight).all())
        power = float(grid[0]) if self.powered else 1.0
        data = [likelihood.data for likelihood in likelihoods]
        return Arguments(temperings, np.zeros((len(data), len(grid))), data, len(grid) > 1, power, observed)

    def sampling(self, chains: int, evaluations: Sequence[Evaluation]) -> Sampling:
        engine = f"collapsed {self.engine}" if any(self.prior.kinds.values()) else self.engine
        latents = {name: np.stack([each.values[name] for each in evaluations]) for name in self.prior.reported}
        sampled = [*self.prior.shapes, *self.prior.enumeration.assignments]
        log_prior = {name: np.stack([each.densities[name] for each in evaluations]) for name in sampled}
        return Sampling(engine, chains, len(evaluations), latents, {}, (), self.prior.reported, log_prior)

    def posterior(
        self, thinned: Thinned, arguments: Arguments, trusts: Sequence[LocalTrust | None], bound: float
    ) -> Posterior:
        """From draws of the latent sites, and the log of the density's integral, or a `bound` on it."""
        # Each draw's part of the KL, apart from ln Z: the density is f = p^power · m, so ln(q/p) = ln(f/p) − ln Z.
        parts = (arguments.power - 1) * thinned.log_prior
        log_likelihood = 0.0
        beliefs = []
        warnings: list[str] = []
        for given, trust, kind in zip(thinned.given, trusts, self.prior.kinds.values(), strict=True):
            responsibilities, forgone = _screened(given, trust)
            expected = weighted_sum(responsibilities, given.expected)
            if self.reference_weight:
                own = np.where(np.isneginf(weighted_sum(responsibilities, given.evidence)), np.inf, expected + forgone)
            else:
                evidence = given.evidence.sum(axis=(1, 2)) if arguments.observed else 0
                own = np.nan_to_num(evidence, neginf=np.inf, posinf=np.inf) + (given.kl_from_declared() if kind else 0)
            parts = parts + own + (trust.kl if trust else 0)
            log_likelihood += float(expected.mean())
            beliefs.append(given.belief(responsibilities))
            warnings += () if np.isfinite(np.mean(own) - bound) else given.contradiction()
            if trust is not None and not kind and given.tested.sum() < 5:
                warnings.append(
                    f"Only {plural(given.tested.sum(), 'pair')} can test this prior, too few to learn its trust, so "
                    "its latent sites follow the log only loosely. Pass lam=1 to estimate them as declared."
                )
        kl = float(parts.mean() - bound)
        kl_se = _mean_error(parts.reshape(thinned.sampling.chains, -1)) if np.isfinite(kl) else 0.0
        posterior = Posterior(beliefs.pop(), log_likelihood, kl, kl_se, thinned.sampling, (*dict.fromkeys(warnings),))
        return self.density.targets[-1].joined(posterior, beliefs[0] if beliefs else None)

    def proposals(self) -> dict[tuple[float, ...], Proposal]:
        return {grid: self._proposal(*run) for grid, run in self._runs.items()}

    @own_settings()
    def _proposal(self, draws: Draws, arguments: Arguments) -> Proposal:
        """Even draws of a Student t where one fits, as they err far less than a run's own, which serve elsewhere.

        It is empty if too few draws are affordable.
        """
        C = self.prior.enumeration.size
        dim = self.prior.dim
        H = min(PROPOSED, self.density.affordable_draws // C) if dim else 1
        if dim and H < FEWEST:
            return Proposal(np.zeros((0, dim)), [], np.zeros(0), np.zeros(0), self.normaliser.bound)
        drawn = np.concatenate(draws.u)
        if 0 < dim <= MOST_DIMENSIONS:
            points, log_density = student_draws(drawn[:, :dim], np.zeros(len(drawn)), H, self.density.seed)
            padded = np.pad(points, ((0, 0), (0, drawn.shape[1] - dim)))
            log_weights = log_densities(self.density.traced, arguments, padded) - log_density
            if np.isfinite(log_weights.max()) and effective_size(softmax(log_weights)) >= max(FEWEST, len(points) / 2):
                return self.proposal(points, log_density, self.normaliser.bound)
        index = np.linspace(0, len(drawn), H, endpoint=False).astype(int)
        points = drawn[index]
        log_density = draws.log_density.ravel()[index] - norm.logpdf(points[:, dim:]).sum(axis=1)
        return self.proposal(points[:, :dim], log_density, self.normaliser.bound)

    def proposal(self, points: Floats, log_density: Floats, log_normaliser: float) -> Proposal:
        """From points that were drawn with this density, less any where the model is invalid."""
        enumeration = self.prior.enumeration
        C = enumeration.size
        by_point = [[self.density.valid_evaluation(u, enumeration.nth(c)) for c in range(C)] for u in points]
        valid = np.array([all(each) for each in by_point])
        if not valid.any():
            return Proposal(points[valid], [], np.zeros(0), np.zeros(0), log_normaliser)
        evaluations = [evaluation for each in compress(by_point, valid) for evaluation in each if evaluation]
        log_prior = np.reshape([each.log_prior for each in evaluations], (valid.sum(), C, -1))
        log_density = log_density[valid] - np.log(valid.mean())
        return Proposal(points[valid], by_target(evaluations), log_prior, log_density, log_normaliser)

    def _thin(
        self,
        draws: Draws,
        total: int,
        likelihoods: Sequence[Likelihood],
        arguments: Arguments,
        rng: np.random.Generator,
    ) -> Thinned:
        """At least `total` draws, evenly spaced in each chain."""
        chains, n, _ = draws.u.shape
        index = np.linspace(0, n, min(-(-total // chains), n), endpoint=False).astype(int)
        points = np.concatenate(draws.u[:, index])
        evaluations = list(self.density.evaluations(points, self.density.assignments(points, arguments, rng)))
        stats: dict[str, Any] = {
            name: (kept_divergences(stat, index) if name == "diverging" else stat[:, index]).ravel()
            for name, stat in draws.stats.items()
        }
        return Thinned(
            conditioned(likelihoods, by_target(evaluations), arguments),
            np.array([each.log_prior.sum() for each in evaluations]),
            replace(self.sampling(chains, evaluations), stats=stats),
        )


def conditioned(
    likelihoods: Sequence[Likelihood], priors: Sequence[Sequence[Any]], arguments: Arguments
) -> list[Conditioned]:
    """Bayes' rule for each target, under each of its conjugate priors."""
    each = zip(likelihoods, priors, arguments.temperings, strict=True)
    return [likelihood.condition(draws, tempering) for likelihood, draws, tempering in each]


def refitted(
    given: Sequence[Conditioned], likelihoods: Sequence[Likelihood]
) -> tuple[list[LocalTrust | None], list[Likelihood]]:
    """Each target's trust, if there are several λ, and its likelihood as it then stands."""
    trusts = [local_trust(each.evidence, each.tested) if len(each.tempering.lam) > 1 else None for each in given]
    fits = zip(likelihoods, given, trusts, strict=True)
    return trusts, [likelihood.updated(each, trust) for likelihood, each, trust in fits]


def trust_weights(trusts: Sequence[LocalTrust | None]) -> Floats:
    """(targets, J) the log weight of each λ."""
    return np.stack([trust.log_weights if trust else np.zeros(1) for trust in trusts])


def _screened(given: Conditioned, trust: LocalTrust | None) -> tuple[Floats, Floats | float]:
    """The probability of each λ. The latent sites keep their posterior, so the bound falls by what the screen
    forgoes given each draw, which is the second result."""
    responsibilities = given.responsibilities(trust)
    if trust is None or (passing := given.passing()).min() >= 1:
        return responsibilities, 0.0
    before = weighted_sum(responsibilities, given.evidence) - trust.choice_kl(responsibilities, given.tested)
    responsibilities, trust = screened(given.evidence, given.tested, passing)
    kept = weighted_sum(responsibilities, given.evidence) - trust.choice_kl(responsibilities, given.tested)
    return responsibilities, before - kept


def _mean_error(values: Floats) -> float:
    """The standard error of the mean of (chains, n) draws, from the means of batches."""
    batches = [batch.mean() for chain in values for batch in np.array_split(chain, min(5, len(chain)))]
    return float(np.std(batches, ddof=1) / np.sqrt(len(batches)))
