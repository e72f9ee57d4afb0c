"""Putting a log's guarantees together: which part of it bounds which policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbppl.arrays import Floats, sum_by
from pbppl.data.split import Cut, Ordering
from pbppl.guarantees import DeclaredTask, Guarantee, Sample, Undeclared, for_any_policy, for_fixed_policy
from pbppl.guarantees.forecast import Forecast
from pbppl.guarantees.hints import policy_hint, transition_hint
from pbppl.problem import Layout
from pbppl.task import Task


@dataclass(frozen=True, eq=False)
class Assurance:
    """Bounds on (P,) policies over the pairs of `fitted`. With `sign` −1, `lower` is minus an upper bound.

    Attributes:
        declared: The task as the user gave it.
        resolved: The task on the labels of the whole log.
        cut: The fitted and the held-out part of the log, if there is a holdout.
        prior: The prior as read.
    """

    declared: Task
    resolved: Task
    fitted: Layout
    ordering: Ordering
    seed: int
    cut: Cut | None = None
    prior: Any = None

    def fixed(self, policy: Floats, delta: float, sign: int = 1) -> Guarantee:
        """For a policy chosen without any of the log."""

        def bound(world: DeclaredTask, pairs: Floats) -> Guarantee:
            return for_fixed_policy(Sample.of(world, self.ordering.log), pairs, None, delta, self.seed)

        return self._attempt(bound, policy, delta, sign, "The policy was chosen without this log.")

    def held_out(self, policy: Floats, delta: float, sign: int = 1, values: Floats | None = None) -> Guarantee:
        """For a policy chosen with the fitted part alone. `values` are that part's (S,) guess at the policy's."""
        assert self.cut is not None
        cut = self.cut

        def bound(world: DeclaredTask, pairs: Floats) -> Guarantee:
            sample, guess = Sample.of(world, cut.later, cut.earlier), None
            if values is not None:
                guess = np.full(len(world.layout.states), world.low)
                guess[world.layout.states.find_all(self.fitted.states)] = sign * values
            supply = cut.ratio if sample.ordered else sample.heights
            forecast = Forecast.of(Sample.of(world, cut.earlier), pairs, supply, guess)
            return for_fixed_policy(sample, pairs, forecast, delta, self.seed)

        return self._attempt(bound, policy, delta, sign, *cut.assumptions, *self._prior_assumption)

    def any(self, policy: Floats, delta: float, sign: int = 1, *, deterministic: bool = True) -> Guarantee:
        """For a policy that may have been chosen with the whole log."""

        def bound(world: DeclaredTask, pairs: Floats) -> Guarantee:
            prior = transition_hint(self.prior, self.fitted, world)
            centre = policy_hint(self.prior, self.fitted, world) if deterministic and sign > 0 else None
            return for_any_policy(
                Sample.of(world, self.ordering.log), pairs, delta, prior, centre, deterministic=deterministic
            )

        return self._attempt(bound, policy, delta, sign, *self._prior_assumption)

    @property
    def _prior_assumption(self) -> tuple[str, ...]:
        return () if self.prior is None else ("The prior was fixed without this log. It need not be right.",)

    def _world(self, sign: int) -> DeclaredTask:
        log = self.ordering.log
        if not log.reduced:
            return DeclaredTask.of(self.declared, self.resolved, log, sign)
        if self.declared.shape[0] is None:  # Undeclared states share δ by their order of discovery.
            raise Undeclared("A log reduced to counts can't say which states it missed. Declare the task's `states`.")
        # Its steps may end as any logged step may. The bound holds in all states at once, and so for any start.
        return DeclaredTask.of(
            replace(self.declared, start=self.resolved.start), self.resolved, replace(log, count=None), sign
        )

    def _attempt(
        self,
        bound: Callable[[DeclaredTask, Floats], Guarantee],
        policy: Floats,
        delta: float,
        sign: int,
        *assumptions: str,
    ) -> Guarantee:
        try:
            world = self._world(sign)
            layout, fitted = world.layout, self.fitted
            state, action = layout.states.find_all(fitted.states), layout.actions.find_all(fitted.actions)
            guarantee = bound(
                world, sum_by(layout.pair_of[state[fitted.state], action[fitted.action]], policy, layout.n_pairs)
            )
        except Undeclared as missing:
            return Guarantee.none(delta, str(missing))
        assert guarantee.per_state is not None
        assumptions = (*guarantee.assumptions, *self.ordering.assumptions, *assumptions)
        return replace(guarantee, assumptions=assumptions, per_state=guarantee.per_state[state])
