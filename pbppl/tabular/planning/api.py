"""`solve` and `evaluate`, for a transition array that the user gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import TaskError
from pbppl.data.task import Task
from pbppl.tabular.planning.chain import step_values
from pbppl.tabular.planning.endings import Endless
from pbppl.tabular.planning.iteration import optimal_plan
from pbppl.tabular.planning.mdp import MDP, known_transitions
from pbppl.tabular.problem import Layout, action_indices, pair_probabilities
from pbppl.tabular.problem.rewards import declared_rewards


@dataclass(frozen=True, eq=False)
class Solution:
    """An optimal policy and its values. With a horizon above 1, each has a first axis for the step, from 0.

    Attributes:
        policy: (S,) action indices, −1 in terminal states.
        V: (S,) values, 0 in terminal states.
        Q: (S, A) values, 0 in terminal states and −∞ for an action that is not allowed.
    """

    policy: Ints
    V: Floats
    Q: Floats


def solve(task: Task, T: ArrayLike) -> Solution:
    """The optimal policy when the transition probabilities are known.

    Args:
        task: A task with `reward`.
        T: (S, A, S); or (S, A, K) with `successors`; or (G, K) with `tied`.

    Example:
        >>> T = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]  # stay or switch
        >>> best = solve(Task(0.5, reward=[[0, 0], [1, 0]]), T)
        >>> best.policy, best.V
        (array([1, 0]), array([1., 2.]))
    """
    layout, mdp = known_mdp(task, T)
    try:
        plan = optimal_plan(mdp)
    except Endless as endless:
        raise endless.explained(layout.states, "the best policy") from None
    Q = np.full((*plan.V.shape, len(layout.actions)), -np.inf)
    Q[..., layout.terminal, :] = 0
    Q[..., layout.state, layout.action] = plan.Q
    return Solution(action_indices(layout, plan.pairs), plan.V, Q)


def evaluate(task: Task, T: ArrayLike, policy: Any) -> Floats:
    """The (S,) values of a policy when the transition probabilities are known; (H, S) with a horizon above 1.

    Args:
        task, T: As for `solve`.
        policy: (S,) action indices, (S, A) probabilities, a mapping of labels, one action's label, a function from
            a data frame of states to actions or their probabilities, or a `Fit`. With a horizon, also an array or a
            list of mappings with one entry for each step.

    Example:
        >>> T = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> evaluate(Task(0.5, reward=[[0, 0], [1, 0]]), T, [0, 0])
        array([0., 2.])
    """
    layout, mdp = known_mdp(task, T)
    try:
        V = step_values(mdp, pair_probabilities(layout, policy))
    except Endless as endless:
        raise endless.explained(layout.states, "the policy") from None
    return V if layout.horizon else V[0]


def known_mdp(task: Task, T: ArrayLike) -> tuple[Layout, MDP]:
    """Check a task and its transition array, and put them in sparse form."""
    array = checks.floats(T, "T", TaskError)
    if isinstance(task, Task) and task.reward is None:
        raise TaskError("The task has no rewards. Give it `reward`, of shape (S, A) or (S, A, S).")
    layout = Layout.of(task)
    return layout, known_transitions(declared_rewards(layout), array)
