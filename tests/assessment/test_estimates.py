"""The value, the gain and the verdict from steps that did not choose the policy."""

import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pbppl
import verdicts
from pbppl import InputError, Log, Task, certify, compare, load, priors, read_log, select
from pbppl.api.select import resolve as resolve_space
from pbppl.cli import main
from pbppl.study.folds import Folds
from pbppl.study.options import Options
from pbppl.tabular.posterior import Transitions
from support import random_problem

T, R, _ = random_problem(0, S=4, A=2)
TASK = Task(0.8, reward=R, start=0, terminal=[])
WORLD = pbppl.domains.Domain("", TASK, T, {}, np.full((4, 2), 0.5))


def trial(people=400, weeks=1, effect=0.3, seed=0):
    """Each person has one arm throughout, and a level of their own."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"episode": np.repeat(range(people), weeks), "state": "s"})
    frame["action"] = np.where(frame.episode % 2, "new", "old")
    frame["reward"] = (
        rng.normal(size=people)[frame.episode] + rng.normal(size=len(frame)) + effect * (frame.episode % 2)
    )
    return frame


@pytest.mark.parametrize(("weeks", "horizon"), [(1, 1), (8, 1), (8, 8)])
def test_a_trial_gives_the_t_test_on_its_people(weeks, horizon):
    frame = trial(weeks=weeks).assign(next_state="s")
    totals = frame.groupby("episode").reward.mean() * horizon
    expected = stats.ttest_ind(totals[1::2], totals[::2], equal_var=False).confidence_interval()
    gain = certify(read_log(frame), Task(horizon=horizon), "new", baseline="old").improvement
    assert gain.mean == pytest.approx(np.mean(expected), abs=0.02 * np.ptp(expected))
    assert np.ptp(gain.interval) == pytest.approx(np.ptp(expected), rel=0.04)


@pytest.mark.parametrize("horizon", [None, 4])
def test_a_fixed_policy_gets_the_delta_method(horizon):
    """On counts, against the plug-in value and its numerical gradient."""
    task = replace(TASK, horizon=horizon)
    counts = np.random.default_rng(0).multinomial(3000, T)

    def gain(model):
        return np.ravel(pbppl.evaluate(task, model, [0, 1, 0, 1]) - pbppl.evaluate(task, model, [1, 1, 1, 0]))[0]

    variance = 0
    for s, a, entered in np.ndindex(T.shape):
        moved = counts.astype(float)
        moved[s, a, entered] += 1
        variance += counts[s, a, entered] * (gain(moved / moved.sum(-1, keepdims=True)) - gain(counts / 3000)) ** 2
    found = certify(Log.from_counts(counts), task, [0, 1, 0, 1], baseline=[1, 1, 1, 0]).improvement
    assert found.mean == pytest.approx(gain(counts / 3000), abs=0.1 * variance**0.5)
    assert np.ptp(found.interval) == pytest.approx(2 * 1.96 * variance**0.5, rel=0.05)


def test_a_placebo_with_a_flattering_prior_is_not_called_better():
    logs = pd.DataFrame([verdicts.in_clinic(0, 1000, verdicts.flattery, seed) for seed in range(15)])
    assert logs["believed better"].sum() >= 12
    assert logs["better"].sum() <= 1
    assert min(logs["gain covered"].sum(), logs["value covered"].sum()) >= 13


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["Counts, 10 a pair", "Tied pairs, one run", "Clinic, holdout", "Clinic, horizon of 10"]
)
def test_a_real_gain_is_found(case):
    logs = pd.DataFrame(map(verdicts.CASES[case][0], range(12)))
    assert (logs[["better", "gain covered", "value covered"]].sum() >= 10).all()


def test_lasting_differences_with_habits_are_no_delayed_effect():
    logs = pd.DataFrame(map(verdicts.CASES["Placebo, lasting differences"][0], range(16, 24)))
    assert abs(logs["gain error"].mean()) < 1


def test_a_reduced_log_s_folds_do_not_share_their_luck(tmp_path, monkeypatch):
    monkeypatch.setattr("pbppl.data.reduction.REWARD_RECORDS", 1)
    frame = trial(20_000).assign(state=np.arange(20_000) // 20, next_state=0)
    frame[:10_000].to_parquet(tmp_path / "0.parquet")
    frame[10_000:].to_parquet(tmp_path / "1.parquet")
    log = read_log(tmp_path)
    folds = Folds.of(resolve_space(log, Task(0.5), Options()).study, 10)
    rewards = pd.DataFrame(
        {"pair": 2 * folds.log.state + folds.log.action, "fold": folds.fold, "reward": folds.log.reward}
    )
    table = rewards.pivot(index="pair", columns="fold", values="reward")
    np.testing.assert_allclose(np.sort(table.mean(axis=1)), np.sort(log.reward))
    assert abs(np.corrcoef(table[0], table.drop(columns=0).mean(axis=1))[0, 1]) < 0.1


def test_an_episode_stays_in_one_fold():
    log = read_log(trial(weeks=5).assign(next_state="s"))
    folds = Folds.of(resolve_space(log, Task(0.5), Options()).study, 10)
    assert pd.Series(folds.fold).groupby(log.episode).nunique().max() == 1
    assert np.bincount(folds.fold).tolist() == [200] * 10


def test_propensities_undo_what_the_logger_saw():
    """The logger gives the offer to those who would buy anyway, and the offer does nothing."""
    rng = np.random.default_rng(0)
    keen = rng.random(4000) < 0.5
    offered = rng.random(4000) < np.where(keen, 0.8, 0.2)
    chance = np.where(offered == keen, 0.8, 0.2)
    frame = pd.DataFrame({"state": "s", "action": offered * 1, "reward": keen * 1, "chance": chance})
    naive = certify(read_log(frame), Task(horizon=1), 1, baseline=0).improvement
    weighted = certify(read_log(frame, columns={"propensity": "chance"}), Task(horizon=1), 1, baseline=0).improvement
    assert naive.interval[0] > 0.5
    assert weighted.interval[0] < 0 < weighted.interval[1] < 0.1


@pytest.mark.parametrize(
    ("frame", "options", "reason"),
    [
        (trial(12), {}, "only 12 transitions"),
        (trial().assign(reward=0), {}, "paid the same"),
        (trial(), {"baseline": "untried"}, "never tried"),
    ],
)
def test_a_thin_log_shows_nothing_and_says_why(frame, options, reason, tmp_path):
    fit = select(read_log(frame), Task(horizon=1, actions=["old", "new", "untried"]), draws=20, **options)
    gain = fit.improvement
    assert (gain.verdict, gain.interval, gain.probability) == ("not shown", (-np.inf, np.inf), 0.5)
    assert reason in " ".join(fit.summary().split())
    fit.report(tmp_path / "report.html")
    fit.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc").summary() == fit.summary()


def test_the_best_of_several_pays_for_being_picked():
    log = WORLD.sample(steps=600)
    prior = priors.dirichlet(T, 20)
    alone = select(log, TASK, prior, delta=0.05 / 3, draws=20).improvement
    picked = compare(log, TASK, {"one": prior, "two": prior}, draws=20)["one"].improvement
    assert picked.interval == pytest.approx(alone.interval)
    assert 1 - picked.probability == pytest.approx(3 * (1 - alone.probability))


def test_a_holdout_is_judged_by_its_own_steps_alone():
    frame = trial(800, effect=0)
    frame.loc[:399, "reward"] += 5 * (frame.action == "new")
    fit = select(read_log(frame), Task(horizon=1), holdout=0.5, baseline="old", draws=20)
    held = frame[400:].groupby("action").reward.mean()
    assert (fit.improvement.method, fit.improvement.verdict) == ("holdout", "not shown")
    assert fit.improvement.mean == pytest.approx(held["new"] - held["old"], abs=0.05)
    assert fit.improvement.posterior.mean > 4
    assert "higher than the log bears out" in " ".join(fit.summary().split())


def test_a_failed_check_keeps_the_guarantee_out_of_the_verdict():
    frame = trial(4000).assign(next_state="s", reward=lambda rows: 1 * (rows.action == "new"))
    task = Task(0.1, states=["s"], actions=["old", "new"], reward_range=(0, 1), start="s")
    assert certify(read_log(frame), task, "new", "old").improvement.verdict == "guaranteed better"
    frame.loc[:1999, "reward"] *= np.random.default_rng(0).random(2000) < 0.7
    drifted = certify(read_log(frame), task, "new", "old")
    assert drifted.improvement.lower is drifted.lower is None
    assert drifted.improvement.verdict == "probably better"
    assert "change along the log" in drifted.warnings[0]


def test_an_executor_gives_the_same_folds():
    log = WORLD.sample(steps=300)
    with ThreadPoolExecutor(2) as executor:
        shared = select(log, TASK, priors.dirichlet(T, 5), executor=executor, draws=20)
    assert str(shared) == str(select(log, TASK, priors.dirichlet(T, 5), draws=20))
    with pytest.raises(InputError, match="executor must be"):
        select(log, TASK, executor=2)


def test_one_visit_against_a_strong_prior_rests_on_the_prior():
    fit = select(WORLD.sample(1), TASK, priors.dirichlet(T, 999), lam=1, draws=20)
    assert "the prior for >99%" in fit.summary()
    assert "under 5 visits; the prior for &gt;99%" in fit._page().decode()


def test_a_one_step_table_from_the_command_line(tmp_path, capsys):
    frame = trial(2000).drop(columns="episode")
    frame.to_csv(tmp_path / "log.csv")
    job = [str(tmp_path / "log.csv"), "--baseline-action", "old", "--json"]
    assert main(["select", *job, "--horizon", "1", "--draws", "40"]) == 0
    printed = json.loads(capsys.readouterr().out)
    means = frame.groupby("action").reward.mean()
    assert printed["transitions"] == 2000
    assert printed["value"]["mean"] == pytest.approx(means["new"], abs=0.01)
    assert (printed["improvement"]["method"], printed["improvement"]["posterior"]["method"]) == (
        "cross-fitted",
        "posterior",
    )
    assert main(["certify", *job, "--horizon", "1", "--policy-action", "new"]) == 0
    assert json.loads(capsys.readouterr().out)["improvement"]["mean"] == pytest.approx(np.ptp(means), abs=0.01)
    assert main(["select", *job, "--gamma", "0.5", "--draws", "40"]) == 0
    assert "read as one long run" in json.loads(capsys.readouterr().out)["warnings"][0]


@pytest.mark.parametrize("seed", range(5))
def test_actions_that_are_exactly_alike_show_no_gain(seed):
    state = np.arange(300) % 3
    action = np.random.default_rng(seed).integers(2, size=300)
    log = Log.from_arrays(state, action, (state + 1) % 3)
    fit = select(log, Task(0.9, reward=np.full((3, 2), 0.1), terminal=[]), draws=8)
    assert fit.improvement.verdict == "not shown"
    assert fit.value.mean == pytest.approx(1)


def test_a_one_step_fit_is_not_certified_on_its_own_rows():
    frame = trial().drop(columns="episode")
    fit = select(read_log(frame), Task(horizon=1), draws=8)
    with pytest.raises(InputError, match="overlaps"):
        certify(read_log(frame.copy()), Task(horizon=1), fit)
    assert certify(read_log(trial(seed=1).drop(columns="episode")), Task(horizon=1), fit).value.reason is None


def test_the_printout_makes_no_draws_and_its_belief_is_the_mean_models(monkeypatch):
    _, _, counts = random_problem(1, S=4, A=2, n=30)
    fit = select(Log.from_counts(counts), TASK, priors.dirichlet(T, 10), lam=1, baseline=[0, 0, 0, 0], draws=4000)
    with monkeypatch.context() as patch:
        patch.setattr(Transitions, "models", None)
        printed = " ".join(fit.summary().split())
        assert fit.improvement.verdict
    mean = (counts + 10 * T) / 40
    ours, theirs = (pbppl.evaluate(TASK, mean, policy)[0] for policy in (fit.policy, [0, 0, 0, 0]))
    gain, value = map(float, re.search(r"gain of about (\S+) and a value of about ([\d.]+\d)", printed).groups())
    assert (gain, value) == pytest.approx((ours - theirs, ours), abs=0.006)
    unpickled = pickle.loads(pickle.dumps(fit.improvement))
    assert unpickled.posterior.mean == pytest.approx(ours - theirs, abs=0.02)
