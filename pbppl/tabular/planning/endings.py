"""Which states can end, and how. At γ = 1 only those have a finite value, apart from loops that pay nothing."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from pbppl.core.arrays import Bools, Ints, run_ids
from pbppl.core.errors import TaskError
from pbppl.core.labels import Labels, listing
from pbppl.tabular.planning.mdp import MDP

#: A pair whose probabilities fall short of 1 by more than this can end the episode.
LEAK = 1e-13


class Endless(Exception):
    """At γ = 1, rewards go on for ever in these states."""

    def __init__(self, states: Ints) -> None:
        super().__init__()
        self.states = states

    def explained(self, labels: Labels, policy: str) -> TaskError:
        """The error to show a user."""
        return TaskError(
            f"gamma (γ) is 1, but {policy} never ends, and goes on collecting rewards, from state "
            f"{listing(map(repr, labels.take(self.states)))}. That has no finite value. "
            "List the states that end an episode in `terminal`, or use a gamma below 1."
        )


def _graph(mdp: MDP) -> csr_array:
    """Edges among the S states, then the P pairs, then one node for "any state" and one for the end."""
    S = mdp.n_states
    P = len(mdp.state)
    anywhere = S + P
    end = S + P + 1
    moved = mdp.moves.data > 0
    leaking = np.flatnonzero(mdp.moves.sum(axis=1) + mdp.rest < 1 - LEAK)
    edges = [
        (mdp.state, S + np.arange(P)),
        (S + run_ids(mdp.moves.indptr)[moved], mdp.moves.indices[moved]),
        (S + np.flatnonzero(mdp.rest), anywhere),
        (anywhere, np.arange(S)),
        (S + leaking, end),
        (np.flatnonzero(np.diff(mdp.bounds) == 0), end),
    ]
    tail, head = np.concatenate([np.broadcast_arrays(*pair) for pair in edges], axis=1).astype(np.int32)
    return csr_array((np.ones(len(tail)), (tail, head)), shape=(end + 1, end + 1))


def closed_states(chain: MDP) -> Bools:
    """A mask of the states that a chain, which has one pair a state, returns to for ever."""
    graph = _graph(chain)
    n, component = connected_components(graph, connection="strong")
    tail = component[run_ids(graph.indptr)]
    head = component[graph.indices]
    closed = np.ones(n, dtype=bool)
    closed[tail[tail != head]] = False
    return closed[component[: chain.n_states]]


def routes(mdp: MDP, goals: Bools | None = None) -> tuple[Bools, Ints]:
    """Which states can reach the end or one of the (S,) goals, and a pair that starts a shortest way there."""
    graph = _graph(mdp)
    S = mdp.n_states
    end = graph.shape[0] - 1
    if goals is not None:
        states = np.flatnonzero(goals).astype(np.int32)
        graph += csr_array((np.ones(len(states)), (states, np.full_like(states, end))), shape=graph.shape)
    via = breadth_first_order(graph.T.tocsr(), end)[1][:S]
    return via >= 0, np.where((via >= S) & (via < end), via - S, -1)


def idle_pairs(mdp: MDP) -> Ints:
    """For each state, a pair by which it can stay for ever among states that pay nothing, or −1 if it has none."""
    free = (mdp.reward == 0) & (mdp.moves.sum(axis=1) + mdp.rest >= 1 - LEAK)
    while True:
        pairs = mdp.first_pair(free)
        outside = (pairs < 0).astype(float)
        leaving = free & (mdp.moves @ outside + mdp.rest * outside.mean() > 0)
        if not leaving.any():
            return pairs
        free &= ~leaving
