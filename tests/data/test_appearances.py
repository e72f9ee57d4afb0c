"""Logs that read without an error, and are not what they seem."""

import numpy as np
import pandas as pd
import pytest

from pbppl import Task, domains, read_log
from pbppl.tabular.problem import resolve
from pbppl.tabular.problem.endings import as_task_sees


def panel(times, episodes=12, **columns):
    n = len(times) * episodes
    rng = np.random.default_rng(0)
    rows = {"episode": np.repeat(range(episodes), len(times)), "time": list(times) * episodes}
    rows |= {"state": rng.integers(3, size=n), "action": rng.integers(2, size=n), "reward": rng.random(n)}
    return pd.DataFrame(rows).assign(**columns)


def said(source, **how):
    return " ".join(read_log(source, **how).warnings)


@pytest.mark.parametrize("columns", [{}, {"next_state": 0}])
def test_steps_after_an_ending(columns):
    frame = panel(range(4), **columns)
    assert "ended (24, the first at the data frame, row 2)" in said(frame.assign(terminated=frame.time == 1))
    assert "ended (12, the first at the data frame, row 3)" in said(frame.assign(terminated=frame.time >= 2))
    assert "ended (24" in said(frame.assign(terminated=frame.time == 1).sample(frac=1, random_state=0))
    assert not said(frame.assign(terminated=frame.time == 3))
    assert not said(frame.assign(terminated=True))


def test_a_row_that_says_where_an_ending_led_is_no_step():
    frame = panel(range(4))
    assert not said(frame.assign(terminated=frame.time == 2, action=frame.action.mask(frame.time == 3)))


def test_the_step_in_which_an_environment_resets():
    episode = [(0, 1, 1, False), (1, 2, 1, True)]
    columns = ["state", "next_state", "reward", "terminated"]
    assert "resets" in said(pd.DataFrame([*episode, (2, 0, 0, False)] * 5, columns=columns).assign(action=0))
    assert not said(pd.DataFrame(episode * 5, columns=columns).assign(action=0))


SPELLINGS = [("007", "7"), ("007", 7), ("C7", "c7"), ("c-007", "c-7"), ("1,234", "1234"), ("7.0", "7"), ("A 1", "A1")]


@pytest.mark.parametrize(("early", "late"), SPELLINGS)
def test_one_id_in_two_spellings(early, late):
    frame = panel(range(4), 1, episode=[early, early, late, late])
    shown = f"{early!r} and {str(late)!r}"
    assert shown in said(frame, last="churn")
    assert shown in said(frame.assign(next_state=0))
    assert shown in " ".join(read_log(frame).decisions().warnings)
    assert shown in " ".join((read_log(frame[:2], last="churn") + read_log(frame[2:], last="churn")).warnings)


def test_ids_that_only_look_alike():
    assert not said(panel([0], 6, episode=["c1", "c10", "c100", "1", "10", "1.1"], next_state=0))


@pytest.mark.parametrize("ids", [[2.0**60, 2.0**61], ["1.23E+11", "1.24E+11"], np.float32([2e7, 3e7])])
def test_ids_that_were_rounded(ids):
    assert "rounded" in said(panel(range(3), 2, episode=np.repeat(ids, 3)))


def test_a_value_with_and_without_a_list_around_it():
    assert "list [1] and the value 1" in said(panel(range(3), 1, state=[[1], 1, 1]))
    assert "'(7,)' and '7'" in said(panel(range(3), 1, episode=[[7], 7, 7]))


def test_one_state_with_and_without_its_zero():
    assert "'01' and '1'" in said(panel(range(2), 1, state=["01", "1"], next_state="1"))


@pytest.mark.parametrize("episodes", [1, 12])
@pytest.mark.parametrize(
    "times",
    [
        [2411, 2412, 2501, 2502],
        [202451, 202452, 202501, 202502],
        [20243, 20244, 20251, 20252],
        [241230, 241231, 250101, 250102],
        [1058, 1059, 1100, 1101],
        ["2025-01-02", "2025-01-03", "2025-01-06", "2025-01-07"],
    ],
)
def test_times_that_jump_everywhere_at_once(times, episodes):
    assert f"after the time {times[1]}: they go on at {times[2]}" in said(panel(times, episodes))


def test_the_mend_for_such_times():
    log = read_log(panel([2411, 2412, 2501, 2502]), date_format="%y%m")
    assert (len(log), log.warnings) == (36, [])


@pytest.mark.parametrize("times", [[11, 12, 1, 2], [*range(7, 13), *range(1, 7)]])
def test_times_that_start_again(times):
    assert "fall from 12 back to 1" in said(panel(times))


def test_times_that_are_in_no_doubt():
    frame = panel(range(6))
    for rows in (frame[::-1], frame.sample(frac=1, random_state=0), frame.drop(index=[2, 9])):
        assert not said(rows)
    assert not said(frame, where={"time": [0, 1, 3, 4, 5]})


def doubts(frame, task=None, **columns):
    task = task or Task(0.9)
    return " ".join(resolve(task, as_task_sees(read_log(frame, columns=columns), task)).warnings)


def test_an_id_in_the_state():
    frame = panel(range(4), name=lambda rows: "c" + rows.episode.astype(str), tier=lambda rows: rows.episode % 3)
    assert "12 values of the state never change" in doubts(frame, state="name")
    assert "12 values of 'name' never change" in doubts(frame, state=["state", "name"])
    assert "never change" in doubts(frame, Task(horizon=1), state="name")
    assert "never change" in doubts(frame, state="name", next_state="name", episode=None, time=None)
    assert not doubts(frame, state=["state", "tier"])
    assert not doubts(frame, Task(0.9, states=frame.name.unique()), state="name")
    assert "few recur" in doubts(panel([0], 200, state=[f"r{i}" for i in range(200)]), Task(horizon=1))


@pytest.mark.parametrize(
    "stamps",
    [
        pd.date_range("2025-01-01", periods=4, freq="h"),
        pd.period_range("2025-01", periods=4, freq="M"),
        ["31/01/2025", "01/02/2025", "02/02/2025", "03/02/2025"],
        [202411, 202412, 202501, 202502],
        1_700_000_000 + np.arange(4),
    ],
)
def test_a_time_in_the_state(stamps):
    frame = panel(range(4), stamp=list(stamps) * 12)
    assert "the state look like times" in doubts(frame, state="stamp")
    assert "'stamp' look like times" in doubts(frame, state=["state", "stamp"])


def test_a_step_or_a_range_in_the_state_is_in_no_doubt():
    frame = panel(range(4), band=["1000-2000", "2000-3000"] * 24)
    assert not doubts(frame, state=["state", "time", "band"])
    assert not doubts(domains.puddle().sample(steps=2000).to_frame())


@pytest.mark.parametrize("columns", [{}, {"features": "state"}])
@pytest.mark.parametrize("last", ["truncated", "terminated", "churn"])
@pytest.mark.parametrize("time", [0, 2])
def test_a_lone_last_row_adds_no_step(time, last, columns):
    frame = panel(range(3))
    lone = pd.DataFrame({"episode": [99], "time": time, "state": 0})
    plain, longer = (read_log(rows, last=last, columns=columns) for rows in (frame, pd.concat([frame, lone])))
    assert longer.take(np.argsort(longer.episode, kind="stable")).digest() == plain.digest()
    assert sum(longer.skipped.values()) == sum(plain.skipped.values()) + 1
