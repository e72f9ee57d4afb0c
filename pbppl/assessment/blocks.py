"""Judging a policy on a long log: each block as a log of its own, and then all of them together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import ANY_STOP, StudentT
from pbppl.assessment.fold_fits import logger_may_have_learned
from pbppl.assessment.held_out import HeldOut
from pbppl.assessment.single import best_order, for_everyone
from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import plural
from pbppl.core.parallel import HoldsUserCode
from pbppl.data import Log
from pbppl.data.long_log import LongLog
from pbppl.data.task import Task
from pbppl.study.answers import Targeting
from pbppl.study.options import Options
from pbppl.study.space import Space

#: From a log, the task as the user gave it, and options, to their state space.
Resolve = Callable[[Log, Task, Options], Space]


class _Block(NamedTuple):
    """What one block says. Its `weight` is how much of the population it stands for."""

    rows: int
    weight: float
    held_out: HeldOut
    targeting: StudentT | None


@dataclass(frozen=True, eq=False)
class _Judge(HoldsUserCode):
    """All that a worker needs. The `order` is that of the actions, from the best for everyone on."""

    resolve: Resolve
    task: Task
    options: Options
    policy: Any
    order: Ints | None

    def __call__(self, log: Log) -> _Block:
        space = self.resolve(log, self.task, self.options)
        policy = None if self.policy is None else space.policy(self.policy, "policy")
        assessment = Assessment(space, self.options, policy, None, space.baseline(self.options.baseline))
        held_out = assessment.held_out
        targeting = None
        if self.order is not None:
            single = for_everyone(space, self.order, self.options.budget, np.arange(len(space.study.log)))
            targeting = assessment.of_fixed(policy, lambda estimator, _: [single] * estimator.folds.count).gain
        seen = space.study.log.with_unseen()
        weight = len(seen.state) if seen.weight is None else seen.weight.sum()
        return _Block(len(space.study.log), float(weight), held_out, targeting)


def judge_by_blocks(assessment: Assessment, resolve: Resolve, task: Task, policy: Any) -> None:
    """Give an assessment of a long log's first block the estimates of all those that did not choose its `policy`."""
    space = assessment.space
    log = space.study.source
    assert isinstance(log, LongLog)
    learned = assessment.learning is not None
    order = _order(assessment, assessment.policy) if learned else None
    options = replace(assessment.options, holdout=0.0, safe=False)
    judge = _Judge(resolve, replace(task, actions=space.actions), options, policy, order)
    blocks = log.map_blocks(judge, first=1 if learned else 0)
    shares = np.array([block.weight for block in blocks]) / sum(block.weight for block in blocks)

    def together(estimates: Sequence[StudentT | None]) -> Any:
        if estimates[0] is None:
            return None
        estimate = StudentT.pooled([each for each in estimates if each], shares)
        if learned and logger_may_have_learned(space):
            estimate = estimate.widened(replace(estimate, se=ANY_STOP * estimate.se, spanned=()))
        return replace(estimate, method="holdout") if learned else estimate

    value, gain, baseline = (together([block.held_out[part] for block in blocks]) for part in range(3))  # type: ignore[misc]
    robustness = [block.held_out.robustness for block in blocks if block.held_out.robustness is not None]
    held_out = HeldOut(
        value, gain, baseline, blocks[0].held_out.checks, float(np.mean(robustness)) if robustness else None
    )
    rows = sum(block.rows for block in blocks) + learned * len(space.study.log)
    summary = f"{plural(rows, 'decision')}; {'learned from' if learned else 'checked on'} {space.describe()}"
    vars(assessment).update(held_out=held_out, transitions=rows, log_summary=summary)
    if order is not None:
        targeting = assessment.as_gain(held_out._replace(gain=together([block.targeting for block in blocks])))
        vars(assessment).update(targeting=targeting and Targeting(targeting, space.actions[order[0]]))


def _order(assessment: Assessment, policy: Floats | None) -> Ints | None:
    space = assessment.space
    if policy is None or space.eligible.sum(axis=1).max() < 2:
        return None
    return best_order(space, assessment.estimator.scorer, 0, policy, assessment.options.budget)
