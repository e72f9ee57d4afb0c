"""`Fit.explore` on measurements."""

import numpy as np
import pandas as pd
import pytest

import pbppl
from pbppl import InputError, Task

TASK = Task(horizon=1, actions=["left", "right"], reward_range=(-8, 8))


def rows(n, seed):
    return pd.DataFrame({"x": np.random.default_rng(seed).uniform(-2, 2, n)})


def mean_reward(frame):
    """The best action is "right" above 0."""
    return np.where(frame["action"] == "right", 0.5, -0.5) * frame["x"]


def logged(frame, seed):
    frame = frame.assign(reward=mean_reward(frame) + np.random.default_rng([seed, 1]).normal(size=len(frame)))
    return pbppl.read_log(frame, columns={"features": ["x"]})


def best(frame):
    return np.where(frame["x"] > 0, "right", "left")


@pytest.fixture(scope="module")
def log():
    return logged(rows(300, 0).assign(action=np.random.default_rng(1).choice(["left", "right"], 300)), 0)


@pytest.fixture(scope="module")
def fit(log):
    return pbppl.select(log, TASK, baseline=best)


def test_it_tries_both_actions_only_where_the_choice_is_open(fit):
    trial = fit.explore()
    today = pd.DataFrame({"x": np.repeat([-1.8, 0.0, 1.8], 4000)}, index=np.arange(12_000) + 5)
    given = today.join(trial.assign(today, 0))
    right = (given["action"] == "right").groupby(given["x"]).mean()
    assert right[-1.8] < 0.01
    assert 0.03 < right[0.0] < 0.97
    assert right[1.8] > 0.99
    chances = given.groupby(["x", "action"])["propensity"].agg(["mean", "size"])
    np.testing.assert_allclose(chances["mean"], chances["size"] / 4000, atol=0.025)
    assert not trial.assign(today).equals(trial.assign(today))
    assert trial.assign(today[:0]).shape == (0, 2)
    assert list(trial.table()) == ["condition", "action", "probability", "visits", "worth", "reason"]
    with pytest.raises(InputError, match="Use `assign`"):
        _ = trial.policy


def test_the_cap_holds_against_the_best_baseline():
    past = rows(300, 2)
    slips = np.random.default_rng(3).random(300) < 0.4
    past["action"] = best(past * np.where(slips, -1, 1)[:, None])
    fit = pbppl.select(logged(past, 2), TASK, baseline=best)
    today = rows(20_000, 4)

    def true_cost(trial):
        return 0.5 * today["x"].abs().mean() - mean_reward(today.join(trial.assign(today, 0))).mean()

    cap = true_cost(fit.explore()) / 4
    assert fit.explore(max_cost=cap).cost <= cap
    assert 0 < true_cost(fit.explore(max_cost=cap)) < cap


def test_an_action_that_the_log_never_tried_is_risky():
    """The regression has no reason to think ill of "right", but it loses one standard deviation of the noise."""
    past = rows(300, 7).assign(action="left")
    past["reward"] = np.random.default_rng(8).normal(size=300)
    fit = pbppl.select(pbppl.read_log(past, columns={"features": ["x"]}), TASK, baseline="left")
    tried = (fit.explore(max_cost=0.05).assign(rows(20_000, 9), 0)["action"] == "right").mean()
    assert 0 < tried < 0.05


def test_the_length_is_that_of_a_two_sample_test_at_each_row(log):
    """The policy leaves the baseline above 0, where the trial gives "left" a tenth. The gain's spread adds 5/12."""
    trial = pbppl.select(log, TASK, baseline="left").explore()
    variance = 0.5 * (1 / 0.1 + 1 / 0.9) + 5 / 12
    assert trial.episodes_needed(gain=0.2) == pytest.approx(2.8**2 * variance / 0.2**2, rel=0.25)


def test_a_loaded_fit_mimics_the_baseline_and_says_so(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = pbppl.load(tmp_path / "fit.nc").explore()
    today = rows(500, 5)
    assert (loaded.assign(today, 0) == fit.explore().assign(today, 0)).all(axis=1).mean() > 0.98
    assert "decision tree" in loaded.warnings[0]
    assert not fit.explore().warnings


def test_the_loop_ends_in_a_guarantee_by_the_propensities():
    rng = np.random.default_rng(6)
    task = Task(horizon=1, actions=["left", "right"], reward_range=(-1.5, 1.5))

    def bounded(frame):
        frame = frame.assign(reward=mean_reward(frame) + rng.uniform(-0.5, 0.5, len(frame)))
        return pbppl.read_log(frame, columns={"features": ["x"]})

    log = bounded(rows(300, 0).assign(action=rng.choice(["left", "right"], 300)))
    today = rows(2500, 6)
    today = today.join(pbppl.select(log, task, baseline="left").explore().assign(today, 0))
    later = pbppl.select(log + bounded(today), task, baseline="left", holdout=0.8)
    assert later.guarantee.method == "weighting"
    assert 0 < later.improvement.lower < 0.5


@pytest.mark.parametrize("baseline", ["logged", None])
def test_a_horizon(baseline):
    world = pbppl.domains.dosing()
    table = world.table(1600).groupby("episode").head(3)
    log = pbppl.read_log(table, columns={"features": ["marker", "toxicity"]})
    trial = pbppl.select(log, Task(horizon=3), baseline=baseline).explore(max_cost=0.5)
    today = table[:60].assign(visit=np.arange(60) % 3)
    given = trial.assign(today, 0, step="visit")
    assert set(given["action"]) <= {0, 10, 20, 30}
    assert given["propensity"].between(0, 1, inclusive="right").all()
    assert not given.equals(trial.assign(today, 0))
    assert trial.cost <= 0.5
