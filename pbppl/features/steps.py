"""A log of measurements as the arrays that learning works on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pbppl.core import limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError, TaskError
from pbppl.data import Log
from pbppl.data.task import Task, for_each_action, net_reward_range
from pbppl.features.flags import Flags, with_flag_columns

_MOST_ACTIONS = 100
_MOST_SHOWN = 5000
TASK_FIELDS = ("gamma", "horizon", "actions", "reward_range", "return_range", "cost")
PER_STEP = ("state", "action", "gross", "next_state", "ended", "known", "episode", "step")
_PER_OBSERVATION = ("prior", "usual", "penalty")


@dataclass(frozen=True, eq=False)
class FeatureSteps:
    """N steps among O observations, in time order, for a task whose actions are filled in.

    Attributes:
        frame: One row for each observation.
        state, next_state: (N,) rows of `frame`. A step that has no next state has its own in that place.
        gross: (N,) the reward before its cost.
        known: (N,) whether the step's outcome is known. At a horizon, only its reward may be.
        episode: (N,) numbers that need not be consecutive.
        step: (N,) how many of its episode's decisions came before. At 0, the state is a draw from the start.
        prior: (O, A, 1 + J) a prior's Q-values before the action's cost, or zeros. Mostly J is 0: see `Trust`.
        cost: (A,) what is taken off each action's reward.
        sign: −1 if the rewards are the negative of a logged loss.
        flags: The columns of `frame` that say what is eligible.
        usual, penalty: (O, A) once the learner has read the logger's habits, as `Habits.at` gives them.
    """

    task: Task
    frame: pd.DataFrame
    state: Ints
    action: Ints
    gross: Floats
    next_state: Ints
    ended: Bools
    known: Bools
    episode: Ints
    step: Ints
    prior: Floats
    cost: Floats
    sign: int
    flags: Flags
    usual: Floats | None = None
    penalty: Floats | None = None

    def __len__(self) -> int:
        return len(self.state)

    @property
    def n_actions(self) -> int:
        return self.prior.shape[1]

    @cached_property
    def reward(self) -> Floats:
        """(N,) net of cost."""
        return self.gross - self.cost[self.action]

    @property
    def as_logged(self) -> Floats:
        """(N,) the column of rewards or of losses."""
        return self.sign * self.gross + 0

    def net(self, as_logged: Floats, action: Ints) -> Floats:
        """The rewards of some actions, from what that column would hold."""
        return self.sign * as_logged - self.cost[action]

    @cached_property
    def eligible(self) -> Bools:
        """(O, A)."""
        return self.flags.eligible(self.frame, self.n_actions)

    def without_flags(self) -> "FeatureSteps":
        """As a prior sees them, with only the columns that were named as features."""
        return replace(self, frame=self.frame.drop(columns=list(self.flags.added)), flags=Flags())

    @property
    def stages(self) -> int:
        """T, how many rules a policy has: one for each step of a horizon, or else one."""
        return self.task.horizon or 1

    @cached_property
    def stage(self) -> Ints:
        """(N,) which of those rules would have decided each step."""
        return self.step % self.stages

    def usable(self, stage: int) -> Bools:
        """(N,) the steps that tell of a stage. The last needs only rewards."""
        return self.known | (stage == self.stages - 1)

    @cached_property
    def shown(self) -> Ints:
        """The steps whose likelihoods results show. Every prior gets the same, so that they can be compared."""
        return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(self.usable(0)))[:_MOST_SHOWN])

    @cached_property
    def onward(self) -> Floats:
        """(N,) how much the next state's value counts."""
        return self.task.gamma * ~self.ended

    @cached_property
    def lifetime(self) -> float:
        """How many rewards a value may add up. With γ = 1, several times as many as the log's episodes last."""
        task = self.task
        if task.horizon is not None:
            return float((task.gamma ** np.arange(task.horizon)).sum())
        if task.gamma < 1:
            return 1 / (1 - task.gamma)
        return 5.0 * max(len(self) / max(int(self.ended.sum()), 1), np.bincount(self.episode).max())

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """What the logged rewards could add up to, within what the task declares."""
        low = float(self.reward.min())
        high = float(self.reward.max())
        if self.task.horizon == 1:
            return low, high
        going = self.reward[~self.ended] if not self.ended.all() else np.zeros(1)
        ends = [going.min() * self.lifetime, going.max() * self.lifetime]
        if self.ended.any() or self.task.horizon:
            ends = [min(ends[0], 0) + min(low, 0), max(ends[1], 0) + max(high, 0)]
        low, high = np.clip(ends, *self.task.return_range or (-np.inf, np.inf)).tolist()
        return low, high

    def take(self, which: Ints | Bools) -> "FeatureSteps":
        """Some of the steps, among the same observations."""
        return replace(self, **{name: getattr(self, name)[which] for name in PER_STEP})

    def fitted(self, count: int, copies: Ints | None) -> "FeatureSteps":
        """The first steps, each as many times as it has `copies`."""
        if count == len(self) and copies is None:
            return self
        return self.take(np.repeat(np.arange(count), 1 if copies is None else copies)).pruned()

    def pruned(self) -> "FeatureSteps":
        """Without the observations that no step uses."""
        used, position = np.unique(np.stack([self.state, self.next_state]), return_inverse=True)
        state, next_state = position.reshape(2, -1)
        frame = self.frame.iloc[used].reset_index(drop=True)
        arrays = {name: each[used] for name in _PER_OBSERVATION if (each := getattr(self, name)) is not None}
        return replace(self, frame=frame, state=state, next_state=next_state, **arrays)

    def sample(self, most: int, rng: np.random.Generator) -> "FeatureSteps":
        return self if len(self) <= most else self.take(np.sort(rng.choice(len(self), most, replace=False))).pruned()


def as_task_sees(log: Log, task: Task) -> Log:
    """The log that is fitted to a task. With one step, each row is a decision by itself."""
    return with_flag_columns(log.decisions() if task.horizon == 1 else log.until(task.horizon))


def steps_of(log: Log, task: Task) -> FeatureSteps:
    """The steps of a log as the task sees it. The task must list its actions."""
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
    cost = for_each_action(task.cost, task.actions)
    reward = log.reward if task.reward_range else log.reward - cost[action]
    bounds = task.reward_range or net_reward_range(task)
    if bounds and (bad := (reward < bounds[0]) | (reward > bounds[1])).any():
        raise LogError(
            f"{log.place(int(bad.argmax()))} has the reward {reward[bad.argmax()]:g}, outside the task's range of "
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
    return FeatureSteps(
        task=task,
        frame=log.features,
        state=log.state.astype(np.int64),
        action=action,
        gross=log.reward,
        next_state=np.where(log.terminated & ~at_horizon | hidden, log.state, log.next_state).astype(np.int64),
        ended=log.terminated & ~at_horizon,
        known=~hidden,
        episode=log.episode,
        step=step,
        prior=np.zeros((*shape, 1)),
        cost=cost,
        sign=log.sign,
        flags=Flags.of(log, task.actions),
    ).pruned()
