"""What a log's endings mean for a task: a single step, a horizon that was reached, or a terminal state."""

from dataclasses import replace

import numpy as np

from pbppl.core.labels import Labels
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.tabular.problem.infer import align


def as_task_sees(log: Log, task: Task) -> Log:
    """The log that is fitted to a task. With one step, the next state matters only if the reward depends on it."""
    if task.horizon == 1 and np.ndim(task.reward) < 3:  # type: ignore[arg-type]
        return log.decisions()
    return _into_terminal_state(_without_horizon_endings(log, task), task)


def _without_horizon_endings(log: Log, task: Task) -> Log:
    """If every episode that lasts until the horizon is marked as ending there, that ending is not the step's doing.

    Steps share their counts, so it would pass for a chance of ending at any step. Such a step keeps its next state
    if no other ends and `terminal` is declared. If not, it could hide a real ending, and only its reward is used.
    """
    horizon = task.horizon
    log = log.until(None if horizon == 1 else horizon)
    if horizon is None or horizon == 1 or log.episode is None:
        return log
    step = log.step
    last = step == horizon - 1
    if not log.terminated[last].all():
        return log
    # A state that occurs at no earlier step may count as an ending, since nothing can follow it.
    last &= np.isin(log.state, log.state[step < horizon - 1])
    hidden = last & (task.terminal is None or log.terminated[~last].any())
    return replace(log, terminated=log.terminated & ~last, next_state=np.where(hidden, -1, log.next_state))


def _into_terminal_state(log: Log, task: Task) -> Log:
    """Endings with no next state enter the task's one terminal state, unless the log shows entries into it."""
    unrecorded = log.terminated & (log.next_state < 0)
    if len(task.terminal or ()) != 1 or not unrecorded.any():
        return log
    assert task.terminal is not None
    if log.states.find(task.terminal[0]) >= 0:
        return log
    if task.successors is not None:
        if task.states is None:
            return log
        state, action, _ = align(log, task.states, task.actions or log.actions)
        successors = task.successors[state[unrecorded], action[unrecorded]]
        if not (successors == task.states.find(task.terminal[0])).any(axis=1).all():
            return log
    states = Labels((*log.states, task.terminal[0]))
    return replace(log, states=states, next_state=np.where(unrecorded, len(log.states), log.next_state))
