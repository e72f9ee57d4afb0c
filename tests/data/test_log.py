import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbppl import InputError, Log, read_log

HEADER = "state,action,next_state,reward\n"


@pytest.fixture
def read(tmp_path):
    def reader(content, **options):
        (tmp_path / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(tmp_path / "log.csv", **options)

    return reader


def steps(log):
    return list(log.to_frame()[["state", "action", "next_state"]].itertuples(index=False, name=None))


def test_episodes_begin_at_flags_and_breaks():
    log = Log.from_arrays(
        [0, 1, 2, 3, 9], [0] * 5, [1, 2, 3, 4, 9], terminated=[0, 1, 0, 0, 0], truncated=[0, 0, 1, 0, 0]
    )
    assert log.episode.tolist() == [0, 0, 1, 2, 3]


def test_labels_survive(read):
    log = read(HEADER + 'NA,None,007,1\n7,"a,b",é,2\n')
    assert steps(log) == [("NA", "None", "007"), ("7", "a,b", "é")]
    assert read(HEADER + "3,10,3.0,1\n20,2,9007199254740993,1\n").states == (3, 20, 9007199254740993)


AS_WRITTEN = {"spellings": "different", "after_end": "keep"}
LABELS = st.sampled_from(["a", "NA", "007", "7", 'q"x', "a,b", "two\nlines", "北"])


@given(st.lists(st.tuples(LABELS, LABELS, LABELS, st.floats(-1e9, 1e9), st.booleans()), min_size=1, max_size=12))
def test_a_written_log_reads_back(tmp_path_factory, rows):
    state, action, next_state, reward, terminated = zip(*rows, strict=True)
    frame = Log.from_arrays(state, action, next_state, reward=reward, terminated=terminated, **AS_WRITTEN).to_frame()
    path = tmp_path_factory.getbasetemp() / "written.csv"
    frame.to_csv(path, index=False)
    for source in (frame, path):
        pd.testing.assert_frame_equal(read_log(source, **AS_WRITTEN).to_frame().astype(str), frame.astype(str))


def test_columns_and_where(read):
    text = "g,s,a,t\n1,0,x,1\n2,oops,,\n3.0,1,y,0\n\n"
    log = read(text, columns={"state": "s", "action": "a", "next_state": "t"}, where={"g": [1, "3"]})
    assert steps(log) == [(0, "x", 1), (1, "y", 0)]
    assert log.skipped == {"filtered out": 1, "empty": 1}


PANEL = pd.DataFrame(
    {"episode": list("babaaa"), "time": [2, 1, 1, 0, 3, 4], "state": [21, 11, 20, 10, 13, 14], "action": "x"}
)


@pytest.mark.parametrize("dated", [False, True])
def test_the_next_row_supplies_the_next_state(dated):
    panel = PANEL.assign(time=pd.to_datetime([f"2024-0{t + 1}-01" for t in PANEL.time])) if dated else PANEL
    log = read_log(panel)
    assert steps(log) == [(10, "x", 11), (20, "x", 21), (13, "x", 14)]
    assert (log.n_episodes, log.skipped) == (3, {"with no next state": 3})
    ended = read_log(panel, last="terminated")
    assert [step for step in steps(ended) if step[2] is None] == [(21, "x", None), (14, "x", None)]
    assert ended.terminated.sum() == 2


def test_a_row_filtered_out_leaves_a_gap():
    frame = pd.DataFrame({"state": [0, 1, 2, 3], "action": "x", "ok": [1, 0, 1, 1]})
    assert steps(read_log(frame, where={"ok": 1})) == [(2, "x", 3)]


def test_logs_join_by_label():
    both = Log.from_arrays(["b"], ["x"], ["c"]) + Log.from_arrays(["c"], ["w"], ["a"])
    assert steps(both) == [("b", "x", "c"), ("c", "w", "a")]
    assert (len(both), both.n_episodes) == (2, 2)
    with pytest.raises(InputError, match="rewards"):
        both + Log.from_arrays(["c"], ["w"], ["a"], reward=[1])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER, {}, "empty"),
        (HEADER.strip(), {}, "empty"),
        (HEADER + "0,a,1,1\n", {"where": {"action": "b"}}, "empty.*holds: a"),
        (HEADER + "0,a,1,1\n\n0,a,1,high\n", {}, "line 4, column 'reward': found 'high'"),
        (HEADER + '0,"a\nb",1,1\n0,a,1,inf\n', {}, "line 4, column 'reward'"),
        (HEADER + "0,a,1,1\n0,a,,1\n", {}, "line 3, column 'next_state'.*missing"),
        (HEADER + "0,a,1,1\n0,a,1\n", {}, "line 3: found 3 cells"),
        ("stat,action\n0,a\n", {}, "no column 'state'.*Did you mean 'stat'"),
        ("state,action,state\n0,a,1\n", {}, "2 columns named 'state'"),
        (HEADER + "0,a,1,1\n", {"columns": {"rewards": "reward"}}, "unknown role 'rewards'"),
        (HEADER + "0,a,1,1\n", {"where": {"group": 4}}, "no column 'group'"),
        ("state,action,terminated\n0,a,maybe\n", {}, "line 2, column 'terminated'"),
        ("state,action,time\n0,a,1\n1,a,1\n", {}, "line 3 repeats the episode and time of line 2"),
    ],
)
def test_bad_files(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Log.from_arrays([], [], []), "empty"),
        (lambda: Log.from_arrays([0, 1], [0], [1, 0]), "differ in length"),
        (lambda: Log.from_arrays([0, np.nan], [0, 0], [1, 0]), "index 1, column 'state'"),
        (lambda: Log.from_arrays([0], [0], [1], reward=[np.inf]), "finite"),
        (lambda: Log.from_counts(np.zeros((2, 1, 2))), "empty"),
        (lambda: Log.from_counts(np.ones((2, 1, 3))), "shape"),
        (lambda: Log.from_counts(np.full((2, 1, 2), 0.5)), "whole numbers"),
        (lambda: Log.from_counts(-np.ones((2, 1, 2))), "negative"),
        (lambda: read_log("no such file.csv"), "can't be opened"),
        (lambda: read_log(PANEL[:0]), "empty"),
    ],
)
def test_bad_sources(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_joined_counts_keep_the_order_of_their_labels(chain):
    joined = chain.sample(3) + chain.sample(4, seed=1)
    assert joined.actions == chain.task.actions
    np.testing.assert_array_equal(joined.action[: len(chain.sample(3).action)], chain.sample(3).action)
