"""A large sparse problem, for the benchmarks of speed and scale."""

import numpy as np

import pbppl


def sparse_problem(states: int, seed: int, actions: int = 4, successors: int = 10) -> tuple[pbppl.Task, np.ndarray]:
    """A task whose rows each reach `successors` distinct random states, and its (S, A, K) transitions. γ = 0.99."""
    rng, shape = np.random.default_rng(seed), (states, actions, successors)
    gaps = rng.integers(1, states // successors, size=shape)
    following = (rng.integers(states, size=(states, actions, 1)) + gaps.cumsum(axis=2)) % states
    task = pbppl.Task(0.99, reward=rng.random(shape[:2]), successors=following, start=0, terminal=[])
    return task, rng.dirichlet(np.ones(successors), size=shape[:2])


def sparse_log(task: pbppl.Task, T: np.ndarray, steps: int, seed: int) -> pbppl.Log:
    """Runs of 100 steps of the uniformly random policy, each from a random state."""
    rng, (S, A, _), runs = np.random.default_rng([seed, 1]), T.shape, steps // 100
    states, actions = np.empty((101, runs), dtype=np.int32), rng.integers(A, size=(100, runs), dtype=np.int32)
    states[0] = rng.integers(S, size=runs)
    for t in range(100):
        slot = (T[states[t], actions[t]].cumsum(axis=1)[:, :-1] < rng.random((runs, 1))).sum(axis=1)
        states[t + 1] = task.successors[states[t], actions[t], slot]
    columns = (column.T.ravel() for column in (states[:-1], actions, states[1:]))
    return pbppl.Log.from_arrays(*columns, episode=np.arange(runs).repeat(100))
