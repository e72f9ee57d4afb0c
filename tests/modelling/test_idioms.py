"""Ordinary NumPyro models keep their meaning, and a fit leaves the user's JAX and NumPyro as they were."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, handlers, plate, sample
from numpyro.contrib.control_flow import scan
from scipy import stats

from pbppl import InputError, Log, Task, read_log, select
from pbppl.modelling.base import as_prior
from pbppl.modelling.precision import own_settings
from pbppl.modelling.programs import Traced
from pbppl.tabular.priors.reading import read_prior
from pbppl.tabular.problem import resolve
from support import random_problem

T, R, COUNTS = random_problem(0, 3, 2)
PROBLEM = resolve(Task(0.9, reward=R), Log.from_counts(COUNTS))
SINGLE = jnp.zeros(2)
WEIGHTS = np.array([1.0, 2.0])


def read(strength):
    """The model whose Dirichlet has 1 more than the strength that this function samples."""
    return read_prior(as_prior(lambda: sample("T", dist.Dirichlet((1 + jnp.sum(strength())) * T))), PROBLEM)


@own_settings()
def evaluated(prior, u):
    """The log prior and the Dirichlet's strength, at each assignment of the discrete sites."""
    evaluate = Traced(prior.evaluate, small=True)
    each = [evaluate(np.array(u), prior.enumeration.nth(c)) for c in range(prior.enumeration.size)]
    return np.array([(one.log_prior.sum(), one.parameters[0][0][0, 0].sum()) for one in each]).T


def nested_ranges():
    return sample("k", dist.Binomial(sample("n", dist.DiscreteUniform(1, 3)), 0.3))


def unequal_ranges():
    return sample("k", dist.Binomial(np.array([1, 2]), 0.3))


@pytest.mark.parametrize(
    ("strength", "chances"),
    [
        (nested_ranges, stats.binom.pmf(np.arange(4)[:, None], [1, 2, 3], 0.3).mean(axis=1)),
        (unequal_ranges, stats.binom.pmf(np.arange(4), 3, 0.3)),
    ],
)
def test_discrete_sites_are_summed_over_their_own_ranges(strength, chances):
    log_prior, total = evaluated(read(strength), [])
    np.testing.assert_allclose(np.bincount(np.rint(total - 1).astype(int), np.exp(log_prior)), chances)


def test_obs_mask_leaves_no_entry_flat():
    def strength():
        centre = sample("centre", dist.Normal())
        with plate("row", 2):
            return sample("y", dist.Normal(centre), obs=np.array([1, np.nan]), obs_mask=np.array([True, False])) ** 2

    (log_prior,), (total,) = evaluated(read(strength), [0.5, 3.0, 2.0])
    assert log_prior == pytest.approx(stats.norm.logpdf([0.5, 1 - 0.5, 3 - 0.5, 2 - 0.5]).sum())
    assert total == pytest.approx(1 + 1 + 2**2)


def test_an_imputed_value_takes_its_density_from_the_site_that_observes_it():
    def strength():
        missing = sample("missing", dist.Normal().mask(False))
        sample("y", dist.Normal(2.0), obs=missing)
        return missing**2

    assert evaluated(read(strength), [0.5])[0] == pytest.approx(stats.norm.logpdf(1.5))


def test_an_observed_distribution_of_the_user_s_needs_only_a_density():
    class Waiting(dist.Distribution):
        def __init__(self, rate):
            self.rate = rate
            super().__init__()

        def log_prob(self, value):
            return jnp.log(self.rate) - self.rate * value

    def strength():
        rate = jnp.exp(sample("x", dist.Normal()))
        sample("wait", Waiting(rate), obs=2.0)
        deterministic("note", "in days")
        return rate

    expected = stats.norm.logpdf(0.4) + stats.expon.logpdf(2, scale=np.exp(-0.4))
    assert evaluated(read(strength), [0.4])[0] == pytest.approx(expected)


def padded():
    with plate("group", 2), handlers.mask(mask=np.array([True, False])):
        return sample("effect", dist.LogNormal())[0]


@pytest.mark.parametrize(
    ("strength", "message"),
    [
        (lambda: sample("own", dist.Distribution()), "'own' does not say which values"),
        (padded, "masks entries of its latent site 'effect'"),
        (lambda: sample("k", dist.Binomial(jnp.int32(sample("u", dist.Uniform(1, 4))), 0.5)), "range of .* 'k'"),
        (lambda: sample("y", dist.Normal(WEIGHTS * sample("x", dist.Normal())), obs=np.ones(3)), "site 'y' raised"),
    ],
)
def test_what_has_no_distribution_is_refused_by_name(strength, message):
    with pytest.raises(InputError, match=message):
        read(strength)


def looping():
    step = sample("step", dist.Normal().expand([2]))
    return jax.lax.fori_loop(0, 2, lambda _, level: level + WEIGHTS * step, SINGLE) ** 2


def walking():
    def step(last, _):
        level = sample("level", dist.Normal(last).to_event(1))
        return level, level

    return scan(step, SINGLE, None, length=1)[0] ** 2


@pytest.mark.parametrize(("strength", "total"), [(looping, 1 + 1 + 16), (walking, 1 + 0.25 + 1)])
def test_a_loop_may_start_from_an_array_in_single_precision(strength, total):
    found = evaluated(read(strength), [0.5, -1.0]).ravel()
    np.testing.assert_allclose(found, [stats.norm.logpdf([0.5, -1]).sum(), total], rtol=1e-6)


def test_validation_stays_on_in_other_threads_and_afterwards():
    with own_settings(), ThreadPoolExecutor(1) as other:
        assert dist.Beta(0.0, 1.0).concentration1 == 0
        assert isinstance(other.submit(dist.Beta, 0.0, 1.0).exception(), ValueError)
    with pytest.raises(ValueError, match="invalid concentration"):
        dist.Beta(0.0, 1.0)


def test_an_array_is_one_constant_of_a_program_in_either_precision():
    table = np.arange(50.0)

    def constants():
        return jax.make_jaxpr(lambda x: jax.lax.add(jax.lax.mul(x, table), table))(jnp.ones(50)).consts

    with own_settings():
        double = constants()
    assert [each.dtype for each in (*double, *constants())] == [np.float64, np.float32]


def measured():
    x = np.random.default_rng(0).normal(size=80)
    rows = pd.DataFrame({"x": x, "action": np.arange(80) % 2}).assign(reward=lambda rows: rows.x * rows.action)
    return rows, read_log(rows, columns={"features": ["x"]})


@pytest.mark.slow
def test_a_scoped_model_of_features_acts_alike_under_any_settings_of_jax():
    def model(features):
        with handlers.scope(prefix="old"):
            slope = sample("slope", dist.Normal().expand([2]))
        deterministic("R", features["x"][:, None] * slope)

    rows, log = measured()
    fit = select(log, Task(horizon=1), model, lam=1)
    usual = fit.act(rows, details=True)
    with jax.default_prng_impl("rbg"), jax.threefry_partitionable(False), jax.numpy_rank_promotion("raise"):
        pd.testing.assert_frame_equal(fit.act(rows, details=True), usual)
    assert fit.to_arviz(groups=["posterior"]).posterior["old\N{DIVISION SLASH}slope"].shape[2:] == (2,)


def test_a_model_of_features_may_not_draw_outside_its_sites():
    noise = np.random.default_rng(0)
    with pytest.raises(InputError, match="changes from run to run"):
        select(
            measured()[1],
            Task(horizon=1),
            lambda features: deterministic("R", np.outer(features["x"], noise.random(2))),
        )
