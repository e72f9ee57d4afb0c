"""What `select`, `certify`, `compare` and `explore` promise of a clean log, on either state space."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from spaces import (
    BEST,
    ROWS,
    TASKS,
    TODAY,
    assert_near,
    best_calls,
    both_spaces,
    calls_of,
    customers,
    every_case,
    fitted,
    once,
    policy,
    prior,
    read,
    true_gain,
    true_value,
)

from pbppl import InputError, certify, compare, load, select


@both_spaces
@pytest.mark.parametrize("length", list(TASKS))
def test_select_finds_the_best_policy_and_its_gain(space, length):
    fit = fitted(space, length)
    calls = calls_of(fit)
    assert true_gain(length, calls) > 0.9 * true_gain(length, best_calls(length))
    assert fit.improvement.verdict == "probably better"
    assert_near(fit.value, true_value(length, calls))
    assert_near(fit.improvement, true_gain(length, calls))
    assert str(fit).startswith("Verdict   probably better")
    assert fit.warnings == []


@every_case
def test_act_answers_each_row_under_its_own_index(space, length):
    fit = fitted(space, length)
    assert fit.act(TODAY[::-1]).to_dict() == dict(zip(TODAY.index, BEST[length], strict=True))
    assert fit.act(TODAY, details=True)["action"].tolist() == BEST[length]
    with pytest.raises(InputError, match=r"'segment'|'need'"):
        fit.act(TODAY.drop(columns=["segment", "need"]))


@every_case
def test_a_verdict_on_unknown_chances_says_what_it_assumes(space, length):
    fit = fitted(space, length)
    assert 0.1 < fit.improvement.robustness < 1
    assert "no hidden cause" in str(fit)


@every_case
@pytest.mark.parametrize("known", ["propensity", pytest.param("logger", marks=pytest.mark.slow)])
def test_certify_estimates_a_fixed_policy_from_known_chances(space, length, known):
    log = read(ROWS[length](), space, **({"propensity": "p"} if known == "propensity" else {}))
    calls = best_calls(length)
    coin = policy(space, [0.5, 0.5])
    result = certify(log, TASKS[length], policy(space, calls), coin, coin if known == "logger" else None, delta=0.01)
    assert_near(result.value, true_value(length, calls))
    assert_near(result.improvement, true_gain(length, calls))
    assert result.improvement.robustness is None
    if (space, length) == ("features", "steps"):
        assert result.lower is None
        assert "horizon=1" in result.reason
        return
    assert true_value(length, calls) / 2 < result.lower <= min(result.value.mean, true_value(length, calls))
    assert result.improvement.lower <= min(result.improvement.mean, true_gain(length, calls))
    assert length == "steps" or result.improvement.verdict == "guaranteed better"


@every_case
def test_a_policy_that_equals_the_baseline_gains_exactly_0(space, length):
    rows = ROWS[length](seed=1)[:300]
    mixed = policy(space, [0.3, 0.8])
    copying = ROWS[length](chance=lambda keen: 1.0 * keen)[:300]
    for log, ours, theirs in (
        (read(rows, space), mixed, mixed),
        (read(rows, space), "logged", "logged"),
        (read(copying, space), policy(space, [0, 1]), "logged"),
    ):
        gain = certify(log, TASKS[length], ours, theirs).improvement
        assert (gain.mean, gain.interval, gain.verdict) == (0, (0, 0), "not shown")
        assert gain.lower is None or gain.lower <= 0


@both_spaces
def test_no_bound_or_interval_leaves_the_declared_range(space):
    """Calls are rare, and nearly always sell. So weighting them overshoots as often as not."""
    rows = once(sale=[[0.02, 0.98]], chance=0.15)
    result = certify(read(rows, space, propensity="p"), TASKS["once"], "call", "wait")
    assert 0.5 < result.lower <= result.value.mean <= result.value.interval[1] <= 1
    assert 0.5 < result.improvement.lower <= min(result.improvement.mean, 1)


@every_case
def test_a_holdout_judges_and_never_chooses(space, length):
    rows = ROWS[length]()
    turned = rows.assign(reward=rows.reward.where(rows.index < len(rows) / 2, 1 - rows.reward))
    fit, other = (select(read(each, space), TASKS[length], holdout=0.5) for each in (rows, turned))
    np.testing.assert_array_equal(calls_of(fit), calls_of(other))
    assert fit.improvement.method == "holdout"
    assert_near(fit.improvement, true_gain(length, calls_of(fit)))
    assert_near(other.improvement, -true_gain(length, calls_of(fit)))


@every_case
def test_a_fit_is_certified_on_new_rows_and_never_on_its_own(space, length, tmp_path):
    fit = fitted(space, length)
    fit.save(tmp_path / "fit.nc")
    saved = load(tmp_path / "fit.nc")
    own = ROWS[length]()
    for candidate in (fit, saved):
        for rows in (own, own[-400:]):
            with pytest.raises(InputError, match="overlaps this one"):
                certify(read(rows, space), TASKS[length], candidate)
    result = certify(read(ROWS[length](seed=1), space), TASKS[length], saved, "logged")
    assert_near(result.improvement, true_gain(length, calls_of(fit)))


def compare_priors(space, length, executor=None):
    priors = {"reversed": prior(space, length, reverse=True), "right": prior(space, length)}
    return compare(read(ROWS[length]()[:400], space), TASKS[length], priors, draws=40, executor=executor)


compared = cache(compare_priors)


@every_case
def test_compare_trusts_the_right_prior_and_lists_held_out_values(space, length):
    comparison = compared(space, length)
    table = comparison.table
    assert table["value"].to_dict() == {name: comparison[name].value.mean for name in comparison}
    assert table["trust"]["right"] > table["trust"]["reversed"] + 0.3
    assert comparison.best == "right" or length == "steps"  # Evidence can't rank priors on Q.
    assert comparison.best != "reversed"
    assert length == "steps" or table["behind"]["no prior"] > 1
    assert comparison["reversed"].act(TODAY).tolist() == BEST[length]


@pytest.mark.slow
@every_case
def test_threads_give_the_same_fit(space, length):
    with ThreadPoolExecutor(2) as executor:
        shared = select(read(ROWS[length](), space), TASKS[length], draws=40, executor=executor)
    assert str(shared) == str(fitted(space, length))
    assert shared.improvement.interval == fitted(space, length).improvement.interval


@pytest.mark.slow
@every_case
def test_threads_give_the_same_comparison(space, length):
    with ThreadPoolExecutor(2) as executor:
        shared = compare_priors(space, length, executor)
    pd.testing.assert_frame_equal(shared.table, compared(space, length).table, check_exact=True)
    assert str(shared) == str(compared(space, length))


@every_case
def test_a_trial_draws_actions_with_the_propensities_that_it_states(space, length):
    rows = customers(np.random.default_rng(4), np.arange(20_000) % 2 == 1)
    assigned = fitted(space, length).explore().assign(rows, seed=0)
    weights = (1 / assigned.propensity).groupby([rows.segment, assigned.action]).sum()
    np.testing.assert_allclose(weights, np.full(4, len(rows) / 2), rtol=0.25)


@every_case
def test_a_trial_keeps_to_its_cap(space, length):
    """The baseline is the best policy, so all that a trial tries is a loss."""
    calls = best_calls(length)
    fit = select(read(ROWS[length]()[:30], space), TASKS[length], baseline=policy(space, calls), draws=40)
    rows = customers(np.random.default_rng(4), np.arange(20_000) % 2 == 1)
    cap = 0.002
    assert fit.explore().cost > cap
    trial = fit.explore(max_cost=cap)
    tried = (trial.assign(rows, seed=0).action == "call").groupby(rows.segment).mean().to_numpy()
    assert trial.cost <= cap
    assert true_value(length, calls) - true_value(length, tried) < 2 * cap
