"""What users are told about a policy, as plain data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.core.labels import Label


@dataclass(frozen=True, eq=False)
class Estimate:
    """A policy's value, averaged over the start distribution.

    Attributes:
        mean: The estimate.
        interval: Its central 1 − δ interval; (−inf, inf) if the log can't check it.
        draws: For the method "posterior", the draws behind both.
        method: "cross-fitted", "holdout" or "doubly robust", from steps that did not choose the policy; or
            "posterior", for the model's own belief, which holds only if the model is right.
        reason: Why the log can't check it, if it can't.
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
        verdict: "guaranteed better" if `lower` is above 0; else "probably better" or "worse" if the interval lies above
            or below 0; and else "not shown".
        needed: If a positive gain is not shown, how many transitions like these would show a gain of that size in four
            logs of five. It is a plain power calculation.
        robustness: Where the actions' chances are not known, how strong a hidden cause would have to be to erase the
            gain: the share that it must explain of what is now unexplained, in both the outcome and the logger's
            choice. Otherwise `None`.
        believe: Computes `posterior`.
    """

    mean: float
    interval: tuple[float, float]
    probability: float
    lower: float | None
    verdict: str
    method: str = "posterior"
    reason: str | None = None
    needed: int | None = None
    robustness: float | None = None
    believe: Callable[[], "Improvement | None"] | None = field(default=None, repr=False)

    @cached_property
    def posterior(self) -> "Improvement | None":
        """The same as the model believes it, which flatters a policy that the model chose.

        It takes posterior draws, so it is computed when first asked for. `None` from `certify`, which has no model.
        """
        return None if self.believe is None else self.believe()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the `posterior`, and not the fit that would compute it."""
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"believe": None, "posterior": self.posterior}


class Targeting(NamedTuple):
    """The gain over the best single action, and the action that most folds took for that."""

    gain: Improvement
    action: Label


@dataclass(frozen=True, eq=False)
class Guarantee:
    """With probability at least 1 − `delta` over the log, the policy's true value is at least `lower`.

    Attributes:
        lower: The bound, or `None` if none can be given.
        method: The bound that gave it: "bellman", "replay" or "weighting"; or "none".
        assumptions: What it rests on. The prior's being right is not among them.
        vacuous: Whether it says no more than the task does without any log.
        reason: Without a bound, what to declare or mend to get one.
        warnings: From `certify`, what was assumed or left out in reading the log.
        per_state: (S,) lower bounds on each state's value, which hold together with `lower`.
    """

    lower: float | None
    delta: float
    method: str
    assumptions: tuple[str, ...] = ()
    vacuous: bool = True
    reason: str | None = None
    warnings: tuple[str, ...] = ()
    per_state: Floats | None = field(default=None, repr=False)

    @classmethod
    def none(cls, delta: float, reason: str) -> "Guarantee":
        return cls(None, delta, "none", reason=reason)


@dataclass(frozen=True)
class Check:
    """An approximate test of the log. It fails if it has a `warning`. `p_value` is `None` if it can't be run."""

    name: str
    p_value: float | None
    warning: str | None = None


@dataclass(frozen=True, eq=False)
class Baseline:
    """A policy to improve on.

    Attributes:
        policy: In its state space's own form. Features have none for "logged".
        source: "logged" for whatever made the log, "given", or "fit" for a policy that may have seen the log.
    """

    policy: Floats | None
    source: str
    description: str


@dataclass(frozen=True, eq=False)
class SafeChoice:
    """What `safe=True` returns: the last of ever larger changes that passed on the holdout, or else the baseline.

    Attributes:
        policy: In its state space's own form, as a baseline's is.
        lower: The guarantee on its gain, which is 0 for the baseline.
        candidates, passed: How many changes were lined up, and how many passed.
        reason: Why none could be tested.
    """

    policy: Floats | None
    lower: float = 0.0
    candidates: int = 0
    passed: int = 0
    reason: str | None = None


def verdict_of(lower: float | None, better: bool, worse: bool) -> str:
    """The verdict, from the guaranteed gain and from which side of 0 the estimate is sure to lie on."""
    if lower is not None and lower > 0:
        return "guaranteed better"
    if better:
        return "probably better"
    return "worse" if worse else "not shown"


def posterior_value(draws: Floats, delta: float) -> Estimate:
    """The mean and central interval of a value's posterior draws."""
    low, high = np.quantile(draws, [delta / 2, 1 - delta / 2])
    return Estimate(float(draws.mean()), (float(low), float(high)), draws)


def posterior_gain(ours: Floats, theirs: Floats, delta: float, lower: float | None) -> Improvement:
    """The gain, from paired draws of two values. Its verdict needs a posterior probability of 1 − δ."""
    gains = ours - theirs
    gains[np.abs(gains) <= 1e-13 * np.abs(ours)] = 0  # The same policy is no better for rounding error.
    gain = posterior_value(gains, delta)
    better = float((gains > 0).mean())
    sure = max(1 - delta, 0.5 + 1e-9)
    verdict = verdict_of(lower, better >= sure, (gains < 0).mean() >= sure)
    return Improvement(gain.mean, gain.interval, better, lower, verdict)


def width(*estimates: Estimate | Improvement) -> float:
    """The width of the narrowest finite interval, which sets how many decimals are worth showing."""
    widths = [estimate.interval[1] - estimate.interval[0] for estimate in estimates]
    return min(filter(math.isfinite, widths), default=max(abs(estimate.mean) for estimate in estimates) / 10)
