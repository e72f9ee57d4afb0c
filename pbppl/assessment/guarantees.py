"""Which proven bound a study allows, and when a guarantee must be withheld."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.bounds.betting import Aim, Bets
from pbppl.bounds.weighting import PILOT, Contrast, Decisions, Weighting
from pbppl.core.arrays import Floats, Ints
from pbppl.data.task import net_reward_range
from pbppl.study.answers import Baseline, Check, Guarantee
from pbppl.study.learned import Learned
from pbppl.study.space import Bounds, NoGuarantee, Space
from pbppl.study.statistics import LEVEL

_WEIGHTING_ASSUMES = (
    "Each action had the chance that the logger or its propensity states, whatever the logger knew.",
    "The decisions' states are independent draws from the start, and the system does not change over time.",
    "No record was dropped because of its outcome, and their number did not depend on their outcomes.",
    "Rewards are within the range that the task declares.",
)


@dataclass(frozen=True, eq=False)
class Guarantees:
    """Bounds for what was `learned` from a study, or with `None` for a policy that was chosen without it.

    A bet that may stop early wins on a file whose good rows come first. So each bound is the lesser of that in the
    log's order, which holds for a log in time order, and that after a shuffle, which holds for independent episodes in
    any order within the judged part. To lower a bound costs no δ.
    """

    space: Space
    learned: Learned | None

    @cached_property
    def weighting_obstacle(self) -> str | None:
        """Why the weighting bound does not apply, if it does not."""
        space = self.space
        study = space.study
        task = study.declared
        log = study.log
        if task.horizon != 1:
            return "The weighting bound is only for one-step decisions, with horizon=1."
        if log.episode is None:
            return "The log holds only counts, which have no order."
        if task.start is not None:
            return "The task declares `start`, and the log's states need not be draws from it."
        if task.reward is not None:
            return "The task declares `reward`, so the logged rewards are not used."
        usable = np.isfinite(self._chance[study.first_judged :]).sum()
        needs = {
            "a `reward_range`": task.reward_range is None and task.return_range is None,
            "`logger` or a `propensity` column": usable <= 2 * PILOT[1] and not np.isfinite(self._chance).all(),
            "a `holdout`": self.learned is not None and study.cut is None,
            "more decisions": len(log) - study.first_judged <= 2 * PILOT[1],
        }
        if missing := [need for need, lacking in needs.items() if lacking]:
            return f"The weighting bound needs {', and '.join(missing)}."
        if log.n_episodes < len(log):
            return "The decisions of one episode are not independent draws of the state."
        return space.weighting_obstacle(max(study.first_judged, int(PILOT[0] * usable), PILOT[1]))

    @cached_property
    def _chance(self) -> Floats:
        """(N,) the stated chance of each one-step decision, or NaN."""
        space = self.space
        log = space.study.log
        if space.logger is None:
            return np.full(len(log.state), np.nan) if log.propensity is None else log.propensity
        chance = space.logger[0][space.places(log)].astype(float)
        return np.where(chance == 0, 1, chance)  # The logger has no action in a terminal state.

    @property
    def warnings(self) -> list[str]:
        """Where chances are known, and yet the bound that could use them can't. Features' `reason` says so."""
        if self.space.study.log.features is not None:
            return []
        if self.space.chances_check is None or self.space.task.horizon != 1 or self.weighting_obstacle is None:
            return []
        return [f"The guarantees do not use the actions' known chances. {self.weighting_obstacle}"]

    def _bounds(self, baseline: Baseline | None) -> Bounds:
        """The weighting bound if it applies, and else the space's own."""
        space = self.space
        log = space.study.log
        if log.selection_bias:
            raise NoGuarantee(log.selection_bias)
        if log.unseen is not None:
            raise NoGuarantee("Some outcomes are missing, and may be the bad ones. Fill them in with the worst.")
        if log.unequal_weights:
            raise NoGuarantee("The rows have unequal weights, and every bound needs a plain sample of the population.")
        if space.study.clusters.kind == "clusters" and len(np.unique(space.study.clusters.label)) < log.n_episodes:
            raise NoGuarantee("The episodes of one cluster are not independent, and every bound needs that.")
        if baseline is not None and baseline.source == "logged" and space.balance.logger_changed:
            raise NoGuarantee("The logger changed along the log, so no bound covers it. Give a fixed `baseline`.")
        if self.weighting_obstacle is None and (baseline is None or baseline.source != "fit"):
            return self._weighting
        bounds = space.bounds(self.learned)
        if bounds is None:
            raise NoGuarantee(self.weighting_obstacle or "The baseline is a fit, which may have seen this log.")
        if log.eligible:
            raise NoGuarantee(
                "What is eligible comes from the log, which only the weighting bound allows for. "
                f"{self.weighting_obstacle or ''}"
            )
        confounding = space.balance.confounding
        if space.logger is None and (log.adjust is not None or (confounding is not None and confounding < LEVEL)):
            raise NoGuarantee(
                "More than the state drove the logged actions, which only the weighting bound allows for. "
                f"{self.weighting_obstacle or ''}"
            )
        return bounds

    @cached_property
    def _weighting(self) -> "_Weighted":
        return _Weighted(self.space, self._chance, np.arange(len(self._chance)))

    def orders(self, baseline: Baseline | None) -> list[Bounds]:
        """The bounds in each order that must be allowed for."""
        bounds = self._bounds(baseline)
        return [bounds] if (again := bounds.reshuffled()) is None else [bounds, again]

    def value(self, policy: Floats, delta: float) -> Guarantee:
        try:
            first, *others = self.orders(None)
            found = first.value(policy, delta)
            if found.vacuous or found.method == "bellman":
                others = []  # The Bellman bound reads only totals, which no order changes.
            return min([found, *(each.value(policy, delta) for each in others)], key=lambda each: each.lower or 0)
        except NoGuarantee as reason:
            return Guarantee.none(delta, str(reason))

    def gain(self, policy: Floats, baseline: Baseline, delta: float) -> float | None:
        try:
            first, *others = self.orders(baseline)
            found = first.gain(policy, baseline, delta)
        except NoGuarantee:
            return None
        if baseline.source == "given" and np.all(policy == baseline.policy):
            return 0.0
        if found <= 0 and self.learned is not None and self.space.study.cut is None:
            return found  # With no holdout, the policy's own bound reads only totals, and this one claims no gain.
        return min([found, *(each.gain(policy, baseline, delta) for each in others)])


def failed(checks: Sequence[Check]) -> str | None:
    """Why these checks allow no guarantee, if they do not. A mere doubt, above the checks' level, only lowers it."""
    names = [check.name.lower() for check in checks if check.warning and (check.p_value or 0) < LEVEL]
    return f"The log fails a check of what a guarantee assumes: {names[0]}." if names else None


@dataclass(frozen=True, eq=False)
class _Weighted(Bounds):
    """The weighting bound, on a study's decisions in this `order`."""

    space: Space
    chance: Floats
    order: Ints

    @cached_property
    def _weighting(self) -> Weighting:
        space = self.space
        study = space.study
        assert study.log.reward is not None
        state, action = space.places(study.log)
        decisions = Decisions(state, action, study.log.reward - space.cost[action], self.chance).take(self.order)
        rewards = net_reward_range(study.declared)
        assert rewards is not None
        if decisions.reward.min() < rewards[0] or decisions.reward.max() > rewards[1]:
            raise NoGuarantee("A logged reward is outside the task's `return_range`. Widen it.")
        logger = None
        if space.logger is not None:
            logger = space.logger[0].astype(float)
            logger /= np.maximum(logger.sum(axis=1, keepdims=True), 1)
        return Weighting(decisions, study.first_judged, rewards, logger, self._guess)

    def _guess(self, count: int) -> Floats:
        return self.space.mean_rewards(self.order[:count])

    def _contrast(self, policy: Floats, baseline: Floats | None) -> Contrast:
        ours = self.space.chances(policy)[0].astype(float)
        theirs = None if baseline is None else self.space.chances(baseline)[0].astype(float)
        return Contrast.of(ours, theirs, self._weighting.rewards)._replace(less_logged=baseline is None)

    def value(self, policy: Floats, delta: float) -> Guarantee:
        low, high = self._weighting.rewards
        bets = self._weighting.bets(self._contrast(policy, None)._replace(less_logged=False))
        lower = min(max(bets.lower(delta), low), high)
        assumptions = (*_WEIGHTING_ASSUMES, *self.space.study.assumptions)
        vacuous = lower <= low + 1e-4 * (high - low)
        return Guarantee(lower, delta, "weighting", assumptions, vacuous, per_state=self.space.each_state(low))

    def gain(self, policy: Floats, baseline: Baseline, delta: float) -> float:
        low, high = self._weighting.rewards
        lower = self.bets(policy, None if baseline.source == "logged" else baseline.policy).lower(delta)
        return min(max(lower, low - high), high - low)

    def aim(self, policy: Floats, baseline: Floats | None) -> Aim:
        return self._weighting.aim(self._contrast(policy, baseline))

    def bets(self, policy: Floats, baseline: Floats | None) -> Bets:
        return self._weighting.bets(self._contrast(policy, baseline))

    @cached_property
    def _reshuffled(self) -> "_Weighted":
        study = self.space.study
        # A pilot that reached into the holdout has had a say in what is tested, so it keeps its place.
        first = 0 if study.cut is None else int(self._weighting.tested[0])
        later = np.random.default_rng([study.seed, 2]).permutation(self.order[first:])
        return replace(self, order=np.append(self.order[:first], later))

    def reshuffled(self) -> Bounds | None:
        return None if self.space.study.ordering.shuffled else self._reshuffled
