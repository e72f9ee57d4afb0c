"""A budget, against a linear programme and against brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from spaces import GAMMA, KEEN_NEXT, ROWS, TASKS, assert_near, both_spaces, calls_of, every_case, once, read, true_value

from pbppl import Budget, InputError, Log, Task, certify, evaluate, load, select
from pbppl.cli import main
from pbppl.study.allocation import allocated

CALLS = {"call": 1}


def true_use(length, calls):
    if length == "once":
        return np.mean(calls)
    keen = (1 - calls) * KEEN_NEXT[:, 0] + calls * KEEN_NEXT[:, 1]
    return (1 - GAMMA) * np.linalg.solve(np.eye(2) - GAMMA * np.column_stack([1 - keen, keen]), calls).mean()


@every_case
def test_the_policy_uses_its_budget_where_that_pays_most(space, length, tmp_path):
    fit = select(read(ROWS[length](), space), TASKS[length], baseline="wait", budget=Budget(0.2, CALLS), draws=40)
    calls = calls_of(fit)
    assert true_use(length, calls) == pytest.approx(0.2, abs=0.04)
    assert calls[int(length == "steps")] < 0.03
    assert fit.use.mean == pytest.approx(0.2, abs=0.04)
    assert_near(fit.improvement, true_value(length, calls) - true_value(length, [0, 0]))
    curve = fit.budget_curve().set_index("limit")
    assert curve.loc[0.2].tolist() == pytest.approx([fit.improvement.mean, *fit.improvement.interval])
    assert curve.iloc[0].gain == pytest.approx(0, abs=1e-6)
    assert curve.gain.iloc[-1] > curve.gain[0.2]
    rows = once(3000, seed=1)
    assert (fit.explore().assign(rows, seed=0).action == "call").mean() < (0.23 if length == "once" else 0.3)

    fit.save(tmp_path / "fit.nc")
    copy = load(tmp_path / "fit.nc")
    assert copy.summary() == fit.summary()
    assert copy.act(rows, seed=0).equals(fit.act(rows, seed=0))
    assert copy.budget_curve().equals(fit.budget_curve())


@both_spaces
def test_a_mixed_policy_is_certified_as_it_acts_and_today_s_total_is_kept(space):
    fit = select(read(once(), space), TASKS["once"], budget=Budget(0.2, CALLS), draws=40)
    rows = once(2000, seed=1)
    assert_near(certify(read(rows, space), TASKS["once"], fit, "wait").improvement, 0.1)
    called = fit.act(rows, budget=150) == "call"
    assert called.sum() == 150
    assert (rows.segment[called] == "keen").all()


def test_rules_keep_within_the_budget():
    fit = select(read(once(), "features"), TASKS["once"], budget=Budget(0.2, CALLS))
    assert 0.1 < (fit.rules(2).act(once()) == "call").mean() <= 0.2


@pytest.mark.parametrize("seed", range(4))
def test_on_known_dynamics_the_policy_is_the_linear_programme_s(seed):
    """Episodes end in the last state, so a policy's lifetime is its own."""
    rng = np.random.default_rng(seed)
    counts = np.round(1e9 * rng.dirichlet(np.ones(7), (7, 3)))
    counts[-1] = 0
    T = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
    uses = np.array([0, 1, 2.5])
    reward = rng.random((7, 3)) + 0.3 * uses
    task = Task(0.9, reward=reward, start=np.append(np.full(6, 1 / 6), 0), terminal=[6])
    fit = select(Log.from_counts(counts), task, caution=0, budget=Budget(0.5, dict(enumerate(uses))), draws=40)
    flow = np.repeat(np.eye(6), 3, axis=1) - 0.9 * T[:6, :, :6].reshape(18, 6).T
    best = linprog(-reward[:6].ravel(), [np.tile(uses - 0.5, 6)], [0], flow, task.start[:6])
    taken = best.x.reshape(6, 3)
    assert fit.probabilities[:6] == pytest.approx(taken / taken.sum(axis=1, keepdims=True), abs=1e-5)
    T[-1, :, -1] = 1
    assert evaluate(task, T, fit) @ task.start == pytest.approx(-best.fun)


def test_each_point_of_the_curve_is_the_best_allocation_of_the_predictions():
    rng = np.random.default_rng(5)
    rows = pd.DataFrame({"x": rng.normal(size=300), "action": rng.integers(3, size=300)})
    rows["reward"] = rng.normal(np.sqrt(rows.action) * (1 + rows.x))
    uses = np.array([0, 1, 3])
    fit = select(read_features(rows), Task(horizon=1), caution=0, budget=Budget(0.4, dict(enumerate(uses))))
    predicted = fit.predict(rows).to_numpy()
    frontier = fit._learned.frontier
    for limit in fit.budget_curve().limit:
        best = linprog(
            -predicted.ravel(), [np.tile(uses, 300)], [300 * limit], np.repeat(np.eye(300), 3, axis=1), np.ones(300)
        )
        assert (frontier.on_curve(limit)[0] * predicted).sum() == pytest.approx(-best.fun, rel=1e-5)


def read_features(rows):
    return read(rows, "features", features=["x"])


@given(st.integers(0, 10_000), st.integers(1, 6), st.floats(0, 12))
def test_an_allocation_is_the_best_of_all_within_the_total(seed, n, total):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(n, 3)).round(seed % 3)
    scores[rng.random(n) < 0.3, 1] = -np.inf
    uses = np.array([0, 2, 3.5])
    best = max(
        scores[range(n), each].sum() for each in product(range(3), repeat=n) if uses[list(each)].sum() <= total + 1e-9
    )
    chosen = allocated(scores, uses, total, rng)
    assert uses[chosen].sum() <= total + 1e-8
    assert scores[range(n), chosen].sum() == pytest.approx(best)


@both_spaces
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": Budget(0.5, {"wait": 1, "call": 2})}, "limit is 0.5, and the most sparing policy uses 1 "),
        ({"budget": Budget(0.5, {"cal": 1})}, "unknown action 'cal'"),
        ({"budget": 0.5}, "must be a Budget"),
        ({"budget": Budget(0.1, CALLS), "safe": True}, "may keep the baseline, which uses 0.[45]"),
    ],
)
def test_a_budget_that_is_wrong_or_cannot_be_met_is_refused(space, options, message):
    with pytest.raises(InputError, match=message):
        select(read(once(60), space), TASKS["once"], **options)


def test_the_command_line_takes_costs_flags_and_a_budget(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = once().assign(consent=lambda rows: np.where(rows.called | (rows.age > 0), "Y", "N"))
    rows.to_csv("log.csv", index=False)
    (tmp_path / "task.toml").write_text(
        'version = 1\nhorizon = 1\n[cost]\ncall = 0.1\n[columns]\nstate = "segment"\neligible = { call = "consent" }\n'
    )
    flags = ["--horizon", "1", "--cost", "call=0.1", "--column", "state=segment", "--column", "eligible=call:consent"]
    budget = ["--budget", "0.2", "--uses", "call=1", "--draws", "40"]
    assert main(["select", "log.csv", *flags, *budget]) == 0
    printed = capsys.readouterr().out
    assert main(["select", "log.csv", "--task", "task.toml", *budget, "--out", "result"]) == 0
    assert capsys.readouterr().out == printed
    assert "the limit is 0.2" in printed
    assert "The gain against the budget" in (tmp_path / "result" / "report.html").read_text(encoding="utf-8")
    assert main(["act", "result/fit.nc", "log.csv", "--budget", "25"]) == 0
    called = np.array([line.startswith("call") for line in capsys.readouterr().out.splitlines()[1:]])
    assert called.sum() == 25
    assert (rows.consent[called] == "Y").all()
