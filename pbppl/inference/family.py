"""What the selector needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from pbppl.posterior import Posterior


class Family(ABC):
    """One prior's posteriors on one problem, at any trust."""

    def at(self, lam: float) -> Posterior:
        """The posterior with one λ for all pairs."""
        return self.local([lam])

    @abstractmethod
    def local(self, grid: Sequence[float]) -> Posterior:
        """The posterior in which each pair takes its own λ from the grid."""

    def usable(self, grid: Sequence[float], notes: list[str]) -> Sequence[float]:
        """The values of the grid at which there is a posterior. Why others are left out is added to `notes`."""
        return grid
