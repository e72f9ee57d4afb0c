"""Eligibility, costs, losses, weights and targeting, on a table and on features."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spaces import (
    ACTIONS,
    GAMMA,
    KEEN_NEXT,
    SALE_ONCE,
    SALE_STEPS,
    TASKS,
    TODAY,
    assert_near,
    both_spaces,
    calls_of,
    customers,
    decided,
    once,
    policy,
    prior,
    read,
    sold,
    steps,
    true_value,
)

from pbppl import Budget, InputError, Task, certify, compare, load, priors, read_log, select

CONSENT = {"call": "consent"}


def with_consent(n=1500, seed=0, extra=0.15):
    """Half consent, and those buy more whatever is done. That must not pass for an effect of the call."""
    rng = np.random.default_rng([20, seed])
    keen = rng.random(n) < 0.5
    consent = rng.random(n) < 0.5
    rows = decided(rng, customers(rng, keen), 0.5 * consent).assign(consent=consent)
    return sold(rng, rows, SALE_ONCE[1 * keen, 1 * rows.called] + extra * consent)


def today_with(consent):
    return pd.concat([TODAY] * 2, ignore_index=True).assign(consent=consent)


@both_spaces
def test_only_those_who_consent_are_called_and_only_they_count_in_the_gain(space, tmp_path):
    log = read(with_consent(), space, eligible=CONSENT, propensity="p")
    fit = select(log, TASKS["once"], prior(space, "once"), baseline="wait", holdout=0.5, draws=40)
    today = today_with(["yes", "yes", "no", "no"])
    fit.save(tmp_path / "fit.nc")
    for each in (fit, load(tmp_path / "fit.nc", prior=prior(space, "once") if space == "features" else None)):
        assert each.act(today).tolist() == ["wait", "call", "wait", "wait"]
        assert each.predict(today)["call"].isna().tolist() == [False, False, True, True]
        assert each.explore().assign(today[2:]).values.tolist() == [["wait", 1]] * 2
    assert fit.predict(today).loc[1].tolist() == pytest.approx([0.45, 0.95], abs=0.15)
    assert_near(fit.improvement, 0.125)
    assert 0 < fit.improvement.lower < 0.125
    assert_near(certify(log, TASKS["once"], "call", "wait").improvement, 0)
    with pytest.raises(InputError, match="consent"):
        fit.act(TODAY)


def availability(people=150, length=10):
    """A call can be made only where `free`, which is drawn afresh at each step."""
    rng = np.random.default_rng(21)
    keen = rng.random(people) < 0.5
    visits = []
    for _ in range(length):
        free = rng.random(people) < 0.4
        rows = decided(rng, customers(rng, keen), 0.5 * free).assign(free=free, episode=range(people))
        visits.append(sold(rng, rows, SALE_STEPS[1 * keen, 1 * rows.called]))
        keen = rng.random(people) < KEEN_NEXT[1 * keen, 1 * rows.called]
    return pd.concat(visits).sort_values("episode", kind="stable", ignore_index=True)


@pytest.mark.parametrize("space", ["table", pytest.param("features", marks=pytest.mark.slow)])
def test_backups_know_that_a_later_call_may_not_be_possible(space):
    fit = select(read(availability(), space, eligible={"call": "free"}), TASKS["steps"], draws=40)
    today = TODAY.assign(free=True)
    assert fit.act(today).tolist() == ["call", "wait"]
    truth = true_value("steps", [0.4, 0])
    assert_near(fit.value, truth)
    assert abs(fit.evaluate().mean - truth) < abs(fit.evaluate().mean - true_value("steps", [1, 0]))


@pytest.fixture(scope="module", params=["table", "features"])
def three_flags(request):
    rng = np.random.default_rng(22)
    rows = customers(rng, rng.random(400) < 0.5)
    flags = rng.random((400, 3)) < [0.9, 0.6, 0.6]
    flags[~flags.any(axis=1), 0] = True
    rows = rows.assign(
        **dict(zip("ABC", flags.T, strict=True)),
        action=np.array(list("abc"))[(flags * rng.random((400, 3))).argmax(axis=1)],
    )
    rows["reward"] = rng.normal((rows.action == "c") + (rows.action == "b") * rows.need)
    log = read(rows, request.param, eligible=dict(zip("abc", "ABC", strict=True)))
    fit = select(log, Task(horizon=1), budget=Budget(0.6, {"b": 1, "c": 2}), draws=40)
    return fit, fit.explore(), fit.rules(2) if request.param == "features" else fit


@settings(max_examples=15)
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 7)), min_size=1, max_size=6))
def test_no_ineligible_action_is_ever_returned(three_flags, drawn):
    fit, trial, rules = three_flags
    keen, bits = np.array(drawn).T
    flags = bits[:, None] >> np.arange(3) & 1
    rows = customers(np.random.default_rng(0), keen == 1).assign(**dict(zip("ABC", flags.T, strict=True)))
    for chosen in (fit.act(rows), fit.act(rows, budget=2 * len(rows)), rules.act(rows), trial.assign(rows)["action"]):
        assert flags[np.arange(len(rows)), chosen.map("abc".index)].all()


def test_a_row_with_no_eligible_action_is_named(three_flags):
    with pytest.raises(InputError, match="row 1 has no eligible action"):
        three_flags[0].act(TODAY.assign(A=[True, False], B=False, C=False))


@both_spaces
@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        ({"consent": False}, {"eligible": CONSENT}, "row 1 takes the action 'call', but its 'consent'"),
        ({"consent": True}, {"eligible": {"cal": "consent"}}, "unknown action 'cal'.*'call'"),
        ({"consent": "maybe"}, {"eligible": CONSENT}, "found 'maybe'"),
        ({"w": np.append(np.ones(49), -2)}, {"weight": "w"}, "49.*found -2"),
        ({"w": 0}, {"weight": "w"}, "some row must count"),
        ({"harm": 2}, {"loss": "harm"}, "has the loss 2"),
        ({"harm": 1}, {"loss": "harm", "reward": "reward"}, "both `reward` and `loss`"),
    ],
)
def test_bad_roles_are_refused(space, change, roles, message):
    with pytest.raises(InputError, match=message):
        select(read(once(50).assign(**change), space, **roles), TASKS["once"])


@both_spaces
def test_an_action_is_not_taken_where_the_log_never_tried_it_unless_a_trusted_prior_speaks(space):
    """The more need, the more a call pays. But the keen were never called."""
    rng = np.random.default_rng(23)
    rows = decided(rng, customers(rng, rng.random(900) < 0.3), 0.5)
    rows = rows.assign(
        action=rows.action.where(rows.need < 0, "wait"), segment=np.digitize(rows.need, [-0.8, -0.6, -0.4, 0])
    )
    rows["reward"] = rng.normal((rows.action == "call") * (2 + rows.need), 0.3)
    today = TODAY.assign(segment=[1, 4])
    log = read(rows, space)
    answer = select(log, Task(horizon=1, actions=ACTIONS)).act(today, details=True)
    assert answer[["action", "tried"]].values.tolist() == [["call", True], ["wait", True]]
    belief = priors.values(lambda frame: np.outer(2 + frame.need, [0, 1]))
    if space == "table":
        belief = priors.rewards(np.outer([1.1, 1.3, 1.5, 1.7, 2.6], [0, 1]), 50)
    answer = select(log, Task(horizon=1, actions=ACTIONS), belief).act(today, details=True)
    assert answer[["action", "tried"]].values.tolist() == [["call", True], ["call", False]]


@both_spaces
def test_a_cost_is_taken_off_the_policy_the_baseline_and_the_predictions(space):
    log = read(once(1000), space, propensity="p")
    cheap, dear = (Task(horizon=1, actions=ACTIONS, reward_range=(0, 1), cost={"call": cost}) for cost in (0.2, 0.8))
    fit = select(log, cheap, prior(space, "once") if space == "table" else None, holdout=0.5, draws=40)
    assert_near(fit.value, 0.75 - 0.1)
    assert_near(fit.improvement, 0.25)
    assert 0.4 < fit.guarantee.lower < 0.65
    assert fit.predict(TODAY).to_numpy() == pytest.approx(SALE_ONCE - [0, 0.2], abs=0.12)
    assert "reward less cost rises by" in str(fit)
    assert select(log, dear).act(TODAY).tolist() == ["wait", "wait"]


def test_a_cost_over_many_steps_is_the_same_as_a_lower_reward():
    rows = steps()
    with_cost = select(read(rows, "table"), Task(GAMMA, cost={"call": 0.1}, reward_range=(0, 1)), holdout=0.5, draws=40)
    net = read(rows.assign(reward=rows.reward - 0.1 * rows.called), "table")
    lowered = select(net, Task(GAMMA, reward_range=(-0.1, 1)), holdout=0.5, draws=40)
    assert with_cost.value.interval == pytest.approx(lowered.value.interval)
    assert with_cost.guarantee.lower == pytest.approx(lowered.guarantee.lower, abs=0.05)


@both_spaces
def test_less_of_a_loss_is_better(space, tmp_path):
    rows = once(800).rename(columns={"reward": "death"})
    log = read(rows, space, loss="death", propensity="p")
    belief = priors.rewards(SALE_ONCE, 500)
    if space == "features":
        belief = priors.simulator(lambda f, a, rng: (f, SALE_ONCE[1 * (f.need > 0), 1 * (a == "call")], True))
    fit = select(log, TASKS["once"], belief, holdout=0.5, draws=40)
    fit.save(tmp_path / "fit.nc")
    for each in (fit, load(tmp_path / "fit.nc")):
        assert each.act(TODAY).tolist() == ["call", "wait"]
        assert "death falls by" in str(each)
        assert each.task.reward_range == (0, 1)
    assert fit.lam > 0.5
    assert_near(fit.value, -0.25)
    assert -0.5 < fit.guarantee.lower < -0.25
    assert fit.predict(TODAY).to_numpy() == pytest.approx(-SALE_ONCE, abs=0.12)
    assert log.to_frame()["loss"].tolist() == rows.death.tolist()[: len(log)]


@both_spaces
def test_weights_restore_a_log_that_kept_one_non_buyer_in_ten(space):
    sale = SALE_ONCE / 10
    rows = once(12_000, sale=sale)
    rows = rows[(rows.reward == 1) | (np.arange(len(rows)) % 10 == 0)]
    rows = rows.assign(w=np.where(rows.reward == 1, 1, 10), twice=np.where(rows.reward == 1, 2, 20))
    fit, doubled = (
        select(read(rows, space, weight=name, propensity="p"), TASKS["once"], draws=40) for name in ("w", "twice")
    )
    assert_near(fit.value, 0.075)
    assert_near(fit.improvement, 0.025)
    assert fit.improvement.verdict == "probably better"
    assert fit.improvement.robustness is None
    assert fit.predict(TODAY).to_numpy() == pytest.approx(sale, abs=0.025)
    assert "unequal weights" in fit.guarantee.reason
    assert str(doubled) == str(fit)


@both_spaces
def test_weights_set_the_population_that_a_value_is_for(space):
    rows = once(1000)
    log = read(rows.assign(w=np.where(rows.segment == "keen", 9, 1)), space, weight="w")
    assert_near(certify(log, TASKS["once"], "call").value, 0.9 * 0.8 + 0.1 * 0.2)


def test_a_log_with_no_state_is_an_ab_test():
    rows = once(800, sale=[0.3, 0.5])
    fit = select(read_log(rows, columns={"state": None}), Task(horizon=1), baseline="wait", draws=40)
    assert fit.act(pd.DataFrame(index=[7, 8])).to_dict() == {7: "call", 8: "call"}
    means = rows.groupby("action").reward.mean()
    assert fit.improvement.mean == pytest.approx(means["call"] - means["wait"], abs=0.005)


@both_spaces
def test_targeting_is_better_only_where_rows_differ(space):
    fit = select(read(once(), space), TASKS["once"], draws=40)
    assert fit.targeting.verdict == "probably better"
    assert_near(fit.targeting, 0.25)
    alike = select(read(once(sale=[0.3, 0.6]), space), TASKS["once"], draws=40)
    assert (alike.improvement.verdict, alike.targeting.verdict) == ("probably better", "not shown")
    assert "call for everyone" in " ".join(str(alike).split())


@both_spaces
def test_compare_keeps_every_entry_to_the_flags_the_cost_and_the_budget(space):
    log = read(with_consent(500), space, eligible=CONSENT)
    task = Task(horizon=1, actions=ACTIONS, cost={"call": 0.1})
    options = {"budget": Budget(0.1, {"call": 1}), "logger": policy(space, [0.5, 0.5]), "draws": 40}
    comparison = compare(log, task, {"right": prior(space, "once")}, **options)
    rows = with_consent(4000, seed=1)
    for name in comparison:
        called = comparison[name].act(rows, seed=0) == "call"
        assert not called[~rows.consent].any()
        assert called.mean() == pytest.approx(0.1, abs=0.03)


def test_rules_never_mention_what_is_only_adjusted_for():
    rows = with_consent().assign(sex=lambda rows: np.where(rows.need > 0, "f", "m"))
    fit = select(read(rows, "features", adjust="sex", eligible=CONSENT), TASKS["once"])
    assert "sex" not in str(fit.rules()).split("Verdict")[0]
    assert calls_of(
        type("Consenting", (), {"act": lambda _, rows, seed: fit.act(rows.assign(consent=True))})()
    ).round().tolist() == [0, 1]
