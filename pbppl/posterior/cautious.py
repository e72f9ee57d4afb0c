"""The rule of caution: where the log is thin expect the worst, and expect no leaps anywhere."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from pbppl.arrays import Floats, run_ids, sum_by
from pbppl.planning import MDP, Adversary, Outcomes
from pbppl.posterior.cells import Cells
from pbppl.problem import Problem, Rewards


def imaginary_visits(n: Floats, reference_weight: Floats, caution: float) -> Floats:
    """(G, J) worst-case visits, for groups with (G,) real ones, and this (G, J) weight on the reference.

    A visited pair gets ½ (caution − n / the visited pairs' mean n), if that is positive: visits that all pairs
    got alike would favour no action, and only make the plan short-sighted. An unvisited pair gets ½ caution where
    the prior is trusted in full, rising to 2 · caution where it is ignored. The factors were tuned once, for
    all of the benchmarks' domains together.
    """
    thin = np.maximum(caution - n * np.count_nonzero(n) / max(n.sum(), 1), 0) / 2
    return thin[:, None] + 1.5 * caution * (n == 0)[:, None] * reference_weight


def cautious_rewards(problem: Problem, caution: float) -> Rewards:
    """Estimated means, each lowered by ½ `caution` times the excess of its posterior sd over a logged step's.

    A doubt that all pairs share would favour no action, and only make endings look good.
    """
    rewards = problem.rewards
    if rewards.se is None:
        return rewards
    usual = problem.visits @ rewards.se / max(problem.visits.sum(), 1)
    values = rewards.values - caution / 2 * np.maximum(rewards.se - usual, 0)
    if not rewards.gamma:  # The level then decides nothing, and a high one would turn small differences into ties.
        values -= values.max()
    return replace(rewards, values=values, ended=values)


def cautious_model(
    cells: Cells, named: Floats, evenly: Floats, placed: Floats, rewards: Rewards, caution: float
) -> tuple[MDP, Adversary | None]:
    """The MDP to plan in, and the adversary, from the three parts of each group's probability.

    Args:
        named: (E,) what the log and the prior put on the stored outcomes.
        evenly: (G,) what the reference spreads over all outcomes alike.
        placed: (G,) what the imaginary visits put on the worst.
    """
    problem = cells.problem
    layout = cells.problem.layout
    if caution and layout.successors is None and layout.task.tied is None:
        ending = (cells.slot == layout.width) * (evenly / cells.n_outcomes)[cells.group]
        rest = evenly * layout.width / cells.n_outcomes
        outcomes = Outcomes(cells.bounds, cells.slot[None], (named + ending)[None], rest)
        mdp = _kept_near(outcomes.mdp(rewards), problem, rewards, min(caution, 1))
    else:
        mdp = cells.outcomes(named, evenly).mdp(rewards)
    pairs = np.flatnonzero(placed[layout.group])
    group = layout.group[pairs]
    return mdp, Adversary(pairs, placed[group], problem.can_end[group], rewards) if len(pairs) else None


def _kept_near(mdp: MDP, problem: Problem, rewards: Rewards, extent: float) -> MDP:
    """Move the even remainder towards the k states that any action was seen to lead to: 1/(k + 1) to each."""
    layout = problem.layout
    S = mdp.n_states
    seen = problem.counts[:, :S].tocoo()
    nearby = csr_array((seen.data, (layout.state[seen.row], seen.col)), shape=(S, S))
    nearby.data = extent / (np.diff(nearby.indptr) + 1)[run_ids(nearby.indptr)]
    if rewards.by == "pair":
        return replace(mdp, nearby=nearby)
    if rewards.by == "next state":
        paid = (nearby @ rewards.values)[layout.state]
    else:
        each = nearby[layout.state].tocoo()
        paid = sum_by(each.row, each.data * rewards.values[each.row, each.col], layout.n_pairs)
    change = paid - nearby.sum(axis=1)[layout.state] * rewards.uniform_mean
    return replace(mdp, nearby=nearby, reward=mdp.reward + mdp.rest * change)
