"""ICU-Sepsis (Choudhary, Gupta and Thomas, 2024), from the tables of the `icu-sepsis` package."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from pbppl import priors
from pbppl.core import checks
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import MissingExtra
from pbppl.data.task import Task
from pbppl.domains.domain import Domain

_DEATH = 713
_SURVIVAL = 714
_ABSORBING = 715


def icu_sepsis() -> Domain:
    """716 states and 25 actions, estimated from intensive-care stays. A value is a survival rate.

    It is a benchmark, and says nothing about how to treat a patient. Only admissible actions are
    allowed, and logs follow the clinicians' policy renormalised over them. The priors have strength
    200: "good" is the truth, "wrong" rotates each state's admissible actions, and "partly wrong" does
    so in a fixed 30% of the states. Needs the `sepsis` extra.

    Example:
        >>> icu_sepsis().T.shape
        (716, 25, 716)
    """
    # The package is found and not imported, which would load Gym.
    spec = find_spec("icu_sepsis")
    if spec is None or spec.origin is None:
        raise MissingExtra("ICU-Sepsis", "icu-sepsis", "sepsis")
    assets = Path(spec.origin).parent / "envs" / "assets"
    with np.load(assets / "dynamics.npz") as tables:
        T = checks.frozen(tables["tx_mat"])
        start = tables["d_0"]
        clinicians = tables["expert_policy"]
    allowed = np.zeros(clinicians.shape, dtype=bool)
    for state, line in enumerate((assets / "admissible_actions.txt").read_text().splitlines()[1:]):
        allowed[state, [int(action) for action in line.split()]] = True
    terminal = [_DEATH, _SURVIVAL, _ABSORBING]
    clinicians[terminal] = 1
    clinicians *= allowed
    reward = np.broadcast_to(1.0 * (np.arange(len(T)) == _SURVIVAL), T.shape)
    states = np.arange(_DEATH)
    some = np.random.default_rng(0).choice(states, round(0.3 * len(states)), replace=False)
    return Domain(
        description="ICU-Sepsis (Choudhary, Gupta and Thomas, 2024) is a benchmark. "
        "It says nothing about how to treat a patient.",
        task=Task(
            1,
            states=len(T),
            actions=T.shape[1],
            reward=reward,
            start=start,
            terminal=terminal,
            allowed=allowed,
            return_range=(0, 1),
        ),
        T=T,
        priors={
            "good": priors.dirichlet(T, 200),
            "partly wrong": priors.dirichlet(_rotated(T, allowed, some), 200),
            "wrong": priors.dirichlet(_rotated(T, allowed, states), 200),
        },
        logging_policy=clinicians / clinicians.sum(axis=1, keepdims=True),
    )


def _rotated(T: Floats, allowed: Bools, states: Ints) -> Floats:
    rotated = T.copy()
    for state in states:
        rotated[state, allowed[state]] = np.roll(T[state, allowed[state]], 1, axis=0)
    return rotated
