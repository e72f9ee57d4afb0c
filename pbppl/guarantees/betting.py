"""A lower bound on the mean of returns that holds however many of them there turn out to be."""

import numpy as np
from scipy.optimize import brentq

from pbppl.arrays import Floats

STAKES = 0.9 * 0.5 ** np.arange(8)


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
