"""What `learn` needs of a bound."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from pbppl.bounds.evidence import Score
from pbppl.tabular.posterior import Posterior
from pbppl.tabular.problem import Problem


class Criterion(ABC):
    """A lower bound to maximise over λ, in `learn`'s own terms. Users write the simpler `Bound`.

    Attributes:
        name: How results refer to it.
        grid: The values of λ to try, rising from 0.
        reference_weight: 1 tempers the prior towards one even pseudo-count a pair, and measures KL
            from the tempered prior. 0 tempers towards nothing, and measures it from the prior as declared.
        local: Whether each pair may have its own λ. If so, that is the default.
        caution: The default for the planner.
    """

    name: str
    grid: Sequence[float]
    reference_weight: float
    local: bool = False
    caution: float = 0.0

    def check(self, problem: Problem) -> list[str]:
        """Raise if the bound does not apply to a problem, and return any warnings about it."""
        return []

    @abstractmethod
    def score(self, posteriors: Sequence[Posterior], *, delta: float, draws: int, seed: int) -> list[Score]:
        """The bound at each of the posteriors that `learn` will choose among."""
