"""Reading a task and a prior for the paper's functions, most of which see no log."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pbppl.errors import PriorError, TaskError
from pbppl.priors.data import DirichletPrior
from pbppl.priors.model import as_prior
from pbppl.priors.precision import one_job
from pbppl.problem import Layout, Problem
from pbppl.problem.rewards import declared_rewards
from pbppl.task import Task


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


@one_job()
def dirichlet_prior(model: Any, problem: Problem, notes: list[str]) -> DirichletPrior:
    """The prior as data. What was assumed is added to `notes`."""
    prior = as_prior(model).read(problem, notes)
    if not isinstance(prior, DirichletPrior):
        found = "is on Q" if prior.target == "Q" else "has latent sites or another distribution"
        raise PriorError(
            f"Equations 8 to 10 need `T` to be one Dirichlet with constant parameters, but this prior {found}. "
            "Use priors.dirichlet, or select(..., bound='paper'), which takes any prior."
        )
    return prior
