"""The task and the prior as the paper has them, the empirical model, the Bellman operator and the proofs' constants."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from pbppl.core import checks
from pbppl.core.arrays import Floats
from pbppl.core.errors import LogError, PriorError, TaskError
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.modelling.base import as_prior
from pbppl.tabular.bounds.paper import lemma1_k, name_pairs, target_width
from pbppl.tabular.inference.data import DirichletPrior
from pbppl.tabular.planning.api import known_mdp
from pbppl.tabular.priors.reading import read_prior
from pbppl.tabular.problem import Layout, Problem, resolve
from pbppl.tabular.problem.rewards import declared_rewards


def without_log(task: Task) -> Problem:
    """The problem before any data. The paper assumes known rewards and γ < 1."""
    if isinstance(task, Task) and task.reward is None:
        raise TaskError("The paper assumes known rewards. Give the task `reward`, of shape (S, A) or (S, A, S).")
    layout = Layout.of(task)
    if task.horizon:
        raise TaskError("The paper assumes that there is no horizon. Give the task only a gamma (γ) below 1.")
    if task.gamma == 1:
        raise TaskError("The paper assumes that gamma (γ) is below 1, and the task's is 1. Lower it.")
    counts = csr_array((layout.n_groups, layout.width + 1))
    return Problem(layout, counts, np.zeros(layout.n_pairs), declared_rewards(layout), "declared", 0, True, ())


def dirichlet_prior(model: Any, problem: Problem) -> DirichletPrior:
    """The prior as data."""
    prior = read_prior(as_prior(model), problem)
    if not isinstance(prior, DirichletPrior):
        found = (
            "has latent sites or another distribution"
            if prior.target == DirichletPrior.target
            else f"is on {prior.target}"
        )
        raise PriorError(
            f"Equations 8 to 10 need `T` to be one Dirichlet with constant parameters, but this prior {found}. "
            "Use priors.dirichlet, or select(..., bound='paper'), which takes any prior."
        )
    return prior


def empirical_model(log: Log, task: Task) -> Floats:
    """T̂(s, a, s′) = n(s, a, s′) / n(s, a). ``solve(task, T̂)`` is the paper's empirical method.

    Its shape is (S, A, S), or (S, A, K) with `successors`. It is 0 in terminal states and for forbidden actions.

    Example:
        >>> empirical_model(Log.from_counts([[[3, 1]], [[0, 4]]]), Task(0.9, reward=[[0], [1]]))[:, 0]
        array([[0.75, 0.25],
               [0.  , 1.  ]])
    """
    problem = resolve(task, log)
    if (unvisited := np.flatnonzero(problem.pooled_visits == 0)).size:
        raise LogError(
            f"The empirical model needs a sample in every pair, and there is none in {name_pairs(problem, unvisited)}. "
            "Log more, or rule those actions out with `allowed`."
        )
    if (ending := np.flatnonzero(problem.can_end[problem.layout.group])).size:
        raise LogError(
            f"The log ends episodes without entering a terminal state, which T can't express, in "
            f"{name_pairs(problem, ending)}. Log a next state for those steps that the task lists in `terminal`."
        )
    counts = problem.counts[problem.layout.group].toarray()[:, :-1]
    return problem.layout.to_table(counts / problem.pooled_visits[:, None], 0)


def bellman(task: Task, T: ArrayLike, Q: ArrayLike) -> Floats:
    """Equation 4: BQ(s, a) = R(s, a) + γ Σ T(s, a, s′) max Q(s′, ·). With the `empirical_model` it is equation 11's B̂Q.

    Q and the result are (S, A). Q is ignored in terminal states and for forbidden actions, and returned as it is there.

    Example:
        >>> bellman(Task(0.5, reward=[[0, 0], [1, 0]]), [[[1, 0], [0, 1]], [[0, 1], [1, 0]]], [[0, 0], [4, 2]])
        array([[0., 2.],
               [3., 0.]])
    """
    layout, mdp = known_mdp(task, T)
    values = checks.floats(Q, "Q", TaskError).copy()
    if values.shape != layout.pair_of.shape:
        raise TaskError(f"Q has shape {values.shape}. This task needs {layout.pair_of.shape}, for (states, actions).")
    pairs = values[layout.state, layout.action]
    if (bad := ~np.isfinite(pairs)).any():
        raise TaskError(f"Q is {pairs[bad.argmax()]} at {layout.name(bad.argmax())}. Make it finite.")
    values[layout.state, layout.action] = mdp.backup(layout.best(pairs))
    return values


def proven_k(task: Task) -> float:
    """Lemma 1's k: if every pair of T̂ is within kε of T in L1, every policy's Q̂ is within ε of its Q.

    It is (1 − γ)² / (γ · span) for (S, A) rewards and 2 (1 − γ)² / span for (S, A, S) ones. The span of the
    rewards includes 0 if the task has terminal states.

    Example:
        >>> proven_k(Task(0.5, reward=[[0], [1]]))
        0.5
    """
    return lemma1_k(without_log(task))


def proven_c(task: Task) -> float:
    """Theorem 3's c: the width of the range of r + γ max Q, which is span / (1 − γ) unless `return_range` narrows it.

    Example:
        >>> proven_c(Task(0.5, reward=[[0], [1]]))
        2.0
    """
    return target_width(without_log(task))
