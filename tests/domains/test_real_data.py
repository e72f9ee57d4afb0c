"""The trial and the recommendations, as their examples run them: in Python, and as one command."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import pbppl
from pbppl.cli import main
from support import load


def run_example(name, argument, data, monkeypatch, capsys):
    """What the script prints, and the JSON of the command in its docstring."""
    example = load(f"examples/{name}.py")
    monkeypatch.chdir(data)
    monkeypatch.setattr("sys.argv", [name, argument])
    example["main"]()
    printed = capsys.readouterr().out
    command = re.search(r"    pbppl (.*)", example["__doc__"].replace("\\\n", ""))[1]
    assert main([*shlex.split(command), "--json"]) == 0
    return printed, json.loads(capsys.readouterr().out)


def test_the_trial_agrees_with_its_patients(data, monkeypatch, capsys):
    printed, result = run_example("trial", "ctn0027.csv", data, monkeypatch, capsys)
    weeks = pd.read_csv(data / "ctn0027.csv").groupby(["drug", "patient"]).negative.sum().groupby("drug")
    margin = 1.96 * np.hypot(*weeks.sem())
    gain = result["improvement"]
    assert gain["mean"] == pytest.approx(np.ptp(weeks.mean()), abs=0.1)
    assert np.ptp(gain["interval"]) == pytest.approx(2 * margin, rel=0.05)
    assert f"probably better: {gain['mean']:.2f}" in printed


@pytest.mark.slow
def test_the_recommendations_show_no_gain(data, monkeypatch, capsys):
    printed, result = run_example("recommendations", ".", data, monkeypatch, capsys)
    assert printed.startswith("Verdict   not shown")
    assert result["improvement"]["verdict"] == "not shown"


@pytest.mark.slow
def test_a_click_as_the_next_state_shows_no_gain_either(data):
    frame = pd.read_csv(data / "fashion_bts.csv")
    log = pbppl.Log.from_arrays(
        frame.user_feature_0, frame.item_id, frame.click, reward=frame.click, terminated=np.ones(len(frame), bool)
    )
    fit = pbppl.select(log, pbppl.Task(1, reward_range=(0, 1), return_range=(0, 1)), draws=40)
    assert fit.improvement.verdict == "not shown"


def test_the_trial_shows_no_subgroup(data):
    fit = load("examples/trial_subgroups.py")["fitted"](data / "ctn0027.csv")
    assert fit.improvement.verdict == "not shown"
    assert fit.rules().table()[["condition", "action"]].to_numpy().tolist() == [["always", "methadone"]]


def job_training(path):
    known = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
    return pbppl.read_log(path, columns={"features": known, "action": "treat", "reward": "re78"})


def test_the_experiment_on_job_training_is_read_as_it_is_sorted(data):
    result = pbppl.certify(job_training(data / "nsw.csv"), pbppl.Task(horizon=1), 1, baseline=0)
    low, high = result.improvement.interval
    assert 0 < low < 1794 < high < 3500
    assert "sorted by action" in result.warnings[0]


@pytest.mark.slow
def test_a_survey_gives_the_effect_on_the_trained_and_none_on_everyone(data):
    log = job_training(data / "nsw_cps.csv")
    trained = pbppl.certify(log, pbppl.Task(horizon=1), "logged", baseline=0).improvement
    low, high = np.array(trained.interval) / (185 / len(log))
    assert 0 < low < 1794 < high < 3500
    assert "hardly or never tried" in pbppl.certify(log, pbppl.Task(horizon=1), 1, baseline=0).improvement.reason


def test_a_trial_of_two_stages_runs_as_it_is(data):
    features = ["age", "male", "base_pos", "stage", "first", "days", "p1_pos"]
    columns = {"features": features, "episode": "id", "time": "stage", "propensity": "p"}
    fit = pbppl.select(pbppl.read_log(data / "ctn0030_smart.csv", columns=columns), pbppl.Task(horizon=2))
    paid = pd.read_csv(data / "ctn0030_smart.csv").groupby("id").reward.sum()
    assert fit.transitions == 653 + 360
    assert fit.value.mean - fit.improvement.mean == pytest.approx(paid.mean(), abs=2 * paid.sem())
    assert fit.improvement.robustness is None


@pytest.mark.slow
def test_a_hierarchical_model_finds_that_zidovudine_alone_does_worst(data):
    fit = load("examples/trial_hierarchy.py")["fitted"](data / "actg175.csv")
    assert fit.parameters()["mean"].filter(like="base").idxmin() == "base[ZDV]"
    assert (fit.policy_table()["action"] == "ZDV").mean() < 0.02


@pytest.mark.slow
def test_a_model_of_doses_agrees_with_the_tests_that_were_missed(data, tmp_path):
    rows = pd.read_csv(data / "ctn0027_weekly.csv").query("drug == 'methadone' and id < 700")
    rows.to_csv(tmp_path / "some.csv", index=False)
    fit = load("examples/trial_doses.py")["fitted"](tmp_path / "some.csv")
    rows["after"] = rows.groupby("id").urine.shift(-1)
    missed = (rows.query("urine == 'pos' and after in ['pos', 'missed']").after == "missed").mean()
    assert fit.parameters()["mean"]["missing[pos]"] == pytest.approx(missed, abs=0.01)
