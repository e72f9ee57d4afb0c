"""Faults that users have reported against other MDP and offline-RL tools, each with the right value."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from pbppl import InputError, Task, evaluate, priors, read_log, select, solve
from pbppl.tabular.planning import linear


def log_of(rows, times=1000, **options):
    names = ["state", "action", "next_state", "reward", "terminated", "truncated"]
    return read_log(pd.DataFrame([(*row, 0, 0)[:6] for row in rows] * times, columns=names), **options)


def value(log, task):
    return select(log, task, draws=100).evaluate().mean


@pytest.mark.parametrize(("flags", "expected"), [((0, 1), 1 + 0.5 * 4), ((1, 0), 1), ((1, 1), 1)])
def test_a_time_limit_is_no_termination_even_into_a_live_state(flags, expected):
    log = log_of([("a", 0, "b", 1, *flags), ("b", 0, "b", 2, 0, 1)])
    assert value(log, Task(0.5, start="a")) == pytest.approx(expected, abs=0.02)


def test_episodes_of_one_step_and_of_unequal_length_all_count():
    frame = pd.DataFrame(
        [(episode, state, 0, 1) for episode in range(3000) for state in range(1 + episode % 3, 0, -1)],
        columns=["episode", "state", "action", "reward"],
    )
    log = read_log(frame, last="terminated")
    assert (len(log), log.n_episodes, log.skipped) == (6000, 3000, {})
    assert value(log, Task(1)) == pytest.approx(2, abs=0.02)


def test_action_ids_with_gaps_grow_no_phantoms():
    fit = select(log_of([(0, 2, 0, -3), (0, 10, 0, -1), (0, 40, 0, -2)], 20), Task(0.5), draws=40)
    assert (fit.task.actions, fit.policy_table().action.tolist()) == ((2, 10, 40), [10])
    assert fit.evaluate().mean == pytest.approx(-2)


@pytest.mark.parametrize("caution", [0, 1])
def test_an_untried_action_is_not_worth_zero(caution):
    log = log_of([("a", "tried", "a", -1), ("b", "other", "b", -5), ("b", "tried", "b", -4)], 200)
    fit = select(log, Task(0.9), caution=caution, draws=40)
    assert fit.policy_table().action[0] == "tried"


def test_a_state_seen_only_as_a_next_state_has_a_value():
    fit = select(log_of([("a", 0, "b", 1), ("a", 1, "b", 1)]), Task(0.5), draws=40)
    table = fit.policy_table()
    np.testing.assert_allclose(table.value, [2, 2])  # Every reward ever seen is 1.
    assert table.basis.tolist() == ["data", "none"]
    assert "nan" not in str(fit)


@pytest.mark.parametrize("bound", ["evidence", "paper"])
@pytest.mark.parametrize("reward", [0, 3])
def test_constant_rewards_and_tied_actions(reward, bound):
    log = log_of([(s, a, 1 - s, reward) for s in (0, 1) for a in (0, 1)], 5)
    task = Task(0.5, reward=np.full((2, 2), reward), terminal=[])
    fit = select(log, task, priors.dirichlet(np.full((2, 2, 2), 0.5), 1), bound=bound, draws=40)
    assert (fit.policy.tolist(), fit.improvement.verdict) == ([0, 0], "not shown")
    assert (*fit.evaluate().interval, fit.guarantee.lower) == pytest.approx([2 * reward] * 3)
    assert np.isfinite(fit.objective)
    assert value(log, Task(0.5)) == pytest.approx(2 * reward)


def test_ties_that_differ_by_rounding_do_not_cycle():
    T = np.random.default_rng(0).dirichlet(np.ones(30), (30, 4))
    best = solve(Task(0.999, reward=np.full((30, 4), 0.1)), T)
    assert not best.policy.any()
    np.testing.assert_allclose(best.V, 100)


def test_a_slow_sparse_ring_is_solved_exactly_and_stays_sparse():
    """Value iteration would need a million sweeps, and a dense matrix 3.2 GB."""
    S, gamma = 20_000, 0.99999
    task = Task.from_offsets(gamma, {"on": {"by": [1], "wrap": True}}, states=S, reward=np.eye(S, 1))
    tracemalloc.start()
    V = solve(task, np.ones((S, 1, 1))).V
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(V, gamma ** (-np.arange(S) % S) / (1 - gamma**S), rtol=1e-6)
    assert peak < 100e6


@pytest.mark.parametrize("transposed", [False, True])
def test_long_paths_with_rare_jumps_are_solved_without_factorising_the_jumps(monkeypatch, transposed):
    """Their LU is nearly dense: at 100,000 states it does not finish."""
    rng, S = np.random.default_rng(0), 2000
    following = np.column_stack([np.roll(np.arange(S), -1), rng.integers(S, size=(S, 3))])
    M = csr_array((np.tile([0.996, 0.001, 0.001, 0.001], S), following.ravel(), 4 * np.arange(S + 1)))
    M, b = M.T.tocsr() if transposed else M, rng.random(S)
    monkeypatch.delattr(linear, "_sparse")
    x = linear.fixed_point(M, np.zeros(S), np.zeros(S), b)
    np.testing.assert_allclose(x, np.linalg.solve(np.eye(S) - M.toarray(), b), rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_visits_from_a_single_start_are_solved_without_factorising(monkeypatch, seed):
    rng, S = np.random.default_rng(seed), 2000
    M = csr_array((np.full(2 * S, 0.49), rng.integers(S, size=2 * S), 2 * np.arange(S + 1)), shape=(S, S)).T.tocsr()
    monkeypatch.delattr(linear, "_sparse")
    x = linear.fixed_point(M, np.zeros(S), np.zeros(S), np.eye(S)[0])
    np.testing.assert_allclose(x, np.linalg.solve(np.eye(S) - M.toarray(), np.eye(S)[0]), atol=1e-11)


def test_a_slow_random_walk_is_factorised():
    """From state s, a fair walk takes s (S − 1 − s) steps to reach either end."""
    S = 5000
    task = Task.from_offsets(1, {"step": [-1, 1]}, states=S, reward=np.ones((S, 1)), terminal=[0, S - 1])
    V = evaluate(task, np.full((S, 1, 2), 0.5), [0] * S)
    np.testing.assert_allclose(V, np.arange(S) * np.arange(S)[::-1], rtol=1e-7)


def test_an_iteration_that_cannot_converge_says_so():
    with pytest.raises(InputError, match="never|for ever"):
        solve(Task(1, reward=[[1], [0]], terminal=[1]), [[[1, 0]], [[0, 1]]])


def test_a_successor_listed_twice_gets_both_probabilities():
    task = Task(0.5, reward=[[0], [1]], successors=[[[1, 0, 1]], [[1, -1, -1]]])
    V = evaluate(task, [[[0.25, 0.5, 0.25]], [[1, 0, 0]]], [0, 0])
    np.testing.assert_allclose(V, [0.5 * 0.5 * 2 / (1 - 0.25), 2])


def test_a_terminal_state_that_is_not_absorbing_still_ends_the_episode():
    task = Task(0.9, reward=[[1], [100]], terminal=[1])
    np.testing.assert_allclose(solve(task, [[[0, 1]], [[1, 0]]]).V, [1, 0])
