"""Everything that `select` decided, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass

from pbppl.arrays import Floats, Ints
from pbppl.bounds import Score
from pbppl.data import Log
from pbppl.guarantees import Guarantee
from pbppl.guarantees.checks import Check
from pbppl.posterior import Posterior
from pbppl.problem import Problem
from pbppl.results.draws import Variables


@dataclass(frozen=True, eq=False)
class Record:
    """A fit's posterior, policy and options. What is costly is a function, which keeps its result.

    Attributes:
        pairs: (S,) the pair chosen in each state, −1 in terminal states.
        curve: Gives the score at each λ of the global grid.
        prior: The prior's description, or `None` without one.
        prior_draws: Gives draws from the prior as declared.
        lam: How λ was set: "local", "global" or the number given.
        log_summary, transitions: What was read, in words, and how many transitions.
        fitted_log: The part of the log that the policy was chosen with.
        baseline: The (P,) policy to improve on, and what it is in words; or `None`.
        guarantee: Gives the lower bound on the policy's value.
        gain: Gives the lower bound on its improvement over the baseline, or `None`.
        checks: Gives the tests of the log itself.
        provenance: Gives where the fit came from, by title.
        notes: The warnings that arose while fitting.
    """

    posterior: Posterior
    pairs: Ints
    score: Score
    curve: Callable[[], dict[float, Score]]
    prior: str | None
    prior_draws: Callable[[], Variables]
    bound: str
    lam: str | float
    delta: float
    draws: int
    seed: int
    log_summary: str
    transitions: int
    fitted_log: Log
    baseline: tuple[Floats, str] | None
    guarantee: Callable[[], Guarantee]
    gain: Callable[[], float | None]
    checks: Callable[[], tuple[Check, ...]]
    provenance: Callable[[], dict[str, str]]
    notes: tuple[str, ...]

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    @property
    def engine(self) -> str:
        return self.posterior.sampling.engine if self.posterior.sampling else "exact"
