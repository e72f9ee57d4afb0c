"""Fitting one prior to a study."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

from scipy.sparse import csr_array

from pbppl.arrays import Ints
from pbppl.bounds.criterion import Criterion
from pbppl.guarantees.checks import check_log
from pbppl.inference.engines import family_of
from pbppl.priors.base import Prior
from pbppl.priors.data import DirichletPrior
from pbppl.priors.precision import one_job
from pbppl.problem import Problem
from pbppl.results import Fit
from pbppl.results.analysis import Analysis
from pbppl.results.draws import Variables, prior_variables
from pbppl.results.record import Record
from pbppl.selection.claims import Baseline, Claims
from pbppl.selection.options import Options
from pbppl.selection.selector import Selection, maximise
from pbppl.selection.study import Study

#: The most draws from the prior that are exported.
_PRIOR_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Choice:
    """A prior as read, the posterior chosen for it, and the (S,) pairs of its policy."""

    prior: Any
    bound: Criterion
    selection: Selection
    pairs: Ints
    notes: tuple[str, ...]


@one_job()
def choose(problem: Problem, model: Prior | None, options: Options, *, alone: bool = False) -> Choice:
    """Read the prior, maximise the bound, and plan. If it is not `alone`, a constant may be for another prior."""
    notes: list[str] = []
    prior = model.read(problem, notes) if model else DirichletPrior.none(problem.layout)
    if alone:
        options.refuse_unused_constant(prior.target)
    bound, delta, draws, seed = options.bound_for(prior.target), options.delta, options.draws, options.seed
    lam = options.lam_for(bound)
    notes += bound.check(problem)
    family = family_of(prior, problem, float(bound.reference == "uniform"), options.engine, draws, seed)
    grid = family.usable(bound.grid, notes) if model else (0.0,)
    chosen = maximise(bound, family, grid, lam if model else "global", delta=delta, draws=draws, seed=seed)
    if options.engine in ("nuts", "svi") and chosen.posterior.sampling is None:
        from pbppl.inference.resampling import resample

        sampled, score = resample(family, chosen.posterior, chosen.levels, options.engine, draws, seed), chosen.score
        if bound.reference == "uniform" and sampled.sampling:
            paid = replace(sampled, kl=sampled.kl + score.kl - chosen.posterior.kl)
            (score,) = bound.score([paid], delta=delta, draws=sampled.draws(draws), seed=seed)
        chosen = replace(chosen, posterior=sampled, score=score)
    posterior = chosen.posterior
    notes += [*posterior.notes, *(posterior.sampling.warnings if posterior.sampling else ())]
    return Choice(prior, bound, chosen, posterior.belief.plan(options.caution_for(bound)), tuple(notes))


def fit_study(study: Study, model: Prior | None, options: Options, rivals: int = 1) -> Fit:
    """Among several `rivals`, each guarantee gets its share of δ, so that picking the best is paid for."""
    baseline = Baseline.of(options.baseline, study.problem)
    choice = choose(study.problem, model, options, alone=rivals == 1)
    posterior, draws = choice.selection.posterior, choice.selection.posterior.draws(options.draws)
    assurance = study.assurance(choice.prior if model else None)
    claims = Claims(assurance, posterior.belief, choice.pairs, baseline, options.delta / rivals)
    lam, caution = options.lam_for(choice.bound) if model else 0.0, options.caution_for(choice.bound)
    shown = vars(options) | {"lam": lam, "caution": caution, "draws": draws, "baseline": baseline and baseline.source}
    return Fit(
        Analysis(
            Record(
                posterior=posterior,
                pairs=choice.pairs,
                score=choice.selection.score,
                curve=choice.selection.curve,
                prior=model.describe() if model else None,
                prior_draws=cache(_prior_draws(choice, min(draws, _PRIOR_DRAWS), options.seed)),
                bound=choice.bound.name,
                lam=lam,
                delta=options.delta,
                draws=draws,
                seed=options.seed,
                log_summary=study.describe(),
                transitions=len(study.ordering.log),
                fitted_log=study.fitted_log,
                baseline=None if baseline is None else (baseline.policy, baseline.description),
                guarantee=cache(claims.value),
                gain=cache(claims.gain),
                checks=cache(lambda: check_log(study.ordering.log, study.whole.layout)),
                provenance=cache(lambda: _provenance(study, shown)),
                notes=(*study.notes, *choice.notes),
            )
        )
    )


def _prior_draws(choice: Choice, n: int, seed: int) -> Callable[[], Variables]:
    """The prior as declared is its own posterior, at full trust, on no data."""

    @one_job()
    def draw() -> Variables:
        problem = choice.selection.posterior.problem
        empty = replace(problem, counts=csr_array(problem.counts.shape), visits=0 * problem.visits)
        prior = family_of(choice.prior, empty, 1.0, "auto", n, seed).at(1.0)
        return prior_variables(prior, choice.pairs, prior.draws(n), seed)

    return draw


def _provenance(study: Study, options: dict[str, Any]) -> dict[str, str]:
    versions = ", ".join(f"{name} {version(name)}" for name in ("pbppl", "numpy", "scipy", "jax", "numpyro"))
    return {
        "Log": ", ".join(dict.fromkeys(origin.name for origin in study.source.origins)),
        "SHA-256 of its transitions": study.source.digest(),
        "Options": ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None),
        "Versions": f"{versions}, Python {platform.python_version()}",
    }
