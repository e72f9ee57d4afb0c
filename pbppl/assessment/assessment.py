"""`Assessment`: what a log says of a policy. Each part is computed when first asked for, and then kept."""

import platform
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from pbppl.assessment.checks import check_log, missing_outcomes
from pbppl.assessment.estimates import ANY_STOP, StudentT
from pbppl.assessment.fold_fits import Derive, FoldFit, FoldFits, logger_may_have_learned
from pbppl.assessment.guarantees import Guarantees, failed
from pbppl.assessment.held_out import Against, Estimator, HeldOut, Policies
from pbppl.assessment.safe import refuse_baseline_over_budget, safe_choice
from pbppl.assessment.single import best_single
from pbppl.core.arrays import Bools, Floats
from pbppl.data import Log
from pbppl.data.task import Task, for_each_action, with_range_negated
from pbppl.study.answers import Baseline, Check, Estimate, Guarantee, Improvement, SafeChoice, Targeting
from pbppl.study.folds import Folds
from pbppl.study.learned import Learned
from pbppl.study.options import Options
from pbppl.study.space import Space

#: `Improvement.needed` is for this chance of showing the gain.
_POWER = 0.8


@dataclass(frozen=True, eq=False)
class Assessment:
    """A policy, and all that is needed to judge it. A loaded one has its costly parts filled in.

    Attributes:
        proposed: The policy, in its state space's own form; `None` for whatever made the log.
        learning: What chose it from this log; `None` if it was chosen without the log.
        rivals: How many policies it is picked from. The verdict and each guarantee get that share of δ.
    """

    space: Space
    options: Options
    proposed: Floats | None
    learning: Learned | None
    baseline: Baseline | None
    rivals: int = 1

    @classmethod
    def of(cls, space: Space, learned: Learned, rivals: int = 1, executor: Executor | None = None) -> "Assessment":
        """With an `executor` the folds are fitted at once, since it may be gone by the time that they are asked for."""
        options = learned.options
        assessment = cls(space, options, learned.proposed, learned, space.baseline(options.baseline), rivals)
        refuse_baseline_over_budget(space, options, assessment.baseline)
        if executor is not None and space.study.cut is None:
            vars(assessment).update(fold_fits=FoldFits.of(assessment.estimator, learned, executor))
        return assessment

    def among(self, space: Space, shared: Options, rivals: int) -> "Assessment":
        """As one of several on a study like its own, with their baseline. Nothing is learned again."""
        options = replace(self.options, bound=shared.bound, baseline=shared.baseline, logger=shared.logger)
        entry = Assessment.of(space, self.learned.beside(space.study, options), rivals)
        vars(entry).update({name: value for name, value in vars(self).items() if name in ("fold_fits", "provenance")})
        return entry

    @property
    def can_be_judged_again(self) -> bool:
        """A loaded fit can't be refitted, so it needs a holdout or its folds' choices."""
        return self.space.study.source is not None or bool(self.options.holdout) or "fold_fits" in vars(self)

    @property
    def task(self) -> Task:
        """As the user would write it, with the range of a loss as it was logged."""
        task = self.learned.task
        return with_range_negated(task) if self.space.study.log.is_loss else task

    # The policy that is returned.

    @cached_property
    def safe(self) -> SafeChoice | None:
        """With `safe=True`, how far towards the proposed policy a gain is guaranteed."""
        if not (self.options.safe and self.baseline):
            return None
        baseline = self.baseline
        choice = safe_choice(self._guarantees, baseline, self.options.delta / self.rivals)
        tested = self.of_fixed(choice.policy if choice.passed else self.proposed)
        assert tested.gain is not None
        reason = failed([*self.log_checks, *tested.checks])
        if reason is None and choice.passed and (tested.gain.reason or self._ceiling(tested.gain, tested) <= 0):
            reason = "The holdout's own estimate does not bear the guarantee out."
        # The candidates still count, so that the shares of δ do not depend on the holdout.
        return choice if reason is None else SafeChoice(baseline.policy, candidates=choice.candidates, reason=reason)

    @property
    def policy(self) -> Floats | None:
        """`None` if a safe fit keeps to a logger that is known only by its steps."""
        return self.proposed if self.safe is None else self.safe.policy

    @cached_property
    def learned(self) -> Learned:
        """What was learned, with the baseline and the policy that is returned."""
        assert self.learning is not None
        return self.learning.beside(self.space.study, self.options, self.baseline, self.safe)

    @property
    def deciding_log(self) -> Log:
        """All of the log that had a say in the policy."""
        return self.space.study.fitted_log if self.safe is None else self.space.study.log

    @property
    def _tries(self) -> int:
        """How many policies the holdout picked this one from."""
        return 1 if self.safe is None else self.safe.candidates + 1

    # Estimates.

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.space, Folds.of(self.space.study, self.space.n_folds))

    @property
    def method(self) -> str:
        if self.space.study.cut is not None:
            return "holdout"
        return "doubly robust" if self.learning is None else "cross-fitted"

    @cached_property
    def fold_fits(self) -> FoldFits:
        """Only a learned policy with no holdout needs them."""
        assert self.learning is not None
        return FoldFits.of(self.estimator, self.learning, None)

    @cached_property
    def _forward_estimator(self) -> Estimator:
        return Estimator(self.space, self.estimator.folds.in_time_order())

    @property
    def fold_policies(self) -> Policies:
        """The policy that each fold judges."""
        if self.method == "cross-fitted":
            return [fit.policy for fit in self.fold_fits.dealt]
        return None if self.policy is None else [self.policy] * self.space.n_folds

    def _baselines(self, estimator: Estimator, policies: Policies) -> Policies:
        assert self.baseline is not None
        # A safe policy keeps parts of this very baseline, so the log's later frequencies must not stand in for it.
        if self.baseline.policy is None or (self.baseline.source == "logged" and not self.options.safe):
            return None
        return [self.baseline.policy] * estimator.folds.count

    def _estimates(self, policies: Policies, against: Against | None, forward: bool = False) -> HeldOut:
        against = against or (self._baselines if self.baseline else None)
        doubted = any(check.warning and check.name.startswith("No dependence") for check in self.log_checks)
        if forward:
            return self._forward_estimator.estimates(policies, against, "forward", doubted)
        return self.estimator.estimates(policies, against, self.method, doubted)

    def of_fixed(self, policy: Floats | None, against: Against | None = None) -> HeldOut:
        """The estimates for any policy that did not see the judging steps."""
        return self._estimates(None if policy is None else [policy] * self.space.n_folds, against)

    @cached_property
    def held_out(self) -> HeldOut:
        """The estimates from steps that did not choose the policy."""
        return self.of_fixed(None) if self.policy is None else self.judged(lambda fit, seen: fit.policy)

    def judged(self, derive: Derive, against: Against | None = None) -> HeldOut:
        """The estimates for a policy that is derived from the fit's, `against` others or else the baseline.

        A logger that returns to what was lucky carries one fold's luck into the others, so cross-fitting leans high.
        Forward folds are free of that, but lean low, since their policies learn from less. So both are spanned.
        """
        study = self.space.study
        if self.method != "cross-fitted":
            assert self.policy is not None
            fit = FoldFit(self.policy, self.learning.frontier if self.learning else None)
            policy = derive(fit, np.arange(len(study.log.state)) < study.first_judged)
            return self._estimates([policy] * self.space.n_folds, against)

        def policies(fits: list[FoldFit], estimator: Estimator) -> Policies:
            return [derive(fit, estimator.folds.without(k)) for k, fit in enumerate(fits)]

        dealt, reason, forward = self.fold_fits
        held_out = self._estimates(policies(dealt, self.estimator), against)
        if reason is not None:
            return held_out._replace(
                value=replace(held_out.value, reason=reason),
                gain=held_out.gain and replace(held_out.gain, reason=reason),
            )
        if not logger_may_have_learned(self.space):
            return held_out
        if forward is not None:
            later = self._estimates(policies(forward, self._forward_estimator), against, forward=True)
            if (later.gain or later.value).reason is None:
                return held_out.spanning(later)
        gain = held_out.gain
        return held_out._replace(gain=gain and gain.widened(replace(gain, se=ANY_STOP * gain.se)))

    def value_differences(self, others: Sequence["Assessment"]) -> list[StudentT]:
        """Its held-out value less that of each other fit to the same study."""
        gaps = self.estimator.differences([each.fold_policies for each in (self, *others)], self.method)
        if self.method != "cross-fitted":
            return gaps
        reasons = [self.fold_fits.reason or each.fold_fits.reason for each in others]
        return [replace(gap, reason=gap.reason or reason) for gap, reason in zip(gaps, reasons, strict=True)]

    def as_value(self, estimate: StudentT) -> Estimate:
        return estimate.as_value(self.options.delta / self._tries, self.space.value_range)

    def as_gain(self, held_out: HeldOut, lower: float | None = None) -> Improvement | None:
        """The verdict on some estimates, beside a guarantee."""
        if held_out.gain is None:
            return None
        gain = held_out.gain.as_gain(self.options.delta, lower, self.rivals * self._tries)
        needed = None
        if gain.verdict == "not shown" and gain.mean > 0 and gain.reason is None:
            z = ndtri(1 - self.options.delta / self.rivals / self._tries / 2)
            growth = ((gain.mean - gain.interval[0]) / gain.mean * (1 + ndtri(_POWER) / z)) ** 2
            needed = int(float(f"{min(growth * self.transitions, 1e18):.2g}"))
        return replace(gain, needed=needed, robustness=held_out.robustness)

    @cached_property
    def value(self) -> Estimate:
        return self.as_value(self.held_out.value)

    @cached_property
    def baseline_value(self) -> Estimate | None:
        estimate = self.held_out.baseline
        return None if estimate is None else estimate.as_value(self.options.delta, self.space.value_range)

    @cached_property
    def improvement(self) -> Improvement | None:
        return self.as_gain(self.held_out, self.guaranteed_gain)

    # The policy beside one action for everyone, and beside other budgets.

    @cached_property
    def targeting(self) -> Targeting | None:
        if self.policy is None or self.space.eligible.sum(axis=1).max() < 2:
            return None
        picked = []

        def singles(estimator: Estimator, policies: Policies) -> Policies:
            found, action = best_single(self.space, estimator.scorer, list(policies or ()), self.options.budget)
            picked.append(action)
            return found

        gain = self.as_gain(self.judged(lambda fit, seen: fit.policy, singles))
        return Targeting(gain, self.space.actions[picked[0]]) if gain else None

    @cached_property
    def use(self) -> Estimate | None:
        if self.options.budget is None or (policies := self.fold_policies) is None:
            return None
        uses = for_each_action(self.options.budget.uses, self.space.actions)
        return self.estimator.use(policies, uses, self.method).as_value(self.options.delta, (uses.min(), uses.max()))

    @cached_property
    def budget_curve(self) -> Floats | None:
        """(L, 4) each limit, and the gain there with its interval. With no baseline it is over the lowest limit's."""
        frontier = self.learning.frontier if self.learning else None
        if frontier is None or (self.method == "cross-fitted" and self.fold_fits.dealt[0].frontier is None):
            return None
        limits = frontier.limits()

        def at(limit: float, fit: FoldFit, seen: Bools | None = None) -> Floats:
            assert fit.frontier is not None
            return fit.frontier.on_curve(limit)

        def lowest(estimator: Estimator, policies: Policies) -> Policies:
            if self.method != "cross-fitted":
                return [frontier.on_curve(limits[0])] * estimator.folds.count
            fits = self.fold_fits.forward if estimator.folds.forward else self.fold_fits.dealt
            return [at(limits[0], fit) for fit in fits or ()]

        rows = []
        for limit in limits:
            gain = self.as_gain(self.judged(partial(at, limit), None if self.baseline else lowest))
            assert gain is not None
            rows.append([limit, np.nan if gain.reason else gain.mean, *gain.interval])
        return np.array(rows)

    # Checks and guarantees.

    @cached_property
    def log_checks(self) -> tuple[Check, ...]:
        """Those that are about the log, whatever the policy."""
        return check_log(self.space, self.estimator.scorer)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return *self.log_checks, *self.held_out.checks

    @cached_property
    def _guarantees(self) -> Guarantees:
        return Guarantees(self.space, self.learning)

    def _ceiling(self, estimate: StudentT, held_out: HeldOut) -> float:
        """The most that a guarantee may say: the estimate, or if the scores cast doubt on the log, its lower end."""
        doubted = any(check.warning for check in held_out.checks)
        return estimate.interval(self.options.delta)[0] if doubted else estimate.mean

    @cached_property
    def guarantee(self) -> Guarantee:
        """It is never above the estimate, and is withheld where the log fails a check or can't give an estimate."""
        delta = self.options.delta / self.rivals
        if self.policy is None:
            return Guarantee.none(delta, "The policy is the logger, which is known only by its steps. Give `logger`.")
        found = replace(self._guarantees.value(self.policy, delta / self._tries), delta=delta)
        if found.lower is None or found.vacuous:
            return found
        if reason := failed(self.checks):
            return Guarantee.none(delta, reason)
        if self.value.reason is not None:
            return Guarantee.none(delta, f"The log can't check it, as {self.value.reason}.")
        return replace(
            found, lower=min(found.lower, self.value.mean, self._ceiling(self.held_out.value, self.held_out))
        )

    @cached_property
    def guaranteed_gain(self) -> float | None:
        """The same for the gain."""
        if self.baseline is None or self.proposed is None or (gain := self.held_out.gain) is None:
            return None
        if self.safe is not None:
            return min(self.safe.lower, max(self._ceiling(gain, self.held_out), 0))
        lower = self._guarantees.gain(self.proposed, self.baseline, self.options.delta / self.rivals)
        if lower is None or failed(self.checks) or (gain.reason is not None and lower > 0):
            return None
        return lower if gain.reason else min(lower, self._ceiling(gain, self.held_out))

    # What to know besides.

    @cached_property
    def transitions(self) -> int:
        """How many were read."""
        return len(self.space.study.log)

    @cached_property
    def log_summary(self) -> str:
        return self.space.describe()

    @cached_property
    def log_warnings(self) -> tuple[str, ...]:
        """By what they could cost: a false verdict, then a misread log, then only a guarantee."""
        space = self.space
        found = [space.study.log.selection_bias, *self._changing_logger(), *(check.warning for check in self.checks)]
        found += [*missing_outcomes(space), *space.study.warnings, *space.own_warnings, *self._guarantees.warnings]
        return tuple(dict.fromkeys(filter(None, found)))

    def _changing_logger(self) -> list[str]:
        """Where the dealt folds alone would say "better", and the forward folds withhold that."""
        gain = self.held_out.gain
        if gain is None or gain.method != "cross-fitted" or not (logger_may_have_learned(self.space) and gain.spanned):
            return []
        delta = self.options.delta / self.rivals
        if not gain.interval(delta)[0] <= 0 < replace(gain.spanned[0], spanned=()).interval(delta)[0]:
            return []
        return [
            "The logger's choices changed along the log. So its later steps must confirm the gain of what the earlier "
            "ones teach, and they don't yet. If its episodes are independent, and no choice depended on another's "
            "outcome, pass split='episodes' to judge by all of them alike."
        ]

    @property
    def warnings(self) -> list[str]:
        """Those about the verdict come first, then those about the policy, and last the model's own belief."""
        return [*self.log_warnings, *self.learned.fitting_warnings, *self.learned.warnings(self.value)]

    @cached_property
    def provenance(self) -> dict[str, str]:
        """Where the fit came from, by title."""
        source = self.space.study.source
        assert source is not None
        used = vars(self.options) | self.learned.settings
        used |= {"baseline": self.baseline and self.baseline.source, "safe": self.options.safe or None}
        used["logger"] = None if self.space.logger is None else "given"
        packages = ", ".join(f"{name} {version(name)}" for name in ("pbppl", "numpy", "scipy", "jax", "numpyro"))
        return {
            "Log": ", ".join(dict.fromkeys(Path(origin.name).name for origin in source.origins)),
            "SHA-256 of its transitions": source.digest(),
            "Options": ", ".join(f"{name}={value!r}" for name, value in used.items() if value is not None),
            "Versions": f"{packages}, Python {platform.python_version()}",
        }
