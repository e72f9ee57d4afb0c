"""The selector: maximise any bound over λ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pbppl.bounds import Bound, Score
from pbppl.posterior import Posterior


class Family(Protocol):
    """A prior's posteriors over a grid of λ."""

    def at(self, j: int, *, tempered_kl: bool) -> Posterior:
        """The posterior at the grid's j-th λ."""

    def local(self) -> Posterior:
        """The posterior in which each row has its own λ."""


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen posterior and its score, and the score at each λ of the grid."""

    posterior: Posterior
    score: Score
    curve: dict[float, Score]


def maximise(
    bound: Bound,
    family_over: Callable[[Sequence[float]], Family],
    grid: Sequence[float],
    lam: str | float,
    *,
    delta: float,
    draws: int | None,
    seed: int,
) -> Selection:
    """Score every λ of the grid, and choose as `lam` says. A tie goes to the least trust."""
    tempered_kl = bound.reference == "uniform"
    family = family_over(grid)
    posteriors = [family.at(j, tempered_kl=tempered_kl) for j in range(len(grid))]
    draws = draws or posteriors[0].transitions.default_draws()
    scores = bound.score(posteriors, delta=delta, draws=draws, seed=seed)
    if lam == "global" or len(grid) == 1:
        best = int(np.argmax([score.objective for score in scores]))
        posterior, score = posteriors[best], scores[best]
    else:
        posterior = family.local() if isinstance(lam, str) else family_over([lam]).at(0, tempered_kl=tempered_kl)
        (score,) = bound.score([posterior], delta=delta, draws=draws, seed=seed)
    return Selection(posterior, score, dict(zip(grid, scores, strict=True)))
