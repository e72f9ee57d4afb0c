"""Replay against independent arithmetic, a quick run of the audit, and the guarantees as a user meets them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import audit
from pbppl import InputError, Log, Task, certify, evaluate, read_log, select
from pbppl.bounds.betting import betting_bound
from pbppl.tabular.guarantees.forecast import Forecast, Heights, Quotas
from pbppl.tabular.guarantees.guess import Guess
from pbppl.tabular.guarantees.replay import Replay
from support import sample_of


def test_the_betting_bound_is_where_wealth_first_reaches_the_threshold():
    returns, stakes = np.random.default_rng(0).beta(2, 1, 200) - 0.2, 0.9 * 0.5 ** np.arange(8)

    def most_wealth(m):
        return np.cumprod(1 + stakes[:, None] * (returns - m) / (m + 0.3), axis=1).mean(axis=0).max()

    lower = betting_bound(returns, -0.3, 0.1)
    assert most_wealth(lower + 1e-6) < 10 <= most_wealth(lower)
    assert betting_bound(returns, -0.3, 0.1, np.log(5)) == pytest.approx(betting_bound(returns, -0.3, 0.02))


@pytest.mark.parametrize("holdout", [0, 0.5])
def test_replay_gets_half_of_delta_and_only_the_held_out_returns(holdout):
    """Each episode is one step, so the returns are the rewards, in order."""
    rewards, stakes = 1 + np.random.default_rng(0).beta(2, 2, 600), 0.9 * 0.5 ** np.arange(8)
    rewards[-20:] = np.linspace(2, 1.9, 20)  # So the wealth peaks last, where the handicap is largest.
    log = Log.from_arrays([0] * 600, [0] * 600, [1] * 600, reward=rewards)
    task = Task(1, states=2, actions=1, start=0, terminal=[1], return_range=(1, 2))
    guarantee = select(log, task, holdout=holdout).guarantee if holdout else certify(log, task, [0, 0])
    chance = 0.8 + 0.2 * stats.nbinom(300.5, 0.5).sf(np.arange(300)) if holdout else 1

    def most_wealth(m):
        bets = 1 + stakes[:, None] * (rewards[300 * (holdout > 0) :] - m) / (m - 1 + 0.2)
        return (chance * np.cumprod(bets, axis=1).mean(axis=0)).max()

    assert guarantee.method == "replay"
    assert most_wealth(guarantee.lower) == pytest.approx(2 / 0.05, rel=1e-4)


def replay_of(sample, policy, values, batch, heights):
    quotas = Quotas(np.full(len(heights.mean), batch))
    forecast = None if values is None else Forecast((Guess(values[None]),), heights, quotas)
    return Replay(sample, [(sample.declared, policy)], forecast, np.random.default_rng(0))


@pytest.mark.parametrize("gamma", [0.6, 1])
@pytest.mark.parametrize("guess", ["refitted", "true", "wild"])
def test_replayed_returns_are_unbiased_and_bounded(gamma, guess):
    task = replace(audit.GAMBLE.task, gamma=gamma, reward=audit.GAMBLE.task.reward - 0.3 * (gamma < 1))
    domain, policy = replace(audit.GAMBLE, task=task), np.tile([0.7, 0.3], (6, 1))
    sample = sample_of(domain.sample(20_000, seed=0), task)
    V = {"wild": np.array([1.0, -1, 1, -1, 0, 0])}.get(guess, evaluate(task, domain.T, policy))
    replay = replay_of(sample, policy[:4].ravel(), None if guess == "refitted" else V, 3, Heights(sample.heights, 0))
    G = replay.returns()[:4000]
    assert G.min() >= replay.floor - 1e-12
    assert G.mean() == pytest.approx(domain.value(policy), abs=3.5 * G.std() / np.sqrt(4000))
    if (gamma, guess) == (1, "true"):
        assert G.var() < 0.7 * domain.value(policy) * (1 - domain.value(policy))


def test_a_step_that_takes_several_outcomes_uses_them_all_up():
    log = Log.from_arrays([0] * 6, [0] * 6, [1] * 6, reward=[0.3, 0.4, 0.5, 0.6, 0.7, 0.8])
    sample = sample_of(log, Task(1, states=2, actions=1, start=0, terminal=[1], return_range=(0, 1)))
    replay = replay_of(sample, np.ones(1), np.zeros(2), 3, Heights(np.zeros(1), 0))
    np.testing.assert_allclose(replay.returns(), [0.4, 0.7, 0, 0, 0, 0], atol=1e-12)


def test_the_handicap_is_the_prior_s_surprise_at_the_heights():
    log = Log.from_arrays([0, 0, 0, 1], [0] * 4, [2, 2, 1, 2])
    sample = sample_of(log, Task(1, reward=np.ones((3, 1)), terminal=[2], start=0))
    replay = replay_of(sample, np.ones(2), np.zeros(3), 1, Heights(np.array([4.0, 2]), 2.0))
    np.testing.assert_allclose(replay.returns(), [1, 1, 2, 0], atol=1e-12)
    first, second = stats.nbinom(4, 0.5), stats.nbinom(2, 0.5)
    chances = [0.8 + 0.2 * first.sf(0), 0.8 + 0.2 * first.sf(1), 0.8 + 0.2 * first.sf(2), 0.2 * first.pmf(3)]
    expected = -np.log(chances) - np.array([0, 0, 1, 1]) * np.log(0.8 + 0.2 * second.sf(0))
    np.testing.assert_allclose(replay.stacks.handicap(), expected)


@pytest.mark.parametrize("case", audit.CASES, ids=lambda case: case.__name__)
def test_the_audit(case):
    """Each guarantee holds where its shortcut, if it has one, fails."""
    logs = 32 if case is audit.logger_that_drops_losers else 16  # Its shortcut fails on only a fifth of logs.
    guarantees, shortcuts = zip(*map(case, range(logs)), strict=True)
    assert audit.misses(guarantees, 0.05) <= 1
    assert not shortcuts[0] or audit.misses(shortcuts, 0.05) >= 3


def test_replay_is_tighter_than_bellman_with_enough_data(chain):
    guarantee = certify(chain.sample(2000), chain.task, chain.optimal.policy)
    assert guarantee.method == "replay"
    assert guarantee.per_state.mean() + 0.05 < guarantee.lower < 1
    assert not guarantee.vacuous


def test_a_policy_that_the_log_never_follows_is_vacuous(chain):
    assert certify(chain.sample(steps=100, policy=[0] * 10), chain.task, [2] * 10).vacuous


REWARDED = Log.from_arrays([0, 1, 0], [0, 0, 0], [1, 0, 2], reward=[1, -1, 1], terminated=[0, 0, 1])


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (Task(0.9), "`reward_range`"),
        (Task(1, reward_range=(-1, 1)), "`return_range`"),
        (Task(0.9, reward_range=(-1, 1)), "`states` and `actions`, or set `holdout`"),
        (Task(0.5, states=3, actions=1, return_range=(0, 0.1)), "can't be within"),
    ],
)
def test_without_a_guarantee_the_reason_says_what_to_declare(task, reason):
    fit = select(REWARDED, task)
    assert fit.guarantee.lower is fit.improvement.lower is None
    assert reason in fit.guarantee.reason


@pytest.mark.parametrize("split", ["time", "episodes"])
def test_the_holdout_never_reaches_the_policy(split):
    log = audit.GAMBLE.sample(episodes=200)
    fit = select(log, Task(1, return_range=(0, 1)), holdout=0.3, split=split)
    held = ~np.isin(log.episode, fit._learned.study.fitted_log.episode)
    assert len(np.unique(log.episode[held])) == 60
    assert held[-1] or split == "episodes"
    frame = log.to_frame()
    frame.loc[held, ["state", "reward"]] = [99, 0.5]

    altered = select(read_log(frame), Task(1, return_range=(0, 1)), holdout=0.3, split=split)
    assert (altered.task.states, altered.objective) == (fit.task.states, fit.objective)
    assert altered.guarantee.lower < fit.guarantee.lower


def test_a_holdout_of_counts_takes_a_share_of_each_row(chain):
    assert (select(chain.sample(10), chain.task, holdout=0.3).policy_table().visits == 7).all()
    with pytest.raises(InputError, match="nothing to hold out"):
        select(chain.sample(1), chain.task, holdout=0.3)


def test_a_sorted_log_is_noticed():
    log = audit.GAMBLE.sample(episodes=100)
    assert certify(log, audit.GAMBLE.task, [0] * 6).warnings == ()
    frame = log.to_frame()

    ordered = read_log(frame.iloc[np.argsort(np.bincount(log.episode)[log.episode], kind="stable")])
    assert "sorted by length" in certify(ordered, audit.GAMBLE.task, [0] * 6).warnings[0]
    assert "sorted by length" in select(ordered, audit.GAMBLE.task).warnings[0]


def test_a_fit_is_certified_only_on_other_data(chain):
    log = chain.sample(steps=2000)
    fit = select(log, chain.task)
    assert certify(chain.sample(steps=2000, seed=1), chain.task, fit).lower < chain.value(fit)
    with pytest.raises(InputError, match="overlaps"):
        certify(log, chain.task, fit)


def test_verdicts(chain):
    def improvement(n, **options):
        return select(chain.sample(n), chain.task, **options).improvement

    gain = improvement(2000, holdout=0.5)
    assert gain.verdict == "guaranteed better"
    assert 0 < gain.lower < gain.interval[0]
    assert gain.mean == pytest.approx(1 - chain.value(chain.logging_policy), abs=0.04)
    assert gain.posterior.interval[0] < 1 - chain.value(chain.logging_policy) < gain.posterior.interval[1]
    assert improvement(20).verdict == "probably better"
    same = improvement(2000, baseline=select(chain.sample(2000), chain.task))
    assert same.verdict == "not shown"
    assert (same.posterior.verdict, same.posterior.mean, same.posterior.probability) == ("not shown", 0, 0)
    assert improvement(20, baseline=None) is None

    log, task = (
        Log.from_counts([[[0, 12], [60, 40]], [[0, 100], [0, 100]]]),
        Task(0.5, reward=[[0, 0], [1, 1]], start=0),
    )
    fit = select(log, task, caution=10_000, baseline=[0, 0])
    assert str(fit).startswith("Verdict   worse")
