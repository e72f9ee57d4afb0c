"""The paired replay's returns against exact values, and the aimed bet against its own null."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import audit
from pbppl import Log, Task, evaluate, select
from pbppl.api.select import resolve as resolve_space
from pbppl.bounds.betting import Aim, Bets
from pbppl.domains import Domain
from pbppl.study.options import Options
from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.guarantees.forecast import Forecast, Heights, Quotas
from pbppl.tabular.guarantees.guess import Guess
from pbppl.tabular.guarantees.replay import Replay, paired_bets
from pbppl.tabular.guarantees.sample import Sample

GAMBLE = audit.GAMBLE
STEPWISE = GAMBLE.task.reward + np.linspace(-0.3, 0.2, 6)
TASKS = {
    "discounted": replace(GAMBLE.task, gamma=0.6, reward=STEPWISE),
    "paid on ending": GAMBLE.task,
    "horizon": replace(GAMBLE.task, horizon=3, reward=STEPWISE),
    "horizon, paid on ending": replace(GAMBLE.task, horizon=3),
    "discounted horizon": replace(GAMBLE.task, gamma=0.7, horizon=3, reward=STEPWISE),
}


def both_signs(task, log):
    return [DeclaredTask.of(task, task, log, sign) for sign in (1, -1)]


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize(("block", "wild"), [(1, True), (4, True), (4, False)])
def test_paired_returns_are_unbiased_and_bounded(name, block, wild):
    task = TASKS[name]
    rng = np.random.default_rng(0)
    steps = task.horizon or 1
    tables = rng.dirichlet([1, 1], (2, steps, 6))
    policies = [table if task.horizon else table[0] for table in tables]
    values = [np.atleast_2d(evaluate(task, GAMBLE.T, policy)) for policy in policies]
    guesses = tuple(Guess(rng.normal(size=V.shape), rng.normal(size=(steps, 8))) if wild else Guess(V) for V in values)
    log = Domain("", GAMBLE.task, GAMBLE.T, {}, GAMBLE.logging_policy).sample(12_000, seed=1)
    declared, negated = both_signs(task, log)
    sample = Sample.of(declared, log)
    count = 3000 // block
    forecast = Forecast(guesses, Heights(sample.heights, 0), Quotas(np.full(8, 3)), block, 0.1, Aim(1, 0, 1, 1))
    sides = zip(
        (declared, negated), (policy[..., :4, :].reshape(*policy.shape[:-2], 8) for policy in policies), strict=True
    )
    replay = Replay(sample, list(sides), forecast, rng)
    returns = np.array([replay._block(block) for _ in range(count)])
    assert not any(runner.failures for runner in replay.runners)
    assert returns.min() >= replay.floor - 1e-12
    gain = (values[0] - values[1])[0] @ task.start
    assert returns.mean() == pytest.approx(gain, abs=3.5 * returns.std() / np.sqrt(count))


def test_what_two_policies_do_alike_cancels():
    log = GAMBLE.sample(500)
    declared, negated = both_signs(replace(GAMBLE.task, gamma=0.8), log)
    sample = Sample.of(declared, log)
    guess = Guess(np.full((1, 6), 0.4))
    forecast = Forecast((guess, guess), Heights(sample.heights, 0), Quotas(np.full(8, 2)), 2, 9, Aim(50, 0, 1, 1))
    bets = paired_bets(sample, negated, np.full(8, 0.5), np.full(8, 0.5), forecast, 0)
    np.testing.assert_allclose(bets.returns[:50], 0, atol=1e-9)


def test_a_run_past_its_quota_fails_and_shows_nothing_more_of_the_height():
    log = Log.from_arrays([0] * 9, [0] * 3 + [1] * 6, [1] * 9, reward=[0.5] * 3 + [0.25] * 6)
    task = Task(1, states=2, actions=2, start=0, terminal=[1], return_range=(0, 1))
    declared, negated = both_signs(resolve_space(log, task, Options(seed=0)).whole.task, log)
    guess = Guess(np.zeros((1, 2)))
    quotas = Quotas(np.ones(2), batched=0, quota=np.array([2, 3]))
    forecast = Forecast((guess, guess), Heights(np.full(2, 4.0), 2), quotas, 1, 0.1, Aim(4, 0, 1, 1))
    bets = paired_bets(Sample.of(declared, log), negated, np.array([1.0, 0]), np.array([0, 1.0]), forecast, 0)
    np.testing.assert_allclose(bets.returns[:4], [0.25, 0.25, -0.25, -1])
    chances = 0.8 + 0.2 * stats.nbinom(4, 0.5).sf([1, 2])
    assert bets.handicap[-1] == pytest.approx(-np.log(chances).sum())


def bets_on(returns, aim, handicap=0.0):
    return Bets(returns, np.zeros(len(returns)), np.full(len(returns), handicap), aim)


def test_an_aimed_bet_spends_nearly_all_of_delta_and_no_more():
    draws = 1.0 * (np.random.default_rng(0).random((300, 50)) < 0.5)
    aim = Aim(50, 0.5, 0.07, 0.5)
    rejected = np.mean([bets_on(returns, aim).rejects(np.array([0.5]), 0.3) for returns in draws])
    assert 0.2 < rejected < 0.3 + 2 * np.sqrt(0.21 / 300)


def test_an_aimed_bound_is_near_the_normal_one_and_pays_its_handicap():
    aim = Aim(2000, 0.48, 0.29 / np.sqrt(2000), 0.5)
    draws = np.random.default_rng(0).random((8, 2000))
    margins = [(returns.mean() - bets_on(returns, aim).lower(0.05)) / aim.se for returns in draws]
    assert 1.3 < np.median(margins) < 2.1
    assert bets_on(draws[0], aim, 3.0).lower(0.05) < bets_on(draws[0], aim).lower(0.05) - aim.se / 2


def test_a_small_change_is_certified_where_two_bounds_overlap():
    domain = audit.small(3)
    baseline = np.full((3, 2), 0.5)
    policy = 0.8 * baseline + 0.2 * np.eye(2)[domain.optimal.policy]
    space = resolve_space(domain.sample(steps=8000), domain.task, Options())
    certifier = space.bounds(None)
    apart = certifier.fixed(policy.ravel(), 0.025).lower + certifier.fixed(baseline.ravel(), 0.025, -1).lower
    paired = certifier.gain(policy.ravel(), space.baseline(baseline), 0.05)
    assert apart < 0 < paired < domain.value(policy) - domain.value(baseline)


def test_without_a_highest_return_there_is_no_bound_on_the_gain():
    fit = select(GAMBLE.sample(episodes=200), replace(GAMBLE.task, reward=np.ones((6, 2))), holdout=0.5)
    assert fit.guarantee.lower > 0
    assert fit.improvement.lower is None


@pytest.mark.slow
@pytest.mark.parametrize("case", audit.GAIN_CASES, ids=lambda case: case.__name__)
def test_the_audit_of_gains(case):
    """Each guarantee holds where its shortcut, if it has one, fails."""
    guarantees, shortcuts = zip(*map(case, range(20)), strict=True)
    assert audit.misses(guarantees, 0.05) <= 3
    assert not shortcuts[0] or audit.misses(shortcuts, 0.05) >= 3
