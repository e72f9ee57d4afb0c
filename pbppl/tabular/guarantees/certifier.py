"""Putting a log's guarantees together: which part of it bounds which policy."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.core.errors import OptionError
from pbppl.tabular.guarantees.combine import Guarantee, by_weighting, for_any_policy, for_fixed_policy, says_nothing
from pbppl.tabular.guarantees.declared import DeclaredTask, Undeclared
from pbppl.tabular.guarantees.hints import policy_hint, transition_hint
from pbppl.tabular.guarantees.holdout import Holdout, Pairing
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.guarantees.shortfall import steps_needed
from pbppl.tabular.guarantees.weighting import Weighting, chances_known, obstacle
from pbppl.tabular.planning import MDP
from pbppl.tabular.problem.policies import Baseline
from pbppl.tabular.problem.study import Study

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
            if weighting := self._weighting(declared):
                return by_weighting(weighting, policy, delta)
            return for_fixed_policy(Sample.of(declared, ordering.log), policy, None, delta, ordering.seed)

        return self._attempt(bound, policy, delta, sign, "The policy was chosen without this log.")

    def learned(self, policy: Floats, delta: float, sign: int = 1) -> Guarantee:
        """For the policy that was learned from the fitted part, or with `sign` −1 for that part's frequencies."""
        if self.study.cut is None:
            return self._any(policy, delta, sign, deterministic=sign > 0)
        return self._held_out(policy, delta, sign)

    def gain(self, policy: Floats, baseline: Baseline, delta: float) -> float | None:
        """A lower bound on the learned policy's value less the baseline's."""
        together = self.study.cut is not None and baseline.source in ("given", "logged")
        return self._gain(self.learned, policy, baseline, delta, together)

    def fixed_gain(self, policy: Floats, baseline: Baseline, delta: float) -> float | None:
        """The same for a policy that was chosen without any of the log."""
        return self._gain(self.fixed, policy, baseline, delta, baseline.source == "given")

    def _gain(
        self,
        ours: Callable[[Floats, float], Guarantee],
        policy: Floats,
        baseline: Baseline,
        delta: float,
        together: bool,
    ) -> float | None:
        """By weighting alone, or else the better of the paired replay and the two values' bounds apart."""
        direct = -np.inf
        with suppress(Undeclared):
            if together and (test := self.gain_test()):
                bets = test.bets(self.widened(policy, test.declared), self.widened(baseline.policy, test.declared))
                if isinstance(test, Weighting):
                    return max(bets.lower(delta), -test.declared.width)
                direct = bets.lower(PAIRED * delta)
                delta *= 1 - PAIRED
        if (lower := ours(policy, delta / 2).lower) is None:
            return None
        theirs = {"given": self.fixed, "fit": self._any, "logged": self.learned}[baseline.source]
        negated = theirs(baseline.policy, delta / 2, -1).lower
        return None if negated is None else max(lower + negated, direct)

    def needed(self, policy: Floats, baseline: Floats | None, gain: float | None, *, learned: bool) -> int | None:
        """Roughly how many transitions would guarantee a `gain` of this size, or with no baseline some value.

        A `learned` policy is taken to stay as it is, and to be tested on a holdout: half, if the study has none.
        """
        study = self.study
        try:
            declared = self._declared(1)
            sample = Sample.of(declared, study.ordering.log)
        except Undeclared:
            return None
        theirs = None if baseline is None else self.widened(baseline, declared)
        if (steps := steps_needed(sample, self.widened(policy, declared), theirs, gain)) is None:
            return None
        if learned:
            steps *= 1 + 1 / (study.cut.ratio if study.cut else 1)
        # This log was not enough, unless all that it lacked was a holdout.
        steps = max(steps, len(study.ordering.log) * (1.0 if learned and study.cut is None else 1.5))
        return int(round(steps, 1 - int(np.log10(steps))))

    def explained(self, guarantee: Guarantee, policy: Floats, *, learned: bool) -> Guarantee:
        """As users get it: with whether it is vacuous, and if so, how large a log it would take."""
        if guarantee.lower is not None and guarantee.method == "bellman":
            declared = self._declared(1)
            vacuous = says_nothing(guarantee.lower, declared, self.widened(policy, declared))
            guarantee = replace(guarantee, vacuous=vacuous)
        if guarantee.lower is None or not guarantee.vacuous:
            return guarantee
        return replace(guarantee, needed=self.needed(policy, None, None, learned=learned))

    def gain_test(self) -> Weighting | Pairing | None:
        """What bets on the gain between two policies that were chosen without the holdout, or without the log."""
        declared = self._declared(1)
        if weighting := self._weighting(declared):
            return weighting
        holdout = self._holdout(declared)
        return Pairing(holdout, self._declared(-1)) if holdout and holdout.later.fits_replay else None

    def _weighting(self, declared: DeclaredTask) -> Weighting | None:
        if declared.sign < 0 or not chances_known(self.study) or obstacle(self.study, learned=False):
            return None
        Sample.of(declared, self.study.ordering.log)  # It refuses a reward outside the declared range.
        return Weighting.of(declared, self.study)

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
            if weighting := self._weighting(declared):
                return by_weighting(weighting, policy, delta)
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

    def widened(self, policy: Floats, declared: DeclaredTask) -> Floats:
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
            guarantee = bound(declared, self.widened(policy, declared))
        except Undeclared as missing:
            return Guarantee.none(delta, str(missing))
        assert guarantee.per_state is not None
        return replace(
            guarantee,
            assumptions=(*guarantee.assumptions, *self.study.ordering.assumptions, *assumptions),
            per_state=guarantee.per_state[declared.layout.states.find_all(fitted.states)],
        )
