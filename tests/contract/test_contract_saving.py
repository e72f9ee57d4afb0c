"""A fit that was saved or pickled prints, acts, explores and reports as it did, whatever roles its log has."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from spaces import ROWS, STATES, TASKS, TODAY, both_spaces, every_case, fitted, headline, once, policy, prior, read

from pbppl import compare, load, select


@cache
def fitted_with_roles(space, length, holdout):
    """Members are called more, customers share shops, rows have dates, and a few rewards are missing."""
    rng = np.random.default_rng(10)
    rows = ROWS[length]()[:500]
    customer = rows.episode if length == "steps" else rows.index
    day = rows.groupby("episode").cumcount() if length == "steps" else rows.index // 10
    rows = rows.assign(
        member=np.where(rng.random(len(rows)) < np.where(rows.called, 0.7, 0.3), "yes", "no"),
        shop=[f"shop {each % 25}" for each in customer],
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        reward=rows.reward.mask(rng.random(len(rows)) < 0.03),
    )
    log = read(rows, space, adjust="member", cluster="shop", time="day")
    return select(log, TASKS[length], holdout=holdout, draws=40)


def saved(result, folder):
    result.save(folder / "fit.nc")
    return load(folder / "fit.nc")


@both_spaces
@pytest.mark.parametrize(
    ("length", "holdout"),
    [
        ("once", 0),
        pytest.param("steps", 0.5, marks=pytest.mark.slow),
        pytest.param("once", 0.5, marks=pytest.mark.slow),
        pytest.param("steps", 0, marks=pytest.mark.slow),
    ],
)
def test_a_copy_prints_acts_and_explores_the_same(space, length, holdout, tmp_path):
    fit = fitted_with_roles(space, length, holdout)
    assert "25 clusters; adjusted for 'member'" in " ".join(fit.summary().split())
    trial = fit.explore(max_cost=0.01)
    for copy in (saved(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert copy.improvement.robustness == fit.improvement.robustness
        pd.testing.assert_frame_equal(copy.act(TODAY, details=True), fit.act(TODAY, details=True))
        pd.testing.assert_frame_equal(copy.policy_table(), fit.policy_table())
        again = copy.explore(max_cost=0.01)
        assert str(again) == str(trial)
        pd.testing.assert_frame_equal(again.assign(TODAY, seed=1), trial.assign(TODAY, seed=1))


@pytest.mark.parametrize(("length", "holdout"), [("once", 0), pytest.param("steps", 0.5, marks=pytest.mark.slow)])
def test_the_rules_of_a_loaded_fit_are_judged_with_the_same_roles(length, holdout, tmp_path):
    """Their estimates are not saved, so they show that the log's roles were."""
    fit = fitted_with_roles("features", length, holdout)
    ours = fit.rules(2)
    theirs = saved(fit, tmp_path).rules(2)
    pd.testing.assert_frame_equal(theirs.table(), ours.table())
    assert theirs.improvement.interval == pytest.approx(ours.improvement.interval, rel=1e-9)


@pytest.mark.slow
@every_case
def test_a_loaded_fit_writes_the_same_report_whose_headline_says_what_it_assumes(space, length, tmp_path):
    fit = fitted_with_roles(space, length, 0)
    fit.report(tmp_path / "first.html")
    saved(fit, tmp_path).report(tmp_path / "second.html")
    assert (tmp_path / "first.html").read_bytes() == (tmp_path / "second.html").read_bytes()
    top = headline(tmp_path / "first.html")
    assert fit.improvement.verdict in top.lower()
    assert "no hidden cause" in top
    assert f"{fit.improvement.robustness:.0%}" in top


@pytest.mark.slow
@both_spaces
def test_a_report_on_a_known_logger_does_not_doubt_its_choices(space, tmp_path):
    fit = select(read(once(200), space), TASKS["once"], logger=policy(space, [0.5, 0.5]), holdout=0.5, draws=40)
    saved(fit, tmp_path).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "drawn at random" in page
    assert "hidden c" not in page


@pytest.mark.slow
@every_case
def test_a_comparison_is_saved_whole_and_takes_a_loaded_fit(space, length, tmp_path):
    fit = fitted(space, length)
    comparison = compare(read(ROWS[length](), space), TASKS[length], {"no prior": saved(fit, tmp_path)})
    assert comparison.table["value"]["no prior"] == fit.value.mean
    copy = saved(comparison, tmp_path)
    pd.testing.assert_frame_equal(copy.table, comparison.table)
    assert str(copy) == str(comparison)


@pytest.mark.slow
def test_processes_give_the_same_fit_of_a_prior_that_is_a_closure():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        for space in STATES:
            for length, task in TASKS.items():
                arguments = read(ROWS[length]()[:400], space), task, prior(space, length)
                assert str(select(*arguments, draws=40, executor=executor)) == str(select(*arguments, draws=40))
