"""A log as one-step decisions, and the chances that its actions had."""

import pickle

import numpy as np
import pandas as pd
import pytest

from pbppl import InputError, Log, Task, read_log, select
from pbppl.cli import main
from pbppl.features.steps import as_task_sees

TABLE = pd.DataFrame({"state": list("bacab"), "action": list("xyxxy"), "reward": [1.0, 2, 3, 4, 5]})
CHANCES = [0.5, 0.25, 1, 0.5, 0.125]
NAMED = {"propensity": "chance"}


def rows(log):
    frame = log.to_frame()
    assert frame.terminated.all()
    assert frame.next_state.isna().all()
    assert set(log.states) == set(frame.state)
    return frame[["state", "action", "reward"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("columns", "transitions", "episodes"),
    [
        ({}, 4, [0, 1, 2, 3, 4]),
        ({"episode": list("pqrst")}, 0, [0, 1, 2, 3, 4]),
        ({"episode": list("qpqpr")}, 2, [0, 1, 0, 1, 2]),
        ({"episode": list("qpqpr"), "time": [0, 0, 1, 1, 0]}, 2, [0, 1, 0, 1, 2]),
        ({"time": ["2024-01-01"] * 2 + ["2024-01-02"] * 3}, 5, [0, 1, 2, 3, 4]),
        ({"next_state": list("acabz")}, 5, [0, 1, 2, 3, 4]),
        ({"next_state": list("acabz"), "episode": [7, 7, 3, 3, 3]}, 5, [0, 0, 1, 1, 1]),
    ],
)
def test_every_row_is_one_decision(columns, transitions, episodes):
    log = read_log(TABLE.assign(**columns))
    assert (len(log), sum(log.skipped.values())) == (transitions, 5 - transitions)
    assert log.assumed_one_run == (not columns)
    decisions = pickle.loads(pickle.dumps(log)).decisions()
    assert rows(decisions) == TABLE.to_numpy().tolist()
    assert decisions.episode.tolist() == episodes
    assert [decisions.place(i) for i in range(5)] == [f"the data frame, row {i}" for i in range(5)]
    assert (decisions.skipped, decisions.warnings, decisions.assumed_one_run) == ({}, [], False)
    assert decisions.decisions().digest() == decisions.digest()


def test_rows_that_cannot_be_paired_are_refused_by_a_task_of_many_steps():
    log = read_log(TABLE.assign(time=1))
    assert "Times repeat" in log.until(None).warnings[0]
    with pytest.raises(InputError, match="empty.*Check `episode` and `time`"):
        select(log, Task(0.9))
    with pytest.raises(InputError, match="repeats the episode and time"):
        read_log(TABLE.assign(time=1, episode=list("ppqrs")))


def test_rows_of_features_that_nothing_links_are_decisions_until_a_task_has_many_steps():
    x = np.random.default_rng(0).normal(size=60)
    table = pd.DataFrame({"x": x, "action": x.argsort() % 2, "reward": np.roll(x, 1)})
    log, run = (read_log(table.assign(**more), columns={"features": "x"}) for more in ({}, {"episode": 0}))
    assert (log.reward.tolist(), log.skipped, log.terminated.all()) == (table.reward.tolist(), {}, True)
    assert log.digest() == run.digest()
    seen = as_task_sees(log + log, Task(0.5))
    assert (seen.digest(), seen.terminated.any()) == ((run + run).digest(), False)


def test_a_calendar_orders_the_decisions():
    log = read_log(TABLE.assign(time=[f"2024-01-0{day}" for day in (3, 1, 3, 2, 1)]))
    assert log.decisions().reward.tolist() == [2, 5, 4, 1, 3]


def test_rows_that_are_no_decision_are_counted():
    table = TABLE.assign(episode=list("ppqqr"), shop=[1, 1, 1, 1, 2], action=["x", None, "x", "x", "y"])
    decisions = read_log(table.assign(reward=[1, None, 3, None, 5]), where={"shop": 1}).decisions()
    assert rows(decisions)[:2] == [["b", "x", 1], ["c", "x", 3]]
    assert decisions.states.take(decisions.unseen.state) == ["a"]
    assert decisions.skipped == {"filtered out": 1, "with no action": 1, "with no reward": 1}


def test_joined_logs_keep_every_row_and_their_episodes():
    months = [read_log(TABLE.assign(episode=list("pqrst"), time=f"2024-0{month}")) for month in (1, 2)]
    assert (months[0] + months[1]).decisions().episode.tolist() == [0, 1, 2, 3, 4] * 2
    steps = read_log(TABLE.assign(next_state=list("acabz")))
    joined = steps + read_log(TABLE.assign(next_state="z", episode=0)) + read_log(TABLE)
    assert joined.assumed_one_run
    assert rows(joined.decisions()) == TABLE.to_numpy().tolist() * 3
    assert joined.decisions().episode.tolist() == [0, 1, 2, 3, 4, 5, 5, 5, 5, 5, 6, 7, 8, 9, 10]
    assert rows(joined.take(np.array([1, 2])).decisions()) == TABLE[1:3].to_numpy().tolist()


def test_counts_as_decisions(tmp_path):
    for part, next_state in enumerate("yz"):
        TABLE.assign(next_state=next_state, chance=CHANCES).to_parquet(tmp_path / f"{part}.parquet")
    reduced = read_log(tmp_path, columns=NAMED)
    assert reduced.propensity is None
    assert "can't keep its propensities" in reduced.warnings[0]
    assert "can't keep" in (read_log(tmp_path) + read_log(TABLE.assign(chance=1), columns=NAMED)).warnings[0]
    assert sorted(rows(reduced.decisions())) == sorted(TABLE.to_numpy().tolist() * 2)
    assert reduced.decisions().count.tolist() == [2] * 5
    counted = Log.from_counts([[[3, 1]], [[0, 0]]]).decisions()
    assert (len(counted), counted.states, counted.terminated.all()) == (4, (0, 1), True)


def test_propensities_follow_their_rows():
    table = TABLE.assign(chance=CHANCES, propensity=7)
    plain = read_log(table, columns={"propensity": None})
    log = read_log(table, columns=NAMED)
    assert plain.propensity is None
    assert plain.digest() == read_log(TABLE).digest() != log.digest()
    assert log.take(np.array([3, 1])).propensity.tolist() == [0.5, 0.25]
    np.testing.assert_array_equal((plain + log).decisions().propensity, [np.nan] * 5 + CHANCES)
    assert read_log(log.to_frame(), columns={"propensity": "propensity"}).digest() == log.digest()
    assert Log.from_arrays([0], [0], [0], propensity=[0.25]).propensity.tolist() == [0.25]
    percent = read_log(TABLE.assign(chance=["50%", "25 %", "100%", "50%", "12,5%"]), columns=NAMED)
    assert percent.decisions().propensity.tolist() == CHANCES
    filtered = read_log(table, columns=NAMED, where={"action": "x"})
    assert filtered.propensity is None
    assert "drop that filter" in filtered.warnings[-1]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("0", "above 0"),
        ("-0.5", "above 0"),
        ("25", "Divide percentages by 100"),
        ("25%", "found '25%'"),
        ("inf", "finite"),
    ],
)
def test_impossible_propensities(tmp_path, capsys, cell, message):
    TABLE.assign(chance=["0.5"] * 4 + [cell]).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "task.toml").write_text('version = 1\ngamma = 0.5\n[columns]\npropensity = "chance"\n')
    for flags in (["--task", str(tmp_path / "task.toml")], ["--gamma", "0.5", "--column", "propensity=chance"]):
        assert main(["select", str(tmp_path / "log.csv"), *flags]) == 2
        error = capsys.readouterr().err
        assert "line 6, column 'chance'" in error
        assert message in error
