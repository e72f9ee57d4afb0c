"""Logs that read without an error, and are not what they seem."""

import numpy as np
import pandas as pd
import pytest

from pbppl import InputError, Log, Task, domains, read_log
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


def returns(log):
    return sorted(np.bincount(log.episode, log.reward).round(9))


@pytest.mark.parametrize("columns", [{}, {"next_state": 0}])
def test_steps_after_an_ending_are_refused_dropped_or_kept_as_a_new_episode(columns):
    frame = panel(range(4), terminated=lambda rows: rows.time % 2, **columns)
    with pytest.raises(InputError, match=r"row 2: a step comes after.*24 like it.*after_end='drop'.*'keep'"):
        read_log(frame)
    shuffled = frame.sample(frac=1, random_state=0)
    dropped = read_log(shuffled, after_end="drop")
    assert (dropped.digest(), dropped.skipped) == (read_log(frame[frame.time < 2]).digest(), {"after an ending": 24})
    apart = read_log(frame.assign(episode=2 * frame.episode + frame.time // 2, time=frame.time % 2))
    assert returns(read_log(shuffled, after_end="keep")) == returns(apart)
    assert len(read_log(frame.assign(terminated=True))) == 48


def test_steps_after_an_ending_in_an_earlier_log():
    frame = panel(range(4), terminated=lambda rows: rows.time == 1)
    with pytest.raises(InputError, match="after its episode has ended"):
        read_log(frame[frame.time < 2]) + read_log(frame[frame.time >= 2])


def test_a_row_that_says_where_an_ending_led_is_no_step():
    frame = panel(range(4))
    assert not said(frame.assign(terminated=frame.time == 2, action=frame.action.mask(frame.time == 3)))


@pytest.mark.parametrize("role", ["state", "features"])
def test_the_step_in_which_an_environment_resets(role):
    steps = [(0, 1, 1, False), (1, 2, 1, True), (2, 0, 0, False)] * 5
    frame = pd.DataFrame(steps, columns=["state", "next_state", "reward", "terminated"]).assign(action=0)
    columns = {role: "state"}
    with pytest.raises(InputError, match="resets"):
        read_log(frame, columns=columns)
    clean = read_log(frame[frame.state < 2], columns=columns)
    assert read_log(frame, columns=columns, after_end="drop").digest() == clean.digest()
    assert len(Log.from_arrays(**frame, after_end="drop")) == 10


SPELLINGS = [("007", "7"), ("007", 7), ("C7", "c7"), ("c-007", "c-7"), ("1,234", "1234"), ("7.0", "7"), ("A 1", "A1")]


@pytest.mark.parametrize(("early", "late"), SPELLINGS)
def test_one_id_in_two_spellings(early, late):
    frame = panel(range(4), 1, episode=[early, early, late, late])
    with pytest.raises(InputError, match=r"row 2, column 'episode'.*other rows have.*spellings='same'"):
        read_log(frame)
    clean = read_log(frame.assign(episode=1), last="churn").digest()
    assert read_log(frame, last="churn", spellings="same").digest() == clean
    assert read_log(frame, spellings="different").n_episodes == 2
    assert (read_log(frame[:2], last="churn") + read_log(frame[2:], last="churn")).digest() == clean


def test_ids_that_only_look_alike():
    assert not said(panel([0], 6, episode=["c1", "c10", "c100", "1", "10", "1.1"], next_state=0))


@pytest.mark.parametrize("ids", [[2.0**60, 2.0**61], ["1.23E+11", "1.24E+11"], np.float32([2e7, 3e7])])
def test_ids_that_were_rounded(ids):
    with pytest.raises(InputError, match=r"rounded.*Export the ids as text"):
        read_log(panel(range(3), 2, episode=np.repeat(ids, 3)))


@pytest.mark.parametrize("role", ["state", "action", "features", "adjust", "cluster"])
@pytest.mark.parametrize(("usual", "odd"), [("North", "NORTH"), ("a b", "ab"), ("02", "2"), ("N.", "n")])
def test_one_label_in_two_spellings(role, usual, odd):
    clean = panel([0], 6, own=[usual, "17", usual, usual, "17", usual], terminated=True).rename(columns={"state": "s"})
    typed = clean.assign(own=[odd, *clean.own[1:]])
    columns = {"features" if role == "features" else "state": "s", role: "own"}
    with pytest.raises(InputError, match=f"row 0, column 'own': found '{odd}', but other rows have '{usual}'"):
        read_log(typed, columns=columns)
    expected = read_log(clean, columns=columns).to_frame()
    assert read_log(typed, columns=columns, spellings="same").to_frame().equals(expected)
    assert (
        read_log(clean[1:], columns=columns) + read_log(typed[:1], columns=columns)
    ).to_frame().nunique().to_dict() == (expected.nunique().to_dict())
    assert not read_log(typed, columns=columns, spellings="different").to_frame().equals(expected)


@pytest.mark.parametrize(
    ("usual", "odd"), [("call", " call\u200b"), ("-10%", "'-10%"), ("yes", "TRUE"), ("yes", 1), (1, "Yes")]
)
def test_spellings_that_are_in_no_doubt(usual, odd):
    assert set(read_log(panel([0], 4, action=[odd, usual, usual, "no"], terminated=True)).actions) == {usual, "no"}


def test_a_value_with_and_without_a_list_around_it():
    with pytest.raises(InputError, match=r"found \(2,\), but other rows have 2"):
        read_log(panel(range(3), 1, state=[[2], 2, 2]))


def test_a_filter_does_not_pass_over_another_spelling():
    frame = panel([0], 4, region=["North", "north", "North ", "South"], terminated=True)
    with pytest.raises(InputError, match=r"row 1, column 'region'.*spellings='same'"):
        read_log(frame, where={"region": "North"})
    assert [len(read_log(frame, where={"region": "North"}, spellings=way)) for way in ("same", "different")] == [3, 2]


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
    with pytest.raises(InputError, match=r'fall from 12 back to 1.*"time": None'):
        read_log(panel(times))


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
