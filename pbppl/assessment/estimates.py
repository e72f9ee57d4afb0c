"""Estimates of a policy's value and of its gain over a baseline, and the verdict that they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from pbppl.core.arrays import Floats
from pbppl.tabular.guarantees.checks import Check


@dataclass(frozen=True, eq=False)
class Estimate:
    """A policy's value, averaged over the start distribution.

    Attributes:
        mean: The estimate.
        interval: Its central 1 − δ interval; (−inf, inf) if the log is too thin to check it.
        draws: For the method "posterior", the draws behind both.
        method: "cross-fitted", "holdout" or "doubly robust", from steps that did not choose the policy; or
            "posterior", for the model's own belief, which holds only if the model is right.
        reason: Why the log is too thin, if it is.
    """

    mean: float
    interval: tuple[float, float]
    draws: Floats | None = field(default=None, repr=False)
    method: str = "posterior"
    reason: str | None = None


@dataclass(frozen=True, eq=False)
class Improvement:
    """A policy's value less the baseline's.

    Attributes:
        mean, interval, method, reason: As for a value.
        probability: The confidence that it is positive.
        lower: A bound that holds with probability 1 − δ whatever the prior; `None` if none can be given.
        verdict: "guaranteed better" if `lower` is above 0 and the log passes its checks; else "probably better" or
            "worse" if the interval lies above or below 0; and else "not shown".
        needed: If `lower` is not above 0, a rough estimate of how many transitions would make it so, should the gain
            be as estimated. For a safe fit it is about the first change that was left.
    """

    mean: float
    interval: tuple[float, float]
    probability: float
    lower: float | None
    verdict: str
    method: str = "posterior"
    reason: str | None = None
    needed: int | None = None

    @cached_property
    def posterior(self) -> "Improvement | None":
        """The same as the model believes it, which flatters a policy that the model chose.

        It takes posterior draws, so it is computed when first asked for. `None` from `certify`, which has no model.
        """
        return vars(self).get("_believed", lambda: None)()

    def _beside(self, believed: Callable[[], "Improvement | None"]) -> "Improvement":
        """A copy whose `posterior` is what `believed` returns."""
        copy = replace(self)
        vars(copy)["_believed"] = believed
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the `posterior`, and not the fit that would compute it."""
        return {name: getattr(self, name) for name in (*(each.name for each in fields(self)), "posterior")}


@dataclass(frozen=True)
class StudentT:
    """An estimate from the log, with its standard error and that error's degrees of freedom.

    Attributes:
        spanned: The estimates that this is the mean of, if any. Its interval then spans theirs.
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

    def spanning(self, other: "StudentT") -> "StudentT":
        """This and another estimate of the same thing, taken together; or this alone, unless the log can check both."""
        if self.reason or other.reason:
            return self
        return replace(self, mean=(self.mean + other.mean) / 2, se=max(self.se, other.se), spanned=(self, other))

    def interval(self, delta: float) -> tuple[float, float]:
        if self.spanned:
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

    def as_gain(self, delta: float, lower: float | None, checks: Sequence[Check], rivals: int = 1) -> Improvement:
        """The best of several `rivals` has that many chances to look good, so each gets its share of δ.

        The guarantee has no say in the verdict if the log fails one of the `checks` of what it assumes.
        """
        low, high = self.interval(delta / rivals)
        tail = min(rivals * self._tail, 0.5)
        probability = 1 - tail if self.mean > 0 else tail
        verdict = _verdict(None if any(check.warning for check in checks) else lower, low > 0, high < 0)
        return Improvement(self.mean, (low, high), probability, lower, verdict, self.method, self.reason)


def posterior_value(draws: Floats, delta: float) -> Estimate:
    low, high = np.quantile(draws, [delta / 2, 1 - delta / 2])
    return Estimate(float(draws.mean()), (float(low), float(high)), draws)


def posterior_gain(ours: Floats, theirs: Floats, delta: float, lower: float | None) -> Improvement:
    """From paired draws of the two values. Its verdict needs a posterior probability of 1 − δ."""
    gains = ours - theirs
    gains[np.abs(gains) <= 1e-13 * np.abs(ours)] = 0  # The same policy is no better for rounding error.
    gain = posterior_value(gains, delta)
    better = float((gains > 0).mean())
    sure = max(1 - delta, 0.5 + 1e-9)
    return Improvement(
        gain.mean, gain.interval, better, lower, _verdict(lower, better >= sure, (gains < 0).mean() >= sure)
    )


def _verdict(lower: float | None, better: bool, worse: bool) -> str:
    if lower is not None and lower > 0:
        return "guaranteed better"
    return "probably better" if better else "worse" if worse else "not shown"
