"""Putting a log's guarantees together: which part of it bounds which policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbppl.arrays import Floats, sum_by
from pbppl.guarantees.combine import Guarantee, for_any_policy, for_fixed_policy
from pbppl.guarantees.declared import DeclaredTask, Undeclared
from pbppl.guarantees.forecast import Forecast
from pbppl.guarantees.hints import policy_hint, transition_hint
from pbppl.guarantees.sample import Sample
from pbppl.planning import MDP
from pbppl.planning.chain import policy_values
from pbppl.problem.policies import Baseline
from pbppl.problem.study import Study


@dataclass(frozen=True, eq=False)
class Certifier:
    """Bounds on (P,) policies over the fitted problem's pairs. With `sign` −1, `lower` is minus an upper bound.

    Attributes:
        prior: The prior as read.
        model: The fitted part's guess at the MDP, which a holdout's replay is told.
    """

    study: Study
    prior: Any = None
    model: MDP | None = None

    def fixed(self, policy: Floats, delta: float, sign: int = 1) -> Guarantee:
        """For a policy chosen without any of the log."""
        ordering = self.study.ordering

        def bound(declared: DeclaredTask, policy: Floats) -> Guarantee:
            return for_fixed_policy(Sample.of(declared, ordering.log), policy, None, delta, ordering.seed)

        return self._attempt(bound, policy, delta, sign, "The policy was chosen without this log.")

    def learned(self, policy: Floats, delta: float, sign: int = 1) -> Guarantee:
        """For the policy that was learned from the fitted part, or with `sign` −1 for that part's frequencies."""
        if self.study.cut is None:
            return self._any(policy, delta, sign, deterministic=sign > 0)
        return self._held_out(policy, delta, sign)

    def gain(self, policy: Floats, baseline: Baseline, delta: float) -> float | None:
        """A lower bound on the learned policy's value less an upper bound on the baseline's, each at δ/2."""
        ours = self.learned(policy, delta / 2).lower
        if ours is None:
            return None
        bound = {"given": self.fixed, "fit": self._any, "logged": self.learned}[baseline.source]
        negated = bound(baseline.policy, delta / 2, -1).lower
        return None if negated is None else ours + negated

    def _held_out(self, policy: Floats, delta: float, sign: int) -> Guarantee:
        """For a policy chosen with the fitted part alone."""
        cut = self.study.cut
        assert cut is not None
        assert self.model is not None
        values = sign * policy_values(self.model, policy)[0]

        def bound(declared: DeclaredTask, policy: Floats) -> Guarantee:
            sample = Sample.of(declared, cut.later, cut.earlier)
            guess = np.full(len(declared.layout.states), declared.low)
            guess[declared.layout.states.find_all(self.study.problem.layout.states)] = values
            supply = cut.ratio if sample.ordered else sample.heights
            forecast = Forecast.of(Sample.of(declared, cut.earlier), policy, supply, guess)
            return for_fixed_policy(sample, policy, forecast, delta, self.study.ordering.seed)

        return self._attempt(bound, policy, delta, sign, *cut.assumptions, *self._prior_assumption)

    def _any(self, policy: Floats, delta: float, sign: int = 1, *, deterministic: bool = True) -> Guarantee:
        """For a policy that may have been chosen with the whole log."""
        fitted = self.study.problem.layout

        def bound(declared: DeclaredTask, policy: Floats) -> Guarantee:
            prior = transition_hint(self.prior, fitted, declared)
            centre = policy_hint(self.prior, fitted, declared) if deterministic and sign > 0 else None
            sample = Sample.of(declared, self.study.ordering.log)
            return for_any_policy(sample, policy, delta, prior, centre, deterministic=deterministic)

        return self._attempt(bound, policy, delta, sign, *self._prior_assumption)

    @property
    def _prior_assumption(self) -> tuple[str, ...]:
        return () if self.prior is None else ("The prior was fixed without this log. It need not be right.",)

    def _declared(self, sign: int) -> DeclaredTask:
        log = self.study.ordering.log
        task = self.study.declared
        resolved = self.study.whole.task
        if not log.reduced:
            return DeclaredTask.of(task, resolved, log, sign)
        if task.shape[0] is None:  # Undeclared states share δ by their order of discovery.
            raise Undeclared("A log reduced to counts can't say which states it missed. Declare the task's `states`.")
        # Its steps may end as any logged step may. The bound holds in all states at once, and so for any start.
        return DeclaredTask.of(replace(task, start=resolved.start), resolved, replace(log, count=None), sign)

    def _attempt(
        self,
        bound: Callable[[DeclaredTask, Floats], Guarantee],
        policy: Floats,
        delta: float,
        sign: int,
        *assumptions: str,
    ) -> Guarantee:
        fitted = self.study.problem.layout
        try:
            declared = self._declared(sign)
            pair = declared.layout.pairs_like(fitted)
            guarantee = bound(declared, sum_by(pair, policy, declared.layout.n_pairs))
        except Undeclared as missing:
            return Guarantee.none(delta, str(missing))
        assert guarantee.per_state is not None
        return replace(
            guarantee,
            assumptions=(*guarantee.assumptions, *self.study.ordering.assumptions, *assumptions),
            per_state=guarantee.per_state[declared.layout.states.find_all(fitted.states)],
        )
