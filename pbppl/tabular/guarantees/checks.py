"""Tests of the log itself, for the assumptions of the guarantees that a log can contradict."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaincc

from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.data import Log
from pbppl.tabular.problem import Layout
from pbppl.tabular.problem.steps import Steps

#: A check fails below this p-value.
LEVEL = 1e-3
#: In a pair's table, categories with fewer steps than this are pooled, since they make the statistic skewed.
_RARE = 8


@dataclass(frozen=True)
class Check:
    """An approximate test. `p_value` is `None` if the log has too few repeats for it."""

    name: str
    p_value: float | None
    warning: str | None = None


def check_log(log: Log, layout: Layout) -> tuple[Check, ...]:
    """Drift between the halves, and dependence on the previous state or the step. Counts have no order to test."""
    if log.episode is None:
        return ()
    every = Steps.of(log, layout)
    steps = every.take(np.flatnonzero(every.ended | (every.slot >= 0)))
    outcome = 2 * (steps.slot.astype(np.int64) + 1) + steps.ended
    if steps.reward is not None:
        outcome = 2 * outcome + _above_mean(steps.pair, steps.reward)
    order = np.argsort(log.episode, kind="stable")
    before = order[:-1]
    after = order[1:]
    follows = (log.episode[before] == log.episode[after]) & (log.next_state[before] == log.state[after])
    previous = np.full(len(order), -1)
    previous[after[follows]] = log.state[before[follows]]
    known = previous[steps.record] >= 0

    def check(name: str, test: tuple[float | None, int], finding: str, mend: str) -> Check:
        p, pair = test
        if p is None or p >= LEVEL:
            return Check(name, p)
        shown = f"p = {p:.0e}" if p > 1e-12 else "p < 1e-12"
        return Check(
            name, p, f"{finding} ({shown}, most at {layout.name(pair)}), which the guarantees assume away. {mend}"
        )

    found = (
        check(
            "No drift between the log's halves",
            independence(steps.pair, 1 * (steps.record >= len(order) // 2), outcome),
            "Outcomes differ between the log's two halves",
            "Fit the recent part only, or add what changed to the state.",
        ),
        check(
            "No dependence on the previous state",
            independence(steps.pair[known], previous[steps.record][known], outcome[known]),
            "Outcomes depend on the previous state too",
            "Add the missing history or trait to the state.",
        ),
    )
    if layout.horizon is None:
        return found
    step = log.step
    tests = [independence(steps.pair, step[steps.record], outcome)]
    if every.reward is not None:  # The last step's reward is known even where its outcome is not.
        tests.append(independence(every.pair, step[every.record], 1 * _above_mean(every.pair, every.reward)))
    p, pair = min(tests, key=lambda test: 1 if test[0] is None else test[0])
    test = p and min(p * len(tests), 1), pair
    return *found, check("No dependence on the step", test, "Outcomes depend on the step too", "Add it to the state.")


def _above_mean(pair: Ints, reward: Floats) -> Bools:
    mean = sum_by(pair, reward, 0)[pair] / np.bincount(pair)[pair]
    return reward > mean + 1e-9 * np.abs(mean)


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
