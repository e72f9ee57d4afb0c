"""Equations 8 and 9: the prior mass of the models in which a policy is optimal, and the bound that it gives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from pbppl import checks
from pbppl.bounds.arguments import checked
from pbppl.data import Log
from pbppl.inference.dirichlet import DirichletFamily
from pbppl.paper.inputs import dirichlet_prior, without_log
from pbppl.paper.policy_bound import PolicyBound, Setting, deterministic
from pbppl.task import Task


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
    problem, draws, seed = without_log(task), checks.count(draws, "draws"), checks.count(seed, "seed", least=0)
    layout, models = problem.layout, DirichletFamily(problem, dirichlet_prior(prior, problem, []), 1.0).at(1.0).belief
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
    setting = Setting.of(log, task, prior, k)
    mass = support_mass(setting.problem.task, prior, policy, delta=delta / 2, draws=draws, seed=seed).lower
    if_none = (
        f"The policy is optimal in none of {draws:,} draws from the prior, so the bound says nothing. "
        "Raise `draws`, or use margin_bound."
    )
    return setting.bound(policy, math.log(mass) if mass else -math.inf, delta / 2, if_none)
