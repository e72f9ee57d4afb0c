import numpy as np
import pytest
from quantecon.markov import DiscreteDP

from pbppl import InputError, Log, Task, priors, select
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
    for lam, empirical, kl, objective in curve.to_numpy()[[1, 5, 10]]:
        values = [dense_values(counts / 5, R, 0.9, p).mean() for p in plain_policies(counts + lam * alpha, R, 600, rng)]
        assert empirical == pytest.approx(np.mean(values), abs=4 * np.std(values) / np.sqrt(500))
        assert kl == pytest.approx(plain_kl(counts + lam * alpha, alpha))
        penalty = np.sqrt((kl - np.log(0.05) + 4 * np.log(2) + np.log(4) + np.log(5)) / (4 * 30**2 / 2))
        assert objective == pytest.approx(empirical - penalty)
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
    with pytest.raises(InputError, match="one λ for all rows"):
        select(log, Task(0.9, reward=R), prior, bound="paper", lam="local")
    with pytest.raises(InputError, match="known rewards"):
        select(Log.from_arrays([0, 0], [0, 0], [0, 0], reward=[1, 2]), Task(0.9), bound="paper")
    counts[4] = 0
    with pytest.raises(InputError, match="below 1"):
        select(Log.from_counts(counts), Task(1, reward=R, terminal=[4]), prior, bound="paper")
    with pytest.raises(InputError, match="3 rows.*state 4, action 0.*bound='evidence'"):
        select(Log.from_counts(counts), Task(0.9, reward=R), prior, bound="paper")
