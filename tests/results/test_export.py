"""The groups that ArviZ checks a prior with, on whichever version is installed."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pbppl import InputError, Log, Task, compare, load, priors, read_log, select
from pbppl.core.formatting import amounts
from support import random_problem

T, R, COUNTS = random_problem(0, 4, 2, n=60, branching=2)
LOG = Log.from_counts(COUNTS)
TASK = Task(0.9, reward=R)
RATES = np.array([[0.1, 0.5], [0.6, 0.2]])


def clicks():
    rng = np.random.default_rng(0)
    state, action = rng.integers(2, size=(2, 600))
    return read_log(pd.DataFrame({"state": state, "action": action, "reward": rng.binomial(1, RATES[state, action])}))


def extreme_share(data, group, name):
    """The share of pairs whose logged statistic lies outside nearly all replicates."""
    low, high = np.quantile(data[group][name], [0.002, 0.998], axis=(0, 1))
    observed = data["observed_data"][name].values
    return ((observed < low - 1e-9) | (observed > high + 1e-9)).mean()


@pytest.mark.parametrize("group", ["prior_predictive", "posterior_predictive"])
def test_the_check_by_pair_notices_reversed_actions(group):
    right, wrong = (select(LOG, TASK, priors.dirichlet(each, 1e4), lam=1, draws=200) for each in (T, T[:, ::-1]))
    assert extreme_share(right.to_arviz(), group, "next_value") < 0.2
    assert extreme_share(wrong.to_arviz(), group, "next_value") > 0.7
    np.testing.assert_array_equal(wrong.to_arviz().observed_data["count"], COUNTS.reshape(8, 4))
    fits = [select(clicks(), Task(horizon=1), priors.rewards(each, 1e4), lam=1) for each in (RATES, RATES[:, ::-1])]
    assert [extreme_share(fit.to_arviz(), group, "mean_reward") for fit in fits] == [0, 1]


def test_the_log_prior_is_the_tempered_prior_s_density():
    alpha = 10 * T + 2
    data = select(LOG, TASK, priors.dirichlet(alpha / 18, 18), lam=0.5, draws=8).to_arviz()
    draw = data.posterior["T"].values[1, 1].reshape(8, 4)
    expected = sum(map(stats.dirichlet.logpdf, draw, 0.5 * alpha.reshape(8, 4) + 0.125))
    assert data.log_prior["T"].values[1, 1] == pytest.approx(expected)
    data = select(LOG, TASK, priors.normal(R + 5, 2), lam=1, draws=8).to_arviz()
    np.testing.assert_allclose(data.log_prior["Q"], stats.norm(R + 5, 2).logpdf(data.posterior["Q"]).sum(axis=(2, 3)))
    data = select(clicks(), Task(horizon=1), priors.rewards(RATES, 30), lam=1, draws=8).to_arviz()
    expected = stats.beta(30 * RATES, 30 - 30 * RATES).logpdf(data.posterior["R"]).sum(axis=(2, 3))
    np.testing.assert_allclose(data.log_prior["R"], expected)


@pytest.mark.skipif(not hasattr(az, "psense"), reason="power-scaling came with ArviZ 1")
def test_power_scaling_finds_the_prior_that_fights_the_log():
    fits = [select(LOG, TASK, priors.dirichlet(0.5 * T[:, ::-1] + 0.125, k), lam=1) for k in (8, 100)]
    weak, strong = (float(az.psense(fit.to_arviz(), var_names=["J"], group="prior")["J"]) for fit in fits)
    assert weak < strong


def test_a_comparison_feeds_arviz_without_its_entries_on_q():
    beliefs = {"good": priors.dirichlet(T, 200), "values": priors.normal(R + 5, 2)}
    comparison = compare(LOG, TASK, beliefs, draws=400)
    with pytest.warns(UserWarning, match=r"left out \('values'\)"):
        assert list(az.compare(comparison.to_arviz()).index) == ["good", "no prior"]
    ours, theirs = (comparison[name].to_arviz().log_likelihood for name in beliefs)
    assert not set(ours.data_vars) & set(theirs.data_vars)
    assert not set(ours["observation"].values) & set(theirs["observation"].values)


def test_a_saved_fit_becomes_a_file_of_arviz_s(tmp_path):
    fit = select(LOG, TASK, priors.dirichlet(T, 20), draws=8)
    fit.save(tmp_path / "fit.nc")
    load(tmp_path / "fit.nc").to_arviz().to_netcdf(str(tmp_path / "draws.nc"))
    opened = az.from_netcdf(str(tmp_path / "draws.nc"))
    for group, name in (("posterior", "J"), ("prior_predictive", "count"), ("log_prior", "T")):
        np.testing.assert_array_equal(opened[group][name], fit.to_arviz()[group][name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"v": ["place"]}}, "Did you mean 'V'"),
        ({"dims": {"V": ["a", "b"]}}, "do not fit"),
        ({"dims": {"V": ["action"]}}, "do not fit"),
        ({"coords": {"state": ["a"]}}, "1 labels, but it has 4"),
        ({"coords": ["a"]}, "must map"),
    ],
)
def test_bad_names(options, message):
    with pytest.raises(InputError, match=message):
        select(LOG, TASK, draws=4).to_arviz(groups=["posterior"], **options)


def test_an_exact_number_has_no_trailing_zeros():
    assert amounts([4.5, 1200.0], 0) == ["4.5", "1,200"]
    assert amounts([4.5], 0.1) == ["4.50"]
