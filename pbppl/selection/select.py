"""`select`: from a log, a task and a prior to a fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from pbppl import checks
from pbppl.inference.engines import ENGINES, family_of
from pbppl.log import Log
from pbppl.priors.data import DirichletPrior
from pbppl.priors.model import as_prior
from pbppl.priors.precision import one_job
from pbppl.results import Fit
from pbppl.results.record import Record
from pbppl.selection import options
from pbppl.selection.claims import Baseline, Claims
from pbppl.selection.selector import maximise
from pbppl.selection.study import Study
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
    baseline: Any = "logged",
    delta: float = 0.05,
    holdout: float = 0.0,
    split: str = "time",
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
        baseline: What to improve on: ``"logged"`` for the log's action frequencies, which estimate current
            practice; a policy; or `None`.
        delta: The failure probability of every bound. Credible intervals cover 1 − δ.
        holdout: The share of the log that is kept for the guarantee and never fitted. With 0 the
            guarantee pays for the choice of policy, and is much looser.
        split: ``"time"`` holds out the log's end, and ``"episodes"`` shuffles independent episodes first.
        engine: ``"auto"`` is exact where it can be, and else runs NUTS on what can't be integrated out.
            ``"exact"``, ``"nuts"`` and ``"svi"`` insist.
        draws: Posterior draws behind intervals and the paper's bounds. By default 1,000, and fewer for a large problem.
        k, c: The constants of Theorems 2 and 3. By default the proven ones; bolder ones make the objective a score.
        seed: Fixes the draws, the shuffle and the replay.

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
    holdout = checks.number(holdout, "holdout", "a share from 0 to below 1", lambda share: 0 <= share < 1)

    model = None if prior is None else as_prior(prior)
    study = Study.of(log, task, model, holdout, split, seed)
    problem, notes = study.problem, list(study.notes)
    compared = Baseline.of(baseline, problem)
    data = model.read(problem, notes) if model else DirichletPrior.none(problem.layout)

    objective = options.choose_bound(bound, data.target, k, c)
    lam, caution = options.choose_lam(lam, objective), options.choose_caution(caution, objective)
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

    rows = posterior.belief.plan(caution)
    claims = Claims(study.assurance(data if model else None), posterior.belief, rows, compared, delta)
    return Fit(
        Record(
            posterior=posterior,
            rows=rows,
            score=score,
            curve=chosen.curve,
            prior=model.describe() if model else None,
            bound=objective.name,
            lam=lam if model else 0.0,
            caution=caution,
            delta=delta,
            draws=posterior.draws(draws),
            seed=seed,
            log_summary=study.describe(),
            transitions=len(log),
            fitted_log=study.fitted_log,
            baseline=None if compared is None else (compared.policy, compared.description),
            guarantee=cache(claims.value),
            gain=cache(claims.gain),
            notes=(*notes, *posterior.notes, *(posterior.sampling.warnings if posterior.sampling else ())),
        )
    )
