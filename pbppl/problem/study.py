"""A log and a task made ready for fitting: resolved, put in order, and cut for a holdout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pbppl.data import Log
from pbppl.data.split import Cut, Ordering
from pbppl.labels import plural
from pbppl.problem.endings import as_task_sees
from pbppl.problem.overlap import refuse_overlap
from pbppl.problem.problem import Problem, resolve
from pbppl.task import Task


@dataclass(frozen=True, eq=False)
class Study:
    """All that is known before a prior is fitted.

    Attributes:
        declared, source: The task and the log as the user gave them.
        whole: The whole log's problem.
        problem: The fitted part's, which knows nothing of a holdout.
        cut: The fitted and the held-out part of the log, if there is a holdout.
    """

    declared: Task
    source: Log
    whole: Problem
    problem: Problem
    ordering: Ordering
    cut: Cut | None = None

    @classmethod
    def of(
        cls,
        log: Log,
        task: Task,
        *,
        split: str,
        seed: int,
        holdout: float = 0.0,
        shape: tuple[int, ...] = (),
        others: Sequence[Log] = (),
    ) -> "Study":
        """Priors have their say in the labels that the task leaves out, by their `shape` or their logs."""
        source = log
        if isinstance(log, Log) and isinstance(task, Task):
            log = as_task_sees(log, task)
        # What the log allows is no fact about the world, so guarantees and holdouts are not kept to it.
        declared = replace(task, allowed=None) if isinstance(getattr(task, "allowed", None), str) else task
        whole = resolve(declared if holdout else task, log, shape=shape, others=others)
        for other in others:
            refuse_overlap(source, other)
        ordering = Ordering.of(log, split, seed)
        if not holdout:
            return cls(declared, source, whole, whole, ordering)
        # Labels that an array has counted are known in advance. Any others must come from the fitted part alone.
        sizes = dict(zip(("states", "actions"), task.shape, strict=True))
        labels = {name: getattr(whole.task, name) for name, size in sizes.items() if size or shape}
        cut = ordering.cut(holdout)
        fitted = resolve(replace(task, **labels), cut.earlier.pruned(), others=others)
        return cls(declared, source, whole, fitted, ordering, cut)

    @property
    def fitted_log(self) -> Log:
        return self.ordering.log if self.cut is None else self.cut.earlier

    @property
    def warnings(self) -> tuple[str, ...]:
        return *self.whole.warnings, *self.ordering.warnings

    def describe(self) -> str:
        """What was read, and what became of it."""
        log = self.ordering.log
        parts = log.account()
        if self.declared.horizon == 1 and log.n_episodes == len(log):
            parts[0] = plural(len(log), "decision")
        if self.cut is not None:
            parts.append(f"{len(self.cut.later):,} held out")
        if self.whole.unpooled:
            parts.append(f"{self.whole.unpooled:,} add no counts, as their tied pair lists a successor twice")
        return "; ".join(parts)
