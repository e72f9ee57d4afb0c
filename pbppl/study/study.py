"""`Study`: a log made ready for fitting. It is put in order, grouped into independent parts, and cut for a holdout."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import LogError, TaskError
from pbppl.core.labels import listing, plural
from pbppl.data import Log
from pbppl.data.long_log import LongLog
from pbppl.data.task import Task
from pbppl.study.clusters import Clusters
from pbppl.study.options import Options
from pbppl.study.order import Cut, Ordering


@dataclass(frozen=True, eq=False)
class Study:
    """All that is known before a prior is fitted, whatever the state space.

    Attributes:
        declared, source: The task and the log as the user gave them. A loaded fit has no source.
        ordering: The log as the task sees it, in the order in which it counts as having happened.
        cut: The fitted and the held-out part of that, if there is a holdout.
    """

    declared: Task
    source: Log | None
    ordering: Ordering
    cut: Cut | None = None

    @classmethod
    def of(cls, source: Log, seen: Log, task: Task, options: Options) -> "Study":
        """`seen` is the source as the task sees it, such as with each row a decision of its own."""
        ordering = Ordering.of(seen, options.split, options.seed)
        if not options.holdout:
            return cls(task, source, ordering)
        clusters = Clusters.of(ordering.log, task)
        if clusters.kind == "clusters":
            ordering = ordering.by_cluster(clusters.label)
        return cls(task, source, ordering, ordering.cut(options.holdout))

    @property
    def is_long(self) -> bool:
        """Whether its log is only the first block of its source."""
        return isinstance(self.source, LongLog) and self.declared.horizon == 1

    @property
    def seed(self) -> int:
        return self.ordering.seed

    @cached_property
    def log(self) -> Log:
        """The whole log, with the fitted records first. A count that the holdout splits has a record in each part."""
        if self.cut is not None and self.ordering.log.episode is None:
            return Log.concatenated([self.cut.earlier, self.cut.later])
        return self.ordering.log

    @property
    def fitted_log(self) -> Log:
        """The part that chooses the policy."""
        return self.log if self.cut is None else self.cut.earlier

    @property
    def first_judged(self) -> int:
        """The first record that may judge the policy. With no holdout all do, in folds."""
        return 0 if self.cut is None else len(self.cut.earlier.state)

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters.of(self.log, self.declared, self.first_judged)

    @cached_property
    def stage(self) -> Ints:
        """(N,) which step of the task's horizon each record is. With no horizon, all are 0."""
        horizon = self.declared.horizon or 1
        if self.log.episode is None or horizon == 1:
            return np.zeros(len(self.log.state), dtype=int)
        return self.log.step % horizon

    @cached_property
    def representative(self) -> Ints:
        """Records that are a plain sample of the population: each is kept with a chance that goes by its weight."""
        weight = self.log.relative_weight
        return np.flatnonzero(np.random.default_rng([self.seed, 22]).random(len(weight)) * weight.max() < weight)

    def time_of(self, log: Log) -> Floats | None:
        """When each record of this log, or of its fitted part, happened. Without times, an order that was kept does."""
        if log.time is not None:
            return log.time
        if log.episode is None or self.ordering.shuffled:
            return None
        return np.arange(len(log.state), dtype=float)

    def reshuffled(self) -> "Study | None":
        """With the judged episodes in a random order; `None` if they already are, or have no order to change."""
        log = self.log
        if log.episode is None or self.ordering.shuffled:
            return None
        first = self.first_judged
        judged = log.episode[first:]
        if judged.min() == judged.max():
            return None
        rank = np.random.default_rng([self.seed, 2]).permutation(judged.max() + 1)
        rank[log.episode[:first][np.isin(log.episode[:first], judged)]] = -1  # An episode under way goes on first.
        later = first + np.argsort(rank[judged], kind="stable")
        ordering = replace(self.ordering, log=log.take(np.append(np.arange(first), later)))
        return replace(self, ordering=ordering, cut=self.cut and self.cut._replace(later=log.take(later)))

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the order and the cut take for granted."""
        return *self.ordering.assumptions, *(self.cut.assumptions if self.cut else ())

    @property
    def warnings(self) -> tuple[str, ...]:
        return *self.ordering.warnings, *self.clusters.warnings

    def describe(self) -> str:
        """What was read, and what became of it."""
        log = self.ordering.log
        parts = log.account()
        if self.declared.horizon == 1 and log.n_episodes == len(log):
            parts[0] = plural(len(log), "decision")
        if self.clusters.kind == "clusters":
            parts.append(plural(len(np.unique(self.clusters.label)), "cluster"))
        if log.adjust is not None:
            parts.append(f"adjusted for {listing(map(repr, log.adjust))}")
        if log.unequal_weights:
            parts.append("weighted")
        if self.cut is not None:
            parts.append(f"{len(self.cut.later):,} held out")
        if self.is_long and self.source is not None:
            parts[0] += f", at random from {self.source.describe()}"
        return "; ".join(parts)


def check_types(log: object, task: object) -> None:
    """Refuse anything but a log and a task, in that order."""
    if not isinstance(log, Log):
        raise LogError(
            f"log must be a pbppl.Log, but is a {type(log).__name__}. "
            "Make one with read_log, Log.from_arrays or Log.from_counts; the order is (log, task)."
        )
    if not isinstance(task, Task):
        raise TaskError(f"task must be a pbppl.Task, but is a {type(task).__name__}. Make one, as in Task(0.9).")
