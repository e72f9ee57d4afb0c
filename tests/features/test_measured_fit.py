"""Measurements as users meet them, on one-step decisions whose true values have a closed form."""

import json
import pickle
from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import pbppl
from pbppl import InputError, Task, priors, select
from pbppl.cli import main

TASK = Task(horizon=1, actions=["wait", "treat"])
FEATURES = ["risk", "noise", "site"]
#: Risk is uniform on (−1, 1) and treating pays it, so the best policy is worth 1/4, and an even logger 0.
BEST = 0.25
TODAY = pd.DataFrame({"risk": [-0.8, 0.8], "noise": 0.0, "site": "north"}, index=["a", "b"])


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    risk = rng.uniform(-1, 1, n)
    treat = rng.random(n) < 0.5
    return pd.DataFrame(
        {
            "risk": risk,
            "noise": rng.normal(size=n),
            "site": rng.choice(["north", "south"], n),
            "action": np.where(treat, "treat", "wait"),
            "reward": treat * risk + rng.uniform(-0.5, 0.5, n),
            "p": 0.5,
        }
    )


def log_of(frame, **columns):
    return pbppl.read_log(frame, columns={"features": FEATURES, **columns})


def truth(frame):
    return frame[["risk"]].to_numpy() * [0, 1]


def value(fit):
    rows = table(4000, 99).assign(same=1.0)
    return (rows["risk"] * (fit.act(rows) == "treat")).mean()


@cache
def fitted():
    return select(log_of(table()), TASK, priors.values(truth))


def test_the_policy_its_columns_and_its_rules():
    fit = fitted()
    assert isinstance(fit, pbppl.Fit)
    assert fit.act(TODAY).to_dict() == {"a": "wait", "b": "treat"}
    assert fit.lam > 0.7
    assert fit.curve["lam"][fit.curve["objective"].idxmax()] == pytest.approx(fit.lam, abs=0.1)
    assert fit.improvement.verdict == "probably better"
    assert fit.improvement.interval[0] < BEST < fit.improvement.interval[1]
    assert "`reward_range`, and `logger` or a `propensity` column, and a `holdout`" in fit.guarantee.reason
    assert fit.relevance["risk"] > 0.95
    rules = fit.rules(1)
    assert rules.table()["action"].tolist() == ["wait", "treat"]
    threshold = float(rules.table()["condition"][0].removeprefix("risk ≤ "))
    assert abs(threshold) < 0.15
    assert rules.act(TODAY.assign(risk=[threshold, threshold + 1e-3])).tolist() == ["wait", "treat"]
    assert rules.improvement.interval[0] < BEST < rules.improvement.interval[1]


def test_messy_columns_work_and_strange_rows_are_flagged():
    frame = table().assign(same=1.0)
    frame.loc[0, "risk"] = 1e9
    frame.loc[1:30, ["noise", "site"]] = None
    fit = select(log_of(frame, features=[*FEATURES, "same"]), TASK)
    assert value(fit) > 0.23
    assert [word in " ".join(fit.warnings) for word in ("never vary", "far outside")] == [True, True]
    today = pd.DataFrame({"risk": [0.5, 50, 0.5, np.nan], "site": ["north", "north", "new", "north"]})
    details = fit.act(today.assign(noise=0.0, same=1.0), details=True)
    assert details["far"].tolist() == [False, True, True, True]
    assert details["action"][:3].tolist() == ["treat"] * 3


def regression(features):
    slope = numpyro.sample("slope", dist.Normal(0, 1).expand([2]))
    numpyro.deterministic("R", features["risk"][:, None] * slope)


def simulator(frame, action, rng):
    return frame, frame["risk"] * (action == "treat"), True


@pytest.mark.parametrize(
    "prior",
    [
        lambda: priors.from_log(log_of(table(600, 1))),
        pytest.param(lambda: priors.simulator(simulator), marks=pytest.mark.slow),
    ],
)
def test_a_solved_prior_is_trusted_and_saved_whole(prior, tmp_path):
    fit = select(log_of(table(60)), TASK, prior())
    assert fit.lam > 0.5
    assert value(fit) > 0.23
    fit.save(tmp_path / "fit.nc")
    assert value(pbppl.load(tmp_path / "fit.nc")) == value(fit)


@pytest.mark.slow
def test_a_regression_prior_finds_its_coefficients():
    fit = select(log_of(table()), TASK, regression)
    assert fit.lam > 0.2
    slope = fit.to_arviz().posterior["slope"]
    assert slope.mean(["chain", "draw"]).to_numpy() @ [-1, 1] == pytest.approx(1, abs=0.3)
    assert slope.diff("slope_dim_0").std() < 0.4  # It is 1.4 under the prior.


def test_a_wrong_prior_gets_no_trust_and_is_not_needed_again(tmp_path):
    fit = select(log_of(table(100)), TASK, priors.values(lambda frame: truth(frame)[:, ::-1]))
    assert fit.lam == 0
    fit.save(tmp_path / "fit.nc")
    assert pbppl.load(tmp_path / "fit.nc").act(TODAY).tolist() == ["wait", "treat"]


@pytest.mark.parametrize("unit", [100, 0.01])
def test_a_prior_in_other_units_gets_a_warning(unit):
    assert "other units" in select(log_of(table(100)), TASK, priors.values(lambda f: unit * truth(f))).warnings[0]
    assert fitted().warnings == []


def test_a_saved_fit_asks_for_its_function(tmp_path):
    fit = fitted()
    path = tmp_path / "fit.nc"
    fit.save(path)
    with pytest.raises(InputError, match=r"load\(path, prior=truth\)"):
        pbppl.load(path)
    with pytest.raises(InputError, match="does not give the values"):
        pbppl.load(path, prior=lambda frame: 2 * truth(frame))
    for copy in (pbppl.load(path, prior=truth), pickle.loads(pickle.dumps(fit))):
        assert repr(copy) == repr(fit)
        pd.testing.assert_frame_equal(copy.act(TODAY, details=True), fit.act(TODAY, details=True))


def test_an_action_that_only_the_last_row_takes_is_known():
    frame = table(10)
    frame.loc[9, "action"] = "refer"
    assert select(log_of(frame), Task(horizon=1)).task.actions == ("refer", "treat", "wait")
    assert select(log_of(frame[9:]), Task(horizon=1)).act(TODAY).tolist() == ["refer"] * 2


def test_tested_decisions_may_not_add_an_action():
    frame = table(100)
    frame.loc[99, "action"] = "refer"
    result = pbppl.certify(log_of(frame, propensity="p"), Task(horizon=1, reward_range=(-2, 2)), "refer")
    assert result.lower is None
    assert "Declare the task's `actions`" in result.reason


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: select(log, Task(horizon=1, states=3)), "`states` is about a table"),
        (lambda log: select(log, TASK, priors.normal([[0, 1]], 1)), "about a table of states"),
        (lambda log: select(log, TASK, priors.values(lambda frame: frame["risk"])), r"Give it \(300, 2\)"),
        (lambda log: select(log, TASK, priors.values(lambda frame: frame["age"])), "raised KeyError"),
        (lambda log: select(log, TASK, priors.from_log(log_of(table()[:50]))), "overlaps"),
        (lambda log: select(log, TASK, baseline="sleep"), "unknown action 'sleep'"),
        (lambda log: fitted().act(TODAY.drop(columns="risk")), "'risk'"),
        (lambda log: fitted().policy, "Use `act` or `rules`"),
        (lambda log: select(pbppl.domains.chain().sample(2), Task(0.9), priors.values(truth)), "for measurements"),
    ],
)
def test_what_makes_no_sense_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(log_of(table()))


@pytest.mark.slow
def test_the_command_line_compares_reports_and_acts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table().replace({"treat": "=<b>treat"}).to_csv("log.csv", index=False)
    TODAY.to_csv("today.csv", index=False)
    (tmp_path / "own.py").write_text(
        "import pbppl\n"
        "good = pbppl.priors.values(lambda frame: frame[['risk']].to_numpy() * [1, 0])\n"
        "broken = pbppl.priors.values(lambda frame: 1 / 0)\n"
    )
    flags = "--horizon 1 --column features=risk,noise,site --prior own.py:good --prior own.py:broken --out out --json"
    main(["select", "log.csv", *flags.split()])
    printed = json.loads(capsys.readouterr().out)
    assert printed["improvement"]["verdict"] == "probably better"
    assert printed["policy"]["relevance"]["risk"] > 0.9
    assert "ZeroDivisionError" in printed["comparison"][-1]["error"]
    assert "<b>treat" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "'=<b>treat" in (tmp_path / "out/policy.csv").read_text(encoding="utf-8")
    main(["act", "out/fit.nc", "today.csv", "--prior", "own.py:good"])
    assert [line.split(",")[0] for line in capsys.readouterr().out.split()] == ["action", "wait", "'=<b>treat"]
    main(["report", "out/fit.nc", "--out", "again"])
    assert "These rules mimic the policy" in (tmp_path / "again/report.html").read_text(encoding="utf-8")
