"""A log of measurements and a task made ready for fitting: checked, put in order, and cut for a holdout."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import limits
from pbppl.core.arrays import Floats
from pbppl.core.errors import LogError, OptionError, PolicyError, TaskError
from pbppl.core.labels import Labels, listing, plural
from pbppl.data import Log
from pbppl.data.features import is_category, values_of
from pbppl.data.split import Ordering
from pbppl.data.task import Task
from pbppl.features.encoding import MOST_CATEGORIES, Encoding
from pbppl.features.policies import probabilities
from pbppl.features.steps import Steps
from pbppl.study.options import Options
from pbppl.tabular.problem.overlap import overlap

TASK_FIELDS = ("gamma", "horizon", "actions", "reward_range", "return_range")
_OPTIONS = ("lam", "caution", "baseline", "logger", "delta", "holdout", "split", "draws", "seed")
_MOST_ACTIONS = 100


@dataclass(frozen=True, eq=False)
class Study:
    """All that is known before a prior is fitted.

    Attributes:
        source: The log as the user gave it. A loaded fit has none.
        steps: Those of the whole log. The first `fitted` choose the policy, and any others are held out.
        logger: (T, O, A) the actions' chances, if they are known.
        assumptions: What the order and the cut take for granted.
        declared_actions: Whether the task listed the actions. If not, the whole log had a say in them.
    """

    source: Log | None
    steps: Steps
    fitted: int
    logger: Floats | None
    description: str
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    declared_actions: bool = True

    @classmethod
    def of(cls, log: Log, task: Task, options: Options, others: Sequence[Log] = ()) -> "Study":
        """The `others` are priors' logs, which have their say in the actions."""
        _check(log, task, options)
        seen = [as_task_sees(each, task) for each in (log, *others)]
        if not len(seen[0]):
            raise LogError("No row of the log has a next one. If each is a decision by itself, give horizon=1.")
        declared_actions = task.actions is not None
        task = replace(task, actions=task.actions or Labels.ordered(*(each.actions for each in seen)))
        ordering = Ordering.of(seen[0], options.split, options.seed)
        steps = steps_of(ordering.log, task)
        cut = ordering.cut(options.holdout) if options.holdout else None
        parts = ordering.log.account()
        if task.horizon == 1 and ordering.log.n_episodes == len(steps):
            parts[0] = plural(len(steps), "decision")
        if cut is not None:
            parts.append(f"{len(cut.later):,} held out")
        logger = None if options.logger is None else _logger(options.logger, steps, ordering.log)
        return cls(
            source=log,
            steps=steps,
            fitted=len(steps if cut is None else cut.earlier),
            logger=logger,
            description="; ".join(parts),
            assumptions=(*ordering.assumptions, *(cut.assumptions if cut else ())),
            warnings=(*log.warnings, *ordering.warnings, *_column_warnings(steps), *_logger_warnings(logger, steps)),
            declared_actions=declared_actions,
        )

    @property
    def has_holdout(self) -> bool:
        return self.fitted < len(self.steps)

    @property
    def fitted_steps(self) -> Steps:
        return self.steps.take(np.arange(self.fitted)).pruned() if self.has_holdout else self.steps


def _check(log: Log, task: Task, options: Options) -> None:
    if not isinstance(task, Task):
        raise TaskError(f"The task must be a pbppl.Task, but is a {type(task).__name__}. Make one, as in Task(0.9).")
    for field in fields(Task):
        if field.name not in TASK_FIELDS and getattr(task, field.name) is not None:
            raise TaskError(
                f"The task's `{field.name}` is about a table of states, and this log has `features`. Leave it out: "
                "rewards, starts and endings come from the log."
            )
    for field in fields(Options):
        if field.name not in _OPTIONS and getattr(options, field.name) != field.default:
            raise OptionError(f"`{field.name}` is for a table of states, and this log has `features`. Leave it out.")
    if log.reward is not None:
        limits.check_rewards(log.reward)
    if options.lam == "local":
        raise OptionError("Measurements have one trust for all rows. Leave `lam` out, or give a number.")


def as_task_sees(log: Log, task: Task) -> Log:
    if task.horizon is None:
        return log
    return log.decisions() if task.horizon == 1 else log.until(task.horizon)


def steps_of(log: Log, task: Task) -> Steps:
    """From a log as the task sees it. The task lists its actions."""
    assert log.features is not None
    assert log.episode is not None
    assert task.actions is not None
    if log.reward is None:
        raise LogError("A log of measurements needs its rewards. Add a `reward` column.")
    action = task.actions.find_all(log.actions)[log.action]
    if (bad := action < 0).any():
        unknown = task.actions.unknown(log.actions[log.action[bad.argmax()]], "action")
        raise LogError(f"{log.place(int(bad.argmax()))} has an {unknown} Correct the log, or the task's `actions`.")
    if len(task.actions) > _MOST_ACTIONS:
        raise TaskError(f"There are {len(task.actions):,} actions, and measurements allow {_MOST_ACTIONS}. Merge some.")
    if (bounds := reward_range(task)) and (bad := (log.reward < bounds[0]) | (log.reward > bounds[1])).any():
        raise LogError(
            f"{log.place(int(bad.argmax()))} has the reward {log.reward[bad.argmax()]:g}, outside the task's range of "
            f"{bounds[0]:g} to {bounds[1]:g}. Correct the log, or widen the range."
        )
    if task.horizon is None and task.gamma == 1 and not log.terminated.any():
        raise TaskError("With gamma (γ) = 1 episodes must end, and none does. Lower gamma, or give a `horizon`.")
    shape = len(log.features), len(task.actions)
    if (task.horizon or 1) > 1:
        subject = f"The Q-values of {task.horizon:,} steps and {shape[0]:,} rows have"
        limits.DENSE_ENTRIES.check((task.horizon or 1) * shape[0] * shape[1], subject, "Give `gamma` in its place.")

    step = log.step * (task.horizon != 1)
    # If every episode that lasts until the horizon ends there, that is not the step's doing, and may hide what was.
    last = step == (task.horizon or 0) - 1
    at_horizon = last & (task.horizon != 1 and bool(log.terminated[last].all()))
    hidden = at_horizon & ((log.next_state < 0) | log.terminated[~last].any())
    return Steps(
        task=task,
        frame=log.features,
        state=log.state.astype(np.int64),
        action=action,
        reward=log.reward,
        next_state=np.where(log.terminated & ~at_horizon | hidden, log.state, log.next_state).astype(np.int64),
        ended=log.terminated & ~at_horizon,
        known=~hidden,
        episode=log.episode,
        step=step,
        propensity=np.full(len(step), np.nan) if log.propensity is None else log.propensity,
        prior=np.zeros((*shape, 1)),
    ).pruned()


def reward_range(task: Task) -> tuple[float, float] | None:
    return task.reward_range or (task.return_range if task.horizon == 1 else None)


def _logger(policy: Any, steps: Steps, log: Log) -> Floats:
    chances = probabilities(policy, steps, "logger")
    if (bad := chances[steps.stage, steps.state, steps.action] == 0).any():
        raise PolicyError(
            f"{log.place(int(bad.argmax()))} takes an action to which the logger gives probability 0 ({bad.sum():,} "
            "like it in all). Give the policy that really made the log, or leave `logger` out."
        )
    return chances


def _logger_warnings(logger: Floats | None, steps: Steps) -> list[str]:
    """Each action should be taken as often as its chances add up to, both where those are high and where low."""
    if logger is None:
        return []
    chances = logger[steps.stage, steps.state].astype(float)
    surprise = np.eye(steps.n_actions)[steps.action] - chances
    high = chances > chances.mean(axis=0)
    for part in (high, ~high):
        spread = np.sqrt((chances * (1 - chances) * part).sum(axis=0))
        if (np.abs((surprise * part).sum(axis=0)) > 4 * spread + 2).any():
            return [
                "The log's actions disagree with the logger. The estimates rely on it: correct it, or leave it out."
            ]
    return []


def _column_warnings(steps: Steps) -> list[str]:
    frame = steps.frame
    warnings = []
    if constant := [name for name in frame if frame[name].nunique(dropna=False) == 1]:
        warnings.append(f"These features never vary, so they can't inform a choice: {listing(map(repr, constant))}.")
    for name, column in zip(frame, Encoding.of(frame).columns, strict=True):
        if is_category(frame[name]):
            if (count := frame[name].nunique()) > MOST_CATEGORIES:
                warnings.append(
                    f"The feature {name!r} has {count:,} categories. Only the {MOST_CATEGORIES} commonest are told "
                    "apart, and the rest count as one. Merge them as you see fit."
                )
            continue
        amounts = frame[name][column.raised(frame[name]) < 0]
        if count := int((np.abs(amounts - amounts.clip(column.low, column.high)) > 5 * column.sd).sum()):
            warnings.append(
                f"The feature {name!r} has {plural(count, 'value')} far outside its usual range, "
                "and those count as that range's ends. If they are codes for a missing value, leave them empty."
            )
    return warnings


def shared_rows(log: Log | None, steps: Steps, other_log: Log | None, other: Steps) -> str | None:
    """How two logs can be seen to overlap: by their sources, or by copies of rows that don't otherwise recur."""
    if log is not None and other_log is not None and (how := overlap(log, other_log)):
        return how
    if set(steps.frame) != set(other.frame):
        return None
    hashes = []
    for each in (steps, other):
        numbers = {name: values_of(each.frame[name])[each.state] for name in sorted(each.frame.select_dtypes(float))}
        hashes.append(pd.util.hash_pandas_object(pd.DataFrame({**numbers, None: each.reward}), index=False))
    copies = int(hashes[0].isin(hashes[1]).sum())
    # Independent logs share rows about as often as each repeats its own.
    pairs = sum(len(each) * (len(each) - 1) for each in hashes)
    repeats = sum(int((each.value_counts() * (each.value_counts() - 1)).sum()) for each in hashes)
    expected = len(steps) * len(other) * repeats / max(pairs, 1)
    return f"{plural(copies, 'row')} of one are in the other" if copies > 5 + 3 * expected else None
