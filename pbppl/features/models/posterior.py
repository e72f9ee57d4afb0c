"""Draws of a model's latent sites, given all the fitted steps or only those outside a fold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import OptionError, PriorError
from pbppl.core.labels import listing
from pbppl.features.models.density import Density, Evaluation
from pbppl.features.models.record import DRAWS
from pbppl.modelling.diagnostics import kept_divergences
from pbppl.modelling.importance import are_sound, resample
from pbppl.modelling.precision import own_settings
from pbppl.modelling.samplers import Draws, Nuts, Sampler, Starts, Svi, log_densities
from pbppl.modelling.settings import Settings

#: Chains start from the best of this many draws from the prior.
_STARTS = 200


@dataclass(frozen=True, eq=False)
class Sample:
    """D values of a density's latent sites: (D, dim) `points`, and the discrete sites at each.

    Attributes:
        seen: (n,) the rows that they are conditioned on.
    """

    density: Density
    seen: Bools
    points: Floats
    discrete: list[dict[str, Any]]

    @classmethod
    def at(cls, density: Density, seen: Bools, points: Floats, rng: np.random.Generator) -> "Sample":
        """The discrete sites are drawn given each point."""
        enumeration = density.enumeration
        if not enumeration.assignments:
            return cls(density, seen, points, [{} for _ in points])
        terms = density.compiled(density.terms)
        chosen = [enumeration.draw(terms(u, 1.0 * seen)[None], rng)[0] for u in points]
        return cls(density, seen, points, list(map(enumeration.values, chosen)))

    @classmethod
    @own_settings()
    def forwards(cls, density: Density, count: int, rng: np.random.Generator) -> "Sample":
        """From the prior, without any side data."""
        draw = density.compiled(density.from_prior)
        points, discrete = zip(*map(draw, rng.integers(2**31, size=count)), strict=True)
        finite = np.nan_to_num(np.array(points), nan=0, posinf=20, neginf=-20)
        return cls(density, np.zeros(len(density.evidence), dtype=bool), finite, list(discrete))

    def __len__(self) -> int:
        return len(self.points)

    def thinned(self, most: int) -> "Sample":
        kept = _evenly(len(self), most)
        return replace(self, points=self.points[kept], discrete=[self.discrete[d] for d in kept])

    def evaluations(self) -> Iterator[Evaluation]:
        evaluate = self.density.compiled(self.density.evaluate)
        for u, z in zip(self.points, self.discrete, strict=True):
            with own_settings():
                result = evaluate(u, z)
            yield result


@dataclass(frozen=True, eq=False)
class Posterior:
    """A sampler's run on all the fitted steps.

    Attributes:
        run: Its draws that are kept, chain by chain, which `sample` has in that order.
        starts: From where a further run may begin.
    """

    settings: Settings
    run: Draws
    sample: Sample
    starts: Starts
    seed: int

    @classmethod
    @own_settings()
    def of(cls, density: Density, settings: Settings, draws: int | None, seed: int) -> "Posterior":
        rng = np.random.default_rng([seed, 18])
        seen = np.ones(len(density.evidence), dtype=bool)
        sampler = _sampler(density, settings, draws or DRAWS)
        made = sampler.chains * sampler.length
        if (draws or 0) > made:
            raise OptionError(f"draws is {draws:,}, but `sampler` makes only {made:,}. Leave `draws` out.")
        starts = _starts(Sample.forwards(density, _STARTS, rng), seen)
        if density.dim:
            pilot = sampler.run(density.traced, 1.0 * seen, starts, rng, pilot=True).u[0]
            # The fourth chain starts afresh, so that R-hat can still show a mode that the pilot missed.
            points = np.concatenate([pilot[[-1, 0, len(pilot) // 2]], starts.points[:2][-1:]])
            starts = Starts(points, np.maximum(pilot.std(axis=0), 1e-4 * starts.scale))
        count = draws or (made if settings.num_samples else DRAWS)
        run = _thinned(_run(sampler, density, seen, starts, rng), count)
        return cls(settings, run, Sample.at(density, seen, np.concatenate(run.u), rng), starts, seed)

    @own_settings()
    def given(self, density: Density, seen: Bools) -> Sample:
        """On only some rows, and perhaps with other observations there.

        Its own draws are reweighted where that is sound, and otherwise the sampler runs again.
        """
        rng = np.random.default_rng([self.seed, 19])
        points = self.sample.points
        if density.dim:
            log_weights = log_densities(density.traced, 1.0 * seen, points) - self.run.log_density.ravel()
            if np.isfinite(log_weights).all() and are_sound(log_weights):
                points = points[resample(softmax(log_weights), len(points), rng)]
            else:
                sampler = _sampler(density, self.settings, len(points))
                points = np.concatenate(sampler.run(density.traced, 1.0 * seen, self.starts, rng, pilot=True).u)
        return Sample.at(density, seen, points, rng)

    @own_settings()
    def prior(self) -> tuple[Sample, Draws]:
        """Draws from the prior, and the log of its integral. With side data that takes a run of NUTS."""
        density = self.sample.density
        rng = np.random.default_rng([self.seed, 20])
        forwards = Sample.forwards(density, len(self.sample), rng)
        if density.sites.normalised:
            return forwards, Draws(np.zeros(0), 0.0, 0.0)
        settings = self.settings if self.settings.engine == "nuts" else Settings()
        sampler = _sampler(density, settings, len(forwards))
        run = _thinned(_run(sampler, density, forwards.seen, _starts(forwards, forwards.seen), rng), len(forwards))
        return Sample.at(density, forwards.seen, np.concatenate(run.u), rng), run


def _sampler(density: Density, settings: Settings, draws: int) -> Sampler:
    return (Nuts if settings.engine == "nuts" else Svi)(settings, density.shapes, settings.num_samples or draws, False)


def _run(sampler: Sampler, density: Density, seen: Bools, starts: Starts, rng: np.random.Generator) -> Draws:
    if density.dim:
        return sampler.run(density.traced, 1.0 * seen, starts, rng)
    shape = sampler.chains, sampler.length
    return Draws(np.zeros((*shape, 0)), float(density.traced(np.zeros(0), 1.0 * seen)), 0.0, np.zeros(shape))


def _evenly(n: int, most: int) -> Ints:
    return np.linspace(0, n, min(most, n), endpoint=False).astype(int)


def _thinned(run: Draws, count: int) -> Draws:
    """At least `count` draws, evenly spaced in each chain."""
    chains, n, _ = run.u.shape
    kept = _evenly(n, -(-count // chains))
    stats = {
        name: kept_divergences(stat, kept) if name == "diverging" else stat[:, kept] for name, stat in run.stats.items()
    }
    return replace(run, u=run.u[:, kept], log_density=run.log_density[:, kept], stats=stats)


def _starts(prior: Sample, seen: Bools) -> Starts:
    """Draws from the prior and points near 0, the most probable first."""
    density = prior.density
    points = np.concatenate([prior.points, np.random.default_rng(0).uniform(-2, 2, (8, density.dim))])
    values = log_densities(density.traced, 1.0 * seen, points)
    if not np.isfinite(values).any():
        raise PriorError(_impossible(prior))
    points = points[np.argsort(-values)[: np.isfinite(values).sum()]]
    slope = density.compiled(jax.grad(density)) if density.evidence.model.frame.isna().any(axis=None) else None
    if slope is not None and not np.isfinite(slope(points[0], 1.0 * seen)).all():
        raise PriorError(
            f"The prior {density.evidence.model.name} has no gradient where a feature is missing. Fill the feature in "
            "before you use it, as with jnp.nan_to_num: jnp.where on the result is not enough."
        )
    width = np.subtract(*np.quantile(prior.points, [0.84, 0.16], axis=0)) / 2
    return Starts(points, np.where(width > 0, width, 1))


def _impossible(prior: Sample) -> str:
    """Why no draw from the prior can give the log: the site and the row that most of them rule out."""
    evidence = prior.density.evidence
    whose = f"the prior {evidence.model.name}"
    failures = {name: np.zeros(len(evidence)) for name in prior.density.sites.observed}
    for evaluation in prior.evaluations():
        for name, terms in evaluation.log_likelihood.items():
            failures[name] += ~np.isfinite(terms)
    name = max(failures, key=lambda name: failures[name].max(), default="")
    if not name or not failures[name].any():
        sites = listing(map(repr, prior.density.sites.side_data)) or "its latent sites"
        return f"There is no finite density at the draws of {whose}. Check {sites} for impossible values."
    row = int(failures[name].argmax())
    return (
        f"{evidence.place(row)} has the value {evidence.columns[name][row]:g} for the site {name!r}, which {whose} "
        "can't give there. Correct the log, or check that site's parameters and use a distribution that covers it."
    )
