"""`safe=True`: the ladder's order and its shares of δ, and a policy that mixes as a user meets it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import audit
import pbppl
from pbppl import InputError, Log, Task, certify, compare, select
from pbppl.bounds.betting import Bets
from pbppl.cli import main
from pbppl.study.space import NoGuarantee

TASK = Task(horizon=1, states=["clear", "rare"], actions=["old", "new"], reward_range=(0, 1))
#: In the rare state the logger all but never tries the new action, which is better in both.
LOGGER = np.array([[0.5, 0.5], [0.999, 0.001]])
MEANS = np.array([[0.2, 0.6], [0.6, 0.9]])


def rows(n=2000, means=MEANS, seed=0):
    rng = np.random.default_rng(seed)
    state = 1 * (rng.random(n) < 0.4)
    action = 1 * (rng.random(n) < LOGGER[state, 1])
    labels = {"state": np.take(TASK.states, state), "action": np.take(TASK.actions, action)}
    return pd.DataFrame(labels | {"reward": 1.0 * (rng.random(n) < means[state, action])})


@pytest.fixture(scope="module")
def fit():
    return select(pbppl.read_log(rows()), TASK, safe=True, logger=LOGGER, draws=40)


def test_a_clear_change_is_kept_and_a_thin_one_is_left(fit):
    np.testing.assert_allclose(fit.probabilities, [[0, 1], LOGGER[1]])
    assert fit.policy.tolist() == [1, 0]
    assert fit.improvement.verdict == "guaranteed better"
    assert 0 < fit.improvement.lower < 0.6 * 0.5 * 0.4
    printed = " ".join(fit.summary().split())
    assert "changes in 1 state are kept, and changes in 1 state are left for more data" in printed
    assert "new in clear; elsewhere the baseline" in printed
    table = fit.policy_table()
    assert table[["probability", "change"]].to_numpy().tolist() == [[1, True], [0.999, False], [0.001, False]]
    kept, left = fit._page().decode().split("<h2>What this assumes")[0].split("<h2>Left for more data")
    assert [(">clear<" in part, ">rare<" in part) for part in (kept, left)] == [(True, False), (False, True)]


def test_the_holdout_s_choice_is_paid_for(fit, monkeypatch):
    assessment = fit._assessment
    rungs = assessment.safe.candidates
    assert rungs >= 1
    assert fit.guarantee.lower == assessment._guarantees.value(assessment.policy, 0.05 / (rungs + 1)).lower
    assert fit.improvement.interval == assessment.held_out.gain.interval(0.05 / (rungs + 1))
    assert fit.value.interval == pytest.approx(assessment.held_out.value.interval(0.05 / (rungs + 1)))

    asked = []
    rejects = Bets.rejects
    monkeypatch.setattr(Bets, "rejects", lambda bets, m, delta: asked.append(delta) or rejects(bets, m, delta))
    entry = compare(pbppl.read_log(rows()), TASK, {}, safe=True, logger=LOGGER, draws=40)["no prior"]
    assert entry.improvement.lower > 0
    assert asked[0] == pytest.approx(0.8 * 0.05 / 2)
    assert any(delta == pytest.approx(0.2 * 0.05 / 2 / rungs) for delta in asked)


def test_the_first_rung_to_fail_ends_the_climb(monkeypatch):
    domain = pbppl.domains.chain()
    log = domain.sample(steps=12_000)
    assert select(log, domain.task, safe=True)._assessment.safe.passed >= 1
    answers = iter([False])
    monkeypatch.setattr(Bets, "rejects", lambda bets, m, delta: np.array([next(answers, True)]))
    monkeypatch.setattr("pbppl.assessment.safe._lined_up", lambda candidates: [candidates[0][::2]] * 3)
    climb = select(log, domain.task, safe=True)._assessment.safe
    assert (climb.candidates, climb.passed, climb.lower) == (3, 0, 0)


@pytest.mark.parametrize(
    ("task", "means", "why"),
    [(TASK, np.full((2, 2), 0.5), "left for more data"), (replace(TASK, reward_range=None), MEANS, "`reward_range`")],
)
def test_without_a_guaranteed_gain_the_baseline_is_returned(task, means, why):
    frame = rows(means=means)
    fit = select(pbppl.read_log(frame), task, safe=True, draws=40)
    shares = pd.crosstab(frame["state"][:1000], frame["action"][:1000], normalize="index")
    np.testing.assert_allclose(fit.probabilities, shares[["old", "new"]])
    assert (fit.improvement.verdict, fit.improvement.mean, fit.improvement.lower) == ("not shown", 0, 0)
    assert why in " ".join(fit.summary().split())


def test_a_log_that_drifts_keeps_the_baseline():
    frame = pd.concat([rows(), rows(means=MEANS / 2)], ignore_index=True)
    fit = select(pbppl.read_log(frame), TASK, safe=True, baseline="old", draws=40)
    assert fit.policy.tolist() == [0, 0]
    assert "fails a check" in fit.summary()


def test_acting_draws_from_the_mixture():
    fit = select(pbppl.read_log(rows(40)), TASK, safe=True, baseline=[[0.3, 0.7], [1, 0]], draws=40)
    today = pd.DataFrame({"state": ["clear", "rare", "other"] * 2000})
    actions = fit.act(today, seed=0)
    assert (actions[::3] == "new").mean() == pytest.approx(0.7, abs=0.04)
    assert (set(actions[1::3]), set(actions[2::3])) == ({"old"}, {None})
    assert actions.equals(fit.act(today, seed=0))
    assert not fit.act(today).equals(fit.act(today))


def test_a_safe_fit_is_a_policy_and_survives_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = pbppl.load(tmp_path / "fit.nc")
    assert loaded.summary() == fit.summary()
    pd.testing.assert_frame_equal(loaded.policy_table(), fit.policy_table())
    new = pbppl.read_log(rows(seed=1))
    assert certify(new, TASK, loaded).lower == certify(new, TASK, fit.probabilities).lower
    assert len(loaded._assessment.deciding_log) == 2000


def test_a_safe_fit_is_not_certified_on_the_holdout_that_chose_it(tmp_path):
    audit.GAMBLE.sample(episodes=400).to_frame().to_csv(tmp_path / "log.csv", index=False)
    log = pbppl.read_log(tmp_path / "log.csv")
    held_out = log.take(np.flatnonzero(log.episode >= 200))
    certify(held_out, audit.GAMBLE.task, select(log, audit.GAMBLE.task, holdout=0.5))
    with pytest.raises(InputError, match="overlaps"):
        certify(held_out, audit.GAMBLE.task, select(log, audit.GAMBLE.task, safe=True))


def test_a_fit_that_mixes_is_not_bounded_as_if_it_were_deterministic(fit):
    bounds = select(pbppl.read_log(rows()), TASK)._assessment.space.bounds(None)
    with pytest.raises(NoGuarantee, match="needs known rewards"):
        bounds._any(fit.probabilities.ravel(), 0.05, -1)


def test_a_horizon_is_safe_step_by_step():
    T = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.5, 0.5]]])
    task = Task(horizon=3, reward=[[0.2, 0], [1, 1]], start=0, terminal=[])
    log = Log.from_counts(np.random.default_rng(0).multinomial(3000, T))
    fit = select(log, task, safe=True, baseline=[0, 0], draws=40)
    assert fit.probabilities[:, 0, 1].tolist() == [1, 1, 0]
    assert 0 < fit.improvement.lower < (pbppl.evaluate(task, T, fit) - pbppl.evaluate(task, T, [0, 0]))[0, 0]
    assert "step 2: the baseline" in " ".join(fit.summary().split())


@pytest.mark.parametrize(("options", "cause"), [({"baseline": None}, "needs a baseline"), ({"safe": "no"}, "True or")])
def test_bad_options_are_refused(fit, options, cause):
    with pytest.raises(InputError, match=cause):
        select(pbppl.read_log(rows(40)), TASK, **{"safe": True} | options)
    with pytest.raises(InputError, match="pass its `probabilities`"):
        select(pbppl.read_log(rows(40)), TASK, safe=True, baseline=fit)


def test_the_command_line_writes_a_mixed_policy_that_it_reads(tmp_path, capsys):
    rows().to_csv(tmp_path / "log.csv", index=False)
    rows(seed=1).to_csv(tmp_path / "new.csv", index=False)
    task = ["--horizon", "1", "--reward-range", "0", "1", "--json"]
    assert main(["select", f"{tmp_path}/log.csv", *task, "--safe", "--draws", "40", "--out", f"{tmp_path}/out"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["safe"] == {"kept": 1, "left": 1, "reason": None}
    assert printed["policy"]["clear"] == "new"
    assert main(["certify", f"{tmp_path}/new.csv", *task, "--policy", f"{tmp_path}/out/policy.csv"]) == 0
    expected = certify(pbppl.read_log(rows(seed=1)), Task(horizon=1, reward_range=(0, 1)), printed["policy"])
    assert json.loads(capsys.readouterr().out)["guarantee"]["lower"] == pytest.approx(expected.lower)
