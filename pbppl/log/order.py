"""Putting rows in time order, and pairing each with the row that follows it."""

import numpy as np
import pandas as pd

from pbppl.arrays import Bools, Floats, Ints
from pbppl.errors import LogError
from pbppl.log.origin import Origin


def time_order(episode: Ints, time: Floats, origin: Origin) -> Ints:
    """The rows sorted by episode, in order of first appearance, and then by time."""
    episode = pd.factorize(episode)[0]
    order = np.lexsort((time, episode))
    repeats = np.flatnonzero((np.diff(episode[order]) == 0) & (np.diff(time[order]) == 0))
    if len(repeats):
        earlier, later = order[repeats[0]], order[repeats[0] + 1]
        raise LogError(
            f"{origin.place(later)} repeats the episode and time of {origin.unit} {origin.numbers[earlier]}. "
            "Remove one of them, or name the column that tells episodes apart as `episode`."
        )
    return order


def has_next_row(episode: Ints, time: Floats, step: float | None) -> tuple[Bools, Bools]:
    """For rows in `time_order`: whether the next row is the next step, and whether a row is its episode's last.

    One step lasts `step`, or else the shortest interval within any episode. A longer one is a gap.
    """
    same = np.diff(episode) == 0
    interval = np.diff(time)
    shortest = step or interval[same].min(initial=np.inf)
    return np.append(same & (interval < 1.5 * shortest), False), np.append(~same, True)
