"""A log and a task made ready for fitting: resolved, put in order, and cut for a holdout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pbppl.data import Log
from pbppl.data.split import Cut, Ordering
from pbppl.priors.base import Prior
from pbppl.problem import Problem, resolve
from pbppl.selection.assurance import Assurance
from pbppl.selection.options import Options
from pbppl.selection.overlap import refuse_overlap
from pbppl.task import Task


@dataclass(frozen=True, eq=False)
class Study:
    """`whole` is the whole log's problem, and `problem` the fitted part's, which knows nothing of the rest."""

    declared: Task
    source: Log
    whole: Problem
    problem: Problem
    ordering: Ordering
    cut: Cut | None

    @classmethod
    def of(cls, log: Log, task: Task, priors: Sequence[Prior], options: Options) -> "Study":
        """Every prior has its say in the labels that the task leaves out."""
        others = [other for prior in priors if (other := prior.source_log()) is not None]
        unsized = isinstance(task, Task) and None in task.shape
        shape = next((shape for prior in priors if unsized and (shape := prior.shape())), ())
        whole = resolve(task, log, shape=shape, others=others)
        for other in others:
            refuse_overlap(log, other)
        ordering = Ordering.of(log, options.split, options.seed)
        if not options.holdout:
            return cls(task, log, whole, whole, ordering, None)
        # Labels that an array has counted are known in advance. Any others must come from the fitted part alone.
        counted = [bool(size or shape) for size in task.shape]
        labels = {
            name: getattr(whole.task, name) for name, known in zip(("states", "actions"), counted, strict=True) if known
        }
        cut = ordering.cut(options.holdout)
        return cls(
            task, log, whole, resolve(replace(task, **labels), cut.earlier.pruned(), others=others), ordering, cut
        )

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
        parts = self.ordering.log.account()
        if self.cut is not None:
            parts.append(f"{len(self.cut.later):,} held out for the guarantee")
        if self.whole.unpooled:
            parts.append(f"{self.whole.unpooled:,} add no counts, as their tied pair lists a successor twice")
        return "; ".join(parts)
