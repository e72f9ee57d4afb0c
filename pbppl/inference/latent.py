"""Posteriors of a prior with latent sites: NUTS or SVI on those, and exact conditioning given each draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from pbppl.arrays import Floats
from pbppl.errors import OptionError, PriorError
from pbppl.inference.density import Density, Setting
from pbppl.inference.family import Family
from pbppl.inference.samplers import Draws, Nuts, Sampler, Starts, Svi
from pbppl.inference.screen import screened
from pbppl.inference.sites import Conditioned, TargetSite
from pbppl.inference.trust import LocalTrust, local_trust, weighted_sum
from pbppl.labels import plural
from pbppl.posterior import Posterior, Sampling, Tempering
from pbppl.posterior.base import default_draws
from pbppl.priors.latent import LatentPrior
from pbppl.priors.precision import compiling
from pbppl.priors.reading import plain_data
from pbppl.progress import progress

#: A density counts as costly above this many nonzero counts, or entries of the target.
_LARGE = 5000, 1_000_000


@dataclass(frozen=True, eq=False)
class _Thinned:
    """H evenly spaced draws: their positions in each chain, sites, log prior densities, and the target given each."""

    index: Any
    values: dict[str, Floats]
    log_prior: Floats
    given: Conditioned


class LatentFamily(Family):
    """Under the evidence bound only the target is tempered, or relaxed. Under the paper's, a target that
    can't be integrated out is kept, and the whole density is raised to the power λ."""

    def __init__(
        self, prior: LatentPrior, site: TargetSite, reference: float, engine: str, draws: int | None, seed: int
    ) -> None:
        self.prior, self.site, self.reference, self.engine, self.seed = prior, site, reference, engine, seed
        self.density, self._draws = Density(prior, site), draws
        self._samplers: dict[tuple[str, int], Sampler] = {}
        self._evaluate = jax.jit(lambda u, z: prior.evaluate(u[: prior.dim], z))
        self._terms = jax.jit(self.density.terms)
        self._powered = not reference and not prior.kind

    def at(self, lam: float) -> Posterior:
        notes: list[str] = []
        if not self.usable([lam], notes):
            raise OptionError(notes[0])
        return self.local([lam])

    def usable(self, grid: Sequence[float], notes: list[str]) -> Sequence[float]:
        if not self._powered:
            return grid
        name, least = self._heaviest_tail
        usable = [lam for lam in grid if lam > least or lam == 1]
        if len(usable) < len(grid):
            notes.append(
                f"Under the paper's bounds this prior's density is raised to the power λ, and its site {name!r} is "
                f"then no distribution unless λ is above {least:.2g}. "
                "Those are left out; use bound='evidence' for all."
            )
        return usable

    def local(self, grid: Sequence[float]) -> Posterior:
        with compiling():
            return self._posterior(grid)

    def _posterior(self, grid: Sequence[float]) -> Posterior:
        prior, J, rng = self.prior, len(grid), np.random.default_rng(self.seed)
        tempering = (
            Tempering.tempered(grid, self.reference)
            if prior.kind
            else Tempering.relaxed(grid, prior.target, self.reference)
        )
        data = self.site.first_data(self._prior_data, grid, self.reference)
        # With no weight at all on the prior or a reference, the log says nothing about the latent sites.
        likelihood = float((tempering.prior + tempering.reference).all())
        setting = Setting(tempering, np.zeros(J), data, J > 1, float(grid[0]) if self._powered else 1.0, likelihood)
        sampler, trust = self._sampler(self.engine, J), None
        starts = self._starts(sampler, setting, rng)
        for _ in range(max(self.site.pilots, J > 1)):
            # Where gradients are costly, NUTS spends too many of them on the weights.
            scout, n = (self._sampler("svi", J), 10) if sampler.large else (sampler, 150)
            pilot = scout.run(setting, starts, rng, pilot=True)
            given = self._thin(pilot, n, setting, rng).given
            trust = local_trust(given.evidence, given.tested) if J > 1 else None
            if self.site.pilots:
                setting = setting._replace(data=given.next_data(given.levels(trust)))
            width = np.pad(pilot.u[..., : prior.dim].std(axis=(0, 1)), (0, J), constant_values=1)
            starts = Starts(np.concatenate([pilot.u[:, -1], pilot.u[:, 0]]), np.maximum(width, 1e-3 * starts.scale))
        if trust is not None:
            setting = setting._replace(log_weights=trust.log_weights, free=False)
        if sampler.large and prior.dim:
            # The idle logits would cost more than compiling again.
            starts = Starts(starts.points[:, : prior.dim], starts.scale[: prior.dim])
        draws = sampler.run(setting, starts, rng)
        return self._summarise(draws, setting, trust, rng)

    def _summarise(
        self, draws: Draws, setting: Setting, trust: LocalTrust | None, rng: np.random.Generator
    ) -> Posterior:
        chains = len(draws.u)
        thinned = self._thin(draws, -(-self.draws // chains), setting, rng)
        given, levels = thinned.given, thinned.given.levels(trust)
        forgone: Floats | float = 0.0
        if trust is not None and (passing := given.passing()).min() < 1:
            # The latent sites keep their posterior, and the bound falls by what the screen forgoes given each draw.
            forgone = weighted_sum(levels, given.evidence) - trust.choice_kl(levels, given.tested)
            levels, refitted = screened(given.evidence, given.tested, passing)
            forgone -= weighted_sum(levels, given.evidence) - refitted.choice_kl(levels, given.tested)
        expected = weighted_sum(levels, given.expected)
        # Each draw's part of the KL, apart from ln Z: the density is f = p^power · m, so ln(q/p) = ln(f/p) − ln Z.
        if self.reference:
            parts = np.where(np.isneginf(weighted_sum(levels, given.evidence)), np.inf, expected + forgone)
        else:
            evidence = given.evidence.sum(axis=(1, 2)) if setting.likelihood else 0
            parts = (setting.power - 1) * thinned.log_prior + np.nan_to_num(evidence, neginf=np.inf, posinf=np.inf)
            parts = parts + (given.kl_from_declared() if self.prior.kind else 0)
        normaliser = self._normaliser
        kl = parts.mean() - draws.bound + normaliser.bound + (trust.kl if trust else 0)
        spread = _mean_error(parts.reshape(chains, -1)) if np.isfinite(kl) else 0.0
        warnings = [*draws.warnings, *normaliser.warnings]
        if (error := float(np.hypot(draws.bound_se, normaliser.bound_se))) > 0.5:
            warnings.append(
                f"The evidence is uncertain by about {error:.2g} nats. Raise `draws`, or use fewer latent sites."
            )
        sampling = Sampling(
            engine=f"{'collapsed ' * bool(self.prior.kind)}{self.engine}",
            chains=chains,
            draws=len(parts),
            latents=thinned.values,
            stats={name: stat[:, thinned.index].ravel() for name, stat in draws.stats.items()},
            warnings=tuple(dict.fromkeys(warnings)),
        )
        notes = () if np.isfinite(kl) else given.notes()
        if trust is not None and not self.prior.kind and given.tested.sum() < 5:
            notes += (
                f"Only {plural(given.tested.sum(), 'pair')} can test this prior, too few to learn its trust, so its "
                "latent sites follow the log only loosely. Pass lam=1 to estimate them as declared.",
            )
        return Posterior(
            given.belief(levels), float(expected.mean()), float(kl), float(np.hypot(error, spread)), sampling, notes
        )

    def _sampler(self, engine: str, J: int) -> Sampler:
        if (engine, J) not in self._samplers:
            problem = self.prior.problem
            names = [name for name, shape in self.prior.shapes.items() for _ in range(int(np.prod(shape)))]
            entries = problem.layout.pair_of.size * (problem.layout.width if self.prior.target == "T" else 1)
            large = problem.counts.nnz > _LARGE[0] or entries > _LARGE[1]
            self._samplers[engine, J] = (Nuts if engine == "nuts" else Svi)(self.density, names, self.draws, large)
        return self._samplers[engine, J]

    @cached_property
    def _prior_draws(self) -> Floats:
        return self.prior.prior_draws(12 if self.prior.target == "T" else 48, self.seed)

    @cached_property
    def _prior_data(self) -> list[Any]:
        """The target's parameters at those draws, which also checks them."""
        settings, C = self.prior.enumeration.settings, self.prior.enumeration.size
        z = {name: values[np.arange(len(self._prior_draws)) % C] for name, values in settings.items()}
        return list(self._plain(self._prior_draws, z, []))

    @cached_property
    def draws(self) -> int:
        """How many draws of the latent sites a posterior keeps."""
        problem, first = self.prior.problem, self._prior_data[0]
        size = problem.counts.nnz + (first.alpha.nnz if self.prior.target == "T" else 0) + 24 * problem.layout.n_pairs
        return self._draws or default_draws(problem, size)

    def _starts(self, sampler: Sampler, setting: Setting, rng: np.random.Generator) -> Starts:
        """Draws from the prior and points near 0, the most probable first."""
        points = np.concatenate([self._prior_draws, rng.uniform(-2, 2, (4, self.prior.dim))])
        points = np.pad(points, ((0, 0), (0, len(setting.tempering.lam))))
        values = sampler.log_densities(points, setting)
        if np.isfinite(values).sum() < sampler.chains:
            raise PriorError(
                f"The prior {self.prior.prior.describe()} has no finite density at its own draws. "
                "Check its observed sites and factors for impossible values."
            )
        width = np.subtract(*np.quantile(self._prior_draws, [0.84, 0.16], axis=0)) / 2
        scale = np.pad(np.where(width > 0, width, 1), (0, len(setting.tempering.lam)), constant_values=1)
        return Starts(points[np.argsort(-values)[: np.isfinite(values).sum()]], scale)

    def _plain(self, points: Floats, z: dict[str, Any], evaluations: list[Any]) -> Iterator[Any]:
        """The target as plain data at each point. The rest of each evaluation is added to the list."""
        prior = self.prior
        with progress("Conditioning", len(points)) as bar:
            for i, u in enumerate(points):
                result = jax.device_get(self._evaluate(u[: prior.dim], {name: values[i] for name, values in z.items()}))
                evaluations.append(result._replace(parameters=()))
                yield plain_data(list(result.parameters), prior.target, prior.kind, prior.problem.layout, [])
                bar.update(1)

    def _thin(self, draws: Draws, per_chain: int, setting: Setting, rng: np.random.Generator) -> _Thinned:
        index = np.linspace(0, draws.u.shape[1], per_chain, endpoint=False).astype(int)
        points, z = draws.u[:, index].reshape(-1, draws.u.shape[2]), {}
        if self.prior.enumeration.settings:
            z = self.prior.enumeration.draw(np.stack([self._terms(u, setting) for u in points]), rng)
        evaluations: list[Any] = []
        given = self.site.condition(self._plain(points, z, evaluations), setting.tempering, setting.data)
        values = {name: np.stack([e.values[name] for e in evaluations]) for name in self.prior.reported}
        return _Thinned(index, values, np.array([e.log_prior.sum() for e in evaluations]), given)

    @cached_property
    def _normaliser(self) -> Draws:
        """The log of the prior's integral. With side data it takes a run of NUTS, since a lower bound would not do."""
        if self.prior.normalised:
            return Draws(np.zeros(0), 0.0, 0.0)
        J = next((J for engine, J in self._samplers if engine == "nuts"), 1)  # Reuse what is compiled.
        rng, sampler = np.random.default_rng([self.seed, 1]), self._sampler("nuts", J)
        data = self.site.first_data(self._prior_data, [0.0], self.reference)
        setting = Setting(Tempering.tempered([0.0] * J, 1), np.zeros(J), data, likelihood=0.0)
        return sampler.run(setting, self._starts(sampler, setting, rng), rng)

    @cached_property
    def _heaviest_tail(self) -> tuple[str, float]:
        """The site whose density falls most slowly, like |u|^−ν, and the 1/ν above which its power integrates."""
        z = {name: values[0] for name, values in self.prior.enumeration.settings.items()}
        heaviest, first = ("", -1.0), 0
        with compiling():
            for name, shape in self.prior.shapes.items():
                size = int(np.prod(shape))
                for coordinate, sign in {(i, s) for i in np.linspace(0, size - 1, 20).astype(int) for s in (-1, 1)}:
                    points = np.tile(self._prior_draws[0], (2, 1))
                    points[:, first + coordinate] = sign * np.array([1e8, 1e9])
                    near, far = (float(self._evaluate(u, z).log_prior.sum()) for u in points)
                    least = np.log(10) / (near - far) if near > far else 0.0  # An overflow means a light tail.
                    heaviest = max(heaviest, (name, round(least, 4)), key=lambda tail: tail[1])
                first += size
        return heaviest


def _mean_error(values: Floats) -> float:
    """The standard error of the mean of (chains, n) draws, from the means of batches."""
    batches = [batch.mean() for chain in values for batch in np.array_split(chain, min(5, len(chain)))]
    return float(np.std(batches, ddof=1) / np.sqrt(len(batches)))
