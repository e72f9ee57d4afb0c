"""`certify`: a guarantee for a policy that was chosen without this log."""

from dataclasses import dataclass, field, replace
from typing import Any

from pbppl.api.select import resolve
from pbppl.assessment.assessment import Assessment
from pbppl.assessment.blocks import judge_by_blocks
from pbppl.core.errors import PolicyError
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.results import Fit
from pbppl.results.rowless import FitWithoutRows
from pbppl.results.rules import Rules
from pbppl.study.answers import Estimate, Guarantee, Improvement
from pbppl.study.options import Options
from pbppl.study.overlap import overlap
from pbppl.study.space import Space


@dataclass(frozen=True, eq=False)
class Certificate(Guarantee):
    """A `Guarantee`, with the estimates of the policy's `value` and, given a baseline, of its `improvement`."""

    value: Estimate = field(kw_only=True)
    improvement: Improvement | None = None


def certify(
    log: Log,
    task: Task,
    policy: Any,
    baseline: Any = None,
    logger: Any = None,
    *,
    delta: float = 0.05,
    split: str = "time",
    seed: int = 0,
) -> Certificate:
    """A lower bound on a policy's true value, which holds with probability 1 − δ, and estimates of its value and gain.

    Args:
        log: Past decisions, by any policy.
        task: Needs `reward`, `reward_range` or `return_range`.
        policy: In any form that `evaluate` takes, or ``"logged"``. It must have been chosen without this log.
        baseline: What it should improve on: another such policy, or ``"logged"`` for the log's action frequencies.
        logger: The policy that is known to have made the log. It is then the baseline ``"logged"``, and it
            tightens the guarantees for one-step decisions.
        split: ``"time"`` replays the log in its order, and ``"episodes"`` shuffles independent episodes first.
        seed: Fixes the replay and the folds. Choose it before looking at the result.

    Example:
        >>> from pbppl import domains
        >>> chain = domains.chain()
        >>> forward = dict.fromkeys(range(10), "forward")
        >>> 0.9 < certify(chain.sample(2000), chain.task, forward).lower < chain.value(forward)
        True
    """
    options = Options(baseline=baseline, logger=logger, delta=delta, split=split, seed=seed)
    is_logged = isinstance(policy, str) and policy == "logged"
    space = resolve(log, task, options, policy=None if is_logged else policy)
    for given in (policy, baseline):
        if isinstance(given, Fit | Rules) and (how := _overlap(log, space, given)):
            raise PolicyError(
                f"This fit was made from a log that overlaps this one: {how}. "
                "Certify it on new data, or read the fit's own `value` and `guarantee`."
            )
    fixed = None if is_logged else space.policy(policy, "policy")
    if is_logged and (known := space.logged_baseline()).source == "given":
        fixed = known.policy
    other = space.baseline(baseline)
    if other is not None and isinstance(baseline, Fit | Rules):
        other = replace(other, source="given")
    assessment = Assessment(space, options, fixed, None, other)
    if space.study.is_long:
        judge_by_blocks(assessment, resolve, task, None if is_logged else policy)
    warnings = (*assessment.log_warnings, *(() if fixed is None else space.policy_warnings(fixed)))
    guarantee = replace(assessment.guarantee, warnings=warnings)
    return Certificate(**vars(guarantee), value=assessment.value, improvement=assessment.improvement)


def _overlap(log: Log, space: Space, given: Fit | Rules) -> str | None:
    assessment = given._assessment
    if isinstance(given, FitWithoutRows):
        return "the two are the same" if assessment.provenance["SHA-256 of its transitions"] == log.digest() else None
    return overlap(space.study.log, assessment.deciding_log, space.task.horizon == 1)
