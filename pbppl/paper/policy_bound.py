"""Equation 9: Theorem 2 for one deterministic policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pbppl.arrays import Floats, Ints
from pbppl.bounds.theorem2 import Theorem2, lemma1_k, theorem2
from pbppl.data import Log
from pbppl.errors import PolicyError
from pbppl.paper.inputs import dirichlet_prior, without_log
from pbppl.planning import empirical_mdp
from pbppl.planning.chain import policy_values
from pbppl.priors.model import as_prior
from pbppl.problem import Layout, Problem, action_indices, pair_probabilities, resolve
from pbppl.task import Task


@dataclass(frozen=True, eq=False)
class PolicyBound:
    """Equation 9 for one policy, which may have been chosen with the log.

    Attributes:
        policy: (S,) action indices, −1 in terminal states.
        empirical: Its value from the start in the empirical MDP.
        kl: An upper bound on −ln p(T_π), where T_π holds the models in which it is optimal.
        objective: `empirical` less Theorem 2's penalty.
        proven: Whether the theorem's conditions hold, so that the policy's true value is at least `objective`
            with probability 1 − δ. Otherwise that is a score.
        warnings: Each names its mend.
    """

    policy: Ints
    empirical: float
    kl: float
    objective: float
    proven: bool
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Setting:
    """A log, a task and a prior to which Theorem 2 applies. `doubts` say why it would only give a score."""

    problem: Problem
    k: float
    doubts: tuple[str, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, log: Log, task: Task, prior: Any, k: float | None) -> "Setting":
        other = as_prior(prior).source_log()
        problem = resolve(task, log, others=[] if other is None else [other])
        without_log(problem.task)  # It refuses what the paper rules out.
        doubts, notes = Theorem2(k).check(problem), list(problem.warnings)
        dirichlet_prior(prior, problem, notes)
        if other is not None:
            doubts.append(
                "The prior is made from a log, and these functions can't tell that it shares no data with this one, "
                "so the objective is only a score. If it shares none, give the prior as priors.dirichlet."
            )
        return cls(problem, lemma1_k(problem) if k is None else k, tuple(doubts), tuple(notes))

    def bound(self, policy: Any, log_mass: float, delta: float, if_none: str) -> PolicyBound:
        """q is the prior within a set of models that share this optimal policy, so the KL is −`log_mass`."""
        problem, layout = self.problem, self.problem.layout
        pairs = deterministic(layout, policy)
        value = float(policy_values(empirical_mdp(problem), pairs)[0] @ problem.task.start)
        kl, n_min = max(0.0, -log_mass), float(problem.pooled_visits.min())
        objective = theorem2(value, kl, n_states=len(layout.states), n_min=n_min, k=self.k, delta=delta)
        warnings = (*self.notes, *self.doubts, *[if_none] * (kl == np.inf))
        actions = action_indices(layout, layout.first_pairs(pairs > 0))
        return PolicyBound(actions, value, kl, objective, not self.doubts, warnings)


def deterministic(layout: Layout, policy: Any) -> Floats:
    """(P,) 1 in each pair that a policy takes."""
    pairs = pair_probabilities(layout, policy)
    if (mixed := (pairs > 0) & (pairs < 1)).any():
        raise PolicyError(
            f"The policy takes {layout.name(mixed.argmax())} with probability {pairs[mixed.argmax()]:g}, but equations "
            "8 to 10 are about deterministic policies. Give one action for each state."
        )
    return pairs
