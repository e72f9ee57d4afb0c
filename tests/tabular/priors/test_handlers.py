"""NumPyro's handlers and control flow in a prior, and JAX's caches around a fit."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, handlers, param, plate, sample
from numpyro.contrib.control_flow import scan
from scipy import stats

from pbppl import InputError, Log, Task, priors, select
from pbppl.modelling.base import as_prior
from pbppl.modelling.precision import own_settings
from pbppl.modelling.programs import Traced
from pbppl.tabular.priors.reading import read_prior
from pbppl.tabular.problem import resolve
from support import random_problem

T, R, COUNTS = random_problem(0, 3, 2)
LOG = Log.from_counts(COUNTS)
TASK = Task(0.9, reward=R)


def log_prior(model, u):
    prior = read_prior(as_prior(model), resolve(TASK, LOG))
    with own_settings():
        return float(Traced(prior.evaluate, small=True)(np.array(u), {}).log_prior.sum())


def test_a_substituted_site_or_parameter_is_a_constant():
    def model(task):
        sample("T", dist.Dirichlet(sample("strength", dist.Gamma(2.0, 0.1)) * param("more", 1.0) * T))

    fit = select(LOG, TASK, handlers.substitute(model, {"strength": 10.0, "more": 2.0}), lam=1)
    assert fit.engine == "exact"
    assert fit.objective == pytest.approx(select(LOG, TASK, priors.dirichlet(T, 20), lam=1).objective)
    assert "model (engine" in fit.summary()


def test_an_observed_site_with_no_latent_parent_leaves_a_prior_that_can_be_drawn_forwards():
    def model():
        strength = sample("strength", dist.Gamma(2.0, 0.1))
        sample("T", dist.Dirichlet(strength * jnp.exp(sample("x", dist.Normal())) * T))

    fixed = handlers.condition(model, {"strength": 10.0})
    assert read_prior(as_prior(fixed), resolve(TASK, LOG)).normalised
    assert log_prior(fixed, [0.7]) == pytest.approx(stats.norm.logpdf(0.7))


def test_the_sites_of_a_scan_have_their_joint_density():
    def step(last, _):
        x = sample("x", dist.Normal(last, 0.5))
        return x, x

    def model():
        _, walk = scan(step, 0.0, None, length=3)
        sample("T", dist.Dirichlet(jnp.exp(walk)[:, None, None] * T))

    assert log_prior(model, [0.2, -0.4, 1.0]) == pytest.approx(stats.norm(0, 0.5).logpdf([0.2, -0.6, 1.4]).sum())


@pytest.mark.parametrize(
    ("distribution", "value"),
    [(dist.Exponential, -1.0), (dist.Poisson, 2.5), (dist.Normal, np.nan), (lambda x: dist.Binomial(3, x / 9), 4)],
)
def test_impossible_side_data_are_refused(distribution, value):
    def model():
        rate = sample("rate", dist.LogNormal())
        sample("seen", distribution(rate), obs=value)
        sample("T", dist.Dirichlet(rate * T))

    with pytest.raises(InputError, match="'seen' that .* can't give"):
        select(LOG, TASK, model)


def test_side_data_rule_out_the_latent_values_that_cannot_give_them():
    def model():
        top = sample("top", dist.LogNormal())
        with plate("n", 2), handlers.mask(mask=np.array([True, False])):
            sample("seen", dist.Uniform(0, top), obs=np.array([3.0, np.nan]))
        deterministic("T", T)

    assert log_prior(model, [np.log(2.9)]) == -np.inf
    assert log_prior(model, [np.log(4)]) == pytest.approx(stats.norm.logpdf(np.log(4)) - np.log(4))


def test_a_jitted_helper_serves_both_precisions_and_keeps_its_cache():
    table = T.copy()
    traced = []

    @jax.jit
    def helper(x):
        traced.append(x.dtype)
        return jnp.exp(x) * table

    def model():
        sample("T", dist.Dirichlet(helper(sample("x", dist.Normal()))))

    helper(jnp.zeros(()))
    assert log_prior(model, [0.0]) == pytest.approx(stats.norm.logpdf(0))
    assert helper(jnp.zeros(())).dtype == np.float32
    assert traced.count(np.float32) == 1
    assert helper(jnp.zeros(3)).dtype == np.float32


def test_programs_are_shared_only_if_they_compute_the_same():
    def scaled(weights, jitted):
        def product(x):
            return x * weights

        return Traced(jax.jit(product) if jitted else product, small=True)

    x = np.ones(40)
    other = np.where(np.arange(40) == 20, 2.0, 1.0)
    with own_settings():
        assert scaled(x, False).program(x)[0] is scaled(x.copy(), False).program(x)[0]
        for jitted in (False, True):
            assert [scaled(weights, jitted)(x).sum() for weights in (x, other)] == [40, 41]
