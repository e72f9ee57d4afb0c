"""The regression, its evidence and the backups, against dense linear algebra and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime, minimize_scalar
from scipy.stats import multivariate_normal

import pbppl
from pbppl.features.kernel import Kernel
from pbppl.features.regression import Regression, first_hyperparameters
from pbppl.features.trust import TUNING, Trust, prior_columns
from worlds import cart_pole

RNG = np.random.default_rng(0)
N = 80
INPUTS = RNG.normal(size=(N, 3)).astype(np.float32)
OWNER = np.array([0, 1, 1])
ACTION = RNG.integers(3, size=N)
TARGETS = np.sin(INPUTS[:, 0]) * ACTION + 0.5 * RNG.normal(size=N)
LOGS = first_hyperparameters(2) + 0.5 + 0.3 * RNG.normal(size=7)


def regression(logs=LOGS):
    kernel = Kernel.of(logs, (INPUTS[:9], INPUTS[9:15]), OWNER, np.arange(3))
    return Regression(kernel, kernel.features(INPUTS), np.arange(N), ACTION)


def test_the_gradient_of_the_evidence_is_its_slope():
    gradient = regression().loss(TARGETS, INPUTS, OWNER)[1]
    slopes = [
        approx_fprime(LOGS, lambda logs: regression(logs).loss(TARGETS, INPUTS, OWNER)[0], h) for h in (0.01, -0.01)
    ]
    assert gradient == pytest.approx(np.mean(slopes, axis=0), abs=0.02)


def test_the_evidence_with_further_terms_is_a_normal_density():
    model = regression()
    prior = 0.3 * np.random.default_rng(1).normal(size=(N, 3, 3))
    trust = Trust(model, prior_columns(prior), 0.6)
    score = trust.score(TARGETS, None, 0.05)

    shared, own = (part.astype(float) for part in (model.features.shared, model.features.own))
    process = shared @ shared.T + own @ own.T * model.kernel.correlation()[0][np.ix_(ACTION, ACTION)] + np.eye(N)
    logged = prior[np.arange(N), ACTION]
    logged = [0.6, 1, 1] * (logged - logged.mean(axis=0))

    def density(noise):
        covariance = noise * process + logged[:, 1:] @ logged[:, 1:].T
        return multivariate_normal.logpdf(TARGETS - TARGETS.mean(), logged[:, 0], covariance)

    best = -minimize_scalar(lambda noise: -density(noise), bounds=(0.01, 5)).fun
    assert score.empirical - score.kl == pytest.approx(best - TUNING, abs=0.05)
    assert score.kl > 0


def test_a_horizon_looks_ahead_only_while_there_is_time():
    """Investing costs 1 now and pays 3 at the next step. The last rows have no next state."""
    rng = np.random.default_rng(0)
    invest = rng.integers(2, size=(60, 3))
    capital = np.column_stack([np.zeros(60), invest[:, :2]]) + 0.05 * rng.normal(size=(60, 3))
    rows = {"episode": np.repeat(range(60), 3), "capital": capital.ravel(), "action": invest.ravel()}
    table = pd.DataFrame(rows).assign(reward=(3 * capital - invest + 0.1 * rng.normal(size=(60, 3))).ravel())
    fit = pbppl.select(pbppl.read_log(table, columns={"features": ["capital"]}), pbppl.Task(horizon=3), baseline=0)
    assert fit.transitions == 180
    assert fit.act(pd.DataFrame({"capital": 0.0, "t": [0, 1, 2]}), "t").tolist() == [1, 1, 0]
    assert fit.value.mean == pytest.approx(4, abs=0.3)
    assert fit.improvement.interval[0] < 4 < fit.improvement.interval[1] < 5
    assert fit.rules().table()[["condition", "action"]].to_numpy().tolist() == [["step ≤ 1", 1], ["step > 1", 0]]


@pytest.mark.slow
def test_values_that_would_inflate_are_damped_and_the_fit_says_so():
    world = cart_pole()
    fit = pbppl.select(world.sample(2000, seed=0), world.task)
    assert any("ran away" in warning for warning in fit.warnings)
    assert world.value(fit, 30) > 85  # Acting at random is worth 20, and the best 99.


@pytest.mark.slow
def test_lasting_differences_do_not_drown_the_actions_near_a_gamma_of_1():
    world = pbppl.domains.dosing()
    fit = pbppl.select(world.sample(1000), pbppl.Task(0.999))
    assert "γ = 0.99," in fit.warnings[0]
    assert world.value(fit, 100) > 4  # The best is 5, and a plan with γ = 0.999 is worth 2.


def test_a_fit_that_has_not_settled_says_so(monkeypatch):
    monkeypatch.setattr("pbppl.features.bellman.LONGEST", -4)  # That leaves one backup a lifetime.
    world = cart_pole()
    assert "has not settled" in pbppl.select(world.sample(200), world.task).warnings[0]
