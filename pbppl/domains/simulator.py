"""Drawing logs from known transitions."""

from bisect import bisect_right
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Floats, Ints, run_ids
from pbppl.core.errors import OptionError, TaskError
from pbppl.data import Log
from pbppl.data.origin import Origin
from pbppl.tabular.planning.chain import follow
from pbppl.tabular.planning.endings import closed_states
from pbppl.tabular.planning.mdp import known_transitions
from pbppl.tabular.problem import Layout
from pbppl.tabular.problem.rewards import declared_rewards


class _Lottery:
    """Draws a column from any row of a sparse matrix of probabilities."""

    def __init__(self, matrix: csr_array) -> None:
        self.column = matrix.indices
        self.last = matrix.indptr[1:] - 1
        row = run_ids(matrix.indptr)
        running = np.cumsum(matrix.data)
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
        self.layout = layout
        self.rewards = declared_rewards(layout)
        self.T = T
        self.matrix = csr_array(layout.transitions_by_pair(T, "T", TaskError))
        self.outcome = _Lottery(self.matrix)
        self.start = _Lottery(
            csr_array((layout.task.start * ~layout.terminal)[None] / (layout.task.start @ ~layout.terminal))
        )

    def _acting(self, policy: Floats) -> _Lottery:
        """Its row for a state at a step is step · S + state."""
        S = len(self.layout.states)
        steps = np.broadcast_to(policy, (self.layout.horizon or 1, self.layout.n_pairs))
        step, pair = np.nonzero(steps)
        shape = len(steps) * S, self.layout.n_pairs
        return _Lottery(csr_array((steps[step, pair], (step * S + self.layout.state[pair], pair)), shape=shape))

    def _rows(self, state: Any, step: int) -> Any:
        return state + step * len(self.layout.states) if self.layout.horizon else state

    def counts(self, n: int, rng: np.random.Generator) -> Log:
        """n outcomes of every pair."""
        pair = np.repeat(np.arange(self.layout.n_pairs), n)
        tally = csr_array((np.ones(len(pair), dtype=np.int64), (pair, self.outcome.draw(pair, rng)))).tocoo()
        log = self._log(tally.row, tally.col, None)
        return replace(log, count=tally.data, reward=None, terminated=np.zeros_like(log.terminated))

    def run(self, policy: Floats, steps: int, rng: np.random.Generator) -> Log:
        """One run of this many steps, restarted whenever it enters a terminal state or reaches the horizon."""
        layout = self.layout
        acting = self._acting(policy)
        records = []
        state = -1
        episode = -1
        step = 0
        for restart, act, move in rng.random((steps, 3)).tolist():
            if state < 0 or layout.terminal[state] or step == layout.task.horizon:
                state = self.start.draw_one(0, restart)
                episode += 1
                step = 0
            pair = acting.draw_one(self._rows(state, step), act)
            step += 1
            slot = self.outcome.draw_one(pair, move)
            records.append((pair, slot, episode))
            state = slot if layout.successors is None else layout.successors[pair, slot]
        return self._log(*np.array(records).T)

    def episodes(self, policy: Floats, n: int, rng: np.random.Generator) -> Log:
        """n whole episodes, simulated side by side and then listed one after another."""
        layout = self.layout
        acting = self._acting(policy)
        mdp = known_transitions(self.rewards, self.T)
        if layout.task.horizon is None and closed_states(follow(mdp, policy)).any():
            raise OptionError("Under this policy some episodes never end. Give steps in place of episodes.")
        episode = np.arange(n)
        state = self.start.draw(np.zeros(n, dtype=int), rng)
        records: list[Ints] = []
        while len(episode) and len(records) != layout.task.horizon:
            pair = acting.draw(self._rows(state, len(records)), rng)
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
