"""Learning again without each fold, so that the fold can judge the result."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from pbppl.assessment.held_out import Estimator
from pbppl.core.arrays import Bools, Floats
from pbppl.core.errors import InputError
from pbppl.core.parallel import one_job, run_folds
from pbppl.study.budget import Frontier
from pbppl.study.folds import Folds
from pbppl.study.learned import Learned
from pbppl.study.space import Space


class FoldFit(NamedTuple):
    """A policy, and with a budget its learner's policies at other limits. A loaded fit lacks those."""

    policy: Floats
    frontier: Frontier | None = None


#: From a fit, and the (N,) records that it was learned from, to a policy that is to be judged.
Derive = Callable[[FoldFit, Bools], Floats]


class FoldFits(NamedTuple):
    """Each fold's fit. With a `reason` that the folds can't be fitted, the whole log's stands for each.

    If the logger changed along the log, `forward` has those of the forward folds.
    """

    dealt: list[FoldFit]
    reason: str | None = None
    forward: list[FoldFit] | None = None

    @classmethod
    def of(cls, estimator: Estimator, learned: Learned, executor: Executor | None) -> "FoldFits":
        space = estimator.space
        folds = estimator.folds
        whole = [FoldFit(learned.proposed, learned.frontier)] * folds.count
        if reason := estimator.reason:
            return cls(whole, reason)
        try:
            fits = cls(_refitted(space, learned, folds, executor))
        except InputError as error:
            return cls(whole, f"the log can't be fitted with a fold held out: {error}")
        if logger_may_have_learned(space):
            with suppress(InputError):  # The first third may be too little to fit. The verdict then allows for that.
                return fits._replace(forward=_refitted(space, learned, folds.in_time_order(), executor))
        return fits


def logger_may_have_learned(space: Space) -> bool:
    return space.balance.logger_changed and not space.study.ordering.shuffled


@one_job()
def _refitted(space: Space, learned: Learned, folds: Folds, executor: Executor | None) -> list[FoldFit]:
    _ = space.copies  # Once, and not in every worker.
    return run_folds(executor, [partial(_without, space, learned, folds, k) for k in range(folds.count)])


def _without(space: Space, learned: Learned, folds: Folds, fold: int) -> FoldFit:
    planner = space.refit(learned, folds, fold)
    if learned.options.budget is None:
        return FoldFit(planner.policy(planner.choices(np.zeros(len(learned.actions)))))
    frontier = learned.frontier_of(planner)
    return FoldFit(frontier.on_curve(frontier.limit), frontier)
