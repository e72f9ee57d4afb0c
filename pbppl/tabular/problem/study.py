"""A log and a task made ready for fitting: resolved, put in order, and cut for a holdout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pbppl.core.labels import plural
from pbppl.data import Log
from pbppl.data.split import Cut, Ordering
from pbppl.data.task import Task
from pbppl.tabular.problem.endings import as_task_sees
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.logger import Logger, propensity_warnings
from pbppl.tabular.problem.overlap import refuse_overlap
from pbppl.tabular.problem.policies import Baseline
from pbppl.tabular.problem.problem import Problem, resolve


@dataclass(frozen=True, eq=False)
class Study:
    """All that is known before a prior is fitted.

    Attributes:
        declared, source: The task and the log as the user gave them.
        whole: The whole log's problem.
        problem: The fitted part's, which knows nothing of a holdout.
        cut: The fitted and the held-out part of the log, if there is a holdout.
        logger: The policy that is known to have made the log.
    """

    declared: Task
    source: Log
    whole: Problem
    problem: Problem
    ordering: Ordering
    cut: Cut | None = None
    logger: Logger | None = None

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
        logger: Any = None,
    ) -> "Study":
        """Priors have their say in the labels that the task leaves out, by their `shape` or their logs."""
        source = log
        if isinstance(log, Log) and isinstance(task, Task):
            log = as_task_sees(log, task)
            others = [as_task_sees(other, task) for other in others]
        # What the log allows is no fact about the world, so guarantees and holdouts are not kept to it.
        declared = replace(task, allowed=None) if isinstance(getattr(task, "allowed", None), str) else task
        whole = resolve(declared if holdout else task, log, shape=shape, others=others)
        for other in others:
            refuse_overlap(log, other, rewards_only(task))
        ordering = Ordering.of(log, split, seed)
        known = None if logger is None else Logger.of(logger, log, whole.layout)
        if not holdout:
            return cls(declared, source, whole, whole, ordering, None, known)
        # Labels that an array has counted are known in advance. Any others must come from the fitted part alone.
        sizes = dict(zip(("states", "actions"), task.shape, strict=True))
        labels = {name: getattr(whole.task, name) for name, size in sizes.items() if size or shape}
        cut = ordering.cut(holdout)
        fitted = resolve(replace(task, **labels), cut.earlier.pruned(), others=others)
        return cls(declared, source, whole, fitted, ordering, cut, known)

    @property
    def fitted_log(self) -> Log:
        return self.ordering.log if self.cut is None else self.cut.earlier

    @property
    def warnings(self) -> tuple[str, ...]:
        log = self.ordering.log
        chances = propensity_warnings(log, self.whole.layout) if self.logger is None else self.logger.warnings(log)
        return *self.whole.warnings, *self.ordering.warnings, *chances

    def baseline(self, option: Any) -> Baseline | None:
        """The baseline that an option names. Where the logger is known, "logged" is that logger."""
        if self.logger is not None and isinstance(option, str) and option == "logged":
            return self.logger.as_baseline(self.problem.layout, held_out=self.cut is not None)
        return Baseline.of(option, self.problem)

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
