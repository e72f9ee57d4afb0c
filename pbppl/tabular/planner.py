"""`TablePlanner`: a posterior's plans, at any charge on the actions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.study.budget import Planner
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import occupancy
from pbppl.tabular.posterior import Belief
from pbppl.tabular.problem.policies import choosing

#: A problem with at most this many pairs, over all steps of a horizon, is quick to plan.
_QUICK = 2000
#: An action that is barred is charged as if a lifetime had at most this many steps.
_LONGEST = 1e4


@dataclass(frozen=True, eq=False)
class TablePlanner(Planner):
    """Its choices are (S,) or (H, S) pairs. `free` has those at no charge, if they are known."""

    belief: Belief
    caution: float
    free: Ints | None = None

    @property
    def is_quick(self) -> bool:
        layout = self.belief.problem.layout
        return not layout.gamma or layout.n_pairs * (layout.horizon or 1) <= _QUICK

    @property
    def scale(self) -> float:
        return float(np.ptp(self.belief.problem.rewards.bounds)) or 1.0

    @cached_property
    def _bar(self) -> Floats:
        """(P,) more than any pair could gain. It is finite, so that a budget that needs such a pair can have it."""
        problem = self.belief.problem
        layout = problem.layout
        lifetime = min(layout.horizon or np.inf, 1 / max(1 - layout.gamma, 1 / _LONGEST))
        return self.belief.barred(self.caution) * 4 * lifetime * (max(map(abs, problem.rewards.bounds)) or 1)

    @cached_property
    def scores(self) -> Floats:
        """(P,) or (H, P) what the choices maximise at no charge."""
        return self.belief.plan(self.caution, self._bar).Q

    def choices(self, charge: Floats) -> Ints:
        layout = self.belief.problem.layout
        if not charge.any() and self.free is not None:
            return self.free
        if charge.any() and not layout.gamma:
            return layout.greedy(self.scores - charge[layout.action])
        return self.belief.plan(self.caution, self._bar + charge[layout.action]).pairs

    def policy(self, choices: Ints) -> Floats:
        return choosing(choices, self.belief.problem.layout.n_pairs)

    @cached_property
    def _model(self) -> MDP:
        return self.belief.transitions.mean_model(with_reference=False)

    def use(self, policy: Floats, uses: Floats) -> float:
        layout = self.belief.problem.layout
        start = layout.task.start
        taken = occupancy(self._model, policy, start).sum(axis=0) if layout.gamma else start[layout.state] * policy
        return float(taken @ uses[layout.action] / (taken.sum() or 1))
