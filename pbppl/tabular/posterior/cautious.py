"""The cautious plan: where the log is thin, expect the worst, expect no leaps, and heed the other evidence."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Floats, run_ids, sum_by
from pbppl.core.pooling import Moments
from pbppl.tabular.planning import MDP, Adversary, Outcomes, Plan, optimal_plan
from pbppl.tabular.planning.adversary import backup
from pbppl.tabular.planning.endings import idle_pairs
from pbppl.tabular.posterior.advantages import corrections
from pbppl.tabular.posterior.cells import Cells
from pbppl.tabular.problem import Problem, Rewards

#: A pair with this many visits is not thin, however many the others have.
_ENOUGH = 16
#: An unvisited pair gets this many more imaginary visits at a caution of 1, as far as no prior is trusted there.
_UNTRIED = 1.5
#: How many of its excess standard deviations are taken off a mean reward at a caution of 1.
_REWARD_MARGIN = 0.5
#: The share of the reference that a visited pair keeps. All of it would blur what an action does, but not its cost.
_REFERENCE_KEPT = 0.1


def imaginary_visits(n: Floats, reference_weight: Floats, caution: float) -> Floats:
    """The (G, J) worst-case visits of groups that have (G,) real ones, and this (G, J) weight on the reference."""
    untried = np.where(n[:, None] == 0, _UNTRIED * caution * reference_weight, 0)
    return _thin_visits(n, caution)[:, None] + untried


def _thin_visits(n: Floats, caution: float) -> Floats:
    """A pair gets ½ (caution − n / n̄) imaginary visits, if that is positive.

    n̄ is the visited pairs' mean n, since visits that all pairs got alike would favour no action. But it is at most 16,
    or one large penalty would weigh on every step of a long path.
    """
    usual = np.clip(n.sum() / max(np.count_nonzero(n), 1), 1, _ENOUGH)
    return np.maximum(caution - n / usual, 0) / 2


def _with_own_rewards(problem: Problem, extent: Floats) -> Problem:
    """Where steps follow, move each visited pair's pooled reward this (P,) share of the way to its own logged mean.

    What an action pays is often offset by where it leads, so it is the two together that are pooled, as advantages.
    """
    rewards = problem.rewards
    own = rewards.unpooled
    if rewards.se is None or own.se is None or not rewards.gamma:
        return problem
    extent = np.where(problem.visits > 0, extent, 0)
    values = rewards.values + extent * (own.values - rewards.values)
    se = rewards.se + extent * (own.se - rewards.se)
    return replace(problem, rewards=replace(rewards, values=values, ended=values, se=se))


def cautious_rewards(problem: Problem, caution: float, placed: Floats) -> Rewards:
    """Lower each estimated mean reward by the excess of its posterior standard deviation over a logged step's.

    A doubt that all pairs share would favour no action, and only make endings look good. Where steps follow, the (P,)
    share that is `placed` pays the lowest mean: a reward borrowed for an untried pair could else be collected for ever.
    """
    rewards = problem.rewards
    if rewards.se is None:
        return rewards
    usual = problem.visits @ rewards.se / max(problem.visits.sum(), 1)
    values = rewards.values - _REWARD_MARGIN * caution * np.maximum(rewards.se - usual, 0)
    if rewards.gamma:
        values -= placed * (values - values.min())
    else:  # The level then decides nothing, and a high one would turn small differences into ties.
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
    layout = problem.layout
    dropped = np.where(cells.n > 0, min(caution, 1) * (1 - _REFERENCE_KEPT) * evenly, 0)
    evenly = evenly - dropped
    named = named * (1 + dropped / np.maximum(cells.total(named), 1e-300))[cells.group]
    if caution and layout.successors is None and layout.task.tied is None:
        ending = np.where(cells.slot == layout.width, (evenly / cells.n_outcomes)[cells.group], 0)
        rest = evenly * layout.width / cells.n_outcomes
        outcomes = Outcomes(cells.bounds, cells.slot[None], (named + ending)[None], rest)
        mdp = _kept_near(outcomes.mdp(rewards), problem, rewards, min(caution, 1))
    else:
        mdp = cells.outcomes(named, evenly).mdp(rewards)
    pairs = np.flatnonzero(placed[layout.group])
    group = layout.group[pairs]
    adversary = Adversary(pairs, placed[group], problem.can_end[group], rewards) if len(pairs) else None
    return mdp, adversary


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


def cautious_plan(
    problem: Problem,
    cells: Cells,
    parts: Sequence[Floats],
    prior: Floats,
    trusts: dict[str, Floats],
    caution: float,
    charge: Floats,
) -> Plan:
    """Plan in the cautious model, correct its advantages at that plan's values, and plan again.

    Args:
        problem: The problem, with the posterior's rewards.
        parts: The three parts of each group's probability, as `cautious_model` takes them.
        prior: The pseudo-counts that a prior on `T` adds to the cells.
        trusts: The (P,) trust in each site that the prior has.
        charge: (P,) what to take off each reward.
    """
    layout = problem.layout
    extent = min(caution, 1)
    on_moves = trusts.get("T", np.zeros(layout.n_pairs))
    on_rewards = trusts.get("R", np.zeros(layout.n_pairs))
    pooling = caution > 0 and layout.task.tied is None and cells.n.any()  # Tied pairs already share their steps.
    if pooling:
        problem = _with_own_rewards(problem, extent * (1 - on_rewards))
    named, evenly, placed = parts
    rewards = cautious_rewards(problem, caution, placed[layout.group] * (1 - on_rewards))
    mdp, adversary = cautious_model(cells, named, evenly, placed, rewards, caution)
    mdp = replace(mdp, reward=mdp.reward - charge)
    if not pooling:
        return optimal_plan(mdp, adversary)

    def penalties(V: Floats) -> Floats:
        """What to take off each reward. None is raised, or a loop would collect its correction again and again."""
        Q = backup(mdp, adversary, V)
        claimed = Moments.of(cells.group, problem.rewards.worth(cells.group, cells.slot, V), prior, layout.n_pairs)
        change = extent * corrections(problem, Q + charge, V, claimed, on_moves, on_rewards)
        return np.maximum(change[layout.greedy(Q + change)[layout.state]] - change, 0)

    if mdp.horizon:
        return _plan_by_step(mdp, adversary, mdp.horizon, penalties)
    V = optimal_plan(mdp, adversary).V
    penalty = penalties(V)
    if mdp.gamma == 1:  # A state that can't end must keep its way of staying for nothing.
        idle = idle_pairs(mdp)
        penalty[idle[idle >= 0]] = 0
    return optimal_plan(replace(mdp, reward=mdp.reward - penalty), adversary, V)


def _plan_by_step(mdp: MDP, adversary: Adversary | None, horizon: int, penalties: Callable[[Floats], Floats]) -> Plan:
    """Plan by backward induction. Far from the end the penalties change little, and are worked out less often."""
    afresh = np.round(1.25 ** np.arange(64))
    V: Floats = np.zeros(mdp.n_states)
    steps = []
    for left in range(1, horizon + 1):
        if left in afresh:
            penalty = penalties(V)
        step = optimal_plan(replace(mdp, reward=backup(mdp, adversary, V) - penalty, horizon=1))
        V = step.V[0]
        steps.append(astuple(step))
    return Plan(*map(np.concatenate, zip(*steps[::-1], strict=True)))
