"""What `learn` needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from pbppl.tabular.posterior import Posterior, Sampling


class Family(ABC):
    """One prior's posteriors on one problem, at any trust.

    Attributes:
        reference_weight: 1 if the prior is tempered towards the reference, and 0 if towards nothing.
    """

    reference_weight: float

    def at(self, lam: float) -> Posterior:
        """The posterior with one λ for all pairs."""
        return self.local([lam])

    @abstractmethod
    def local(self, grid: Sequence[float]) -> Posterior:
        """The posterior in which each pair takes its own λ from the grid."""

    def declared(self, sampling: Sampling | None, draws: int) -> Posterior:
        """The posterior at full trust, with any latent sites at so many of a fit's draws from their prior."""
        return self.at(1.0)

    def usable(self, grid: Sequence[float]) -> tuple[Sequence[float], tuple[str, ...]]:
        """The values of the grid at which there is a posterior, and a warning if any are left out."""
        return grid, ()

    def proposals(self) -> dict[tuple[float, ...], Any]:
        """For each grid that has been fitted, what a fold needs to do without a sampler run of its own."""
        return {}
