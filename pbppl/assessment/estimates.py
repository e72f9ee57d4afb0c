"""`StudentT`: an estimate with its error, and the interval and verdict that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from pbppl.core.arrays import Floats
from pbppl.study.answers import Estimate, Improvement, verdict_of

#: Where forward folds can't check a logger that may have stopped trying when it liked what it saw, the interval is this
#: much wider. That is 3 standard errors for 1.96, which Pocock's boundary stays below for hundreds of looks.
ANY_STOP = 1.55


@dataclass(frozen=True)
class StudentT:
    """An estimate from the log, with its standard error and that error's degrees of freedom.

    Attributes:
        spanned: Estimates that must all be allowed for, if there are several. Its interval then spans theirs.
    """

    mean: float
    se: float
    dof: float
    method: str
    reason: str | None = None
    spanned: tuple["StudentT", ...] = ()

    @classmethod
    def restored(cls, values: Sequence[Any]) -> "StudentT":
        """The inverse of `astuple`. A saved file may leave out `spanned`."""
        estimate = cls(*values)
        spanned: Sequence[Any] = estimate.spanned
        return replace(estimate, spanned=tuple(map(cls.restored, spanned)))

    @classmethod
    def pooled(cls, estimates: Sequence["StudentT"], shares: Floats) -> "StudentT":
        """The mean of independent estimates. What widens each of them, such as a bias, widens their mean too."""

        def mean_of(parts: Sequence[StudentT]) -> StudentT:
            means, errors, dofs = np.array([[part.mean, part.se, part.dof] for part in parts]).T
            variances = (shares * errors) ** 2
            fourth = float((variances**2 / dofs).sum())
            dof = float(variances.sum()) ** 2 / fourth if fourth else np.inf
            reason = next((part.reason for part in parts if part.reason), None)
            return cls(float(shares @ means), float(np.sqrt(variances.sum())), dof, parts[0].method, reason)

        if not any(each.spanned for each in estimates):
            return mean_of(estimates)
        ends = [sorted(each.spanned or [each], key=lambda part: part.mean) for each in estimates]
        return mean_of(estimates).widened(*(mean_of([parts[end] for parts in ends]) for end in (0, -1)))

    def spanning(self, other: "StudentT") -> "StudentT":
        """This and another estimate of the same thing, taken together; or this alone, unless the log can check both."""
        if self.reason or other.reason:
            return self
        return replace(self, mean=(self.mean + other.mean) / 2, se=max(self.se, other.se), spanned=(self, other))

    def widened(self, *others: "StudentT") -> "StudentT":
        """The same estimate, with an interval that also spans those of the others."""
        return replace(self, spanned=(*(self.spanned or (self,)), *others)) if others else self

    def interval(self, delta: float) -> tuple[float, float]:
        if self.spanned and not self.reason:
            lows, highs = zip(*(each.interval(delta) for each in self.spanned), strict=True)
            return min(lows), max(highs)
        margin = np.inf if self.reason else self.se * float(stdtrit(self.dof, 1 - delta / 2))
        return self.mean - margin, self.mean + margin

    @property
    def _tail(self) -> float:
        """The one-sided level at which the interval would reach 0."""
        if self.reason or any(np.sign(each.mean) * self.mean <= 0 for each in (self, *self.spanned)):
            return 0.5
        if self.spanned:
            return max(each._tail for each in self.spanned)
        return float(stdtr(self.dof, -abs(self.mean) / max(self.se, 1e-300)))

    def as_value(self, delta: float, possible: tuple[float, float] | None) -> Estimate:
        """Kept within the values that are `possible`."""
        mean, low, high = np.clip([self.mean, *self.interval(delta)], *possible or (-np.inf, np.inf)).tolist()
        return Estimate(mean, self.interval(delta) if self.reason else (low, high), None, self.method, self.reason)

    def as_gain(self, delta: float, lower: float | None, rivals: int = 1) -> Improvement:
        """The best of several `rivals` has that many chances to look good, so each gets its share of δ."""
        low, high = self.interval(delta / rivals)
        tail = min(rivals * self._tail, 0.5)
        probability = 1 - tail if self.mean > 0 else tail
        verdict = verdict_of(lower, low > 0, high < 0)
        return Improvement(self.mean, (low, high), probability, lower, verdict, self.method, self.reason)
