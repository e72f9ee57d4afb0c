"""`Assessment`: what a log says of a policy. Each part is computed when first asked for, and then kept."""

import platform
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from scipy.special import ndtri

from pbppl.assessment.checks import check_log, missing_outcomes
from pbppl.assessment.estimates import StudentT
from pbppl.assessment.guarantees import Guarantees, failed
from pbppl.assessment.held_out import Estimator, HeldOut, Policies
from pbppl.assessment.safe import safe_choice
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import InputError
from pbppl.core.parallel import one_job, run_folds
from pbppl.data import Log
from pbppl.study.answers import Baseline, Check, Estimate, Guarantee, Improvement, SafeChoice
from pbppl.study.folds import Folds
from pbppl.study.learned import Learned
from pbppl.study.options import Options
from pbppl.study.space import Space

#: `Improvement.needed` is for this chance of showing the gain.
_POWER = 0.8
#: Where forward folds can't check a logger that may have stopped trying when it liked what it saw, the interval is this
#: much wider. That is 3 standard errors for 1.96, which Pocock's boundary stays below for hundreds of looks.
_ANY_STOP = 1.55


class FoldFits(NamedTuple):
    """The choices of each fold's policy. With a `reason` that the folds can't be fitted, those of the whole log's.

    If the logger changed along the log, `forward` has those of the forward folds.
    """

    choices: list[Ints]
    reason: str | None = None
    forward: list[Ints] | None = None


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
        assessment = cls(
            space, options, space.choosing(learned.choices), learned, space.baseline(options.baseline), rivals
        )
        if executor is not None and space.study.cut is None:
            vars(assessment).update(fold_fits=assessment._fitted_folds(executor))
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

    # The policy that is returned.

    @cached_property
    def safe(self) -> SafeChoice | None:
        """With `safe=True`, how far towards the proposed policy a gain is guaranteed."""
        if not (self.options.safe and self.baseline):
            return None
        baseline = self.baseline
        choice = safe_choice(self._guarantees, baseline, self.options.delta / self.rivals)
        tested = self._fixed(choice.policy if choice.passed else self.proposed)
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
        return self._fitted_folds(None)

    def _fitted_folds(self, executor: Executor | None) -> FoldFits:
        assert self.learning is not None
        folds = self.estimator.folds
        whole = [self.learning.choices] * folds.count
        if reason := self.estimator.reason:
            return FoldFits(whole, reason)
        try:
            fits = FoldFits(self._refitted(folds, executor))
        except InputError as error:
            return FoldFits(whole, f"the log can't be fitted with a fold held out: {error}")
        if self._logger_may_have_learned:
            with suppress(InputError):  # The first third may be too little to fit. The verdict then allows for that.
                return fits._replace(forward=self._refitted(folds.in_time_order(), executor))
        return fits

    @one_job()
    def _refitted(self, folds: Folds, executor: Executor | None) -> list[Ints]:
        _ = self.space.copies  # Once, and not in every worker.
        return run_folds(executor, [partial(self.space.refit, self.learning, folds, k) for k in range(folds.count)])

    @property
    def fold_policies(self) -> Policies:
        """The policy that each fold judges."""
        if self.method == "cross-fitted":
            return [self.space.choosing(choices) for choices in self.fold_fits.choices]
        return None if self.policy is None else [self.policy] * self.space.n_folds

    def estimates(self, policies: Policies, estimator: Estimator | None = None, method: str = "") -> HeldOut:
        """The estimates for any policies that did not see their folds."""
        baseline = self.baseline
        if self.options.safe and baseline is not None and baseline.policy is not None:
            # The policy keeps parts of this very baseline, so the log's later frequencies must not stand in for it.
            baseline = replace(baseline, source="given")
        doubted = any(check.warning and check.name.startswith("No dependence") for check in self.log_checks)
        return (estimator or self.estimator).estimates(policies, baseline, method or self.method, doubted)

    def _fixed(self, policy: Floats | None) -> HeldOut:
        return self.estimates(None if policy is None else [policy] * self.space.n_folds)

    @cached_property
    def held_out(self) -> HeldOut:
        """The estimates from steps that did not choose the policy."""
        if self.method != "cross-fitted":
            return self.estimates(self.fold_policies)
        return self.cross_fitted(lambda choices, seen: choices)

    def cross_fitted(self, derived: Callable[[Ints, Bools], Ints]) -> HeldOut:
        """The estimates of the choices that are `derived` from each fold's, and from the records that those saw.

        A logger that returns to what was lucky carries one fold's luck into the others, so cross-fitting leans high.
        Forward folds are free of that, but lean low, since their policies learn from less. So both are spanned.
        """

        def policies(fits: list[Ints], folds: Folds) -> Policies:
            return [self.space.choosing(derived(choices, folds.without(k))) for k, choices in enumerate(fits)]

        dealt, reason, forward = self.fold_fits
        held_out = self.estimates(policies(dealt, self.estimator.folds))
        if reason is not None:
            return held_out._replace(
                value=replace(held_out.value, reason=reason),
                gain=held_out.gain and replace(held_out.gain, reason=reason),
            )
        if not self._logger_may_have_learned:
            return held_out
        if forward is not None:
            estimator = Estimator(self.space, self.estimator.folds.in_time_order())
            later = self.estimates(policies(forward, estimator.folds), estimator, "forward")
            if (later.gain or later.value).reason is None:
                return held_out.spanning(later)
        gain = held_out.gain
        return held_out._replace(gain=gain and gain.widened(replace(gain, se=_ANY_STOP * gain.se)))

    @property
    def _logger_may_have_learned(self) -> bool:
        return self.space.balance.logger_changed and not self.space.study.ordering.shuffled

    def value_differences(self, others: Sequence["Assessment"]) -> list[StudentT]:
        """Its held-out value less that of each other fit to the same study."""
        gaps = self.estimator.differences([each.fold_policies for each in (self, *others)], self.method)
        if self.method != "cross-fitted":
            return gaps
        reasons = [self.fold_fits.reason or each.fold_fits.reason for each in others]
        return [replace(gap, reason=gap.reason or reason) for gap, reason in zip(gaps, reasons, strict=True)]

    def as_value(self, estimate: StudentT) -> Estimate:
        return estimate.as_value(self.options.delta / self._tries, self.space.value_range)

    def as_gain(self, held_out: HeldOut, lower: float | None) -> Improvement | None:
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
        """What the checks found, and then what was assumed in reading the log. Each names its mend."""
        space = self.space
        found = [*self._changing_logger(), *(check.warning for check in self.checks), *missing_outcomes(space)]
        found += [*space.own_warnings, *space.study.warnings, *self._guarantees.warnings]
        return tuple(filter(None, found))

    def _changing_logger(self) -> list[str]:
        """Where the dealt folds alone would say "better", and the forward folds withhold that."""
        gain = self.held_out.gain
        if gain is None or self.method != "cross-fitted" or not (self._logger_may_have_learned and gain.spanned):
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
        """Those about the log, then those from fitting, then those about what the model's value rests on."""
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
