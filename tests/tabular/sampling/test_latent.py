"""Priors with latent sites, against quadrature and enumeration."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from pbppl import Log, Task, priors, select
from pbppl.modelling.diagnostics import diagnose
from pbppl.tabular.inference.repair import LOG_PRIOR, TILTS
from support import dirichlet_model, load, log_marginal, plain_kl, random_problem

LN_20 = np.log(20)
GRID = np.linspace(-4, 10, 1401)


def counts_of(log, shape):
    counts = np.zeros(shape)
    np.add.at(counts, (log.state, log.action, log.next_state), log.weights)
    return counts


def mean(fit, site):
    return fit.to_arviz(groups=["posterior"]).posterior[site].mean(("chain", "draw")).values


@pytest.mark.parametrize(("engine", "lam"), [("auto", 0.7), pytest.param("svi", 1, marks=pytest.mark.slow)])
def test_a_hierarchy_agrees_with_quadrature(chain, engine, lam):
    log = Log.from_counts(
        np.random.default_rng(0).multinomial(12, stats.dirichlet.rvs([1] * 10, (10, 3), 0) / 2 + chain.T / 2)
    )
    counts = counts_of(log, chain.T.shape)
    model = load("models/unknown_strength.py")["prior"]
    # The user's own single-precision code shares the model's arrays, before the fit and after it.
    own = jax.jit(lambda s: model.__globals__["SIMULATOR"] * s)
    own(1.0)
    fit = select(log, chain.task, model, lam=lam, engine=engine)
    assert own(jnp.ones(1)).dtype == np.float32
    alphas = [lam * np.exp(x) * chain.T + (1 - lam) / 10 for x in GRID]
    likelihood = np.array([log_marginal(counts, alpha).sum() for alpha in alphas])
    joint = likelihood + stats.norm(3, 1.5).logpdf(GRID) + np.log(0.01)
    weights, evidence = softmax(joint), logsumexp(joint)
    kl = weights @ (likelihood + [plain_kl(counts + alpha, alpha) for alpha in alphas]) - evidence

    assert fit.engine == f"collapsed {engine.replace('auto', 'nuts')}"
    assert fit.objective == pytest.approx(evidence - LN_20, abs=0.1)
    assert 0 < fit.kl_se < 0.5
    assert fit.kl == pytest.approx(kl, abs=4 * fit.kl_se + 0.2)
    idata = fit.to_arviz(groups=["posterior"])
    assert np.log(idata.posterior["strength"]).mean() == pytest.approx(weights @ GRID, abs=0.04)
    assert idata.posterior.sizes["chain"] >= 2
    assert float(az.rhat(idata, var_names=["strength"])["strength"]) < 1.03
    assert fit.warnings == []


@pytest.mark.slow
def test_a_hierarchy_that_is_all_but_fixed_has_the_exact_local_trust():
    T, R, counts = random_problem(0, 8, n=15, branching=3)
    T[::2] = np.roll(T[::2], 1, axis=-1)
    counts[1, 0] = 0

    def model():
        numpyro.sample("T", dist.Dirichlet(numpyro.sample("s", dist.LogNormal(np.log(20), 1e-3)) * T))

    sampled, exact = (
        select(Log.from_counts(counts), Task(0.9, reward=R), m, draws=200) for m in (model, priors.dirichlet(T, 20))
    )
    np.testing.assert_allclose(sampled.trust, exact.trust, atol=2e-3)
    np.testing.assert_array_equal(sampled.policy, exact.policy)
    unrepaired = 3 * LOG_PRIOR[len(TILTS) // 2] + np.log(0.75)  # Only the exact engine pays for a choice of tilts.
    assert sampled.objective + unrepaired == pytest.approx(exact.objective, abs=0.1)
    assert sampled.kl - unrepaired == pytest.approx(exact.kl, abs=0.1)


@pytest.mark.slow
def test_a_structural_model_is_trusted_only_if_right(chain):
    slip = load("models/slip.py")["prior"]
    log = chain.sample(20, seed=1)
    fit = select(log, chain.task, slip, lam=1, draws=400)
    counts, p = counts_of(log, chain.T.shape), np.linspace(0, 1, 2001)[1:-1]
    hits = counts[chain.T > 0.5].sum()
    joint = hits * np.log(1 - 0.9 * p) + (600 - hits) * np.log(p / 10) + stats.beta(2, 2).logpdf(p) - np.log(2000)
    assert fit.engine == "nuts"
    assert fit.objective == pytest.approx(logsumexp(joint) - LN_20, abs=0.1)
    assert mean(fit, "slip") == pytest.approx(softmax(joint) @ p, abs=0.005)

    _, R, counts = random_problem(0, 10, n=20, branching=2)
    wrong, none = (select(Log.from_counts(counts), Task(0.9, reward=R), m, draws=200) for m in (slip, None))
    assert wrong.lam < 0.1
    np.testing.assert_array_equal(wrong.policy, none.policy)


@pytest.mark.slow
def test_discrete_sites_in_a_plate_are_summed_out(chain):
    names = load("models/two_simulators.py")
    truth = np.where(np.arange(10)[:, None, None] < 7, names["FIRST"], names["SECOND"])
    counts = np.random.default_rng(0).multinomial(3, truth)
    fit = select(Log.from_counts(counts), chain.task, names["prior"], lam=1)
    first, second = (log_marginal(counts, 30 * names[name]).sum(axis=1) for name in ("FIRST", "SECOND"))
    share = np.linspace(0, 1, 2001)[1:-1, None]
    each = np.logaddexp(np.log(share) + first, np.log1p(-share) + second)
    assert fit.objective == pytest.approx(logsumexp(each.sum(1)) - np.log(2000) - LN_20, abs=0.1)
    np.testing.assert_allclose(
        mean(fit, "first"), softmax(each.sum(1)) @ np.exp(np.log(share) + first - each), atol=0.06
    )


@pytest.mark.slow
def test_side_data_and_a_discrete_site_under_theorem_2():
    T, R, counts = random_problem(3, 3, 2, n=3)
    side = np.random.default_rng(0).multinomial(4, T)
    alphas = np.stack([6 * T, 6 * np.roll(T, 1, axis=1) / 2 + 1])

    def model():
        which = numpyro.sample("which", dist.Categorical(np.array([0.2, 0.8])))
        transitions = numpyro.sample("T", dist.Dirichlet(jnp.asarray(alphas)[which]))
        numpyro.sample("old", dist.Multinomial(4, transitions), obs=side)

    fit = select(Log.from_counts(counts), Task(0.9, reward=R), model, bound="paper", lam=0.5)
    prior = softmax(np.log([0.2, 0.8]) + log_marginal(side, alphas).sum((1, 2)))
    posterior = softmax(np.log(prior) + log_marginal(counts, 0.5 * (alphas + side)).sum((1, 2)))
    inner = [plain_kl(counts + 0.5 * (alpha + side), alpha + side) for alpha in alphas]
    assert mean(fit, "which") == pytest.approx(posterior[1], abs=0.05)
    assert fit.kl == pytest.approx(posterior @ (np.log(posterior / prior) + inner), abs=4 * fit.kl_se + 0.02)
    assert fit.kl_se < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "lam", "nats"), [("nuts", 0.6, 0.3), ("svi", 1, 0.6), ("nuts", "local", 0.6)])
def test_forced_samplers_agree_with_the_exact_posterior(engine, lam, nats):
    T, R, counts = random_problem(0, 3, 2, n=25)
    arguments = Log.from_counts(counts), Task(0.9, reward=R), dirichlet_model(8 * T + 2)
    exact, forced = select(*arguments, lam=lam), select(*arguments, lam=lam, engine=engine)
    assert (exact.engine, forced.engine) == ("exact", engine)
    assert forced.kl_se > 0
    assert forced.objective == pytest.approx(exact.objective, abs=nats)
    assert forced.kl == pytest.approx(exact.kl, abs=nats + 3 * forced.kl_se)
    ours, theirs = (fit.to_arviz(groups=["posterior"]).posterior["T"] for fit in (forced, exact))
    np.testing.assert_allclose(ours.mean(("chain", "draw")), theirs.mean(("chain", "draw")), atol=0.015)
    np.testing.assert_allclose(ours.std(("chain", "draw")), theirs.std(("chain", "draw")), rtol=0.25)


def test_a_zero_is_never_handed_to_nuts():
    T, R, counts = random_problem(0, branching=2)
    fit = select(Log.from_counts(counts), Task(0.9, reward=R), priors.dirichlet(T, 5), engine="nuts")
    assert fit.engine == "exact"
    assert "NUTS can't sample" in fit.warnings[0]


def test_bad_chains_become_warnings():
    rng, calm = np.random.default_rng(0), np.zeros((2, 500), dtype=bool)
    good = rng.normal(size=(2, 500, 2))
    assert diagnose(good, calm, ["a", "b"], 0.9) == ()
    assert "1 divergence" in diagnose(good, np.arange(1000).reshape(2, 500) == 7, ["a", "b"], 0.9)[0]
    good[0, :, 1] += 2
    r_hat, size = diagnose(good, calm, ["a", "b"], 0.9)
    assert "'b': R-hat" in r_hat
    assert "effective sample size of 'b'" in size
