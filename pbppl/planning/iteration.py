"""Policy iteration, with each policy evaluated exactly, and against the adversary if there is one."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from scipy.sparse import csr_array

from pbppl.arrays import Bools, Floats, Ints
from pbppl.planning.adversary import Adversary
from pbppl.planning.chain import chain_values, follow
from pbppl.planning.endings import Endless, idle_pairs, routes
from pbppl.planning.linear import SMALL
from pbppl.planning.mdp import MDP
from pbppl.problem.policies import choosing

#: Values closer than this, relative to the largest, are tied. Rounding error has no bound at γ = 1.
_TIE = 1e-13
_TIE_UNDISCOUNTED = 1e-11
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


def optimal_plan(mdp: MDP, caution: Adversary | None = None) -> Plan:
    """Solve an MDP or a batch. Ties go to the first action, unless at γ = 1 that might never end.

    Raises:
        Endless: At γ = 1, if some state's best value is not finite.
    """
    iteration = _PolicyIteration(mdp, caution)
    if mdp.horizon is not None:
        return iteration.backward_induction(mdp.horizon)
    if mdp.gamma == 1:
        return _undiscounted_plan(iteration)
    plan = iteration.improve(*iteration.head_start())
    return replace(plan, pairs=mdp.first_pair(plan.optimal))


@dataclass(eq=False)
class _PolicyIteration:
    mdp: MDP
    caution: Adversary | None
    slack: float = 1.0

    def tolerance(self, V: Floats) -> Floats:
        """(S,) how much better a choice must be to count as better. Each copy has its own scale."""
        scale = np.abs(V).reshape(self.mdp.copies, -1).max(axis=1)
        relative = _TIE if self.mdp.gamma < 1 or self.mdp.horizon else _TIE_UNDISCOUNTED
        return np.repeat(self.slack * relative * scale, len(V) // self.mdp.copies)

    def backup(self, V: Floats) -> Floats:
        Q = self.mdp.backup(V)
        caution = self.caution
        if caution is not None:
            Q[caution.pairs] += caution.share * caution.worth(caution.worst(V), V)
        return Q

    def at(self, V: Floats) -> MDP:
        """The ordinary MDP in which the adversary plays its best reply to V."""
        caution = self.caution
        return self.mdp if caution is None else caution.placed(caution.worst(V), self.mdp, caution.pairs)

    def _facing(self, pairs: Ints) -> tuple[MDP, Adversary | None]:
        """The policy's chain, and the adversary in the pairs that it takes."""
        policy = choosing(pairs, len(self.mdp.state))
        return follow(self.mdp, policy), None if self.caution is None else self.caution.among(policy > 0)

    def backward_induction(self, horizon: int) -> Plan:
        steps = []
        V: Floats = np.zeros(self.mdp.n_states)
        for _ in range(horizon):
            Q = self.backup(V)
            V = self.mdp.best(Q)
            optimal = self.optimal(Q, V)
            steps.append((self.mdp.first_pair(optimal), V, Q, optimal))
        return Plan(*map(np.stack, zip(*reversed(steps), strict=True)))

    def head_start(self) -> tuple[Ints, Floats]:
        """A policy and values to start from. In a large problem, modified policy iteration finds most of the policy
        for less than one exact evaluation costs.
        """
        mdp = self.mdp
        V: Floats = np.zeros(mdp.n_states)
        pairs = mdp.first_pair(self.optimal(self.backup(V), V))
        for _ in range(_ROUGH_ROUNDS * (mdp.n_states // mdp.copies > SMALL)):
            chain, caution = self._facing(pairs)
            if caution is not None:
                chain = caution.placed(caution.worst(V), chain, mdp.state[caution.pairs])
            # In a smaller problem a round's overhead is worth more sweeps.
            for _ in range(6 + 1_000_000 // (chain.moves.nnz + 10_000)):
                V = chain.backup(V)
            before = pairs
            pairs = self.switch(pairs, self.backup(V), V)
            if (pairs == before).all():
                break
        return pairs, V

    def values(self, pairs: Ints, V: Floats) -> Floats:
        """The policy's value: the adversary's own policy iteration, started from its reply to V."""
        chain, caution = self._facing(pairs)
        if caution is None:
            return chain_values(chain, V)
        slot = caution.worst(V)
        state = self.mdp.state[caution.pairs]
        tried = set()
        while (choice := hash(slot.tobytes())) not in tried:
            tried.add(choice)
            V = chain_values(caution.placed(slot, chain, state), V)
            worst = caution.worst(V)
            slot = np.where(caution.worth(slot, V) - caution.worth(worst, V) > self.tolerance(V)[state], worst, slot)
        return V

    def optimal(self, Q: Floats, V: Floats) -> Bools:
        return (self.mdp.best(Q) - self.tolerance(V))[self.mdp.state] <= Q

    def switch(self, pairs: Ints, Q: Floats, V: Floats) -> Ints:
        """The greedy policy. A state keeps its pair unless another is really better, so ties can't cycle."""
        optimal = self.optimal(Q, V)
        return np.where((pairs < 0) | optimal[pairs], pairs, self.mdp.first_pair(optimal))

    def improve(self, pairs: Ints, V: Floats) -> Plan:
        """Iterate from a policy until no state gains by switching."""
        tried = set()
        for rounds in count():
            if (choice := hash(pairs.tobytes())) in tried:  # Only rounding error can bring a policy back.
                self.slack *= 10
            tried.add(choice)
            V = self.values(pairs, V)
            Q = self.backup(V)
            better = self.switch(pairs, Q, V)
            if (better == pairs).all():
                break
            # News travels one step a round along a corridor, so a slow search also looks further ahead.
            for _ in range(min(2**rounds // 8, 256)):
                V = self.mdp.best(Q)
                Q = self.backup(V)
                better = self.switch(better, Q, V)
            pairs = better
        return Plan(pairs, V, Q, self.optimal(Q, V))


def _undiscounted_plan(iteration: _PolicyIteration) -> Plan:
    """Start from a policy that ends, which improvement preserves unless some loop pays for ever."""
    V = np.zeros(iteration.mdp.n_states)
    mdp = iteration.at(V)
    idle = idle_pairs(mdp)
    # The adversary can't be relied on to end an episode, so its share is counted as standing still.
    certain = iteration.mdp if iteration.caution is None else _standing_still(iteration.mdp, iteration.caution)
    can_end, _ = routes(certain)
    trapped = ~can_end & (idle >= 0)
    finite, route = routes(certain, trapped)
    if not finite.all():
        raise Endless(np.flatnonzero(~finite))

    # A shortest way to the end can take astronomically long, so prefer a nearly undiscounted optimum.
    pairs = optimal_plan(replace(mdp, gamma=0.999)).pairs
    ends, _ = routes(follow(certain, choosing(pairs, len(mdp.state))), trapped)
    plan = iteration.improve(np.where(trapped, idle, np.where(ends, pairs, route)), V)
    idle = (
        idle if iteration.caution is None else idle_pairs(iteration.mdp)
    )  # Only loops that the adversary can't break.
    while (losing := (idle >= 0) & (-iteration.tolerance(plan.V) > plan.V)).any():
        plan = iteration.improve(np.where(losing, idle, plan.pairs), plan.V)
    return plan


def _standing_still(mdp: MDP, caution: Adversary) -> MDP:
    stay = csr_array((caution.share, (caution.pairs, mdp.state[caution.pairs])), shape=mdp.moves.shape)
    return replace(mdp, moves=mdp.moves + stay)
