"""What `select` needs of a prior."""

from abc import ABC, abstractmethod
from typing import Any

from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.tabular.problem import Problem


class Prior(ABC):
    """A NumPyro model that knows how to become data. It may be called with the task or without."""

    @abstractmethod
    def __call__(self, task: Task | None = None) -> Any:
        """Run the model."""

    @abstractmethod
    def read(self, problem: Problem) -> Any:
        """The prior on a problem's pairs: a `ConjugatePrior` or a `LatentPrior`.

        Each has the name of its `target`, and `warnings` about what was assumed or left out.
        """

    @abstractmethod
    def describe(self) -> str:
        """A few words for a printout."""

    def shape(self) -> tuple[int, ...]:
        """The (S, A) that the prior implies, for a task that does not give them; or ()."""
        return ()

    def source_log(self) -> Log | None:
        """The log that the prior is made from, if any."""
        return None

    def __repr__(self) -> str:
        return f"<prior: {self.describe()}>"
