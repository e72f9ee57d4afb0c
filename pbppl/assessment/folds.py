"""Dealing a log's steps into folds, so that each fold can judge what was learned from the others."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.data import Log
from pbppl.tabular.guarantees.checks import LEVEL, independence
from pbppl.tabular.problem import Layout, Problem
from pbppl.tabular.problem.rewards import resolve_rewards
from pbppl.tabular.problem.steps import Steps

FOLDS = 10
#: Counts are dealt evenly up to this many transitions, and at random above it.
_MOST_LISTED = 2_000_000
#: Forward folds leave this share of the log, its first, to learn from alone.
_HEAD_START = 1 / 3


@dataclass(frozen=True, eq=False)
class Folds:
    """N steps of a log, each in one fold. A record that stands for several transitions may be in several steps.

    Attributes:
        fold: (N,) from 0, or −1 for a step that chose the policy and so never judges it.
        by_episode: Whether episodes are many enough to be the independent parts. If not, steps are.
        forward: Whether the folds follow one another in time, so that each judges only what came before it.
    """

    log: Log
    steps: Steps
    fold: Ints
    by_episode: bool
    forward: bool = False

    @classmethod
    def of(cls, log: Log, layout: Layout, seed: int, first: int = 0) -> "Folds":
        """Deal the records from the `first` on."""
        rng = np.random.default_rng([seed, 3])
        steps = Steps.of(log, layout, may_be_empty=True)
        if log.episode is None:
            steps, fold = _deal_counts(steps, rng)
            return cls(log, steps, np.where(steps.record >= first, fold, -1), False)
        judging = steps.record >= first
        _, episode, lengths = np.unique(log.episode[steps.record[judging]], return_inverse=True, return_counts=True)
        by_episode = _many_episodes(lengths)
        fold = np.full(len(judging), -1)
        if by_episode:
            fold[judging] = rng.permutation(len(lengths))[episode] % FOLDS
        else:
            fold[judging] = _in_turn(steps.pair[judging], rng)
        return cls(log, steps, fold, by_episode)

    def in_time_order(self) -> "Folds":
        """The same steps in forward folds."""
        fold = np.floor(FOLDS * (self.steps.record / len(self.log) - _HEAD_START) / (1 - _HEAD_START))
        return replace(self, fold=np.maximum(fold, -1).astype(int), forward=True)

    @property
    def judges(self) -> Steps:
        """The steps of all the folds."""
        return self.steps.take(np.flatnonzero(self.fold >= 0))

    def without(self, fold: int) -> Steps:
        """The steps to learn from, if this fold is to judge the result."""
        return self.steps.take(np.flatnonzero(self.fold < fold if self.forward else self.fold != fold))

    def problem_without(self, fold: int, whole: Problem) -> Problem:
        """The problem that the other folds make, on the whole log's task."""
        layout = whole.layout
        steps = self.without(fold)
        visits = sum_by(steps.pair, steps.weight, layout.n_pairs)
        return replace(
            whole, counts=steps.counts(layout), visits=visits, rewards=resolve_rewards(layout, self.log, steps)
        )


def _many_episodes(lengths: Ints) -> bool:
    """Of more than one step. One long episode among short ones counts as few."""
    return bool(lengths.max(initial=0) > 1 and lengths.sum() ** 2 >= FOLDS * (lengths**2).sum())


def logger_changed(log: Log, split: str) -> bool:
    """Whether the logger chose differently in the log's two halves, as it would if it learned from the outcomes.

    Rows that are shuffled, or grouped by state or by action, have an order that says nothing of that.
    """
    if log.episode is None or split == "episodes" or _grouped(log.state) or _grouped(log.action):
        return False
    later = 1 * (np.arange(len(log)) >= len(log) // 2)
    counted = np.ones(len(log), dtype=bool)
    if _many_episodes(np.bincount(log.episode)):  # A person who keeps to one action counts once in each state.
        counted = ~pd.Index(log.episode.astype(np.int64) * len(log.states) + log.state).duplicated()
    p, _ = independence(log.state[counted], later[counted], log.action[counted])
    return p is not None and p < LEVEL


def _grouped(labels: Ints) -> bool:
    changes = np.count_nonzero(np.diff(labels))
    return bool(0 < changes < np.count_nonzero(np.bincount(labels)))


def _in_turn(pair: Ints, rng: np.random.Generator) -> Ints:
    """A fold for each step, such that every pair is spread over the folds as evenly as it can be."""
    fold = np.empty(len(pair), dtype=int)
    fold[np.lexsort((rng.random(len(pair)), pair))] = np.arange(len(pair)) % FOLDS
    return fold


def _deal_counts(steps: Steps, rng: np.random.Generator) -> tuple[Steps, Ints]:
    """Each record's share of each fold as a step of its own, and those steps' folds."""
    if steps.weight.sum() > _MOST_LISTED:
        dealt = rng.multinomial(steps.weight, np.full(FOLDS, 1 / FOLDS))
    else:
        record = np.repeat(np.arange(len(steps.weight)), steps.weight)
        cell = record * FOLDS + _in_turn(steps.pair[record], rng)
        dealt = np.bincount(cell, minlength=len(steps.weight) * FOLDS).reshape(-1, FOLDS)
    record, fold = np.nonzero(dealt)
    parts = replace(steps.take(record), weight=dealt[record, fold])
    if parts.reward is None or parts.spread is None:
        return parts, fold
    n = steps.weight[record]
    variance = parts.spread[:, 2] * n / np.maximum(n - 1, 1)
    spread = np.column_stack([parts.spread[:, :2], variance * (1 - 1 / parts.weight)])
    reward = parts.reward + _deviations(record, parts.weight, variance, rng)
    return replace(parts, reward=reward, spread=spread), fold


def _deviations(record: Ints, weight: Ints, variance: Floats, rng: np.random.Generator) -> Floats:
    """How far each part's mean reward is from its record's, drawn as if the rewards were Normal.

    A reduced log keeps only the record's mean. If every part had that, the other folds would share a fold's luck.
    """
    deviation = rng.standard_normal(len(record)) * np.sqrt(variance / weight)
    return deviation - (sum_by(record, weight * deviation, 0) / sum_by(record, weight, 0))[record]
