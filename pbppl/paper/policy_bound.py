"""Equation 9, which is Theorem 2 for one deterministic policy, with equation 8's prior mass of that policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import PolicyError
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.modelling.model import as_prior
from pbppl.paper.models import dirichlet_prior, without_log
from pbppl.tabular.bounds.paper import Theorem2, checked, lemma1_k, theorem2
from pbppl.tabular.inference.dirichlet import DirichletFamily
from pbppl.tabular.planning import empirical_mdp
from pbppl.tabular.planning.chain import policy_values
from pbppl.tabular.problem import Layout, Problem, action_indices, pair_probabilities, resolve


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
class Equation9:
    """A log, a task and a prior to which Theorem 2 applies. `unmet` says why it would only give a score."""

    problem: Problem
    k: float
    unmet: tuple[str, ...]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, log: Log, task: Task, prior: Any, k: float | None) -> "Equation9":
        other = as_prior(prior).source_log()
        problem = resolve(task, log, others=[] if other is None else [other])
        without_log(problem.task)  # It refuses what the paper rules out.
        unmet = Theorem2(k).check(problem)
        warnings = (*problem.warnings, *dirichlet_prior(prior, problem).warnings)
        if other is not None:
            unmet.append(
                "The prior is made from a log, and these functions can't tell that it shares no data with this one, "
                "so the objective is only a score. If it shares none, give the prior as priors.dirichlet."
            )
        return cls(problem, lemma1_k(problem) if k is None else k, tuple(unmet), warnings)

    def bound(self, policy: Any, log_mass: float, delta: float, if_none: str) -> PolicyBound:
        """q is the prior within a set of models that share this optimal policy, so the KL is −`log_mass`."""
        problem = self.problem
        layout = self.problem.layout
        pairs = deterministic(layout, policy)
        value = float(policy_values(empirical_mdp(problem), pairs)[0] @ problem.task.start)
        kl = max(0.0, -log_mass)
        n_min = float(problem.pooled_visits.min())
        objective = theorem2(value, kl, n_states=len(layout.states), n_min=n_min, k=self.k, delta=delta)
        warnings = (*self.warnings, *self.unmet, *[if_none] * (kl == np.inf))
        actions = action_indices(layout, layout.first_pairs(pairs > 0))
        return PolicyBound(actions, value, kl, objective, not self.unmet, warnings)


def deterministic(layout: Layout, policy: Any) -> Floats:
    """(P,) 1 in each pair that a policy takes."""
    pairs = pair_probabilities(layout, policy)
    if (mixed := (pairs > 0) & (pairs < 1)).any():
        raise PolicyError(
            f"The policy takes {layout.name(mixed.argmax())} with probability {pairs[mixed.argmax()]:g}, but equations "
            "8 to 10 are about deterministic policies. Give one action for each state."
        )
    return pairs


class Mass(NamedTuple):
    """A probability estimated from draws, and its one-sided Clopper–Pearson `lower` limit."""

    estimate: float
    lower: float


@checked
def support_mass(
    task: Task, prior: Callable[..., Any], policy: Any, *, delta: float = 0.05, draws: int = 10_000, seed: int = 0
) -> Mass:
    """Equation 8's p(T_π): the share of a Dirichlet prior's models whose optimal policy is this one.

    Ties go to the first action, so that the masses of all policies sum to 1. `lower` holds with probability 1 − δ.

    Example:
        >>> from pbppl import priors
        >>> task, even = Task(0.9, reward=[[0, 0], [1, 1]]), priors.dirichlet(np.full((2, 2, 2), 0.5), 2)
        >>> round(support_mass(task, even, [0, 1]).estimate, 2)  # The four policies are alike.
        0.25
    """
    problem = without_log(task)
    draws = checks.count(draws, "draws")
    seed = checks.count(seed, "seed", least=0)
    layout = problem.layout
    models = DirichletFamily(problem, dirichlet_prior(prior, problem), 1.0).at(1.0).belief
    pairs = layout.first_pairs(deterministic(layout, policy) > 0)
    own_seed = int(np.random.default_rng([seed, 8]).integers(2**63))  # The policy may come from draws with `seed`.
    hits = sum((layout.first_pairs(best) == pairs).all(axis=1).sum() for best in models.optimal_pairs(draws, own_seed))
    return Mass(float(hits / draws), float(betaincinv(hits, draws - hits + 1, delta)) if hits else 0.0)


@checked
def support_bound(
    log: Log,
    task: Task,
    prior: Callable[..., Any],
    policy: Any,
    *,
    k: float | None = None,
    delta: float = 0.05,
    draws: int = 10_000,
    seed: int = 0,
) -> PolicyBound:
    """Equation 9: Theorem 2 for a deterministic policy, with KL = −ln p(T_π).

    Half of δ goes to the lower limit of `support_mass`, and half to the theorem. `k` is the proven one unless given.

    Example:
        >>> from pbppl import priors
        >>> task, even = Task(0.5, reward=[[0, 0], [1, 1]]), priors.dirichlet(np.full((2, 2, 2), 0.5), 2)
        >>> log = Log.from_counts([[[9000, 1000], [1000, 9000]], [[1000, 9000], [9000, 1000]]])
        >>> bound = support_bound(log, task, even, [1, 0])
        >>> round(bound.empirical, 2), round(bound.objective, 2), bound.proven
        (1.4, 1.29, True)
    """
    equation = Equation9.of(log, task, prior, k)
    mass = support_mass(equation.problem.task, prior, policy, delta=delta / 2, draws=draws, seed=seed).lower
    if_none = (
        f"The policy is optimal in none of {draws:,} draws from the prior, so the bound says nothing. "
        "Raise `draws`, or use margin_bound."
    )
    return equation.bound(policy, math.log(mass) if mass else -math.inf, delta / 2, if_none)
