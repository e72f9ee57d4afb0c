from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from pbppl import InputError, Log, Task, compare, load, priors, read_log, select, solve
from pbppl.study.statistics import pearson
from support import random_problem

T, R, COUNTS = random_problem(0, 6, n=12, branching=3)
LOG, TASK = Log.from_counts(COUNTS), Task(0.9, reward=R)
BELIEFS = {
    "wrong": priors.dirichlet(np.roll(T, 1, axis=2), 50),
    "broken": lambda: 1 / 0,
    "good": priors.dirichlet(T, 20),
}


def test_the_table_is_what_select_gives_with_delta_shared():
    comparison = compare(LOG, TASK, BELIEFS, draws=40)
    table = comparison.table
    assert (comparison.best, table.index[-1], list(comparison)) == ("good", "broken", list(table.index[:3]))
    alone = select(LOG, TASK, BELIEFS["good"], draws=40)
    assert (table.objective["good"], table.value["good"]) == (alone.objective, alone.value.mean)
    assert table.belief["good"] == alone.evaluate().mean
    assert table.guarantee["good"] == select(LOG, TASK, BELIEFS["good"], delta=0.05 / 4).guarantee.lower
    np.testing.assert_allclose(table.weight[:3], softmax(table.objective[:3].to_numpy()))
    assert table.behind["wrong"] > table.behind["no prior"] > table.behind["good"] == 0
    assert table.agreement["wrong"] == (comparison["wrong"].policy == alone.policy).mean()
    assert "ZeroDivisionError" in table.error["broken"]
    with pytest.raises(InputError, match="'broken' failed"):
        comparison["broken"]


def test_leave_one_out_matches_refitting():
    b = COUNTS + 0.5 * 20 * T + 0.5 / 6
    seen = COUNTS > 0
    expected = np.average(np.log(((b - 1) / (b.sum(-1, keepdims=True) - 1))[seen]), weights=COUNTS[seen])
    assert compare(LOG, TASK, {"good": BELIEFS["good"]}, lam=0.5, draws=4).table.predictive["good"] == pytest.approx(
        expected
    )


def test_all_entries_share_one_split_and_are_scored_on_its_other_part():
    comparison, fitted = compare(LOG, TASK, {"good": BELIEFS["good"]}, holdout=0.5, draws=4), np.zeros((2, *T.shape))
    for counts, name in zip(fitted, comparison, strict=True):
        log = comparison[name]._learned.study.fitted_log
        counts[log.state, log.action, log.next_state] = log.weights
    np.testing.assert_array_equal(*fitted)
    expected = np.average(np.log((fitted[0] + 1 / 6) / 7), weights=COUNTS - fitted[0])
    assert comparison.table.predictive["no prior"] == pytest.approx(expected)


def test_a_prior_s_own_labels_reach_every_entry():
    log = Log.from_arrays(list("aab"), [0] * 3, list("aba"), reward=[0, 1, 2])
    comparison = compare(
        log, Task(0.9), {"old": priors.from_log(Log.from_arrays(["a"], [0], ["c"]), 2)}, holdout=0.4, draws=4
    )
    assert comparison["no prior"].task.states == ("a", "b", "c")


def test_a_vague_prior_on_q_leaves_the_others_in_their_order():
    alone = compare(LOG, TASK, BELIEFS, draws=8).table
    beside = compare(LOG, TASK, {"vague": priors.normal(0 * R, 100), **BELIEFS}, draws=8)
    assert list(beside) == [*alone.index[:3], "vague"]
    columns = ["behind", "behind_se", "weight", "value_behind", "value_behind_se"]
    pd.testing.assert_frame_equal(beside.table.loc[alone.index, columns], alone[columns])
    assert beside.table.loc["vague", ["behind", "weight"]].isna().all()
    assert "value the log can't tell" in " ".join(str(beside).split())


def test_near_twins_are_said_to_tie_and_a_clear_loser_is_not():
    beliefs = {"good": priors.dirichlet(T, 200), "twin": priors.dirichlet(T, 190), "wrong": BELIEFS["wrong"]}
    note = " ".join(str(compare(LOG, TASK, beliefs, draws=8)).split())
    assert "The evidence can't tell 'twin' from 'good'." in note


@pytest.mark.parametrize("holdout", [0, 0.5])
def test_a_prior_on_q_leads_if_its_held_out_value_is_clearly_better(holdout):
    """Great caution about a thin pair keeps the entries on T from it, and the log shows that it pays."""
    truth = np.array([[[1, 0], [0.2, 0.8]], [[1, 0], [1, 0]]])
    task = Task(0.9, reward=[[0.3, 0], [1, 1]], start=0)
    log = Log.from_counts([[[2000, 0], [40, 160]], [[2000, 0], [2000, 0]]])
    beliefs = {
        "agent": priors.normal(solve(task, truth).Q, 0.1),
        "backwards": priors.normal(-solve(task, truth).Q, 1e-3),
    }
    comparison = compare(log, task, beliefs, lam=1, caution=300, holdout=holdout, draws=8)
    table = comparison.table
    assert list(comparison) == ["agent", "no prior", "backwards"]
    assert table.value_behind["no prior"] == pytest.approx(table.value["agent"] - table.value["no prior"])
    assert table.value_behind["no prior"] > 2 * table.value_behind_se["no prior"] > 0


def test_the_standard_error_of_the_evidence_is_its_spread_over_logs():
    logs = [Log.from_counts(np.random.default_rng(seed).multinomial(30, T)) for seed in range(60)]
    gaps = [select(log, TASK, BELIEFS["good"], lam=1).objective - select(log, TASK).objective for log in logs]
    table = compare(logs[0], TASK, {"good": BELIEFS["good"]}, lam=1, draws=4).table
    assert 0.7 < table.behind_se["no prior"] / np.std(gaps) < 2


@pytest.mark.parametrize("options", [{}, {"holdout": 0.4, "seed": 3, "delta": 0.1}])
def test_fits_rank_as_their_priors_do(options, tmp_path):
    beliefs = {"good": BELIEFS["good"], "wrong": BELIEFS["wrong"], "values": priors.normal(R + 5, 2)}
    fits = {name: select(LOG, TASK, beliefs[name], draws=8, **options) for name in ("good", "values")}
    fits["values"].save(tmp_path / "fit.nc")
    mixed = compare(LOG, TASK, beliefs | fits | {"values": load(tmp_path / "fit.nc")}, draws=8)
    direct = compare(LOG, TASK, beliefs, draws=8, **options)
    # The saved fit has lost the prior that guides its guarantee.
    pd.testing.assert_frame_equal(mixed.table.drop(columns="guarantee"), direct.table.drop(columns="guarantee"))
    assert str(mixed["good"]) == str(direct["good"])


@pytest.mark.parametrize(
    ("log", "task", "options", "message"),
    [
        (Log.from_counts(COUNTS + 1), TASK, {}, "another log"),
        (LOG, Task(0.8, reward=R), {}, "differs from this one in `gamma`"),
        (LOG, Task(0.9, reward=R + 1), {}, "differs from this one in `reward`"),
        (LOG, TASK, {"holdout": 0.5}, "holdout=0.0, and this comparison has 0.5"),
        (LOG, TASK, {"bound": "paper"}, "bound='evidence'"),
    ],
)
def test_a_fit_on_another_footing_is_refused(log, task, options, message):
    with pytest.raises(InputError, match=message):
        compare(log, task, {"good": select(LOG, TASK, BELIEFS["good"], draws=4)}, draws=4, **options)


def test_one_step_is_scored_on_rewards_left_out():
    rates = np.array([[0.2, 0.6]])
    reward = np.r_[np.arange(20) < 5, np.arange(20) < 11].astype(float)
    log = read_log(pd.DataFrame({"state": 0, "action": np.repeat([0, 1], 20), "reward": reward}))
    table = compare(log, Task(horizon=1), {"rates": priors.rewards(rates, 10)}, lam=1, draws=4).table
    counts = np.array([5, 11, 15, 9])
    chances = (counts - 1 + 10 * np.append(rates, 1 - rates)) / 29
    assert table.predictive["rates"] == pytest.approx(np.average(np.log(chances), weights=counts))


@pytest.mark.parametrize(
    ("beliefs", "options", "message"),
    [
        ([None], {}, "map names"),
        ({"no prior": BELIEFS["good"]}, {}, "Rename"),
        ({}, {"hold_out": 0.5}, "'holdout'"),
        ({}, {"lam": 7}, "lam"),
    ],
)
def test_bad_comparisons(beliefs, options, message):
    with pytest.raises(InputError, match=message):
        compare(LOG, TASK, beliefs, **options)


def test_the_moments_of_chi_squared_are_exact():
    x, y, table = np.array([0, 0, 0, 1, 1, 2, 2]), [0, 0, 1, 1, 1, 1, 2], np.zeros(7, dtype=int)
    statistics = [pearson(table, x, np.array(order), 0)[0][0] for order in set(permutations(y))]
    _, mean, variance = pearson(table, x, np.array(y), 0)
    assert (mean[0], variance[0]) == pytest.approx((np.mean(statistics), np.var(statistics)))


def test_checks_of_the_log(chain):
    def found(log, task=chain.task):
        return [warning[:22] for warning in select(log, task, draws=40).warnings if warning.startswith("Outcomes")]

    assert not any(found(chain.sample(steps=3000, seed=seed)) for seed in range(5))
    swapped = type(chain)("", chain.task, chain.T[:, [0, 2, 1]], {}, chain.logging_policy)
    assert found(chain.sample(steps=1500) + swapped.sample(steps=1500))[0] == "Outcomes change along "
    # Each bit mostly repeats the one before last, which the last does not show.
    flips = np.random.default_rng(0).random((500, 2)) < 0.2
    bits = (np.cumsum(flips, axis=0) % 2).ravel()
    assert found(Log.from_arrays(bits[:-1], 0 * bits[1:], bits[1:]), Task(0.9, reward=[[0], [1]])) == [
        "Outcomes depend on the"
    ]


def test_counts_too_many_to_list_are_cross_validated(chain):
    log = Log.from_counts((1e10 * chain.T).round())
    comparison = compare(log, chain.task, {"Q": priors.normal(chain.optimal.Q, 0.1)}, draws=40)
    np.testing.assert_allclose(comparison.table.value, chain.value(chain.optimal.policy), atol=1e-3)
