"""Tasks, and how a log completes them."""

import numpy as np
import pandas as pd
import pytest

from pbppl import InputError, Log, Task, domains, priors, read_log, select, solve
from support import log_marginal, random_problem

ZERO = np.zeros((2, 2))
STEPS = Log.from_arrays([0, 1, 0], [0, 1, 1], [1, 0, 0])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *[({"gamma": gamma}, "gamma.*from 0 to 1") for gamma in (-0.1, 1.01, np.nan, "0.9", None, True)],
        ({"gamma": 1}, "no episode ever ends"),
        ({"states": ["a", "a"]}, "'a' twice"),
        ({"states": "ab"}, "list of labels"),
        ({"states": 3}, r"reward has shape \(2, 2\).*\(3, 2\)"),
        ({"reward": np.zeros((2, 2, 3))}, r"shape \(2, 2, 2\)"),
        ({"reward": [[0, np.nan], [0, 0]]}, r"NaN at \[0, 1\]"),
        ({"reward": [[0, 1], [0]]}, "rectangular"),
        ({"reward": None}, "no rewards"),
        ({"reward_range": (1, 2)}, "outside reward_range"),
        ({"return_range": (2, 1)}, r"\(low, high\)"),
        ({"start": 7}, "unknown state 7"),
        ({"start": [[1], [0, 0]]}, "rectangular"),
        ({"start": [0.5, 0.6]}, "sum to 1"),
        ({"start": {0: 1.5, 1: -0.5}}, "negative.*state 1"),
        ({"terminal": ["end"]}, "unknown state 'end'"),
        ({"terminal": [False, True]}, "mask"),
        ({"terminal": [1]}, "index 1 goes on from the terminal state 1"),
        ({"allowed": [[1, 1], [0, 0]]}, "no allowed action in state 1"),
        ({"allowed": [[1, 2], [1, 1]]}, "mask"),
        ({"successors": np.zeros((2, 2, 1))}, "index 0 goes from state 0, action 0 to 1.*outside.*successors"),
        ({"successors": np.full((2, 2, 1), 2)}, "state indices from 0 to 1"),
        ({"successors": np.full((2, 2, 1), -1)}, "lists no state"),
        ({"tied": [[0, -1], [0, 0]]}, "tied is negative"),
        ({"tied": ZERO, "successors": [[[0, 1], [0, -1]]] * 2}, "padded in different slots"),
        ({"actions": ["keep", "sell"]}, "index 0 has an unknown action 0"),
    ],
)
def test_bad_tasks(fields, message):
    with pytest.raises(InputError, match=message):
        select(STEPS, Task(**{"gamma": 0.9, "reward": ZERO} | fields))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("bound", "pac"),
        ("lam", 1.5),
        ("lam", "all"),
        ("caution", -1),
        ("delta", 0),
        ("draws", 0),
        ("k", 5),
        ("seed", -1),
    ],
)
def test_bad_options(option, value):
    with pytest.raises(InputError, match=f"^{option}"):
        select(STEPS, Task(0.9, reward=ZERO), **{option: value})


def test_bad_transition_arrays():
    T, R, _ = random_problem(0)
    with pytest.raises(InputError, match=r"needs shape \(5, 3, 5\)"):
        solve(Task(0.9, reward=R), T.transpose(1, 0, 2))
    T[2, 1] *= 0.999
    with pytest.raises(InputError, match="sums to 0.999 at state 2, action 1"):
        solve(Task(0.9, reward=R), T)


def test_a_task_keeps_its_own_arrays():
    reward = np.zeros((2, 2))
    task = Task(0.9, reward=np.broadcast_to(reward[..., None], (2, 2, 2)))
    reward += 1
    assert not task.reward.any()


def test_fields_come_from_the_log():
    log = Log.from_arrays(
        ["b", "A", "A", "b"], [10, 2, 40, 2], ["A", "end", "b", "c"], reward=[1, 2, 3, 4], terminated=[0, 1, 0, 0]
    )
    fit = select(log, Task(0.9))
    assert (fit.task.states, fit.task.actions) == (("A", "b", "c", "end"), (2, 10, 40))
    assert fit.task.terminal == ("end",)
    np.testing.assert_array_equal(fit.task.start, [0.5, 0.5, 0, 0])
    assert fit.policy[3] == -1
    assert np.isnan(fit.trust[3]).all()
    assert fit.policy_table().basis.tolist() == ["data", "data", "none"]


def test_an_order_that_is_assumed_is_said():
    fit = select(Log.from_arrays([0, 1], ["sell", "keep"], [1, 0]), Task(0.9, reward=ZERO))
    assert "'keep', 'sell'" in fit.warnings[0]


def test_steps_that_the_task_rules_out_are_counted():
    fit = select(STEPS, Task(0.9, reward=ZERO, allowed=[[1, 0], [1, 1]]))
    assert "1 transition with an action that is not allowed" in fit.warnings[0]


@pytest.mark.parametrize(("flag", "value"), [("truncated", 10), ("terminated", 1)])
def test_only_a_terminated_step_stops_the_return(flag, value):
    zeros = np.zeros(3000)
    fit = select(Log.from_arrays(zeros, zeros, zeros, **{flag: zeros + 1}), Task(0.9, reward=[[1]]))
    assert fit.evaluate().mean == pytest.approx(value, abs=0.01)


def test_an_ending_in_a_live_state_pays_that_state_s_reward():
    n = 2000
    log = Log.from_arrays([0] * n + [1] * n, [0] * 2 * n, [1] * n + [0] * n, terminated=[1] * n + [0] * n)
    fit = select(log, Task(0.5, reward=[[[0, 8]], [[2, 0]]], start=1))
    assert fit.evaluate().mean == pytest.approx(2 + 0.5 * 8, abs=0.02)


def test_an_untried_action_does_not_win_among_negative_rewards():
    log = Log.from_arrays([0] * 6 + [1] * 3, [1] * 6 + [0] * 3, [0] * 6 + [1] * 3, reward=[-1, -2] * 3 + [-5] * 3)
    assert select(log, Task(0.9)).policy[0] == 1


def test_logged_rewards_that_follow_the_next_state_are_the_declared_ones():

    river = domains.wet_chicken()
    log = river.sample(steps=3000, seed=0, policy=np.full((25, 5), 0.2))
    logged = Task(0.95, states=25, actions=river.task.actions, start=0)
    fits = [select(log, task, river.priors["simulator"]) for task in (river.task, logged)]
    np.testing.assert_array_equal(fits[0].policy, fits[1].policy)


def test_noise_in_logged_rewards_enters_the_interval():
    reward, zeros = np.random.default_rng(0).normal(3, 2, 400), np.zeros(400)
    value = select(Log.from_arrays(zeros, zeros, zeros, reward=reward), Task(0.5), draws=4000).evaluate()
    expected = 2 * (reward.mean() + np.array([-1.966, 1.966]) * reward.std(ddof=1) / 20)
    np.testing.assert_allclose(value.interval, expected, atol=0.03)


def test_tied_rows_pool_and_an_ambiguous_one_adds_nothing():
    task = Task(0.9, reward=np.zeros((3, 1)), successors=[[[0, 1]], [[1, 2]], [[2, 2]]], tied=np.zeros((3, 1)))
    log = Log.from_arrays([0, 0, 1, 1, 1, 2, 2], [0] * 7, [0, 1, 1, 1, 2, 2, 2])
    fit = select(log, task, priors.dirichlet([[0.25, 0.75]], 4), lam=1)
    assert fit.objective == pytest.approx(log_marginal(np.array([3, 2]), np.array([1.0, 3])) - np.log(20))
    assert fit.policy_table().visits.tolist() == [5, 5, 5]
    assert "2 add no counts" in fit.summary()


def test_a_successor_listed_twice_is_one_outcome():
    task = Task(0.9, reward=np.zeros((2, 1)), successors=[[[1, 0, 1]], [[1, -1, -1]]])
    log = Log.from_arrays([0, 0, 0], [0, 0, 0], [1, 1, 0])
    fit = select(log, task, priors.dirichlet([[[0.2, 0.5, 0.3]], [[1, 0, 0]]], 4), lam=0.5)
    assert fit.objective == pytest.approx(log_marginal(np.array([2, 1]), np.array([1.25, 1.25])) - np.log(20))


def test_states_of_several_columns():
    frame = pd.DataFrame({"tier": list("aabb"), "age": [1, 2, 2, 1], "action": "x", "reward": [1, 2, 3, 4]})
    fit = select(read_log(frame, columns={"state": ["tier", "age"]}), Task(0.9, start=("a", 2)))
    assert fit.policy_table().state.tolist() == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert fit.task.start[1] == 1
