"""Which rows of a panel can be used without favouring an outcome.

A step that ended is complete in its own row, while one that went on needs the next row too. So wherever an episode's
record breaks off, endings would be kept and other outcomes lost. The mend is to leave out every row at such a place,
however it turned out. That takes a rule which finds the places from what was known beforehand, such as the time.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from pbppl.core.arrays import Bools, Floats, Ints

#: An interval is a gap from this many times the shortest. Months of 28 and of 31 days are both one step.
_GAP = 1.5
#: Times that differ by less than this share of a step count as the same.
_JITTER = 0.02
#: What chance would do less often than this is not put down to chance.
_CHANCE = 1e-6
#: Drop-out is allowed for if it goes by the action at this p-value. Otherwise it costs every action alike.
_UNEVEN_LOSS = 0.01


@dataclass(frozen=True, eq=False)
class Timeline:
    """N rows, by episode and then by time.

    Attributes:
        order: Each one's place among the rows as they were read.
        final: Whether it is its episode's last.
        followed: Whether its episode has a row one step later.
        step: How long one step lasts. It is infinite if no episode has two rows.
        calendar: Whether the episodes share a calendar, and do not each count from one origin.
        even: Whether most rows come one step after the last. If not, each row is the next step whenever it comes.
    """

    order: Ints
    time: Floats
    final: Bools
    followed: Bools
    step: float
    calendar: bool
    even: bool

    @classmethod
    def of(cls, order: Ints, time: Floats, episode: Ints, resumed: Bools, *, timed: bool, calendar: bool) -> "Timeline":
        """From rows in that order. The next row of a `resumed` one was removed by a filter."""
        goes_on = np.append(np.diff(episode) == 0, False)
        interval = np.append(np.diff(time), np.inf)
        step = interval[goes_on].min(initial=np.inf) if timed else 1.0
        followed = goes_on & (interval < _GAP * step)
        even = bool(2 * followed.sum() >= (goes_on & ~resumed).sum())
        return cls(order, time, ~goes_on, followed if even else goes_on & ~resumed, step, calendar, even)

    @cached_property
    def last_period(self) -> Bools:
        """Whether its next row might have fallen after the log's last time."""
        remaining = self.time.max() - self.time
        if not self.followed.any():
            return remaining == 0
        recent = remaining < (1 - _JITTER) * self.step
        if self.even and remaining[recent].max() < _JITTER * self.step:
            return recent
        # The episodes are not in step, as when each customer is billed on a day of their own.
        return remaining < np.diff(self.time)[self.followed[:-1]].max()


def ages(paired: Bools) -> Ints:
    """How many steps led up to each row without a break."""
    rows = np.arange(len(paired))
    return rows - np.maximum.accumulate(np.where(np.roll(paired, 1), 0, rows))


def common_breaks(timeline: Timeline, paired: Bools, censored: Bools) -> Bools:
    """The rows of the last period, and of any other time after which no episode has its next row.

    `censored` rows went on to a state that is not known. A time with none of those lost nothing, and is no break.
    """
    period = np.unique(timeline.time, return_inverse=True)[1]
    silent = (np.bincount(period, paired) == 0) & (np.bincount(period, censored) > 1)
    return silent[period] | (timeline.last_period & censored[timeline.last_period].any())


def end_together(rows: Bools, terminated: Bools, pair: Ints) -> bool:
    """Whether these rows all end, which their pairs' rates of ending can't explain. A fixed term is no such case."""
    if not (terminated[rows].all() and terminated[~rows].any()):
        return False
    pair = np.unique(pair, return_inverse=True)[1]
    rate = np.bincount(pair, terminated) / np.bincount(pair)
    return bool(np.log(rate[pair[rows]]).sum() < np.log(_CHANCE))


def goes_by_action(lost: Bools, action: Ints) -> bool:
    """Whether records break off more often after some actions than after others, by Pearson's test."""
    if lost.all() or not lost.any():
        return False
    taken = np.bincount(action)
    expected = taken[taken > 0] * lost.mean()
    statistic = ((np.bincount(action, lost)[taken > 0] - expected) ** 2 / (expected + 1)).sum() / (1 - lost.mean())
    return bool(chdtrc(max(len(expected) - 1, 1), statistic) < _UNEVEN_LOSS)
