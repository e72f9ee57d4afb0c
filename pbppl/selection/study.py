"""A log and a task made ready for fitting: resolved, put in order, and cut for a holdout."""

from dataclasses import dataclass, replace
from typing import Any

from pbppl.labels import plural
from pbppl.log import Log
from pbppl.log.split import Cut, Ordering
from pbppl.priors.base import Prior
from pbppl.problem import Problem, resolve
from pbppl.selection.assurance import Assurance
from pbppl.selection.overlap import refuse_overlap
from pbppl.task import Task


@dataclass(frozen=True, eq=False)
class Study:
    """`whole` is the whole log's problem, and `problem` the fitted part's, which knows nothing of the rest."""

    declared: Task
    whole: Problem
    problem: Problem
    ordering: Ordering
    cut: Cut | None

    @classmethod
    def of(cls, log: Log, task: Task, prior: Prior | None, holdout: float, split: str, seed: int) -> "Study":
        other = prior.source_log() if prior else None
        shape = prior.shape() if prior and isinstance(task, Task) and None in task.shape else ()
        whole = resolve(task, log, shape=shape, other=other)
        if other is not None:
            refuse_overlap(log, other)
        ordering = Ordering.of(log, split, seed)
        if not holdout:
            return cls(task, whole, whole, ordering, None)
        # Labels that an array has counted are known in advance. Any others must come from the fitted part alone.
        counted = [bool(size or shape) for size in task.shape]
        labels = {
            name: getattr(whole.task, name) for name, known in zip(("states", "actions"), counted, strict=True) if known
        }
        cut = ordering.cut(holdout)
        return cls(task, whole, resolve(replace(task, **labels), cut.earlier.pruned(), other=other), ordering, cut)

    @property
    def fitted_log(self) -> Log:
        return self.ordering.log if self.cut is None else self.cut.earlier

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.whole.notes, *self.ordering.notes

    def assurance(self, prior: Any) -> Assurance:
        return Assurance(
            self.declared, self.whole.task, self.problem.layout, self.ordering, self.ordering.seed, self.cut, prior
        )

    def describe(self) -> str:
        """What was read, and what became of it."""
        log = self.ordering.log
        parts = [log.describe(), *(f"{plural(n, 'more row')} {reason}" for reason, n in log.skipped.items())]
        if self.cut is not None:
            parts.append(f"{len(self.cut.later):,} held out for the guarantee")
        if self.whole.unpooled:
            parts.append(f"{self.whole.unpooled:,} add no counts, as their tied row lists a successor twice")
        return "; ".join(parts)
