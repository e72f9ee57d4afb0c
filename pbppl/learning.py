"""`learn`: from a problem and a prior to a posterior and a policy. It may be called on any part of a log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy.sparse import csr_array

from pbppl.arrays import Ints
from pbppl.bounds import Score
from pbppl.errors import OptionError
from pbppl.inference.engines import family_of
from pbppl.inference.family import Family
from pbppl.options import Options
from pbppl.posterior import Posterior
from pbppl.priors.base import Prior
from pbppl.priors.data import DirichletPrior
from pbppl.priors.precision import one_job
from pbppl.problem import Problem


@dataclass(frozen=True, eq=False)
class Learned:
    """What `learn` decided, as plain data.

    Attributes:
        prior: The prior as read; `None` without one, and in a loaded fit.
        pairs: (S,) the pair that the policy takes in each state, −1 in terminal states.
        score: The bound at the posterior.
        curve: The bound at each λ of the grid, if the choice of trust needed that.
    """

    prior: Any
    posterior: Posterior
    pairs: Ints
    score: Score
    curve: dict[float, Score] | None
    warnings: tuple[str, ...]


@one_job()
def learn(problem: Problem, model: Prior | None, options: Options) -> Learned:
    """Read the prior, maximise the bound over λ, and plan. A tie goes to the least trust."""
    warnings: list[str] = []
    prior = model.read(problem, warnings) if model else None
    bound = options.bound_for(_or_none(prior, problem).target)
    lam = options.lam_for(bound)
    warnings += bound.check(problem)
    family = _family(problem, prior, options)
    grid = family.usable(bound.grid, warnings) if model else (0.0,)
    if not grid:
        raise OptionError(f"This prior is no distribution at any λ in the grid of {bound.name}. Add 1 to the grid.")

    curve = None
    if model is None or lam == "global" or (lam == "local" and len(grid) == 1):
        posteriors = [family.at(value) for value in grid]
        scores = _scores(posteriors, options)
        best = max(range(len(grid)), key=lambda j: scores[j].objective)
        curve = dict(zip(grid, scores, strict=True))
        posterior = posteriors[best]
        score = scores[best]
        grid = [grid[best]]
    else:
        grid = grid if isinstance(lam, str) else [lam]
        posterior = family.local(grid) if isinstance(lam, str) else family.at(lam)
        (score,) = _scores([posterior], options)

    if options.engine in ("nuts", "svi") and posterior.sampling is None:
        from pbppl.inference.resampling import resample

        sampled = resample(family, posterior, grid, options.engine, options.draws, options.seed)
        if bound.reference == "uniform" and sampled.sampling:
            (score,) = _scores([replace(sampled, kl=sampled.kl + score.kl - posterior.kl)], options)
        posterior = sampled
    warnings += posterior.notes
    warnings += posterior.sampling.warnings if posterior.sampling else ()
    pairs = posterior.belief.plan(options.caution_for(bound))
    return Learned(prior, posterior, pairs, score, curve, tuple(warnings))


@one_job()
def trust_curve(learned: Learned, options: Options) -> dict[float, Score]:
    """The bound at each λ of the grid. Unless it made the choice, it may cost more than the fit."""
    if learned.curve is not None:
        return learned.curve
    family = _family(learned.posterior.problem, learned.prior, options)
    grid = family.usable(options.bound_for(learned.prior.target).grid, [])
    return dict(zip(grid, _scores([family.at(lam) for lam in grid], options), strict=True))


@one_job()
def declared_prior(learned: Learned, draws: int, seed: int) -> Posterior:
    """The prior as declared is its own posterior, at full trust, on no data."""
    problem = learned.posterior.problem
    empty = replace(problem, counts=csr_array(problem.counts.shape), visits=0 * problem.visits)
    return family_of(_or_none(learned.prior, problem), empty, 1.0, "auto", draws, seed).at(1.0)


def _or_none(prior: Any, problem: Problem) -> Any:
    return DirichletPrior.none(problem.layout) if prior is None else prior


def _family(problem: Problem, prior: Any, options: Options) -> Family:
    prior = _or_none(prior, problem)
    reference_weight = float(options.bound_for(prior.target).reference == "uniform")
    return family_of(prior, problem, reference_weight, options.engine, options.draws, options.seed)


def _scores(posteriors: Sequence[Posterior], options: Options) -> list[Score]:
    bound = options.bound_for(posteriors[0].belief.site)
    return bound.score(posteriors, delta=options.delta, draws=posteriors[0].draws(options.draws), seed=options.seed)
