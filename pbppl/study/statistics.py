"""Approximate tests that two things in a log are unrelated."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammaincc

from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.data import Log

#: A check of the log fails below this p-value.
LEVEL = 1e-3
#: In a table of counts, categories with fewer steps than this are pooled, since they make the statistic skewed.
_RARE = 8
#: Time is cut into this many periods, so that a trend shows at one scale and a season at another.
_PERIODS = (2, 8, 32, 128, 512, 2048)
_TINY = 1e-12


def strata(log: Log) -> Ints:
    """(N,) groups of records that are alike without any model: the states, or for features those of equal flags."""
    if log.features is None:
        return log.state
    return np.zeros(len(log.state), dtype=int) if log.flags is None else pattern_of(log.flags)


def pattern_of(flags: Bools) -> Ints:
    """(N,) a number from 0 for each combination of (N, F) flags."""
    return pd.DataFrame(flags).groupby(list(range(flags.shape[1]))).ngroup().to_numpy()


def centred(values: Floats, group: Ints) -> Floats:
    """(N,) values less the mean of their group."""
    return values - (sum_by(group, values, 0) / np.maximum(np.bincount(group), 1))[group]


def previous(values: Ints, log: Log) -> Ints:
    """(N,) the value at the step that led to each, or −1."""
    assert log.episode is not None
    order = np.argsort(log.episode, kind="stable")
    before = order[:-1]
    after = order[1:]
    step = log.step
    follows = (log.episode[before] == log.episode[after]) & (step[after] == step[before] + 1)
    if log.features is None:
        follows &= log.next_state[before] == log.state[after]
    found = np.full(len(order), -1)
    found[after[follows]] = values[before[follows]]
    return found


def cells(log: Log) -> Ints:
    """(N,) a number for each stratum and action."""
    return strata(log).astype(np.int64) * len(log.actions) + log.action


def action_surprises(log: Log, chances: Floats | None = None) -> Iterator[Floats]:
    """For each action, (N,) whether it was taken less its chance: of the (N, A) given, or else its stratum's share."""
    group = strata(log)
    for action in range(len(log.actions) - (len(log.actions) == 2)):  # Of two actions, one tells all.
        taken = 1.0 * (log.action == action)
        yield centred(taken, group) if chances is None else taken - chances[:, action]


def periods(time: Floats) -> list[Ints]:
    """Each record's period, at several scales. Periods hold equally many records, and equal times share one."""
    if (np.diff(time) >= 0).all():  # Most logs are in order, and to sort is slow.
        moment = np.cumsum(np.diff(time, prepend=time[:1]) > 0)
    else:
        moment = pd.factorize(time, sort=True)[0]
    counts = np.bincount(moment)
    share = ((np.cumsum(counts) - counts / 2) / len(time))[moment]
    sizes = [size for size in _PERIODS if size <= len(time) / 5 and size < 4 * len(counts)]
    return [(share * size).astype(int) for size in sizes if len(counts) > 1]


def bunching(groupings: Sequence[Ints], surprises: Iterable[Floats], cluster: Ints) -> float:
    """The p-value that surprises with a mean of 0 add up within groups no more than chance would have them do.

    Each of the (N,) `surprises` is tried with each of the (N,) `groupings`, and the p-value pays for their number.
    Each group must lie within one of the grouping before. Records of one `cluster` may be correlated.
    """
    if not groupings:
        return 1.0
    # A piece is what one cluster has in one of the finest groups. Coarser groups are added up from those.
    finest = groupings[-1]
    alone = cluster.max() + 1 == len(cluster)
    piece = finest if alone else pd.factorize(cluster.astype(np.int64) * (finest.max() + 1) + finest)[0]
    example = np.zeros(piece.max() + 1, dtype=int)
    example[piece] = np.arange(len(piece))
    owners = [group[example] for group in groupings]
    joined = [pd.factorize(cluster[example].astype(np.int64) * (each.max() + 1) + each) for each in owners]
    statistics = np.zeros((len(groupings), 2))
    for surprise in surprises:
        totals = sum_by(piece, surprise, 0)
        if alone:
            squares = sum_by(piece, surprise * surprise, 0)
            counts = sum_by(piece, np.abs(surprise) > _TINY, 0)
        for statistic, owner, (part, keys) in zip(statistics, owners, joined, strict=True):
            if alone:
                statistic += _chi_square(owner, totals, squares, counts)
            else:
                parts = sum_by(part, totals, 0)
                statistic += _chi_square(keys % (owner.max() + 1), parts, parts**2, 1.0 * (np.abs(parts) > _TINY))
    p_values = [chdtrc(count, statistic) for statistic, count in statistics if count]
    return float(min(min(p_values, default=1.0) * max(len(p_values), 1), 1.0))


def _chi_square(group: Ints, totals: Floats, squares: Floats, counts: Floats) -> tuple[float, int]:
    """The sum of each group's squared total over its variance, and how many groups that is."""
    sizes = sum_by(group, counts, 0)
    # Where a rare event never happened, a group's own variance is too small.
    variance = np.maximum(sum_by(group, squares, 0), sizes * squares.sum() / max(sizes.sum(), 1))
    tested = sizes > 1
    return float((sum_by(group, totals, 0)[tested] ** 2 / variance[tested]).sum()), int(tested.sum())


def _categories(table: Ints, value: Ints, rare: int) -> tuple[Ints, Floats]:
    """Each step's category within its table, and that category's size."""
    if not len(table):
        return table, np.zeros(0)
    span = int(value.max()) + 2
    which, keys = pd.factorize(table.astype(np.int64) * span + value)  # Hashing is far quicker than a sort.
    size = np.bincount(which)
    pooled = np.unique(np.where(size < rare, keys - keys % span + span - 1, keys), return_inverse=True)[1]
    return pooled[which], sum_by(pooled, size, 0)[pooled[which]]


def pearson(table: Ints, x: Ints, y: Ints, rare: int = _RARE) -> tuple[Floats, Floats, Floats]:
    """Each table's χ² for x against y, with its exact mean and variance given the margins (Haldane and Dawson)."""
    (pair, P) = _categories(table, x, rare)
    (column, C) = _categories(table, y, rare)
    cell = _categories(pair, column, 0)[1]
    N = 1.0 * np.bincount(table)
    r = sum_by(table, 1 / P, 0)
    c = sum_by(table, 1 / C, 0)
    statistic = N * (sum_by(table, cell / (P * C), 0) - 1)
    usable = np.where((N >= 4) & (r > 1.5) & (c > 1.5), 1.0, 0.0)
    N = np.maximum(N, 4)
    nu = (r - 1) * (N - r) / (N - 1)
    mu = (c - 1) * (N - c) / (N - 1)
    sigma = (N * sum_by(table, P**-2, 0) - r**2) / (N - 2)
    tau = (N * sum_by(table, C**-2, 0) - c**2) / (N - 2)
    variance = 2 * N / (N - 3) * (nu - sigma) * (mu - tau) + N**2 / (N - 1) * sigma * tau
    return usable * statistic, usable * (r - 1) * (c - 1) * N / (N - 1), usable * variance


def independence(table: Ints, x: Ints, y: Ints) -> tuple[float | None, int]:
    """The p-value of the tables' total χ², from a gamma of its mean and variance; and the table most at odds."""
    large = np.bincount(table)[table] >= _RARE * 3 / 2  # A smaller table can't hold two categories.
    table, x, y = table[large], x[large], y[large]
    keep = np.ones(len(table), dtype=bool)
    for values in (x, y):  # Even the pooled category may be too rare to test.
        keep &= _categories(table, values, _RARE)[1] >= _RARE / 2
    if not keep.any():
        return None, 0
    statistic, mean, variance = pearson(table[keep], x[keep], y[keep])
    if variance.sum() < 1e-9:
        return None, 0
    scale = variance.sum() / mean.sum()
    worst = int(((statistic - mean) / np.sqrt(np.maximum(variance, 1e-9))).argmax())
    return float(gammaincc(mean.sum() / scale, max(statistic.sum(), 0) / scale)), worst
