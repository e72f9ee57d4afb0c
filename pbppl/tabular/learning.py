"""`learn`: from a problem and a prior to a posterior and a policy. It may be called on any part of a log."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pbppl.bounds.evidence import Score
from pbppl.core.arrays import Ints
from pbppl.core.errors import OptionError
from pbppl.core.labels import listing
from pbppl.core.parallel import for_job, one_job
from pbppl.modelling.base import Prior
from pbppl.study.options import Options
from pbppl.tabular.inference.data import ConjugatePrior, DirichletPrior
from pbppl.tabular.inference.family import Family
from pbppl.tabular.options import bound_for, caution_for, lam_for
from pbppl.tabular.planner import TablePlanner
from pbppl.tabular.posterior import Posterior
from pbppl.tabular.priors.reading import read_prior
from pbppl.tabular.problem import Problem
from pbppl.tabular.targets import TARGETS

#: The most draws of the latent sites that a sampler's run on a fold keeps.
_FOLD_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Plan:
    """What `learn` decided, as plain data.

    Attributes:
        prior: The prior as read; `None` without one, and in a loaded fit.
        pairs: (S,) the pair that the policy takes in each state, −1 in terminal states.
        score: The bound at the posterior. For a fold it is NaN, unless it chose the trust.
        curve: The bound at each λ of the grid, if the choice of trust needed that.
        proposals: Draws of the prior's latent sites for folds to reweight, by the grid that they were fitted on.
    """

    prior: Any
    posterior: Posterior
    pairs: Ints
    score: Score
    curve: dict[float, Score] | None
    warnings: tuple[str, ...]
    proposals: dict[tuple[float, ...], Any] = field(default_factory=dict)


@one_job()
def learn(problem: Problem, model: Prior | None, options: Options, whole: Plan | None = None) -> Plan:
    """Read the prior, maximise the bound over λ, and plan. A tie goes to the least trust.

    Args:
        whole: The result for the same model and options on a whole log, if `problem` is a fold: it has that log's
            layout, and part of its counts. This only saves time, and what does not decide the policy is skipped.
            Folds that need a sampler after all share its compilation if they run within `one_job`.
    """
    # A prior from another log keeps only the endings that the fitted log has, so each fold reads its own.
    reread = model is not None and (whole is None or model.source_log() is not None)
    prior: Any = read_prior(model, problem) if model and reread else whole and whole.prior
    target = _or_none(prior, problem).target
    if whole is not None:
        options = _fold_options(options, target, problem)
    bound = bound_for(options, target)
    lam = lam_for(options, bound)
    warnings = [] if whole else [*(prior.warnings if model else ()), *bound.check(problem)]
    family = _family(problem, prior, options, whole)
    grid, unusable = family.usable(bound.grid) if model else ((0.0,), ())
    if not grid:
        raise OptionError(f"This prior is no distribution at any λ in the grid of {bound.name}. Add 1 to the grid.")
    if model and not isinstance(lam, str):
        grid = [lam]

    searched = model is None or lam == "global" or (lam == "local" and len(grid) == 1)
    posteriors = [family.local(grid)] if lam == "local" and not searched else [family.at(value) for value in grid]
    unscored = whole is not None and len(posteriors) == 1
    scores = [Score(np.nan, np.nan, np.nan)] if unscored else _scores(posteriors, options)
    best = max(range(len(scores)), key=lambda j: scores[j].objective)
    curve = dict(zip(grid, scores, strict=True)) if searched else None
    posterior = posteriors[best]
    score = scores[best]

    if options.engine in ("nuts", "svi") and posterior.sampling is None and whole is None:
        from pbppl.tabular.sampling.explicit import sample_explicitly

        chosen = [grid[best]] if searched else grid
        sampled = sample_explicitly(family, posterior, chosen, options.settings, options.draws, options.seed)
        if bound.reference_weight and sampled.sampling:
            (score,) = _scores([replace(sampled, kl=sampled.kl + score.kl - posterior.kl)], options)
        posterior = sampled
    warnings += [*unusable, *posterior.warnings, *(posterior.sampling.warnings if posterior.sampling else ())]
    pairs = TablePlanner(posterior.belief, caution_for(options, bound)).choices(np.zeros(len(problem.layout.actions)))
    return Plan(prior, posterior, pairs, score, curve, tuple(warnings), family.proposals())


def planner_of(plan: Plan, options: Options) -> TablePlanner:
    belief = plan.posterior.belief
    return TablePlanner(belief, caution_for(options, bound_for(options, belief.site)), plan.pairs)


def trust_curve(learned: Plan, options: Options, *, sample: bool) -> dict[float, Score]:
    """The bound at each λ of the grid.

    Latent sites are reweighted from one λ to the next. Where that is unsound the sampler runs, if it may `sample`,
    and otherwise the bound is NaN.
    """
    if learned.curve is not None:
        return learned.curve
    family = _family(learned.posterior.problem, learned.prior, options)
    grid, _ = family.usable(bound_for(options, learned.prior.target).grid)
    found: dict[float, Posterior] = {}
    if learned.proposals:
        from pbppl.tabular.sampling.folds import reweighted_posteriors

        found = reweighted_posteriors(family, next(iter(learned.proposals.values())), grid)  # type: ignore[arg-type]
    if sample or not learned.proposals:
        found |= {lam: family.at(lam) for lam in grid if lam not in found}
    # A bound pays for the whole grid, so a gap still has to be counted.
    scores = _scores([found.get(lam, learned.posterior) for lam in grid], options)
    unknown = Score(np.nan, np.nan, np.nan)
    return {lam: score if lam in found else unknown for lam, score in zip(grid, scores, strict=True)}


def declared_prior(learned: Plan, draws: int, *, observed: bool = False) -> Posterior:
    """The prior as declared is its own posterior, at full trust, on no data.

    If the log is `observed`, the targets are conditioned on it, while any latent sites keep their prior.
    """
    problem = learned.posterior.problem
    if not observed:
        problem = replace(problem, counts=csr_array(problem.counts.shape), visits=0 * problem.visits)
    return _family(problem, learned.prior, Options()).declared(learned.posterior.sampling, draws)


def _or_none(prior: Any, problem: Problem) -> Any:
    return DirichletPrior.none(problem.layout) if prior is None else prior


def _fold_options(options: Options, target: str, problem: Problem) -> Options:
    """Without a reference, a pair that the fold never visits has no posterior. The evidence bound then stands in."""
    bound = bound_for(options, target)
    if bound.reference_weight or problem.pooled_visits.all():
        return options
    lam = None if isinstance(options.lam, str) else options.lam
    return replace(options, bound="evidence", lam=lam, caution=caution_for(options, bound), k=None, c=None)


def _family(problem: Problem, prior: Any, options: Options, whole: Plan | None = None) -> Family:
    """A conjugate prior's posteriors are exact whatever the engine. JAX is imported only for any other."""
    if prior is None:
        problem = problem.judged_by_log()
    prior = _or_none(prior, problem)
    bound = bound_for(options, prior.target)
    if isinstance(prior, ConjugatePrior):
        return TARGETS[prior.target].family(prior, problem, bound.reference_weight)
    if options.engine == "exact":
        latents = listing(map(repr, [*prior.shapes, *prior.enumeration.assignments]))
        raise OptionError(
            f"engine='exact' needs Dirichlet, Normal or Beta targets with constant parameters, but this prior "
            f"{f'has the latent sites {latents}' if latents else 'is a fixed value'}. Leave `engine` out."
        )

    from pbppl.tabular.sampling.density import Density
    from pbppl.tabular.sampling.folds import FoldFamily
    from pbppl.tabular.sampling.latent import LatentFamily

    whole_problem = problem if whole is None else whole.posterior.problem
    likelihoods = [
        TARGETS[name].likelihood(problem, whole_problem, kind, bound.reference_weight)
        for name, kind in prior.kinds.items()
    ]
    if whole is None:
        density = Density(prior, likelihoods, options.settings, options.draws, options.seed, short=False)
        return LatentFamily(density, likelihoods, bound.reference_weight)
    draws = min(whole.posterior.draws(options.draws), _FOLD_DRAWS)
    density = for_job(
        whole, partial(Density, prior, likelihoods, options.settings.for_folds(), draws, options.seed, short=True)
    )
    integrates = lam_for(options, bound) == "global"
    return FoldFamily(density, likelihoods, bound.reference_weight, whole.proposals, integrates)


def _scores(posteriors: Sequence[Posterior], options: Options) -> list[Score]:
    bound = bound_for(options, posteriors[0].belief.site)
    return bound.score(posteriors, delta=options.delta, draws=posteriors[0].draws(options.draws), seed=options.seed)
