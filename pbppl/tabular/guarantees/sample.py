"""A log as stacks of outcomes: the k-th visit to a pair has an outcome that is independent of all before it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.core.arrays import Floats, Ints, run_bounds, run_ids, sum_by, take_runs
from pbppl.data import Log
from pbppl.study.space import NoGuarantee
from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.problem.infer import align
from pbppl.tabular.problem.steps import Steps

#: Counts are replayed only up to this many transitions. Beyond it the Bellman guarantee is tight anyway.
_MOST_REPLAYED = 20_000_000


class Entries(NamedTuple):
    """The distinct outcomes of some pairs: whose each is, its reward, its next state or −1, and how often it came."""

    owner: Ints
    reward: Floats
    state: Ints
    times: Floats


@dataclass(frozen=True, eq=False)
class Sample:
    """N steps in time order. Each group of tied pairs has one stack.

    Attributes:
        code: The outcome: 2 · slot + 1 if the step ended in a live state, and else 2 · slot.
        reward: Signed logged rewards; `None` if the task declares them.
        firsts: The states that episodes started in.
        ordered: False for counts, whose steps have yet to be put in a random order.
        replayable: False for a log that was reduced to counts. The heights of its stacks depend on their outcomes,
            so a shuffle would not pass for the order that was lost. Its `reward` is the worst of each record's.
    """

    declared: DeclaredTask
    stack: Ints
    code: Ints
    reward: Floats | None
    weight: Ints
    firsts: Ints
    ordered: bool
    replayable: bool = True

    @classmethod
    def of(cls, declared: DeclaredTask, log: Log, earlier: Log | None = None) -> "Sample":
        """An episode that began in the `earlier` part of the same log does not start again in this one."""
        layout = declared.layout
        steps = Steps.of(log, layout, may_be_empty=True)
        told = steps.counted
        slot = np.maximum(steps.slot, 0)
        if declared.rewards.by == "pair":  # Where an ended step led then changes nothing.
            slot = np.where(steps.ended, 0, slot)
        firsts: Ints = np.zeros(0, dtype=int)
        if log.episode is not None:
            episodes, records = np.unique(log.episode, return_index=True)
            fresh = ~np.isin(episodes, [] if earlier is None or earlier.episode is None else earlier.episode)
            firsts = align(log, layout.states, layout.actions)[0][np.sort(records[fresh])]
        reward = None
        if not (declared.known_rewards or steps.reward is None):
            reward, best = (declared.sign * extreme[told] for extreme in steps.extremes[:: declared.sign])
            if (outside := (reward < declared.reward_range[0]) | (best > declared.reward_range[1])).any():
                worst = reward if reward[outside.argmax()] < declared.reward_range[0] else best
                raise NoGuarantee(
                    f"The logged reward {declared.sign * worst[outside.argmax()]:g} can't be within the task's "
                    "`return_range`. Widen it."
                )
        stack = layout.group[steps.pair[told]]
        code = (2 * slot.astype(np.int64) + steps.ended)[told]
        return cls(declared, stack, code, reward, steps.weight[told], firsts, not log.fixed_sizes, not log.reduced)

    def take(self, steps: Ints) -> "Sample":
        reward = None if self.reward is None else self.reward[steps]
        return replace(self, stack=self.stack[steps], code=self.code[steps], reward=reward, weight=self.weight[steps])

    def in_order(self, rng: np.random.Generator) -> "Sample":
        """One step for each transition. Counts are shuffled if their totals were fixed, and else give no steps."""
        if not self.replayable:
            return self.take(np.zeros(0, dtype=int))
        if self.ordered:
            return self
        steps = self.take(rng.permutation(np.repeat(np.arange(len(self.stack)), self.weight)))
        return replace(steps, weight=np.ones(len(steps.stack), dtype=int), ordered=True)

    @cached_property
    def heights(self) -> Floats:
        """(G,) the size of each stack."""
        return sum_by(self.stack, self.weight, self.declared.layout.n_groups)

    @property
    def fits_replay(self) -> bool:
        return self.ordered or bool(self.heights.sum() <= _MOST_REPLAYED)

    @cached_property
    def start(self) -> Floats:
        """(S,) the declared start, or else the frequencies of the first states."""
        if self.declared.start is not None:
            return self.declared.start
        return np.bincount(self.firsts, minlength=len(self.declared.layout.states)) / max(len(self.firsts), 1)

    @cached_property
    def distinct(self) -> "Sample":
        """Each stack's distinct outcomes with their counts, sorted by stack."""
        key = self.stack.astype(np.int64) * 2 * self.declared.layout.width + self.code
        if self.reward is not None:
            levels, level = np.unique(self.reward, return_inverse=True)
            key = np.unique(key, return_inverse=True)[1] * len(levels) + level
        _, first, which = np.unique(key, return_index=True, return_inverse=True)
        return replace(self.take(first), weight=sum_by(which, self.weight, len(first)).astype(np.int64), ordered=False)

    def outcomes(self, pairs: Ints, steps: Ints) -> tuple[Floats, Ints]:
        """The reward and next state that each pair would have with each step's outcome; −1 if the episode is over."""
        layout = self.declared.layout
        (slot, ended) = np.divmod(self.code[steps], 2)
        state = layout.next_state(pairs, slot)
        reward = self.declared.rewards.at(pairs, slot) if self.reward is None else self.reward[steps]
        return reward, np.where((ended == 1) | layout.terminal[state], -1, state)

    def entries(self, pairs: Ints) -> Entries:
        """The distinct outcomes of each of these pairs."""
        distinct = self.distinct
        layout = self.declared.layout
        steps, bounds = take_runs(run_bounds(distinct.stack, layout.n_groups), layout.group[pairs])
        owner = run_ids(bounds)
        return Entries(owner, *distinct.outcomes(pairs[owner], steps), distinct.weight[steps].astype(float))
