"""The selector: maximise any bound over λ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from pbppl.bounds import Criterion, Score
from pbppl.errors import OptionError
from pbppl.inference.family import Family
from pbppl.posterior import Posterior
from pbppl.priors.precision import one_job


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen posterior, the values of λ that it mixes, its score, and the score at each λ of the grid.

    The curve is a function, since unless it made the choice it may cost more than the fit.
    """

    posterior: Posterior
    levels: Sequence[float]
    score: Score
    curve: Callable[[], dict[float, Score]]


def maximise(
    bound: Criterion,
    family: Family,
    grid: Sequence[float],
    lam: str | float,
    *,
    delta: float,
    draws: int | None,
    seed: int,
) -> Selection:
    """Choose as `lam` says. A tie goes to the least trust."""
    if not grid:
        raise OptionError(f"This prior is no distribution at any λ in the grid of {bound.name}. Add 1 to the grid.")

    def scores(posteriors: list[Posterior]) -> list[Score]:
        return bound.score(posteriors, delta=delta, draws=posteriors[0].draws(draws), seed=seed)

    @one_job()
    def search() -> tuple[list[Posterior], dict[float, Score]]:
        posteriors = [family.at(level) for level in grid]
        return posteriors, dict(zip(grid, scores(posteriors), strict=True))

    if lam == "global" or (len(grid) == 1 and lam == "local"):
        posteriors, curve = search()
        best = max(range(len(grid)), key=lambda j: curve[grid[j]].objective)
        return Selection(posteriors[best], [grid[best]], curve[grid[best]], curve.copy)
    posterior, levels = (family.local(grid), grid) if isinstance(lam, str) else (family.at(lam), [lam])
    return Selection(posterior, levels, scores([posterior])[0], cache(lambda: search()[1]))
