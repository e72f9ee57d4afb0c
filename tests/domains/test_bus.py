"""The main job, on Rust's bus engines."""

import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from quantecon.markov import DiscreteDP

from pbppl import compare, read_log, select
from pbppl.cli import main
from support import ROOT, load

BUS = load("examples/bus_engines.py")


@pytest.fixture
def group_4(data):
    return read_log(data / "bus_engines.csv", where={"group": 4})


def test_the_raw_files_give_the_published_table(data):
    pd.testing.assert_frame_equal(BUS["read_raw"](data / "bus_engines_raw"), pd.read_csv(data / "bus_engines.csv"))


@pytest.mark.parametrize(("cost", "threshold"), [(10.08, 73), (5, 51)])
def test_engines_are_replaced_about_where_the_structural_model_says(data, group_4, cost, threshold):
    records, task = pd.read_csv(data / "bus_engines.csv").query("group == 4"), BUS["task"](replacement=cost)
    kept = records[records.action == "keep"]
    increments = np.bincount(kept.next_state - kept.state) / len(kept)
    T = np.zeros((78, 2, 78))
    T[:, 1, 0] = 1
    for state, step in np.ndindex(78, 3):
        T[state, 0, min(state + step, 77)] += increments[step]
    assert DiscreteDP(task.reward, T, 0.9999).solve("pi").sigma.argmax() == threshold

    fit = select(group_4, task)
    ours = fit.policy.argmax()
    assert abs(ours - threshold) <= 1
    assert f"keep 0–{ours - 1}, replace {ours}–77" in str(fit)
    warning = fit.warnings[0]  # Binned mileage is not quite Markov: a bus that stayed in its bin tends to move on.
    assert "previous state" in warning


def test_without_structure_a_warning_names_both_fields(group_4):
    fit = select(group_4, replace(BUS["task"](), successors=None, tied=None))
    assert any("`successors`" in warning and "`tied`" in warning for warning in fit.warnings)


def test_the_example(data, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["bus_engines.py", str(data / "bus_engines_raw")])
    BUS["main"]()
    assert "keep 0–72, replace 73–77" in capsys.readouterr().out


def test_the_comparison_example_agrees_on_the_policy(data, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    records = BUS["read_records"](data / "bus_engines.csv")
    beliefs = load("examples/bus_priors.py")["beliefs"](records)
    exact = {name: beliefs[name] for name in ("like group 1", "like group 3")}
    assert len(beliefs) == 4
    assert (compare(BUS["group_log"](records, 4), BUS["task"](), exact, draws=40).table.agreement > 0.98).all()


def test_the_command(data, capsys):
    path, task = str(data / "bus_engines.csv"), f"{ROOT}/examples/bus_engines.py:task"
    flags = ["--task", task, "--where", "group=4", "--prior", path, "--prior-where", "group=1,2,3", "--json"]
    assert main(["select", path, *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["policy"]["72"], result["policy"]["73"], result["transitions"]) == ("keep", "replace", 4292)
    assert result["lam"] > 0.5
