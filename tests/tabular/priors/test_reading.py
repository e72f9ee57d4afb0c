"""A model is never taken for a simpler kind than it is, and one that can't be used says why."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers

from pbppl import InputError, Log, Task, priors, select, temper
from pbppl.modelling.base import as_prior
from pbppl.tabular.priors.reading import read_prior
from pbppl.tabular.problem import resolve
from support import log_marginal, random_problem

T, R, COUNTS = random_problem(0, 3, 2)
LOG, TASK = Log.from_counts(COUNTS), Task(0.9, reward=R)
WIDE = (R.min() + R.max()) / 0.2, (np.ptp(R) / 0.2) ** -2


def sample(name, distribution, **options):
    return numpyro.sample(name, distribution, **options)


def strength():
    return sample("s", dist.LogNormal())


def with_factor():
    numpyro.factor("tilt", -(sample("T", dist.Dirichlet(T))[0, 0, 0] ** 2))


def with_child():
    sample("child", dist.Normal(sample("T", dist.Dirichlet(T))[0, 0, 0]))


def with_observed_q():
    sample("guess", dist.Normal(sample("Q", dist.Normal(R))[0, 0]), obs=1.0)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (lambda: sample("T", dist.Dirichlet(strength() * T)), "Dirichlet"),
        (lambda: sample("Q", dist.Normal(R, strength())), "Normal"),
        (lambda: numpyro.deterministic("T", T), ""),
        (lambda: sample("Q", dist.Laplace(R)), ""),
        (lambda: sample("Q", dist.TruncatedNormal(R, low=0)), ""),
        (lambda: sample("Q", dist.MultivariateNormal(R, strength() * np.eye(2))), ""),
        (with_factor, ""),
        (with_child, ""),
        (with_observed_q, ""),
    ],
)
def test_only_what_is_conjugate_is_integrated_out(model, kind):
    assert list(read_prior(as_prior(model), resolve(TASK, LOG)).kinds.values()) == [kind]
    with pytest.raises(InputError, match="engine='exact' needs"):
        select(LOG, TASK, model, engine="exact")


def test_counted_side_data_stay_exact():
    def model():
        transitions = sample("T", dist.Dirichlet(2 * T))
        sample("seen", dist.Categorical(transitions[1, 0]), obs=np.array([2, 2, 0]))
        sample("unrelated", dist.Normal(), obs=3.0)

    alpha = 2 * T
    alpha[1, 0] += [1, 0, 2]
    fit = select(LOG, TASK, model, lam=1)
    assert (fit.engine, fit.objective) == ("exact", pytest.approx(log_marginal(COUNTS, alpha).sum() - np.log(20)))
    with pytest.raises(InputError, match="'T' can't be tempered.*'seen'"):
        temper(model, 0.5)


def entangled():
    z = sample("z", dist.Bernoulli(0.5).expand([12]))
    sample("T", dist.Dirichlet((1 + z.sum()) * T))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: (sample("T", dist.Dirichlet(T)), sample("Q", dist.Normal(R))), "both a site 'T' and a site 'Q'"),
        (strength, "no site named 'T' or 'Q'.*'s'"),
        (lambda: sample("T", dist.Dirichlet(T), obs=T), "'T' observed"),
        (handlers.scale(lambda: sample("T", dist.Dirichlet(T)), 0.5), "'T' observed, scaled"),
        (handlers.mask(lambda: sample("T", dist.Dirichlet(T)), False), "masked"),
        (lambda: sample("T", dist.Dirichlet(numpyro.param("a", T))), "param site 'a'"),
        (lambda: numpyro.deterministic("T", strength() * T), "T must sum to 1.*state 0, action 0"),
        (lambda: sample("T", dist.Normal(T)), "T has a negative value"),
        (lambda: sample("T", dist.Dirichlet(sample("x", dist.Normal(0.5)) * T)), "negative value"),
        (lambda: sample("T", dist.Dirichlet(sample("s", dist.Gamma(-1.0)) * T)), "NaN|site 's'"),
        (lambda: sample("T", dist.Dirichlet(float(strength()) * T)), "jax.numpy only"),
        (lambda: sample("T", dist.Dirichlet(np.random.default_rng().random() * T)), "changes from run to run"),
        (lambda: sample("T", dist.Dirichlet(jax.random.uniform(numpyro.prng_key()) * T)), "changes from run to run"),
        (lambda: sample("T", dist.Dirichlet((1 + sample("n", dist.Poisson(3.0))) * T)), "'n' has no finite list"),
        (entangled, "'z' have more than 256"),
        (lambda: sample("Q", dist.Normal(R.T)), r"needs shape \(3, 2\)"),
        (lambda: sample("Q", dist.Normal(R, -1.0)), "scale.*positive"),
        (lambda: sample("Q", dist.Normal(R * np.nan)), "NaN at state 0, action 0"),
        (lambda: sample("Q", dist.MultivariateNormal(R, -np.eye(2))), "not positive definite"),
        (lambda: sample("Q", dist.ImproperUniform(dist.constraints.real, (3, 2), ())), "proper prior"),
    ],
)
def test_bad_models(model, message):
    with pytest.raises(InputError, match=message):
        select(LOG, TASK, model)


def sites(model):
    return handlers.trace(handlers.seed(model, 0)).get_trace()


def test_temper_leaves_hyperpriors_alone():
    trace = sites(temper(lambda: sample("T", dist.Dirichlet(strength() * T)), 0.25))
    assert isinstance(trace["s"]["fn"], dist.LogNormal)
    np.testing.assert_allclose(trace["T"]["fn"].concentration, 0.25 * trace["s"]["value"] * T + 0.25, rtol=1e-5)


def test_temper_relaxes_a_structural_site():
    def model():
        numpyro.deterministic("T", jnp.asarray(T))

    np.testing.assert_allclose(sites(temper(model, 0.2))["T"]["fn"].concentration, 1 / 3 + 2.5 * T, rtol=1e-5)
    assert sites(temper(model, 1))["T"]["type"] == "deterministic"
    assert select(LOG, TASK, temper(model, 0.2), lam=1).objective == pytest.approx(
        log_marginal(COUNTS, 1 / 3 + 2.5 * T).sum() - np.log(20)
    )
    with pytest.raises(InputError, match="'T' is tempered by raising"):
        temper(model, 0.2, bound="paper")


def test_temper_on_q():
    model, (centre, wide) = priors.normal(R, 0.5), WIDE
    fn, precision = sites(temper(model, 0.3, task=TASK))["Q"]["fn"], 0.3 * 4 + 0.7 * wide
    np.testing.assert_allclose(fn.scale, precision**-0.5, rtol=1e-5)
    np.testing.assert_allclose(fn.loc, (0.3 * 4 * R + 0.7 * wide * centre) / precision, rtol=1e-5)
    np.testing.assert_allclose(sites(temper(model, 0.25, bound="paper"))["Q"]["fn"].scale, 1)
    with pytest.raises(InputError, match="Pass the task"):
        temper(model, 0.3)
    heavy = sites(temper(lambda: sample("Q", dist.StudentT(2, R)), 0, task=TASK))
    np.testing.assert_allclose(heavy["Q"]["fn"].loc, centre, rtol=1e-5)
    assert "Q_untempered" in heavy


def test_a_tempered_multivariate_normal_is_the_posterior_s_prior():
    def model():
        sample("Q", dist.MultivariateNormal(R.ravel() + 5, np.eye(6) / 10 + 0.2))

    direct, tempered = select(LOG, TASK, model, lam=0.3), select(LOG, TASK, temper(model, 0.3, task=TASK), lam=1)
    assert (tempered.objective, tempered.kl) == pytest.approx((direct.objective, direct.kl), abs=0.01)


def test_the_paper_s_bounds_refuse_a_power_that_is_no_distribution():
    with pytest.raises(InputError, match="'Q' is then no distribution unless λ is above 0.25"):
        select(LOG, TASK, lambda: sample("Q", dist.StudentT(3.0, R)), bound="paper", lam=0.2)
