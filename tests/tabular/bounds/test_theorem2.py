import numpy as np
import pytest
from quantecon.markov import DiscreteDP

from pbppl import InputError, Log, Task, priors, select
from pbppl.tabular.bounds import empirical
from pbppl.tabular.bounds.coupled import nested_concentrations, nested_means
from pbppl.tabular.inference.dirichlet import DirichletFamily
from pbppl.tabular.planning.dense import DenseBatch
from pbppl.tabular.problem import resolve
from support import dense_values, dirichlet_model, plain_kl, random_problem


def plain_policies(b, R, n, rng):
    gammas = (rng.gamma(b) for _ in range(n))
    return np.array([DiscreteDP(R, g / g.sum(-1, keepdims=True), 0.9).solve("pi").sigma for g in gammas])


def test_the_curve_matches_a_plain_loop():
    T, R, counts = random_problem(0, 4, 2, n=5)
    alpha, rng = 10 * np.roll(T, 1, axis=1), np.random.default_rng(0)
    fit = select(Log.from_counts(counts), Task(0.9, reward=R), dirichlet_model(alpha), bound="paper", k=30, draws=3000)
    curve = fit.curve
    np.testing.assert_allclose(curve.lam, np.arange(11) / 10)
    for lam, value, kl, objective in curve.to_numpy()[[1, 5, 10]]:
        values = [dense_values(counts / 5, R, 0.9, p).mean() for p in plain_policies(counts + lam * alpha, R, 600, rng)]
        assert value == pytest.approx(np.mean(values), abs=4 * np.std(values) / np.sqrt(500))
        assert kl == pytest.approx(plain_kl(counts + lam * alpha, alpha))
        penalty = np.sqrt((kl - np.log(0.05) + 4 * np.log(2) + np.log(4) + np.log(5)) / (4 * 30**2 / 2))
        assert objective == pytest.approx(value - penalty)
    assert (curve.kl[0], curve.objective[0]) == (np.inf, -np.inf)
    assert (fit.lam, fit.objective) == (curve.lam[curve.objective.argmax()], curve.objective.max())
    assert any("score" in warning for warning in fit.warnings)


@pytest.mark.parametrize("by_outcome", [False, True])
def test_the_proven_constant(by_outcome):
    T, R, counts = random_problem(1, 4, 2, n=5)
    R = np.random.default_rng(0).random(T.shape) if by_outcome else R
    fit = select(Log.from_counts(counts), Task(0.9, reward=R), priors.dirichlet(T, 5), bound="paper", draws=20)
    k = 2 * 0.01 / np.ptp(R) if by_outcome else 0.01 / (0.9 * np.ptp(R))
    row = fit.curve.iloc[-1]
    assert row.empirical - row.objective == pytest.approx(np.sqrt((row.kl + np.log(20 * 16 * 4 * 5)) / (2 * k**2)))
    assert not any("score" in warning for warning in fit.warnings)


@pytest.mark.parametrize("site", ["T", "Q"])
def test_the_penalty_takes_the_thinnest_row_and_counts_an_ending_as_a_reward_of_0(site):
    T, R, counts = random_problem(1, 4, 2, n=5)
    counts[1:] *= 3
    counts[3] = 0
    prior = priors.dirichlet(T, 5) if site == "T" else priors.normal(R, 1)
    fit = select(Log.from_counts(counts), Task(0.9, reward=R + 1, terminal=[3]), prior, bound="paper", draws=20)
    row, span = fit.curve.iloc[-1], R[:3].max() + 1
    if site == "T":
        penalty = np.sqrt((row.kl + np.log(20 * 16 * 4 * 5)) / 2) * 0.9 * span / 0.01
    else:
        penalty = np.sqrt((row.kl + np.log(20 * 4 * 2 * 5)) / 8) * span / 0.01
    assert row.empirical - row.objective == pytest.approx(penalty)


def test_sampled_policies_have_the_posterior_s_frequencies():
    T, R, counts = random_problem(2, 4, 2, n=3)
    fit = select(Log.from_counts(counts), Task(0.9, reward=R / 5), priors.dirichlet(T, 4), bound="paper", lam=0.5)
    ours = fit.sample_policies(3000, seed=1)
    theirs = plain_policies(counts + 2 * T, R / 5, 1500, np.random.default_rng(0))
    assert ours.shape == (3000, 4)
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.06)
    np.testing.assert_allclose(fit.policy_table().p_best, (theirs == fit.policy).mean(0), atol=0.07)
    np.testing.assert_array_equal(ours, fit.sample_policies(3000, seed=1))


def test_trust_adapts_with_a_tuned_constant(chain):
    log = chain.sample(10, seed=0)
    good, bad = (select(log, chain.task, p, bound="paper", k=200, draws=200).lam for p in chain.priors.values())
    assert bad < good


def test_a_contradicted_zero_falls_back_to_no_trust():
    log = Log.from_counts([[[1, 3]], [[2, 2]]])
    fit = select(log, Task(0.9, reward=[[0], [1]]), priors.dirichlet([[[1, 0]], [[0.5, 0.5]]], 10), bound="paper")
    assert fit.lam == 0
    assert np.isposinf(fit.curve.kl).all()
    assert "falls back to 0" in fit.warnings[0]


def test_what_the_theorem_needs():
    T, R, counts = random_problem(0)
    log, prior = Log.from_counts(counts), priors.dirichlet(T, 5)
    with pytest.raises(InputError, match="one λ for all pairs"):
        select(log, Task(0.9, reward=R), prior, bound="paper", lam="local")
    with pytest.raises(InputError, match="known rewards"):
        select(Log.from_arrays([0, 0], [0, 0], [0, 0], reward=[1, 2]), Task(0.9), bound="paper")
    counts[4] = 0
    with pytest.raises(InputError, match="below 1"):
        select(Log.from_counts(counts), Task(1, reward=R, terminal=[4]), prior, bound="paper")
    with pytest.raises(InputError, match="3 pairs.*state 4, action 0.*bound='evidence'"):
        select(Log.from_counts(counts), Task(0.9, reward=R), prior, bound="paper")


def awkward_problem(S):
    """Listed successors with padding, tied rows, a terminal state, forbidden actions and rewards by outcome."""
    rng = np.random.default_rng(S)
    successors = np.array([[rng.choice(S, 3, replace=False) for _ in range(3)] for _ in range(S)])
    successors[:, 2, 2] = -1
    allowed = rng.random((S, 3)) < [1, 0.7, 0.7]
    tied = 3 * (np.arange(S)[:, None] // 2) + np.arange(3)
    reward = rng.normal(size=(S, 3, 3))
    task = Task(0.95, reward=reward, successors=successors, allowed=allowed, tied=tied, terminal=[S - 1])
    counts = np.zeros((S, 3, S))
    for s, a in np.argwhere(allowed[:-1]):
        listed = successors[s, a][successors[s, a] >= 0]
        counts[s, a, listed] = rng.multinomial(3, np.ones(len(listed)) / len(listed))
    return task, Log.from_counts(counts), (successors >= 0) / (successors >= 0).sum(-1, keepdims=True)


def beliefs(log, task, prior, grid):
    problem = resolve(task, log)
    family = DirichletFamily(problem, prior.read(problem), 0.0)
    return [family.at(lam).belief for lam in grid]


def test_the_dense_solver_agrees_with_the_sparse_one_draw_for_draw(monkeypatch):
    task, log, T = awkward_problem(12)
    family = beliefs(log, task, priors.dirichlet(T, 6), [0, 0.5, 1])
    dense = empirical.empirical_values(family, 150, seed=0)
    monkeypatch.setattr(empirical, "LISTED", 0)
    np.testing.assert_allclose(dense, empirical.empirical_values(family, 150, seed=0), rtol=1e-10)
    assert len(set(dense)) == 3


def test_the_dense_solver_finds_a_far_reward_and_gives_ties_to_the_first_action():
    S, state = 30, np.arange(30)
    moves, reward = np.zeros((S, 3, S, 1)), np.zeros((S, 3, 1))
    moves[state, 0, state] = moves[state, 1, np.minimum(state + 1, S - 1)] = 1
    moves[:, 2], reward[:, 0], reward[-1] = moves[:, 1], 0.01, 1
    assert DenseBatch(moves, np.full((S, 3, 1), 0.99), reward).optimal()[:, 0].tolist() == [1] * (S - 1) + [0]


def test_draws_are_reweighted_only_where_the_weights_hold_up():
    """The mean of a Dirichlet is known, and each call of f is one set of draws to solve."""
    for n, most, least in [(2, 11, 6), (300, 3, 1)]:
        T, R, counts = random_problem(3, 3, 2, n=n)
        counts, T = counts + n // 10, (T + 1 / 3) / 2
        family = beliefs(Log.from_counts(counts), Task(0.9, reward=R), priors.dirichlet(T[::-1], 8), np.arange(11) / 10)
        (cells, alpha), calls = nested_concentrations(family), []

        def f(variates, calls=calls):
            calls.append(1)
            return variates[0] / variates[:3].sum(axis=0)

        means = list(nested_means(f, cells, alpha, 20_000, 0.8, np.random.default_rng(0)))
        exact = alpha[:, 0] / alpha[:, :3].sum(axis=1)
        error = np.sqrt(exact * (1 - exact) / (alpha[:, :3].sum(axis=1) + 1) / 16_000)
        assert (np.abs(means - exact) <= 4 * error).all()
        assert np.ptp(exact) > 10 * error.max()
        assert least <= len(calls) <= most
