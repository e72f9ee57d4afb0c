"""Reducing a log to counts, whose size depends on the number of distinct transitions and not on its length."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pbppl.core import limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError
from pbppl.data.origin import Origin
from pbppl.data.records import Records

R = TypeVar("R", bound=Records)

#: Rewards may split the distinct transitions into this many more records. Past that, close rewards share one.
REWARD_RECORDS = 200_000
_IN_MEMORY = "To use them, read the rows into memory, as with pandas.read_parquet(folder)."
NO_PROPENSITIES = f"A log that is reduced to counts can't keep its propensities, so they are not used. {_IN_MEMORY}"


def reduce_logs(logs: Sequence[R]) -> R:
    """One log of counts from logs of any kind but `Log.from_counts`."""
    log = logs[0].concatenated([_as_counts(log) for log in logs])
    cell: Ints = log.state.astype(np.int64) * len(log.actions) + log.action
    cell = 2 * (cell * (len(log.states) + 1) + log.next_state + 1) + log.terminated
    order = np.argsort(cell) if log.spread is None else np.lexsort((log.spread[:, 0], cell))
    opens = np.diff(cell[order], prepend=-1) != 0
    limits.SPARSE_ENTRIES.check(int(opens.sum()), f"The counts of {log.origins[0].name} have", limits.COARSER)
    if log.spread is not None:
        opens = _split_by_reward(opens, log.spread[order, 0])
    starts = np.flatnonzero(opens)
    weight = log.weights[order]
    count = np.add.reduceat(weight, starts)
    reward = None
    spread = None
    if log.reward is not None and log.spread is not None:
        means = log.reward[order]
        lows, highs, variances = log.spread[order].T
        low = np.minimum.reduceat(lows, starts)
        high = np.maximum.reduceat(highs, starts)
        reward = np.clip(np.add.reduceat(weight * means, starts) / count, low, high)
        squares = weight * (variances + (means - reward[np.cumsum(opens) - 1]) ** 2)
        spread = np.column_stack([low, high, np.add.reduceat(squares, starts) / count])
    sources = {(origin.name, origin.identity, str(origin.kept)): origin for origin in log.origins}.values()
    origins = [Origin(origin.name, "record", range(0), origin.identity, origin.kept) for origin in sources]
    return replace(log.take(order[starts]), count=count, reward=reward, spread=spread, origins=tuple(origins))


def _as_counts(log: Records) -> Records:
    if log.reduced:
        return log
    if any(each is not None for each in (log.cluster, log.adjust, log.weight, log.flags)):
        roles = "`cluster` or `adjust`, nor `weight` or `eligible`"
        raise LogError(f"A log that is reduced to counts can't keep {roles}. {_IN_MEMORY}")
    if log.unseen is not None:
        bias = f"Steps with no reward are left out of the counts, which biases the log if they differ. {_IN_MEMORY}"
        log = replace(log, unseen=None, unseen_at=None, selection_bias=log.selection_bias or bias)
    log = replace(log, time=None, missed=None)
    spread = None if log.reward is None else np.column_stack([log.reward, log.reward, np.zeros(len(log.reward))])
    origins = tuple(replace(origin, identity=None) for origin in log.origins)
    if log.propensity is not None:
        log = replace(log, propensity=None, reading_warnings=(*log.reading_warnings, NO_PROPENSITIES))
    return replace(log, episode=None, count=log.weights, spread=spread, reduced=True, origins=origins)


def _split_by_reward(opens: Bools, reward: Floats) -> Bools:
    """Start a record at each new reward, or if that makes too many, on the finest grid of a power of 2 that doesn't."""

    def at(rounded: Floats) -> Bools:
        return opens | np.append(True, rounded[1:] != rounded[:-1])

    most = opens.sum() + REWARD_RECORDS
    if (exact := at(reward)).sum() <= most:
        return exact
    best = opens
    top = int(np.frexp(np.abs(reward).max())[1])
    fine = top - 53
    coarse = top + 1
    while coarse - fine > 1:
        power = (fine + coarse) // 2
        if (split := at(np.floor(np.ldexp(reward, -power)))).sum() <= most:
            best = split
            coarse = power
        else:
            fine = power
    return best
