"""The reward of every outcome of every pair, net of its cost: declared or estimated from the log."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pbppl.core import checks, limits
from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.core.errors import LogError, TaskError
from pbppl.data import Log
from pbppl.data.task import Task, net_reward_range
from pbppl.tabular.problem.layout import Layout, rewards_only
from pbppl.tabular.problem.pooling import Observed, Pool
from pbppl.tabular.problem.steps import Steps


@dataclass(frozen=True, eq=False)
class Rewards:
    """Rewards in the smallest of three forms, so that no P × S array is built unasked.

    Attributes:
        by: What `values` is indexed by: "pair" (P,), "next state" (S,) or "outcome" (P, K).
        ended: (P,) the reward of the outcome "ended".
        bounds: The lowest and highest reward that is declared possible, or failing that, logged.
        unseen: For logged rewards, a mask of the `values` that no step informs.
        se, dof: For logged means by pair, the scale of their posterior, and its degrees of freedom as a Student-t.
        pool: For logged rewards, their pooled model, if they have one.
        shared: (P,) the part of `se` that is due to the pool's effects, and so common to a state or an action.
        final: Whether every step is taken to end its episode.
    """

    layout: Layout
    by: str
    values: Floats
    ended: Floats
    bounds: tuple[float, float]
    unseen: Bools | None = None
    se: Floats | None = None
    dof: Floats | None = None
    pool: Pool | None = None
    shared: Floats | None = None
    final: bool = False

    @classmethod
    def pooled(cls, pool: Pool, bounds: tuple[float, float]) -> "Rewards":
        """The posterior of each pair's mean with no prior."""
        mean, weight = pool.reference
        n = pool.observed.n
        return cls.estimated(pool, bounds, *pool.updated(mean, weight, n), weight / (weight + n))

    @classmethod
    def estimated(
        cls, pool: Pool, bounds: tuple[float, float], mean: Floats, variance: Floats, on_pool: Floats
    ) -> "Rewards":
        """From (P,) posterior moments before cost, where the share `on_pool` of each mean is the pool's."""
        mean = np.clip(mean, *pool.layout.task.reward_range or (-np.inf, np.inf)) - pool.layout.cost
        se = np.sqrt(variance)
        shared = np.minimum(on_pool * pool.effect_sd, se)
        return cls(pool.layout, "pair", mean, mean, bounds, pool.observed.n == 0, se, pool.observed.dof, pool, shared)

    @property
    def gamma(self) -> float:
        """What the rewards after this step count for."""
        return 0.0 if self.final else self.layout.gamma

    @property
    def unpooled(self) -> "Rewards":
        """These rewards with each pair's own logged mean and its standard error."""
        if self.pool is None or self.by != "pair":
            return self
        observed = self.pool.observed
        se = np.sqrt(observed.variance / np.maximum(observed.n, 1))
        mean = observed.mean - self.layout.cost
        return Rewards(self.layout, "pair", mean, mean, self.bounds, self.unseen, se, observed.dof)

    @property
    def gross(self) -> Floats:
        """(P,) mean rewards by pair, before their cost."""
        return self.values + self.layout.cost

    @property
    def logged(self) -> bool:
        """Whether the rewards are estimates."""
        return self.unseen is not None

    @property
    def noisy(self) -> bool:
        """Whether a pair's reward is learned from its own steps. If not, it follows from the outcome."""
        return self.logged and self.by == "pair"

    def at(self, pair: Ints, slot: Ints, values: Floats | None = None) -> Floats:
        """The reward of each (pair, slot). `values` may hold (n, ...) draws, with `slot` then (n, E)."""
        values = self.values if values is None else values
        if self.by == "pair":
            return values[..., pair]
        ended = slot == self.layout.width
        slot = np.where(ended, 0, slot)
        if self.by == "outcome":
            paid = self.values[pair, slot]
        else:
            paid = np.take_along_axis(values, self.layout.next_state(pair, slot), axis=-1)
        return np.where(ended, self.ended[pair], paid)

    def worth(self, pair: Ints, slot: Ints, V: Floats) -> Floats:
        """The worth r + γV of each (pair, slot), given the (S,) values V. Nothing follows an ending."""
        return self.at(pair, slot) + self.gamma * np.append(V, 0)[self.layout.next_state(pair, slot)]

    @cached_property
    def uniform_mean(self) -> Floats:
        """Each pair's mean reward when the next state is uniform. It is only for a layout without successors."""
        if self.by == "next state":
            return np.full(self.layout.n_pairs, self.values.mean())
        return self.values if self.by == "pair" else self.values.mean(axis=1)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Draw `values` n times from their posterior. Unless pooled, one never logged is uniform within `bounds`."""
        draws = np.broadcast_to(self.values, (n, *self.values.shape))
        if self.se is not None and self.dof is not None:
            se = self.se
            cost = self.layout.cost
            if self.pool is not None and self.shared is not None:
                draws = draws + self.shared * self.pool.effect_errors(n, rng)
                se = np.sqrt(se**2 - self.shared**2)
                if self.pool.observed.ends:
                    return _beta(draws + cost, se, self.pool.observed.ends, rng) - cost
            draws = draws + se * rng.standard_t(self.dof, size=draws.shape)
            draws = np.clip(draws, *(end - cost for end in self.layout.task.reward_range or (-np.inf, np.inf)))
        if self.unseen is not None and self.shared is None:
            draws = np.where(self.unseen, rng.uniform(*self.bounds, size=draws.shape), draws)
        return draws


def _beta(mean: Floats, sd: Floats, ends: tuple[float, float], rng: np.random.Generator) -> Floats:
    """Draws between two ends, with about these moments."""
    span = ends[1] - ends[0]
    rate = np.clip((mean - ends[0]) / span, 1e-12, 1 - 1e-12)
    weight = np.maximum(rate * (1 - rate) / np.maximum(sd / span, 1e-12) ** 2 - 1, 1)
    return ends[0] + span * rng.beta(weight * rate, weight * (1 - rate))


def value_range(task: Task, rewards: tuple[float, float] | None, ends: bool) -> tuple[float, float] | None:
    """Bounds on the return from any state, given bounds on one reward and whether episodes can end."""
    if task.return_range is not None or rewards is None or (task.gamma == 1 and task.horizon is None):
        return task.return_range
    if task.horizon is None:
        low, high = (reward / (1 - task.gamma) for reward in rewards)
    else:  # From the last step only one reward is left.
        steps = float(np.sum(task.gamma ** np.arange(task.horizon)))
        low = min(rewards[0], rewards[0] * steps)
        high = max(rewards[1], rewards[1] * steps)
    return (min(low, 0.0), max(high, 0.0)) if ends else (low, high)


def declared_rewards(layout: Layout) -> Rewards:
    """The task's own rewards."""
    task = layout.task
    assert task.reward is not None
    core = checks.unbroadcast(task.reward)
    if core.ndim == 3 and core.shape[2] == 1:  # A broadcast reward is never spread out.
        values = task.reward[layout.state, layout.action, 0]
    elif core.ndim == 3 and core.shape[:2] == (1, 1) and layout.successors is None and not task.cost:
        values = core[0]
    else:
        if core.ndim == 3:
            layout.check_entries("reward")
        values = task.reward[layout.state, layout.action]
    if values.ndim == 2 and layout.successors is not None:  # Padding takes a reward that the pair really has.
        real = values[np.arange(layout.n_pairs), (layout.successors >= 0).argmax(axis=1)]
        values = np.where(layout.successors >= 0, values, real[:, None])
    bounds = task.reward_range or (float(values.min()), float(values.max()))
    if (bad := (values < bounds[0]) | (values > bounds[1])).any():
        index = checks.first(bad)
        raise TaskError(
            f"reward is {values[index]:g} for {layout.place(index)}, outside reward_range {bounds}. "
            "Widen the range, or correct the reward."
        )
    if task.cost:
        values = (values.T - layout.cost).T
        bounds = (task.reward_range and net_reward_range(task)) or (float(values.min()), float(values.max()))
    if values.ndim == 2 and (values == values[:, :1]).all():
        values = values[:, 0]
    if values.ndim == 1:
        values = np.broadcast_to(values, layout.n_pairs).copy()
        return Rewards(layout, "pair", values, values, bounds)
    if layout.successors is None and (values == values[0]).all():
        return Rewards(layout, "next state", values[0].copy(), np.zeros(layout.n_pairs), bounds)
    return Rewards(layout, "outcome", values, np.zeros(layout.n_pairs), bounds)


def resolve_rewards(layout: Layout, log: Log, steps: Steps) -> Rewards:
    """The task's rewards if it has any, and else the log's."""
    if layout.task.reward is not None:
        rewards = declared_rewards(layout)
        limits.check_rewards(rewards.values)
        if rewards.by == "pair":
            return rewards
        _refuse_hidden_differences(rewards)
        return replace(rewards, ended=_declared_endings(rewards, log, steps))
    if steps.reward is None:
        raise TaskError(
            "There are no rewards: the task has no `reward`, and the log has no reward column. "
            "Give the task `reward`, or name the column with columns={'reward': ...} or --column reward=NAME."
        )
    limits.check_rewards(steps.reward)
    low, high = steps.before_cost(layout).extremes
    bounds = layout.task.reward_range or (-np.inf, np.inf)
    for extreme, bad in ((low, low < bounds[0]), (high, high > bounds[1])):
        if bad.any():
            raise LogError(
                f"{log.place(int(steps.record[bad.argmax()]))} has reward {extreme[bad.argmax()]:g}, outside "
                f"the task's reward_range {bounds}. Widen the range, or correct the log."
            )
    low, high = steps.extremes
    bounds = (layout.task.reward_range and net_reward_range(layout.task)) or (float(low.min()), float(high.max()))
    pool = Pool(layout, Observed.of(layout, steps))
    known = _by_next_state(layout, steps, steps.reward, bounds)
    return replace(known, pool=pool) if known else Rewards.pooled(pool, bounds)


def _refuse_hidden_differences(rewards: Rewards) -> None:
    layout = rewards.layout
    if layout.successors is None:
        return
    first = layout.merged(layout.group[:, None], np.arange(layout.width))
    if (bad := rewards.values != np.take_along_axis(rewards.values, first, axis=1)).any():
        raise TaskError(
            f"{layout.place(checks.first(bad))} repeats a successor with a different reward, and a log can't "
            "tell the two apart. List the state once, with its mean reward."
        )


def _declared_endings(rewards: Rewards, log: Log, steps: Steps) -> Floats:
    """A pair's "ended" pays the mean declared reward of the slots that its group's ended steps entered."""
    layout = rewards.layout
    pair = steps.pair[steps.ended]
    slot = steps.slot[steps.ended]
    if (slot < 0).any():
        raise LogError(
            f"{log.place(int(steps.record[steps.ended][slot.argmin()]))} ends its episode without a next state, "
            "but the task's reward depends on the next state. Log that state, or give `reward` shape (S, A)."
        )
    entered = csr_array((np.ones(len(pair)), (layout.group[pair], slot)), shape=(layout.n_groups, layout.width))
    entered = entered[layout.group].tocoo()
    total = sum_by(entered.row, entered.data * rewards.at(entered.row, entered.col), layout.n_pairs)
    return total / np.maximum(entered.sum(axis=1), 1)


def _by_next_state(layout: Layout, steps: Steps, reward: Floats, bounds: tuple[float, float]) -> Rewards | None:
    """Rewards that are a function of the outcome, if the log shows them to be. "Ended" is one more outcome."""
    if rewards_only(layout.task) or ((steps.slot < 0) & ~steps.ended).any():
        return None
    S = len(layout.states)
    entered = np.where(steps.ended, S, layout.next_state(steps.pair, np.maximum(steps.slot, 0)))
    values = np.full(S + 1, bounds[0])
    values[entered] = reward
    if (values[entered] != reward).any() or not np.array_equal(*steps.extremes):
        return None
    seen = np.bincount(entered, minlength=S + 1) > 0
    source = np.zeros(S + 1, dtype=int)
    source[entered] = steps.pair
    # With no state entered from two pairs, any rewards at all would pass for such a function.
    if (source[entered] == steps.pair).all():
        return None
    return Rewards(layout, "next state", values[:S], np.full(layout.n_pairs, values[S]), bounds, ~seen[:S])
