"""Drawing logs from known transitions."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from pbppl.arrays import Floats, Ints, run_ids
from pbppl.errors import OptionError, TaskError
from pbppl.log import Log
from pbppl.log.origin import Origin
from pbppl.planning.chain import follow
from pbppl.planning.endings import closed_states
from pbppl.planning.mdp import known_transitions
from pbppl.problem import Layout
from pbppl.problem.rewards import declared_rewards


class _Lottery:
    """Draws a column from any row of a sparse matrix of probabilities."""

    def __init__(self, matrix: csr_array) -> None:
        self.column, self.last = matrix.indices, matrix.indptr[1:] - 1
        row, running = run_ids(matrix.indptr), np.cumsum(matrix.data)
        # Row r's entries divide the interval from r to r + 1.
        self.edges = row + np.minimum(running - np.append(0, running)[matrix.indptr[row]], 1)

    def draw(self, rows: Ints, rng: np.random.Generator) -> Ints:
        entry = np.searchsorted(self.edges, rows + rng.random(len(rows)), side="right")
        return self.column[np.minimum(entry, self.last[rows])]

    def draw_one(self, row: int, chance: float) -> int:
        return int(self.column[min(bisect_right(self.edges, row + chance), self.last[row])])


class Simulator:
    """Logs from a layout's true transitions."""

    def __init__(self, layout: Layout, T: Floats) -> None:
        self.layout, self.rewards, self.T = layout, declared_rewards(layout), T
        self.matrix = csr_array(layout.transition_rows(T, "T", TaskError))
        self.outcome = _Lottery(self.matrix)
        self.start = _Lottery(
            csr_array((layout.task.start * ~layout.terminal)[None] / (layout.task.start @ ~layout.terminal))
        )

    def _acting(self, policy: Floats) -> _Lottery:
        rows = np.flatnonzero(policy)
        return _Lottery(
            csr_array(
                (policy[rows], (self.layout.state[rows], rows)),
                shape=self.layout.row_of.shape[:1] + policy.shape,
            )
        )

    def counts(self, n: int, rng: np.random.Generator) -> Log:
        """n outcomes of every row."""
        row = np.repeat(np.arange(self.layout.n_rows), n)
        tally = csr_array((np.ones(len(row), dtype=np.int64), (row, self.outcome.draw(row, rng)))).tocoo()
        log = self._log(tally.row, tally.col, None)
        return replace(log, count=tally.data, reward=None, terminated=np.zeros_like(log.terminated))

    def run(self, policy: Floats, steps: int, rng: np.random.Generator) -> Log:
        """One run of this many steps, restarted whenever it enters a terminal state."""
        layout, acting = self.layout, self._acting(policy)
        records, state, episode = [], -1, -1
        for restart, act, move in rng.random((steps, 3)).tolist():
            if state < 0 or layout.terminal[state]:
                state, episode = self.start.draw_one(0, restart), episode + 1
            row = acting.draw_one(state, act)
            slot = self.outcome.draw_one(row, move)
            records.append((row, slot, episode))
            state = slot if layout.successors is None else layout.successors[row, slot]
        return self._log(*np.array(records).T)

    def episodes(self, policy: Floats, n: int, rng: np.random.Generator) -> Log:
        """n whole episodes, simulated side by side and then listed one after another."""
        layout, acting = self.layout, self._acting(policy)
        mdp = known_transitions(self.rewards, self.T)
        if closed_states(follow(mdp, policy)).any():
            raise OptionError("Under this policy some episodes never end. Give steps in place of episodes.")
        episode, state = np.arange(n), self.start.draw(np.zeros(n, dtype=int), rng)
        records = []
        while len(episode):
            row = acting.draw(state, rng)
            slot = self.outcome.draw(row, rng)
            records.append(np.stack([row, slot, episode]))
            state = layout.next_state(row, slot)
            episode, state = episode[~layout.terminal[state]], state[~layout.terminal[state]]
        steps = np.concatenate(records, axis=1)
        return self._log(*steps[:, np.argsort(steps[2], kind="stable")])

    def _log(self, row: Ints, slot: Ints, episode: Ints | None) -> Log:
        layout = self.layout
        next_state = layout.next_state(row, slot)
        return Log(
            states=layout.states,
            actions=layout.actions,
            state=layout.state[row],
            action=layout.action[row],
            next_state=next_state,
            reward=self.rewards.at(row, slot),
            terminated=layout.terminal[next_state],
            episode=episode,
            count=None,
            origins=(Origin("the simulated log", "step", np.arange(len(row))),),
        )
