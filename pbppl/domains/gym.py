"""Gymnasium's tabular environments."""

from typing import Any

import numpy as np

from pbppl import priors
from pbppl.domains.domain import Domain
from pbppl.errors import TaskError
from pbppl.planning import solve
from pbppl.task import Task


def from_gymnasium(env: Any, *, gamma: float = 0.99) -> Domain:
    """A domain from an environment with a transition table `P`, such as FrozenLake, Taxi or CliffWalking.

    A state is terminal if a terminated step that can happen enters it. A successor that the table lists
    twice is one outcome, with its mean reward. The logging policy is uniform, and there is no time
    limit. The priors are "simulator", the true transitions at strength 10, and "optimal Q", the
    true Q-values give or take a hundredth of their range.

    Example:
        >>> import gymnasium
        >>> from_gymnasium(gymnasium.make("FrozenLake-v1")).T.shape
        (16, 4, 16)
    """
    inner = getattr(env, "unwrapped", env)
    if not (hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")):
        raise TaskError(
            f"{type(inner).__name__} has no transition table `P` and start distribution. "
            "Pass a tabular environment, such as gymnasium.make('FrozenLake-v1')."
        )
    S = len(inner.P)
    A = len(inner.P[0])
    T, paid, ending = np.zeros((3, S, A, S))
    for state, action in np.ndindex(S, A):
        for probability, next_state, reward, terminated in inner.P[state][action]:
            T[state, action, next_state] += probability
            paid[state, action, next_state] += probability * reward
            ending[state, action, next_state] += probability * terminated
    start = np.asarray(inner.initial_state_distrib, dtype=float)
    going_on = (T - ending).sum(axis=1) > 1e-12
    reached = start > 0
    while (more := going_on[reached].any(axis=0) & ~reached).any():
        reached |= more
    terminal = ending[reached].sum(axis=(0, 1)) > 0
    if (both := terminal & reached).any():
        raise TaskError(
            f"The environment enters state {both.argmax()} both with and without terminating, so it is neither "
            "terminal nor live. Log its episodes, and read them with Log.from_arrays."
        )
    # An outcome that can't happen pays what its pair's commonest does, unless rewards follow the state entered.
    reward = paid / np.where(T > 0, T, 1)
    reward = np.where(T > 0, reward, np.take_along_axis(reward, T.argmax(axis=2)[..., None], axis=2))
    by_entry = paid.sum(axis=(0, 1), where=~terminal[:, None, None]) / np.maximum(T[~terminal].sum(axis=(0, 1)), 1e-300)
    if np.allclose((by_entry * T)[~terminal], paid[~terminal]):
        reward = np.broadcast_to(by_entry.round(12), T.shape)
    task = Task(gamma, states=S, actions=A, reward=reward, start=start, terminal=np.flatnonzero(terminal))
    Q = solve(task, T).Q
    return Domain(
        description=f"Gymnasium's {getattr(getattr(inner, 'spec', None), 'id', None) or type(inner).__name__}.",
        task=task,
        T=T,
        priors={"simulator": priors.dirichlet(T, 10), "optimal Q": priors.normal(Q, np.ptp(Q) / 100 or 1)},
        logging_policy=np.full((S, A), 1 / A),
    )
