"""The value and the gain from steps that did not choose the policy. docs/estimates.md explains each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pbppl.assessment.corrections import Context, LaterSteps, worst_cases
from pbppl.assessment.errors import Errors
from pbppl.assessment.estimates import StudentT
from pbppl.core.arrays import Floats
from pbppl.study.answers import Check
from pbppl.study.folds import Folds
from pbppl.study.scores import Scorer, Scores
from pbppl.study.space import Space

#: A test can miss a delayed effect of middling size. So the gain's interval also spans that of the estimate with this
#: many later steps, at this share of its standard error: 1.28 of them, where δ is 0.05.
_WARY_REACH = 4
_WARY_SHARE = 1.28 / 1.96
#: The gain in the log's last third is shown too if it is this many standard errors from the whole log's.
_CHANGED = 3.0

#: A policy for each fold, or `None` for whatever made the log.
Policies = Sequence[Floats] | None
#: From an estimator and its folds' policies, to those that they are compared with.
Against = Callable[["Estimator", Policies], Policies]


class HeldOut(NamedTuple):
    """Estimates of the policy's value, and if there is a baseline, of the gain and of the baseline's value.

    Attributes:
        checks: What the scores show of the log.
        robustness: As in `Improvement`.
    """

    value: StudentT
    gain: StudentT | None
    baseline: StudentT | None
    checks: tuple[Check, ...] = ()
    robustness: float | None = None

    def spanning(self, other: "HeldOut") -> "HeldOut":
        """Taken together with other estimates of the same things."""
        gain = self.gain and other.gain and self.gain.spanning(other.gain)
        baseline = self.baseline and other.baseline and self.baseline.spanning(other.baseline)
        return self._replace(value=self.value.spanning(other.value), gain=gain, baseline=baseline)


@dataclass(frozen=True, eq=False)
class Estimator:
    """Estimates for any policies, on one way of dealing a study into folds."""

    space: Space
    folds: Folds
    _scored: list[tuple[Sequence[Floats], Scores]] = field(default_factory=list)

    @cached_property
    def scorer(self) -> Scorer:
        return self.space.scorer(self.folds)

    @cached_property
    def _context(self) -> Context | None:
        return Context.of(self.scorer)

    @cached_property
    def _errors(self) -> Errors:
        return Errors(self.scorer, self.scorer.residual - (0 if self._context is None else self._context.effect))

    @cached_property
    def _later_steps(self) -> LaterSteps | None:
        task = self.space.task
        if task.horizon == 1 or self.folds.log.episode is None or self.scorer.too_thin:
            return None
        return LaterSteps(self._errors, task.gamma, task.horizon)

    @cached_property
    def reason(self) -> str | None:
        """Why the log can't check any policy, if it can't."""
        if self.folds.log.selection_bias:
            return "steps were kept or lost by how they turned out"
        return self.scorer.too_thin or self.space.balance.obstacle

    def _scores(self, policies: Policies) -> Scores:
        """The first two are kept, since the policy and the baseline are each compared with several others."""
        for known, scores in self._scored:
            if policies is not None and all(ours is theirs for ours, theirs in zip(policies, known, strict=True)):
                return scores
        scores = self.scorer.logged if policies is None or self._copies_log(policies) else self.scorer.score(policies)
        scores = scores if self._context is None else self._context.removed_from(scores)
        if policies is not None and len(self._scored) < 2:
            self._scored.append((policies, scores))
        return scores

    def _copies_log(self, policies: Sequence[Floats]) -> bool:
        """Whether they are sure to take the logged action at every step that they are judged on."""
        log = self.folds.log
        state, action = self.space.places(log)
        stage = self.space.study.stage if log.episode is not None else np.zeros(len(state), dtype=int)
        for fold, policy in enumerate(policies):
            held = self.folds.fold == fold
            chances = self.space.chances(policy)
            if (chances[stage[held] % len(chances), state[held], action[held]] < 1).any():
                return False
        return self.space.study.declared.start is None and log.episode is not None

    def estimates(self, policies: Policies, against: Against | None, method: str, doubted: bool = False) -> HeldOut:
        """The estimates, corrected for later steps if those show a need, or if the state is already `doubted`."""
        ours = self._scores(policies)
        logged = self._scores(None)
        theirs = logged if against is None else self._scores(against(self, policies))
        checks: list[Check] = []
        reach = 0
        if self._later_steps is not None:
            reach, check = self._later_steps.test(ours - theirs)
            reach = max(reach, _WARY_REACH * doubted)
            checks.append(check)
            if reach:
                ours, theirs, logged = (self._later_steps.added_to(each, reach) for each in (ours, theirs, logged))
        value = self._estimate(ours, method, ours - logged)
        if against is None:
            return HeldOut(value, None, None, tuple(checks))

        scores = ours - theirs
        gain = self._estimate(scores, method, scores)
        if gain.se and not gain.reason:
            recent, over_time = self._recent(scores, gain)
            checks += over_time
            gain = gain.widened(*recent, *worst_cases(gain, scores, self._errors), *self._wary(scores, reach, method))
        by_design = self.space.balance.chances_known or self.folds.log.fixed_sizes
        robustness = None if by_design else 0.0 if gain.reason else self._errors.robustness(scores)
        return HeldOut(value, gain, self._estimate(theirs, method), tuple(checks), robustness)

    def use(self, policies: Sequence[Floats], uses: Floats, method: str) -> StudentT:
        """The mean of some (A,) amounts for each decision: the value that they would pay, over the lifetime."""
        centre = self.space.logged_use(policies[0], uses, np.arange(len(self.space.study.log.state)))
        scorer = self.scorer.paying(uses - centre)
        scores = scorer.score(policies)
        if not scores.lifetime:  # The log is too thin to score, or all of its actions use the same.
            return StudentT(centre, 0.0, np.inf, method, self.reason if self.space.task.horizon != 1 else None)
        se = np.sqrt(self._errors.moments(scores.error)[0])
        return StudentT(centre + scores.mean / scores.lifetime, float(se / scores.lifetime), np.inf, method)

    def differences(self, rivals: Sequence[Policies], method: str) -> list[StudentT]:
        """The first one's value less each other's. The same steps judge both, so most of their error cancels."""
        first, *others = map(self._scores, rivals)
        gaps = [first - other for other in others]
        if (later := self._later_steps) is not None:
            gaps = [later.added_to(gap, later.test(gap)[0]) for gap in gaps]
        return [self._estimate(gap, method, gap) for gap in gaps]

    def _estimate(self, scores: Scores, method: str, choice: Scores | None = None) -> StudentT:
        estimate = self._errors.estimate(scores, method, choice if method == "cross-fitted" else None)
        return replace(estimate, reason=self.reason or estimate.reason)

    def _wary(self, gain: Scores, reach: int, method: str) -> list[StudentT]:
        if self._later_steps is None or reach:
            return []
        later = self._later_steps.added_to(gain, _WARY_REACH)
        estimate = self._estimate(later, method, gain)
        return [replace(estimate, se=_WARY_SHARE * estimate.se)]

    def _recent(self, scores: Scores, gain: StudentT) -> tuple[list[StudentT], list[Check]]:
        """The gain in the last third of the judged steps, if it is not that of the rest; and that test as a check."""
        time = self.space.study.time_of(self.folds.log)
        judging = self.folds.judging
        if time is None or self.folds.forward:
            return [], []
        if (self.space.task.horizon or 1) > 1:  # Later steps of a horizon differ by nature, so whole episodes count.
            time = pd.Series(time).groupby(self.folds.log.episode).transform("min").to_numpy()
        late = judging & (time > np.quantile(time[judging], 2 / 3))
        # Over many steps, a policy's weights need not be spread evenly in time.
        weight = judging if self.space.task.horizon == 1 else np.abs(scores.weight)
        share = float(weight[late].sum() / (weight.sum() or 1))
        if not 0.1 < share < 0.9:
            return [], []
        contrast = scores.error * judging * (late - share)
        z = contrast.sum() / (np.sqrt(self._errors.moments(contrast)[0]) + 1e-6 * gain.se)
        name = "No change in the gain over time"
        p = float(2 * ndtr(-abs(z)))
        if abs(z) <= _CHANGED:
            return [], [Check(name, p)]
        recent = replace(gain, mean=gain.mean + float(contrast.sum()) / share, se=gain.se / share**0.5)
        warning = (
            f"The gain is {'larger' if z > 0 else 'smaller'} in the log's last third than before, so its interval "
            "spans that part's too. Fit the recent part only, or add what changed to the state."
        )
        return [recent], [Check(name, p, warning)]
