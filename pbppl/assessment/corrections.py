"""Correcting scores for what the state leaves out: what else was known, what came earlier, and what went missing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pbppl.assessment.errors import Errors
from pbppl.assessment.estimates import StudentT
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.labels import plural
from pbppl.study.answers import Check
from pbppl.study.prediction import predicted_means
from pbppl.study.scores import Scorer, Scores
from pbppl.study.statistics import LEVEL, cells, centred, independence, previous, strata

#: How many later steps' residuals are added. The first three are tested, and a failure moves on to the next.
_REACHES = (1, 4, 16, 64)
#: A reach fails its test beyond this many standard errors.
_THRESHOLD = 2.4
#: A single lag fails beyond this many, which chance reaches at one of 16 in one log of 100.
_LAG_THRESHOLD = 3.4
#: An action that is repeated more often than this is no fresh decision.
_FIXED = 0.98
#: The steps that reach a lag stand for no more than if they were this share of all.
_LEAST_FOLLOWED = 0.4
MARKOV = "No effect of an action that the next state misses"


@dataclass(frozen=True, eq=False)
class Context:
    """What the `adjust` columns and the time add to each step's outcome, by Robinson's partially linear model.

    The residual δ and the actions are both predicted from all that was known, as m and e. Regressing δ − m on the
    actions' surprises gives their effects τ, and m − e·τ is then the context's own part.

    Attributes:
        effect: (N,) that part.
        chances: (N, A) e.
        influence: (N, A) what each step adds to the error of τ.
    """

    effect: Floats
    chances: Floats
    influence: Floats

    @classmethod
    def of(cls, scorer: Scorer) -> "Context | None":
        if scorer.too_thin or (context := scorer.balance.context) is None:
            return None
        inputs, part, row, chances = context
        judging = scorer.folds.judging
        residual = scorer.residual[judging]
        predicted = predicted_means(inputs, part, row[judging], residual, scorer.balance.study.seed)
        surprise = np.eye(chances.shape[1])[scorer.folds.log.action[judging]] - chances[judging]
        leverage = surprise @ np.linalg.pinv(surprise.T @ surprise, rcond=1e-6, hermitian=True)
        effects = (residual - predicted) @ leverage
        effect = np.zeros(len(judging))
        effect[judging] = predicted - chances[judging] @ effects
        effect[judging] -= effect[judging].mean()
        influence = np.zeros(chances.shape)
        influence[judging] = leverage * (residual - predicted - surprise @ effects)[:, None]
        return cls(effect, chances, influence)

    def removed_from(self, scores: Scores) -> Scores:
        """Where the weights leave the context unbalanced between the actions, its effect is taken out again."""
        removed = scores.tilt * self.effect
        error = scores.error - removed + self.influence @ (scores.tilt @ self.chances)
        return replace(scores, mean=scores.mean - float(removed.sum()), error=error)


@dataclass(frozen=True, eq=False)
class LaterSteps:
    """Σₜ tiltₜ · Σⱼ γʲ δₜ₊ⱼ, over an episode's next steps, is 0 on average if the state holds all that matters.

    Otherwise it is what the state missed of the actions' effects, to first order. So it is both the test and the mend.
    """

    errors: Errors
    gamma: float
    horizon: int | None

    @cached_property
    def _order(self) -> tuple[Ints, Ints, Ints]:
        """The records by episode and then by time, with their episodes and steps."""
        log = self.errors.scorer.folds.log
        assert log.episode is not None
        order = np.argsort(log.episode, kind="stable")
        return order, log.episode[order], log.step[order]

    @cached_property
    def _steps_left(self) -> Floats:
        """(N,) for how many more steps each record's episode is known. One that ended is known for good."""
        log = self.errors.scorer.folds.log
        episodes = pd.DataFrame({"step": log.step, "ended": log.terminated}).groupby(log.episode).transform("max")
        whole = episodes["ended"] | (episodes["step"] + 1 == self.horizon)
        return np.where(whole, np.inf, episodes["step"] - log.step)

    @cached_property
    def _residual(self) -> Floats:
        """(N,) less what each stratum and action averages, which is the model's error and no sign of memory."""
        folds = self.errors.scorer.folds
        cell = (cells(folds.log) + 1) * folds.judging
        return centred(self.errors.residual, cell)

    @cached_property
    def _habits(self) -> tuple[Ints, Bools] | None:
        """If actions go by the action before: each record's stratum and last action, and whether those fix its own."""
        log = self.errors.scorer.folds.log
        last = previous(log.action, log)
        known = last >= 0
        p, _ = independence(strata(log)[known], last[known], log.action[known])
        if p is None or p >= LEVEL:
            return None
        group = pd.factorize(strata(log).astype(np.int64) * (len(log.actions) + 1) + last)[0]
        repeated = log.action == last
        fixed = pd.Series(repeated).groupby(group).transform("mean").to_numpy() > _FIXED
        return group, fixed | (repeated[known].mean() > _FIXED)

    def _tilt(self, scores: Scores) -> Floats:
        """The part of the tilt that was a fresh draw. Someone who keeps to one arm is not randomised again.

        Each fold is centred apart, as its policy favours the habits of those who were lucky in the other folds.
        """
        if self._habits is None:
            return scores.tilt
        group, fixed = self._habits
        folds = self.errors.scorer.folds
        cell = pd.factorize(group * folds.count + folds.fold)[0]
        return centred(scores.tilt, (cell + 1) * folds.judging) * ~fixed

    def _earlier(self, values: Floats, lags: range) -> Iterator[Floats]:
        """For each lag, (N,) the discounted value at the record that came so many earlier in the episode, or 0.

        Where episodes were cut off before a lag, the steps that do reach it stand for those that don't.
        """
        order, episode, step = self._order
        values = values[order]
        for lag in lags:
            moved = np.zeros(len(order))
            same = np.flatnonzero(episode[lag:] == episode[:-lag])
            if not len(same):
                return
            moved[order[same + lag]] = values[same] * self.gamma ** (step[same + lag] - step[same])
            yield moved / max(float(np.mean(self._steps_left >= lag)), _LEAST_FOLLOWED)

    def _z(self, weight: Floats) -> float:
        terms = weight * self._residual
        return float(terms.sum() / (np.sqrt(self.errors.moments(terms)[0]) + 1e-12 * abs(self._size) + 1e-300))

    @property
    def _size(self) -> float:
        return self.errors.scorer.logged.mean

    def _weight(self, scores: Scores, first: int, last: int) -> Floats:
        return sum(self._earlier(self._tilt(scores), range(first, last + 1)), np.zeros(len(scores.tilt)))

    def added_to(self, scores: Scores, reach: int) -> Scores:
        """The scores with the residuals of so many later steps."""
        terms = self._weight(scores, 1, reach) * self._residual
        return replace(scores, mean=scores.mean + float(terms.sum()), error=scores.error + terms)

    def test(self, scores: Scores) -> tuple[int, Check]:
        """How many later steps the estimate needs, which is 0 if the state passes; and that test as a check.

        An effect that comes at one lag is plainer at that lag than in a sum, so each lag is tested too.
        """
        farthest = _REACHES[-2]
        by_lag = np.zeros(farthest)
        totals = np.zeros((len(_REACHES), len(scores.tilt)))
        for lag, weight in enumerate(self._earlier(self._tilt(scores), range(1, farthest + 1)), start=1):
            by_lag[lag - 1] = abs(self._z(weight))
            totals[np.searchsorted(_REACHES, lag) + 1 :] += weight
        by_reach = [abs(self._z(total)) for total in totals[1:]]
        reach = 0
        for j, beyond in enumerate(_REACHES[1:]):
            if (abs(self._z(totals[j + 1] - totals[j])) if reach else by_reach[j]) > _THRESHOLD:
                reach = beyond
        if (lags := np.flatnonzero(by_lag > _LAG_THRESHOLD) + 1).size:
            reach = max(reach, _REACHES[np.searchsorted(_REACHES, lags.max(), side="right")])
        least = min(len(by_reach) * ndtr(-max(by_reach)), farthest * ndtr(-by_lag.max()))
        finding = self._what_is_missing(int(by_lag.argmax()) + 1, reach) if reach else None
        return reach, Check(MARKOV, float(min(4 * least, 1)), finding)

    def _what_is_missing(self, steps: int, reach: int) -> str:
        lag = plural(steps, "step")
        mend = f"Add the action of {lag} earlier to the state"
        if self._z(sum(self._earlier(self._residual, range(2, 6)), 0 * self._residual)) > 2 * _THRESHOLD:
            mend += ", or a lasting trait, such as the mean of the episode's earlier rewards"
        return (
            f"The state misses part of what an action does, most of all {lag} later. So the estimates add what the "
            f"next {reach} steps paid, which widens them, and the policy may be short-sighted. {mend}."
        )


def worst_cases(estimate: StudentT, gain: Scores, errors: Errors) -> list[StudentT]:
    """The least and the greatest gain, if the outcomes that one action loses beyond another's were the extreme ones.

    Each action's outcomes are trimmed until all have lost equally many (Lee, 2009). Equal losses cost nothing.
    """
    excess = errors.scorer.balance.excess_seen
    if excess is None:
        return []
    log = errors.scorer.folds.log
    residual = errors.residual
    if log.only_dropouts and log.reward is not None:  # Their rewards were seen, so only what followed is in doubt.
        residual = centred(residual - _explained(log.reward, residual, cells(log)), cells(log))
    group = 2 * log.action + (gain.weight > 0)
    shifts = np.zeros(2)
    most_trimmed = 0.0
    for each in np.unique(group[gain.weight != 0]):
        rows = np.flatnonzero((group == each) & (gain.weight != 0))
        rows = rows[np.argsort(residual[rows])]
        total = gain.weight[rows].sum()
        share = gain.weight[rows] / total
        trimmed = min(float(share @ excess[rows]), 0.95)
        below = np.cumsum(share) - share
        without_highest = np.clip(1 - trimmed - below, 0, share)
        without_lowest = np.clip(below + share - trimmed, 0, share)
        kept = np.array([without_highest, without_lowest]) / (1 - trimmed)
        shifts += np.sort(total * (kept - share) @ residual[rows])
        most_trimmed = max(most_trimmed, trimmed)
    se = estimate.se / (1 - most_trimmed)
    return [replace(estimate, mean=estimate.mean + shift, se=se, spanned=()) for shift in shifts.tolist()]


def _explained(reward: Floats, residual: Floats, cell: Ints) -> Floats:
    """(N,) the part of the residuals that goes with the step's own reward, by least squares."""
    surprise = centred(reward, cell)
    return surprise * (surprise @ residual) / (surprise @ surprise or 1)
