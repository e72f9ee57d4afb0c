"""Gymnasium's tabular environments."""

import math
from collections.abc import Generator, Iterator
from copy import copy, deepcopy
from typing import Any

import numpy as np

from pbppl import priors
from pbppl.core.arrays import Ints
from pbppl.core.errors import TaskError
from pbppl.core.labels import plain
from pbppl.data.task import Task
from pbppl.domains.domain import Domain
from pbppl.tabular.planning import solve

#: How many steps are taken in whole episodes, and at most how many more from states that are set.
_STEPS = 1000
_LONGEST_EPISODE = 250
#: Up to this many different rewards and endings are each aimed at this many times.
_KINDS = 50
_TRIES = 30
#: Wrappers that only record or show the steps, and must not get these.
_RECORDERS = ("DataCollector", "RecordVideo", "HumanRendering", "RenderCollection", "Monitor")


def from_gymnasium(env: Any, *, gamma: float = 0.99) -> Domain:
    """A domain from an environment with a transition table `P`, such as FrozenLake, Taxi or CliffWalking.

    A state is terminal if a terminated step that can happen enters it. A successor that the table lists
    twice is one outcome, with its mean reward. The logging policy is uniform, and there is no time
    limit. The priors are "simulator", the true transitions at strength 10, and "optimal Q", the
    true Q-values give or take a hundredth of their range.

    The table is checked against real steps of a copy of the environment. A wrapper or an option that makes them
    differ, as `TransformReward` and Taxi's `fickle_passenger` do, is refused.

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
    if hasattr(env, "step"):
        _check_steps(env, inner, np.flatnonzero(reached))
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


def _check_steps(env: Any, inner: Any, live: Ints) -> None:
    """Refuse an environment whose real steps are not the table's."""
    mend = (
        "A wrapper or an option changes what the table `P` says. Pass env.unwrapped, made without that option; "
        "or log its episodes, and read them with Log.from_arrays."
    )
    try:
        fault = next(_Probe(env, inner).faults(live), None)
    except Exception as cause:
        raise TaskError(f"{env} can't be run as its table says ({type(cause).__name__}: {cause}). {mend}") from cause
    if fault:
        raise TaskError(f"{env} {fault}. {mend}")


class _Probe:
    """A copy of an environment, with its wrappers, to take steps in. The original and its recordings are untouched."""

    def __init__(self, env: Any, inner: Any) -> None:
        self.inner = copy(inner)
        self.inner.render_mode = None
        copies = {id(inner): self.inner}
        wrappers = []
        while env is not inner:
            wrappers.append(env)
            env = env.env
        self.env = self.inner
        for wrapper in reversed(wrappers):
            if type(wrapper).__name__ not in _RECORDERS:
                self.env = deepcopy(wrapper, copies)
            copies[id(wrapper)] = self.env
        self.env.reset(seed=0)

    def faults(self, live: Ints) -> Iterator[str]:
        """From whole episodes, which show what a wrapper remembers; then from single steps, for every reward."""
        rng = np.random.default_rng(0)
        table = self.inner.P
        state = None
        for step in range(_STEPS):
            if state is None or step % _LONGEST_EPISODE == 0:
                state = self.env.reset()[0]
                if not (np.ndim(state) == 0 and state in table and self.inner.initial_state_distrib[state] > 0):
                    yield f"starts in {state!r:.60}, which is no first state of its table"
            state = yield from self._step(state, int(rng.integers(len(table[0]))))
        if not hasattr(self.inner, "s"):  # Gymnasium's own keep their state there.
            return
        pairs = [(int(state), action) for state in live for action in range(len(table[0]))]
        by_kind = {tuple(outcome[2:]): pair for pair in pairs for outcome in table[pair[0]][pair[1]] if outcome[0]}
        some = [pairs[i] for i in rng.permutation(len(pairs))[:_STEPS]]
        for state, action in list(by_kind.values())[:_KINDS] * _TRIES + some:
            self.env.reset()
            self.inner.s = state
            yield from self._step(state, action)

    def _step(self, state: int, action: int) -> Generator[str, None, int | None]:
        """Returns the next state, or `None` if the episode is over."""
        entered, reward, terminated, truncated, _ = self.env.step(action)
        listed = (outcome[1:] for outcome in self.inner.P[state][action] if outcome[0])
        if not any(
            np.array_equal(entered, to) and math.isclose(reward, paid, rel_tol=1e-6) and terminated == ends
            for to, paid, ends in listed
        ):
            outcome = f"{plain(entered)!r:.60} with reward {reward:g}{', and ended' * bool(terminated)}"
            yield f"went from state {state} by action {action} to {outcome}, which its table does not list"
        return None if terminated or truncated else int(entered)
