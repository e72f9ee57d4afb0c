from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP

from pbppl import InputError, Task, evaluate, solve
from support import dense_values, random_problem, random_T


@pytest.mark.parametrize("gamma", [0.0, 0.5, 0.99, 0.9999])
@pytest.mark.parametrize(("S", "branching"), [(6, 6), (40, 2), (300, 3)])
def test_agrees_with_quantecon(gamma, S, branching):
    T, R, _ = random_problem(S, S, branching=branching)
    allowed = np.random.default_rng(0).random(R.shape) < 0.8
    allowed[:, 1] = True
    theirs = DiscreteDP(np.where(allowed, R, -np.inf), T, gamma).solve("policy_iteration")
    ours = solve(Task(gamma, reward=R, allowed=allowed), T)
    np.testing.assert_array_equal(ours.policy, theirs.sigma)
    np.testing.assert_allclose(ours.V, theirs.v, rtol=1e-9)
    np.testing.assert_allclose(ours.Q, np.where(allowed, R + gamma * T @ theirs.v, -np.inf), rtol=1e-9)


@pytest.mark.parametrize("S", [600, 3000])
def test_a_ring_on_which_iterative_solvers_stall(S):
    states, gamma = np.arange(S), 0.9999
    reward = np.zeros((S, 2))
    reward[-1, 1] = 1
    task = Task(gamma, reward=reward, successors=np.stack([states, (states + 1) % S], axis=1)[..., None])
    best = solve(task, np.ones((S, 2, 1)))
    assert (best.policy == 1).all()
    np.testing.assert_allclose(best.V, gamma ** (S - 1 - states) / (1 - gamma**S), rtol=1e-9)


@given(st.integers(0, 10_000))
def test_undiscounted_optimum_is_the_best_of_all_policies(seed):
    rng = np.random.default_rng(seed)
    T = random_T(rng, 5, 2, branching=int(rng.integers(1, 3)))
    T[:, 1] = 0.8 * T[:, 1] + 0.2 * np.eye(5)[4]
    R = -1.0 * rng.integers(0, 3, (5, 2))
    R[:, 1] += rng.integers(0, 3, 5)
    T[4], R[4] = np.eye(5)[4], 0
    values = [dense_values(T, R, 1 - 1e-10, np.array([*policy, 0])) for policy in product(range(2), repeat=4)]
    task = Task(1, reward=R, terminal=[4])
    best = solve(task, T)
    np.testing.assert_allclose(best.V, np.max(values, axis=0), atol=1e-4)
    np.testing.assert_allclose(evaluate(task, T, best.policy), best.V, atol=1e-9)
    assert best.policy[4] == -1


WAIT_OR_LEAVE = np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]])


@pytest.mark.parametrize(("reward", "action", "value"), [((0, 1), 1, 1), ((-1, -5), 1, -5), ((0, -1), 0, 0)])
def test_undiscounted_loops(reward, action, value):
    best = solve(Task(1, reward=[reward, (0, 0)], terminal=[1]), WAIT_OR_LEAVE)
    assert (best.policy[0], best.V[0]) == (action, value)


def test_a_loop_that_pays_for_ever_is_named():
    task = Task(1, states=["spin", "out"], reward=[[1, 0], [0, 0]], terminal="out")
    with pytest.raises(InputError, match="never ends.*'spin'"):
        solve(task, WAIT_OR_LEAVE)
    with pytest.raises(InputError, match="never ends.*'spin'"):
        evaluate(task, WAIT_OR_LEAVE, [0, 0])


def test_ties_go_to_the_first_action():
    T, R, _ = random_problem(1, 30, 1)
    assert not solve(Task(0.9999, reward=np.tile(R, 3)), np.tile(T, (1, 3, 1))).policy.any()
    assert not solve(Task(0.9, reward=np.ones((5, 3))), random_problem(2)[0]).policy.any()


def test_every_form_of_policy():
    T, _, _ = random_problem(3, 3, 2)
    R = np.random.default_rng(0).normal(size=T.shape)
    task = Task(0.9, states=list("xyz"), actions=["u", "v"], reward=R)
    expected = dense_values(T, R, 0.9, [1, 0, 1])
    for policy in ([1, 0, 1], np.eye(2)[[1, 0, 1]], {"z": "v", "x": "v", "y": {"u": 1.0}}):
        np.testing.assert_allclose(evaluate(task, T, policy), expected)
    mixed = np.linalg.solve(np.eye(3) - 0.9 * T.mean(1), (T * R).sum(-1).mean(1))
    np.testing.assert_allclose(evaluate(task, T, np.full((3, 2), 0.5)), mixed)


def test_successors_and_ties_match_the_dense_table():
    rng = np.random.default_rng(0)
    successors = rng.integers(6, size=(6, 2, 3))  # with repeats
    successors[:, 1, 2] = -1
    shared, R = np.array([[0.2, 0.5, 0.3], [0.6, 0.4, 0]]), rng.random((6, 2, 3))
    T = np.zeros((6, 2, 6))
    for s, a, k in np.ndindex(successors.shape):
        T[s, a, successors[s, a, k]] += shared[a, k]
    sparse = solve(Task(0.95, reward=R, successors=successors, tied=np.tile([0, 1], (6, 1))), shared)
    np.testing.assert_allclose(sparse.V, DiscreteDP((R * shared).sum(-1), T, 0.95).solve("policy_iteration").v)


def test_float32_rounding_does_not_leak_value():
    T = random_problem(0, 50)[0].astype(np.float32)
    np.testing.assert_allclose(solve(Task(0.9999, reward=np.ones((50, 3))), T).V, 1e4, rtol=1e-9)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 0], r"shape \(2,\)"),
        ([0, 2, 0], "index 2 in state 1"),
        ([0, -1, 0], "index -1 in state 1"),
        ([0, 0.5, 0], "whole numbers"),
        ([1, 0, 0], "not allowed"),
        ({0: 0, 1: 0}, "no action for state 2"),
        ({0: 0, 1: 0, 2: "go"}, "unknown action 'go'"),
        (np.full((3, 2), 0.4), "sum to 1"),
    ],
)
def test_bad_policies(policy, message):
    T, R, _ = random_problem(0, 3, 2)
    with pytest.raises(InputError, match=message):
        evaluate(Task(0.9, reward=R, allowed=[[1, 0], [1, 1], [1, 1]]), T, policy)
