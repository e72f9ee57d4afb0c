import gymnasium
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp

from pbppl import InputError, Log, Task, domains, priors, select, solve
from support import load, random_problem, value_iteration

T, R, COUNTS = random_problem(0, 4, 2, n=8)
LOG, TASK, P = Log.from_counts(COUNTS), Task(0.9, reward=R), COUNTS / 8
BEST = solve(TASK, T).Q
COVARIANCE = 0.02 * np.eye(8) + 0.05


def targets(Q):
    """Each row's mean of r + γ max Q, and the variance of that mean, shrunk by two pooled observations."""
    X = R[..., None] + 0.9 * Q.max(axis=1)
    y = (P * X).sum(-1)
    squares = (COUNTS * (X - y[..., None]) ** 2).sum(-1)
    return y, (squares + 2 * squares.mean() / 7) / 9 / 8


def gaussian():
    numpyro.sample("Q", dist.MultivariateNormal(BEST.ravel(), COVARIANCE))


def q_draws(fit):
    return fit.to_arviz(groups=["posterior"]).posterior["Q"].values.reshape(-1, 8)


@pytest.mark.parametrize(
    ("model", "covariance"), [(priors.normal(BEST, 0.2), 0.04 * np.eye(8)), (gaussian, COVARIANCE)]
)
def test_full_trust_is_bayes_rule_at_self_consistent_targets(model, covariance):
    Q = BEST
    for _ in range(400):
        y, noise = (array.ravel() for array in targets(Q))
        gain = covariance @ np.linalg.inv(covariance + np.diag(noise))
        Q = BEST + (gain @ (y - BEST.ravel())).reshape(4, 2)
    fit = select(LOG, TASK, model, lam=1, draws=4000)
    evidence = stats.multivariate_normal(BEST.ravel(), covariance + np.diag(noise)).logpdf(y)
    assert (fit.engine, fit.objective) == ("exact", pytest.approx(evidence - np.log(20), abs=0.02))
    np.testing.assert_array_equal(fit.policy, Q.argmax(1))
    given_targets = fit._learned.belief.as_bounded().site_draws(4000, 0).reshape(-1, 8)
    np.testing.assert_allclose(given_targets.mean(0), Q.ravel(), atol=0.008)
    np.testing.assert_allclose(np.cov(given_targets.T), covariance - gain @ covariance, atol=0.001)
    # The targets pass each error on. What near ties add to that is small here.
    feedback = np.linalg.inv(np.eye(8) - 0.9 * gain @ P.reshape(8, 4) @ np.eye(8)[2 * np.arange(4) + fit.policy])
    spread = np.diag(feedback @ (covariance - gain @ covariance) @ feedback.T) ** 0.5
    np.testing.assert_allclose(q_draws(fit).mean(0), Q.ravel(), atol=0.02)
    np.testing.assert_allclose(q_draws(fit).std(0), spread, rtol=0.15)
    log_likelihood = stats.norm(given_targets, noise**0.5).logpdf(y).sum(axis=1).mean()
    assert fit.kl == pytest.approx(log_likelihood - evidence, abs=0.1)


def test_intervals_cover_the_true_values_though_all_actions_nearly_tie(chain):
    covered = []
    for seed in range(15):
        fit = select(chain.sample(50, seed=seed), chain.task, priors.normal(0 * chain.optimal.Q, 100), draws=400)
        low, high = np.quantile(fit._learned.belief.site_draws(400, 0), [0.025, 0.975], axis=0)
        covered.append((low < chain.optimal.Q) & (high > chain.optimal.Q))
        assert (high - low).mean() < 0.6
    assert np.mean(covered) > 0.9


def test_no_trust_ignores_the_prior():
    fits = [select(LOG, TASK, model, lam=0) for model in (priors.normal(-BEST, 0.01), gaussian)]
    assert fits[0].objective == pytest.approx(fits[1].objective, abs=0.01)
    np.testing.assert_array_equal(fits[0].policy, solve(TASK, P).policy)


def test_theorem_3_matches_a_plain_loop():
    y, noise = targets(value_iteration(lambda V: R + 0.9 * P @ V, 4))
    fit = select(LOG, TASK, priors.normal(BEST, 0.1), bound="paper", c=0.5, draws=4000)
    rng = np.random.default_rng(0)
    for lam, empirical, kl, objective in fit.curve.to_numpy()[[0, 4, 10]]:
        variance = 1 / (lam / 0.01 + 1 / noise)
        mean = variance * (lam * BEST / 0.01 + y / noise)
        errors = [np.abs(Q - targets(Q)[0]).max() / 0.1 for Q in rng.normal(mean, variance**0.5, (2000, 4, 2))]
        assert -empirical == pytest.approx(np.mean(errors), abs=4 * np.std(errors) / np.sqrt(1300))
        assert kl == pytest.approx((np.log(0.01 / variance) + (variance + (mean - BEST) ** 2) / 0.01 - 1).sum() / 2)
        assert empirical - objective == pytest.approx(
            np.sqrt((kl + np.log(20 * 4 * 2 * 8)) / (2 * 7 * 0.1**2 / 0.5**2))
        )
    assert fit.objective == fit.curve.objective.max()
    assert "score" in fit.warnings[0]

    proven = select(LOG, TASK, priors.normal(BEST, 0.1), bound="paper", draws=40).curve.iloc[0]
    c = np.ptp(R) / 0.1
    assert proven.empirical - proven.objective == pytest.approx(c / 0.1 * np.sqrt((proven.kl + np.log(1280)) / 14))


def test_a_diagonal_multivariate_normal_is_independent_normals_under_theorem_3():
    def diagonal():
        numpyro.sample("Q", dist.MultivariateNormal(BEST, 0.01 * np.eye(2)))

    ours, theirs = (select(LOG, TASK, m, bound="paper").curve for m in (diagonal, priors.normal(BEST, 0.1)))
    np.testing.assert_allclose(ours.kl, theirs.kl)
    np.testing.assert_allclose(ours.empirical, theirs.empirical, rtol=0.05)


@pytest.mark.slow
def test_a_heavy_tailed_prior_s_power_agrees_with_quadrature():
    def model():
        numpyro.sample("Q", dist.StudentT(3.0, BEST, 0.1))

    y, noise = (array.ravel() for array in targets(value_iteration(lambda V: R + 0.9 * P @ V, 4)))
    x = y + np.linspace(-8, 8, 4001)[:, None] * noise**0.5
    log_p = stats.t(3, BEST.ravel(), 0.1).logpdf(x)
    log_q = 0.5 * log_p + stats.norm(x, noise**0.5).logpdf(y)
    log_q -= logsumexp(log_q, axis=0)
    fit = select(LOG, TASK, model, bound="paper", lam=0.5)
    assert fit.kl == pytest.approx((np.exp(log_q) * (log_q - np.log(x[1] - x[0]) - log_p)).sum(), abs=4 * fit.kl_se)
    assert fit.kl_se < 0.1
    np.testing.assert_allclose(q_draws(fit).mean(0), (np.exp(log_q) * x).sum(0), atol=0.015)


@pytest.mark.slow
def test_a_hierarchy_that_is_all_but_fixed_agrees_with_the_exact_engine():
    def model():
        numpyro.sample("Q", dist.Normal(BEST, numpyro.sample("scale", dist.LogNormal(np.log(0.2), 1e-3))))

    sampled, exact = (select(LOG, TASK, m) for m in (model, priors.normal(BEST, 0.2)))
    assert (sampled.engine, sampled.objective) == ("collapsed nuts", pytest.approx(exact.objective, abs=0.15))
    np.testing.assert_allclose(sampled.trust, exact.trust, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "engine", "lam"), [(priors.normal(BEST, 0.2), "nuts", "local"), (gaussian, "svi", 0.5)]
)
def test_forced_samplers_agree_with_the_exact_posterior(model, engine, lam):
    exact, forced = select(LOG, TASK, model, lam=lam), select(LOG, TASK, model, lam=lam, engine=engine)
    assert (forced.engine, forced.objective) == (engine, pytest.approx(exact.objective, abs=0.2))
    np.testing.assert_allclose(forced._learned.belief.mean, exact._learned.belief.mean, atol=0.02)
    np.testing.assert_allclose(q_draws(forced).std(0), q_draws(exact).std(0), rtol=0.2)


def test_an_old_agent_is_trusted_on_the_map_like_its_own():
    prior = load("models/old_agent.py")["prior"]
    worlds = [domains.puddle(name) for name in ("prior", "similar", "different")]
    same, similar, different = (select(world.sample(20), world.task, prior).lam for world in worlds)
    assert same > similar > different


def test_local_trust_finds_the_wrong_rows_of_a_multivariate_normal():
    _, rewards, counts = problem = random_problem(1, 12, n=200)
    task = Task(0.9, reward=rewards)
    Q = solve(task, problem[0]).Q
    wrong = np.arange(3) == Q.argmin(axis=1)[:, None]

    def model():
        numpyro.sample("Q", dist.MultivariateNormal((Q - 3 * wrong).ravel(), 1e-3 * np.eye(36) + 1e-3))

    fit = select(Log.from_counts(counts), task, model)
    assert fit.engine == "exact"
    assert fit.trust[wrong].max() < 0.2 < 0.8 < fit.trust[~wrong].min()


def test_undiscounted_values_need_a_range():
    counts = COUNTS * (np.arange(4) < 3)[:, None, None]
    with pytest.raises(InputError, match="return_range"):
        select(Log.from_counts(counts), Task(1, reward=R, terminal=[3]), priors.normal(BEST, 1))
    task = Task(1, reward=R, terminal=[3], return_range=(0, 20))
    best = solve(task, T)
    np.testing.assert_array_equal(
        select(Log.from_counts(counts), task, priors.normal(best.Q, 0.01)).policy, best.policy
    )


def environment(prefix):
    return gymnasium.make(next(name for name in gymnasium.registry if name.startswith(prefix)))


@pytest.mark.parametrize("name", ["FrozenLake-", "Taxi-", "CliffWalking-"])
def test_gymnasium_values_solve_its_own_table(name):
    env = environment(name)
    domain, table = domains.from_gymnasium(env), env.unwrapped.P
    V = domain.optimal.V
    for state in np.flatnonzero(domain.task.start):
        backups = [sum(p * (r + 0.99 * V[s] * (not done)) for p, s, r, done in row) for row in table[state].values()]
        assert V[state] == pytest.approx(max(backups))


@pytest.mark.parametrize("name", ["Taxi-", "CliffWalking-"])
def test_zero_variances_and_unvisited_rows(name):
    domain = domains.from_gymnasium(environment(name))
    fit = select(domain.sample(steps=1500), domain.task, domain.priors["optimal Q"], draws=40)
    assert fit.lam > 0.9
    assert domain.regret(fit) < 0.1
    assert np.isfinite([fit.objective, fit.kl, fit.evaluate().mean]).all()
    assert any("prior alone" in warning for warning in fit.warnings)
