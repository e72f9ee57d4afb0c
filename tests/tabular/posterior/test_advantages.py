"""The planner's use of a logger's choices and of similar states, and its caution under large penalties."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import pbppl
from pbppl import Log, Task, select
from pbppl.domains import Domain
from pbppl.tabular.posterior.advantages import _MARGIN, _Component


def test_a_component_is_a_normal_model_whose_level_is_vague():
    rng = np.random.default_rng(0)
    z, mean = rng.normal(size=(2, 3, 1))
    variance, noise = rng.random((2, 3, 1))
    vague = 1e6
    prior = np.diag(variance[:, 0]) + vague
    total = prior + np.diag(noise[:, 0])
    expected = multivariate_normal(mean[:, 0], total).logpdf(z[:, 0]) + np.log((2 * np.pi) ** 3 * vague) / 2
    component = _Component(mean, variance)
    assert component.log_likelihood(z, noise)[0] == pytest.approx(expected, abs=1e-4)
    posterior_mean = mean + prior @ np.linalg.solve(total, z - mean)
    sd_given_level = (1 / variance + 1 / noise) ** -0.5
    np.testing.assert_allclose(z + component.shift(z, noise), posterior_mean - _MARGIN * sd_given_level, atol=1e-4)


def coins(best, **length):
    """Every step leads anywhere, but a state's best action leads a little more often to the half that pays."""
    S = len(best)
    pays = np.arange(S) % 2
    chance = 0.45 + 0.1 * np.eye(4)[best][..., None]
    T = np.where(pays, chance, 1 - chance) * 2 / S
    task = Task(
        **length, states=S, actions=4, reward=np.broadcast_to(pays, T.shape), start=np.full(S, 1 / S), terminal=[]
    )
    return Domain("", task, T, {}, np.full((S, 4), 0.25))


def logged(domain, favourite, seed):
    rng = np.random.default_rng(seed)
    return Log.from_counts(rng.multinomial(8 + 40 * np.eye(4, dtype=int)[favourite], domain.T))


@pytest.mark.parametrize("length", [{"gamma": 0.5}, {"horizon": 1}, {"horizon": 12}], ids=str)
def test_a_loggers_choices_count_only_if_they_are_good(length):
    best = np.random.default_rng(0).integers(4, size=200)
    domain = coins(best, **length)
    good = logged(domain, best, 1)
    assert (select(good, domain.task).policy == best).mean() > 0.9
    assert (select(good, domain.task, caution=0).policy == best).mean() < 0.55
    habit = (best + 1) % 4
    assert (select(logged(domain, habit, 1), domain.task).policy == habit).mean() < 0.5


def test_a_loggers_choices_count_for_logged_rewards():
    rng = np.random.default_rng(0)
    best = rng.integers(4, size=100)
    state = rng.integers(100, size=8000)
    action = np.where(rng.random(8000) < 0.6, best[state], rng.integers(4, size=8000))
    frame = pd.DataFrame({"state": state, "action": action, "reward": rng.normal(0.2 * (action == best[state]))})
    log = pbppl.read_log(frame)
    assert (select(log, Task(horizon=1)).policy == best).mean() > 0.9
    assert (select(log, Task(horizon=1), caution=0).policy == best).mean() < 0.8


def test_similar_states_share_what_they_show_and_only_if_they_agree():
    same = coins(np.full(60, 2), gamma=0.5)
    assert (select(same.sample(20), same.task).policy == 2).mean() > 0.85
    assert (select(same.sample(20), same.task, caution=0).policy == 2).mean() < 0.7
    mixed = coins(np.arange(60) % 4, gamma=0.5)
    assert mixed.regret(select(mixed.sample(2000), mixed.task)) == pytest.approx(0, abs=1e-9)


def test_a_habit_does_not_outweigh_steps_that_have_no_noise():
    rng = np.random.default_rng(0)
    T = np.eye(12)[rng.integers(12, size=(12, 3))]
    task = Task(0.8, reward=rng.random((12, 3)), start=np.full(12, 1 / 12), terminal=[])
    domain = Domain("", task, T, {}, np.full((12, 3), 1 / 3))
    habit = np.where(np.arange(12) < 9, domain.optimal.policy, (domain.optimal.policy + 1) % 3)
    counts = T * (200 + 2000 * np.eye(3)[habit])[..., None]
    assert select(Log.from_counts(counts), task).policy.tolist() == domain.optimal.policy.tolist()


def cliff(penalty_for):
    """A fall costs 100: as the step's own reward, or by way of a state that is entered or left."""
    world = pbppl.domains.from_gymnasium(gymnasium.make("CliffWalkingSlippery-v1"))
    if penalty_for == "the step":
        return world
    T = world.T.copy()
    falls = T[:, :, 36] * (-world.task.reward[:, :, 36] - 1) / 99
    T[:, :, 36] -= falls
    T[:, :, 40] += falls
    T[37:47] = np.eye(48)[36]
    paid = np.where(np.arange(48) == 40, -100.0, -1)
    reward = np.broadcast_to(paid if penalty_for == "entering" else paid[:, None, None], T.shape)
    return Domain("", Task(0.99, reward=reward, start=36, terminal=[47]), T.clip(0), {}, world.logging_policy)


@pytest.mark.parametrize("penalty_for", ["the step", "entering", "leaving"])
def test_a_large_penalty_does_not_make_the_planner_give_up(penalty_for):
    """Never reaching the goal has a regret of 54."""
    world = cliff(penalty_for)
    assert world.regret(select(world.sample(steps=50_000, seed=1), world.task)) < 20


def test_an_action_is_not_credited_everywhere_with_what_it_pays_elsewhere():
    """Selling pays 4 while there is stock, and nothing once it is gone, where the log seldom tried it."""
    rng = np.random.default_rng(0)
    stock = np.concatenate([np.tile(np.arange(1, 20), 60), np.zeros(202, dtype=int)])
    sell = np.concatenate([np.arange(1140) < 950, np.arange(202) < 2])
    after = np.where(sell, np.maximum(stock - 1, 0), np.minimum(stock + 3, 19))
    reward = np.where(sell, (stock > 0) * rng.normal(4, 3, len(stock)), -4)
    log = Log.from_arrays(stock, np.where(sell, "sell", "buy"), after, reward=reward)
    assert select(log, Task(0.9)).act(pd.DataFrame({"state": [0]})).tolist() == ["buy"]
