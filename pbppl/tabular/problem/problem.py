"""`resolve`: everything that a task and a log say together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Bools, Floats, sum_by
from pbppl.core.errors import LogError, TaskError
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.tabular.problem import infer
from pbppl.tabular.problem.layout import Layout
from pbppl.tabular.problem.rewards import Rewards, resolve_rewards, value_range
from pbppl.tabular.problem.steps import Steps

_REDUCED = (
    "The log was reduced to counts, and has lost its order. That leaves the Bellman guarantee, for declared `states`. "
    "The tighter replay guarantee, `holdout` and the checks for drift and memory need a single file or a pandas frame."
)
_ONE_RUN = (
    "The log names no episode, time or next state, so its rows were read as one long run, each leading to the next. "
    "If each row is a decision by itself, use Task(horizon=1) or --horizon 1. If not, name a `time` or an `episode`."
)
_UNIFORM = " It has lost its episodes' first states too, so values are for a uniform start. Declare `start`."


@dataclass(frozen=True, eq=False)
class Problem:
    """A resolved task and the log's sufficient statistics.

    Attributes:
        counts: (G, K + 1) outcomes of each group. The last column counts "ended".
        visits: (P,) steps logged in each pair itself, before tied pairs are pooled.
        start_source: Where the start distribution came from, in words.
        unpooled: How many steps add no counts, since their tied pair lists a successor twice.
        fixed_sizes: Whether each pair's sample size was fixed in advance.
        warnings: What was assumed or left out, each with its mend.
    """

    layout: Layout
    counts: csr_array
    visits: Floats
    rewards: Rewards
    start_source: str
    unpooled: int
    fixed_sizes: bool
    warnings: tuple[str, ...]

    @property
    def task(self) -> Task:
        return self.layout.task

    @cached_property
    def pooled_visits(self) -> Floats:
        """The number of steps that inform each pair, which is its group's."""
        return self.counts.sum(axis=1)[self.layout.group]

    @cached_property
    def can_end(self) -> Bools:
        """A mask of the groups that have the outcome "ended"."""
        return self.counts[:, [self.layout.width]].toarray()[:, 0] > 0

    @property
    def ends(self) -> bool:
        """Whether an episode can end."""
        return bool(self.layout.terminal.any() or self.can_end.any())

    @property
    def value_range(self) -> tuple[float, float] | None:
        """Bounds on any state's value; `None` at γ = 1 without a horizon or `return_range`."""
        return value_range(self.task, self.rewards.bounds, self.ends)

    @property
    def declared_value_range(self) -> tuple[float, float] | None:
        """`value_range`, unless that rests on the range of rewards that happened to be logged."""
        return self.task.return_range if self.rewards.logged and self.task.reward_range is None else self.value_range

    def of_steps(self, log: Log, steps: Steps) -> "Problem":
        """The problem that other steps make, such as some folds' of the same log, on this task."""
        layout = self.layout
        visits = sum_by(steps.pair, steps.weight, layout.n_pairs)
        return replace(self, counts=steps.counts(layout), visits=visits, rewards=resolve_rewards(layout, log, steps))

    def judged_by_log(self) -> "Problem":
        """The problem if no prior speaks of what follows a step.

        Where rewards are logged and every step ended its episode, the next is taken to end too. The reference's even
        pseudo-count would otherwise reward a pair for having been tried little.
        """
        seen = self.counts.tocoo()
        entered = self.layout.next_state(self.layout.leader[seen.row], seen.col)
        if self.rewards.pool is None or not np.append(self.layout.terminal, True)[entered].all() or not seen.nnz:
            return self
        return replace(self, rewards=replace(Rewards.pooled(self.rewards.pool, self.rewards.bounds), final=True))


def resolve(task: Task, log: Log, *, shape: tuple[int, ...] = (), others: Sequence[Log] = ()) -> Problem:
    """Complete a task from a log, and count the log's outcomes.

    Priors may help to complete it, by the (S, A) `shape` of their arrays or by the `others`, their logs.
    """
    if not len(log):
        raise LogError(
            f"The log is empty: no row of {log.origins[0].name} is followed by another of its episode. "
            "Check `episode` and `time`, name the column of `next_state`, or add the log of the times before or "
            "after it, with +. If each row is a decision by itself, use horizon=1."
        )
    logs = [log, *others]
    warnings = list(dict.fromkeys(warning for each in logs for warning in each.warnings))
    if task.shape[0] is None and not shape:
        warnings += infer.doubtful_states(log)
    if log.assumed_one_run and task.horizon != 1:
        warnings.append(_ONE_RUN)
    if log.reduced:
        warnings.append(_REDUCED + _UNIFORM if task.start is None and task.horizon != 1 else _REDUCED)
    task, assumed = infer.with_labels(task, logs, shape)
    assert task.states is not None
    assert task.actions is not None
    if task.terminal is None:
        task = replace(task, terminal=infer.terminal_states(logs, task.states, task.actions))
    if isinstance(task.allowed, str):
        task = replace(task, allowed=infer.logged_pairs(log, task))
    layout = Layout.of_log(task, log)
    start_source = "declared"
    if task.start is None:
        start, start_source = infer.start_distribution(log, layout)
        layout = replace(layout, task=replace(layout.task, start=start))
    steps = Steps.of(log, layout)
    if task.gamma == 1 and task.horizon is None and not (layout.terminal.any() or steps.ended.any()):
        raise TaskError(
            "gamma (γ) is 1, but no episode ever ends: there is no terminal state and no terminated step. "
            "Declare `terminal`, log `terminated`, give a `horizon`, or use a gamma below 1."
        )
    return Problem(
        layout=layout,
        counts=steps.counts(layout),
        visits=sum_by(steps.pair, steps.weight, layout.n_pairs),
        rewards=resolve_rewards(layout, log, steps),
        start_source=start_source,
        unpooled=int(steps.weight[layout.ambiguous[steps.pair]].sum()),
        fixed_sizes=log.fixed_sizes,
        warnings=(*warnings, *assumed, *steps.warnings),
    )
