"""Lower bounds on a mean, by betting against each value that it might have."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from pbppl.core.arrays import Bools, Floats

STAKES = 0.9 * 0.5 ** np.arange(8)
#: The most of its wealth that one aimed bet may lose.
MOST_RISKED = 0.95
#: How often an aimed stake is set anew.
_ROUNDS = 128
#: Near the expected mean, the grid has this many points to a standard error.
_FINENESS = 40


def betting_bound(returns: Floats, floor: float, delta: float, handicap: Floats | float = 0.0) -> float:
    """The largest m against which the mean over stakes b of Π (1 + b (G − m)/(m − floor)) ever reached 1/δ.

    If each return G is at least `floor` and has conditional mean at most m, that wealth is a
    non-negative supermartingale, and by Ville's inequality it reaches 1/δ with probability at most δ.
    `handicap` is taken off the log wealth after each return.
    """
    gains = np.maximum(returns - floor, 0)
    if not gains.any():
        return floor

    def surplus(m: float) -> float:
        log_wealth = np.cumsum(np.log1p(STAKES[:, None] * (gains / m - 1)), axis=1) - handicap
        top = log_wealth.max()
        return float(top + np.log(np.exp(log_wealth - top).mean(axis=0).max() * delta))

    tolerance = 1e-9 * gains.max()
    if surplus(tolerance) < 0:
        return floor
    return float(floor + brentq(surplus, tolerance, gains.max(), xtol=tolerance) - 2 * tolerance)


@dataclass(frozen=True)
class Aim:
    """What is expected of some returns, before any is seen.

    Attributes:
        count: How many there will be.
        mean, se: Their mean, and its standard error.
        span: How far below that mean one may fall.
    """

    count: int
    mean: float
    se: float
    span: float

    def grid(self) -> Floats:
        """The values that are tested: 0, and others that lie ever further apart away from the mean."""
        reach = np.ceil(_FINENESS * np.arcsinh(2 * self.span / self.se))
        return np.union1d(self.mean + self.se * np.sinh(np.arange(-reach, reach + 1) / _FINENESS), [0.0])

    def growth(self) -> float:
        """The log wealth that the best constant stake against a mean of 0 is expected to reach."""
        variance = self.count * self.se**2 + self.mean**2
        stake = np.clip(self.mean / variance, 0, MOST_RISKED / max(self.span - self.mean, self.se))
        return float(self.count * (stake * self.mean - stake**2 * variance / 2))


@dataclass(frozen=True, eq=False)
class Bets:
    """Returns whose conditional means are at most the value that is sought, to be bet on with aimed stakes.

    Attributes:
        floors: The least that each could have been, known before it.
        handicap: What is taken off the log wealth after each, in all.
    """

    returns: Floats
    floors: Floats
    handicap: Floats
    aim: Aim

    def lower(self, delta: float) -> float:
        """The last value of the aim's grid up to which all are rejected; −inf if the first is not."""
        grid = self.aim.grid()
        running = np.cumsum(self.returns) / np.arange(1, len(self.returns) + 1)
        grid = grid[grid < running[len(running) // 8 :].max(initial=-np.inf)]  # To stop the walk sooner is safe.
        rejected = int(np.argmin(np.append(self.rejects(grid, delta), False)))
        return float(grid[rejected - 1]) if rejected else -np.inf

    def rejects(self, means: Floats, delta: float) -> Bools:
        """For each m, whether the wealth Π (1 + stake · (G − m)) ever reaches 1/δ.

        The stake is the one that would make that most likely by the last return, if returns were normal:
        φ(Φ⁻¹(δW)) / (δW σ √(returns left)), at wealth W. It is set from earlier returns alone.
        """
        count = len(self.returns)
        paid = np.diff(self.handicap, prepend=0)
        deviations = self._deviations()
        log_share = np.full(len(means), np.log(delta))  # ln δW
        going = np.arange(len(means))
        first = 0
        while first < count and len(going):
            left = max(self.aim.count - first, 1)
            batch = slice(first, first + max(min(self.aim.count // _ROUNDS, left // 8), 1))
            m = means[going, None]
            log_near = np.maximum(log_share[going, None], -600)
            hazard = np.exp(-(ndtri(np.exp(log_near)) ** 2) / 2 - log_near) / np.sqrt(2 * np.pi)
            aimed = hazard / (deviations[first] * np.sqrt(left))
            stakes = np.minimum(aimed, MOST_RISKED / np.maximum(m - self.floors[batch], 1e-9 * self.aim.span))
            path = np.cumsum(np.log1p(stakes * (self.returns[batch] - m)) - paid[batch], axis=1)
            path += log_share[going, None]
            log_share[going] = path[:, -1]
            going = going[path.max(axis=1) < 0]
            first = batch.stop
        return ~np.isin(np.arange(len(means)), going)

    def _deviations(self) -> Floats:
        """Before each return, an estimate of their standard deviation. The aim's counts as a twentieth of all."""
        weight = max(self.aim.count / 20, 2)
        seen = np.arange(len(self.returns))
        centred = np.append(0, self.returns[:-1] - self.aim.mean)[: len(seen)]
        squares = np.cumsum(centred**2) - np.cumsum(centred) ** 2 / np.maximum(seen, 1)
        return np.sqrt((np.maximum(squares, 0) + weight * self.aim.count * self.aim.se**2) / (seen + weight))
