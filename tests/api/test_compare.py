from itertools import permutations

import numpy as np
import pytest
from scipy.special import softmax

from pbppl import InputError, Log, Task, compare, domains, priors, select
from pbppl.guarantees.checks import pearson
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
    assert (table.objective["good"], table.value["good"]) == (alone.objective, alone.evaluate().mean)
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
        log = comparison[name]._assessment.study.fitted_log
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


def test_a_prior_on_q_makes_value_the_ranking():
    world = domains.puddle("prior")
    beliefs = {"old agent": world.priors["old agent"], "backwards": priors.normal(-world.optimal.Q, 0.01)}
    comparison = compare(world.sample(9), world.task, beliefs, lam=1, draws=40)
    assert list(comparison) == ["old agent", "no prior", "backwards"]
    assert comparison.table.cv_value.is_monotonic_decreasing
    assert comparison.table.weight.isna().all()
    assert "cross-validated value" in str(comparison)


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
    assert found(chain.sample(steps=1500) + swapped.sample(steps=1500))[0] == "Outcomes differ betwee"
    # Each bit mostly repeats the one before last, which the last does not show.
    flips = np.random.default_rng(0).random((500, 2)) < 0.2
    bits = (np.cumsum(flips, axis=0) % 2).ravel()
    assert found(Log.from_arrays(bits[:-1], 0 * bits[1:], bits[1:]), Task(0.9, reward=[[0], [1]])) == [
        "Outcomes depend on the"
    ]


def test_counts_too_many_to_list_are_cross_validated(chain):
    log = Log.from_counts((1e10 * chain.T).round())
    comparison = compare(log, chain.task, {"Q": priors.normal(chain.optimal.Q, 0.1)}, draws=40)
    np.testing.assert_allclose(comparison.table.cv_value, chain.value(chain.optimal.policy), atol=1e-3)
