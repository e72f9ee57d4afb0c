"""Planning and evidence against quantecon's fastest solver."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from quantecon.markov import DiscreteDP
from scipy.sparse import csr_matrix

import pbppl
from common import FIRST_SEED, print_table
from large import sparse_log, sparse_problem
from pbppl.modelling.base import as_prior
from pbppl.study.options import Options
from pbppl.tabular.learning import learn
from pbppl.tabular.problem import Layout, resolve


def least_times(*jobs: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each job's least CPU time. They take turns, so that all meet the same machine."""
    times = np.empty((rounds, len(jobs)))
    for turn, job in np.ndindex(times.shape):
        began = time.process_time()
        jobs[job]()
        times[turn, job] = time.process_time() - began
    return times.min(axis=0).tolist()


def quantecon_model(task: pbppl.Task, T: np.ndarray) -> DiscreteDP:
    """In its sparse form, in which a terminal state has one action that stays and pays nothing."""
    layout, S = Layout.of(task), len(T)
    rows, ends = T[layout.state, layout.action], np.flatnonzero(layout.terminal)
    reward = task.reward[layout.state, layout.action]
    reward = reward if reward.ndim == 1 else (reward * rows).sum(axis=1)
    row, slot = rows.nonzero()
    index = np.append(row, len(rows) + np.arange(len(ends))), np.append(layout.next_state(row, slot), ends)
    P = csr_matrix((np.append(rows[row, slot], np.ones(len(ends))), index), shape=(len(rows) + len(ends), S))
    state, action = np.append(layout.state, ends), np.append(layout.action, 0 * ends)
    return DiscreteDP(np.append(reward, 0.0 * ends), P, task.gamma, state, action)


def row(name: str, task: pbppl.Task, T: np.ndarray, log: pbppl.Log, strength: float, methods: list[str]) -> list[str]:
    peer, prior = quantecon_model(task, T), pbppl.priors.dirichlet(T, strength)
    solvers = [lambda method=method: peer.solve(method, epsilon=1e-8, max_iter=10**5) for method in methods]
    np.testing.assert_allclose(pbppl.solve(task, T).V, solvers[0]().v, atol=1e-7)
    problem, model = resolve(task, log), as_prior(prior)
    ours, fitting, whole, *theirs = least_times(
        lambda: pbppl.solve(task, T),
        lambda: learn(problem, model, Options()),
        lambda: pbppl.select(log, task, prior),
        *solvers,
    )
    fastest = f"{min(theirs):.3f} s ({methods[np.argmin(theirs)]})"
    return [name, fastest, *(f"{seconds / min(theirs):.1f}" for seconds in (ours, fitting, whole))]


def rows():
    icu = pbppl.domains.icu_sepsis()
    log = icu.sample(episodes=17_000, seed=FIRST_SEED)
    yield row("ICU-Sepsis", replace(icu.task, gamma=0.99), icu.T, log, 200, ["mpi", "pi", "vi"])
    # Here its policy iteration does not finish factorising, and its value iteration takes thousands of sweeps.
    task, T = sparse_problem(100_000, FIRST_SEED)
    yield row("100,000 states", task, T, sparse_log(task, T, 4_000_000, FIRST_SEED), 20, ["mpi"])


def main() -> None:
    print_table(["γ = 0.99", "quantecon", "`solve`", "Evidence and planning", "All of `select`"], rows())
