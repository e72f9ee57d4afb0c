"""`select`: from a log, a task and a prior to a fit."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.blocks import judge_by_blocks
from pbppl.core.errors import LogError, OptionError, PriorError, TaskError
from pbppl.core.parallel import check_executor
from pbppl.data import Log
from pbppl.data.task import Task, refuse_unknown_actions, with_range_negated
from pbppl.features.space import FeatureSpace
from pbppl.modelling.base import Prior, as_prior
from pbppl.results import Fit
from pbppl.study.budget import Budget
from pbppl.study.options import Options
from pbppl.study.space import Space
from pbppl.study.study import check_types
from pbppl.tabular.bounds import Bound
from pbppl.tabular.space import Table

#: Each state space, by the name that saved files give it.
SPACES: dict[str, type[Space]] = {kind.name: kind for kind in (Table, FeatureSpace)}


def select(
    log: Log,
    task: Task,
    prior: Callable[..., Any] | None = None,
    *,
    bound: str | Bound = "evidence",
    lam: str | float | None = None,
    caution: float | None = None,
    baseline: Any = "logged",
    logger: Any = None,
    safe: bool = False,
    delta: float = 0.05,
    holdout: float = 0.0,
    split: str = "time",
    engine: str = "auto",
    sampler: Mapping[str, Any] | None = None,
    draws: int | None = None,
    k: float | None = None,
    c: float | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    budget: Budget | None = None,
) -> Fit:
    """Choose how far to trust a prior, and plan with the result.

    Args:
        log: The past decisions.
        task: What is known for certain.
        prior: A NumPyro model with a site `T`, `R`, both, or `Q`, fixed without this log. It takes no argument,
            or the resolved task. For measurements it takes `features` and `action` and says how a step comes
            about, or it is one of the ready-made priors.
        bound: ``"evidence"``; ``"paper"`` for Theorem 2 or 3, by the site, of Fard and Pineau (2010); or your
            own `Bound`.
        lam: ``"local"`` gives each pair its own trust λ, ``"global"`` chooses one for all, and a number
            fixes it. Local by default for the evidence bound, and global for the others.
        caution: How much the plan fears pairs that the log tried little. 0 plans on the posterior mean.
            1 by default, and 0 for the paper's bound.
        baseline: What to improve on: ``"logged"`` for the log's action frequencies, which estimate current
            practice; a policy in any form that `evaluate` takes; or `None`.
        logger: The policy that is known to have made the log. It is then the baseline ``"logged"``, and with a
            holdout it tightens the guarantees for one-step decisions.
        safe: Return the largest change to the baseline whose gain is guaranteed, or else the baseline. It holds out
            half of the log if `holdout` is 0. The policy may mix actions, as `fit.probabilities` shows.
        delta: The failure probability of every bound. Intervals cover 1 − δ.
        holdout: The share of the log that is kept for the estimates and the guarantee, and never fitted. With 0
            the estimates are cross-fitted, and the guarantee pays for the choice of policy, and is much looser.
        split: ``"time"`` holds out the log's end, and ``"episodes"`` shuffles independent episodes first.
        engine: ``"auto"`` is exact where it can be, and else runs NUTS on what can't be integrated out.
            ``"exact"``, ``"nuts"`` and ``"svi"`` insist.
        sampler: Settings under NumPyro's own names, as in ``{"num_chains": 2, "target_accept_prob": 0.99}``. NUTS takes
            `num_chains`, `num_warmup`, `num_samples`, `thinning`, a `kernel` and the kernel's options. SVI takes a
            `guide`, `num_steps`, `optim`, `loss` and `num_samples`. A kernel or a guide is a function of the model.
        draws: Posterior draws behind the model's own intervals and the paper's bounds. By default 1,000,
            and fewer for a large problem.
        k, c: The constants of Theorems 2 and 3. By default the proven ones; bolder ones make the objective a score.
        seed: Fixes the draws, the shuffle, the folds and the replay.
        executor: Any `concurrent.futures` executor, or Dask's, to fit the folds side by side. The result is the same.
        budget: A limit on the policy's mean use of one resource. At the edge the policy mixes two actions.

    Example:
        >>> from pbppl import domains
        >>> chain = domains.chain()
        >>> fit = select(chain.sample(20, seed=0), chain.task, chain.priors["good"])
        >>> fit.lam > 0.5
        True
    """
    options = Options(
        bound, lam, caution, baseline, delta, holdout, split, engine, draws, k, c, seed, logger, safe, sampler, budget
    )
    check_executor(executor)
    model = None if prior is None else as_prior(prior)
    space = resolve(log, task, options, [model] if model else [])
    is_long = space.study.is_long
    # A long log is judged by its blocks, so its folds are not fitted ahead.
    assessment = Assessment.of(space, space.learn(model, options), executor=None if is_long else executor)
    if is_long and (assessment.safe is None or assessment.safe.passed):
        judge_by_blocks(assessment, resolve, task, assessment.learned.own("without_rows").as_policy)
    return Fit(assessment)


def resolve(log: Log, task: Task, options: Options, priors: Sequence[Prior] = (), policy: Any = None) -> Space:
    """The study of a log and a task, in the state space that the log was read for."""
    check_types(log, task)
    kind = Table if log.features is None else FeatureSpace
    if any((other := prior.source_log()) is not None and other.is_loss != log.is_loss for prior in priors):
        raise PriorError("One of the log and the prior's log has a `loss`, and the other none. Read both in one way.")
    if log.is_loss:
        _refuse_loss_out_of_range(log, task)
        task = with_range_negated(task)
    space = kind.of(log, task, options, priors, policy)
    refuse_unknown_actions(task.cost, space.actions, "cost", TaskError)
    refuse_unknown_actions(log.eligible, space.actions, "eligible", LogError)
    refuse_unknown_actions(options.uses, space.actions, "The budget", OptionError)
    return space


def _refuse_loss_out_of_range(log: Log, task: Task) -> None:
    """Later checks see only the loss's negative, and could not name it as it was logged."""
    if task.reward_range is None or task.reward is not None or log.reward is None:
        return
    low, high = task.reward_range
    if (bad := (-log.reward < low) | (-log.reward > high)).any():
        raise LogError(
            f"{log.place(int(bad.argmax()))} has the loss {-log.reward[bad.argmax()]:g}, outside the task's "
            f"reward_range of {low:g} to {high:g}, which describes the column as logged. Correct one of the two."
        )
