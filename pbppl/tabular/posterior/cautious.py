"""The cautious plan: where the log is thin, expect the worst, expect no leaps, and heed the other evidence."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Floats, Ints, run_ids, sum_by
from pbppl.tabular.planning import MDP, Adversary, Outcomes, optimal_plan
from pbppl.tabular.planning.endings import idle_pairs
from pbppl.tabular.posterior.advantages import Advantages, Moments
from pbppl.tabular.posterior.cells import Cells
from pbppl.tabular.problem import Problem, Rewards

#: A pair with this many visits is not thin, however many the others have.
_ENOUGH = 16
#: The share of the reference that a visited pair keeps. All of it would blur what an action does, but not its cost.
_REFERENCE_KEPT = 0.1


def imaginary_visits(n: Floats, reference_weight: Floats, caution: float) -> Floats:
    """(G, J) worst-case visits, for groups with (G,) real ones, and this (G, J) weight on the reference.

    A visited pair gets ½ (caution − n / n̄), if that is positive. n̄ is the visited pairs' mean n, since visits that
    all pairs got alike would favour no action. But it is at most 16, or one large penalty would weigh on every step of
    a long path. An unvisited pair gets ½ caution where the prior is trusted in full, rising to 2 · caution where it
    is ignored.
    """
    usual = np.clip(n.sum() / max(np.count_nonzero(n), 1), 1, _ENOUGH)
    thin = np.maximum(caution - n / usual, 0) / 2
    return thin[:, None] + 1.5 * caution * (n == 0)[:, None] * reference_weight


def cautious_rewards(problem: Problem, caution: float, placed: Floats) -> Rewards:
    """Estimated means, each lowered by ½ `caution` times the excess of its posterior sd over a logged step's.

    A doubt that all pairs share would favour no action, and only make endings look good. Where steps follow, the (P,)
    share that is `placed` pays the lowest mean: a reward borrowed for an untried pair could else be collected for ever.
    """
    rewards = problem.rewards
    if rewards.se is None:
        return rewards
    usual = problem.visits @ rewards.se / max(problem.visits.sum(), 1)
    values = rewards.values - caution / 2 * np.maximum(rewards.se - usual, 0)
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
    layout = cells.problem.layout
    dropped = min(caution, 1) * (1 - _REFERENCE_KEPT) * evenly * (cells.n > 0)
    evenly = evenly - dropped
    named = named * (1 + dropped / np.maximum(cells.total(named), 1e-300))[cells.group]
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


@dataclass(frozen=True, eq=False)
class Planner:
    """Plans in the cautious model, corrects its advantages at that plan's values, and plans again.

    Attributes:
        problem: With the posterior's rewards.
        parts: The three arguments of `cautious_model`.
        pseudo_counts, trust: (E,) what a prior on `T` adds to the counts, and the (P,) trust in it.
        reward_trust: (P,) the trust in a prior on `R`.
    """

    problem: Problem
    cells: Cells
    parts: tuple[Floats, Floats, Floats]
    pseudo_counts: Floats
    trust: Floats
    reward_trust: Floats
    caution: float

    @cached_property
    def _planned(self) -> Problem:
        """Where steps follow, a visited pair has its own mean reward, as far as no prior on `R` is trusted.

        What an action pays is often offset by where it leads, so it is the two together that are pooled.
        """
        rewards = self.problem.rewards
        own = rewards.unpooled
        if rewards.se is None or own.se is None or not (rewards.gamma and self._corrects):
            return self.problem
        extent = min(self.caution, 1) * (1 - self.reward_trust) * (self.problem.visits > 0)
        values = rewards.values + extent * (own.values - rewards.values)
        se = rewards.se + extent * (own.se - rewards.se)
        return replace(self.problem, rewards=replace(rewards, values=values, ended=values, se=se))

    @property
    def _corrects(self) -> bool:
        """Tied pairs already share their steps."""
        return bool(self.caution and self.problem.task.tied is None and self.cells.n.any())

    @cached_property
    def _rewards(self) -> Rewards:
        placed = self.parts[2][self.problem.layout.group] * (1 - self.reward_trust)
        return cautious_rewards(self._planned, self.caution, placed)

    @cached_property
    def _model(self) -> tuple[MDP, Adversary | None]:
        return cautious_model(self.cells, *self.parts, self._rewards, self.caution)

    @cached_property
    def _model_without_prior(self) -> tuple[MDP, Adversary | None]:
        cells = self.cells
        if not self.pseudo_counts.any():
            return self._model
        imaginary = imaginary_visits(cells.n, np.ones((cells.n_groups, 1)), self.caution)[:, 0]
        each = 1 / (cells.n + 1 + imaginary)
        return cautious_model(
            cells, cells.counts * each[cells.group], each, imaginary * each, self._rewards, self.caution
        )

    def _handicaps(self, V: Floats) -> Floats:
        """(P,) what to take off each reward, if V is what follows the step.

        The action that is best once corrected has none, and no reward is raised. Otherwise a loop would collect its
        correction again and again.
        """
        problem = self._planned
        layout = problem.layout
        cells = self.cells
        logged = Moments.of(Outcomes.of(problem.counts), problem.rewards.unpooled, V)
        prior = Moments.of(Outcomes(cells.bounds, cells.slot[None], self.pseudo_counts[None]), problem.rewards, V)
        Q = _backup(*self._model, V)
        change = Advantages(problem, logged, prior, self.trust, self.reward_trust).corrections(
            Q, _backup(*self._model_without_prior, V)
        )
        change *= min(self.caution, 1)
        best = layout.first_pairs(Q + change == layout.best(Q + change)[layout.state])
        return np.maximum(change[best[layout.state]] - change, 0)

    def plan(self) -> Ints:
        """(S,) or (H, S) the pair chosen in each state."""
        mdp, adversary = self._model
        if not self._corrects:
            return optimal_plan(mdp, adversary).pairs
        if mdp.horizon:
            return self._plan_by_step(mdp.horizon)
        V = optimal_plan(mdp, adversary).V
        handicaps = self._handicaps(V)
        if mdp.gamma == 1:  # A state that can't end must keep its way of staying for nothing.
            idle = idle_pairs(mdp)
            handicaps[idle[idle >= 0]] = 0
        return optimal_plan(replace(mdp, reward=mdp.reward - handicaps), adversary, V).pairs

    def _plan_by_step(self, horizon: int) -> Ints:
        """Backward induction. Far from the end the handicaps change little, and are worked out less often."""
        mdp, adversary = self._model
        afresh = np.round(1.25 ** np.arange(64))
        V: Floats = np.zeros(mdp.n_states)
        handicaps = 0 * mdp.reward
        steps = []
        for left in range(1, horizon + 1):
            if left in afresh:
                handicaps = self._handicaps(V)
            step = optimal_plan(replace(mdp, reward=_backup(mdp, adversary, V) - handicaps, horizon=1))
            V = step.V[0]
            steps.append(step.pairs[0])
        return np.stack(steps[::-1])


def _backup(mdp: MDP, adversary: Adversary | None, V: Floats) -> Floats:
    """(P,) the value of taking each pair against the adversary, and then collecting V."""
    Q = mdp.backup(V)
    if adversary is not None:
        Q[adversary.pairs] += adversary.share * adversary.worth(adversary.worst(V), V)
    return Q
