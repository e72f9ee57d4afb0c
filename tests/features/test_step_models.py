"""NumPyro models of the steps, against closed forms and grids."""

import pickle
from functools import cache
from pathlib import Path

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, sample
from scipy import stats
from scipy.special import expit, softmax

import pbppl
from pbppl import InputError, Task, select
from step_worlds import CASES, machine_model
from support import load

ONCE = Task(horizon=1, actions=2)
SHORT = {"num_chains": 2, "num_warmup": 150, "num_samples": 200}
TODAY = pd.DataFrame({"x": [-1.0, 0.3, 2.0], "site": "a"})
NOISE = np.random.default_rng(0)
MACHINES = CASES["Machines"].world


def table(n=60, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=n), "site": rng.choice(["a", "b"], n), "action": np.arange(n) % 2})
    return rows.assign(reward=0.8 * rows.x * rows.action + rng.normal(0, 0.5, n))


def log_of(rows):
    return pbppl.read_log(rows, columns={"features": ["x", "site"]})


def line(features, action):
    sample("reward", dist.Normal(sample("slope", dist.Normal(0, 1)) * features["x"] * action, 0.5))


def exact(rows):
    """The posterior mean and standard deviation of the slope of `line`."""
    x = rows.x * rows.action
    precision = 1 + x @ x / 0.25
    return x @ rows.reward / 0.25 / precision, precision**-0.5


@cache
def fitted():
    return select(log_of(table()), ONCE, line)


@pytest.mark.slow
def test_a_conjugate_model_has_its_closed_form():
    fit = fitted()
    mean, sd = exact(table())
    assert fit.parameters().loc["slope", ["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=0.2 * sd)
    assert fit.kl == pytest.approx(-np.log(sd) + (sd**2 + mean**2 - 1) / 2, abs=0.15)
    assert fit.act(TODAY, details=True)["margin"].tolist() == pytest.approx(abs(mean * TODAY.x), abs=0.05)
    assert fit.objective >= select(log_of(table()), ONCE).objective


@pytest.mark.slow
def test_no_row_vouches_for_itself_and_no_fold_for_its_own_posterior():
    rows = table()
    prior = fitted()._learned.prior
    moved = [(exact(rows.drop(i))[0] - exact(rows)[0]) * rows.x[i] for i in rows.index]
    assert prior.changes[:, 1] == pytest.approx(moved, abs=0.3 * np.abs(moved).max())
    for kept in (rows.index >= 6, rows.index < 8):  # The first can be reweighted, and the second can't.
        mean, sd = exact(rows[kept])
        slopes = prior.model._given(kept).points
        assert [slopes.mean(), slopes.std()] == pytest.approx([mean, sd], abs=0.25 * sd)


@pytest.mark.slow
def test_it_loads_without_its_function_and_arviz_takes_it(tmp_path):
    fit = fitted()
    fit.save(tmp_path / "fit.nc")
    for copy in (pbppl.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert repr(copy) == repr(fit)
        pd.testing.assert_frame_equal(copy.act(TODAY, details=True), fit.act(TODAY, details=True))
        data = copy.to_arviz()
        rows = table()
        means = data.posterior["slope"].to_numpy()[..., None] * (rows.x * rows.action).to_numpy()
        expected = stats.norm.logpdf(rows.reward, means, 0.5)
        np.testing.assert_allclose(data.log_likelihood["reward"], expected, atol=1e-4)
        assert data.sample_stats["energy"].shape == (4, 100)
        assert data.prior_predictive["reward"].std() > data.posterior_predictive["reward"].std()
    assert az.compare(pbppl.compare(log_of(rows), ONCE, {"line": fit}).to_arviz()).index[0] == "line"


@pytest.mark.slow
def test_rival_models_are_ranked_and_the_wrong_equation_is_named(tmp_path):
    def unloaded(features, action):
        features["load"] = 0 * features["load"]
        machine_model(features, action)

    rivals = {"unloaded": unloaded, "right": machine_model}
    comparison = pbppl.compare(MACHINES.sample(300), MACHINES.task, rivals, sampler=SHORT, holdout=0.3)
    assert comparison.best == "right"
    assert comparison.table["behind"]["unloaded"] > 3 * comparison.table["behind_se"]["unloaded"]
    worse = {
        name: [each.site for each in comparison[name]._learned.record.equations if each.is_worse] for name in rivals
    }
    assert worse == {"unloaded": ["next_wear"], "right": []}
    comparison.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("Worse than a flexible fit") == 1
    rows = pd.DataFrame({"wear": [0.1, 2.0], "load": 0.5, "hall": 0.0})
    assert comparison["right"].act(rows).tolist() == [0, 1]


@pytest.mark.slow
def test_regimes_are_summed_out_and_side_data_count():
    def model(features, action):
        up = sample("up", dist.Bernoulli(0.5))
        size = sample("size", dist.Normal(0, 1))
        sample("study", dist.Normal(size, 0.2), obs=0.5)
        sample("reward", dist.Normal((2 * up - 1) * size * features["x"] * action, 2.0))

    rows = table()
    size = np.linspace(-2, 3, 501)
    means = np.multiply.outer([-size, size], (rows.x * rows.action).to_numpy())
    terms = stats.norm.logpdf(rows.reward, means, 2).sum(axis=2) + stats.norm.logpdf(size) - (size - 0.5) ** 2 / 0.08
    found = select(log_of(rows), ONCE, model).parameters()
    assert found["mean"].to_dict() == pytest.approx(
        {"up": softmax(terms)[1].sum(), "size": softmax(terms).sum(axis=0) @ size}, abs=0.04
    )
    assert found["prior_mean"]["size"] == pytest.approx(0.5 / 1.04, abs=0.04)


@pytest.mark.slow
def test_a_mixture_over_rows_is_summed_out_row_by_row():
    def model(features, action):
        share = sample("share", dist.Uniform())
        with numpyro.plate("step", len(action)):
            sample("reward", dist.Normal(0, jnp.where(sample("wild", dist.Bernoulli(share)), 1.5, 0.5)))

    rows = table()
    share = np.linspace(0, 1, 201)[:, None]
    each = share * stats.norm.pdf(rows.reward, 0, 1.5) + (1 - share) * stats.norm.pdf(rows.reward, 0, 0.5)
    found = select(log_of(rows), ONCE, model, sampler=SHORT).parameters()["mean"]["share"]
    assert found == pytest.approx(softmax(np.log(each).sum(axis=1)) @ share[:, 0], abs=0.03)


@pytest.mark.slow
def test_a_missing_cell_is_latent_if_another_site_depends_on_it():
    """Those whose next value was high tended to end, and it was then not logged."""

    def model(features, action):
        after = sample("next_x", dist.Normal(sample("mean", dist.Normal(0, 2)), 1).expand([len(action)]))
        sample("terminated", dist.Bernoulli(logits=3 * after))

    rng = np.random.default_rng(0)
    after = rng.normal(size=200)
    ended = rng.random(200) < expit(3 * after)
    rows = table(200).assign(episode=np.arange(200), terminated=ended, next_x=np.where(ended, np.nan, after))
    log = pbppl.read_log(rows, columns={"features": ["x"]})
    fit = select(log, Task(0.5, actions=2), model, sampler=SHORT)
    assert after[~ended].mean() < -0.5
    assert fit.parameters()["mean"]["mean"] == pytest.approx(after.mean(), abs=0.15)
    assert fit._learned.record.stand_ins == ["reward"]


@pytest.mark.slow
def test_rows_with_a_gap_that_the_model_needs_are_left_out_of_its_posterior():
    rows = table()
    rows.loc[:9, "x"] = np.nan
    fit = select(log_of(rows), ONCE, line, engine="svi")
    assert fit.parameters()["mean"]["slope"] == pytest.approx(exact(rows[10:])[0], abs=0.03)
    assert "leaves out 10 steps" in " ".join(fit._learned.fitting_warnings)


@pytest.mark.slow
def test_effects_by_episode_stay_out_of_the_report(tmp_path):
    fit = select(MACHINES.sample(200), MACHINES.task, load("models/machine_wear.py")["prior"], holdout=0.3)
    assert fit.to_arviz().posterior["frailty"].sizes["episode"] == 7
    assert fit.parameters()["mean"]["spread"] > 0.15  # The load differs between machines, and the model lacks it.
    fit.report(tmp_path / "report.html")
    assert "frailty" not in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_model_of_q_is_sampled_on_bellman_targets():
    def model(features):
        weights = sample("weights", dist.Normal(0, 5).expand([3]))
        deterministic(
            "Q", jnp.stack([weights[0] + weights[1] * features["wear"], weights[2] + 0 * features["wear"]], 1)
        )

    fit = select(MACHINES.sample(300), MACHINES.task, model, sampler=SHORT)
    assert fit.parameters()["upper"]["weights[1]"] < 0
    assert fit.improvement.interval[1] > 0


@pytest.mark.slow
def test_the_other_files_in_models_find_what_they_are_for():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(200, 15))).add_prefix("x")
    log = pbppl.read_log(
        rows.assign(action=rows.index % 2, reward=rows.x3 * (rows.index % 2) + rng.normal(size=200)),
        columns={"features": list(rows)},
    )
    slopes = select(log, ONCE, load("models/horseshoe.py")["prior"]).parameters()["mean"].filter(like="slope")
    assert slopes.tolist() == pytest.approx(np.eye(15)[3], abs=0.25)

    effect = select(log_of(table(10)), ONCE, load("models/published_effect.py")["prior"]).parameters()
    assert effect.loc["effect_here", ["prior_mean", "prior_sd"]].tolist() == pytest.approx([0.4, 0.18], abs=0.04)

    rows = pd.DataFrame({"level": rng.uniform(0, 3, 200), "weight": rng.uniform(50, 100, 200), "episode": range(200)})
    rows["action"] = rng.choice([0, 50, 100], 200)
    level = (0.6 * rows.level + rows.action / rows.weight + 0.01) * rng.gamma(100, 0.01, 200)
    rows = rows.assign(next_level=level, next_weight=rows.weight, reward=rng.normal(2 * level / (1 + level), 0.1))
    log = pbppl.read_log(rows, columns={"features": ["level", "weight"]})
    found = select(log, Task(0.8), load("models/drug_level.py")["prior"], sampler=SHORT).parameters()["mean"]
    assert found[["kept", "volume", "most"]].tolist() == pytest.approx([0.6, 1, 2], rel=0.15)


def observing(name, make):
    return lambda features, action: sample(name, make(features["x"]))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (observing("next_z", dist.Normal), "'next_z', which is no column"),
        (observing("rewards", dist.Normal), "'rewards', which is no column.*Did you mean 'reward'"),
        (observing("outcome", dist.Normal), "none of the sites"),
        (observing("reward", lambda x: dist.Normal(x[:, None])), r"site 'reward' the shape \(60, 1\)"),
        (observing("reward", lambda x: dist.Normal(x - x.mean())), "'reward' depends on the other rows"),
        (observing("reward", lambda x: dist.Uniform(-1.5, 9 + x)), r"row \d+.* -\d.* for the site 'reward'"),
        (observing("reward", lambda x: dist.Poisson(1 + 0 * x)), r"row 0.* for the site 'reward'"),
        (lambda features, action: (sample("z", dist.Normal(NOISE.random())), line(features, action)), "'z'.*changes"),
        (lambda features, action: features["y"], "asks for the feature 'y'"),
        (lambda features, action: features.codes("x"), "'x' holds numbers"),
        (lambda features, action: sample("reward", dist.Normal(features["x"]), obs=action), "Leave that out"),
    ],
)
def test_a_mistake_in_a_model_names_its_site(model, message):
    rows = table()
    rows.loc[7, "reward"] = -3
    with pytest.raises(InputError, match=message):
        select(log_of(rows), ONCE, model)


@pytest.mark.parametrize("seed", range(3))
def test_a_useless_prior_never_ends_below_no_prior(seed):
    log = log_of(table(100, seed))
    useless = pbppl.priors.values(lambda rows: np.sin(np.outer(rows["x"], [40, 70])))
    assert select(log, ONCE, useless).objective >= select(log, ONCE).objective - 1e-6


def test_the_solver_finds_values_that_have_a_closed_form():
    """Each step pays x and halves it, and the second action adds 1 to it at a cost that is worth paying."""

    def step(rows, action, rng):
        return rows.assign(x=rows["x"] / 2 + action + rng.normal(0, 0.1, len(rows))), rows["x"] - 0.3 * action, False

    rows = table().assign(episode=np.arange(60) // 10)
    surface = select(log_of(rows), Task(0.5, actions=2), pbppl.priors.simulator(step), lam=1)._learned.prior.solved
    advantage = 0.5 * 4 / 3 - 0.3
    expected = 4 / 3 * TODAY[["x"]].to_numpy() + advantage * np.array([1, 2])
    np.testing.assert_allclose(surface.values(TODAY), expected, atol=0.03)
    assert [column.name for column in surface.encoding.columns] == ["x"]


@pytest.mark.slow
def test_a_model_that_release_0_2_0_summed_up_acts_as_it_did(tmp_path):
    def regression(features):
        deterministic("R", features["x"][:, None] * sample("slope", dist.Normal(0, 1).expand([2])))

    fit = pbppl.load(Path(__file__).parents[1] / "releases" / "moment_matched.nc", prior=regression)
    fit.save(tmp_path / "again.nc")
    for each in (fit, pbppl.load(tmp_path / "again.nc", prior=regression)):
        assert each.act(TODAY, details=True)["margin"].tolist() == pytest.approx([1.044019, 0.286027, 2.026517], 1e-4)
        assert each.evaluate().mean == pytest.approx(0.391291, 1e-4)
        assert "ran no sampler" in " ".join(each.warnings)


def test_the_solver_keeps_to_what_a_constant_reward_adds_up_to():
    def step(rows, action, rng):
        return rows.assign(x=rng.normal(size=len(rows))), -1 + 1e-3 * np.tanh(rows["x"]) * action, False

    log = log_of(table().assign(episode=np.arange(60) // 10))
    surface = select(log, Task(0.99, actions=2), pbppl.priors.simulator(step), lam=1)._learned.prior.solved
    np.testing.assert_allclose(surface.values(TODAY), -100, atol=0.1)


def test_a_table_is_told_to_read_features():
    chain = pbppl.domains.chain()
    with pytest.raises(InputError, match="Read it with the role `features`"):
        select(chain.sample(2), chain.task, line)
