"""The shared pooling of variances, means and counts, against pandas and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

from pbppl.core.pooling import Effects, MixedModel, Moments, predictive_strengths


def test_weighted_moments_are_those_of_the_repeated_values():
    rng = np.random.default_rng(0)
    group = rng.integers(4, size=30)
    values = rng.normal(size=30)
    weight = rng.integers(1, 4, size=30)
    moments = Moments.of(group, values, weight, 5)
    groups = pd.Series(values.repeat(weight)).groupby(group.repeat(weight))
    pooled = np.average(groups.var(), weights=groups.size() - 1)
    np.testing.assert_allclose(moments.mean, [*groups.mean(), 0])
    np.testing.assert_allclose(moments.shrunk_variance(1e-12), [*groups.var(), pooled])
    np.testing.assert_allclose(moments.shrunk_variance(1e12, towards=7), 7)


def test_the_effects_of_a_mixed_model_match_dense_algebra():
    rng = np.random.default_rng(0)
    y = rng.normal(size=12)
    noise = np.append(rng.random(11), np.inf)
    group = np.arange(12) % 4
    X = rng.normal(size=(12, 2))
    model = MixedModel(y, noise, group, 4, np.indices((2, 12))[0], X.T, 2)

    def fit(variances):
        return Effects(model, variances[0], np.eye(2) / variances[1], variances[2])

    variances = np.array([0.5, 2, 0.3])
    effects = fit(variances)
    prior = 0.5 * np.equal.outer(group, group) + 2 * X @ X.T
    total = prior[:11, :11] + np.diag(noise[:11] + 0.3)
    gain = prior[:, :11] @ np.linalg.inv(total)
    np.testing.assert_allclose(effects.fitted, gain @ y[:11])
    np.testing.assert_allclose(effects.variance, np.diag(prior - gain @ prior[:11]))
    assert effects.log_evidence == pytest.approx(
        multivariate_normal(cov=total).logpdf(y[:11]) + 5.5 * np.log(2 * np.pi)
    )
    slopes = [(fit(variances + step).log_evidence - effects.log_evidence) / 1e-7 for step in 1e-7 * np.eye(3)]
    np.testing.assert_allclose(effects.gradient, slopes, rtol=1e-4)


def test_the_strength_that_predicts_best_is_the_one_that_drew_the_groups():
    rng = np.random.default_rng(0)
    bases = np.array([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]])
    counts = rng.multinomial(10, rng.dirichlet(6 * bases[0], 3000))
    group, outcome = np.nonzero(counts)
    strengths = predictive_strengths(counts[group, outcome], np.full(len(group), 10), bases[:, outcome])
    np.testing.assert_allclose(strengths, [6, 0], atol=0.6)
