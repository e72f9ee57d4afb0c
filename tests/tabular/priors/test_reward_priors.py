"""Priors on mean rewards: their evidence, their trust, what counts as one, and what a fit shows of them."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import betaln, expit, logsumexp

import pbppl
from pbppl import Task, compare, priors, read_log, select, temper
from pbppl.core.errors import PriorError
from pbppl.modelling.base import as_prior
from pbppl.tabular.priors.reading import read_prior
from pbppl.tabular.problem import resolve
from support import load

RNG = np.random.default_rng(0)
RATES = RNG.uniform(0.1, 0.7, (8, 3))
T = RNG.dirichlet(np.ones(8), (8, 3))
ONE_STEP = Task(horizon=1, states=8, actions=3)
MANY = Task(0.8, states=8, actions=3, start=0, terminal=[])
FEW = {"draws": 40}


def rows(n=1500, seed=0, clicks=True, means=RATES):
    rng = np.random.default_rng(seed)
    state, action = np.divmod(rng.integers(24, size=n), 3)
    reward = 1.0 * (rng.random(n) < means[state, action]) if clicks else rng.normal(means[state, action], 0.5)
    next_state = rng.multinomial(1, T[state, action]).argmax(axis=1)
    return pd.DataFrame({"state": state, "action": action, "reward": reward, "next_state": next_state})


LOG = read_log(rows())


def site(distribution):
    return lambda: numpyro.sample("R", distribution)


def regret(fit):
    return (RATES.max(axis=1) - RATES[np.arange(8), fit.policy]).mean()


def reference_of(log, task):
    pool = resolve(task, log).rewards.pool
    return pool.observed, *pool.reference


def log_marginal(observed, mean, visits):
    """Of clicks, for each pair."""
    clicks = observed.n * observed.mean
    a = visits * mean
    return betaln(a + clicks, visits - a + observed.n - clicks) - betaln(a, visits - a)


@pytest.mark.parametrize("task", [ONE_STEP, MANY])
@pytest.mark.parametrize("prior", [priors.rewards(RATES, 30), site(dist.Beta(30 * RATES, 30 * (1 - RATES)))])
def test_clicks_add_a_beta_bernoulli_bayes_factor_to_the_evidence(prior, task):
    observed, mean, visits = reference_of(LOG, task)
    total = 0.4 * 30 + 0.6 * visits
    tempered = (0.4 * 30 * RATES.ravel() + 0.6 * visits * mean) / total
    factor = (log_marginal(observed, tempered, total) - log_marginal(observed, mean, visits)).sum()
    fit = select(LOG, task, prior, lam=0.4)
    assert fit.objective - select(LOG, task).objective == pytest.approx(factor)
    assert fit.engine == "exact"
    a = total * tempered
    after = a + observed.n * observed.mean, total - a + observed.n * (1 - observed.mean)
    kl = pbppl.kl_divergence(dist.Beta(*after), dist.Beta(a, total - a)).value
    assert fit.kl - select(LOG, task).kl == pytest.approx(kl)


def test_other_rewards_add_a_normal_bayes_factor_and_get_a_normal_posterior():
    log = read_log(rows(clicks=False))
    observed, mean, visits = reference_of(log, ONE_STEP)
    noise = observed.variance / observed.n
    own = stats.norm.logpdf(observed.mean, RATES.ravel(), np.sqrt(0.1**2 + noise))
    pooled = stats.norm.logpdf(observed.mean, mean, np.sqrt(observed.variance / visits + noise))
    fit = select(log, ONE_STEP, site(dist.Normal(RATES, 0.1)), lam=1)
    assert fit.objective - select(log, ONE_STEP).objective == pytest.approx((own - pooled).sum())
    R = fit.to_arviz(groups="posterior").posterior["R"].values.reshape(-1, 24)
    variance = 1 / (100 + 1 / noise)
    np.testing.assert_allclose(R.mean(axis=0), variance * (100 * RATES.ravel() + observed.mean / noise), atol=0.01)
    np.testing.assert_allclose(R.std(axis=0), np.sqrt(variance), rtol=0.12)


@pytest.mark.parametrize("task", [ONE_STEP, MANY])
def test_no_trust_is_no_prior(task):
    ignored = select(LOG, task, priors.rewards(1 - RATES, 500), lam=0, **FEW)
    plain = select(LOG, task, **FEW)
    assert ignored.objective == pytest.approx(plain.objective)
    assert ignored.evaluate().interval == pytest.approx(plain.evaluate().interval)
    assert ignored.policy.tolist() == plain.policy.tolist()


@pytest.mark.parametrize("clicks", [True, False])
def test_compare_ranks_a_right_prior_above_none_and_sets_wrong_ones_aside(clicks):
    beliefs = {"right": RATES, "reversed": 0.8 - RATES, "rotated": np.roll(RATES, 1, axis=1)}
    result = compare(
        read_log(rows(clicks=clicks)), ONE_STEP, {k: priors.rewards(R, 300) for k, R in beliefs.items()}, **FEW
    )
    assert result.table.index[:2].tolist() == ["right", "no prior"]
    assert result["right"].lam > 0.4
    assert regret(result["right"]) <= regret(result["no prior"])
    assert max(result["reversed"].lam, result["rotated"].lam) < 0.02


def test_a_prior_that_knows_the_states_but_not_the_actions_is_screened_out():
    means = 3 * np.arange(8)[:, None] + 0.5 * RATES
    log = read_log(rows(400, clicks=False, means=means))
    assert select(log, ONE_STEP, priors.rewards(3 * np.arange(8)[:, None] + 0.4 - 0.5 * RATES, 100)).lam < 0.05


@pytest.mark.slow
def test_rewards_and_transitions_are_trusted_separately(tmp_path):
    def prior():
        numpyro.sample("R", dist.Normal(0.8 - RATES, 0.02))
        numpyro.sample("T", dist.Dirichlet(100 * T))

    fit = select(LOG, MANY, prior, **FEW)
    moves = select(LOG, MANY, priors.dirichlet(T, 100))
    rewards = select(LOG, MANY, site(dist.Normal(0.8 - RATES, 0.02)))
    assert fit.objective == pytest.approx(moves.objective + rewards.objective - select(LOG, MANY).objective)
    assert f"{moves.lam:.2f} for T and 0.00 for R" in fit.summary()
    assert fit.lam < 0.01 < 0.5 < moves.lam
    assert len(fit.curve) == 11
    fit.report(tmp_path / "report.html")
    assert "Mean reward: " in (tmp_path / "report.html").read_text(encoding="utf-8")
    fit.save(tmp_path / "fit.nc")
    for copy in (pbppl.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert copy.summary() == fit.summary()
        assert copy.evaluate([1] * 8).interval == fit.evaluate([1] * 8).interval
        assert {"T", "R"} <= set(copy.to_arviz(groups="prior").prior)


def test_an_untried_pair_rests_on_the_prior_and_no_guarantee_does():
    frame = rows()
    best = RATES[0].argmax()
    log = read_log(frame[(frame.state > 0) | (frame.action != best)])
    task = replace(ONE_STEP, start=0, reward_range=(0, 1))
    fit = select(log, task, priors.rewards(RATES, 1000), lam=1, **FEW)
    assert fit.policy_table().loc[0, ["action", "basis"]].tolist() == [best, "prior"]
    assert fit.evaluate().mean == pytest.approx(RATES[0, best], abs=0.02)
    assert fit.guarantee.lower <= 0
    assert "the prior for 100%" in fit.summary()


def test_one_step_exports_its_rewards_as_the_observations():
    data = select(LOG, ONE_STEP, priors.rewards(RATES, 100), **FEW).to_arviz()
    assert "T" not in data.posterior
    np.testing.assert_allclose(data.prior["R"].mean(("chain", "draw")), RATES, atol=0.03)
    assert data.observed_data["reward"].sum() == rows().reward.sum()
    assert float(data.posterior_predictive["reward"].mean()) == pytest.approx(rows().reward.mean(), abs=0.02)


@pytest.mark.parametrize("task", [Task(0.8), Task(horizon=1)])
def test_an_old_log_carries_its_rewards_by_label(task):
    def named(frame):
        columns = ["state", "action", "reward", "next_state"][: 3 if task.horizon else 4]
        return read_log(frame.assign(action=np.array(["z", "a", "m"])[frame.action])[columns])

    old = rows(4000, seed=1).sort_values("action", ascending=False)
    beliefs = {"right": named(old), "reversed": named(old.assign(reward=1 - old.reward))}
    table = compare(named(rows()), task, {k: priors.from_log(log, 100) for k, log in beliefs.items()}, **FEW).table
    assert table.loc["reversed", "behind"] > 5
    assert table.loc["reversed", "trust"] < 0.02 < 0.3 < table.loc["right", "trust"]


def test_a_thin_old_pair_is_not_worth_the_full_strength():
    prior = priors.from_log(read_log(rows(48, seed=1)), 10_000).read(resolve(ONE_STEP, LOG))
    assert prior.weight.max() < 100


def test_one_step_logs_with_one_design_overlap_only_if_their_rewards_agree():
    frame = rows()[["state", "action", "reward"]].assign(episode=range(1500))
    other = frame.assign(reward=RNG.permutation(frame.reward))
    assert select(read_log(frame), ONE_STEP, temper(priors.from_log(read_log(other), 50), 0.5)).lam < 0.3
    with pytest.raises(PriorError, match="overlaps"):
        select(read_log(frame), ONE_STEP, priors.from_log(read_log(frame), 50))


def test_an_old_log_that_pays_other_next_states_gets_a_warning():
    def paying(seed, sign):
        frame = rows(seed=seed)
        return read_log(frame.assign(reward=sign * frame.next_state))

    problem = resolve(MANY, paying(0, 1))
    assert not priors.from_log(paying(1, 1), 10).read(problem).warnings
    assert "has other rewards" in priors.from_log(paying(1, -1), 10).read(problem).warnings[0]


def moves():
    return numpyro.sample("T", dist.Dirichlet(100 * T))


def values():
    numpyro.sample("Q", dist.Normal(RATES, 1.0))


@pytest.mark.parametrize(
    ("model", "task", "reason"),
    [
        (lambda: (moves(), numpyro.deterministic("R", RATES.T)), MANY, "has shape (3, 8)"),
        (lambda: (moves(), numpyro.deterministic("R", RATES)), replace(MANY, reward=RATES), "declares `reward`"),
        (lambda: (moves(), numpyro.deterministic("reward", RATES)), MANY, "exact name 'R'"),
        (lambda: (moves(), numpyro.deterministic("q", RATES)), MANY, "exact name 'Q'"),
        (
            lambda: (values(), numpyro.deterministic("R", RATES)),
            replace(MANY, reward_range=(0, 1)),
            "'Q' already includes",
        ),
        (lambda: numpyro.deterministic("R", moves()[..., 0]), MANY, "computed from 'T'"),
        (lambda: (numpyro.deterministic("T", T), site(dist.Normal(RATES, 1.0))()), ONE_STEP, "with one step"),
    ],
)
def test_a_site_that_is_not_used_gets_a_warning(model, task, reason):
    fit = select(LOG, task, model, lam=1)
    assert fit.engine == "exact"
    assert any(reason in warning for warning in fit._learned.fitting_warnings)


@pytest.mark.parametrize(
    ("prior", "task", "message"),
    [
        (priors.rewards(RATES.T, 5), ONE_STEP, r"has shape \(3, 8\)"),
        (priors.rewards(100 * RATES, 5), replace(ONE_STEP, reward_range=(0, 1)), "outside the task's reward_range"),
        (priors.rewards(np.where(RATES > 0.6, np.nan, RATES), 5), ONE_STEP, "is NaN at state"),
        (priors.rewards(RATES, 5), replace(MANY, reward=RATES), "declares `reward`"),
        (moves, ONE_STEP, "Put the belief on 'R'"),
        (priors.dirichlet(T, 5), ONE_STEP, "Put the belief on 'R'"),
        (priors.from_log(read_log(rows(seed=1).drop(columns="reward")), 5), ONE_STEP, "has no rewards"),
    ],
)
def test_a_prior_that_can_say_nothing_is_refused(prior, task, message):
    with pytest.raises(PriorError, match=message):
        select(LOG, task, prior)


@pytest.mark.slow
def test_tempering_a_prior_is_fixing_its_trust():
    prior = priors.from_log(read_log(rows(seed=1)), 50)
    assert select(LOG, MANY, temper(prior, 0.3), lam=1).objective == pytest.approx(
        select(LOG, MANY, prior, lam=0.3).objective
    )
    for model in (site(dist.Normal(RATES, 0.01)), priors.rewards(RATES, 1000)):
        ignored, kept = (
            numpyro.handlers.trace(numpyro.handlers.seed(temper(model, lam), 0)).get_trace()["R"]["fn"]
            for lam in (0, 1)
        )
        np.testing.assert_allclose(ignored.mean, RATES.mean(), rtol=1e-4)
        np.testing.assert_allclose(ignored.variance, RATES.var(), rtol=0.02)
        np.testing.assert_allclose(kept.mean, RATES, rtol=1e-4)


def test_a_prior_on_q_serves_one_step():
    fit = select(LOG, ONE_STEP, priors.normal(RATES, 0.02), **FEW)
    assert regret(fit) < regret(select(LOG, ONE_STEP))
    assert fit.lam > 0.3


def test_a_transition_site_that_depends_on_the_rewards_keeps_them_as_values():
    def model():
        R = numpyro.sample("R", dist.Normal(RATES, 0.1))
        numpyro.deterministic("T", jax.nn.softmax(R[..., None] * T))

    assert read_prior(as_prior(model), resolve(MANY, LOG)).kinds == {"T": "", "R": ""}


@pytest.mark.slow
def test_a_site_shared_by_rewards_and_transitions_matches_quadrature():
    def model():
        mix = numpyro.sample("mix", dist.Uniform(0.0, 1.0))
        numpyro.sample("T", dist.Dirichlet(20 * (mix * T + (1 - mix) / 8)))
        numpyro.deterministic("R", mix * RATES + (1 - mix) * 0.4)

    log = read_log(rows(150))
    observed, *reference = reference_of(log, MANY)
    grid = np.linspace(0.0025, 0.9975, 200)
    heights = np.array([select(log, MANY, priors.dirichlet(x * T + (1 - x) / 8, 20), lam=1).objective for x in grid])
    rates = grid[:, None] * RATES.ravel() + (1 - grid[:, None]) * 0.4
    heights += (log_marginal(observed, rates, 1e7) - log_marginal(observed, *reference)).sum(axis=1)
    fit = select(log, MANY, model, lam=1)
    assert fit.objective == pytest.approx(logsumexp(heights) - np.log(200), abs=0.1)
    posterior = fit.to_arviz(groups="posterior").posterior
    assert float(posterior["mix"].mean()) == pytest.approx(
        np.average(grid, weights=np.exp(heights - heights.max())), abs=0.015
    )
    np.testing.assert_allclose(posterior["R"][..., 0, 0], 0.4 + posterior["mix"] * (RATES[0, 0] - 0.4), atol=1e-3)
    assert np.isfinite(select(log, MANY, model, draws=200).improvement.interval).all()


@pytest.mark.slow
def test_a_logistic_regression_finds_what_pooling_cannot():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(20, 50, 1500), "region": rng.choice(["east", "west"], 1500)})
    frame["action"] = rng.choice(["call", "mail"], 1500)
    frame["reward"] = 1.0 * (
        rng.random(1500) < expit(-1.5 + (frame.age - 35) / 12 * np.where(frame.action == "call", 1, -1))
    )
    log = read_log(frame, columns={"state": ["age", "region"]})
    fit = select(log, Task(horizon=1), load("models/logistic_regression.py")["prior"], draws=200)
    best = [int(age < 35) for age, _ in fit.task.states]
    assert (fit.policy != best).sum() <= 4 < (select(log, Task(horizon=1)).policy != best).sum()
    assert fit.improvement.verdict == "probably better"
