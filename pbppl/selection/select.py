"""`select`: from a log, a task and a prior to a fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pbppl import checks
from pbppl.inference.engines import ENGINES, family_of
from pbppl.log import Log
from pbppl.priors.data import DirichletPrior
from pbppl.priors.model import as_prior
from pbppl.priors.precision import one_job
from pbppl.problem import resolve
from pbppl.results import Fit
from pbppl.results.record import Record
from pbppl.selection import options
from pbppl.selection.overlap import refuse_overlap
from pbppl.selection.selector import maximise
from pbppl.task import Task


@one_job()
def select(
    log: Log,
    task: Task,
    prior: Callable[..., Any] | None = None,
    *,
    bound: str = "evidence",
    lam: str | float | None = None,
    caution: float | None = None,
    delta: float = 0.05,
    engine: str = "auto",
    draws: int | None = None,
    k: float | None = None,
    c: float | None = None,
    seed: int = 0,
) -> Fit:
    """Choose how far to trust a prior, and plan with the result.

    Args:
        log: The past decisions.
        task: What is known for certain.
        prior: A NumPyro model with a site `T` or `Q`, fixed without this log. It takes no argument, or the
            resolved task.
        bound: ``"evidence"``, or ``"paper"`` for Theorem 2 or 3, by the site, of Fard and Pineau (2010).
        lam: ``"local"`` gives each row its own trust λ, ``"global"`` chooses one for all, and a number
            fixes it. Local by default for the evidence bound, and global for the paper's.
        caution: Imaginary visits to each row that end in its worst outcome. 0 plans on the posterior
            mean. 1 by default, and 0 for the paper's bound.
        delta: The bound's failure probability. Credible intervals cover 1 − δ.
        engine: ``"auto"`` is exact where it can be, and else runs NUTS on what can't be integrated out.
            ``"exact"``, ``"nuts"`` and ``"svi"`` insist.
        draws: Posterior draws behind intervals and the paper's bounds. By default 1,000, and fewer for a large problem.
        k, c: The constants of Theorems 2 and 3. By default the proven ones; bolder ones make the objective a score.
        seed: Fixes the draws.

    Example:
        >>> from pbppl import domains
        >>> chain = domains.chain()
        >>> fit = select(chain.sample(20, seed=0), chain.task, chain.priors["good"])
        >>> fit.lam > 0.5
        True
    """
    delta, seed = options.check_delta(delta), checks.count(seed, "seed", least=0)
    draws = None if draws is None else checks.count(draws, "draws")
    checks.choice(engine, "engine", ENGINES)

    model = None if prior is None else as_prior(prior)
    other = model.source_log() if model else None
    sized = isinstance(task, Task) and None not in task.shape
    problem = resolve(task, log, shape=model.shape() if model and not sized else (), other=other)
    notes = list(problem.notes)
    data = model.read(problem, notes) if model else DirichletPrior.none(problem.layout)
    if other is not None:
        refuse_overlap(log, other)

    objective = options.choose_bound(bound, data.target, k, c)
    lam, caution = options.choose_lam(lam, objective), options.choose_caution(caution, objective)
    lam = lam if model else 0.0
    notes += objective.check(problem)
    family = family_of(data, problem, float(objective.reference == "uniform"), engine, draws, seed)
    grid = family.usable(objective.grid, notes) if model else (0.0,)
    chosen = maximise(objective, family, grid, lam if model else "global", delta=delta, draws=draws, seed=seed)
    posterior, score = chosen.posterior, chosen.score
    if engine in ("nuts", "svi") and posterior.sampling is None:
        from pbppl.inference.forced import resample

        posterior = resample(family, chosen.posterior, chosen.levels, engine, draws, seed)
        if objective.reference == "uniform" and posterior.sampling:
            paid = replace(posterior, kl=posterior.kl + score.kl - chosen.posterior.kl)
            (score,) = objective.score([paid], delta=delta, draws=posterior.draws(draws), seed=seed)
    return Fit(
        Record(
            posterior=posterior,
            rows=posterior.belief.plan(caution),
            score=score,
            curve=chosen.curve,
            prior=model.describe() if model else None,
            bound=objective.name,
            lam=lam,
            caution=caution,
            delta=delta,
            draws=posterior.draws(draws),
            seed=seed,
            notes=(*notes, *posterior.notes, *(posterior.sampling.warnings if posterior.sampling else ())),
        )
    )
