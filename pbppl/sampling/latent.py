"""Posteriors of a prior with latent sites: NUTS or SVI on those, and exact conditioning given each draw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import norm

from pbppl.arrays import Floats
from pbppl.errors import OptionError
from pbppl.inference.family import Family
from pbppl.inference.screen import screened
from pbppl.inference.trust import LocalTrust, local_trust, weighted_sum
from pbppl.labels import plural
from pbppl.posterior import Posterior, Sampling, Tempering
from pbppl.priors.precision import compiling
from pbppl.sampling.density import Arguments, Density
from pbppl.sampling.samplers import Draws, Starts
from pbppl.targets.base import Conditioned, Likelihood

#: How many draws of the latent sites are kept for a fold to reweight, and the fewest that can stand for its posterior.
PROPOSED = 200
FEWEST = 20


@dataclass(frozen=True, eq=False)
class Proposal:
    """H draws of the continuous sites from a posterior, each under all C assignments of the discrete ones.

    Attributes:
        targets: The target's conjugate prior at each of the H · C.
        log_prior: (H, C, N) the prior's log density, split over the enumeration's units.
        log_density: (H,) the normalised log density that they were drawn from.
        log_normaliser: The log of the prior's integral.
    """

    targets: list[Any]
    log_prior: Floats
    log_density: Floats
    log_normaliser: float


@dataclass(frozen=True, eq=False)
class Thinned:
    """H draws of the latent sites, chain by chain: the target given each, and their (H,) log prior densities."""

    given: Conditioned
    log_prior: Floats
    sampling: Sampling


class LatentFamily(Family):
    """Under the evidence bound only the target is tempered, or relaxed. Under the paper's, a target that
    can't be integrated out is kept, and the whole density is raised to the power λ."""

    #: Whether the evidence is estimated. Without it the KL is NaN.
    integrates = True

    def __init__(self, density: Density, likelihood: Likelihood, reference_weight: float, engine: str) -> None:
        self.density = density
        self.prior = density.prior
        self.likelihood = likelihood
        self.reference_weight = reference_weight
        self.engine = "svi" if engine == "svi" else "nuts"
        self.powered = not reference_weight and not self.prior.kind
        self.normaliser = Draws(np.zeros(0), 0.0, 0.0) if self.prior.normalised else None
        self._runs: dict[tuple[float, ...], Draws] = {}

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

    @compiling()
    def local(self, grid: Sequence[float]) -> Posterior:
        density = self.density
        dim = self.prior.dim
        J = len(grid)
        rng = np.random.default_rng(density.seed)
        likelihood = self.likelihood.started(density.prior_targets, grid)
        arguments = self.arguments(grid, likelihood)
        sampler = density.sampler(self.engine)
        starts = density.starts(sampler, arguments, rng)
        trust = None
        for _ in range(max(likelihood.pilots, J > 1)):
            # Where gradients are costly, NUTS spends too many of them on the weights.
            pilot = (density.sampler("svi") if density.large else sampler).run(arguments, starts, rng, pilot=True)
            given = self._thin(pilot, 20 if density.large else 300, likelihood, arguments, rng).given
            trust = local_trust(given.evidence, given.tested) if J > 1 else None
            likelihood = likelihood.updated(given, trust)
            arguments = arguments._replace(data=likelihood.data)
            width = np.pad(pilot.u[..., :dim].std(axis=(0, 1)), (0, J), constant_values=1)
            starts = Starts(np.concatenate([pilot.u[:, -1], pilot.u[:, 0]]), np.maximum(width, 1e-3 * starts.scale))
        if trust is not None:
            arguments = arguments._replace(log_weights=trust.log_weights, free=False)
        if density.large and dim:
            # The idle logits would cost more than compiling again.
            starts = Starts(starts.points[:, :dim], starts.scale[:dim])
        draws = sampler.run(arguments, starts, rng, pilot=not self.integrates)
        self._runs[tuple(grid)] = draws
        if self.normaliser is None:
            self.normaliser = self._integrate_prior(arguments)
        thinned = self._thin(draws, density.draws, likelihood, arguments, rng)
        error = float(np.hypot(draws.bound_se, self.normaliser.bound_se))
        warnings = [*draws.warnings, *self.normaliser.warnings]
        if error > 0.5:
            warnings.append(
                f"The evidence is uncertain by about {error:.2g} nats. Raise `draws`, or use fewer latent sites."
            )
        posterior = self.posterior(thinned, arguments, trust, draws.bound - self.normaliser.bound)
        kl_se = float(np.hypot(error, posterior.kl_se))
        return replace(posterior, kl_se=kl_se, sampling=replace(thinned.sampling, warnings=(*dict.fromkeys(warnings),)))

    def arguments(self, grid: Sequence[float], likelihood: Likelihood) -> Arguments:
        """With the weights of the grid free, if it has several values."""
        if self.prior.kind:
            tempering = Tempering.tempered(grid, self.reference_weight)
        else:
            tempering = Tempering.relaxed(grid, self.density.target.kappa, self.reference_weight)
        # With no weight at all on the prior or a reference, the log says nothing about the latent sites.
        observed = float((tempering.prior_weight + tempering.reference_weight).all())
        power = float(grid[0]) if self.powered else 1.0
        return Arguments(tempering, np.zeros(len(grid)), likelihood.data, len(grid) > 1, power, observed)

    def sampling(self, chains: int, draws: int, latents: dict[str, Floats], stats: dict[str, Floats]) -> Sampling:
        engine = f"collapsed {self.engine}" if self.prior.kind else self.engine
        return Sampling(engine, chains, draws, latents, stats, ())

    def posterior(self, thinned: Thinned, arguments: Arguments, trust: LocalTrust | None, bound: float) -> Posterior:
        """From draws of the latent sites, and the log of the density's integral, or a `bound` on it."""
        given = thinned.given
        responsibilities = given.responsibilities(trust)
        forgone: Floats | float = 0.0
        if trust is not None and (passing := given.passing()).min() < 1:
            # The latent sites keep their posterior, and the bound falls by what the screen forgoes given each draw.
            forgone = weighted_sum(responsibilities, given.evidence) - trust.choice_kl(responsibilities, given.tested)
            responsibilities, refitted = screened(given.evidence, given.tested, passing)
            kept = weighted_sum(responsibilities, given.evidence) - refitted.choice_kl(responsibilities, given.tested)
            forgone -= kept
        expected = weighted_sum(responsibilities, given.expected)
        # Each draw's part of the KL, apart from ln Z: the density is f = p^power · m, so ln(q/p) = ln(f/p) − ln Z.
        if self.reference_weight:
            parts = np.where(np.isneginf(weighted_sum(responsibilities, given.evidence)), np.inf, expected + forgone)
        else:
            evidence = given.evidence.sum(axis=(1, 2)) if arguments.observed else 0
            parts = (arguments.power - 1) * thinned.log_prior + np.nan_to_num(evidence, neginf=np.inf, posinf=np.inf)
            parts = parts + (given.kl_from_declared() if self.prior.kind else 0)
        kl = float(parts.mean() - bound + (trust.kl if trust else 0))
        kl_se = _mean_error(parts.reshape(thinned.sampling.chains, -1)) if np.isfinite(kl) else 0.0
        warnings = () if np.isfinite(kl) else given.contradiction()
        if trust is not None and not self.prior.kind and given.tested.sum() < 5:
            warnings += (
                f"Only {plural(given.tested.sum(), 'pair')} can test this prior, too few to learn its trust, so its "
                "latent sites follow the log only loosely. Pass lam=1 to estimate them as declared.",
            )
        return Posterior(given.belief(responsibilities), float(expected.mean()), kl, kl_se, thinned.sampling, warnings)

    def proposals(self) -> dict[tuple[float, ...], Proposal]:
        return {grid: self._proposal(draws) for grid, draws in self._runs.items()}

    @compiling()
    def _proposal(self, draws: Draws) -> Proposal:
        """It is empty if too few draws are affordable."""
        assert self.normaliser is not None
        enumeration = self.prior.enumeration
        C = enumeration.size
        dim = self.prior.dim
        H = min(PROPOSED, self.density.affordable_draws // C) if dim else 1
        if dim and H < FEWEST:
            return Proposal([], np.zeros(0), np.zeros(0), self.normaliser.bound)
        index = np.linspace(0, draws.log_density.size, H, endpoint=False).astype(int)
        points = np.concatenate(draws.u)[index]
        log_density = draws.log_density.ravel()[index] - norm.logpdf(points[:, dim:]).sum(axis=1)
        assignments = H * [enumeration.nth(c) for c in range(C)]
        evaluations = list(self.density.evaluations(np.repeat(points, C, axis=0), assignments))
        log_prior = np.reshape([each.log_prior for each in evaluations], (H, C, -1))
        return Proposal([each.parameters for each in evaluations], log_prior, log_density, self.normaliser.bound)

    def _thin(
        self, draws: Draws, total: int, likelihood: Likelihood, arguments: Arguments, rng: np.random.Generator
    ) -> Thinned:
        """At least `total` draws, evenly spaced in each chain."""
        chains, n, _ = draws.u.shape
        index = np.linspace(0, n, -(-total // chains), endpoint=False).astype(int)
        points = np.concatenate(draws.u[:, index])
        evaluations = list(self.density.evaluations(points, self.density.assignments(points, arguments, rng)))
        latents = {name: np.stack([each.values[name] for each in evaluations]) for name in self.prior.reported}
        stats = {name: stat[:, index].ravel() for name, stat in draws.stats.items()}
        return Thinned(
            likelihood.condition([each.parameters for each in evaluations], arguments.tempering),
            np.array([each.log_prior.sum() for each in evaluations]),
            self.sampling(chains, len(points), latents, stats),
        )

    def _integrate_prior(self, like: Arguments) -> Draws:
        """With side data that takes a run of NUTS, since a lower bound would not do. It reuses what is compiled."""
        J = len(like.log_weights)
        rng = np.random.default_rng([self.density.seed, 1])
        sampler = self.density.sampler("nuts")
        arguments = Arguments(Tempering.tempered([0.0] * J, 1.0), np.zeros(J), like.data, observed=0.0)
        return sampler.run(arguments, self.density.starts(sampler, arguments, rng), rng)


def _mean_error(values: Floats) -> float:
    """The standard error of the mean of (chains, n) draws, from the means of batches."""
    batches = [batch.mean() for chain in values for batch in np.array_split(chain, min(5, len(chain)))]
    return float(np.std(batches, ddof=1) / np.sqrt(len(batches)))
