"""`certify`: a guarantee for a policy that was chosen without this log."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pbppl.api import measured
from pbppl.assessment.estimates import Estimate, Improvement
from pbppl.assessment.held_out import for_fixed_policy
from pbppl.core import checks
from pbppl.core.errors import PolicyError
from pbppl.core.labels import Labels, plain, plural
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.results import Fit
from pbppl.study.options import Options, check_delta
from pbppl.tabular.guarantees import Guarantee
from pbppl.tabular.guarantees.certifier import Certifier
from pbppl.tabular.guarantees.checks import check_log
from pbppl.tabular.guarantees.weighting import weighting_warnings
from pbppl.tabular.problem import pair_probabilities
from pbppl.tabular.problem.endings import as_task_sees
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.overlap import overlap
from pbppl.tabular.problem.policies import by_label, mappings
from pbppl.tabular.problem.study import Study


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
        policy: In any form that `evaluate` takes. It must have been chosen without this log.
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
    delta = check_delta(delta)
    seed = checks.count(seed, "seed", least=0)
    if measured.has_features(log):
        options = Options(baseline=baseline, logger=logger, delta=delta, split=split, seed=seed)
        guarantee, value, gain = measured.certify(log, task, policy, options)
        return Certificate(**vars(guarantee), value=value, improvement=gain)
    labelled = by_label(policy)
    shape = _array_shape(labelled, task)
    study = Study.of(log, _with_policy_labels(task, log, labelled), split=split, seed=seed, shape=shape, logger=logger)
    for fit in (policy, baseline):
        if isinstance(fit, Fit) and (
            how := overlap(as_task_sees(log, task), fit._assessment.deciding_log, rewards_only(task))
        ):
            raise PolicyError(
                f"This fit was made from a log that overlaps this one: {how}. "
                "Certify it on new data, or read `fit.guarantee`."
            )
    layout = study.problem.layout
    pairs = pair_probabilities(layout, labelled, partial=task.shape[0] is None)
    certifier = Certifier(replace(study, declared=replace(task, allowed=study.declared.allowed)))
    other = study.baseline(by_label(baseline))
    estimates = for_fixed_policy(study, pairs, other)
    log_checks = check_log(study.ordering.log, layout)
    improvement = None
    if other is not None and estimates.gain is not None:
        improvement = estimates.gain.as_gain(delta, certifier.fixed_gain(pairs, other, delta), log_checks)
        if improvement.lower is not None and improvement.lower <= 0 and improvement.reason is None:
            needed = certifier.needed(pairs, other.policy, improvement.mean, learned=False)
            improvement = replace(improvement, needed=needed)
    warnings = [*study.warnings, *weighting_warnings(study, learned=False)]
    warnings += [check.warning for check in log_checks if check.warning]
    if other is not None and other.source == "logged":
        warnings.append(
            "The baseline comes from the log that tests it, so a guarantee on the gain is loose, and needs a declared "
            "`reward`. Give `logger`, or the baseline as a policy."
        )
    if undecided := int((~layout.terminal).sum()) - len(np.unique(layout.state[np.nonzero(pairs)[-1]])):
        warnings.append(
            f"The policy has no action in {plural(undecided, 'state')} of the log, which count as the worst in the "
            "guarantee, and as the log's own choices in the estimates. Give it one there."
        )
    guarantee = certifier.explained(certifier.fixed(pairs, delta), pairs, learned=False)
    guarantee = replace(guarantee, warnings=tuple(warnings))
    value = estimates.value.as_value(delta, study.problem.declared_value_range)
    return Certificate(**vars(guarantee), value=value, improvement=improvement)


def _array_shape(policy: Any, task: Task) -> tuple[int, ...]:
    """The (S,) or (S, A) that a policy's array implies. With a horizon above 1 its axes can't be told apart."""
    if mappings(policy) or callable(policy) or np.isscalar(policy) or (getattr(task, "horizon", None) or 1) > 1:
        return ()
    return checks.floats(policy, "A policy that is not a mapping of labels", PolicyError).shape[:2]


def _with_policy_labels(task: Task, log: Log, policy: Any) -> Task:
    """Where the task lists no labels, a policy may name some that the log never shows."""
    if not (isinstance(task, Task) and isinstance(log, Log) and mappings(policy)):
        return task
    states = [state for step in mappings(policy) for state in dict(step)]
    choices = [choice for step in mappings(policy) for choice in dict(step).values()]
    chosen = [action for choice in choices for action in (choice if isinstance(choice, Mapping) else [choice])]
    labels: dict[str, Any] = {}
    for name, size, named in zip(("states", "actions"), task.shape, (states, chosen), strict=True):
        if size is None:
            logged = getattr(log, name)
            labels[name] = Labels.ordered(logged, (plain(label) for label in named if logged.find(label) < 0))
    return replace(task, **labels)
