"""`FeaturePlanner`: what was learned on features, planned again at any charge on the actions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.features.bellman import Bellman
from pbppl.features.learning import FittedQ
from pbppl.features.occupancy import occupancy
from pbppl.features.policies import choosing
from pbppl.features.policy import Policy
from pbppl.features.steps import FeatureSteps
from pbppl.study.budget import Planner


@dataclass(frozen=True, eq=False)
class FeaturePlanner(Planner):
    """Its choices are (T, O) actions at the observations of the whole log's `steps`.

    Attributes:
        copies: (N,) how many times the learner took each step.
        weight: (N,) how much of the population each stands for, or 0 if the learner might not see it.
        lam: The trust, if that is fixed.
    """

    steps: FeatureSteps
    copies: Ints
    weight: Floats
    plan: FittedQ
    lam: float | None

    @property
    def is_quick(self) -> bool:
        return self.steps.task.horizon == 1

    @property
    def scale(self) -> float:
        return float(self.steps.reward[self.weight > 0].std()) or 1.0

    @cached_property
    def _scores(self) -> Floats:
        return self.plan.policy.scores(self.steps.frame, self.steps.prior, 0)

    @cached_property
    def _bellman(self) -> Bellman:
        steps = self.steps.take(np.repeat(np.arange(len(self.steps)), self.copies))
        policy = self.plan.policy
        features, columns, _ = policy.terms(steps.frame, steps.prior)
        usual = columns[..., -1] if policy.habits and policy.habits.vary else None
        return Bellman(
            replace(steps, usual=usual, penalty=policy.penalty(steps.frame)), policy.kernel, features, self.lam
        )

    def charged(self, charge: Floats) -> Policy:
        """The policy that makes these `choices`, at any rows."""
        policy = replace(self.plan.policy, cost=self.plan.policy.cost + charge)
        if self.is_quick or not charge.any():
            return policy
        solution = self._bellman.charged(charge).best(policy.caution, self.plan.epsilon, None, 2)
        return replace(policy, posteriors=[backup.posterior for backup in solution.backups])

    def choices(self, charge: Floats) -> Ints:
        if self.is_quick:
            return (self._scores - charge).argmax(axis=1).astype(np.int8)[None]
        return self.charged(charge).choices(self.steps.frame, self.steps.prior)

    def policy(self, choices: Ints) -> Floats:
        return choosing(choices, self.steps.n_actions)

    @cached_property
    def _start(self) -> Floats:
        """(O,) shares. A part of one long run may hold no first step, and any of its steps then stands for one."""
        steps = self.steps
        firsts = self.weight * (steps.step == 0)
        mass = sum_by(steps.state, firsts if firsts.any() else self.weight, len(steps.frame))
        return mass / mass.sum()

    def use(self, policy: Floats, uses: Floats) -> float:
        if self.is_quick:
            return float(self._start @ (policy[0] @ uses))
        mass = np.array([stage.mass for stage in occupancy(self._bellman, policy, self._start)])
        return float((mass * (policy @ uses)).sum() / mass.sum())
