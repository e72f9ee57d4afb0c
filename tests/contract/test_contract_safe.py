"""`safe=True` returns a guaranteed change or the baseline, and either can be used like any fit."""

import json
import pickle
from functools import cache

import pandas as pd
import pytest
from spaces import (
    BEST,
    STATES,
    TASKS,
    TODAY,
    both_spaces,
    calls_of,
    headline,
    once,
    policy,
    read,
    steps,
    true_gain,
)

from pbppl import InputError, load, select
from pbppl.cli import main

#: Two logs: one with a gain, and one in which no action does anything.
LOGS = {"gain": lambda: once(800), "placebo": lambda: once(400, sale=0.5)}


@cache
def safe_fit(space, kind, baseline="logged"):
    log = read(LOGS[kind](), space, propensity="p")
    return select(log, TASKS["once"], safe=True, baseline=baseline, delta=0.01, draws=40)


@both_spaces
def test_a_real_gain_is_guaranteed_below_the_truth(space):
    fit = safe_fit(space, "gain")
    gain = fit.improvement
    assert gain.verdict == "guaranteed better"
    assert 0 < gain.lower <= min(gain.mean, true_gain("once", calls_of(fit)))
    assert fit.act(TODAY).tolist() == BEST["once"]
    assert gain.robustness is None
    assert "hidden cause" not in str(fit)


@both_spaces
@pytest.mark.parametrize("baseline", ["logged", "wait"])
def test_a_placebo_keeps_the_baseline(space, baseline):
    fit = safe_fit(space, "placebo", baseline)
    gain = fit.improvement
    assert (gain.mean, gain.interval, gain.lower, gain.verdict) == (0, (0, 0), 0, "not shown")
    assert "so the policy is the baseline" in str(fit)
    assert "the model expects a gain" not in str(fit)
    if baseline == "wait":
        assert calls_of(fit).tolist() == [0, 0]
        assert set(fit.policy_table()["action"]) == {"wait"}
    elif space == "table":
        assert calls_of(fit) == pytest.approx([0.5, 0.5], abs=0.2)
    else:
        assert fit.act(TODAY).isna().all()
        assert "`act` gives none" in str(fit)


@both_spaces
@pytest.mark.parametrize(("kind", "baseline"), [("gain", "logged"), ("placebo", "logged"), ("placebo", "wait")])
def test_a_safe_fit_is_saved_and_pickled_whole(space, kind, baseline, tmp_path):
    fit = safe_fit(space, kind, baseline)
    fit.save(tmp_path / "fit.nc")
    for copy in (load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        pd.testing.assert_series_equal(copy.act(TODAY, seed=1), fit.act(TODAY, seed=1))
        pd.testing.assert_frame_equal(copy.policy_table(), fit.policy_table())


def test_a_saved_fit_never_acts_in_place_of_a_function_that_it_lost(tmp_path):
    log = read(LOGS["placebo"](), "features", propensity="p")
    fit = select(log, TASKS["once"], safe=True, baseline=policy("features", [1, 0]), delta=0.01)
    assert fit.act(TODAY).tolist() == ["call", "wait"]
    fit.save(tmp_path / "fit.nc")
    saved = load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(saved.policy_table(), fit.policy_table())
    with pytest.raises(InputError, match="function can't be saved"):
        saved.act(TODAY)


@pytest.mark.slow
def test_over_many_steps_only_a_table_has_a_guarantee_to_be_safe_by():
    rows = steps(600, 20)
    fit = select(read(rows, "table"), TASKS["steps"], safe=True, delta=0.01, draws=40)
    assert 0 < fit.improvement.lower < true_gain("steps", calls_of(fit))
    with pytest.raises(InputError, match="only for horizon=1"):
        select(read(rows, "features"), TASKS["steps"], safe=True)


@pytest.mark.slow
@both_spaces
@pytest.mark.parametrize(("kind", "verdict"), [("gain", "guaranteed better"), ("placebo", "not shown")])
def test_the_command_line_fits_reports_and_acts_safely(space, kind, verdict, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LOGS[kind]().to_csv("log.csv", index=False)
    TODAY.to_csv("today.csv", index=False)
    [(role, names)] = STATES[space].items()
    state = f"{role}={names if isinstance(names, str) else ','.join(names)}"
    flags = "--horizon 1 --reward-range 0 1 --column propensity=p --baseline-action wait --safe --out out --json"
    main(["select", "log.csv", "--column", state, *flags.split()])
    printed = json.loads(capsys.readouterr().out)
    assert printed["improvement"]["verdict"] == verdict
    assert (printed["safe"]["kept"] > 0) == (printed["improvement"]["lower"] > 0) == (kind == "gain")
    assert verdict in headline(tmp_path / "out/report.html").lower()
    assert "hidden cause" not in headline(tmp_path / "out/report.html")
    main(["act", "out/fit.nc", "today.csv"])
    acted = [line.split(",")[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert acted == (BEST["once"] if kind == "gain" else ["wait", "wait"])
