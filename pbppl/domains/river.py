"""Wet Chicken (Hans and Udluft, 2009), in the discrete form used to test safe policy improvement."""

from itertools import product

import numpy as np

from pbppl import priors
from pbppl.core.arrays import Floats
from pbppl.data.task import Task
from pbppl.domains.domain import Domain

_SIDE = 5
_MOVES = {"drift": (0, 0), "hold": (-1, 0), "paddle back": (-2, 0), "left": (0, -1), "right": (0, 1)}


def wet_chicken() -> Domain:
    """A canoe at (x, y) on a 5 × 5 river, state 5x + y, earns its new x; past x = 4 it falls back to (0, 0).

    γ = 0.95, from state 0. The priors have strength 20: "simulator" is the river with a weaker stream
    and less turbulence, and "wrong" is the true river with its actions rotated.

    Example:
        >>> river = wet_chicken()
        >>> river.T.shape, round(river.value(river.optimal.policy), 2)
        ((25, 5, 25), 43.08)
    """
    T = _river(stream=3.0, turbulence=3.5)
    reward = np.broadcast_to(np.arange(_SIDE**2) // _SIDE, T.shape)
    x, y = np.divmod(np.arange(_SIDE**2), _SIDE)
    habit = np.select([x > 2, y > 2, y < 2], [2, 3, 4], default=x)
    return Domain(
        description="Wet Chicken (Hans and Udluft, 2009): stay close to a waterfall without going over it.",
        task=Task(0.95, states=_SIDE**2, actions=list(_MOVES), reward=reward, start=0, terminal=[]),
        T=T,
        priors={
            "simulator": priors.dirichlet(_river(stream=2.5, turbulence=3.0), 20),
            "wrong": priors.dirichlet(np.roll(T, 1, axis=1), 20),
        },
        logging_policy=0.9 * np.eye(len(_MOVES))[habit] + 0.1 / len(_MOVES),
    )


def _river(stream: float, turbulence: float) -> Floats:
    T = np.zeros((_SIDE, _SIDE, len(_MOVES), _SIDE, _SIDE))
    for x, y, (action, (dx, dy)) in product(range(_SIDE), range(_SIDE), enumerate(_MOVES.values())):
        speed = stream * y / _SIDE
        centre = x + dx + speed
        reach = turbulence - speed
        # The chance that the uniform draw rounds to each x or less.
        at_most = np.clip((np.arange(_SIDE) + 0.5 - centre + reach) / (2 * reach), 0, 1).round(14)
        T[x, y, action, :, np.clip(y + dy, 0, _SIDE - 1)] = np.diff(at_most, prepend=0)
        T[x, y, action, 0, 0] += 1 - at_most[-1]
    return T.reshape(_SIDE**2, len(_MOVES), _SIDE**2)
