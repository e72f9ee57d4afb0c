"""The two empirical terms of the paper's bounds, each a mean over a posterior's draws."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.core.parallel import progress
from pbppl.tabular.bounds.coupled import nested_concentrations, nested_means, probabilities
from pbppl.tabular.planning import Outcomes, empirical_mdp, optimal_plan
from pbppl.tabular.planning.chain import chain_values, follow
from pbppl.tabular.planning.dense import DenseBuilder, tells_apart
from pbppl.tabular.posterior import Belief, Cells
from pbppl.tabular.posterior.cells import LISTED
from pbppl.tabular.problem import Problem

#: Draws are reweighted for a larger λ only while they stay worth this share of their number.
LEAST_SHARE = 0.8


def td_error(belief: Belief, draws: int, seed: int) -> float:
    """E_q ‖Q − B̂Q‖∞. A drawn model's Q is its optimal one. Theorem 3's proof needs bounded Q, so it is clipped."""
    belief.problem.layout.refuse_horizon("The TD error's Q", "Use `q.log_likelihood` in the bound.")
    problem = belief.problem
    mdp = empirical_mdp(belief.problem)
    total = 0.0
    for batch in belief.q_draws(draws, seed):
        Q = np.clip(batch, *problem.value_range or (-np.inf, np.inf))
        backed_up = mdp.reward + mdp.gamma * (mdp.moves @ problem.layout.best(Q).T).T
        total += float(np.abs(Q - backed_up).max(axis=1).sum())
    return total / draws


def empirical_values(family: Sequence[Belief], draws: int, seed: int, least_share: float = LEAST_SHARE) -> Floats:
    """For each posterior, the mean value in the empirical MDP of the optimal policies of its draws."""
    problem = family[0].problem
    problem.layout.refuse_horizon("The empirical value's policy", "Use `q.log_likelihood` in the bound.")
    if problem.layout.gamma == 1 or (nested := nested_concentrations(family)) is None:
        return np.array([_plain_mean(q, draws, seed) for q in family])
    cells, concentrations = nested
    dense = len(problem.layout.states) <= LISTED and tells_apart(problem.rewards)
    solve = _dense_solver(cells) if dense else partial(_solve_sparse, cells)
    rng = np.random.default_rng(seed)
    totals = np.zeros(len(family))
    with progress("Solving draws", draws * len(family)) as bar:
        for chunk in family[0].transitions.chunks(draws):
            share = least_share if len(chunk) >= 50 else np.inf  # Weights normalised over few draws are biased.
            for j, mean in enumerate(nested_means(solve, cells, concentrations, len(chunk), share, rng)):
                totals[j] += len(chunk) * mean
                bar.update(len(chunk))
    return totals / draws


def _plain_mean(belief: Belief, draws: int, seed: int) -> float:
    problem = belief.problem
    pairs = map(problem.layout.first_pairs, belief.optimal_pairs(draws, seed))
    chunks = (batch[chunk] for batch in pairs for chunk in belief.transitions.chunks(len(batch)))
    return sum(_values(problem, chunk).sum() for chunk in chunks) / draws


def _dense_solver(cells: Cells) -> Callable[[Floats], Floats]:
    """A function from (E, n) gamma variates to the empirical values of their n models' optimal policies."""
    builder = DenseBuilder(cells.problem.rewards, cells.bounds, cells.slot)
    empirical = builder.batch(cells.counts[:, None])
    start = cells.problem.task.start

    def solve(variates: Floats) -> Floats:
        policies = builder.batch(variates).optimal()
        keys = np.ascontiguousarray(policies.T, dtype=np.int32).view(f"V{4 * len(policies)}").ravel()
        _, distinct, which = np.unique(keys, return_index=True, return_inverse=True)
        return (start @ empirical.values(policies[:, distinct]))[which]

    return solve


def _solve_sparse(cells: Cells, variates: Floats) -> Floats:
    problem = cells.problem
    T = probabilities(cells, variates).T
    models = Outcomes(cells.bounds, np.broadcast_to(cells.slot, T.shape), T).mdp(problem.rewards)
    return _values(problem, problem.layout.first_pairs(optimal_plan(models).optimal.reshape(len(T), -1)))


def _values(problem: Problem, pairs: Ints) -> Floats:
    """The value from the start, in the empirical MDP, of each of n policies, given as the (n, S) pairs they take."""
    mdp = empirical_mdp(problem).finite()
    policies = np.zeros((len(pairs), problem.layout.n_pairs))
    np.put_along_axis(policies, pairs[:, mdp.live], 1, axis=1)
    return chain_values(follow(mdp.repeated(len(pairs)), policies.ravel())).reshape(len(pairs), -1) @ problem.task.start
