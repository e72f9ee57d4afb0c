"""Which rows count as independent, and the test that finds bunching in time."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pbppl import Task, read_log
from pbppl.study.clusters import Clusters
from pbppl.study.statistics import bunching, periods

ONCE = Task(horizon=1)


def customers(n=600, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": rng.integers(18, 30, n), "spend": rng.exponential(size=n) * (rng.random(n) < 0.4)})
    return rows.assign(action=rng.integers(2, size=n), reward=rng.exponential(size=n) * (rng.random(n) < 0.3))


def clusters_of(rows, **columns):
    return Clusters.of(read_log(rows, columns=columns).decisions(), ONCE)


@pytest.mark.parametrize("columns", [{"features": ["age", "spend"]}, {"state": "age"}])
def test_ties_in_whole_numbers_and_at_0_are_ordinary(columns):
    assert {clusters_of(customers(seed=seed), **columns).kind for seed in range(5)} == {"records"}


@pytest.mark.parametrize("columns", [{"features": ["age", "height"]}, {"state": "age"}])
def test_each_copy_is_in_its_originals_cluster(columns):
    rng = np.random.default_rng(0)
    rows = customers().assign(height=rng.normal(size=600), reward=rng.normal(size=600), age=lambda rows: rows.age % 3)
    copied = rows.loc[rows.index.repeat(3)].sample(frac=1, random_state=0)
    found = clusters_of(copied, **columns)
    assert pd.factorize(found.label)[0].tolist() == pd.factorize(copied.index)[0].tolist()


def test_bunching_in_two_periods_is_pearsons_test():
    taken = 1.0 * (np.random.default_rng(0).random(2000) < np.repeat([0.47, 0.53], 1000))
    halves = periods(np.arange(2000.0))[:1]
    expected = stats.chi2_contingency(pd.crosstab(halves[0], taken), correction=False).statistic
    p = bunching(halves, [taken - taken.mean()], np.arange(2000))
    assert stats.chi2.isf(p, 2) == pytest.approx(expected, rel=0.01)


def test_bunching_sees_a_season_and_not_the_clusters_own_levels():
    rng = np.random.default_rng(0)
    time = np.arange(3000.0)
    cluster = np.arange(3000) // 30
    assert bunching(periods(time), [0.4 * np.sin(time / 20) + rng.normal(size=3000)], np.arange(3000)) < 1e-6
    levels = [rng.normal(size=100)[cluster] + rng.normal(size=3000) for _ in range(20)]
    assert min(bunching(periods(time), [each - each.mean()], cluster) for each in levels) > 1e-3
