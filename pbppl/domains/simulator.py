"""Drawing logs from known transitions."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from pbppl.arrays import Floats, Ints, run_ids
from pbppl.data import Log
from pbppl.data.origin import Origin
from pbppl.errors import OptionError, TaskError
from pbppl.planning.chain import follow
from pbppl.planning.endings import closed_states
from pbppl.planning.mdp import known_transitions
from pbppl.problem import Layout
from pbppl.problem.rewards import declared_rewards


class _Lottery:
    """Draws a column from any pair of a sparse matrix of probabilities."""

    def __init__(self, matrix: csr_array) -> None:
        self.column = matrix.indices
        self.last = matrix.indptr[1:] - 1
        pair = run_ids(matrix.indptr)
        running = np.cumsum(matrix.data)
        # Pair r's entries divide the interval from r to r + 1.
        self.edges = pair + np.minimum(running - np.append(0, running)[matrix.indptr[pair]], 1)

    def draw(self, pairs: Ints, rng: np.random.Generator) -> Ints:
        entry = np.searchsorted(self.edges, pairs + rng.random(len(pairs)), side="right")
        return self.column[np.minimum(entry, self.last[pairs])]

    def draw_one(self, pair: int, chance: float) -> int:
        return int(self.column[min(bisect_right(self.edges, pair + chance), self.last[pair])])


class Simulator:
    """Logs from a layout's true transitions."""

    def __init__(self, layout: Layout, T: Floats) -> None:
        self.layout = layout
        self.rewards = declared_rewards(layout)
        self.T = T
        self.matrix = csr_array(layout.transitions_by_pair(T, "T", TaskError))
        self.outcome = _Lottery(self.matrix)
        self.start = _Lottery(
            csr_array((layout.task.start * ~layout.terminal)[None] / (layout.task.start @ ~layout.terminal))
        )

    def _acting(self, policy: Floats) -> _Lottery:
        pairs = np.flatnonzero(policy)
        return _Lottery(
            csr_array(
                (policy[pairs], (self.layout.state[pairs], pairs)),
                shape=self.layout.pair_of.shape[:1] + policy.shape,
            )
        )

    def counts(self, n: int, rng: np.random.Generator) -> Log:
        """n outcomes of every pair."""
        pair = np.repeat(np.arange(self.layout.n_pairs), n)
        tally = csr_array((np.ones(len(pair), dtype=np.int64), (pair, self.outcome.draw(pair, rng)))).tocoo()
        log = self._log(tally.row, tally.col, None)
        return replace(log, count=tally.data, reward=None, terminated=np.zeros_like(log.terminated))

    def run(self, policy: Floats, steps: int, rng: np.random.Generator) -> Log:
        """One run of this many steps, restarted whenever it enters a terminal state."""
        layout = self.layout
        acting = self._acting(policy)
        records = []
        state = -1
        episode = -1
        for restart, act, move in rng.random((steps, 3)).tolist():
            if state < 0 or layout.terminal[state]:
                state = self.start.draw_one(0, restart)
                episode = episode + 1
            pair = acting.draw_one(state, act)
            slot = self.outcome.draw_one(pair, move)
            records.append((pair, slot, episode))
            state = slot if layout.successors is None else layout.successors[pair, slot]
        return self._log(*np.array(records).T)

    def episodes(self, policy: Floats, n: int, rng: np.random.Generator) -> Log:
        """n whole episodes, simulated side by side and then listed one after another."""
        layout = self.layout
        acting = self._acting(policy)
        mdp = known_transitions(self.rewards, self.T)
        if closed_states(follow(mdp, policy)).any():
            raise OptionError("Under this policy some episodes never end. Give steps in place of episodes.")
        episode = np.arange(n)
        state = self.start.draw(np.zeros(n, dtype=int), rng)
        records = []
        while len(episode):
            pair = acting.draw(state, rng)
            slot = self.outcome.draw(pair, rng)
            records.append(np.stack([pair, slot, episode]))
            state = layout.next_state(pair, slot)
            episode = episode[~layout.terminal[state]]
            state = state[~layout.terminal[state]]
        steps = np.concatenate(records, axis=1)
        return self._log(*steps[:, np.argsort(steps[2], kind="stable")])

    def _log(self, pair: Ints, slot: Ints, episode: Ints | None) -> Log:
        layout = self.layout
        next_state = layout.next_state(pair, slot)
        return Log(
            states=layout.states,
            actions=layout.actions,
            state=layout.state[pair],
            action=layout.action[pair],
            next_state=next_state,
            reward=self.rewards.at(pair, slot),
            terminated=layout.terminal[next_state],
            episode=episode,
            count=None,
            origins=(Origin("the simulated log", "step", np.arange(len(pair))),),
        )
