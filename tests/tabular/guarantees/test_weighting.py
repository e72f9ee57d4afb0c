"""The weighting guarantee against exact expectations, and known loggers as a user gives them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pbppl import InputError, Task, certify, compare, read_log, select
from pbppl.bounds.weighting import Decisions, estimator_for
from pbppl.cli import main

TASK = Task(horizon=1, reward_range=(0, 1))
LOGGER = np.array([[0.7, 0.3], [0.4, 0.6], [0.5, 0.5]])
MEANS = np.array([[0.2, 0.5], [0.3, 0.6], [0.4, 0.7]])
GAIN = 0.3 * LOGGER[:, 0].mean()


def rows(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    state = rng.integers(3, size=n)
    action = 1 * (rng.random(n) < LOGGER[state, 1])
    reward = 1.0 * (rng.random(n) < MEANS[state, action])
    return pd.DataFrame({"state": state, "action": action, "reward": reward, "p": LOGGER[state, action]})


def with_propensities(frame):
    return read_log(frame, columns={"propensity": "p"})


@pytest.mark.parametrize("allowance", [0, 0.5, 100])
@pytest.mark.parametrize("case", ["right reference", "wrong reference", "action never taken", "action never guessed"])
def test_a_return_s_exact_mean_is_the_gain_or_less(allowance, case):
    rng = np.random.default_rng(0)
    policy, baseline, logger, wrong = rng.dirichlet(np.ones(3), (4, 1))
    means = rng.random((1, 3))
    reference = logger if case == "right reference" else 0.9 * wrong * [case != "action never guessed", 1, 1]
    if case == "action never taken":
        logger = np.array([[0, 0.5, 0.5]])
    estimator = estimator_for(
        policy - baseline, np.zeros(1), reference, rng.random((1, 3)), np.full(1, allowance), (0, 1)
    )
    action = np.repeat(np.flatnonzero(logger), 2)
    reward = np.resize([0.0, 1], len(action))
    returns = estimator.returns(Decisions(0 * action, action, reward, logger[0, action]))
    chance = logger[0, action] * np.where(reward, means[0, action], 1 - means[0, action])
    gain = ((policy - baseline) * means).sum()
    assert returns.min() >= estimator.floor[0]
    if case == "right reference":
        assert chance @ returns == pytest.approx(gain)
    assert chance @ returns <= gain + 1e-12
    if case.startswith("action never"):
        assert chance @ returns < gain - 1e-3


def test_a_logger_and_its_propensities_give_the_same_tight_bounds():
    frame = rows()
    given = certify(read_log(frame), TASK, 1, "logged", LOGGER)
    logged = certify(with_propensities(frame), TASK, 1, LOGGER)
    assert (given.method, given.warnings, logged.warnings) == ("weighting", (), ())
    assert logged.improvement.lower == pytest.approx(given.improvement.lower, abs=2e-3)
    assert GAIN - 0.06 < given.improvement.lower < GAIN
    assert certify(read_log(frame), TASK, 1).lower < given.lower < 0.6


def test_a_known_logger_is_the_logged_baseline():
    log = read_log(rows())
    fit = select(log, TASK, holdout=0.5, logger=lambda states: LOGGER[states["state"]], draws=40)
    assert "the logger that was given" in str(fit)
    assert fit.guarantee.method == "weighting"
    assert 0 < fit.improvement.lower == select(log, TASK, holdout=0.5, logger=LOGGER, baseline=LOGGER).improvement.lower
    assert 0 < compare(log, TASK, {}, holdout=0.5, logger=LOGGER)["no prior"].improvement.lower < fit.improvement.lower


def test_a_logger_that_the_log_cut_down_is_no_fixed_baseline():
    frame = rows(300).query("state > 0 or action == 0")
    task = replace(TASK, states=3, actions=2, allowed="logged")
    result = certify(read_log(frame), task, [0, 1, 1], "logged", LOGGER)
    assert result.improvement.lower is None


def test_a_joined_log_uses_the_rows_that_have_a_propensity():
    result = certify(read_log(rows(seed=1)) + with_propensities(rows()), TASK, 1)
    assert result.method == "weighting"
    assert 0.5 < result.lower < 0.6


@pytest.mark.parametrize(
    ("task", "columns", "why"),
    [
        (replace(TASK, start=0), {}, "declares `start`"),
        (TASK, {"episode": "customer"}, "not independent"),
        (Task(horizon=1, reward=MEANS), {}, "declares `reward`"),
    ],
)
def test_where_weighting_does_not_apply_a_warning_says_why(task, columns, why):
    log = read_log(rows(300).assign(customer=np.arange(300) // 3), columns={"propensity": "p", **columns})
    result = certify(log, task, 1)
    assert result.method != "weighting"
    assert any(why in warning for warning in result.warnings)


def test_a_policy_chosen_with_the_whole_log_is_not_weighted():
    fit = select(with_propensities(rows(300)), replace(TASK, states=3, actions=2), draws=40)
    assert fit.guarantee.method == "bellman"
    assert any("needs a `holdout`" in warning for warning in fit.warnings)


def test_a_logger_that_could_not_have_made_the_log_is_refused():
    with pytest.raises(InputError, match="takes action 1, to which the logger gives probability 0"):
        certify(read_log(rows()), TASK, 1, logger=[[1, 0], [0.5, 0.5], [0.5, 0.5]])


def test_chances_that_disagree_with_the_log_are_noticed():
    frame = rows()
    assert (
        "disagree with the logger, most at state 2"
        in certify(read_log(frame), TASK, 1, logger=LOGGER[::-1]).warnings[0]
    )
    assert "but its propensity is" in certify(with_propensities(frame), TASK, 1, logger=LOGGER[::-1]).warnings[0]
    for wrong in (0.5, 1, frame["p"] / 2):
        assert "propensities disagree" in certify(with_propensities(frame.assign(p=wrong)), TASK, 1).warnings[0]


def test_the_command_line_takes_a_logger(tmp_path, capsys):
    rows().to_csv(tmp_path / "log.csv", index=False)
    table = pd.DataFrame({"state": np.repeat([0, 1, 2], 2), "action": [0, 1] * 3, "probability": LOGGER.ravel()})
    table.to_csv(tmp_path / "logger.csv", index=False)
    flags = f"--horizon 1 --reward-range 0 1 --policy-action 1 --baseline logged --json --logger {tmp_path}/logger.csv"
    assert main(["certify", str(tmp_path / "log.csv"), *flags.split()]) == 0
    expected = certify(read_log(rows()), TASK, 1, "logged", LOGGER).improvement.lower
    assert json.loads(capsys.readouterr().out)["improvement"]["lower"] == pytest.approx(expected)
