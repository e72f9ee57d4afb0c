"""Putting a log's guarantees together: which part of it bounds which policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbppl.arrays import Floats
from pbppl.errors import OptionError
from pbppl.guarantees.betting import Bets
from pbppl.guarantees.combine import Guarantee, for_any_policy, for_fixed_policy
from pbppl.guarantees.declared import DeclaredTask, Undeclared
from pbppl.guarantees.hints import policy_hint, transition_hint
from pbppl.guarantees.holdout import Holdout
from pbppl.guarantees.sample import Sample
from pbppl.planning import MDP
from pbppl.problem.policies import Baseline
from pbppl.problem.study import Study

#: The share of a gain's δ that goes to the paired replay. The rest bounds the two values apart.
PAIRED = 0.9
#: Without a holdout, this share of the log plans a paired replay of the rest.
PILOT = 0.12


@dataclass(frozen=True, eq=False)
class Certifier:
    """Bounds on policies over the fitted problem's pairs. With `sign` −1, `lower` is minus an upper bound.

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
        """A lower bound on the learned policy's value less the baseline's."""
        paired = self.study.cut is not None and baseline.source in ("given", "logged")
        return self._gain(self.learned, policy, baseline, delta, paired=paired)

    def fixed_gain(self, policy: Floats, baseline: Baseline, delta: float) -> float | None:
        """The same for a policy that was chosen without any of the log."""
        return self._gain(self.fixed, policy, baseline, delta, paired=baseline.source == "given")

    def _gain(
        self, ours: Callable[[Floats, float], Guarantee], policy: Floats, baseline: Baseline, delta: float, paired: bool
    ) -> float | None:
        """The better of the paired replay and a lower bound on one value less an upper bound on the other."""
        bets = self._paired(policy, baseline.policy) if paired else None
        share = delta / 2 if bets is None else (1 - PAIRED) * delta / 2
        if (lower := ours(policy, share).lower) is None:
            return None
        theirs = {"given": self.fixed, "fit": self._any, "logged": self.learned}[baseline.source]
        if (negated := theirs(baseline.policy, share, -1).lower) is None:
            return None
        return lower + negated if bets is None else max(lower + negated, bets.lower(PAIRED * delta))

    def _paired(self, policy: Floats, baseline: Floats) -> Bets | None:
        """`None` if there is nothing to replay, or no bound on the baseline's value."""
        try:
            holdout = self._holdout(self._declared(1))
            negated = self._declared(-1)
            if holdout is None or not holdout.later.fits_replay:
                return None
            return holdout.gain_bets(negated, self._widened(policy, negated), self._widened(baseline, negated))
        except Undeclared:
            return None

    def _holdout(self, declared: DeclaredTask) -> Holdout | None:
        """The study's own, or else one that keeps a pilot. A log may be too small to cut, or have lost its order."""
        study = self.study
        if study.cut is not None:
            assert self.model is not None
            return Holdout(declared, study.cut, study.ordering.seed, (study.problem.layout, self.model))
        try:
            return Holdout(declared, study.ordering.cut(1 - PILOT), study.ordering.seed)
        except OptionError:
            return None

    def _held_out(self, policy: Floats, delta: float, sign: int) -> Guarantee:
        """For a policy chosen with the fitted part alone."""
        assert self.study.cut is not None

        def bound(declared: DeclaredTask, policy: Floats) -> Guarantee:
            holdout = self._holdout(declared)
            assert holdout is not None
            return for_fixed_policy(holdout.later, policy, holdout.value_forecast(policy), delta, holdout.seed)

        return self._attempt(bound, policy, delta, sign, *self.study.cut.assumptions, *self._prior_assumption)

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
        if log.selection_bias:
            raise Undeclared(log.selection_bias)
        if not log.reduced:
            return DeclaredTask.of(task, resolved, log, sign)
        if task.shape[0] is None:  # Undeclared states share δ by their order of discovery.
            raise Undeclared("A log reduced to counts can't say which states it missed. Declare the task's `states`.")
        # Its steps may end as any logged step may. The bound holds in all states at once, and so for any start.
        return DeclaredTask.of(replace(task, start=resolved.start), resolved, replace(log, count=None), sign)

    def _widened(self, policy: Floats, declared: DeclaredTask) -> Floats:
        """A policy over the declared task's pairs."""
        widened = np.zeros((*policy.shape[:-1], declared.layout.n_pairs))
        widened[..., declared.layout.pairs_like(self.study.problem.layout)] = policy
        return widened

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
            guarantee = bound(declared, self._widened(policy, declared))
        except Undeclared as missing:
            return Guarantee.none(delta, str(missing))
        assert guarantee.per_state is not None
        return replace(
            guarantee,
            assumptions=(*guarantee.assumptions, *self.study.ordering.assumptions, *assumptions),
            per_state=guarantee.per_state[declared.layout.states.find_all(fitted.states)],
        )
