"""What a guarantee may rely on: only what the task declares, never what a log happened to show."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import Labels
from pbppl.data import Log
from pbppl.data.task import Task, net_reward_range
from pbppl.study.space import NoGuarantee
from pbppl.tabular.planning import Adversary
from pbppl.tabular.problem import Layout, Rewards
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.rewards import declared_rewards


@dataclass(frozen=True, eq=False)
class DeclaredTask:
    """A task as declared, on known labels.

    Attributes:
        rewards: The declared rewards; or if they are logged, the lowest possible one in every pair.
            "Ended" pays the least that its pair can.
        reward_range: Bounds on one reward.
        ranges: (H, 2) bounds on the return from any state at each step; with no horizon, H is 1.
        closed: Whether the task lists its states, and whether its actions. If not, others may exist.
        may_end: Whether any step may end its episode. A log of counts rules that out, and so does a
            declared `terminal` that the log agrees with.
        start: (S,), or `None` if it is whatever the episodes start from.
        sign: −1 if the rewards are negated, to bound a value from above.
    """

    layout: Layout
    rewards: Rewards
    reward_range: tuple[float, float]
    ranges: Floats
    closed: tuple[bool, bool]
    may_end: bool
    start: Floats | None
    sign: int = 1

    @classmethod
    def of(cls, declared: Task, resolved: Task, log: Log, sign: int = 1) -> "DeclaredTask":
        """`resolved` supplies the labels, and the start of a log of counts."""
        layout = _declared_layout(declared, resolved)
        if declared.horizon == 1 and declared.start is None and log.episode is not None and log.n_episodes < len(log):
            raise NoGuarantee(
                "The decisions of one episode are not independent draws of the state. Declare the task's `start`, "
                "or read the log without `episode` if they are."
            )
        entered = log.next_state_in(layout.states)[log.terminated]
        ends_elsewhere = bool((~np.append(layout.terminal, False)[entered]).any())
        may_end = log.count is None and (declared.terminal is None or ends_elsewhere)
        may_end &= not rewards_only(declared)
        if declared.reward is not None:
            rewards = declared_rewards(layout)
            values = sign * rewards.values
            reward_range = float(values.min()), float(values.max())
            least = {
                "pair": values,
                "next state": np.full(layout.n_pairs, values.min()),
                "outcome": values.min(axis=-1),
            }
            rewards = replace(rewards, values=values, ended=least[rewards.by])
        else:
            reward_range = _signed(_logged_reward_range(declared), sign)
            lowest = np.full(layout.n_pairs, reward_range[0])
            rewards = Rewards(layout, "pair", lowest, lowest, reward_range)
        ranges = _step_ranges if layout.horizon else _endless_range
        return cls(
            layout=layout,
            rewards=rewards,
            reward_range=reward_range,
            ranges=ranges(rewards, reward_range, may_end or bool(layout.terminal.any()), sign),
            closed=(declared.shape[0] is not None, declared.shape[1] is not None),
            may_end=may_end,
            start=None if declared.start is None and log.count is None else resolved.start,
            sign=sign,
        )

    @property
    def gamma(self) -> float:
        return self.layout.gamma

    @property
    def known_rewards(self) -> bool:
        return self.layout.task.reward is not None

    @property
    def return_range(self) -> tuple[float, float]:
        """Bounds on the return from the first step."""
        return float(self.ranges[0, 0]), float(self.ranges[0, 1])

    @property
    def low(self) -> float:
        return self.return_range[0]

    @property
    def width(self) -> float:
        """The scale of the values: their range, or where that is infinite, the largest reward."""
        width = self.return_range[1] - self.low
        return (width if np.isfinite(width) else self.reward_range[1]) or 1.0

    @cached_property
    def _adversary(self) -> Adversary:
        P = self.layout.n_pairs
        return Adversary(np.arange(P), np.ones(P), np.full(P, self.may_end), self.rewards)

    def least(self, V: Floats, step: int = 0) -> tuple[Floats, Ints]:
        """(P,) the least possible r + γV, and the state that gives it, or −1 if it does not depend on V."""
        low = self.ranges[step, 0]
        later = np.append(self.ranges[:, 0], 0)[step + 1] if self.layout.horizon else low
        slot = self._adversary.worst(V)
        least = self._adversary.worth(slot, V)
        state = self.layout.next_state(np.arange(len(slot)), slot)
        if not self.closed[0]:
            unseen = self.reward_range[0] + self.gamma * later
            state = np.where(unseen < least, -1, state)
            least = np.minimum(least, unseen)
        return np.maximum(least, low), np.where(least < low, -1, state)


def _declared_layout(declared: Task, resolved: Task) -> Layout:
    """A state that only looked terminal in the log is live here. Pairs pool only if the rewards are known."""
    assert resolved.states is not None
    assert resolved.actions is not None
    allowed = np.ones((len(resolved.states), len(resolved.actions)), dtype=bool)
    if declared.allowed is not None:
        allowed &= declared.allowed
    if declared.successors is not None:
        allowed &= declared.successors.max(axis=2) >= 0
    if declared.tied is not None:
        allowed &= declared.tied >= 0
    terminal = Labels.ordered(declared.terminal or (), resolved.states.take(np.flatnonzero(allowed.sum(axis=1) == 0)))
    tied = None if declared.reward is None else declared.tied
    return Layout.of(replace(resolved, terminal=terminal, allowed=allowed, tied=tied))


def _signed(bounds: tuple[float, float], sign: int) -> tuple[float, float]:
    return bounds if sign > 0 else (-bounds[1], -bounds[0])


def _logged_reward_range(task: Task) -> tuple[float, float]:
    if (declared := net_reward_range(task)) is not None:
        return declared
    if task.return_range is None:
        raise NoGuarantee(
            "A rare reward may be far worse than any logged. Declare the task's `reward_range`, or its `reward`."
        )
    # A reward is one return, less γ times the next if there is one.
    low, high = _with_zero(task.return_range) if task.horizon else task.return_range
    return low - task.gamma * max(high, 0), high - task.gamma * min(low, 0)


def _endless_range(rewards: Rewards, reward_range: tuple[float, float], ends: bool, sign: int) -> Floats:
    task = rewards.layout.task
    if task.return_range is not None:
        return np.array([_signed(task.return_range, sign)], dtype=float)
    reward = np.array([_with_zero(reward_range) if ends else reward_range], dtype=float)
    if rewards.layout.gamma < 1:
        return reward / (1 - rewards.layout.gamma)
    if _paid_only_at_the_end(rewards):
        return reward
    if reward[0, 0] < 0:
        raise NoGuarantee("With gamma (γ) = 1, losses can add up without limit. Declare the task's `return_range`.")
    return np.array([[0, np.inf]])


def _step_ranges(rewards: Rewards, reward_range: tuple[float, float], ends: bool, sign: int) -> Floats:
    """What the steps that are left can pay, within a declared `return_range`. After step 0 that also allows for 0."""
    task = rewards.layout.task
    assert task.horizon is not None
    left = np.cumsum(task.gamma ** np.arange(task.horizon))[::-1]
    if _paid_only_at_the_end(rewards):
        left = np.ones(task.horizon)
    ranges = np.outer(left, _with_zero(reward_range) if ends else reward_range)
    if task.return_range is not None:
        declared = _signed(task.return_range, sign)
        ranges[0] = np.clip(ranges[0], *declared)
        ranges[1:] = np.clip(ranges[1:], *_with_zero(declared))
    return ranges


def _with_zero(bounds: tuple[float, float]) -> tuple[float, float]:
    return min(bounds[0], 0), max(bounds[1], 0)


def _paid_only_at_the_end(rewards: Rewards) -> bool:
    layout = rewards.layout
    if layout.task.reward is None:
        return False
    goes_on = ~layout.terminal if layout.successors is None else ~np.append(layout.terminal, True)[layout.successors]
    if rewards.by == "next state":
        return not rewards.values[~layout.terminal].any()
    return not (rewards.values.reshape(layout.n_pairs, -1) * goes_on).any()
