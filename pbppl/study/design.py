"""A trial's shares of the decisions, its cost, and the cap on that cost, for either state space."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import WrongSpace
from pbppl.study.outlook import Outlook

#: The most draws from the posterior that a trial rests on.
DRAWS = 200
#: The confidence with which the cost must be within its cap.
_CONFIDENCE = 0.95
#: The draws take the values of next states as known, though a trial steers towards those that only look good. So this
#: share of its expected gains counts as one more standard error. It was tuned for all of the benchmark's domains.
_GAINS_ERROR = 0.5
#: The search for the boldest trial within a cap ends once it knows the boldness to this share, or after so many steps.
_CLOSE = 0.03
_HALVINGS = 14


class Shares(NamedTuple):
    """The shares of the decisions that follow a posterior draw's best action, the learned policy and the baseline."""

    draws: float
    policy: float
    baseline: float

    @classmethod
    def of(cls, boldness: float) -> "Shares":
        """At a boldness of 1 the baseline still has a tenth, since a verdict needs both sides. At 0 it has all."""
        return cls(0.75 * boldness, 0.15 * boldness, 1 - 0.9 * boldness)

    def mix(self, draws: Floats, policy: Floats, baseline: Floats) -> Floats:
        """Without the rounding errors, which would clutter a log."""
        return (self.draws * draws + self.policy * policy + self.baseline * baseline).round(12)


class Cost(NamedTuple):
    """The baseline's value less the trial's."""

    mean: float
    sd: float

    @property
    def upper(self) -> float:
        return self.mean + float(ndtri(_CONFIDENCE)) * self.sd


class Design(ABC):
    """What a state space must know to plan a trial. Where a fit has no baseline, its own policy stands in."""

    @abstractmethod
    def assign(self, shares: Shares, rng: np.random.Generator, *reading: Any) -> pd.DataFrame:
        """An action and its propensity for each of today's rows, which are read as for `Learned.act`."""

    def table(self, shares: Shares) -> Floats:
        """The chance of each action in each state, where states can be listed."""
        raise WrongSpace("`policy` is about a table of states, and this trial is on measurements. Use `assign`.")

    @abstractmethod
    def losses(self, shares: Shares) -> Floats:
        """(n, K) each state's part of the baseline's value less the trial's, in each posterior draw."""

    @abstractmethod
    def outlook(self, shares: Shares) -> Outlook: ...

    @abstractmethod
    def options(self, outlook: Outlook) -> tuple[pd.DataFrame, Ints]:
        """What users see of the pairs: a row for each, or for each group that is shown as one; and each pair's row."""

    @property
    def warnings(self) -> tuple[str, ...]:
        return ()

    def cost(self, shares: Shares) -> Cost:
        losses = self.losses(shares)
        gains = np.maximum(-losses.mean(axis=0), 0).sum()
        return Cost(float(losses.sum(axis=1).mean()), float(np.hypot(losses.sum(axis=1).std(), _GAINS_ERROR * gains)))

    def shares(self, max_cost: float | None) -> Shares:
        """The boldest whose cost is within the cap, by bisection. The baseline alone costs nothing."""
        if max_cost is None or self.cost(Shares.of(1)).upper <= max_cost:
            return Shares.of(1)
        within = 0.0
        beyond = 1.0
        for _ in range(_HALVINGS):
            middle = (within + beyond) / 2
            if self.cost(Shares.of(middle)).upper <= max_cost:
                within = middle
            else:
                beyond = middle
            if beyond - within < _CLOSE * beyond:
                break
        return Shares.of(within)
