"""`Fit.explore` on tables of states, against closed forms and known worlds."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pbppl
from exploring import Practice, looks
from pbppl import InputError, Task, priors
from pbppl.tabular.pooled import _GRID, pooled_draws
from support import ROOT, load

ONE_STEP = Task(horizon=1)


def arms(means, n, sd=1.0):
    """One state, in which each action's n rewards have exactly this mean and deviation."""
    noise = stats.zscore(np.random.default_rng(0).normal(size=n), ddof=1) * sd
    parts = [pd.DataFrame({"state": "all", "action": name, "reward": mean + noise}) for name, mean in means.items()]
    return pbppl.read_log(pd.concat(parts).sample(frac=1, random_state=0))


@pytest.fixture(scope="module")
def clinic():
    practice = Practice("Clinic", 0, skill=1)
    return practice, practice.fit(practice.first_log(2))


def test_an_action_is_tried_with_the_chance_that_it_is_best():
    fit = pbppl.select(arms({"a": 0, "b": 0.1, "c": -3}, 200), ONE_STEP, baseline="a", draws=8)
    b_is_best = stats.norm.cdf(0.1 / np.sqrt(2 / 200))
    trial = fit.explore()
    np.testing.assert_allclose(trial.policy, [[0.75 * (1 - b_is_best) + 0.1, 0.75 * b_is_best + 0.15, 0]], atol=0.05)
    assert trial.policy[0, 2] == 0
    assert trial.cost == pytest.approx(-0.1 * trial.policy[0, 1], abs=0.02)
    assert set(trial.table()["action"]) == {"a", "b"}


def test_draws_steer_towards_a_state_that_may_prove_good():
    """The way on is worth taking only if the last state pays, so the trial then tries the action that may."""
    steps = [("door", "leave", "out", 0.5), ("door", "on", "room", 0), ("room", "known", "out", 0)] * 30
    state, action, entered, reward = zip(*steps, ("room", "new", "out", 0), strict=True)
    log = pbppl.Log.from_arrays(state, action, entered, reward=np.random.default_rng(0).normal(reward, 0.3))
    task = Task(0.9, states=["door", "room", "out"], actions=["leave", "on", "known", "new"], terminal=["out"])
    allowed = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 1, 1, 1]], dtype=bool)
    fit = pbppl.select(log, replace(task, allowed=allowed, start="door"), baseline=None, draws=200)
    votes = fit.explore()._design._sampled[0][0]
    assert fit._learned.p_best[3] < 0.7
    assert votes[3] > 0.85


def test_assignments_come_with_their_true_chances(clinic):
    trial = clinic[1].explore()
    rows = pd.DataFrame({"state": np.repeat([3, 20], 20_000)}, index=np.arange(40_000)[::-1])
    given = trial.assign(rows, 1)
    assert list(given) == ["action", "propensity"]
    assert given.index.equals(rows.index)
    np.testing.assert_array_equal(given["propensity"], trial.policy[rows["state"], given["action"].astype(int)])
    shares = pd.crosstab(rows["state"], given["action"], normalize="index")
    np.testing.assert_allclose(shares, trial.policy[[3, 20]], atol=0.012)
    assert trial.assign(rows, 1).equals(given)
    assert not trial.assign(rows).equals(trial.assign(rows))
    assert trial.assign(pd.DataFrame({"state": [99]})).isna().all(axis=None)
    assert trial.assign(rows[:0]).shape == (0, 2)


@pytest.mark.parametrize("share", [0.01, 0.1])
def test_the_cap_holds_against_a_baseline_that_is_hard_to_beat(clinic, share):
    """The fit's own model expects the untried actions to gain."""
    practice, fit = clinic
    cap = share * practice.span
    assert practice.value(practice.baseline) - practice.value(fit.explore().policy) > 4 * cap
    trial = fit.explore(max_cost=cap)
    assert 0 < trial.cost <= cap
    assert 0.3 * cap < practice.value(practice.baseline) - practice.value(trial.policy) < 1.25 * cap


def test_a_cap_of_nothing_leaves_the_baseline_and_says_so(clinic):
    practice, fit = clinic
    trial = fit.explore(max_cost=0)
    np.testing.assert_allclose(trial.policy, practice.baseline)
    assert trial.cost == 0
    assert "Raise max_cost" in trial.warnings[0]
    assert "Raise max_cost" in " ".join(str(trial).split())


def test_a_horizon_terminal_states_and_forbidden_actions(chain):
    allowed = np.ones((10, 3), dtype=bool)
    allowed[::2, 1] = False
    world = replace(chain, task=replace(chain.task, horizon=4, allowed=allowed, terminal=[3]))
    log = world.sample(episodes=40, policy=allowed / allowed.sum(axis=1, keepdims=True))
    trial = pbppl.select(log, world.task, draws=8).explore(max_cost=1)
    assert trial.policy.shape == (4, 10, 3)
    assert not trial.policy[:, ~allowed].any()
    np.testing.assert_allclose(trial.policy.sum(axis=2), np.tile(np.arange(10) != 3, (4, 1)))
    rows = pd.DataFrame({"state": [1, 1, 1, 3], "visit": [0, 2, 3, 1]})
    given = trial.assign(rows, step="visit")
    action = world.task.actions.find_all(given["action"][:3])
    np.testing.assert_array_equal(given["propensity"], [*trial.policy[[0, 2, 3], 1, action], np.nan])
    with pytest.raises(InputError, match="from 0 to 3"):
        trial.assign(rows, step=4)


def test_it_keeps_to_the_logged_pairs_if_asked():
    frame = pd.DataFrame({"state": list("xxyy") * 10, "action": list("abbc") * 10, "reward": np.arange(40) % 3})
    policy = pbppl.select(pbppl.read_log(frame), Task(horizon=1, allowed="logged"), draws=8).explore().policy
    np.testing.assert_array_equal(policy > 0, [[True, True, False], [False, True, True]])


@pytest.mark.parametrize("prior", [priors.rewards([[0, 1]], 5), priors.normal([[0, 1]], 0.5)], ids=["R", "Q"])
def test_what_rests_on_the_prior_alone_is_tried(prior):
    task = Task(horizon=1, states=["all"], actions=["a", "b"])
    fit = pbppl.select(arms({"a": 0}, 100), task, prior, lam=1, baseline="a", draws=8)
    trial = fit.explore()
    first = trial.table().iloc[0]
    assert (first["action"], first["visits"], first["reason"]) == ("b", 0, "recommended on the prior alone")
    assert first["probability"] > 0.7
    # No logged step bears the prior out, so its promise pays for nothing.
    assert fit.explore(max_cost=0.1).policy[0, 1] < 0.2


@pytest.mark.parametrize(("power", "gain"), [(0.8, 0.1), (0.95, 0.3), (0.5, None)])
def test_the_length_is_that_of_a_two_sample_test(power, gain):
    fit = pbppl.select(arms({"a": 0, "b": 0.4}, 100, sd=2), ONE_STEP, baseline="a", draws=8)
    trial = fit.explore()
    size = gain or fit.improvement.mean
    expected = (stats.norm.ppf(0.975) + stats.norm.ppf(power)) ** 2 * 2**2 * (1 / trial.policy).sum() / size**2
    assert expected * 0.98 < trial.episodes_needed(power, gain) < expected * 1.1  # It is rounded up to two digits.
    assert f"gain of {size:.3g}," in trial._length_text(power, gain)


@pytest.mark.slow
def test_a_trial_of_that_length_has_that_power():
    """The gain differs between the states, by more than the noise."""
    rng = np.random.default_rng(0)
    means = np.array([[0, 0.1], [0, 2.9]])

    def logged(n, policy):
        state = (rng.random(n) < 0.05).astype(int)
        action = (rng.random(n) < policy[state, 1]).astype(int)
        frame = pd.DataFrame({"state": state, "action": action, "propensity": policy[state, action]})
        return pbppl.read_log(frame.assign(reward=rng.normal(means[state, action])))

    task = Task(horizon=1, states=2, actions=2, reward_range=(-9, 9))
    fit = pbppl.select(logged(3000, np.full((2, 2), 0.5)), task, baseline=[0, 0], draws=8)
    trial = fit.explore()
    n = trial.episodes_needed(0.6, gain=0.95 * 0.1 + 0.05 * 2.9)
    gains = [pbppl.certify(logged(n, trial.policy), task, fit.policy, [0, 0]).improvement for _ in range(100)]
    assert np.mean([gain.interval[0] > 0 for gain in gains]) == pytest.approx(0.6, abs=0.15)


def test_one_long_run_is_answered_in_decisions():
    log = arms({"a": 0, "b": 0.3}, 100)
    run = pbppl.Log.from_arrays(log.state, log.action, log.state, reward=log.reward)
    trial = pbppl.select(run, Task(0.5), baseline=0, draws=8).explore()
    assert trial.episodes_needed(gain=2) == 1
    assert trial._length_text(0.8, 2).split()[1] == "decisions"
    # Each action counts for 1/(1 − γ) = 2 steps, and the noise of four later steps is added with its discount.
    variance = 2**2 * (1 / trial.policy).sum() * (0.25 ** np.arange(5)).sum()
    assert 200 * trial.episodes_needed(gain=0.05) == pytest.approx(2.8**2 * variance / 0.05**2, rel=0.1)


def test_a_stated_gain_has_a_length_only_if_the_trial_can_test_it():
    log = arms({"a": 0, "b": 1}, 100)
    fit = pbppl.select(log, ONE_STEP, baseline="a", draws=8)
    assert fit.explore().episodes_needed(gain=0.1) > 1000
    assert pbppl.select(log, ONE_STEP, baseline="b", draws=8).explore().episodes_needed(gain=0.1) is None
    open_question = pbppl.select(arms({"a": 0, "b": 0.1}, 100), ONE_STEP, baseline="a", draws=8)
    assert open_question.explore(max_cost=0).episodes_needed(gain=0.1) is None


def test_a_log_whose_steps_add_no_counts():
    """At the edge, a tied pair lists a successor twice."""
    moves = {"down": [-1, 0], "up": [0, 1]}
    task = Task.from_offsets(0.9, moves, states=4, tied=True, reward=np.eye(4)[:, 2:], start=0, terminal=[])
    fit = pbppl.select(pbppl.Log.from_arrays([0] * 5, ["down"] * 5, [0] * 5), task, draws=8)
    assert not fit._learned.problem.pooled_visits.any()
    assert fit.explore().policy[0, 1] > 0.5
    assert "nan" not in str(fit.explore())


@pytest.mark.parametrize(("baseline", "needed"), [("a", 0), ("b", None), (None, None)])
def test_the_length_when_there_is_nothing_to_wait_for(baseline, needed):
    trial = pbppl.select(arms({"a": 0, "b": 1}, 100), ONE_STEP, baseline=baseline, draws=8).explore()
    assert trial.episodes_needed() == needed
    assert trial.policy.sum() == pytest.approx(1)


def test_with_no_baseline_the_cost_is_against_the_policy(clinic):
    practice = clinic[0]
    fit = practice.fit(practice.first_log(2), baseline=None)
    np.testing.assert_allclose(fit.explore(max_cost=0).policy, fit.probabilities)
    assert "as there is no baseline" in " ".join(str(fit.explore()).split())


def test_a_safe_fit_tries_the_changes_that_it_left():
    task = Task(horizon=1, reward_range=(-5, 5))
    fit = pbppl.select(arms({"a": 0, "b": 0.3}, 60), task, baseline="a", safe=True, draws=8)
    assert fit.probabilities.tolist() == [[1, 0]]
    assert fit.explore().policy[0, 1] > 0.4
    assert fit.explore().episodes_needed() > 100


@pytest.mark.parametrize("bad", [-1, float("nan"), "1", True])
def test_bad_numbers(clinic, bad):
    with pytest.raises(InputError, match="max_cost must be"):
        clinic[1].explore(max_cost=bad)
    with pytest.raises(InputError, match="power must be"):
        clinic[1].explore().episodes_needed(bad)
    with pytest.raises(InputError, match="gain must be"):
        clinic[1].explore().episodes_needed(gain=bad)


def test_a_loaded_fit_gives_the_same_trial(tmp_path):
    practice = Practice("Offers", 1)
    fit = practice.fit(practice.first_log())
    fit.save(tmp_path / "fit.nc")
    ours = fit.explore(max_cost=0.01)
    for theirs in (pbppl.load(tmp_path / "fit.nc").explore(max_cost=0.01), pickle.loads(pickle.dumps(ours))):
        np.testing.assert_array_equal(theirs.policy, ours.policy)
        assert str(theirs) == str(ours)
    assert b"What to try next" in fit._page()


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/releases/v0_1_0/**/*.nc"))[:4], ids=lambda path: path.stem)
def test_a_fit_of_the_first_release(path):
    saved = pbppl.load(path)
    fit = saved[saved.best] if isinstance(saved, pbppl.Comparison) else saved
    trial = fit.explore()
    np.testing.assert_allclose(trial.policy.sum(axis=1), fit.policy >= 0)
    assert (trial.policy[fit.probabilities > 0] >= 0.15).all()
    assert "Length" in str(trial)


def test_the_loop_through_a_file_ends_in_a_guarantee_by_the_propensities(tmp_path):
    rng = np.random.default_rng(0)
    rates = pd.Series({("new", "call"): 0.2, ("new", "mail"): 0.4, ("old", "call"): 0.3, ("old", "mail"): 0.25})

    def logged(rows, name):
        chance = rates[list(zip(rows["segment"], rows["action"], strict=True))].to_numpy()
        rows.assign(reward=1 * (rng.random(len(rows)) < chance)).to_csv(tmp_path / name, index=False)
        return pbppl.read_log(tmp_path / name, columns={"state": "segment"})

    def customers(n):
        return pd.DataFrame({"segment": rng.choice(["new", "old"], n)})

    task = Task(horizon=1, reward_range=(0, 1))
    log = logged(customers(200).assign(action=rng.choice(["call", "mail"], 200, p=[0.9, 0.1])), "old.csv")
    fit = pbppl.select(log, task, baseline="call", draws=8)
    assert fit.improvement.verdict == "not shown"
    today = customers(6000)
    today = today.join(fit.explore().assign(today, 0))
    later = pbppl.select(log + logged(today, "new.csv"), task, baseline="call", holdout=0.7)
    assert later.guarantee.method == "weighting"
    assert not later.warnings
    assert 0 < later.improvement.lower < 0.1
    bare = logged(today.drop(columns="propensity"), "new.csv")
    without = pbppl.select(log + bare, task, baseline="call", holdout=0.7, draws=8)
    assert without.guarantee.method != "weighting"


def test_the_pooled_advantages_against_a_dense_normal_model():
    rng = np.random.default_rng(0)
    state = np.arange(12) // 3
    precision = rng.choice([1.0, 4, 20], 12) * (np.arange(12) != 4)
    features = rng.normal(size=(12, 2))
    shown = rng.normal(size=12) + state
    seen = precision > 0
    means = []
    covariances = []
    evidence = []
    for variance in _GRID:
        own = features @ features.T + variance * np.eye(12)
        whole = (own + 1e6 * (state[:, None] == state))[np.ix_(seen, seen)] + np.diag(1 / precision[seen])
        gain = own[:, seen] @ np.linalg.inv(whole)
        means.append(gain @ shown[seen])
        covariances.append(np.diag(own - gain @ own[seen]))
        evidence.append(stats.multivariate_normal.logpdf(shown[seen], None, whole))
    weights = np.exp(evidence - np.max(evidence)) * np.sqrt(_GRID)
    mean = np.average(means, axis=0, weights=weights)
    variance = np.average(np.array(covariances) + (means - mean) ** 2, axis=0, weights=weights)
    draws = pooled_draws(state, shown, precision, features, 1.0, 3000, rng)
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.08)
    np.testing.assert_allclose(draws.var(axis=0), variance, rtol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "prior"), [("Placebo clinic", "good"), ("Placebo offers", "none")])
def test_a_placebo_is_seldom_called_better_over_rounds(name, prior):
    """Each look should call it better one time in forty. Five of these 50 would be far beyond that."""
    assert np.sum([looks(name, prior, seed) for seed in range(10)]) < 5


@pytest.mark.slow
def test_the_example_learns_most_of_what_can_be_gained():
    example = load("examples/explore_loop.py")
    rounds = example["run"]()
    river = pbppl.domains.wet_chicken()
    assert rounds["true gain"].iloc[-1] > 0.9 * river.regret(river.logging_policy)
    assert rounds["verdict"].iloc[-1] == "probably better"
    assert len(example["plot"](rounds).axes) == 2
