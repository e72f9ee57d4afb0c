"""`Design`: what a state space must supply for a trial to be planned."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import WrongSpace
from pbppl.study.acting import Rows

#: The most draws from the posterior that a trial rests on.
DRAWS = 200


class Shares(NamedTuple):
    """The shares of the decisions that follow a posterior draw's best action, the learned policy and the baseline.

    Before that, the share `spared` takes the action that uses least, so that the trial keeps within a budget.
    """

    draws: float
    policy: float
    baseline: float
    spared: float = 0.0

    @classmethod
    def of(cls, exposure: float) -> "Shares":
        """The shares when `exposure` of the decisions enter the trial, which keeps a tenth as its control arm."""
        return cls(0.75 * exposure, 0.15 * exposure, 1 - 0.9 * exposure)

    def mix(self, draws: Floats, policy: Floats, baseline: Floats, sparing: Floats) -> Floats:
        """Each action's chance in the trial, without the rounding errors that would clutter a log."""
        mixed = self.draws * draws + self.policy * policy + self.baseline * baseline
        return (mixed + self.spared * (sparing - mixed)).round(12)


class Cost(NamedTuple):
    """The baseline's value less the trial's: its expected size, and an upper bound that it is unlikely to pass."""

    mean: float
    upper: float


class Pairs(NamedTuple):
    """P pairs of a state and an action, under one trial. For measurements, the states are some of the logged rows.

    Attributes:
        state: (P,) each pair's state, numbered from 0 and sorted.
        advantages: (n, P) posterior draws of the optimal Q-values, less a level for each state.
        policy, trial: (P,) the chance of each pair in its state.
        occupancy: (P,) the learned policy's discounted visits to each pair's state.
        change: (P,) its discounted visits to each pair, less the baseline's.
        rate: (P,) how many steps of one episode of the trial inform each pair's value.
        noise: (P,) the variance of what one step shows of that value.
        length: The steps in one episode.
    """

    state: Ints
    advantages: Floats
    policy: Floats
    trial: Floats
    occupancy: Floats
    change: Floats
    rate: Floats
    noise: Floats
    length: float


class Design(ABC):
    """What a state space must know to plan a trial. Where a fit has no baseline, its own policy stands in."""

    @abstractmethod
    def assign(self, shares: Shares, rng: np.random.Generator, rows: Rows) -> pd.DataFrame:
        """An action and its propensity for each of today's rows."""

    @abstractmethod
    def use(self, shares: Shares) -> float:
        """The trial's mean use of the budget's resource."""

    def table(self, shares: Shares) -> Floats:
        """The chance of each action in each state, where states can be listed."""
        raise WrongSpace("`policy` is about a table of states, and this trial is on measurements. Use `assign`.")

    @abstractmethod
    def cost(self, shares: Shares) -> Cost:
        """The baseline's advantages over the trial, summed over its visits (the performance-difference lemma)."""

    @abstractmethod
    def pairs(self, shares: Shares) -> Pairs: ...

    @abstractmethod
    def listing(self) -> tuple[pd.DataFrame, Ints]:
        """What users see of the pairs: a row for each, or for each group that is shown as one; and each pair's row."""

    @property
    def warnings(self) -> tuple[str, ...]:
        return ()
