"""Logs that are reduced to counts: a folder of Parquet files, and a Dask data frame."""

import os
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import pbppl
from pbppl import Bound, InputError, Task, certify, compare, priors, read_log, select
from pbppl.api.select import resolve as resolve_space
from pbppl.data import reduction
from pbppl.study.options import Options

TASK = Task(0.5, states=["c", "a", "b"], actions=["x", "y"], reward_range=(0, 3), start="a")
POLICY = dict.fromkeys("abc", "y")
KEYS = ["state", "action", "next_state", "terminated", "reward"]


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 6000
    state, action = rng.choice(list("abc"), n + 1), rng.integers(2, size=n)
    columns = {"state": state[:-1], "action": np.take(["x", "y"], action), "next_state": state[1:]}
    return pd.DataFrame(columns | {"reward": action + rng.integers(3, size=n), "terminated": rng.random(n) < 0.1})


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("parts")
    frame.assign(year=2020 + frame.index // 2000).to_parquet(path, partition_cols=["year"])
    (path / "_SUCCESS").touch()
    return path


def counts(log):
    return log.to_frame().groupby(KEYS).size().to_dict()


def test_a_folder_gives_the_counts_and_the_fit_of_its_rows(frame, folder, monkeypatch, tmp_path):
    monkeypatch.setattr("pbppl.data.sources.folder.PART", 500)
    monkeypatch.setenv("PBPPL_MAX_TRANSITIONS", "500")  # It never holds more than one part.
    log = read_log(folder)
    monkeypatch.delenv("PBPPL_MAX_TRANSITIONS")
    assert counts(log) == frame.groupby(KEYS).size().to_dict()
    assert len(log.state) == len(counts(log))

    ours, theirs = (select(each, TASK, draws=40) for each in (log, read_log(frame)))
    pd.testing.assert_frame_equal(ours.policy_table(), theirs.policy_table())
    assert ours.guarantee.lower == pytest.approx(theirs.guarantee.lower)
    assert ours.improvement.posterior.mean == pytest.approx(theirs.improvement.posterior.mean)
    assert "leaves the Bellman guarantee" in repr(log)
    assert "replay" in ours.warnings[0]
    ours.save(tmp_path / "fit.nc")
    assert str(pbppl.load(tmp_path / "fit.nc")) == str(ours)


def test_nothing_that_needs_the_order_or_fixed_totals_is_claimed(frame, folder):
    log = read_log(folder)
    ordered, reduced = certify(read_log(frame), TASK, POLICY), certify(log, TASK, POLICY)
    assert (ordered.method, reduced.method) == ("replay", "bellman")
    np.testing.assert_allclose(reduced.per_state, ordered.per_state)
    assert not any("fixed in advance" in line or "only terminal" in line for line in reduced.assumptions)
    assert "`states`" in certify(log, Task(0.5, reward_range=(0, 3)), POLICY).reason
    with pytest.raises(InputError, match="holdout needs the log's order"):
        select(log, TASK, holdout=0.5)
    fit = select(log, replace(TASK, start=None, reward=np.ones((3, 2))), bound="paper", draws=40)
    assert "uniform start" in fit.warnings[0]
    assert "only a score" in fit.warnings[1]


@pytest.mark.parametrize("most", [0, 300])
def test_merged_rewards_keep_the_estimate_and_only_loosen_the_bounds(frame, tmp_path, monkeypatch, most):
    monkeypatch.setattr(reduction, "REWARD_RECORDS", most)
    noisy = frame.assign(reward=frame.reward * np.random.default_rng(1).uniform(0.8, 1, len(frame)))
    for year, rows in noisy.groupby(noisy.index // 2000):
        rows.to_parquet(tmp_path / f"{year}.parquet")
    log = read_log(tmp_path)
    assert len(log.state) <= 36 + most
    ours, theirs = (select(each, TASK, draws=40) for each in (log, read_log(noisy)))
    assert ours.evaluate().interval == pytest.approx(theirs.evaluate().interval)
    assert 0 < theirs.guarantee.lower - ours.guarantee.lower < (0.3 if most else 3)
    spaces = (resolve_space(each, TASK, Options(seed=0)) for each in (log, read_log(noisy)))
    upper = [-space.bounds(None).fixed(np.array([1.0, 0] * 3), 0.05, sign=-1).per_state for space in spaces]
    assert (upper[0] > upper[1]).all()


def test_filters_joins_and_overlaps(frame, folder):
    early, late = read_log(folder, where={"year": [2020, 2021]}), read_log(folder, where={"year": 2022})
    assert (len(late), late.skipped) == (2000, {"filtered out": 4000})
    assert counts(early + late) == counts(early + read_log(frame[4000:])) == counts(read_log(frame))
    assert certify(late, TASK, select(early, TASK)).lower > 0
    for other in (late, read_log(frame)):
        with pytest.raises(InputError, match="overlaps"):
            select(read_log(folder), TASK, priors.from_log(other, 5))
    with pytest.raises(InputError, match="no row.*'year' is in"):
        read_log(folder, where={"year": 1999})


def test_rows_with_no_next_state_keep_their_order(frame, folder):
    options = {"columns": {"next_state": None}}
    assert read_log(folder, **options).digest() == read_log(frame, **options).digest()


def test_a_bad_value_is_placed_in_its_file(frame, tmp_path):
    frame[:5].to_parquet(tmp_path / "a.parquet")
    frame[:5].assign(reward=[1, 2, np.inf, 3, 4]).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b.parquet, row 2, column 'reward'"):
        read_log(tmp_path)


def test_counts_that_lack_some_rewards_are_biased(frame, tmp_path):
    frame[:5].assign(reward=[1, 2, None, 3, 4]).to_parquet(tmp_path / "a.parquet")
    log = read_log(tmp_path)
    assert (len(log), log.skipped) == (4, {"with no reward": 1})
    assert "Steps with no reward" in log.selection_bias


@pytest.mark.slow
def test_a_cluster_gives_the_same_results_though_workers_are_killed(frame, chain, tmp_path):
    import dask
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    home = os.getpid()

    def die_once(name):
        if os.getpid() != home and not (victim := tmp_path / name).exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def reading(part):
        if part.index[0] == 4500:
            die_once("reader")
        return part

    class Deadly(Bound):
        def empirical(self, q):
            die_once("fitter")
            return q.log_likelihood

        def penalty(self, q, delta):
            return q.kl

    rows, sampled = dd.from_pandas(frame, npartitions=12), chain.sample(10)
    options = {"threads_per_worker": 1, "dashboard_address": None, "local_directory": str(tmp_path)}
    # A fork server imports the libraries once for all workers.
    forking = dask.config.set(
        {"distributed.worker.multiprocessing-method": "spawn" if os.name == "nt" else "forkserver"}
    )
    comparing = partial(compare, sampled, chain.task, chain.priors, bound=Deadly(), draws=40)
    with forking, LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        workers = client.run(os.getpid).values()
        log = read_log(rows.map_partitions(reading, meta=rows._meta))
        with pytest.raises(InputError, match="partition 0, row 0, column 'reward'"):
            read_log(rows.partitions[0].assign(reward="much"))
        shared = comparing(executor=client.get_executor())
        folded = select(sampled, chain.task, chain.priors["good"], executor=client.get_executor(), draws=40)
    assert str(folded) == str(select(sampled, chain.task, chain.priors["good"], draws=40))
    assert int((tmp_path / "reader").read_text()) in workers
    assert counts(log) == frame.groupby(KEYS).size().to_dict()
    assert (tmp_path / "fitter").exists()
    alone = comparing()
    pd.testing.assert_frame_equal(shared.table, alone.table, check_exact=True)
    assert str(shared) == str(alone)
