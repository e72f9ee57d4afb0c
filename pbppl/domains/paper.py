"""The domains of Fard and Pineau (2010)."""

import numpy as np

from pbppl import priors
from pbppl.domains.domain import Domain
from pbppl.task import Task


def chain() -> Domain:
    """The paper's chain: 10 states, two actions that reset and one that moves forward, γ = 0.9.

    Half of all steps go to a uniformly random state instead. Forward from the last state wraps to
    the first, and a pair's reward is its probability of entering the last state. The priors have
    strength 10: "good" is the truth, and "misleading" swaps forward with one reset. Forward is the
    last action, so that a tie, which goes to the first, never flatters a method.
    """
    S = 10
    T = np.full((S, 3, S), 0.5 / S)
    T[:, :2, 0] += 0.5
    T[np.arange(S), 2, (np.arange(S) + 1) % S] += 0.5
    task = Task(0.9, states=S, actions=["reset 1", "reset 2", "forward"], reward=T[:, :, -1], start=np.full(S, 1 / S))
    return Domain(
        description="The 10-state chain of Fard and Pineau (2010).",
        task=task,
        T=T,
        priors={"good": priors.dirichlet(T, 10), "misleading": priors.dirichlet(T[:, [0, 2, 1]], 10)},
        logging_policy=np.full((S, 3), 1 / 3),
        worst_state_regret=True,
    )
