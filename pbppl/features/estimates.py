"""The value and the gain from steps that did not choose the policy. docs/measurements.md explains the formula.

    value = the mean of V(x₀) + Σ over steps of w(x) · π(a|x)/μ(a|x) · (r + γV(x′) − Q(x, a))

Q, V and the occupancy w come from the other folds, and μ is the logger. The logger's own value has r + γV(x′) − V(x)
and no ratio, so it is that of the real logger however badly μ is estimated. No prior has a say.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.assessment.estimates import StudentT
from pbppl.assessment.held_out import HeldOut
from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.core.labels import percent, plural
from pbppl.features.bellman import LONGEST, Bellman
from pbppl.features.kernel import Features
from pbppl.features.logger import estimated_chances
from pbppl.features.policy import Policy
from pbppl.features.steps import Steps

FOLDS = 5
#: Fewer steps than this check nothing.
FEWEST = 20
#: With fewer episodes than this, runs of steps are dealt in their place.
_FEWEST_EPISODES = 10
#: An action counts as untried where its estimated chance is below this share of an even one.
_RARE = 0.05
_MOST_UNTRIED = 0.5


class Folds(NamedTuple):
    """(N,) each step's fold, or −1 for one that never judges; and whether whole episodes were dealt."""

    fold: Ints
    by_episode: bool

    @classmethod
    def of(cls, steps: Steps, first: int, seed: int) -> "Folds":
        """Deal the steps from the `first` on."""
        _, episode, lengths = np.unique(steps.episode[first:], return_inverse=True, return_counts=True)
        by_episode = bool(lengths.sum() ** 2 >= _FEWEST_EPISODES * (lengths**2).sum())
        if by_episode:
            dealt = np.random.default_rng([seed, 3]).permutation(len(lengths))[episode]
        else:
            dealt = np.arange(len(episode)) * 4 * FOLDS // len(episode)
        return cls(np.append(np.full(first, -1), dealt % FOLDS), by_episode)


class _Terms(NamedTuple):
    """An estimate is the sum of the (N,) `start` and `residual`. `untried` is a share of the policy's occupancy,
    and `unchecked` how far that share could move the estimate.
    """

    start: Floats
    residual: Floats
    untried: float
    unchecked: float

    def less(self, other: "_Terms") -> "_Terms":
        unchecked = float(np.hypot(self.unchecked, other.unchecked))
        untried = max(self.untried, other.untried)
        return _Terms(self.start - other.start, self.residual - other.residual, untried, unchecked)


@dataclass(frozen=True, eq=False)
class DoublyRobust:
    """Estimates for any policies on one log.

    Attributes:
        steps: With no prior.
        plain: What was learned from them, of which only the encoding and the kernel are used.
        logger: (T, O, A) if it is known.
    """

    steps: Steps
    folds: Folds
    plain: Policy
    logger: Floats | None
    seed: int

    @cached_property
    def _inputs(self) -> Floats:
        return self.plain.encoding.inputs(self.steps.frame)

    @cached_property
    def _features(self) -> Features:
        return self.plain.kernel.features(self._inputs)

    @cached_property
    def _chances(self) -> Floats:
        """(T, O, A) μ."""
        steps = self.steps
        if self.logger is not None:
            return self.logger
        chances = estimated_chances(self._inputs, steps.state, steps.action, steps.n_actions, self.seed)
        return np.broadcast_to(chances, (steps.stages, *chances.shape))

    @cached_property
    def _propensity(self) -> Floats:
        """(N,) the chance that each step's action had."""
        steps = self.steps
        own = self._chances[steps.stage, steps.state, steps.action]
        if self.logger is not None:
            return own
        return np.where(np.isnan(steps.propensity), np.maximum(own, _RARE / steps.n_actions), steps.propensity)

    @cached_property
    def _bellmans(self) -> list[Bellman]:
        return [Bellman(self.steps.take(self.folds.fold != k), self.plain.kernel, self._features) for k in range(FOLDS)]

    @cached_property
    def _logged(self) -> _Terms:
        return self._terms(lambda fold: self._chances, logged=True)

    def held_out(self, policy: Callable[[int], Floats], baseline: Floats | str | None, method: str) -> HeldOut:
        """`policy` gives each fold's (T, O, A) probabilities. The baseline is such an array, or "logged"."""
        if reason := too_thin(self.steps, self.folds):
            unknown = StudentT(0.0, np.inf, 2, method, reason)
            return HeldOut(unknown, *[None if baseline is None else unknown] * 2)
        ours = self._terms(policy)
        # The folds' policies were learned from each other's steps, which can double the variance of what they add.
        doubled = method == "cross-fitted"
        value = self._estimate(ours, ours.less(self._logged) if doubled else None, method)
        if baseline is None:
            return HeldOut(value, None, None)
        theirs = self._logged if isinstance(baseline, str) else self._terms(lambda fold: baseline)
        gain = ours.less(theirs)
        return HeldOut(
            value, self._estimate(gain, gain if doubled else None, method), self._estimate(theirs, None, method)
        )

    def differences(self, policies: list[Callable[[int], Floats]], method: str) -> list[StudentT]:
        """The first policy's value less each other's. The same steps judge both, so most of their error cancels."""
        if reason := too_thin(self.steps, self.folds):
            return [StudentT(0.0, np.inf, 2, method, reason)] * (len(policies) - 1)
        first, *others = map(self._terms, policies)
        gaps = [first.less(other) for other in others]
        return [self._estimate(gap, gap if method == "cross-fitted" else None, method) for gap in gaps]

    def _terms(self, policy_of: Callable[[int], Floats], logged: bool = False) -> _Terms:
        steps = self.steps
        judging = self.folds.fold >= 0
        starts = (steps.step == 0) & judging if self.folds.by_episode else steps.step == 0
        start, residual, weight, squares = np.zeros((4, len(steps)))
        occupancy = 0.0
        untried = 0.0
        for k, bellman in enumerate(self._bellmans):
            policy = policy_of(k)
            held = np.flatnonzero(self.folds.fold == k)
            share = len(held) / judging.sum()
            solution = bellman.evaluate(policy)
            # With few episodes, every fold's model has its share in the value of each start.
            own = np.flatnonzero(starts & ((self.folds.fold == k) | (not self.folds.by_episode)))
            start[own] += solution.values[0, steps.state[own]] / starts.sum() * (1 if self.folds.by_episode else share)
            others = starts & ((self.folds.fold != k) | (not self.folds.by_episode))

            state = steps.state[held]
            action = steps.action[held]
            chances = self._chances[steps.stage[held], state]
            following = solution.values if steps.task.horizon is None else solution.values[1:]
            for stage, (total, weights) in enumerate(_occupancy(bellman, policy, steps.state[others])):
                density = np.einsum("na,na->n", weights[state], chances) * steps.usable(stage)[held]
                density *= len(bellman.steps) / judging.sum()
                after = following[stage, steps.next_state[held]] if stage < len(following) else 0
                expected = solution.values[stage, state] if logged else solution.backups[stage].q[state, action]
                surprise = steps.reward[held] + steps.onward[held] * after - expected
                ratio = 1 if logged else policy[stage, state, action] / self._propensity[held]
                residual[held] += density * ratio * surprise
                weight[held] += density * ratio
                squares[held] += surprise**2 / steps.stages
                occupancy += share * total
                if not logged:
                    untried += float(density @ (policy[stage, state] * self._rare(chances)).sum(axis=1))
        tried = max(occupancy - untried, 0)
        residual *= tried / (weight.sum() or 1)
        # One more step, as uncertain as any, stands for what is rare.
        unchecked = np.sqrt(squares[judging].mean()) * np.hypot(untried, occupancy / judging.sum())
        return _Terms(start, residual, untried / occupancy if weight.any() else 1.0, float(unchecked))

    def _rare(self, chances: Floats) -> Bools:
        return chances < (_RARE / self.steps.n_actions if self.logger is None else 1e-12)

    def _estimate(self, terms: _Terms, again: _Terms | None, method: str) -> StudentT:
        """The variance of `again` is added."""
        errors = self._errors(terms)
        variance = errors @ errors + terms.unchecked**2
        dof = max(2 * variance**2 / fourth, 2) if (fourth := (errors**4).sum()) else np.inf
        if again is not None:
            variance += (self._errors(again) ** 2).sum()
        reason = None
        if terms.untried > _MOST_UNTRIED:
            reason = f"{percent(min(terms.untried, 1))} of it turns on actions that the log hardly tried in such rows"
        mean = float(terms.start.sum() + terms.residual.sum())
        return StudentT(mean, float(np.sqrt(variance)), float(dof), method, reason)

    def _errors(self, terms: _Terms) -> Floats:
        """Of the independent parts: episodes if there are enough, and else steps and starts."""
        judging = self.folds.fold >= 0
        if not self.folds.by_episode:
            starts = terms.start[self.steps.step == 0]
            return np.append(terms.residual, starts - starts.mean())
        starts = (self.steps.step == 0) & judging
        centred = terms.start + terms.residual - starts * (terms.start.sum() + terms.residual.sum()) / starts.sum()
        return sum_by(self.steps.episode, centred, 0)


def too_thin(steps: Steps, folds: Folds) -> str | None:
    """Why the log can't check any policy, if it can't."""
    judging = folds.fold >= 0
    if (n := int(judging.sum())) < FEWEST:
        return f"only {plural(n, 'transition')} can check the policy, and it takes {FEWEST}"
    if not np.ptp(steps.reward[judging]) and not (steps.reward.any() and np.ptp(1 * steps.ended[judging])):
        return "every step paid the same, which says nothing of how rare another reward is"
    return None


def _occupancy(bellman: Bellman, policy: Floats, starts: Ints) -> list[tuple[float, Floats]]:
    """For each stage, the policy's discounted number of steps, and the (O, A) weight that a logged step would have.

    These are the weights with which the regression makes its Q-values out of its targets, run forwards from the start
    and kept from 0 to the largest that a fitted step has. Where actions do nothing, they hardly depend on the policy.
    """
    steps = bellman.steps
    mass: Floats = np.bincount(starts, minlength=len(steps.frame)) / len(starts)
    stages: list[tuple[float, Floats]] = []
    for t in range(steps.task.horizon or int(2 * min(steps.lifetime, LONGEST)) + 1):
        stage = min(t, steps.stages - 1)
        regression = bellman.trusts[bellman.which(stage)].regression
        total = float(mass.sum())
        weights = bellman.features.values(
            regression.covariance @ bellman.features.totals(mass[:, None] * policy[stage])
        )
        weights = np.maximum(weights + (total - regression.at_steps(weights).sum()) / len(regression.state), 0)
        logged = regression.at_steps(weights)
        weights = np.minimum(weights, logged.max()) * np.float64(total / (logged.sum() or 1))
        going = weights[steps.state, steps.action] * steps.onward * steps.known
        mass = sum_by(steps.next_state, going, len(mass))
        if steps.task.horizon or not stages:
            stages.append((total, weights))
        else:
            stages[0] = stages[0][0] + total, stages[0][1] + weights
        if steps.task.horizon is None and mass.sum() < 1e-3:
            break
    if steps.task.horizon is None:  # The rest is like the last step, and dwindles as that did.
        rest = mass.sum() / max(total - mass.sum(), total / steps.lifetime)
        stages[0] = stages[0][0] + rest * total, stages[0][1] + rest * weights
    return stages
