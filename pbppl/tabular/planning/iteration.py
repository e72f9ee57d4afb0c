"""Policy iteration, with each policy evaluated exactly, and against the adversary if there is one."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.tabular.planning.adversary import Adversary, backup
from pbppl.tabular.planning.chain import chain_values, follow
from pbppl.tabular.planning.endings import LEAK, Endless, idle_pairs, routes
from pbppl.tabular.planning.linear import SAME_SIZE, SMALL, usual_size
from pbppl.tabular.planning.mdp import MDP
from pbppl.tabular.problem.policies import choosing

#: Values closer than this, relative to their size, are tied. Rounding error has no bound at γ = 1.
_TIE = 1e-13
_TIE_UNDISCOUNTED = 1e-11
#: The rounding error of a reward, relative to its size.
_ROUNDING = 2e-15
#: The most rounds of modified policy iteration.
_ROUGH_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Plan:
    """An optimal policy as each state's (S,) pair or −1, its (S,) V and (P,) Q, and all pairs tied for best.

    With a horizon, each has a first axis for the step.
    """

    pairs: Ints
    V: Floats
    Q: Floats
    optimal: Bools


def optimal_plan(mdp: MDP, adversary: Adversary | None = None, guess: Floats | None = None) -> Plan:
    """Solve an MDP or a batch. Ties go to the first action, unless at γ = 1 that might never end.

    A `guess` at the (S,) values only saves time.

    Raises:
        Endless: At γ = 1, if some state's best value is not finite.
    """
    iteration = _PolicyIteration(mdp, adversary)
    if mdp.horizon is not None:
        return iteration.backward_induction(mdp.horizon)
    if mdp.gamma == 1:
        return _undiscounted_plan(iteration)
    plan = iteration.improve(*iteration.head_start(guess))
    return replace(plan, pairs=mdp.first_pair(plan.optimal))


class _PolicyIteration:
    """The search for a plan. Values within it leave out a `level` that every step pays, whatever is done.

    Attributes:
        level: (S,) what has been taken off each reward of the `given` MDP to make `mdp`. A copy has one level.
        slack: How many times wider than usual a tie is.
    """

    def __init__(self, mdp: MDP, adversary: Adversary | None) -> None:
        self.given = mdp
        self.mdp = mdp
        self.adversary = adversary
        self.level: Floats = np.zeros(mdp.n_states)
        self.slack = 1.0
        self._usual = usual_size(mdp.reward, mdp.copies)

    def tolerance(self, V: Floats) -> Floats:
        """How much better a choice must be, in each state, to count as better.

        That goes by the state's own value. It goes by the others' too, whose rounding errors can reach it, but only
        up to the usual size of a reward.
        """
        mdp = self.mdp
        others = np.minimum(np.ptp(mdp.by_copy(V), axis=1), self._usual)
        size = np.abs(V) + np.repeat(others, len(V) // mdp.copies)
        relative = _TIE if mdp.gamma < 1 or mdp.horizon else _TIE_UNDISCOUNTED
        return self.slack * (relative * size + _ROUNDING * np.abs(self.level))

    @cached_property
    def _lasts_alike(self) -> bool:
        """Whether all policies are paid for the same steps, so that a constant in the rewards decides nothing."""
        mdp = self.mdp
        if mdp.gamma == 0 or mdp.horizon == 1:
            return True
        kept = mdp.moves.sum(axis=1) + mdp.rest
        if self.adversary is not None:
            kept[self.adversary.pairs] += np.where(self.adversary.can_end, 0, self.adversary.share)
        return len(mdp.live) == mdp.n_states and bool((kept >= 1 - LEAK).all())

    def recentre(self, per_step: Floats) -> bool:
        """Move into `level` what these (S,) rewards a step have in common, if that dwarfs their differences."""
        mdp = self.mdp
        live = mdp.by_copy(per_step[mdp.live])
        low = live.min(axis=1)
        high = live.max(axis=1)
        common = np.clip(0, low, high)
        common[np.abs(common) / SAME_SIZE <= high - low] = 0
        if not (common.any() and self._lasts_alike):
            return False
        self.level[mdp.live] += np.repeat(common, live.shape[1])
        self.mdp = replace(mdp, reward=self.given.reward - self.level[mdp.state])
        return True

    def with_level(self, V: Floats, Q: Floats, steps: float) -> tuple[Floats, Floats]:
        """The values in the given MDP, where the `level` is paid for this discounted number of steps."""
        if self.mdp is self.given:
            return V, Q
        return V + steps * self.level, Q + steps * self.level[self.mdp.state]

    def backup(self, V: Floats) -> Floats:
        return backup(self.mdp, self.adversary, V)

    def at(self, V: Floats) -> MDP:
        """The ordinary MDP in which the adversary plays its best reply to V."""
        adversary = self.adversary
        return self.mdp if adversary is None else adversary.placed(adversary.worst(V), self.mdp, adversary.pairs)

    def _facing(self, pairs: Ints) -> tuple[MDP, Adversary | None]:
        """The policy's chain, and the adversary in the pairs that it takes."""
        policy = choosing(pairs, len(self.mdp.state))
        return follow(self.mdp, policy), None if self.adversary is None else self.adversary.among(policy > 0)

    def backward_induction(self, horizon: int) -> Plan:
        V: Floats = np.zeros(self.mdp.n_states)
        self.recentre(self.mdp.best(self.backup(V)))
        plans = []
        for steps in np.cumsum(self.mdp.gamma ** np.arange(horizon)):
            Q = self.backup(V)
            V = self.mdp.best(Q)
            optimal = self.optimal(Q)
            plans.append((self.mdp.first_pair(optimal), *self.with_level(V, Q, steps), optimal))
        return Plan(*map(np.stack, zip(*reversed(plans), strict=True)))

    def head_start(self, guess: Floats | None) -> tuple[Ints, Floats]:
        """A policy and values to start from. In a large problem, modified policy iteration finds most of the policy
        for less than one exact evaluation costs.
        """
        mdp = self.mdp
        V: Floats = np.zeros(mdp.n_states) if guess is None else guess
        pairs = mdp.first_pair(self.optimal(self.backup(V)))
        if mdp.n_states // mdp.copies <= SMALL:
            return pairs, V
        for _ in range(_ROUGH_ROUNDS):
            chain, adversary = self._facing(pairs)
            if adversary is not None:
                chain = adversary.placed(adversary.worst(V), chain, mdp.state[adversary.pairs])
            # In a smaller problem a round's overhead is worth more sweeps.
            for _ in range(6 + 1_000_000 // (chain.moves.nnz + 10_000)):
                V = chain.backup(V)
            before = pairs
            pairs = self.switch(pairs, self.backup(V))
            if (pairs == before).all():
                break
        return pairs, V

    def values(self, pairs: Ints, V: Floats) -> Floats:
        """The policy's value: the adversary's own policy iteration, started from its reply to V."""
        chain, adversary = self._facing(pairs)
        if adversary is None:
            return chain_values(chain, V)
        slot = adversary.worst(V)
        state = self.mdp.state[adversary.pairs]
        tried = set()
        while (choice := hash(slot.tobytes())) not in tried:
            tried.add(choice)
            V = chain_values(adversary.placed(slot, chain, state), V)
            worst = adversary.worst(V)
            gain = adversary.worth(slot, V) - adversary.worth(worst, V)
            slot = np.where(gain > self.tolerance(V)[state], worst, slot)
        return V

    def optimal(self, Q: Floats) -> Bools:
        best = self.mdp.best(Q)
        return (best - self.tolerance(best))[self.mdp.state] <= Q

    def switch(self, pairs: Ints, Q: Floats) -> Ints:
        """The greedy policy. A state keeps its pair unless another is really better, so ties can't cycle."""
        optimal = self.optimal(Q)
        return np.where((pairs < 0) | optimal[pairs], pairs, self.mdp.first_pair(optimal))

    def improve(self, pairs: Ints, V: Floats) -> Plan:
        """Iterate from a policy until no state gains by switching."""
        gamma = self.mdp.gamma
        tried = set()
        for rounds in count():
            if (choice := hash(pairs.tobytes())) in tried:  # Only rounding error can bring a policy back.
                self.slack *= 10
            tried.add(choice)
            V = self.values(pairs, V)
            for _ in range(2):  # Close to γ = 1, the first estimate of the level is rough.
                if self.recentre((1 - gamma) * V):
                    V = self.values(pairs, np.zeros_like(V))
            Q = self.backup(V)
            better = self.switch(pairs, Q)
            if (better == pairs).all():
                break
            # News travels one step a round along a corridor, so a slow search also looks further ahead.
            for _ in range(min(2**rounds // 8, 256)):
                V = self.mdp.best(Q)
                Q = self.backup(V)
                better = self.switch(better, Q)
            pairs = better
        return Plan(pairs, *self.with_level(V, Q, 1 / (1 - gamma) if gamma < 1 else 0), self.optimal(Q))


def _undiscounted_plan(iteration: _PolicyIteration) -> Plan:
    """Start from a policy that ends, which improvement preserves unless some loop pays for ever."""
    V = np.zeros(iteration.mdp.n_states)
    mdp = iteration.at(V)
    idle = idle_pairs(mdp)
    # The adversary can't be relied on to end an episode, so its share is counted as standing still.
    certain = iteration.mdp if iteration.adversary is None else _standing_still(iteration.mdp, iteration.adversary)
    can_end, _ = routes(certain)
    trapped = ~can_end & (idle >= 0)
    finite, route = routes(certain, trapped)
    if not finite.all():
        raise Endless(np.flatnonzero(~finite))

    # A shortest way to the end can take astronomically long, so prefer a nearly undiscounted optimum.
    pairs = optimal_plan(replace(mdp, gamma=0.999)).pairs
    ends, _ = routes(follow(certain, choosing(pairs, len(mdp.state))), trapped)
    plan = iteration.improve(np.where(trapped, idle, np.where(ends, pairs, route)), V)
    if iteration.adversary is not None:  # Only loops that the adversary can't break will do.
        idle = idle_pairs(iteration.mdp)
    while (losing := (idle >= 0) & (-iteration.tolerance(plan.V) > plan.V)).any():
        plan = iteration.improve(np.where(losing, idle, plan.pairs), plan.V)
    return plan


def _standing_still(mdp: MDP, adversary: Adversary) -> MDP:
    stay = csr_array((adversary.share, (adversary.pairs, mdp.state[adversary.pairs])), shape=mdp.moves.shape)
    return replace(mdp, moves=mdp.moves + stay)
