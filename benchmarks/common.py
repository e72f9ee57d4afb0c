"""What the benchmarks share: random MDPs, the maximum-likelihood baseline, and table printing."""

import resource
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

import pbppl
from pbppl.domains import Domain

#: Reported runs start here. Anything tuned uses smaller seeds.
FIRST_SEED = 1000


def random_mdp(seed: int, states: int = 20, actions: int = 4, branching: int = 4, gamma: float = 0.9) -> Domain:
    """Each row reaches `branching` random states with Dirichlet(1) weights. Entering a state pays Uniform(0, 1)."""
    rng = np.random.default_rng([seed, 1])
    T = np.zeros((states, actions, states))
    for row in T.reshape(-1, states):
        row[rng.choice(states, branching, replace=False)] = rng.dirichlet(np.ones(branching))
    reward = np.broadcast_to(rng.random(states), T.shape)
    task = pbppl.Task(
        gamma, states=states, actions=actions, reward=reward, start=np.full(states, 1 / states), terminal=[]
    )
    return Domain("A random MDP.", task, T, {}, np.full((states, actions), 1 / actions))


def maximum_likelihood(domain: Domain, log: pbppl.Log) -> Any:
    """The optimum of the observed frequencies, with unvisited rows uniform."""
    counts = np.zeros(domain.T.shape)
    np.add.at(counts, (log.state, log.action, log.next_state), log.weights)
    counts[counts.sum(axis=-1) == 0] = 1
    return pbppl.solve(domain.task, counts / counts.sum(axis=-1, keepdims=True))


def mapped(work: Callable, items: Iterable, executor: Executor | None) -> list:
    """In order, so that the results do not depend on the executor."""
    return list(map(work, items) if executor is None else executor.map(work, items))


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def mean_se(values: Sequence[float], digits: int = 3) -> str:
    """The mean and its standard error."""
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.{digits}f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, detail: bool = False) -> None:
    """A Markdown table, printed row by row as the rows arrive. A `detail` goes to the terminal, and not to the page."""
    file = sys.stderr if detail else sys.stdout
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", file=file)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", file=file, flush=True)
