"""Cutting a log into an earlier and a later part, whose outcomes are independent of the earlier."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints, run_bounds, sum_by
from pbppl.core.errors import OptionError
from pbppl.data.log import Log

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
    """

    log: Log
    shuffled: bool
    seed: int
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, log: Log, split: str, seed: int) -> "Ordering":
        """The order given for "time"; a seeded shuffle of whole episodes for "episodes" or a sorted log."""
        checks.choice(split, "split", ("time", "episodes"))
        if log.episode is None:
            return cls(log, False, seed, ())
        sorted_by = None if split == "episodes" else _sorted_by(log, log.episode)
        if split == "time" and sorted_by is None:
            return cls(log, False, seed, ("The log is in the order in which things happened.",))
        rank = np.random.default_rng([seed, 1]).permutation(log.n_episodes)
        warning = (
            f"The log's episodes are sorted by {sorted_by}, not by time, so guarantees shuffle them and assume that "
            "they are independent. Give the log in time order, or pass split='episodes' to confirm."
        )
        shuffled = log.take(np.argsort(rank[log.episode], kind="stable"))
        return cls(shuffled, True, seed, (_INDEPENDENT,), (warning,) if sorted_by else ())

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
            opens = np.flatnonzero(np.diff(log.episode, prepend=-1))
            records = np.arange(len(log))
            whole = len(opens) == log.n_episodes and (self.shuffled or len(opens) >= _FEW_EPISODES)
            points = opens if whole else records
            unit = "episodes" if whole else "transitions"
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
    keys: dict[str, Floats] = {"length": 1.0 * np.bincount(episode)}
    if log.reward is not None:
        keys["return"] = sum_by(episode, log.reward, 0).round(9)
    last = len(episode) - 1 - np.unique(episode[::-1], return_index=True)[1]
    keys["how they ended"] = 1.0 * log.terminated[last]
    if log.features is None:
        keys["their last state"] = 1.0 * log.next_state[last]
    for name, key in keys.items():
        ties = np.unique(key, return_counts=True)[1]
        surprise = gammaln(len(key) + 1) - gammaln(ties + 1).sum()
        if surprise > np.log(1e7) and np.count_nonzero(np.diff(key)) == len(ties) - 1:
            # With few repeats any order has each value in one run, so then it must also be monotone.
            grouped = surprise - gammaln(len(ties) + 1) > np.log(1e7)
            if grouped or (np.diff(key) >= 0).all() or (np.diff(key) <= 0).all():
                return name
    return None
