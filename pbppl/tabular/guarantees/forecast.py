"""What a replay is told beforehand. A poor forecast loosens the bound, but can't make it false."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammainc, gammaincinv, gammaln

from pbppl.bounds.betting import Aim
from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.tabular.guarantees.guess import Guess, empirical_model, expected_visits
from pbppl.tabular.guarantees.sample import Sample

#: The control variates may take a return this share of the range of values below the lowest.
MARGIN = 0.2
#: A replay of one policy is expected to go on until this share of its runs would find a stack empty.
SPENT = 0.01
#: The most outcomes that it takes at one step.
BATCH = 32


@dataclass(frozen=True, eq=False)
class Heights:
    """A prior on the stacks' heights: the negative binomial that predicts one count from another, mixed with a stack
    that never runs out.

    Attributes:
        mean: (G,) the expected heights.
        dispersion: Their variance over their mean; 0 if they are known in advance.
        endless: The weight on each stack's never running out.
    """

    mean: Floats
    dispersion: float
    endless: float = 0.8

    @classmethod
    def of(cls, earlier: Sample, supply: Floats | float) -> "Heights":
        """From an earlier log. `supply` is the stacks' known (G,) heights, or else their size relative to its."""
        if isinstance(supply, np.ndarray):
            return cls(supply, 0.0)
        return cls((earlier.heights + 0.5) * supply, 1 + supply)

    def quantile(self, chance: Floats | float) -> Floats:
        """(G,) about the height that each stack falls short of with this chance."""
        if not self.dispersion:
            return self.mean
        return np.floor(self.dispersion * gammaincinv(self.mean / self.dispersion, chance))

    def below(self, height: Floats) -> Floats:
        """(G,) about the chance that each stack falls short of this height, if that comes as a surprise."""
        if not self.dispersion:
            return np.zeros(len(height))
        return gammainc(self.mean / self.dispersion, height / self.dispersion)

    def log_chance(self, group: Ints, height: Ints, exact: Bools) -> Floats:
        """The log probability that each stack has at least this height, or where `exact`, just this height."""
        if not self.dispersion:
            return np.zeros(len(group))
        size = self.mean[group] / (self.dispersion - 1)
        p = 1 / self.dispersion
        tail = np.where(height > 0, betainc(np.maximum(height, 1), size, 1 - p), 1)
        at_least = self.endless + (1 - self.endless) * tail
        just = gammaln(height + size) - gammaln(size) - gammaln(height + 1) + size * np.log(p) + height * np.log1p(-p)
        return np.where(exact, np.log(1 - self.endless) + just, np.log(at_least))


class Quotas(NamedTuple):
    """How each of the G stacks is used. A visit takes the part of `batched` that is left, divided by `reserve` plus the
    part of `need` that is still to come. It takes at least one outcome, until the quota is reached.

    Attributes:
        batch: The most outcomes that a visit takes.
        batched: How far down the stack batches may reach.
        need, reserve: How many visits the whole replay is expected to make, and how many more are provided for.
        quota: No more of the stack is used than this.
    """

    batch: Floats
    batched: Floats | float = np.inf
    need: Floats | float = 0.0
    reserve: Floats | float = 1.0
    quota: Floats | float = np.inf


@dataclass(frozen=True, eq=False)
class Forecast:
    """Fixed without the outcomes that are replayed.

    Attributes:
        guesses: One for each policy.
        block: How many runs make one return.
        margin: Each policy's, as a share of the range of values.
        aim: What the returns are expected to be, if their number is planned.
    """

    guesses: tuple[Guess, ...]
    heights: Heights
    quotas: Quotas
    block: int = 1
    margin: float = MARGIN
    aim: Aim | None = None


def value_forecast(earlier: Sample, policy: Floats, guess: Guess, heights: Heights) -> Forecast:
    """For one policy, whose replay goes on for as long as it can."""
    layout = earlier.declared.layout
    demand = sum_by(layout.group, expected_visits(earlier, empirical_model(earlier, policy), policy), layout.n_groups)
    sizes = 2.0 ** np.arange(0, 40, 0.5)
    runs = next((n for n in sizes if np.maximum(demand - heights.mean / n, 0).sum() > SPENT), 1)
    spare = heights.mean - 2 * np.sqrt(heights.dispersion * heights.mean)
    return Forecast((guess,), heights, Quotas(np.clip(spare // (2 * runs * demand + 8), 1, BATCH)))
