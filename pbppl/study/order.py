"""Putting a log in order, and cutting it into an earlier part and a later one whose outcomes are independent of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from pbppl.core import checks
from pbppl.core.arrays import Ints, run_bounds, sum_by
from pbppl.core.errors import OptionError
from pbppl.data import Log
from pbppl.data.features import values_of

#: With fewer episodes than this, a split by time cuts between steps.
_FEW_EPISODES = 10
#: NumPy draws without replacement from fewer than this.
_MOST_SPLIT = 10**9
_INDEPENDENT = "The episodes are independent: how one was run did not depend on another's outcomes."


class Cut(NamedTuple):
    """Two parts of a log, how many times larger the later is meant to be, and what the cut takes for granted."""

    earlier: Log
    later: Log
    ratio: float
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Ordering:
    """A log in the order in which its outcomes count as having happened.

    Attributes:
        assumptions: What that order takes for granted.
        warnings: A warning, if the order given was not kept.
        cluster: (N,) groups of records that a cut must keep whole, if those are not the episodes.
    """

    log: Log
    shuffled: bool
    seed: int
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    cluster: Ints | None = None

    @classmethod
    def of(cls, log: Log, split: str, seed: int) -> "Ordering":
        """The order given for "time"; a seeded shuffle of whole episodes for "episodes" or a sorted log."""
        checks.choice(split, "split", ("time", "episodes"))
        if log.episode is None:
            return cls(log, False, seed, ())
        sorted_by = None if split == "episodes" else _sorted_by(log, log.episode)
        if split == "time" and sorted_by is None:
            return cls(log, False, seed, ("The log is in the order in which things happened.",))
        rank = np.random.default_rng([seed, 1]).permutation(log.episode.max(initial=0) + 1)
        warning = (
            f"The log's episodes are sorted by {sorted_by}, not by time, so they were shuffled, and are taken to be "
            "independent and not to drift. Name the column of `time`, or pass split='episodes' to confirm."
        )
        shuffled = log.take(np.argsort(rank[log.episode], kind="stable"))
        return cls(shuffled, True, seed, (_INDEPENDENT,), (warning,) if sorted_by else ())

    def by_cluster(self, cluster: Ints) -> "Ordering":
        """With whole clusters in the order in which they began.

        Each record keeps its time. In a log with no times, its place in the file becomes its time.
        """
        log = self.log
        if log.time is None and not self.shuffled:
            log = replace(log, time=np.arange(len(cluster), dtype=float))
        order = np.argsort(pd.factorize(cluster)[0], kind="stable")
        return replace(self, log=log.take(order), shuffled=True, cluster=cluster[order])

    def cut(self, share: float) -> Cut:
        """Hold out the last `share` of the episodes, or of the steps if those are few or overlap, or of each pair."""
        log = self.log
        ratio = share / (1 - share)
        if log.reduced:
            raise OptionError(
                "holdout needs the log's order, which was lost when it was reduced to counts. Fit the earlier rows "
                "with holdout=0, and `certify` the fit on the later ones; `where` can part them."
            )
        if log.episode is None:
            held = _held_counts(log, share, np.random.default_rng([self.seed, 1]))
            earlier, later = (replace(log, count=n).take(np.flatnonzero(n)) for n in (log.weights - held, held))
            cut = Cut(earlier, later, ratio)
            unit = "samples a pair"
        else:
            group, unit = (log.episode, "episodes") if self.cluster is None else (self.cluster, "clusters")
            opens = np.flatnonzero(np.diff(group, prepend=-1))
            records = np.arange(len(log))
            whole = len(opens) == len(np.unique(group)) and (self.shuffled or len(opens) >= _FEW_EPISODES)
            points = opens if whole else records
            unit = unit if whole else "transitions"
            point = np.append(points, len(log))[len(points) - round(share * len(points))]
            assumption = f"The number of {unit}, which sets the split, did not depend on their outcomes."
            cut = Cut(log.take(records[:point]), log.take(records[point:]), ratio, (assumption,))
        if not (len(cut.earlier) and len(cut.later)):
            raise OptionError(
                f"holdout={share:g} leaves nothing to {'hold out' if len(cut.earlier) else 'fit'}: the log has "
                f"too few {unit}. Choose a share nearer to a half, or 0."
            )
        return cut


def _held_counts(log: Log, share: float, rng: np.random.Generator) -> Ints:
    """A fixed share of each pair's transitions, chosen at random."""
    pair = np.unique(log.state * len(log.actions) + log.action, return_inverse=True)[1]
    order = np.argsort(pair, kind="stable")
    held = np.zeros(len(pair), dtype=np.int64)
    for records in np.split(order, run_bounds(pair, 0)[1:-1]):
        counts = log.weights[records]
        if counts.sum() >= _MOST_SPLIT:
            raise OptionError(
                f"holdout can split fewer than {_MOST_SPLIT:,} transitions a pair, and one has {counts.sum():,}. "
                "So many need none: leave out `holdout` and `safe`."
            )
        held[records] = rng.multivariate_hypergeometric(counts, int(share * counts.sum() + 1e-9))
    return held


def _sorted_by(log: Log, episode: Ints) -> str | None:
    """What the episodes are sorted by, if chance would put them so less than once in a million logs."""
    if not len(episode):
        return None
    return next((name for name, key in _keys(log, episode) if _is_sorted(np.nan_to_num(1.0 * key, nan=1e300))), None)


def _keys(log: Log, episode: Ints) -> Iterator[tuple[str, Any]]:
    """What an export may be sorted by, each with a value for every episode."""
    _, first, episode = np.unique(episode, return_index=True, return_inverse=True)
    last = np.zeros(len(first), dtype=int)
    last[episode] = np.arange(len(episode))
    yield "length", np.bincount(episode)
    if log.reward is not None:
        yield "return", sum_by(episode, log.reward, 0).round(9)
    yield "how they ended", log.terminated[last]
    if log.features is None:
        yield "their last state", log.next_state[last]
    if log.time is not None and np.ptp(log.time[first]) > 0:
        return  # What was known beforehand may well rise with time, and the order is then the true one.
    yield "action", log.action[first]
    if log.features is None:
        yield "state", log.state[first]
    for frame, rows in ((log.features, log.state[first]), (log.adjust, first)):
        for name, column in () if frame is None else frame.items():
            yield repr(name), values_of(column)[rows]


def _is_sorted(key: Any) -> bool:
    """Whether equal values stand together, or the values rise or fall, beyond what chance explains."""
    steps = np.diff(key)
    monotone = (steps >= 0).all() or (steps <= 0).all()
    changes = np.count_nonzero(steps)
    if not (monotone or changes < 0.9 * len(key)):
        return False
    ties = np.unique(key, return_counts=True)[1]
    surprise = gammaln(len(key) + 1) - gammaln(ties + 1).sum()
    if not monotone:  # With few repeats, any order has each value in one run.
        surprise -= gammaln(len(ties) + 1)
    return bool(changes == len(ties) - 1 and surprise > np.log(1e7))
