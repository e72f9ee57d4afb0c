"""The Markov chain that a policy makes of an MDP: its values, and where it spends its time."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from pbppl.core.arrays import Floats, compact, run_bounds, sum_by
from pbppl.tabular.planning.endings import Endless, closed_states
from pbppl.tabular.planning.linear import fixed_point
from pbppl.tabular.planning.mdp import MDP


def follow(mdp: MDP, policy: Floats) -> MDP:
    """The MDP with exactly one pair for each state, terminal or not: the (P,) policy's mix of its pairs."""
    pairs = np.flatnonzero(policy)
    S = mdp.n_states
    state = mdp.state[pairs]
    chance = policy[pairs]
    if (chance == 1).all():  # Picking rows is quicker than a product.
        taken = mdp.moves[pairs]
        moves = compact(taken.data, taken.indices, taken.indptr[run_bounds(state, S)], S)
    else:
        moves = compact(chance, pairs, run_bounds(state, S), len(policy)) @ mdp.moves
    rest, reward = (sum_by(state, chance * values[pairs], S) for values in (mdp.rest, mdp.reward))
    if mdp.nearby is not None:
        moves = moves + diags_array(rest) @ mdp.nearby
        rest = rest * (1 - mdp.nearby.sum(axis=1))
    return MDP(mdp.gamma, np.arange(S), moves, rest, reward, mdp.copies)


def _discounted(chain: MDP) -> tuple[csr_array, Floats]:
    """γ times the chain's moves and rest. At γ = 1, a loop that never ends and pays nothing is cut off."""
    if chain.gamma < 1:
        return chain.gamma * chain.moves, chain.gamma * chain.rest
    closed = closed_states(chain)
    if (paying := closed & (chain.reward != 0)).any():
        raise Endless(np.flatnonzero(paying))
    return chain.moves.multiply(~closed[:, None]).tocsr(), np.where(closed, 0, chain.rest)


def chain_values(chain: MDP, guess: Floats | None = None) -> Floats:
    """The expected return from each state of a chain made by `follow`."""
    moves, rest = _discounted(chain)
    evenly = np.full(chain.n_states, 1 / chain.n_states)
    return fixed_point(moves, rest, evenly, chain.reward, copies=chain.copies, guess=guess)


def step_values(mdp: MDP, policy: Floats) -> Floats:
    """The values of one policy at each step, in each MDP of a batch: (H, copies × S), where H is 1 with no horizon."""
    if mdp.horizon is None:
        return chain_values(follow(mdp, np.tile(policy, mdp.copies)))[None]
    V = np.zeros((mdp.horizon + 1, mdp.n_states))
    policies = np.broadcast_to(policy, (mdp.horizon, policy.shape[-1]))
    for step in reversed(range(mdp.horizon)):
        V[step] = sum_by(mdp.state, np.tile(policies[step], mdp.copies) * mdp.backup(V[step + 1]), mdp.n_states)
    return V[:-1]


def policy_values(mdp: MDP, policy: Floats) -> Floats:
    """The values of a policy from the first step, in each MDP of a batch, with shape (copies, S)."""
    return mdp.by_copy(step_values(mdp, policy)[0].copy())


def next_values(mdp: MDP, V: Floats) -> Floats:
    """The values that hold after each step, given the (H, S) `step_values` before it."""
    return V if mdp.horizon is None else np.vstack([V[1:], np.zeros(mdp.n_states)])


def advantages(mdp: MDP, V: Floats) -> Floats:
    """How much better each pair is than the choice of the policy that has these `step_values`, with shape (H, P)."""
    return np.stack([mdp.backup(after) for after in next_values(mdp, V)]) - V[:, mdp.state]


def occupancy(mdp: MDP, policy: Floats, start: Floats) -> Floats:
    """The expected discounted number of times that a policy takes each pair: (H, P), where H is 1 with no horizon."""
    if mdp.horizon is None:
        moves, rest = _discounted(follow(mdp, policy))
        evenly = np.full(mdp.n_states, 1 / mdp.n_states)
        return np.maximum(fixed_point(moves.T.tocsr(), evenly, rest, start), 0)[None, mdp.state] * policy
    taken = []
    present = start
    for chances in np.broadcast_to(policy, (mdp.horizon, len(mdp.state))):
        taken.append(present[mdp.state] * chances)
        present = mdp.gamma * mdp.entering(taken[-1])
    return np.stack(taken)
