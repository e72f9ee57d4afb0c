"""Fitted Bellman backups, which find the best policy's Q-values or a given policy's, and notice when they run away."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.features.kernel import Features, Kernel
from pbppl.features.regression import Regression
from pbppl.features.steps import FeatureSteps
from pbppl.features.trust import Posterior, Trust, prior_columns

#: Backups stop once one moves the values by less than this share of the noise, and have not settled above the second.
_STILL = 2e-3
_MOVING = 0.05
#: Values are inflated if more than this share of the next states claim more than the rewards could add up to.
_MOST_INFLATED = 0.01
#: A lifetime counts as at most this many steps in setting the number of backups.
LONGEST = 300
#: The chances of a random action that planning may allow for. It takes the first under which values behave.
#: A maximum feeds on the regression's overshoots, and over a long lifetime they add up. A mean does not.
EPSILONS = (0.0, 0.75)


class Backup(NamedTuple):
    """One stage's regression: the `targets` of all N steps before cost, the posterior, and the (O, A) mean of Q."""

    targets: Floats
    posterior: Posterior
    q: Floats


class Solution(NamedTuple):
    """A backup for each stage, the (T, O) values, and what went wrong."""

    backups: list[Backup]
    values: Floats
    inflated: bool
    moving: bool


@dataclass(frozen=True, eq=False)
class Bellman:
    """Backups on some steps, whose observations have these `features`. `lam` fixes the trust."""

    steps: FeatureSteps
    kernel: Kernel
    features: Features
    lam: float | None = None

    @cached_property
    def trusts(self) -> tuple[Trust, ...]:
        """For the stages before the last; and if more steps tell of the last, for that."""
        steps = self.steps
        columns = prior_columns(steps.prior, steps.usual)
        masks = [steps.usable(0), *[steps.usable(steps.stages - 1)] * (not steps.usable(0).all())]
        regressions = (Regression(self.kernel, self.features, steps.state[on], steps.action[on]) for on in masks)
        return tuple(Trust(regression, columns, self.lam) for regression in regressions)

    def which(self, stage: int) -> int:
        """The position in `trusts` of a stage's."""
        return -(stage == self.steps.stages - 1)

    @cached_property
    def _deviations(self) -> list[Floats]:
        return [self.features.deviations(trust.regression.covariance) for trust in self.trusts]

    def best(self, caution: float, epsilon: float, start: Floats | None, lifetimes: float) -> Solution:
        """The policy that is greedy on Q less `caution` deviations, if it acted at random with the chance `epsilon`."""

        def worth(stage: int, backup: Backup) -> Floats:
            cautious, penalty = self._cautious(caution, stage, backup)
            if penalty is None:
                return (1 - epsilon) * cautious.max(axis=1) + epsilon * cautious.mean(axis=1)
            best = cautious[np.arange(len(cautious)), (cautious - penalty).argmax(axis=1)]
            return (1 - epsilon) * best + epsilon * cautious.mean(axis=1, where=penalty == 0)

        return self._solve(worth, start, lifetimes)

    def _cautious(self, caution: float, stage: int, backup: Backup) -> tuple[Floats, Floats | None]:
        """(O, A) Q less `caution` deviations; and any penalty that the choice takes off that, which is no part of Q."""
        cautious = backup.q - caution * backup.posterior.noise * self._deviations[self.which(stage)]
        return cautious, self._penalties[bool(caution) and not backup.posterior.speaks_for_untried]

    @cached_property
    def _penalties(self) -> list[Floats | None]:
        """On what is not eligible, and on that and what was not tried."""
        steps = self.steps
        eligible = steps.eligible | ~steps.eligible.any(axis=1, keepdims=True)
        closed = np.where(eligible, 0, np.inf)
        both = closed if steps.penalty is None else closed + steps.penalty
        return [each if each.any() else None for each in (closed, both)]

    def charged(self, charge: Floats, gross: Floats | None = None) -> "Bellman":
        """With this (A,) charge on top of each action's cost, and any other (N,) rewards before it."""
        steps = self.steps
        steps = replace(steps, cost=steps.cost + charge, gross=steps.gross if gross is None else gross)
        other = replace(self, steps=replace(steps, task=replace(steps.task, return_range=None)))
        vars(other).update(trusts=self.trusts)
        return other

    def evaluate(self, policy: Floats) -> Solution:
        """A policy that is given as (T, O, A) probabilities."""
        return self._solve(lambda stage, backup: np.einsum("oa,oa->o", backup.q, policy[stage]), None, 2)

    def _backup(self, stage: int, values: Floats) -> Backup:
        steps = self.steps
        trust = self.trusts[self.which(stage)]
        targets = steps.gross + steps.onward * values[steps.next_state]
        posterior = trust.posterior(targets[steps.usable(stage)])
        return Backup(targets, posterior, posterior.values(self.features, trust.columns) - steps.cost)

    @cached_property
    def _last_backup(self) -> Backup:
        """At a horizon's last stage, it is the same for every policy."""
        return self._backup(self.steps.stages - 1, np.zeros(len(self.steps.frame)))

    def _solve(self, worth: Callable[[int, Backup], Floats], start: Floats | None, lifetimes: float) -> Solution:
        if self.steps.task.horizon:
            return self._backwards(worth)
        steps = self.steps
        entered = steps.next_state[~steps.ended]
        level = steps.reward.mean() / max(1 - steps.onward.mean(), 1 / steps.lifetime)
        values = np.full(len(steps.frame), level) if start is None else start
        for _ in range(int(lifetimes * (min(steps.lifetime, LONGEST) + 5))):
            backup = self._backup(0, values)
            claimed = worth(0, backup)
            before = values
            values = claimed.clip(*steps.value_range)
            change = (values - before)[entered]
            if not steps.ended.any():  # The level changes no choice, and would take a lifetime to find by backups.
                values = (values + change.mean() * (steps.lifetime - 1)).clip(*steps.value_range)
                change = change - change.mean()
            moved = np.sqrt(change @ change / max(len(change), 1)) / (backup.posterior.noise + 1e-9 * abs(level))
            if moved < _STILL:
                break
        return Solution([backup], values[None], self._inflated(claimed), bool(moved > _MOVING))

    def _backwards(self, worth: Callable[[int, Backup], Floats]) -> Solution:
        steps = self.steps
        values = np.zeros((steps.stages + 1, len(steps.frame)))
        backups: list[Backup] = []
        for stage in reversed(range(steps.stages)):
            backups.append(self._backup(stage, values[stage + 1]) if backups else self._last_backup)
            claimed = worth(stage, backups[-1])
            values[stage] = claimed.clip(*steps.value_range)
        return Solution(backups[::-1], values[:-1], steps.stages > 1 and self._inflated(claimed), False)

    def _inflated(self, claimed: Floats) -> bool:
        steps = self.steps
        high = steps.value_range[1]
        over = claimed[steps.next_state[~steps.ended]] > high + 1e-6 * abs(high) + 1e-12
        return bool(over.sum() > _MOST_INFLATED * len(over))
