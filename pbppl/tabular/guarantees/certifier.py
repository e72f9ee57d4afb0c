"""A table's own guarantees: which part of the log bounds which policy."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbppl.bounds.betting import Aim, Bets
from pbppl.core.arrays import Floats
from pbppl.core.errors import OptionError
from pbppl.study.answers import Baseline, Guarantee
from pbppl.study.space import Bounds, NoGuarantee
from pbppl.study.study import Study
from pbppl.tabular.guarantees.combine import for_any_policy, for_fixed_policy, says_nothing
from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.guarantees.hints import policy_hint, transition_hint
from pbppl.tabular.guarantees.holdout import Holdout, Pairing
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.planning import MDP
from pbppl.tabular.problem import Problem

#: The share of a gain's δ that goes to the paired replay. The rest bounds the two values apart.
PAIRED = 0.9
#: Without a holdout, this share of the log plans a paired replay of the rest.
PILOT = 0.12


@dataclass(frozen=True, eq=False)
class Certifier(Bounds):
    """Bounds on policies over the `fitted` problem's pairs. With `sign` −1, `lower` is minus an upper bound.

    Attributes:
        whole: The whole log's problem.
        is_learned: Whether the policies were chosen with the fitted part. If not, they were chosen without the log.
        prior: The prior as read.
        model: The fitted part's guess at the MDP, which a holdout's replay is told.
        may_mix: Whether a budget lets the learner mix actions.
    """

    study: Study
    whole: Problem
    fitted: Problem
    is_learned: bool = False
    prior: Any = None
    model: MDP | None = None
    may_mix: bool = False

    def value(self, policy: Floats, delta: float) -> Guarantee:
        guarantee = self._own(policy, delta)
        if guarantee.lower is None or guarantee.method != "bellman":
            return guarantee
        declared = self.declared(1)
        return replace(guarantee, vacuous=says_nothing(guarantee.lower, declared, self.widened(policy, declared)))

    def gain(self, policy: Floats, baseline: Baseline, delta: float) -> float:
        """The better of the paired replay and the two values' bounds apart."""
        assert baseline.policy is not None
        both_fixed = baseline.source == "given" and not self.is_learned
        paired = -np.inf
        if both_fixed or (self.study.cut is not None and baseline.source != "fit"):
            with suppress(NoGuarantee):
                paired = self.bets(policy, baseline.policy).lower(PAIRED * delta)
                delta *= 1 - PAIRED
        theirs = {"given": self.fixed, "fit": self._any, "logged": self.learned}[baseline.source]
        lower = self._own(policy, delta / 2).lower
        negated = theirs(baseline.policy, delta / 2, -1).lower
        assert lower is not None
        assert negated is not None
        return max(lower + negated, paired)

    def aim(self, policy: Floats, baseline: Floats | None) -> Aim:
        return self._pairing.aim(*self._pair(policy, baseline))

    def bets(self, policy: Floats, baseline: Floats | None) -> Bets:
        return self._pairing.bets(*self._pair(policy, baseline))

    def reshuffled(self) -> "Certifier | None":
        study = self.study.reshuffled()
        return None if study is None else replace(self, study=study)

    def _own(self, policy: Floats, delta: float) -> Guarantee:
        return self.learned(policy, delta) if self.is_learned else self.fixed(policy, delta)

    def fixed(self, policy: Floats, delta: float, sign: int = 1) -> Guarantee:
        """For a policy chosen without any of the log."""
        ordering = self.study.ordering

        def bound(declared: DeclaredTask, policy: Floats) -> Guarantee:
            return for_fixed_policy(Sample.of(declared, ordering.log), policy, None, delta, ordering.seed)

        return self._bounded(bound, policy, sign, "The policy was chosen without this log.")

    def learned(self, policy: Floats, delta: float, sign: int = 1) -> Guarantee:
        """For the policy that was learned from the fitted part, or with `sign` −1 for that part's frequencies."""
        if self.study.cut is None:
            return self._any(policy, delta, sign, deterministic=sign > 0 and not self.may_mix)
        return self._held_out(policy, delta, sign)

    @cached_property
    def _pairing(self) -> Pairing:
        holdout = self._holdout(self.declared(1))
        if holdout is None or not holdout.later.fits_replay:
            raise NoGuarantee("The log has too many counts to replay. Leave `safe` out, and read the verdict.")
        return Pairing(holdout, self.declared(-1))

    def _pair(self, policy: Floats, baseline: Floats | None) -> tuple[Floats, Floats]:
        assert baseline is not None
        declared = self._pairing.declared
        return self.widened(policy, declared), self.widened(baseline, declared)

    def _holdout(self, declared: DeclaredTask) -> Holdout | None:
        """The study's own, or else one that keeps a pilot. A log may be too small to cut, or have lost its order."""
        study = self.study
        if study.cut is not None:
            assert self.model is not None
            return Holdout(declared, study.cut, study.ordering.seed, (self.fitted.layout, self.model))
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

        return self._bounded(bound, policy, sign, *self.study.cut.assumptions, *self._prior_assumption)

    def _any(self, policy: Floats, delta: float, sign: int = 1, *, deterministic: bool = True) -> Guarantee:
        """For a policy that may have been chosen with the whole log."""
        fitted = self.fitted.layout

        def bound(declared: DeclaredTask, policy: Floats) -> Guarantee:
            prior = transition_hint(self.prior, fitted, declared)
            centre = policy_hint(self.prior, fitted, declared) if deterministic and sign > 0 else None
            sample = Sample.of(declared, self.study.ordering.log)
            return for_any_policy(sample, policy, delta, prior, centre, deterministic=deterministic)

        return self._bounded(bound, policy, sign, *self._prior_assumption)

    @property
    def _prior_assumption(self) -> tuple[str, ...]:
        return () if self.prior is None else ("The prior was fixed without this log. It need not be right.",)

    def declared(self, sign: int) -> DeclaredTask:
        """The task as a guarantee may rely on it."""
        log = self.study.ordering.log
        task = self.study.declared
        # What the log allows is no fact about the world, so guarantees are not kept to it.
        task = replace(task, allowed=None) if isinstance(task.allowed, str) else task
        resolved = self.whole.task
        if not log.reduced:
            return DeclaredTask.of(task, resolved, log, sign)
        if task.shape[0] is None:  # Undeclared states share δ by their order of discovery.
            raise NoGuarantee("A log reduced to counts can't say which states it missed. Declare the task's `states`.")
        # Its steps may end as any logged step may. The bound holds in all states at once, and so for any start.
        return DeclaredTask.of(replace(task, start=resolved.start), resolved, replace(log, count=None), sign)

    def widened(self, policy: Floats, declared: DeclaredTask) -> Floats:
        """A policy over the declared task's pairs."""
        widened = np.zeros((*policy.shape[:-1], declared.layout.n_pairs))
        widened[..., declared.layout.pairs_like(self.fitted.layout)] = policy
        return widened

    def _bounded(
        self,
        bound: Callable[[DeclaredTask, Floats], Guarantee],
        policy: Floats,
        sign: int,
        *assumptions: str,
    ) -> Guarantee:
        fitted = self.fitted.layout
        declared = self.declared(sign)
        guarantee = bound(declared, self.widened(policy, declared))
        assert guarantee.per_state is not None
        return replace(
            guarantee,
            assumptions=(*guarantee.assumptions, *self.study.ordering.assumptions, *assumptions),
            per_state=guarantee.per_state[declared.layout.states.find_all(fitted.states)],
        )
