"""task.toml and its labelled arrays, against the same tasks in Python."""

import json
from pathlib import Path

import numpy as np
import pytest

from pbppl import InputError, Task
from pbppl.cli import main
from pbppl.cli.task_file import read_task
from support import ROOT, load

TOP = "version = 1\ngamma = 0.9\n"
NAMED = TOP + 'states = ["new", "old"]\nactions = ["run", "fix"]\n'
BUS = ROOT / "examples/bus_task/task.toml"


@pytest.fixture
def task_of(tmp_path):
    def reader(toml, **tables):
        for name, content in tables.items():
            (tmp_path / f"{name}.csv").write_text(content)
        (tmp_path / "task.toml").write_text(toml + "".join(f'{name} = "{name}.csv"\n' for name in tables))
        return read_task(str(tmp_path / "task.toml"), {})[0]

    return reader


def test_the_bus_task_is_the_one_written_in_python():
    (ours, columns), theirs = read_task(str(BUS), {}), load("examples/bus_engines.py")["task"]()
    assert (ours.gamma, ours.actions, ours.terminal, columns) == (0.9999, theirs.actions, (), {"episode": "bus"})
    for name in ("reward", "successors", "tied", "start"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))


def test_the_bus_job_needs_no_python(data, capsys):
    assert main(["select", str(data / "bus_engines.csv"), "--task", str(BUS), "--where", "group=4", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["policy"]["72"], result["policy"]["73"]) == ("keep", "replace")
    assert result["skipped"] == {"filtered out": 15_406 - 4292}


def test_flags_override_the_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text("s,t,action,reward,time\n1,5,x,1,0\n2,6,x,1,0\n")
    Path("task.toml").write_text(TOP + '[columns]\nstate = "s"\ntime = ""\n', encoding="utf-8-sig")
    assert main(["select", "log.csv", "--task", "task.toml", "--gamma", "0.5", "--column", "state=t", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["gamma"], result["policy"]) == (0.5, {"5": "x", "6": "x"})


@pytest.mark.parametrize(
    "reward",
    [
        "state,FIX,run\nold,4,3\nnew,2,1.5\n",
        ",fix,run\nold,4,3\nnew,2,1.5\n",
        "Costs\naction;state;reward;note\nfix;old;4;\nrun;new;1,5;x\n\nrun;old;3;\nfix;new;2;\n",
    ],
)
def test_arrays_align_by_label(task_of, reward):
    assert task_of(NAMED, reward=reward).reward.tolist() == [[1.5, 2], [3, 4]]


def test_every_field_can_be_a_file(task_of):
    task = task_of(
        TOP + 'terminal = ["end"]\n',
        allowed="state,action\n2,go\n10,go\n10,stay\n",
        successors="state,action,next_state\n2,go,10\n2,go,2\n10,go,end\n10,go,10\n10,stay,10\n",
        tied="state,go,stay\n2,move,\n10,move,rest\n",
        reward="next_state,reward\n2,-1\n10,0\nend,7\n",
        start="state,probability\n2,0.25\n10,0.75\n",
    )
    assert (task.states, task.actions) == ((2, 10, "end"), ("go", "stay"))
    assert task.allowed.tolist() == [[True, False], [True, True], [False, False]]
    assert task.successors[:2].tolist() == [[[1, 0], [-1, -1]], [[2, 1], [1, -1]]]
    assert task.tied[:2].tolist() == [[0, -1], [0, 1]]
    assert task.reward[:2, 0].tolist() == [[0, -1], [7, 0]]
    assert task.start.tolist() == [0.25, 0.75, 0]


def test_states_of_several_columns(task_of):
    toml = TOP + 'columns = { state = ["tier", "age"] }\nstart = ["b", 1]\n'
    task = task_of(toml, states="tier,age\nb,1\na,1\n", reward='state,go\n"(a, 1)",5\n"(b, 1)",6\n')
    assert (task.states, task.reward.tolist(), task.start.tolist()) == ((("b", 1), ("a", 1)), [[6], [5]], [1, 0])


@pytest.mark.parametrize(
    ("toml", "tables", "message"),
    [
        ("gamma = 0.9\n", {}, "no version"),
        ("version = 2\n", {}, "reads version 1"),
        ("version = 1\n", {}, "--gamma"),
        ("version = 1\ngamma = 0,9\n", {}, "not valid TOML.*line 2"),
        (TOP + "rewards = 1\n", {}, "'rewards' is unknown. Did you mean 'reward'"),
        (TOP + '[columns]\nstat = "s"\n', {}, "unknown role 'stat'"),
        (TOP + "[columns]\nstart = 0\n", {}, "Move it above"),
        (TOP + 'reward = "gone.csv"\n', {}, "gone.csv can't be opened"),
        (TOP + "[offsets]\ngo = [1]\n", {}, "Give `states`"),
        (NAMED + "[offsets]\nrun = [1]\n", {}, "no moves for action 'fix'"),
        (NAMED + "[offsets]\nrun = [1]\nfix = { form = 0 }\n", {}, "Did you mean 'from'"),
        (NAMED + "[offsets]\nrun = [0.5]\nfix = [0]\n", {}, "whole numbers"),
        (NAMED, {"reward": "1,2\n3,4\n"}, "no column 'state'"),
        (NAMED, {"reward": "state,run,fix\nnew,1,2\n"}, "no reward for state 'old', action 'run'"),
        (NAMED, {"reward": "state,run,fix\nnew,1,2\nolt,1,2\n"}, "line 3, column 'state' has an unknown state 'olt'"),
        (NAMED, {"reward": "state,run,fix\nnew,1,2\nnew,1,2\n"}, "line 3 repeats the labels of line 2"),
        (NAMED, {"reward": "state,run,fix\nnew,1,2\nold,1,x\n"}, "line 3, column 'fix': found 'x'"),
        (NAMED, {"reward": "state,action,next_state,reward\nnew,run,new,1\n"}, "next state 'old'"),
    ],
)
def test_bad_task_files(task_of, toml, tables, message):
    with pytest.raises(InputError, match=f"task.toml.*{message}"):
        task_of(toml, **tables)


def test_offsets_wrap_round_or_stop_at_the_end():
    task = Task.from_offsets(0.9, {"back": [-1], "on": {"by": [1, 2], "wrap": True}}, states=["a", "b", "c"])
    assert task.successors.tolist() == [[[0, -1], [1, 2]], [[0, -1], [2, 0]], [[1, -1], [0, 1]]]
    assert task.tied is None
