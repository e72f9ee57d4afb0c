"""Logged rewards with no prior: pairs borrow from their state and their action."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import pbppl
from pbppl import Task, read_log, select
from pbppl.tabular.problem import resolve

ONE_STEP = Task(horizon=1)


def offers(seed=0, states=6, actions=3, n=150, noise=1.0):
    """Rows with additive means, a little remainder, and no try of the last action in the first state."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(states, 1)) + np.arange(actions) + 0.2 * rng.normal(size=(states, actions))
    pairs = np.arange(means.size)
    state, action = np.divmod(rng.choice(np.delete(pairs, actions - 1), n), actions)
    reward = means[state, action] + noise * rng.normal(size=n)
    return pd.DataFrame({"state": state, "action": action, "reward": reward, "next_state": state}), means


def rewards_of(frame, **task):
    return resolve(Task(horizon=1, **task), read_log(frame)).rewards


@pytest.mark.parametrize("shape", [(6, 3), (2, 7)])
def test_the_posterior_and_its_variances_match_dense_algebra(shape):
    rewards = rewards_of(offers(0, *shape)[0], states=shape[0], actions=shape[1])
    observed = rewards.pool.observed
    seen = observed.n > 0
    index = (rewards.layout.state, rewards.layout.action)[:: 1 if shape[0] > shape[1] else -1]
    centre = np.average(observed.mean, weights=observed.n)
    y = (observed.mean - centre)[seen] / observed.scale
    noise = np.diag(np.average(observed.variance, weights=observed.n) / observed.n[seen]) / observed.scale**2

    def covariance(variances):
        alike = [np.equal.outer(i, i) for i in (*index, np.arange(len(seen)))]
        return 1 + np.tensordot(variances, alike, 1)

    def height(variances):
        marginal = multivariate_normal(cov=covariance(variances)[np.ix_(seen, seen)] + noise)
        return marginal.logpdf(y) + (np.log(variances) / 2 - np.sqrt(variances)).sum()

    best = rewards.pool.variances
    assert all(height(best) > height(best * (1 + step)) for step in [*0.05 * np.eye(3), *-0.05 * np.eye(3)])
    prior = covariance(best)
    mean, weight = rewards.pool.reference
    for pair in range(len(seen)):
        others = np.flatnonzero(seen) != pair
        link = prior[pair, seen][others]
        gain = np.linalg.solve((prior[np.ix_(seen, seen)] + noise)[np.ix_(others, others)], link)
        assert mean[pair] == pytest.approx(centre + observed.scale * gain @ y[others])
        variance = observed.scale**2 * (prior[pair, pair] - gain @ link)
        assert observed.variance[pair] / weight[pair] == pytest.approx(variance)
    whole = prior - prior[:, seen] @ np.linalg.solve(prior[np.ix_(seen, seen)] + noise, prior[seen])
    draws = rewards.sample(20_000, np.random.default_rng(0))
    assert draws.mean(axis=1).std() == pytest.approx(observed.scale * np.sqrt(whole.mean()), rel=0.12)


def test_an_unvisited_pair_borrows_from_its_state_and_its_action():
    frame, means = offers(n=3000)
    task = Task(horizon=1, states=6, actions=3, start=0, reward_range=(-100, 1000))
    fit = select(read_log(frame), task)
    value = fit.evaluate([2] * 6)
    assert value.interval[0] < means[0, 2] < value.interval[1] < value.interval[0] + 2
    assert fit.policy[0] == 1
    assert select(read_log(frame), task, caution=0).policy[0] == 2


@pytest.mark.parametrize("task", [Task(0.5, reward_range=(0, 1)), Task(0.99), ONE_STEP])
def test_two_failures_do_not_beat_a_measured_rate(task):
    frame = pd.DataFrame({"action": ["known"] * 5000 + ["rare"] * 2, "reward": [1.0] * 25 + [0.0] * 4977})
    log = read_log(frame.assign(state="visit", next_state=np.where(frame.reward, "click", "none"), terminated=True))
    fit = select(log, task)
    assert fit.policy_table()["action"].tolist() == ["known"]
    assert fit.evaluate().mean == pytest.approx(0.005, rel=0.05)


def test_episodes_that_all_end_at_once_are_worth_one_reward(tmp_path):
    frame = pd.DataFrame({"state": ["x"] * 40 + ["y"] * 20, "action": ["a", "b"] * 20 + ["a"] * 20})
    log = read_log(frame.assign(reward=[1.0, 0.0] * 30, terminated=True, episode=range(60)))
    fit = select(log, Task(1.0, reward_range=(0, 1)))
    assert fit.policy.tolist() == [0, 0]
    assert fit.evaluate().mean == pytest.approx(5 / 6, abs=0.05)
    fit.save(tmp_path / "fit.nc")
    assert pbppl.load(tmp_path / "fit.nc").evaluate([0, 1]).interval == fit.evaluate([0, 1]).interval


def test_rare_clicks_keep_their_rate_and_their_range():
    rng = np.random.default_rng(0)
    state, action = rng.integers([[100], [4]], size=(2, 40_000))
    clicks = 1.0 * (rng.random(40_000) < 0.002 * (1 + 2 * (action == 3)))
    frame = pd.DataFrame({"state": state, "action": action, "reward": clicks, "next_state": 0})
    rewards = rewards_of(frame, states=100, actions=4)
    draws = rewards.sample(200, rng)
    assert (rewards.values.reshape(100, 4).argmax(axis=1) == 3).mean() > 0.9
    assert draws.min() >= 0
    assert draws.mean() == pytest.approx(clicks.mean(), rel=0.1)


@pytest.mark.parametrize(("shift", "unit"), [(1e12, 0.05), (0, 1e-9), (-5, 1e9)])
def test_the_policy_is_the_same_in_any_units(shift, unit):
    frame, _ = offers()
    moved = read_log(frame.assign(reward=shift + unit * frame.reward))
    assert select(moved, ONE_STEP).policy.tolist() == select(read_log(frame), ONE_STEP).policy.tolist()


@pytest.mark.parametrize("constant", [0.0, 7.0])
def test_a_constant_reward_is_its_own_value(constant):
    value = select(read_log(offers()[0].assign(reward=constant)), ONE_STEP, draws=40).evaluate()
    assert value.interval == pytest.approx((constant, constant), abs=1e-6)


def test_no_clicks_at_all_leave_room_for_some():
    value = select(read_log(offers()[0].assign(reward=0.0)), Task(horizon=1, reward_range=(0, 1))).evaluate()
    assert 0.003 < value.interval[1] < 0.05


def test_rewards_without_noise_are_kept_as_logged():
    frame, means = offers(noise=0.0, n=400)
    rewards = rewards_of(frame, states=6, actions=3)
    np.testing.assert_allclose(rewards.values[~rewards.unseen], means.ravel()[~rewards.unseen], atol=1e-9)


@pytest.mark.parametrize("single", [["state"], ["action"], ["state", "action"]])
def test_one_state_or_one_action_gives_about_the_logged_means(single):
    frame = offers(n=3000)[0].assign(**dict.fromkeys(single, 0))
    rewards = rewards_of(frame.assign(next_state=0))
    np.testing.assert_allclose(rewards.values, frame.groupby(["state", "action"]).reward.mean(), atol=0.03)


def test_one_rare_large_reward_is_not_spread_over_the_other_pairs():
    rng = np.random.default_rng(0)
    state, action = np.divmod(np.arange(1200) % 40, 4)
    reward = (np.arange(1200) % 120 == 39) + 0.01 * rng.normal(size=1200)
    values = rewards_of(pd.DataFrame({"state": state, "action": action, "reward": reward, "next_state": 0})).values
    assert values[-1] > 0.05 > 5 * np.abs(values[:-1]).max()


@pytest.mark.parametrize("clicks", [False, True])
def test_a_reduced_log_pools_as_its_rows_do(clicks, tmp_path):
    frame, _ = offers()
    frame["reward"] = 1.0 * (frame.reward > 1) if clicks else frame.reward
    frame[:70].to_parquet(tmp_path / "0.parquet")
    frame[70:].to_parquet(tmp_path / "1.parquet")
    task = Task(0.5, states=6, actions=3)
    reduced, whole = (resolve(task, read_log(source)).rewards for source in (tmp_path, frame))
    assert reduced.pool.observed.ends == ((0, 1) if clicks else None)
    np.testing.assert_allclose([reduced.values, reduced.se], [whole.values, whole.se], atol=1e-6)
