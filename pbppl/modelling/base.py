"""What `select` needs of a prior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from pbppl.core.arrays import Floats
from pbppl.core.labels import Labels
from pbppl.data import Log
from pbppl.data.task import Task


class Prior(ABC):
    """A belief held before the log is seen. Calling it, with the task or without, runs it as a NumPyro model."""

    @abstractmethod
    def __call__(self, task: Task | None = None) -> Any:
        """Run the model."""

    @abstractmethod
    def describe(self) -> str:
        """A few words for a printout."""

    def source_log(self) -> Log | None:
        """The log that the prior is made from, if any."""
        return None

    def __repr__(self) -> str:
        return f"<prior: {self.describe()}>"


@dataclass(frozen=True, eq=False)
class SiteDraws:
    """Draws of a model's own sites before and after the log, each of shape (draws, ...). Most priors have none.

    Attributes:
        chains: How many Markov chains the posterior's draws are from; 0 if they are independent.
        labels: The task's labels for each site and axis whose plate is its states or its actions.
    """

    prior: dict[str, Floats] = field(default_factory=dict)
    posterior: dict[str, Floats] = field(default_factory=dict)
    chains: int = 0
    labels: dict[tuple[str, int], Labels] = field(default_factory=dict)
