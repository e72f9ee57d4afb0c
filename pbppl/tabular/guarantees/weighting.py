"""The weighting guarantee for one-step decisions whose chances are known: doubly robust returns for an aimed bet."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.bounds.betting import Aim, Bets
from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.problem.infer import align
from pbppl.tabular.problem.study import Study

#: At least this share of the decisions, and this many, only plan the bet on the rest.
PILOT = (0.03, 10)
#: What the guesses at the rewards may cost one return, in ranges of the reward. One is chosen from earlier decisions.
ALLOWANCES = (0.0, 1.0, 4.0, 16.0, 64.0, 1024.0)
#: The most earlier decisions on which that choice is tried.
_TRIED = 5000

ASSUMPTIONS = (
    "Each action had the chance that the logger or its propensity states, whatever the logger knew.",
    "The decisions' states are independent draws from the start, and the system does not change over time.",
    "No record was dropped because of its outcome, and their number did not depend on their outcomes.",
    "Rewards are within the range that the task declares.",
)


def chances_known(study: Study) -> bool:
    """Whether the study is of one-step decisions, with a logger or some propensities."""
    return study.declared.horizon == 1 and (study.logger is not None or study.ordering.log.propensity is not None)


def obstacle(study: Study, *, learned: bool) -> str | None:
    """Why the weighting guarantee can't use chances that are known, for a policy that is fixed or `learned`."""
    log = study.ordering.log
    later = log if study.cut is None else study.cut.later
    if log.episode is None:
        return "The log holds only counts, which have no order."
    if study.declared.start is not None:
        return "The task declares `start`, and the log's states need not be draws from it."
    if log.n_episodes < len(log.state):
        return "The decisions of one episode are not independent draws of the state."
    if study.declared.reward is not None:
        return "The task declares `reward`, so the logged rewards are not used."
    if learned and study.cut is None:
        return "The policy was chosen with the whole log. Set `holdout`."
    if study.logger is None and (later.propensity is None or np.isfinite(later.propensity).sum() <= PILOT[1]):
        return "Too few of the decisions that could test the policy have a propensity."
    return None


def weighting_warnings(study: Study, *, learned: bool) -> tuple[str, ...]:
    if chances_known(study) and (why := obstacle(study, learned=learned)):
        return (f"The guarantees do not use the actions' known chances, and may be looser for it. {why}",)
    if study.declared.horizon != 1 and study.ordering.log.propensity is not None:
        return ("The guarantees use propensities only for one-step decisions, with horizon=1.",)
    return ()


class Decisions(NamedTuple):
    """N decisions in time order. `chance` is NaN where it is unknown."""

    state: Ints
    action: Ints
    reward: Floats
    chance: Floats

    def take(self, which: Ints | slice) -> "Decisions":
        return Decisions(self.state[which], self.action[which], self.reward[which], self.chance[which])


class _Estimator(NamedTuple):
    """D = floor(s) + reference(s, a)/chance · (cushion(s) + weight(s, a) · (r − guess(s, a))), from (S,) and (S, A)."""

    floor: Floats
    cushion: Floats
    reference: Floats
    weight: Floats
    guess: Floats

    def returns(self, decisions: Decisions) -> Floats:
        at = decisions.state, decisions.action
        above = self.cushion[decisions.state] + self.weight[at] * (decisions.reward - self.guess[at])
        return self.floor[decisions.state] + self.reference[at] / decisions.chance * np.maximum(above, 0)


@dataclass(frozen=True, eq=False)
class Weighting:
    """A study's decisions, of which the first `fitted` may have chosen the policies.

    Attributes:
        logger: (S, A) the actions' chances, if they are a known function of the state.
    """

    declared: DeclaredTask
    decisions: Decisions
    fitted: int
    logger: Floats | None

    @classmethod
    def of(cls, declared: DeclaredTask, study: Study) -> "Weighting":
        log = study.ordering.log
        assert log.reward is not None
        state, action, _ = align(log, declared.layout.states, declared.layout.actions)
        logger = None if study.logger is None else study.logger.table
        chance = log.propensity if logger is None else logger[state, action]
        assert chance is not None
        fitted = 0 if study.cut is None else len(study.cut.earlier.state)
        chance = np.where(chance == 0, 1, chance)  # The logger has no action in a terminal state.
        return cls(declared, Decisions(state, action, log.reward, chance), fitted, logger)

    @cached_property
    def tested(self) -> Ints:
        """The decisions that are bet on: those that have a chance, after the fitted part and the pilot."""
        usable = np.flatnonzero(np.isfinite(self.decisions.chance))
        first = max(int(np.searchsorted(usable, self.fitted)), int(PILOT[0] * len(usable)), PILOT[1])
        return usable[min(first, len(usable) - 1) :]

    def aim(self, policy: Floats, baseline: Floats | None) -> Aim:
        """What the earlier decisions say of the returns."""
        return self._fitted(policy, baseline, self.tested[0])[2]

    def bets(self, policy: Floats, baseline: Floats | None) -> Bets:
        """Returns whose mean is at most the (P,) policy's value, or its gain. They are refitted as decisions pass."""
        count = len(self.tested)
        returns = []
        floors = []
        done = 0
        while done < count:
            before = int(self.tested[done])
            batch = self.tested[done : done + max(min(before, count // 6), PILOT[1])]
            estimator, floor, _ = self._fitted(policy, baseline, before)
            returns.append(estimator.returns(self.decisions.take(batch)))
            floors.append(np.full(len(batch), floor))
            done += len(batch)
        return Bets(np.concatenate(returns), np.concatenate(floors), np.zeros(count), self.aim(policy, baseline))

    def _fitted(self, policy: Floats, baseline: Floats | None, before: int) -> tuple[_Estimator, float, Aim]:
        """The estimator that promises the narrowest bound, its floor in any state, and what it promises."""
        declared = self.declared
        layout = declared.layout
        count = len(self.tested)
        past = self.decisions.take(slice(before))
        tried = past.take(np.flatnonzero(np.isfinite(past.chance))[-_TRIED:])
        reference = _reference(past, layout.pair_of.shape) if self.logger is None else self.logger
        means = _mean_rewards(past, reference.shape, sum(declared.reward_range) / 2)
        seen = np.bincount(past.state, minlength=len(reference)) > 0

        # In a state where it has no action, the policy is worth the least and the baseline the most.
        low = min(declared.low, declared.reward_range[0])
        high = max(declared.return_range[1], declared.reward_range[1])
        change = layout.to_table(policy, 0)
        offset = low * (1 - change.sum(axis=1))
        least = low
        if baseline is not None:
            change = change - layout.to_table(baseline, 0)
            offset = offset - high * (1 - layout.to_table(baseline, 0).sum(axis=1))
            least = low - high

        def candidate(allowance: float) -> tuple[_Estimator, float, Aim]:
            allowances = np.full(len(seen), allowance)
            estimator = estimator_for(change, offset, reference, means, allowances, declared.reward_range)
            # Only the later decisions may tell that a state exists, so it must not lower the floor.
            floor = float(estimator.floor[seen].min(initial=least))
            allowances *= estimator.floor >= floor
            estimator = estimator_for(change, offset, reference, means, allowances, declared.reward_range)
            returns = np.append(estimator.returns(tried), floor)
            mean = float(returns[:-1].mean()) if len(tried.state) else 0.0
            se = np.sqrt(np.mean((returns - mean) ** 2) / count) + 1e-9 * declared.width
            return estimator, floor, Aim(count, mean, float(se), max(mean - floor, declared.width / 100))

        return min(map(candidate, ALLOWANCES), key=lambda each: each[2].se + 2 * each[2].span / count)


def estimator_for(
    change: Floats, offset: Floats, reference: Floats, means: Floats, allowance: Floats, rewards: tuple[float, float]
) -> _Estimator:
    """Each guess moves from the worst reward towards the mean, as far as the state's allowance lets its weight."""
    weight = np.divide(change, reference, out=np.zeros(change.shape), where=reference > 0)
    worst = np.where(change > 0, *rewards)
    reach = np.divide(allowance[:, None], np.abs(weight), out=np.zeros(change.shape), where=weight != 0)
    reach *= rewards[1] - rewards[0]
    guess = worst + np.clip(means - worst, -reach, reach)
    cushion = (weight * (guess - worst)).max(axis=1)
    return _Estimator(offset + (change * guess).sum(axis=1) - cushion, cushion, reference, weight, guess)


def _totals(decisions: Decisions, values: Floats, shape: tuple[int, ...]) -> Floats:
    cell = decisions.state.astype(np.int64) * shape[1] + decisions.action
    return sum_by(cell, values, shape[0] * shape[1]).reshape(shape)


def _mean_rewards(past: Decisions, shape: tuple[int, ...], default: float) -> Floats:
    """(S, A) each pair's mean reward, shrunk towards the grand mean as far as the pairs look alike."""
    if not len(past.state):
        return np.full(shape, default)
    grand = past.reward.mean()
    n = _totals(past, np.ones(len(past.state)), shape)
    total = _totals(past, past.reward - grand, shape)
    between = (total**2 / np.maximum(n, 1)).sum()
    within = (len(past.state) * past.reward.var() - between) / max(len(past.state) - np.count_nonzero(n), 1)
    spread = max(between - np.count_nonzero(n) * within, 0) / len(past.state)
    return grand + total / (n + np.clip(within / (spread + 1e-300), 1, 1e6))


def _reference(past: Decisions, shape: tuple[int, ...]) -> Floats:
    """(S, A) a guess at the logger, whose rows add up to at most 1: the mean propensity of each pair. What a state's
    pairs leave over is shared among those not yet taken, by their action's mean.
    """
    past = past.take(np.flatnonzero(np.isfinite(past.chance)))
    n = _totals(past, np.ones(len(past.state)), shape)
    total = _totals(past, past.chance, shape)
    mean = total / np.maximum(n, 1)
    unseen = (n == 0) * total.sum(axis=0) / np.maximum(n.sum(axis=0), 1)
    left = np.maximum(1 - mean.sum(axis=1, keepdims=True) - 1e-9, 0)
    guess = mean + left * unseen / np.maximum(unseen.sum(axis=1, keepdims=True), 1e-300)
    return guess / np.maximum(guess.sum(axis=1, keepdims=True), 1)
