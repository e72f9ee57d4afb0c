"""Equations 8 to 10: Theorem 2 for one deterministic policy, with the prior's mass of the models that it is best in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincc, betaincinv, betaln, xlog1py, xlogy

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import PolicyError, TaskError
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.modelling.base import as_prior
from pbppl.paper.models import dirichlet_prior, empirical_model, proven_k, without_log
from pbppl.study.study import check_types
from pbppl.tabular.bounds.paper import Theorem2, checked, lemma1_k, theorem2
from pbppl.tabular.inference.data import by_group
from pbppl.tabular.inference.dirichlet import DirichletFamily
from pbppl.tabular.planning import empirical_mdp, solve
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
        check_types(log, task)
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
        warnings = self.warnings + self.unmet + ((if_none,) if kl == np.inf else ())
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


def margin(task: Task, T: ArrayLike) -> float:
    """Equation 10: θ = kη/2. Any model whose every pair is nearer than θ to T's, in L1, has T's optimal policy.

    k is `proven_k`, and η the smallest gap between a state's best and second-best action. A tie makes it 0.

    Example:
        >>> margin(Task(0.5, reward=[[0, 0], [1, 0]]), [[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
        0.125
    """
    k = proven_k(task)
    best = solve(task, T)
    Q = np.sort(best.Q[best.policy >= 0], axis=1)
    eta = float((Q[:, -1:] - Q[:, :-1]).min(initial=np.inf))
    return k * eta / 2 if eta > 1e-12 * np.abs(best.V).max() else 0.0


@checked
def log_ball_mass(task: Task, prior: Callable[..., Any], T: ArrayLike, radius: float) -> float:
    """A lower bound on the log of a Dirichlet prior's mass within `radius` of T, in L1, in every pair.

    A Dirichlet is a sequence of independent Betas: each outcome's share v of the probability that is still left.
    Two pairs differ by at most ``2 Σ left · |v − v′|``, so the ball holds a box in v.
    With two outcomes that is all of it.

    Example:
        >>> from pbppl import priors
        >>> T, task = np.full((2, 1, 2), 0.5), Task(0.9, reward=[[0], [1]])
        >>> round(float(np.exp(log_ball_mass(task, priors.dirichlet(T, 2), T, 0.1))), 6)  # 0.45 to 0.55, twice.
        0.01
    """
    p, alpha = _sorted_outcomes(task, prior, T)
    if radius == 0 or radius >= 2:
        return 0.0 if radius else -np.inf
    left = _tail_sums(p)
    later = _tail_sums(alpha)[:, 1:]
    p = p[:, :-1]
    alpha = alpha[:, :-1]
    left = left[:, :-1]
    # Once T has nothing left, or the prior has, the remaining shares are free. The last outcome of both takes all.
    fixed = (left > 0) & (alpha + later > 0) & ((later > 0) | (p < left))
    slack = radius / (2 * np.maximum(fixed.sum(axis=1, keepdims=True), 1))
    low, high = (np.clip((p + side)[fixed] / left[fixed], 0, 1) for side in (-slack, slack))
    return float(_log_beta_mass(alpha[fixed], later[fixed], low, high).sum())


@checked
def margin_bound(
    log: Log,
    task: Task,
    prior: Callable[..., Any],
    T: ArrayLike | None = None,
    *,
    k: float | None = None,
    delta: float = 0.05,
) -> PolicyBound:
    """Equation 9 for T's optimal policy, with the prior mass of T's `margin` ball in place of p(T_π).

    It needs no draws. T may depend on the log, and is by default the `empirical_model`. `k` is the proven one
    unless given, and changes only the penalty: a wider ball could hold other policies.

    Example:
        >>> from pbppl import priors
        >>> task, even = Task(0.5, reward=[[0, 0], [1, 1]]), priors.dirichlet(np.full((2, 2, 2), 0.5), 2)
        >>> log = Log.from_counts([[[9000, 1000], [1000, 9000]], [[1000, 9000], [9000, 1000]]])
        >>> bound = margin_bound(log, task, even)
        >>> bound.policy, round(bound.kl, 1), round(bound.objective, 2)
        (array([1, 0]), 9.2, 1.26)
    """
    equation = Equation9.of(log, task, prior, k)
    task = equation.problem.task
    T = empirical_model(log, task) if T is None else T
    theta = margin(task, T)
    cause = "The prior has no mass within T's margin" if theta else "Two actions are tied for best in T"
    if_none = f"{cause}, so the bound says nothing. Pass another T, such as a posterior mean, or use support_bound."
    return equation.bound(solve(task, T).policy, log_ball_mass(task, prior, T, theta), delta, if_none)


def _sorted_outcomes(task: Task, model: Callable[..., Any], T: ArrayLike) -> tuple[Floats, Floats]:
    """Each group's (G, K) probabilities and concentration, from its likeliest outcome down."""
    problem = without_log(task)
    layout = problem.layout
    prior = dirichlet_prior(model, problem)
    given = by_group(layout.transitions_by_pair(checks.floats(T, "T", TaskError), "T", TaskError), layout, "T")
    p = np.zeros(given.shape)
    alpha = prior.alpha.toarray()[:, :-1]
    group, slot = np.nonzero(given)
    np.add.at(p, (group, layout.merged(group, slot)), given[group, slot])
    possible = layout.outcomes()
    alpha[possible] += (prior.flat / layout.n_outcomes)[possible[0]]
    order = np.argsort(-p, axis=1, kind="stable")
    return np.take_along_axis(p, order, axis=1), np.take_along_axis(alpha, order, axis=1)


def _tail_sums(pairs: Floats) -> Floats:
    return np.cumsum(pairs[:, ::-1], axis=1)[:, ::-1]


def _log_beta_mass(a: Floats, b: Floats, low: Floats, high: Floats) -> Floats:
    """ln P(low ≤ Beta(a, b) ≤ high). Where rounding would spoil it, the width times a lower bound on the density."""
    with np.errstate(all="ignore"):
        upper = low > a / (a + b)
        outer = np.where(upper, betaincc(a, b, low), betainc(a, b, high))
        mass = outer - np.where(upper, betaincc(a, b, high), betainc(a, b, low))
        ends = np.array([low, high])
        least = xlogy(a - 1, ends).min(axis=0) + xlog1py(b - 1, -ends).min(axis=0) - betaln(a, b)
        rough = np.where(high > low, least + np.log(high - low), -np.inf)
        logs = np.where(mass > np.maximum(1e-8 * outer, 1e-300), np.log(mass), rough)
        return np.where(a == 0, np.log(1.0 * (low == 0)), np.where(b == 0, np.log(1.0 * (high == 1)), logs))
