"""On a flawed log either state space gives the right answer or withholds its claim, and says why."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spaces import (
    ACTIONS,
    GAMMA,
    ROWS,
    SALE_ONCE,
    TASKS,
    assert_near,
    best_calls,
    both_spaces,
    calls_of,
    decided,
    every_case,
    once,
    policy,
    read,
    sold,
    steps,
    true_gain,
    true_value,
    warned,
)

from pbppl import InputError, certify, select


def placebo(length):
    """600 rows in which no action does anything."""
    return ROWS[length](sale=0.5)[:600]


def calling(log, length, **options):
    """What calling everyone gains over calling no one."""
    return certify(log, TASKS[length], "call", "wait", **options)


def assert_no_claim(result, truth=0.0):
    """No guarantee, and an estimate that is right."""
    assert result.lower is None
    assert result.improvement.lower is None
    assert_near(result.improvement, truth)


def assert_declined(gain, words):
    assert (gain.verdict, gain.interval) == ("not shown", (-np.inf, np.inf))
    assert words in gain.reason


@every_case
def test_wrong_propensities_are_not_believed(space, length):
    rows = placebo(length)
    rows["p"] = np.where(rows.called, 0.15, 0.85)
    result = calling(read(rows, space, propensity="p"), length)
    assert_no_claim(result)
    assert warned(result, "The propensities disagree")
    assert result.improvement.robustness is not None


@every_case
def test_a_logger_that_the_log_contradicts_is_not_believed(space, length):
    log = read(placebo(length), space)
    result = calling(log, length, logger=policy(space, [0.15, 0.15]))
    assert_no_claim(result)
    assert warned(result, "disagree with the logger")
    with pytest.raises(InputError, match="probability 0"):
        calling(log, length, logger="wait")


@every_case
def test_a_filter_on_the_reward_leaves_nothing_to_judge_by(space, length):
    rows = placebo(length)
    rows["reward"] = np.random.default_rng(20).choice([0, 0.5, 1], len(rows))
    fit = select(read(rows, space, {"reward": [0.5, 1]}, propensity="p"), TASKS[length], holdout=0.5)
    assert_declined(fit.improvement, "how they turned out")
    assert fit.guarantee.lower is None
    assert warned(fit, "The filter on 'reward'")


@every_case
def test_bad_outcomes_that_go_missing_in_one_arm_are_no_gain(space, length):
    rows = placebo(length)
    lost = rows.called & (rows.reward == 0) & (np.random.default_rng(21).random(len(rows)) < 0.6)
    rows["reward"] = rows.reward.mask(lost)
    assert rows.groupby("action").reward.mean().diff()["wait"] < -0.15
    result = calling(read(rows, space, propensity="p"), length)
    assert_no_claim(result)
    assert warned(result, "The reward is missing")


@both_spaces
def test_a_logger_that_follows_the_state_shows_no_gain(space):
    """The keen buy more and are called more, so calling looks good. It does nothing."""
    rows = once(sale=[[0.1], [0.9]], chance=lambda keen: np.where(keen, 0.85, 0.15))
    assert rows.groupby("action").reward.mean().diff()["wait"] < -0.4
    gain = calling(read(rows, space), "once").improvement
    assert_near(gain, 0)
    assert np.ptp(gain.interval) < 0.3


@pytest.mark.slow
@every_case
def test_a_named_confounder_is_adjusted_for_and_never_asked_for(space, length):
    rng = np.random.default_rng(29)
    rows = placebo(length)
    member = rng.random(len(rows)) < 0.5
    chance = np.where(member, 0.8, 0.2)
    rows = sold(rng, decided(rng, rows.assign(member=member), chance), chance)
    assert calling(read(rows, space), length).improvement.interval[0] > 0.15
    fit = select(read(rows, space, adjust="member"), TASKS[length], baseline="wait", holdout=0.5)
    assert_near(fit.improvement, 0)
    assert fit.act(rows.drop(columns="member")).notna().all()
    assert_no_claim(calling(read(rows, space, adjust="member"), length))


@every_case
def test_a_trend_in_both_the_actions_and_the_outcome_is_no_gain(space, length):
    rng = np.random.default_rng(23)
    rows = placebo(length)
    trend = np.linspace(0.1, 0.9, len(rows))
    rows = sold(rng, decided(rng, rows, trend), trend)
    assert rows.groupby("action").reward.mean().diff()["wait"] < -0.15
    result = calling(read(rows, space), length)
    assert_no_claim(result)
    assert warned(result, "Outcomes change along the log")


@both_spaces
def test_a_delayed_effect_is_counted_and_named(space):
    """A call adds 0.25 to today's chance of a sale, and takes 0.65 from that of two steps later."""
    rows = steps(150, sale=0.5, keen_next=0.5)
    earlier = rows.groupby("episode").called.shift(2, fill_value=False)
    rows = sold(np.random.default_rng(24), rows, 0.7 + 0.25 * rows.called - 0.65 * earlier)
    result = calling(read(rows, space, propensity="p"), "steps")
    assert_no_claim(result, (0.25 - 0.65 * GAMMA**2) / (1 - GAMMA))
    assert warned(result, "Add the action of 2 steps earlier")


@both_spaces
def test_an_outcome_that_follows_the_previous_step_is_named(space):
    rows = steps(sale=0.5, keen_next=0.5)
    before = rows.groupby("episode").shift(1).fillna({"need": 0, "called": False})
    cause = before.need > 0 if space == "table" else before.called.astype(bool)
    rows = sold(np.random.default_rng(25), rows, np.where(cause, 0.7, 0.3))
    assert warned(calling(read(rows, space), "steps"), "Outcomes depend on the previous")


def improving_logger(right_later):
    """A coin decides the first half. In the second the logger mostly takes the best action."""
    rng = np.random.default_rng(26)
    rows = once(1200)
    keen = rows.need > 0
    right = np.where(rows.index < 600, 0.5, right_later)
    rows = decided(rng, rows, np.where(keen, right, 1 - right))
    return sold(rng, rows, SALE_ONCE[1 * keen, 1 * rows.called])


@both_spaces
@pytest.mark.parametrize("safe", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_logger_that_improved_is_judged_as_it_now_is(space, safe):
    log = read(improving_logger(0.9), space, propensity="p")
    fit = select(log, TASKS["once"], holdout=0.5, safe=safe, delta=0.01, draws=40)
    gain = fit.improvement
    kept = gain.interval == (0, 0)
    truth = 0 if kept else true_value("once", calls_of(fit)) - true_value("once", [0.1, 0.9])
    assert_near(gain, truth)
    assert gain.lower is None or gain.lower <= truth
    assert safe or not kept
    assert not warned(fit, "Outcomes change")


@pytest.mark.slow
def test_rules_claim_no_more_than_their_fit_where_the_logger_changed():
    """Calling always pays, so every fold's rules are its policy. It paid most at first, when it was rarest."""
    rng = np.random.default_rng(30)
    rows = decided(rng, once(), np.repeat([0.3, 0.7, 0.7], 200))
    rows = sold(rng, rows, 0.15 + rows.called * np.repeat([0.8, 0.4, 0.4], 200))
    fit = select(read(rows, "features"), TASKS["once"], baseline="wait")
    assert fit.rules(1).improvement.interval == pytest.approx(fit.improvement.interval)


@every_case
def test_copies_of_rows_add_no_certainty(space, length):
    rows = placebo(length)[:200].assign(reward=np.random.default_rng(27).random(200))
    copies = pd.concat([rows] * 4, ignore_index=True)
    if length == "steps":
        copies["episode"] = copies.index // 10
    alone, result = (calling(read(each, space), length) for each in (rows, copies))
    assert np.ptp(result.improvement.interval) > 0.75 * np.ptp(alone.improvement.interval)
    assert_no_claim(result)
    assert warned(result, "repeat an earlier one")


@every_case
def test_shops_that_each_got_one_arm_count_as_so_few(space, length):
    """The shops that were called happen to sell more, by far less than shops differ."""
    rows = placebo(length)
    shop = rows.index // 10 % 8
    rows = rows.assign(shop=shop, action=np.array(ACTIONS)[shop % 2])
    rows = sold(np.random.default_rng(28), rows, np.array([0.1, 0.3, 0.7, 0.9, 0.2, 0.45, 0.6, 0.8])[shop])
    result = calling(read(rows, space, cluster="shop"), length)
    assert_no_claim(result)
    assert result.improvement.verdict == "not shown"
    assert_declined(calling(read(rows[shop < 2], space, cluster="shop"), length).improvement, "only 2 clusters")


@pytest.mark.slow
@both_spaces
def test_one_long_run_is_judged_by_its_parts(space):
    rows = steps(1, 800)
    calls = best_calls("steps")
    gain = certify(read(rows, space), TASKS["steps"], policy(space, calls), "logged").improvement
    assert gain.verdict == "probably better"
    assert_near(gain, true_gain("steps", calls))


@every_case
def test_actions_that_were_never_tried_there_are_not_judged(space, length):
    rows = ROWS[length](chance=lambda keen: 1.0 * keen)[:400]
    result = certify(read(rows, space), TASKS[length], policy(space, [1, 0]), "logged")
    assert_declined(result.improvement, "never tried there")
    assert result.vacuous


@every_case
def test_a_few_rows_are_not_judged(space, length):
    assert_declined(select(read(placebo(length)[:10], space), TASKS[length]).improvement, "can check the policy")


@both_spaces
@pytest.mark.parametrize("key", ["need", *(pytest.param(key, marks=pytest.mark.slow) for key in ("action", "reward"))])
def test_a_sorted_file_gives_no_false_guarantee(space, key):
    """Calls lose on the whole, but each of these orders opens with rows that flatter them."""
    rows = once(sale=[[0.7, 0.1], [0.3, 0.8]]).sort_values(key, ascending=key == "action", kind="stable")
    result = calling(read(rows, space, propensity="p"), "once", delta=0.01)
    assert result.improvement.lower <= -0.05
    assert result.lower <= 0.45
    assert_near(result.improvement, -0.05)
    assert warned(result, "are sorted by")


@cache
def gain_in_order(space, length, keys=(), ascending=True, seed=None):
    """Of a fit to the same episodes, after any shuffle and then a sort by their first rows."""
    rows = ROWS[length]()
    if length == "once":
        rows["episode"] = rows.index
    first = rows.groupby("episode").first()
    if seed is not None:
        first = first.sample(frac=1, random_state=seed).sort_values(list(keys), ascending=ascending, kind="stable")
    rows = rows.set_index("episode").loc[first.index].reset_index()
    return select(read(rows, space, propensity="p"), TASKS[length], draws=40).improvement


@pytest.mark.slow
@every_case
@settings(max_examples=8)
@given(
    keys=st.lists(st.sampled_from(["need", "age", "action", "reward"]), max_size=2, unique=True),
    ascending=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_order_of_independent_episodes_gives_the_same_answer(space, length, keys, ascending, seed):
    usual = gain_in_order(space, length)
    gain = gain_in_order(space, length, tuple(keys), ascending, seed)
    reach = np.ptp(usual.interval) / 2
    assert gain.verdict == usual.verdict
    assert gain.mean == pytest.approx(usual.mean, abs=reach)
    assert gain.interval == pytest.approx(usual.interval, abs=reach)
