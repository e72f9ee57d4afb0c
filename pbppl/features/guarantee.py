"""The guarantee for one-step decisions on measurements: the weighting bound, with each row as a state of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbppl.bounds.betting import Aim, Bets
from pbppl.core.arrays import Floats, Ints
from pbppl.features.learning import learn
from pbppl.features.study import Study, reward_range
from pbppl.study.options import Options
from pbppl.tabular.guarantees import Guarantee
from pbppl.tabular.guarantees.weighting import ALLOWANCES, ASSUMPTIONS, PILOT, Decisions, estimator_for


def obstacle(study: Study, *, learned: bool) -> str | None:
    """Why there is no guarantee for a policy that is fixed or `learned`, and the mend."""
    steps = study.steps
    if steps.task.horizon != 1:
        return "For measurements there is a guarantee only for one-step decisions, with horizon=1."
    later = steps.propensity[study.fitted if learned and study.has_holdout else 0 :]
    needs = {
        "a `reward_range`": reward_range(steps.task) is None,
        "`logger` or a `propensity` column": study.logger is None and np.isfinite(later).sum() <= 2 * PILOT[1],
        "a `holdout`": learned and not study.has_holdout,
        "more decisions": len(later) <= 2 * PILOT[1],
    }
    if missing := [need for need, lacking in needs.items() if lacking]:
        return f"It needs {', and '.join(missing)}."
    earlier = study.fitted if study.has_holdout else max(int(PILOT[0] * np.isfinite(later).sum()), PILOT[1])
    if not study.declared_actions and len(np.unique(steps.action[:earlier])) < steps.n_actions:
        return "Some action shows only in the decisions that would test the policy. Declare the task's `actions`."
    if len(np.unique(steps.episode)) < len(steps):
        return "The decisions of one episode are not independent draws of the state."
    return None


@dataclass(frozen=True, eq=False)
class Weighting:
    """Bounds from a study that has no `obstacle`. All that plans a bet comes from decisions before those bet on."""

    study: Study
    seed: int

    @property
    def _rewards(self) -> tuple[float, float]:
        bounds = reward_range(self.study.steps.task)
        assert bounds is not None
        return bounds

    @cached_property
    def _decisions(self) -> Decisions:
        steps = self.study.steps
        logger = self.study.logger
        chance = steps.propensity if logger is None else logger[0, steps.state, steps.action].astype(float)
        return Decisions(steps.state, steps.action, steps.reward, chance)

    @cached_property
    def _tested(self) -> Ints:
        usable = np.flatnonzero(np.isfinite(self._decisions.chance))
        if self.study.has_holdout:
            return usable[usable >= self.study.fitted]
        return usable[max(int(PILOT[0] * len(usable)), PILOT[1]) :]

    @cached_property
    def _means(self) -> Floats:
        """(O, A) the mean rewards, as learned from the earlier decisions with no prior."""
        steps = self.study.steps.without_prior()
        policy = learn(steps.take(np.arange(self._tested[0])).pruned(), Options(seed=self.seed)).policy
        return policy.scores(steps.frame, steps.prior, 0, cautious=False)

    @cached_property
    def _reference(self) -> Floats:
        """(O, A) the logger, or else a guess at it: the earlier decisions' frequencies."""
        if self.study.logger is not None:
            logger = self.study.logger[0].astype(float)
            return logger / np.maximum(logger.sum(axis=1, keepdims=True), 1)
        counts = 1 + np.bincount(self._decisions.action[: self._tested[0]], minlength=self._means.shape[1])
        return np.broadcast_to(counts / counts.sum(), self._means.shape)

    def value(self, policy: Floats, delta: float) -> Guarantee:
        """For (O, A) probabilities."""
        low = self._rewards[0]
        lower = max(self._lower(policy, None, delta), low)
        return Guarantee(lower, delta, "weighting", (*ASSUMPTIONS, *self.study.assumptions), vacuous=lower <= low)

    def gain(self, policy: Floats, baseline: Floats | str, delta: float) -> float:
        """Over (O, A) probabilities, or over "logged", which is whatever made the log."""
        low, high = self._rewards
        if isinstance(baseline, str) and self.study.logger is not None:
            baseline = self.study.logger[0]
        return max(self._lower(policy, baseline, delta), low - high)

    def _lower(self, policy: Floats, baseline: Floats | str | None, delta: float) -> float:
        rewards = self._rewards
        low, high = rewards
        if low == high:
            return -np.inf
        tested = self._decisions.take(self._tested)
        past = self._decisions.take(np.arange(self._tested[0]))
        past = past._replace(
            chance=np.where(np.isnan(past.chance), self._reference[past.state, past.action], past.chance)
        )
        count = len(self._tested)
        change = policy.astype(float) - (baseline if isinstance(baseline, np.ndarray) else 0)
        least = low - high if isinstance(baseline, np.ndarray) else low
        # An unknown logger's value is the mean of the logged rewards, which are taken off each return.
        paid = float(isinstance(baseline, str))
        offset = np.zeros(len(change))

        def candidate(allowance: float) -> Bets:
            allowances = np.full(len(change), allowance)
            estimator = estimator_for(change, offset, self._reference, self._means, allowances, rewards)
            floor = float(estimator.floor[past.state].min(initial=least))
            allowances *= estimator.floor >= floor  # A later row must not lower the floor.
            estimator = estimator_for(change, offset, self._reference, self._means, allowances, rewards)
            floor -= paid * high + 1e-6 * (high - low + abs(high))
            tried = estimator.returns(past) - paid * past.reward
            mean = float(tried.mean())
            se = np.sqrt(np.mean((np.append(tried, floor) - mean) ** 2) / count) + 1e-9 * (high - low)
            aim = Aim(count, mean, float(se), max(mean - floor, (high - low) / 100))
            return Bets(estimator.returns(tested) - paid * tested.reward, np.full(count, floor), np.zeros(count), aim)

        return min(map(candidate, ALLOWANCES), key=lambda bets: bets.aim.se + 2 * bets.aim.span / count).lower(delta)
