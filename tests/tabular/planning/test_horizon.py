"""Finite horizons, against backward induction on dense arrays."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pbppl
from pbppl import InputError, Log, Task, compare, evaluate, load, priors, select, solve
from pbppl.cli import main
from support import assert_same_result, random_problem

T, R, COUNTS = random_problem(0, S=4, A=3, n=30)
TASK = Task(horizon=5, reward=R, start=0)
WORLD = pbppl.domains.Domain("", TASK, T, {}, np.full((4, 3), 1 / 3))


def backward(T, R, gamma, horizon, policy=None):
    V = [np.zeros(len(T))]
    Q = []
    for step in reversed(range(horizon)):
        Q.insert(0, (R if R.ndim == 2 else (T * R).sum(-1)) + gamma * T @ V[0])
        V.insert(0, Q[0].max(axis=1) if policy is None else (Q[0] * policy[step]).sum(axis=1))
    return np.array(V[:-1]), np.array(Q)


@pytest.mark.parametrize("gamma", [None, 0.7])
@pytest.mark.parametrize("seed", range(4))
def test_solve_and_evaluate(seed, gamma):
    rng = np.random.default_rng(seed)
    T, R, _ = random_problem(seed)
    R = rng.normal(size=T.shape) if seed % 2 else R
    task = Task(gamma, horizon=7, reward=R)
    V, Q = backward(T, R, gamma or 1, 7)
    best = solve(task, T)
    np.testing.assert_allclose(best.Q, Q, atol=1e-13)
    np.testing.assert_array_equal(best.policy, Q.argmax(axis=2))
    np.testing.assert_allclose(evaluate(task, T, best.policy), V, atol=1e-13)
    mixed = rng.dirichlet(np.ones(3), (7, 5))
    np.testing.assert_allclose(evaluate(task, T, mixed), backward(T, R, gamma or 1, 7, mixed)[0], atol=1e-13)
    np.testing.assert_allclose(evaluate(task, T, mixed[0]), evaluate(task, T, mixed[[0] * 7]))


def test_one_step_has_no_axis_for_the_step():
    best = solve(Task(horizon=1, reward=R), T)
    np.testing.assert_array_equal(best.Q, R)
    np.testing.assert_array_equal(evaluate(Task(horizon=1, reward=R), T, best.policy), R.max(axis=1))


def test_the_plan_is_backward_induction_on_the_posterior_mean():
    fit = select(Log.from_counts(COUNTS), TASK, priors.dirichlet(T, 9), lam=1, caution=0, draws=2000)
    V, Q = backward((COUNTS + 9 * T) / 39, R, 1, 5)
    np.testing.assert_array_equal(fit.policy, Q.argmax(axis=2))
    table = fit.policy_table()
    assert table[["step", "state"]].to_numpy().tolist() == [list(cell) for cell in np.ndindex(5, 4)]
    np.testing.assert_allclose(table.value, V.ravel(), atol=0.02)
    assert (table.p_best[table.step == 4] == 1).all()
    assert fit.sample_policies(2).shape == (2, 5, 4)


def seasonal():
    """To invest pays 0 now and 3 at the next step, and to cash in pays 1 now."""
    state, action = np.tile([[0, 0, 1, 1], [0, 1, 0, 1]], 30)
    reward = np.where(state == 1, 3, 0) + (action == 0)
    return Log.from_arrays(state, np.array(["cash", "invest"])[action], action, reward=reward)


def test_acting_saving_and_comparing(tmp_path):
    fit = select(seasonal(), Task(horizon=3), draws=20)
    rows = pd.DataFrame({"state": [0, 0, 7], "week": [1, 2, 0]})
    assert fit.act(rows).tolist() == ["invest", "invest", None]
    assert fit.act(rows, step=2).tolist() == ["cash", "cash", None]
    assert fit.act(rows, step="week").tolist() == ["invest", "cash", None]
    assert "steps 0–1: invest in every state. step 2: cash in every state" in str(fit)
    for step in (3, -1, 0.5):
        with pytest.raises(InputError, match="from 0 to 2"):
            fit.act(rows, step=step)
    with pytest.raises(InputError, match="has step 3"):
        fit.act(rows.assign(week=3), step="week")
    fit.save(tmp_path / "fit.nc")
    assert_same_result(load(tmp_path / "fit.nc"), fit)
    beliefs = {"truth": priors.dirichlet(T, 50), "Q": priors.normal(R, 1)}
    comparison = compare(WORLD.sample(episodes=60), TASK, beliefs, draws=20)
    assert comparison.best == "truth"
    assert "horizon" in comparison.table.error["Q"]


def test_the_command_line_writes_a_policy_that_it_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    seasonal().to_frame().to_csv("log.csv")
    job = ["select", "log.csv", "--horizon", "2", "--draws", "20", "--json"]
    assert main([*job, "--out", "result", "--baseline-action", "cash"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [step["0"] for step in printed["policy"]] == ["invest", "cash"]
    assert printed["improvement"]["mean"] == pytest.approx(2, abs=0.2)
    assert main([*job, "--baseline", "result/policy.csv"]) == 0
    assert json.loads(capsys.readouterr().out)["improvement"]["mean"] == 0


@pytest.mark.parametrize("real_endings", [0, 0.2])
def test_the_horizon_itself_is_no_chance_of_ending(real_endings):
    rng = np.random.default_rng(0)
    length = np.minimum(rng.geometric(real_endings or 1e-9, 3000), 4)
    step = np.concatenate([np.arange(n) for n in length])
    last = step == np.repeat(length, length) - 1
    zeros = 0 * step
    log = Log.from_arrays(zeros, zeros, zeros, reward=zeros + 1, terminated=last)
    truth = sum((1 - real_endings) ** t for t in range(4))
    assert select(log, Task(horizon=4), draws=40).evaluate().mean == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Task(), "gamma.*horizon"),
        (lambda: Task(horizon=0), "at least 1"),
        (lambda: Task(horizon=2.5), "whole number"),
        (lambda: Task(horizon=10**9), "past the limit"),
        (lambda: Task(horizon=10**5, states=10**4, actions=2), "past the limit"),
        (lambda: evaluate(replace(TASK, horizon=4), T, solve(TASK, T).policy), "5 steps.*horizon of 4"),
        (lambda: select(Log.from_counts(COUNTS), replace(TASK, gamma=0.9), bound="paper"), "horizon"),
        (lambda: pbppl.paper.proven_k(replace(TASK, gamma=0.9)), "horizon"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def course(pupils=600, leaving=0.0):
    """Three lessons with no next state. Only the last pays, and more after the hint."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.repeat(range(pupils), 3), "lesson": np.tile(range(3), pupils), "level": "low"})
    frame["action"] = rng.choice(["hint", "quiz"], len(frame))
    frame["reward"] = (frame.lesson == 2) * (rng.random(len(frame)) < np.where(frame.action == "hint", 0.8, 0.4)) * 1
    return frame[frame.lesson < np.repeat(rng.geometric(leaving or 1e-9, pupils), 3)]


@pytest.mark.parametrize("last", ["truncated", "terminated"])
def test_the_last_step_needs_no_next_state(last):
    log = pbppl.read_log(course(), columns={"state": ["lesson", "level"]}, last=last)
    fit = select(log, Task(horizon=3), baseline="quiz", draws=40)
    assert fit.transitions == 1800
    assert fit.value.mean == pytest.approx(0.8, abs=0.05)
    assert fit.improvement.verdict == "probably better"


def test_drop_outs_and_completers_get_a_guarantee():
    frame = course(2000, leaving=0.2).assign(reward=1)
    task = Task(horizon=3, states=["low"], actions=["hint", "quiz"], reward_range=(0, 1))
    found = pbppl.certify(pbppl.read_log(frame, columns={"state": "level"}, last="terminated"), task, "hint")
    assert found.value.mean == pytest.approx(1 + 0.8 + 0.64, abs=0.06)
    assert 2 < found.lower < 2.44


def test_rewards_that_depend_on_the_step_are_noticed():
    fit = select(pbppl.read_log(course(), columns={"state": "level"}), Task(horizon=3), draws=40)
    assert any("depend on the step" in warning for warning in fit.warnings)


def test_a_horizon_s_guarantee_says_what_it_assumes_of_the_last_step():
    log = pbppl.Log.from_arrays([0, 1] * 20, [0] * 40, [1, 0] * 20, episode=np.arange(40) // 2)
    for when, assumed in (({"horizon": 2}, True), ({"gamma": 0.5}, False)):
        guarantee = pbppl.certify(log, pbppl.Task(reward=[[0], [1]], **when), [0, 0])
        assert ("last step can't occur earlier" in " ".join(guarantee.assumptions)) == assumed
