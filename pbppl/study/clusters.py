"""The parts of a log that are independent of one another. Folds and standard errors go by them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.labels import plural
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.study.statistics import LEVEL, action_surprises, bunching, cells

#: With fewer episodes of many steps than this, runs of their steps stand in for them.
_FEWEST_EPISODES = 10
#: How many such runs the judged part of a log is cut into.
_RUNS = 60
#: Rows repeat if they differ this many times less often than independent ones would,
_RARER = 20
#: and chance would have made at least this many pairs of them differ.
_FEWEST_PAIRS = 10
#: Equal features are put down to one person only if this share of the rows repeat another's. Fewer are mere ties.
_LEAST_REPEATED = 0.2


class Clusters(NamedTuple):
    """Each record's independent part.

    Attributes:
        label: (N,) numbers from 0.
        kind: "records" if each stands alone; "episodes"; "clusters" if they were named or found, and are more than the
            steps of one episode; or "runs" of steps, where the episodes are too few.
    """

    label: Ints
    kind: str
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, log: Log, task: Task, first_judged: int = 0) -> "Clusters":
        """The largest of the named clusters, the episodes and the groups of repeated rows, joined where they meet."""
        records = np.arange(len(log.state))
        if log.episode is None:
            return cls(records, "records")
        episodes = log.n_episodes
        label = log.episode if log.cluster is None else _joined(log.episode, log.cluster)
        warnings: tuple[str, ...] = ()
        if (repeats := _repeats(log, task)) is not None:
            joined = _joined(label, repeats)
            if joined.max() + 1 < np.count_nonzero(np.bincount(label)):
                label = joined
                warnings = (
                    f"{plural(len(records) - repeats.max() - 1, 'row')} repeat an earlier one more closely than chance "
                    "explains, so each counts as one cluster with it. If a join copied them, remove the copies. If "
                    "they are one person's, name the column of `cluster`.",
                )
        count = np.count_nonzero(np.bincount(label))
        if count == len(records):
            return cls(records, "records")
        if count < episodes or (task.horizon == 1 and count > 1):
            return cls(label, "clusters", warnings)
        lengths = 1.0 * np.bincount(label[first_judged:])
        if lengths.sum() ** 2 >= _FEWEST_EPISODES * (lengths**2).sum():  # One long among short ones counts as few.
            return cls(label, "episodes")
        if count > 1 and (log.cluster is not None or _keep_to_actions(log)):
            return cls(label, "clusters")
        place = np.argsort(np.argsort(label, kind="stable"))
        return cls(place // max(int(lengths.sum()) // _RUNS, 1), "runs")

    @property
    def for_tests(self) -> Ints:
        """(N,) parts whose surprises are uncorrelated. Within one long run, those of single steps are."""
        return np.arange(len(self.label)) if self.kind == "runs" else self.label


def _joined(one: Ints, other: Ints) -> Ints:
    """(N,) the groups in which records that share either label are together."""
    size = int(one.max()) + 1
    nodes = size + int(other.max()) + 1
    links = coo_array((np.ones(len(one), dtype=bool), (one, size + other)), shape=(nodes, nodes))
    return pd.factorize(connected_components(links, directed=False)[1][one])[0]


def _keep_to_actions(log: Log) -> bool:
    """Whether the episodes differ in the actions that they take, as when each shop is given one arm."""
    assert log.episode is not None
    p = bunching([log.episode], action_surprises(log), np.arange(len(log.state)))
    if log.features is None:
        return p < LEVEL
    # An episode's features may explain its actions, so there only an episode that never changes action counts.
    return p < LEVEL and bool((pd.Series(log.action).groupby(log.episode).nunique() == 1).mean() > 0.5)


def _repeats(log: Log, task: Task) -> Ints | None:
    """(N,) groups of rows that are copies of one another, or that are plainly one person's."""
    seen = log.state if log.features is None else pd.util.hash_pandas_object(log.features, index=False).iloc[log.state]
    alike = pd.factorize(np.asarray(seen))[0]
    if log.adjust is not None:
        alike = _crossed(alike, pd.factorize(pd.util.hash_pandas_object(log.adjust, index=False))[0])
    decision = _crossed(alike, log.action)
    if log.features is not None and task.horizon == 1:
        # Rows with equal features that never differ in their action did not each get a decision of their own.
        expected = _pairs(alike) * (1 - _pairs(log.action) / max(_pairs(0 * log.action), 1))
        many = alike.max() + 1 < (1 - _LEAST_REPEATED) * len(alike)
        if many and expected >= _FEWEST_PAIRS and _RARER * (_pairs(alike) - _pairs(decision)) < expected:
            return alike
    if log.features is None:
        decision = _crossed(decision, log.next_state + 1)
    return None if log.reward is None else _copies(decision, log.reward, pd.factorize(cells(log))[0])


def _copies(decision: Ints, reward: Floats, cell: Ints) -> Ints | None:
    """(N,) groups of rows with one decision and one reward, if the rewards are too varied for that to be chance."""
    levels, level = np.unique(reward, return_inverse=True)
    # A reward that follows from the state and action recurs without being a copy, and so does one of few values.
    if len(levels) == len(reward) or len(levels) <= max(_RARER * (cell.max() + 1), len(reward) / 50):
        return None
    row = _crossed(decision, level)
    first = np.unique(row, return_index=True)[1]
    sizes = np.bincount(row)
    # A reward that many rows have, such as 0 or a list price, marks none of them as a copy.
    ordinary = (sizes > _RARER) | (np.bincount(level[first])[level[first]] > max(len(first) / 100, 2))
    sizes[ordinary] = 1
    if np.mean(sizes > 1) < _LEAST_REPEATED / 2:
        return None
    # Rounded rewards tie by chance, and are then one unit apart twice as often.
    order = np.lexsort((level[first], decision[first]))
    rewards = reward[first][order]
    adjacent = (np.diff(decision[first][order]) == 0) & (np.diff(rewards) < 1.5 * np.diff(levels).min())
    near_ties = sizes[order][:-1][adjacent] @ sizes[order][1:][adjacent]
    if sizes @ (sizes - 1) / 2 < _FEWEST_PAIRS + 2 * near_ties:
        return None
    return pd.factorize(np.where(ordinary[row], -1 - np.arange(len(row)), row))[0]


def _crossed(one: Ints, other: Ints) -> Ints:
    """(N,) a number for each combination of two labels."""
    return pd.factorize(one.astype(np.int64) * (int(other.max()) + 1) + other)[0]


def _pairs(label: Ints) -> float:
    """How many pairs of records share a label."""
    sizes = sum_by(label, np.ones(len(label)), 0)
    return float(sizes @ (sizes - 1)) / 2
