"""Everything that `select` decided, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass

from pbppl.arrays import Ints
from pbppl.bounds import Score
from pbppl.posterior import Posterior
from pbppl.problem import Problem


@dataclass(frozen=True, eq=False)
class Record:
    """A fit's posterior, policy and options.

    Attributes:
        rows: (S,) the row chosen in each state, −1 in terminal states.
        curve: Gives the score at each λ of the global grid.
        prior: The prior's description, or `None` without one.
        lam: How λ was set: "local", "global" or the number given.
        notes: The warnings that arose while fitting.
    """

    posterior: Posterior
    rows: Ints
    score: Score
    curve: Callable[[], dict[float, Score]]
    prior: str | None
    bound: str
    lam: str | float
    caution: float
    delta: float
    draws: int
    seed: int
    notes: tuple[str, ...]

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    @property
    def engine(self) -> str:
        return self.posterior.sampling.engine if self.posterior.sampling else "exact"
