"""What `learn` needs of a bound, and the default one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from pbppl.bounds.evidence import Score, evidence_bound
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


class Evidence(Criterion):
    """The default bound. Its grid is finer near 0, where a very strong prior needs it."""

    name = "evidence"
    grid = (0.0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.9, 0.99, 1.0)
    reference_weight = 1.0
    local = True
    caution = 1.0

    def score(self, posteriors: Sequence[Posterior], *, delta: float, draws: int, seed: int) -> list[Score]:
        # Each λ has its own prior, so to choose among them p must be their even mixture.
        terms = [(q.log_likelihood, q.kl + math.log(len(posteriors))) for q in posteriors]
        return [Score(fit, kl, evidence_bound(fit, kl, delta)) for fit, kl in terms]
