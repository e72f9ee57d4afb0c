"""`select`: from a log, a task and a prior to a fit."""

from collections.abc import Callable, Sequence
from typing import Any

from pbppl import checks
from pbppl.inference.exact import Conjugate
from pbppl.log import Log
from pbppl.posterior import Cells, Ladder
from pbppl.priors.data import DirichletPrior
from pbppl.priors.model import as_prior
from pbppl.problem import resolve
from pbppl.results import Fit
from pbppl.results.record import Record
from pbppl.selection import options
from pbppl.selection.overlap import refuse_overlap
from pbppl.selection.selector import maximise
from pbppl.task import Task


def select(
    log: Log,
    task: Task,
    prior: Callable[..., Any] | None = None,
    *,
    bound: str = "evidence",
    lam: str | float | None = None,
    caution: float | None = None,
    delta: float = 0.05,
    draws: int | None = None,
    k: float | None = None,
    seed: int = 0,
) -> Fit:
    """Choose how far to trust a prior, and plan with the result.

    Args:
        log: The past decisions.
        task: What is known for certain.
        prior: A NumPyro model with a site `T`, fixed without this log. It takes no argument, or the
            resolved task.
        bound: ``"evidence"``, or ``"paper"`` for Theorem 2 of Fard and Pineau (2010).
        lam: ``"local"`` gives each row its own trust λ, ``"global"`` chooses one for all, and a number
            fixes it. Local by default for the evidence bound, and global for the paper's.
        caution: Imaginary visits to each row that end in its worst outcome. 0 plans on the posterior
            mean. 1 by default, and 0 for the paper's bound.
        delta: The bound's failure probability. Credible intervals cover 1 − δ.
        draws: Posterior draws behind intervals and Theorem 2. By default 1,000, and fewer for a large problem.
        k: The constant of Theorem 2. By default the proven one; a larger one makes the objective a score.
        seed: Fixes the draws.

    Example:
        >>> from pbppl import domains
        >>> chain = domains.chain()
        >>> fit = select(chain.sample(20, seed=0), chain.task, chain.priors["good"])
        >>> fit.lam > 0.5
        True
    """
    objective = options.choose_bound(bound, k)
    lam, caution = options.choose_lam(lam, objective), options.choose_caution(caution, objective)
    delta, seed = options.check_delta(delta), checks.count(seed, "seed", least=0)
    draws = None if draws is None else checks.count(draws, "draws")

    model = None if prior is None else as_prior(prior)
    other = model.source_log() if model else None
    sized = isinstance(task, Task) and None not in task.shape
    problem = resolve(task, log, shape=model.shape() if model and not sized else (), other=other)
    notes = [*problem.notes, *objective.check(problem)]
    data = model.read(problem, notes) if model else DirichletPrior.none(problem.layout)
    if other is not None:
        refuse_overlap(log, other)

    cells = Cells.covering(problem, data.alpha)
    alpha = cells.gather(data.alpha)

    def family_over(grid: Sequence[float]) -> Conjugate:
        return Conjugate(cells, alpha, data.flat, Ladder.tempered(grid, float(objective.reference == "uniform")))

    grid = objective.grid if model else (0.0,)
    chosen = maximise(objective, family_over, grid, lam, delta=delta, draws=draws, seed=seed)
    contradicted = (cells.counts > 0) & (alpha == 0) & (data.flat[cells.group] == 0)
    if contradicted.any() and chosen.score.kl == float("inf"):
        row = problem.layout.leader[cells.group[contradicted.argmax()]]
        notes.append(
            f"The log has an outcome that the prior gives zero weight, first at {problem.layout.name(row)}, so the "
            f"KL is infinite and the bound says nothing{'; λ falls back to 0' if lam == 'global' else ''}. "
            "Give that outcome some weight, or use the default bound and lam, under which data can overrule a zero."
        )
    transitions = chosen.posterior.transitions
    return Fit(
        Record(
            posterior=chosen.posterior,
            rows=transitions.plan(caution),
            score=chosen.score,
            curve=chosen.curve,
            prior=repr(model)[len("<prior: ") : -1] if model else None,
            bound=objective.name,
            lam=lam,
            caution=caution,
            delta=delta,
            draws=draws or transitions.default_draws(),
            seed=seed,
            notes=tuple(notes),
        )
    )
