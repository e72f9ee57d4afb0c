"""The weighting bound, for one-step decisions whose chances are known: doubly robust returns for an aimed bet."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.bounds.betting import Aim, Bets
from pbppl.core.arrays import Floats, Ints, sum_by

#: At least this share of the decisions, and this many, only plan the bet on the rest.
PILOT = (0.03, 10)
#: What the guesses at the rewards may cost one return, in ranges of the reward. One is chosen from earlier decisions.
_ALLOWANCES = (0.0, 1.0, 4.0, 16.0, 64.0, 1024.0)
#: The most earlier decisions on which that choice is tried.
_TRIED = 5000
#: The rewards are guessed anew once there are this many times as many decisions to guess from.
_GROWTH = 4


class Decisions(NamedTuple):
    """N decisions in time order. `chance` is NaN where it is unknown."""

    state: Ints
    action: Ints
    reward: Floats
    chance: Floats

    def take(self, which: Ints | slice) -> "Decisions":
        return Decisions(self.state[which], self.action[which], self.reward[which], self.chance[which])


class Contrast(NamedTuple):
    """What is to be bounded: the mean of offset(s) + Σₐ change(s, a) · r(s, a).

    Attributes:
        least: The least that this can be in any state.
        less_logged: Whether each logged reward is taken off too, which subtracts the value of whatever made the log.
    """

    change: Floats
    offset: Floats
    least: float
    less_logged: bool = False

    @classmethod
    def of(cls, policy: Floats, baseline: Floats | None, rewards: tuple[float, float]) -> "Contrast":
        """A policy's value, less any baseline's. With no action, it gets the least and the baseline the most."""
        low, high = rewards
        offset = low * (1 - policy.sum(axis=1))
        if baseline is None:
            return cls(policy, offset, low)
        return cls(policy - baseline, offset - high * (1 - baseline.sum(axis=1)), low - high)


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
    """Decisions, of which the first `fitted` may have chosen the policies. For features, each row is a state.

    Attributes:
        rewards: The least and the greatest that a reward can be.
        logger: (S, A) the actions' chances, if they are a known function of the state.
        guess: From how many of the first decisions may be used, to (S, A) mean rewards.
    """

    decisions: Decisions
    fitted: int
    rewards: tuple[float, float]
    logger: Floats | None
    guess: Callable[[int], Floats]

    @cached_property
    def tested(self) -> Ints:
        """The decisions that are bet on: those that have a chance, after the fitted part and the pilot."""
        usable = np.flatnonzero(np.isfinite(self.decisions.chance))
        first = max(int(np.searchsorted(usable, self.fitted)), int(PILOT[0] * len(usable)), PILOT[1])
        return usable[min(first, len(usable) - 1) :]

    @cached_property
    def _batches(self) -> list[tuple[Ints, Floats]]:
        """Runs of the tested decisions, each with a guess at the rewards from decisions before it."""
        batches: list[tuple[Ints, Floats]] = []
        done = 0
        guessed_from = 0
        while done < len(self.tested):
            before = int(self.tested[done])
            if before >= _GROWTH * guessed_from:
                guessed_from = before
                means = self.guess(before)
            batches.append((self.tested[done : done + max(min(before, len(self.tested) // 6), PILOT[1])], means))
            done += len(batches[-1][0])
        return batches

    def aim(self, contrast: Contrast) -> Aim:
        """What the earlier decisions say of the returns."""
        batch, means = self._batches[0]
        return self._fitted(contrast, int(batch[0]), means)[2]

    def bets(self, contrast: Contrast) -> Bets:
        """Returns whose mean is at most the contrast's. They are refitted as decisions pass."""
        returns = []
        floors = []
        for batch, means in self._batches:
            estimator, floor, _ = self._fitted(contrast, int(batch[0]), means)
            decisions = self.decisions.take(batch)
            returns.append(estimator.returns(decisions) - contrast.less_logged * decisions.reward)
            floors.append(np.full(len(batch), floor))
        aim = self.aim(contrast)
        return Bets(np.concatenate(returns), np.concatenate(floors), np.zeros(len(self.tested)), aim)

    def _fitted(self, contrast: Contrast, before: int, means: Floats) -> tuple[_Estimator, float, Aim]:
        """The estimator that promises the narrowest bound, the least that it can return, and what it promises."""
        change, offset, least, less_logged = contrast
        low, high = self.rewards
        width = (high - low) or 1.0
        count = len(self.tested)
        past = self.decisions.take(slice(before))
        tried = past.take(np.flatnonzero(np.isfinite(past.chance))[-_TRIED:])
        reference = _reference(past, change.shape) if self.logger is None else self.logger
        seen = np.bincount(past.state, minlength=change.shape[0]) > 0

        def candidate(allowance: float) -> tuple[_Estimator, float, Aim]:
            allowances = np.full(len(seen), allowance)
            estimator = estimator_for(change, offset, reference, means, allowances, self.rewards)
            # Only the later decisions may tell that a state exists, so it must not lower the floor.
            floor = float(estimator.floor[seen].min(initial=least))
            allowances *= estimator.floor >= floor
            estimator = estimator_for(change, offset, reference, means, allowances, self.rewards)
            floor -= less_logged * high + 1e-6 * (width + abs(high))  # Policies may be in single precision.
            returns = np.append(estimator.returns(tried) - less_logged * tried.reward, floor)
            mean = float(returns[:-1].mean()) if len(tried.state) else 0.0
            se = np.sqrt(np.mean((returns - mean) ** 2) / count) + 1e-9 * width
            return estimator, floor, Aim(count, mean, float(se), max(mean - floor, width / 100))

        return min(map(candidate, _ALLOWANCES), key=lambda each: each[2].se + 2 * each[2].span / count)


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


def _reference(past: Decisions, shape: tuple[int, ...]) -> Floats:
    """(S, A) a guess at the logger, whose rows add up to at most 1: the mean propensity of each pair. What a state's
    pairs leave over is shared among those not yet taken, by their action's mean.
    """
    past = past.take(np.flatnonzero(np.isfinite(past.chance)))
    n = _totals(past, np.ones(len(past.state)), shape)
    total = _totals(past, past.chance, shape)
    # A state that was met once, as each row of features is, is no guide to the states that are still to come.
    mean = (n.sum(axis=1, keepdims=True) > 1) * total / np.maximum(n, 1)
    unseen = (mean == 0) * total.sum(axis=0) / np.maximum(n.sum(axis=0), 1)
    left = np.maximum(1 - mean.sum(axis=1, keepdims=True) - 1e-9, 0)
    guess = mean + left * unseen / np.maximum(unseen.sum(axis=1, keepdims=True), 1e-300)
    return guess / np.maximum(guess.sum(axis=1, keepdims=True), 1)
