"""Whether a step is used never depends on its outcome, or else there is no guarantee."""

import numpy as np
import pandas as pd
import pytest

import exports
from pbppl import Task, certify, read_log, select

TASK = Task(0.8, states=exports.STATES, actions=["old", "new"], start="mild", reward_range=(-1, 1))
POLICY = dict.fromkeys(exports.STATES, "new")
KEYS = ["state", "action", "reward", "terminated"]
CAUSES = [
    "gap in time",
    "different times",
    "end at once",
    "if they ended",
    "`where` removes",
    "'terminated'",
    "'reward'",
]


def simulate(months, opens=0):
    return exports.simulate(np.random.default_rng(0), months, opens, cases=300)


def steps(frame):
    return frame.groupby(KEYS).size().to_dict()


@pytest.mark.parametrize("kind", exports.SOUND)
def test_a_mended_export_ends_as_often_as_the_truth(kind):
    log = exports.read(kind(np.random.default_rng(0)))
    assert (log.selection_bias, len(log.warnings)) == (None, kind is exports.a_month_is_missing)
    chance = np.take([exports.CLOSING[action] for action in log.actions], log.action)
    assert abs((log.terminated - chance).sum()) < 3 * np.sqrt((chance * (1 - chance)).sum())


@pytest.mark.parametrize(("kind", "cause"), list(zip(exports.BIASED, CAUSES, strict=True)))
def test_an_export_that_cannot_be_mended_gets_no_guarantee(kind, cause):
    log = exports.read(kind(np.random.default_rng(0)))
    assert cause in log.selection_bias
    assert log.warnings == [log.selection_bias]
    assert (exports.read(exports.with_next_states(np.random.default_rng(1))) + log).selection_bias == log.selection_bias
    guarantee = certify(log, TASK, POLICY)
    assert (guarantee.lower, guarantee.reason) == (None, log.selection_bias)


@pytest.mark.parametrize("holdout", [0, 0.5])
def test_a_fit_says_why_it_has_no_guarantee(holdout):
    log = read_log(simulate(3), where={"terminated": False})
    fit = select(log, TASK, holdout=holdout, draws=4)
    assert (fit.guarantee.lower, fit.improvement.lower, fit.guarantee.reason) == (None, None, log.selection_bias)
    assert log.selection_bias in fit.warnings


def test_the_rows_used_are_those_of_the_months_before_the_last():
    rows = simulate(4, np.arange(300) % 4)
    expected = steps(rows[rows.time < rows.time.max()])
    log = read_log(rows, columns={"next_state": None})
    assert steps(log.to_frame()) == expected
    assert len(log) + sum(log.skipped.values()) == len(rows)
    assert steps(read_log(rows[["episode", "time", *KEYS[:3]]], last="churn").to_frame()) == expected
    assert len(log.decisions()) == len(rows)


def test_a_time_limit_with_no_episode_or_time_named():
    rows = simulate(3).sort_values(["episode", "time"])
    log = read_log(rows[KEYS].assign(timeouts=(rows.age == 2) & ~rows.terminated))
    assert (steps(log.to_frame()), log.warnings) == (steps(rows[rows.age < 2]), [])


def test_sound_logs_lose_no_step_and_keep_their_guarantee():
    whole = simulate(80).drop(columns="next_state").sort_values(["episode", "time"])
    assert whole.terminated.sum() == 300
    unfinished = pd.concat([whole, whole[:1].assign(episode=300, terminated=False)]).drop(columns="time")
    endless = whole.drop(columns=["terminated", "time"])
    term = endless[whole.groupby("episode").age.transform("max").ge(2) & whole.age.le(2)]
    for log, length in (
        (read_log(whole), len(whole)),
        (read_log(endless, last="terminated"), len(whole)),
        (read_log(unfinished), len(whole)),
        (read_log(endless), len(whole) - 300),
        (read_log(term, last="terminated"), len(term)),
        (read_log(whole, where={"episode": range(100)}), (whole.episode < 100).sum()),
        (read_log(simulate(3), where={"state": "mild"}), (simulate(3).state == "mild").sum()),
        (read_log(simulate(3), where={"reward": [0, -1]}), len(simulate(3))),
    ):
        assert (len(log), log.selection_bias) == (length, None)


def test_a_limit_on_length_is_not_churn():
    rows = simulate(8, np.arange(300) % 4).query("age < 3")[["episode", "time", "age", *KEYS[:3]]]
    rows = pd.concat([rows, rows[:1].assign(episode=300, time=np.datetime64("2026-01"))])
    assert "after 3 steps end at once" in read_log(rows, last="churn").selection_bias
    assert read_log(rows.assign(truncated=rows.age == 2), last="churn").selection_bias is None


def test_a_filter_on_an_outcome_of_a_reduced_log(tmp_path):
    simulate(3).to_parquet(tmp_path, partition_cols=["terminated"])
    assert "'terminated'" in read_log(tmp_path, where={"terminated": False}).decisions().selection_bias


def test_single_decisions_are_biased_only_by_their_rewards():
    rows = simulate(3).drop(columns="next_state")
    log = read_log(rows, where={"state": "mild"})
    assert log.selection_bias
    assert log.decisions().selection_bias is None
    assert "'reward'" in read_log(rows, where={"reward": 0}).decisions().selection_bias

    unpaid = rows.assign(reward=rows.reward.mask((rows.reward == 0) & (rows.age == 2)))
    decisions = read_log(unpaid).decisions()
    assert (len(decisions), decisions.selection_bias) == ((rows.age < 2).sum(), None)
    assert len(decisions) + sum(decisions.skipped.values()) == len(rows)
    untimed = read_log(unpaid, columns={"time": None}).decisions()
    assert len(untimed.unseen.state) == unpaid.reward.isna().sum()


def test_a_lone_row_with_no_action_is_no_ending():
    rows = pd.DataFrame({"episode": [1, 1, 2], "state": list("xyx"), "action": ["a", None, None]})
    assert read_log(rows, last="terminated").terminated.tolist() == [True]
