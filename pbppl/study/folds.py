"""Dealing a log's records into folds, so that each fold can judge what was learned from the others."""

from dataclasses import dataclass, replace

import numpy as np

from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.data import Log
from pbppl.study.clusters import Clusters
from pbppl.study.statistics import cells
from pbppl.study.study import Study

#: Counts are dealt evenly up to this many transitions, and at random above it.
_MOST_LISTED = 2_000_000
#: Forward folds leave this share of the log, its first, to learn from alone.
_HEAD_START = 1 / 3


@dataclass(frozen=True, eq=False)
class Folds:
    """A log whose N records are each in one fold. A count of several transitions is split into a record for each fold.

    Attributes:
        fold: (N,) from 0 to `count` − 1, or −1 for a record that chose the policy and so never judges it.
        forward: Whether the folds follow one another in time, so that each judges only what came before it.
    """

    log: Log
    fold: Ints
    count: int
    clusters: Clusters
    forward: bool = False

    @classmethod
    def of(cls, study: Study, count: int) -> "Folds":
        """Whole clusters are dealt at random, and records that stand alone so that every fold gets a like share."""
        rng = np.random.default_rng([study.seed, 3])
        log = study.log
        first = study.first_judged
        cell = cells(log)
        if log.episode is None:
            record, fold, log = _deal_counts(log, cell, count, rng)
            return cls(log, np.where(record >= first, fold, -1), count, Clusters(np.arange(len(fold)), "records"))
        fold = np.full(len(cell), -1)
        if study.clusters.kind == "records":
            fold[first:] = _in_turn(cell[first:], count, rng)
        else:
            labels, cluster = np.unique(study.clusters.label[first:], return_inverse=True)
            fold[first:] = rng.permutation(len(labels))[cluster] % count
        return cls(log, fold, count, study.clusters)

    def in_time_order(self) -> "Folds":
        """The same records in forward folds."""
        place = np.arange(len(self.fold)) / len(self.fold)
        fold = np.floor(self.count * (place - _HEAD_START) / (1 - _HEAD_START))
        return replace(self, fold=np.maximum(fold, -1).astype(int), forward=True)

    @property
    def judging(self) -> Bools:
        """(N,) the records that are in some fold."""
        return self.fold >= 0

    def without(self, fold: int) -> Bools:
        """(N,) the records to learn from, if this fold is to judge the result."""
        return self.fold < fold if self.forward else self.fold != fold


def _in_turn(cell: Ints, count: int, rng: np.random.Generator) -> Ints:
    """A fold for each record, such that every cell is spread over the folds as evenly as it can be."""
    fold = np.empty(len(cell), dtype=int)
    fold[np.lexsort((rng.random(len(cell)), cell))] = np.arange(len(cell)) % count
    return fold


def _deal_counts(log: Log, cell: Ints, count: int, rng: np.random.Generator) -> tuple[Ints, Ints, Log]:
    """Each record's share of each fold as a record of its own: which record it is from, its fold, and their log."""
    weights = log.weights
    if weights.sum() > _MOST_LISTED:
        dealt = rng.multinomial(weights, np.full(count, 1 / count))
    else:
        record = np.repeat(np.arange(len(weights)), weights)
        place = record * count + _in_turn(cell[record], count, rng)
        dealt = np.bincount(place, minlength=len(weights) * count).reshape(-1, count)
    record, fold = np.nonzero(dealt)
    parts = replace(log.take(record), count=dealt[record, fold])
    if parts.reward is None or parts.spread is None:
        return record, fold, parts
    n = weights[record]
    variance = parts.spread[:, 2] * n / np.maximum(n - 1, 1)
    spread = np.column_stack([parts.spread[:, :2], variance * (1 - 1 / parts.weights)])
    reward = parts.reward + _deviations(record, parts.weights, variance, rng)
    return record, fold, replace(parts, reward=reward, spread=spread)


def _deviations(record: Ints, weight: Ints, variance: Floats, rng: np.random.Generator) -> Floats:
    """How far each part's mean reward is from its record's, drawn as if the rewards were Normal.

    A reduced log keeps only the record's mean. If every part had that, the other folds would share a fold's luck.
    """
    deviation = rng.standard_normal(len(record)) * np.sqrt(variance / weight)
    return deviation - (sum_by(record, weight * deviation, 0) / sum_by(record, weight, 0))[record]
