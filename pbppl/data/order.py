"""Putting rows in time order."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pbppl.arrays import Ints
from pbppl.data.column import Times
from pbppl.errors import LogError

#: A time from here on is a year or a date's serial number, and no count of steps.
_YEAR = 1900


class Order(NamedTuple):
    """The rows by episode and then by time, or `None` if they are so already; and whether episodes share a clock."""

    rows: Ints | None
    calendar: bool


def time_order(episode: Ints, names: NDArray[Any], times: Times, place: Callable[[int], str]) -> Order:
    """Episodes that each count from one origin keep their order if the rows are sorted. Otherwise their names
    order them, so that shuffling a file changes nothing. `episode` indexes `names`, in order of appearance."""
    time, changes = times.values, episode[1:] != episode[:-1]
    in_order = np.count_nonzero(changes) < len(names) and (changes | (time[1:] > time[:-1])).all()
    if in_order and not _share_a_clock(time[np.append(True, changes)], times.dated):
        return Order(None, False)
    if names.dtype == object:  # c2 comes before c10.
        texts = [str(name) for name in names]
        names = np.array(sorted(range(len(texts)), key=lambda i: (len(texts[i]), texts[i]))).argsort()
    rows = np.lexsort((time, names[episode]))
    time, changes = time[rows], np.diff(episode[rows]) != 0
    if len(repeats := np.flatnonzero(~changes & (np.diff(time) == 0))):
        earlier, later = place(rows[repeats[0]]), place(rows[repeats[0] + 1])
        raise LogError(
            f"{later} repeats the episode and time of {earlier.rpartition(', ')[2]} ({len(repeats):,} like it in all). "
            "Remove one of them, or name the column that tells episodes apart as `episode`. "
            "If the rows are in order as they stand, turn `time` off in `columns`."
        )
    return Order(rows, _share_a_clock(time[np.append(True, changes)], times.dated))


def _share_a_clock(first_times: NDArray[Any], dated: bool) -> bool:
    return bool(dated or first_times[0] >= _YEAR or (first_times != first_times[0]).any())
