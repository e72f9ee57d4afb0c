"""Policies as people state them, `allowed="logged"`, and endings that enter a terminal state."""

import numpy as np
import pandas as pd
import pytest

from pbppl import InputError, Task, certify, evaluate, priors, read_log, select
from support import random_problem

T, R, _ = random_problem(0, S=3, A=2)
TASK = Task(0.9, states=[10, 20, 30], actions=["wait", "call"], reward=R)


@pytest.mark.parametrize(
    ("policy", "indices"),
    [
        ("call", [1, 1, 1]),
        (lambda rows: "wait", [0, 0, 0]),
        (lambda rows: np.where(rows.state > 10, "call", "wait"), [0, 1, 1]),
        (lambda rows: rows.state.map({10: "call", 20: "wait", 30: "wait"})[::-1], [1, 0, 0]),
        (lambda rows: np.eye(2)[[1, 0, 1]], [1, 0, 1]),
        (lambda rows: pd.DataFrame({"call": [1, 1, 0], "wait": [0, 0, 1]}), [1, 1, 0]),
    ],
)
def test_labels_and_functions(policy, indices):
    np.testing.assert_array_equal(evaluate(TASK, T, policy), evaluate(TASK, T, indices))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("cal", "unknown action 'cal'.*Did you mean 'call'"),
        (lambda rows: rows.tier, "AttributeError.*columns 'state'"),
        (lambda rows: ["call"], "got 3 rows"),
        (lambda rows: None, "got 3 rows"),
        (lambda rows: np.ones((3, 2)), "must sum to 1"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(InputError, match=message):
        evaluate(TASK, T, policy)


def customers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"segment": rng.choice(["new", "old"], 400), "tier": rng.integers(1, 3, 400)})
    frame["action"] = np.where(frame.tier == 1, "wait", rng.choice(["wait", "call"], 400))
    frame["reward"] = -1.0 + (frame.action == "call")
    return read_log(
        frame.rename(columns={"action": "offer"}), columns={"state": ["segment", "tier"], "action": "offer"}
    )


def test_a_function_and_the_report_use_the_log_s_columns():
    def rule(rows):
        return np.where((rows.segment == "old") & (rows.tier == 2), "call", "wait")

    task = Task(0.5, reward_range=(-1, 0))
    fit = select(customers(), task, baseline=rule, draws=20)
    same = {state: "call" if state == ("old", 2) else "wait" for state in fit.task.states}
    assert fit.evaluate(rule).mean == fit.evaluate(same).mean
    assert certify(customers(), task, rule).lower == certify(customers(), task, same).lower
    assert all(f">{name} </th>" in fit._page().decode() for name in ("segment", "tier"))
    assert "Recommended offer" in fit._page().decode()
    assert "offer by segment, tier: " in str(fit)


@pytest.mark.parametrize("holdout", [0, 0.5])
def test_only_logged_pairs_are_allowed(holdout):
    task = Task(0.5, allowed="logged", reward_range=(-1, 9))
    fit = select(customers(), task, caution=0, holdout=holdout, draws=20)
    assert fit.task.allowed.tolist() == [[False, True], [True, True]] * 2
    assert fit.policy_table().action.tolist() == ["wait", "call"] * 2
    assert "Verdict" in str(fit)
    with pytest.raises(InputError, match="needs a log"):
        evaluate(Task(0.9, reward=R, allowed="logged"), T, 0)


@pytest.mark.parametrize("successors", [None, np.broadcast_to([0, 1], (2, 1, 2))])
def test_churn_enters_the_one_terminal_state(successors):
    months = np.minimum(np.random.default_rng(0).geometric(0.3, 500), 30)
    frame = pd.DataFrame({"episode": np.repeat(range(500), months), "state": "here", "action": "keep", "reward": 1})
    frame["time"] = frame.groupby("episode").cumcount()
    task = Task(0.9, states=["here", "gone"], actions=["keep"], terminal=["gone"], successors=successors)
    log = read_log(frame, last="churn")
    fit = select(log, task, priors.dirichlet([[[0.7, 0.3]], [[0, 1]]], 200), lam="global", draws=40)
    assert fit.lam > 0.5
    assert fit.evaluate().mean == pytest.approx(1 / (1 - 0.9 * 0.7), abs=0.2)
