"""Logs that go by blocks, and files that `act` takes a part at a time."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pbppl
from pbppl.assessment.estimates import StudentT
from pbppl.cli import main
from pbppl.data import long_log
from pbppl.data.sources import delimited, folder, frames

TASK = pbppl.Task(horizon=1)
COLUMNS = {"features": ["x", "z", "kind"]}
#: To mail where x > 0 gains E[max(x, 0)] over mailing half at random.
BEST_GAIN = (2 * np.pi) ** -0.5


def mailing(n=6000, effect=1.0, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "kind": rng.choice(["a", "b"], n)})
    mailed = rng.random(n) < 0.5
    reward = rows.z + effect * mailed * rows.x + rng.normal(size=n)
    return rows.assign(action=np.where(mailed, "mail", "none"), reward=reward, shop=rng.integers(600, size=n))


def as_folder(rows, path):
    path.mkdir(exist_ok=True)
    for number, part in enumerate(np.array_split(np.arange(len(rows)), 4)):
        rows.iloc[part].to_parquet(path / f"{number}.parquet", index=False)
    return path


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(long_log, "BLOCK_ROWS", 1500)


def test_a_long_log_gives_the_true_gain_and_saves_without_rows(tmp_path):
    rows = mailing().sort_values(["action", "reward"])
    log = pbppl.read_log(as_folder(rows, tmp_path / "log"), columns=COLUMNS)
    fit = pbppl.select(log, TASK, split="episodes")
    assert len(log) == fit.transitions == len(rows) > 3 * len(log.state)
    for gain in (fit.improvement, fit.targeting):
        assert gain.interval[0] < BEST_GAIN < gain.interval[1] < gain.interval[0] + 0.16
    fit.save(tmp_path / "fit.nc")
    pbppl.load(tmp_path / "fit.nc").save(tmp_path / "again.nc")
    loaded = pbppl.load(tmp_path / "again.nc")
    assert len(loaded._assessment.space.study.log) == 2
    assert (str(loaded), loaded.summary()) == (str(fit), fit.summary())
    assert loaded.improvement.interval == fit.improvement.interval
    pd.testing.assert_frame_equal(loaded.act(rows, details=True), fit.act(rows, details=True))
    with pytest.raises(pbppl.InputError, match="saved without its rows"):
        loaded.report(tmp_path / "report.html")
    for policy in (fit, loaded):
        with pytest.raises(pbppl.InputError, match="overlaps this one"):
            pbppl.certify(log, TASK, policy, split="episodes")


def test_a_sorted_placebo_is_not_better(tmp_path):
    log = pbppl.read_log(as_folder(mailing(effect=0).sort_values("reward"), tmp_path), columns=COLUMNS)
    assert pbppl.select(log, TASK).improvement.verdict == "not shown"


def test_certify_takes_every_block(tmp_path):
    rows = mailing()
    arguments = TASK, lambda frame: np.where(frame.x > 0, "mail", "none"), "logged"
    whole = pbppl.certify(pbppl.read_log(rows, columns=COLUMNS), *arguments).improvement
    blocks = pbppl.certify(pbppl.read_log(as_folder(rows, tmp_path), columns=COLUMNS), *arguments).improvement
    assert blocks.interval == pytest.approx(whole.interval, abs=0.01)


@pytest.mark.slow
def test_blocks_honour_a_budget_flags_a_cost_and_a_prior(tmp_path):
    rows = mailing()
    rows["consent"] = (rows.action == "mail") | (rows.z > 0)

    def hunch(frame):
        return pd.DataFrame({"mail": frame.x + frame.z, "none": frame.z})

    log = pbppl.read_log(as_folder(rows, tmp_path / "log"), columns=COLUMNS | {"eligible": {"mail": "consent"}})
    task = pbppl.Task(horizon=1, cost={"mail": 0.1})
    fit = pbppl.select(log, task, pbppl.priors.values(hunch), budget=pbppl.Budget(0.2, {"mail": 1}))
    fit.report(tmp_path / "report.html")
    fit.save(tmp_path / "fit.nc")
    loaded = pbppl.load(tmp_path / "fit.nc", prior=hunch)
    mailed = loaded.act(rows, seed=0) == "mail"
    assert mailed.equals(fit.act(rows, seed=0) == "mail")
    assert mailed.mean() == pytest.approx(0.2, abs=0.02)
    assert rows.consent[mailed].all()
    pd.testing.assert_frame_equal(loaded.budget_curve(), fit.budget_curve())


def test_no_cluster_is_split_and_each_row_is_in_one_block(tmp_path):
    rows = mailing()
    log = pbppl.read_log(as_folder(rows, tmp_path), columns=COLUMNS | {"cluster": "shop"})
    blocks = log.map_blocks(lambda block: block.origins[0].numbers)
    assert sorted(np.concatenate(blocks)) == list(range(len(rows)))
    assert sum(rows.shop[block].nunique() for block in blocks) == rows.shop.nunique()
    few = pbppl.read_log(tmp_path, columns={"features": ["x"], "cluster": "kind"})
    assert len(few.state) > len(rows) - 3


def test_a_filter_counts_and_a_fault_names_its_row(tmp_path):
    rows = mailing(9000)
    kept = pbppl.read_log(as_folder(rows, tmp_path), columns=COLUMNS, where={"kind": "a"})
    assert len(kept) == len(kept.to_frame()) == (rows.kind == "a").sum()
    rows.loc[7001, "x"] = np.inf
    with pytest.raises(pbppl.InputError, match="row 7001"):
        pbppl.select(pbppl.read_log(as_folder(rows, tmp_path), columns=COLUMNS), TASK)


def test_pooling_matches_the_closed_form():
    one = StudentT(1.0, 0.3, 10, "holdout")
    other = StudentT(2.0, 0.4, np.inf, "holdout")
    pooled = StudentT.pooled([one.widened(StudentT(0.0, 0.3, 10, "holdout")), other], np.array([0.5, 0.5]))
    assert (pooled.mean, pooled.se, pooled.dof) == pytest.approx((1.5, 0.25, 10 * (0.25 / 0.15) ** 4))
    assert sum(pooled.interval(0.05)) == pytest.approx(1.0 + 1.5)


@pytest.mark.slow
def test_dask_workers_give_the_serial_result_though_one_is_lost(tmp_path):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    rows = mailing()
    marker = tmp_path / "lost"
    parent = os.getpid()

    def halves(frame):
        if os.getpid() != parent and not marker.exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pd.DataFrame({"mail": 0.5, "none": 0.5}, frame.index)

    serial = pbppl.select(pbppl.read_log(as_folder(rows, tmp_path / "log"), columns=COLUMNS), TASK, baseline=halves)
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster):
        log = pbppl.read_log(dd.from_pandas(rows, npartitions=7), columns=COLUMNS)
        fit = pbppl.select(log, TASK, baseline=halves)
    assert marker.exists()
    assert len(log.state) < len(rows) / 3
    assert fit.improvement.interval == pytest.approx(serial.improvement.interval)


@pytest.mark.parametrize("name", ["today.csv", "today.parquet", "today"])
def test_act_gives_the_same_in_parts(tmp_path, monkeypatch, capsys, name):
    pbppl.select(pbppl.read_log(mailing(90), columns=COLUMNS), TASK, holdout=0.3).save(tmp_path / "fit.nc")
    today = mailing(60, seed=1)[["x", "z", "kind"]].assign(note='two\nlines, "quoted"')
    today.loc[[10, 21]] = None
    today.loc[50, "x"] = 1e6
    path = tmp_path / name
    {".csv": lambda: today.to_csv(path, index=False), ".parquet": lambda: today.to_parquet(path)}.get(
        path.suffix, lambda: as_folder(today, path)
    )()

    def printed():
        assert main(["act", str(tmp_path / "fit.nc"), str(path)]) == 0
        out, err = capsys.readouterr()
        return [line.split(",")[::2] for line in out.splitlines()], err

    whole = printed()
    for module in (delimited, frames, folder):
        monkeypatch.setattr(module, "PART_CELLS", 40)
    assert printed() == whole
    assert len(whole[0]) == 61
