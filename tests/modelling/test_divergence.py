import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

from pbppl import InputError, kl_divergence
from support import plain_kl

RNG = np.random.default_rng(0)
COUNTS = RNG.multinomial(2, np.full(5, 0.2), size=4)
COVARIANCE = np.eye(3) + 0.5


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (dist.Dirichlet(COUNTS + 0.5), dist.Dirichlet(np.ones(5))),
        lambda: (dist.Dirichlet(COUNTS + 0.001).to_event(1), dist.Dirichlet(np.full((4, 5), 2.0))),
        lambda: (dist.Dirichlet(COUNTS + 0.001), dist.Dirichlet(np.full(5, 0.001))),
        lambda: (dist.Beta(0.001, 2.0), dist.Beta(np.array([1.0, 3.0]), 1.0)),
        lambda: (dist.Gamma(0.001, 2.0), dist.Gamma(1.0, 1.0)),
        lambda: (dist.Normal(1.0, 2.0).expand([2, 3]), dist.Normal(np.arange(3.0)).to_event(1)),
        lambda: (dist.MultivariateNormal(np.ones(3), COVARIANCE), dist.MultivariateNormal(0.0, 2 * np.eye(3))),
        lambda: (dist.Normal(np.ones(3), 0.5), dist.MultivariateNormal(0.0, COVARIANCE)),
    ],
)
def test_monte_carlo_agrees_with_the_closed_form(pair):
    exact, estimate = kl_divergence(*pair()), kl_divergence(*pair(), method="mc")
    assert exact.se == 0 < estimate.se < 0.05 * exact.value
    assert estimate.value == pytest.approx(exact.value, abs=3 * estimate.se)


def test_float32_parameters_are_computed_in_double():
    q, p = jnp.array([5e4 + 8, 5e4]), jnp.array([5e4, 5e4])
    expected = plain_kl(np.asarray(q, float), np.asarray(p, float))
    assert kl_divergence(dist.Dirichlet(q), dist.Dirichlet(p)).value == pytest.approx(expected, rel=1e-4)


def test_without_a_closed_form():
    q, p = stats.laplace(1), stats.t(3)
    expected = integrate.quad(lambda x: q.pdf(x) * (q.logpdf(x) - p.logpdf(x)), -60, 60, points=[1])[0]
    value, se = kl_divergence(dist.Laplace(1.0), dist.StudentT(3.0))
    assert value == pytest.approx(expected, abs=3 * se)
    assert kl_divergence(dist.Normal(), dist.Exponential()).value == np.inf


def test_zeros():
    def dirichlet(*alpha):
        return dist.Dirichlet(np.array(alpha, float), validate_args=False)

    for method in ("exact", "mc"):
        value, se = kl_divergence(dirichlet(3, 0, 1), dirichlet(1, 0, 1), method)
        assert value == pytest.approx(plain_kl(np.array([3.0, 1]), np.ones(2)), abs=3 * se + 1e-12)
        assert kl_divergence(dirichlet(3, 1, 1), dirichlet(1, 0, 1), method).value == np.inf


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (dist.Dirichlet(np.ones(3)), dist.Dirichlet(np.ones(1))), "same shape"),
        (lambda: (dist.Normal(np.ones(3)), dist.Normal(np.ones(2))), "same shape"),
        (lambda: (dist.Poisson(1.0), dist.Normal()), "different kinds"),
        (lambda: (dist.Normal(0.0, -1.0, validate_args=False), dist.Normal()), "q has an invalid"),
        (lambda: (dist.Laplace(), dist.Normal(), "exact"), "no closed form"),
        (lambda: (np.ones(3), dist.Normal()), "NumPyro distribution"),
    ],
)
def test_bad_pairs(make, message):
    with pytest.raises(InputError, match=message):
        kl_divergence(*make())
