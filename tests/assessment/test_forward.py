"""The verdict on a log whose logger changed as it went."""

import numpy as np
import pandas as pd
import pytest

from pbppl import Task, compare, load, priors, read_log, select
from pbppl.api.select import resolve as resolve_space
from pbppl.assessment.estimates import StudentT
from pbppl.study.folds import Folds
from pbppl.study.options import Options

ONE_STEP = Task(horizon=1)


def offers(shares, effects=(1, 1), states=1, rows=600):
    """In each equal period, action 1 has its share of the rows and its effect."""
    rng = np.random.default_rng(0)
    action = rng.binomial(1, np.repeat(shares, rows // len(shares)))
    reward = action * np.repeat(effects, rows // len(effects)) + rng.normal(size=rows)
    return pd.DataFrame({"state": rng.integers(states, size=rows), "action": action, "reward": reward})


def fitted(frame, **options):
    return select(read_log(frame), ONE_STEP, baseline=[0] * frame.state.nunique(), **options)


def logger_changed(frame, task=ONE_STEP):
    balance = resolve_space(read_log(frame), task, Options()).balance
    return balance.logger_changed


def warning_of(fit):
    return "".join(warning for warning in fit.warnings if "The logger's choices changed" in warning)


def test_a_forward_fold_learns_from_all_that_came_before_it_and_nothing_else():
    study = resolve_space(read_log(offers([0.5])), ONE_STEP, Options(seed=0))
    folds = Folds.of(study.study, 10).in_time_order()
    assert np.flatnonzero(folds.judging).tolist() == list(range(200, 600))
    for fold in range(10):
        first = np.argmax(folds.fold == fold)
        assert first == pytest.approx(200 + 40 * fold, abs=1)
        assert np.flatnonzero(folds.without(fold)).tolist() == list(range(first))


@pytest.mark.parametrize("by", [["action"], ["state", "action"], ["state", "reward"], ["action", "state"]])
def test_a_sorted_file_is_no_changing_logger(by):
    frame = offers([0.3], states=3, rows=3000)
    assert not logger_changed(frame)
    assert not logger_changed(frame.sort_values(by))
    assert logger_changed(offers([0.3, 0.8], states=3, rows=3000))


def test_people_who_keep_to_one_arm_are_no_changing_logger():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"episode": np.repeat(range(200), 30), "state": rng.integers(3, size=6000)})
        frame["action"] = rng.integers(2, size=200)[frame.episode]
        assert not logger_changed(frame.assign(reward=rng.random(6000)), Task(0.9))


def test_a_lasting_gain_is_confirmed():
    fit = fitted(offers([0.3, 0.8]))
    assert fit.improvement.verdict == "probably better"
    assert fit.improvement.interval[0] < 1 < fit.improvement.interval[1]
    assert not warning_of(fit)


def test_early_luck_is_not(tmp_path):
    frame = offers([0.3, 0.7, 0.7], effects=[3, 0, 0])
    fit = fitted(frame)
    assert fit.improvement.verdict == "not shown"
    assert fit.improvement.probability < 0.975
    assert "split='episodes'" in warning_of(fit)
    assert fitted(frame, split="episodes").improvement.verdict == "probably better"

    fit.save(tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    assert loaded.improvement.interval == fit.improvement.interval
    assert warning_of(loaded) == warning_of(fit)
    rival = fitted(frame, prior=priors.rewards([[0, 1]], strength=5))
    comparison = compare(read_log(frame), ONE_STEP, {"loaded": loaded, "rival": rival})
    assert {comparison[name].improvement.verdict for name in comparison} == {"not shown"}


def test_a_logger_that_stopped_trying_gets_an_interval_for_any_time_of_stopping():
    gain = fitted(offers([0.5, 0, 0])).improvement
    assert gain.verdict == "probably better"
    # 100 rows of each action were side by side, and cross-fitting doubles the variance.
    assert gain.interval[1] - gain.mean > 2.5 * np.sqrt(2 * 2 / 100)


@pytest.mark.parametrize(("second", "probability"), [(1, 0.8413), (3, 0.9772), (-1, 0.5)])
def test_two_estimates_give_the_confidence_of_the_weaker(second, probability):
    both = StudentT(2, 1, np.inf, "").spanning(StudentT(second, 1, np.inf, ""))
    gain = both.as_gain(0.05, None)
    assert gain.probability == pytest.approx(probability, abs=1e-4)
    assert gain.interval == pytest.approx((min(2, second) - 1.96, max(2, second) + 1.96), abs=1e-3)
