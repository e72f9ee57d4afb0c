"""The evidence bound and the cautious planner, against dense arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import digamma, gammaln, softmax, xlogy

from pbppl import Log, Task, domains, priors, select
from pbppl.modelling.divergence import dirichlet_kl
from pbppl.tabular.inference.repair import repair
from pbppl.tabular.planning import optimal_plan
from pbppl.tabular.posterior.cautious import cautious_model
from support import GRID, dense_values, dirichlet_model, log_marginal, random_problem, value_iteration

SIZES = pytest.mark.parametrize("S", [5, 60], ids=["listed", "sparse"])


def partly_wrong(S, seed=0):
    """A task, counts with unvisited rows, and a sparse α that is wrong in half the states."""
    T, _, counts = random_problem(seed, S, n=12, branching=3)
    counts[::4, 0] = 0
    alpha = 15 * T
    alpha[::2] = np.roll(alpha[::2], 1, axis=-1)
    return Task(0.9, reward=np.random.default_rng(seed).random(T.shape)), counts, alpha


def levels(alpha):
    return np.stack([lam * alpha + (1 - lam) / alpha.shape[-1] for lam in GRID])


def plain_mixture(log_m, visited, weight=1.0):
    """φ, by the fixed-point iteration with no acceleration."""
    a = np.ones(log_m.shape[-1])
    for _ in range(3000):
        a = 1 + (softmax(log_m + digamma(a), axis=-1) * (weight * visited)[..., None]).reshape(-1, len(a)).sum(0)
    return np.where(visited[..., None], softmax(log_m + digamma(a), axis=-1), a / a.sum())


def plain_screen(counts, alpha):
    """How far each row passes, with every probability written out."""
    raced = np.isin(GRID, [0, 0.4])
    m = [np.exp(log_marginal(counts, levels(np.roll(alpha, i, axis=1))[raced])).mean(0) for i in range(3)]
    own, other = m[0], (m[1] + m[2]) / 2
    kinds = np.stack([0.95 * own + 0.05 * other, 0.05 * own + 0.95 * other], axis=-1)
    chance = plain_mixture(np.log(kinds).sum(1), counts.sum((1, 2)) > 0)[:, None]
    return np.minimum(1, 2 * (chance * own[..., None] * [0.95, 0.05] / kinds).sum(-1))


def plain_local_trust(counts, declared, alpha):
    """φ and the objective, less the cost of the repair that gave alpha."""
    visited, passing = counts.sum(-1) > 0, plain_screen(counts, declared)
    log_m = np.moveaxis(log_marginal(counts, levels(alpha)), 0, -1)
    phi = passing[..., None] * plain_mixture(log_m, visited, passing)
    phi[..., 0] += 1 - passing
    a = 1 + phi[visited].sum(0)
    log_w = digamma(a) - digamma(a.sum())
    kl = gammaln(a.sum()) - gammaln(a).sum() - gammaln(len(a)) + (a - 1) @ log_w
    terms = phi * (np.where(phi > 0, log_m, 0) + log_w) - xlogy(phi, phi)
    return phi, terms[visited].sum() - kl - np.log(20)


def cautious_backup(counts, named, even, phi, X, caution):
    """Q from X = r + γV, for (J, S, A, S) named pseudo-counts, and (J,) even ones."""
    n, seen = counts.sum(-1), counts.any(axis=1, keepdims=True)
    unvisited, extent = caution * (0.5 + 1.5 * np.reshape(even, (-1, 1, 1))), min(caution, 1)
    imaginary = np.where(n, np.maximum(caution - n / min(n[n > 0].mean(), 16), 0) / 2, unvisited)
    near = (seen + 1 / len(seen)) / (seen.sum(-1, keepdims=True) + 1)
    reference = extent * near + (1 - extent) / len(seen)
    even = np.reshape(even, (-1, 1, 1))
    each = np.moveaxis(phi, -1, 0) / ((counts + named).sum(-1) + even + imaginary)
    known = (each[..., None] * (counts + named)).sum(0)
    evenly = (each * even).sum(0)
    dropped = 0.9 * extent * evenly * (n > 0)
    known *= 1 + (dropped / np.maximum(known.sum(-1), 1e-300))[..., None]
    chances = known + (evenly - dropped)[..., None] * reference
    return (chances * X).sum(-1) + (each * imaginary).sum(0) * X.min(-1)


def uncorrected_policy(fit, caution):
    """The cautious model's own optimum, before its advantages are corrected."""
    belief = fit._learned.belief
    pairs = optimal_plan(*cautious_model(belief.cells, *belief.parts(caution), belief.problem.rewards, caution)).pairs
    return belief.problem.layout.action[pairs]


@pytest.mark.parametrize(("S", "caution"), [(5, 0), (5, 0.5), (5, 1), (60, 0), (60, 1), (60, 4), (210, 1)])
def test_local_trust_and_the_cautious_policy(S, caution):
    task, counts, alpha = partly_wrong(S)
    alpha[1::4] = np.roll(alpha[1::4], 1, axis=1)
    fit = select(Log.from_counts(counts), task, dirichlet_model(alpha), caution=caution)
    belief = fit._learned.belief
    repaired = np.zeros(alpha.shape)
    repaired.reshape(-1, S)[belief.cells.group, belief.cells.slot] = belief.alpha
    phi, objective = plain_local_trust(counts, alpha, repaired)
    objective -= repair(belief.cells, belief.declared, belief.flat).kl
    np.testing.assert_allclose(fit.trust, phi @ GRID, atol=1e-5)
    assert fit.objective == pytest.approx(objective, abs=1e-4)
    assert fit.lam == pytest.approx((phi @ GRID)[counts.sum(-1) > 0].mean(), abs=1e-5)
    named, even = np.multiply.outer(GRID, repaired), 1 - np.array(GRID)
    Q = value_iteration(lambda V: cautious_backup(counts, named, even, phi, task.reward + 0.9 * V, caution), S, 60)
    np.testing.assert_array_equal(uncorrected_policy(fit, caution) if caution else fit.policy, Q.argmax(1))


def test_a_prior_that_confuses_actions_is_set_aside_though_it_beats_the_reference():
    puddle = domains.puddle()
    log, confused = puddle.sample(4), priors.dirichlet(np.roll(puddle.T, 1, axis=1), 20)
    assert select(log, puddle.task, confused, lam="global").objective > select(log, puddle.task).objective + 100
    assert select(log, puddle.task, confused).lam < 0.03


def test_the_screen_passes_a_prior_that_is_alike_for_all_actions_or_wrong_about_only_one(monkeypatch):
    monkeypatch.setattr("pbppl.tabular.inference.repair._DIRECTIONS", np.array([0, -np.inf]))
    T, R, counts = random_problem(0, 30, n=20, branching=3)
    log, task = Log.from_counts(counts), Task(0.9, reward=R)
    alike, one_wrong = np.broadcast_to(T.mean(1, keepdims=True), T.shape), T.copy()
    one_wrong[:, 0] = T[:, 1]
    phi = plain_mixture(np.moveaxis(log_marginal(counts, levels(9 * alike)), 0, -1), counts.any(-1))
    np.testing.assert_allclose(select(log, task, priors.dirichlet(alike, 9)).trust, phi @ GRID, atol=1e-4)
    by_action = select(log, task, priors.dirichlet(one_wrong, 20)).trust.mean(0)
    assert by_action[0] < 0.05 < 0.7 < by_action[1:].min()


@SIZES
def test_global_trust_takes_the_best_evidence_and_pays_for_the_choice(S):
    task, counts, alpha = partly_wrong(S)
    fit = select(Log.from_counts(counts), task, dirichlet_model(alpha), lam="global", delta=0.1)
    expected = log_marginal(counts, levels(alpha)).sum((1, 2)) - np.log(10) - np.log(11)
    curve = fit.curve
    assert list(curve) == ["lam", "empirical", "kl", "objective"]
    np.testing.assert_allclose(curve.objective, expected)
    np.testing.assert_allclose(curve.empirical - curve.kl - np.log(10), expected)
    assert (fit.lam, fit.objective) == (GRID[expected.argmax()], pytest.approx(expected.max()))
    assert expected[-1] == -np.inf


def test_full_trust_is_the_conjugate_posterior():
    T, R, counts = random_problem(0)
    alpha, rng = 8 * T + 0.3, np.random.default_rng(0)
    fit = select(Log.from_counts(counts), Task(0.9, reward=R), dirichlet_model(alpha), lam=1, caution=0, draws=4000)
    b = counts + alpha
    mean = b / b.sum(-1, keepdims=True)
    np.testing.assert_array_equal(fit.policy, value_iteration(lambda V: R + 0.9 * mean @ V, 5).argmax(1))
    assert fit.objective == pytest.approx(log_marginal(counts, alpha).sum() - np.log(20))

    drawn = fit.to_arviz(groups=["posterior"]).posterior["T"].values.reshape(-1, *T.shape)
    variance = mean * (1 - mean) / (b.sum(-1, keepdims=True) + 1)
    assert (np.abs(drawn.mean(0) - mean) < 4.5 * np.sqrt(variance / 4000)).all()
    np.testing.assert_allclose(drawn.var(0), variance, rtol=0.3)

    gammas = rng.gamma(b, size=(20_000, *b.shape))
    log_T = np.log(gammas / gammas.sum(-1, keepdims=True))

    def log_density(c):
        return ((c - 1) * log_T).sum((1, 2, 3)) + gammaln(c.sum(-1)).sum() - gammaln(c).sum()

    ratio = log_density(b) - log_density(alpha)
    assert fit.kl == pytest.approx(ratio.mean(), abs=4 * ratio.std() / np.sqrt(len(ratio)))
    assert dirichlet_kl(b.ravel(), alpha.ravel(), np.arange(b.size) // 5) == pytest.approx(fit.kl)
    assert fit.kl_se == 0


@SIZES
def test_no_trust_is_no_prior(S):
    task, counts, alpha = partly_wrong(S)
    log = Log.from_counts(counts)
    ignored, none = select(log, task, dirichlet_model(alpha), lam=0), select(log, task)
    np.testing.assert_array_equal(ignored.policy, none.policy)
    assert (ignored.objective, ignored.kl) == pytest.approx((none.objective, none.kl))
    assert none.objective == pytest.approx(log_marginal(counts, levels(alpha)[0]).sum() - np.log(20))
    assert ignored.evaluate().mean == pytest.approx(none.evaluate().mean, rel=0.01)
    assert none.lam == 0


@SIZES
def test_the_credible_interval_matches_dense_draws(S):
    """With many states, draws break sticks in place of touching every state."""
    task, counts, alpha = partly_wrong(S)
    fit = select(Log.from_counts(counts // 3), task, dirichlet_model(alpha), lam=0.1, draws=1500)
    rng = np.random.default_rng(1)
    gammas = (rng.gamma(counts // 3 + 0.1 * alpha + 0.9 / S) for _ in range(1500))
    J = [dense_values(g / g.sum(-1, keepdims=True), task.reward, 0.9, fit.policy).mean() for g in gammas]
    assert fit.evaluate().mean == pytest.approx(np.mean(J), abs=0.15 * np.std(J))
    np.testing.assert_allclose(fit.evaluate().interval, np.quantile(J, [0.025, 0.975]), atol=0.4 * np.std(J))


@pytest.mark.parametrize("strength", [1e-6, 1e12])
def test_extreme_strengths(strength):
    T, R, counts = random_problem(0)
    counts[0] = 0
    fit = select(Log.from_counts(counts), Task(0.9, reward=R), priors.dirichlet(T, strength), lam=1)
    assert 0 < fit.evaluate().mean < 10
    assert np.isfinite(fit.objective)
    if strength > 1:
        assert fit.objective == pytest.approx((counts * np.log(T)).sum() - np.log(20), abs=1e-6)


def test_data_overrule_a_zero():
    log, task = Log.from_counts([[[0, 50]], [[0, 50]]]), Task(0.5, reward=[[0], [1]], start=0)
    stuck = priors.dirichlet([[[1, 0]], [[0, 1]]], 1000)
    fit = select(log, task, stuck)
    assert fit.trust[0, 0] < 0.001 < 0.3 < fit.trust[1, 0]
    assert fit.evaluate().mean == pytest.approx(1, abs=0.05)
    certain = select(log, task, stuck, lam=1)
    assert (certain.objective, certain.kl) == (-np.inf, np.inf)
    assert "zero weight, first at state 0" in certain.warnings[0]


@given(st.integers(0, 10_000))
def test_relabelling_changes_only_the_labels(seed):
    task, counts, alpha = partly_wrong(6, seed)
    fit = select(Log.from_counts(counts), task, priors.dirichlet(alpha / 15, 15))
    rng = np.random.default_rng(seed)
    s, a = rng.permutation(6), rng.permutation(3)
    names, verbs, shuffle = np.array(list("qwerty")), np.array([40, 2, 10]), np.ix_(s, a, s)
    steps = rng.permutation(np.repeat(np.argwhere(counts), counts[counts > 0], axis=0))
    renamed = select(
        Log.from_arrays(names[steps[:, 0]], verbs[steps[:, 1]], names[steps[:, 2]]),
        Task(0.9, states=names[s], actions=verbs[a], reward=task.reward[shuffle]),
        priors.dirichlet(alpha[shuffle] / 15, 15),
    )
    np.testing.assert_array_equal(a[renamed.policy], fit.policy[s])
    np.testing.assert_allclose(renamed.trust, fit.trust[np.ix_(s, a)], atol=1e-6)
    assert renamed.objective == pytest.approx(fit.objective)


@pytest.mark.parametrize("seed", range(4))
def test_cautious_planning_without_discount(seed):
    _, R, counts = random_problem(seed, 6, branching=3)
    live = np.arange(6)[:, None] < 5
    counts = counts * live[..., None] // np.array([1, 2, 5])[:, None]
    fit = select(Log.from_counts(counts), Task(1, reward=-R, terminal=[5]))

    def backup(V):
        return live * cautious_backup(counts, 0, [1], np.ones((6, 3, 1)), V - R[..., None], 1)

    np.testing.assert_array_equal(uncorrected_policy(fit, 1)[:5], value_iteration(backup, 6, 2000).argmax(1)[:5])
