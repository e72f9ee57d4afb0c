"""Planning where rewards or values differ by many orders of magnitude."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from pbppl import Log, Task, evaluate, select, solve
from support import random_problem


@pytest.mark.parametrize("huge", [-1e15, 1e15, -1e100])
@pytest.mark.parametrize(("S", "when"), [(8, {"gamma": 0.9}), (260, {"gamma": 0.9}), (8, {"horizon": 4})])
def test_huge_rewards_out_of_reach_change_nothing(huge, S, when):
    T, R, _ = random_problem(S, S, branching=3)
    wide_T = np.zeros((2 * S, 3, 2 * S))
    wide_T[::2, :, ::2] = T
    wide_T[1::2, :, ::2] = T[:, ::-1]  # These lead into the others, which lets a solver mix their equations.
    wide_R = np.full((2 * S, 3), huge)
    wide_R[::2] = R
    alone = solve(Task(reward=R, **when), T)
    beside = solve(Task(reward=wide_R, **when), wide_T)
    np.testing.assert_array_equal(beside.policy[..., ::2], alone.policy)
    np.testing.assert_allclose(beside.V[..., ::2], alone.V, rtol=1e-5)
    np.testing.assert_allclose(evaluate(Task(reward=wide_R, **when), wide_T, beside.policy)[..., ::2], alone.V, 1e-5)


def test_a_huge_penalty_beside_an_ending_changes_nothing():
    T = np.zeros((3, 2, 3))
    T[..., 2] = 1
    assert solve(Task(1, reward=[[1, 1.5], [-1e15, -1e15], [0, 0]], terminal=2), T).policy[0] == 1


@pytest.mark.parametrize("constant", [1e12, -1e12])
@pytest.mark.parametrize("when", [{"gamma": 0}, {"gamma": 0.999}, {"horizon": 1}, {"horizon": 30}])
@pytest.mark.parametrize("S", [12, 260])
def test_a_constant_in_all_rewards_changes_no_decision(constant, when, S):
    T, R, _ = random_problem(1, S, branching=4)
    R = np.round(16 * R) / 16
    plain = solve(Task(reward=R, **when), T)
    shifted = solve(Task(reward=R + constant, **when), T)
    taken = np.take_along_axis(plain.Q, shifted.policy[..., None], axis=-1)[..., 0]
    np.testing.assert_allclose(taken, plain.V, atol=0.01)  # A reward of 1e12 is itself only known to 1e-4.
    steps = solve(Task(reward=np.ones_like(R), **when), T).V
    np.testing.assert_allclose(shifted.V, plain.V + constant * steps, rtol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_a_discount_next_to_1_agrees_with_exact_arithmetic(seed):
    rng = np.random.default_rng(seed)
    gamma = 1 - 1e-12
    leaving = rng.integers(1, 8, (2, 3)) / 8
    T = np.stack([[1 - leaving[0], leaving[1]], [leaving[0], 1 - leaving[1]]], axis=-1)
    R = 1 + rng.random((2, 3)) / 100

    def value(policy):
        """Of state 0, by Cramer's rule."""
        (a, b), (c, d) = ([Fraction(gamma) * Fraction(p) for p in T[s, policy[s]]] for s in range(2))
        return (Fraction(R[0, policy[0]]) * (1 - d) + b * Fraction(R[1, policy[1]])) / ((1 - a) * (1 - d) - b * c)

    best = max(product(range(3), repeat=2), key=value)
    solution = solve(Task(gamma, reward=R), T)
    assert tuple(solution.policy) == best
    assert solution.V[0] == pytest.approx(float(value(best)), rel=1e-9)


def test_a_fit_keeps_a_discount_next_to_1():
    log = Log.from_arrays(["s"] * 60, ["a", "b"] * 30, ["s"] * 60, reward=[1, 2] * 30)
    fit = select(log, Task(1 - 1e-12), draws=20)
    assert (fit.evaluate().mean, fit.value.mean) == pytest.approx((2e12, 2e12), rel=1e-3)


def test_the_paper_s_bound_is_not_blurred_by_a_constant():
    _, R, counts = random_problem(0, 4, n=30)
    R = np.round(16 * R) / 16
    fits = [select(Log.from_counts(counts), Task(0.9, reward=R + c), bound="paper", draws=50) for c in (0, 1e12)]
    plain, shifted = (fit.curve.empirical[0] for fit in fits)
    assert shifted - 1e13 == pytest.approx(plain, abs=0.05)
