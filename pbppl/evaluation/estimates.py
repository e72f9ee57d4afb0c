"""Estimates of a policy's value, and of its gain over a baseline."""

from dataclasses import dataclass, field

import numpy as np

from pbppl.arrays import Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """The posterior of a policy's value, averaged over the start distribution.

    Attributes:
        mean: The posterior mean.
        interval: The central credible interval. It holds only if the model is right.
        draws: The posterior draws behind both.
    """

    mean: float
    interval: tuple[float, float]
    draws: Floats = field(repr=False)

    @classmethod
    def of(cls, draws: Floats, delta: float) -> "Estimate":
        low, high = np.quantile(draws, [delta / 2, 1 - delta / 2])
        return cls(float(draws.mean()), (float(low), float(high)), draws)


@dataclass(frozen=True, eq=False)
class Improvement:
    """A policy's value less the baseline's.

    Attributes:
        mean, interval: The posterior mean and central credible interval, from paired draws.
        probability: The posterior probability that it is positive.
        lower: A bound that holds with probability 1 − δ whatever the prior; `None` if none can be given.
        verdict: "guaranteed better", "probably better", "not shown" or "worse".
    """

    mean: float
    interval: tuple[float, float]
    probability: float
    lower: float | None
    verdict: str
