"""Clusters, adjustment, times, propensities and missing outcomes, as logs are read and derived."""

import numpy as np
import pandas as pd
import pytest

from pbppl import InputError, Log, Task, read_log, select

ROLES = {"cluster": "shop", "adjust": ["age", "town"]}
STATES = [{"state": "level"}, {"features": ["level", "x"]}]


def visits(seed=0, people=30, length=4, missing=0.25):
    """People who come on four days running, with their next values. `age` tells every row from the others."""
    rng = np.random.default_rng(seed)
    n = people * length
    person = np.arange(people).repeat(length)
    step = np.tile(np.arange(length), people)
    rows = pd.DataFrame({"episode": person, "step": step, "time": person % 3 + step, "shop": person % 7 + 10 * seed})
    rows = rows.assign(level=rng.integers(9, size=n), x=rng.normal(size=n), action=rng.choice(["a", "b"], n))
    rows = rows.assign(age=np.arange(n) + 1000.0 * seed, town=rng.choice(["p", "q", None], n))
    rows["reward"] = np.where(rng.random(n) < missing, np.nan, rng.normal(size=n))
    rows["propensity"] = np.where(rng.random(n) < 0.2, np.nan, rng.uniform(0.1, 0.9, n))
    rows["terminated"] = step == length - 1
    return rows.assign(next_level=np.roll(rows.level, -1), next_x=np.roll(rows.x, -1))


def read(rows, state, paired=False):
    following = {"next_state": None} if paired else {"next_state": "next_level"} if "state" in state else {}
    return read_log(rows, columns=ROLES | state | following)


def source_rows(records, rows):
    """The source's row of each record, after checking that they agree in every role."""
    own = rows.set_index("age").loc[records.adjust.age]
    states = records.states.take(records.state) if records.features is None else records.features.level[records.state]
    assert list(states) == list(own.level)
    assert records.actions.take(records.action) == list(own.action)
    assert records.clusters.take(records.cluster) == list(own.shop)
    assert list(records.adjust.town.astype(object).fillna("")) == list(own.town.fillna(""))
    for role in ("reward", "time", "propensity"):
        np.testing.assert_array_equal(getattr(records, role), own[role])
    return own


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("derive", [lambda log: log, Log.decisions, Log.pruned, lambda log: log.until(4)])
def test_every_row_is_a_record_or_unseen_with_all_of_its_roles(state, paired, derive):
    rows = visits()
    log = derive(read(rows, state, paired))
    seen = source_rows(log, rows)
    unseen = source_rows(log.unseen, rows)
    assert (len(seen), len(unseen)) == (rows.reward.count(), rows.reward.isna().sum())
    assert (list(log.step), list(log.unseen.step)) == (list(seen.step), list(unseen.step))
    pairs = {*zip(log.episode, seen.episode, strict=True), *zip(log.unseen.episode, unseen.episode, strict=True)}
    assert len(pairs) == len(dict(pairs)) == 30
    assert log.n_episodes == log.episode.max() + 1
    assert (np.diff(np.insert(log.time, log.unseen_at, log.unseen.time)) >= 0).all()
    assert (log.selection_bias, log.cluster_column) == (None, "shop")
    assert log.unseen.place(0) == f"the data frame, row {unseen.index[0]:.0f}"


@pytest.mark.parametrize("state", STATES)
def test_taking_records_takes_the_unseen_steps_that_stood_before_them(state):
    rows = visits()
    rows.loc[rows.time == rows.time.max(), "reward"] = np.nan
    log = read(rows, state)
    wanted = np.append(np.random.default_rng(1).permutation(len(log) - 1)[:40], len(log) - 1)
    taken = log.take(wanted)
    before = np.minimum(log.unseen_at, len(log) - 1)
    expected = [age for record in wanted for age in log.unseen.adjust.age[before == record]]
    assert list(source_rows(taken.unseen, rows).index) == expected
    assert list(source_rows(taken, rows).index) == list(log.adjust.age[wanted])
    assert taken.unseen_at.max() == len(taken)
    people = log.take(np.flatnonzero(log.episode % 2))
    assert list(people.step) == list(source_rows(people, rows).step)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("missing", [0, 0.25])
def test_joined_logs_match_clusters_by_label_and_keep_their_unseen_steps(state, missing):
    first = visits(missing=missing)
    second = visits(seed=1).assign(shop=lambda rows: 15 - rows.shop)
    log = read(first, state) + read(second, state)
    rows = pd.concat([first, second])
    assert len(source_rows(log, rows)) + len(source_rows(log.unseen, rows)) == len(rows)
    assert len(log.clusters) == rows.shop.nunique()
    with pytest.raises(InputError, match="One log has a `cluster`"):
        log + read_log(second, columns=state)


def test_a_log_reads_back_from_its_frame():
    rows = visits()
    log = read(rows, STATES[1])
    again = read_log(log.to_frame(), columns=ROLES | STATES[1] | {"cluster": "cluster"})
    assert sorted([*source_rows(again, rows).index, *source_rows(again.unseen, rows).index]) == list(rows.age)


def test_single_decisions_with_no_reward_are_numbered_after_the_rest():
    rows = visits().drop(columns=["episode", "time", "terminated"]).sort_values("reward")
    log = read_log(rows, columns={"state": "level", "cluster": ["shop", "step"]}).decisions()
    assert [*log.episode, *log.unseen.episode] == list(range(len(rows)))
    assert log.clusters.take(log.cluster) == list(zip(rows.shop, rows.step, strict=True))[: len(log)]


def test_a_record_that_stops_early_leaves_its_last_step_unseen_if_that_has_no_reward():
    rows = visits(missing=0).drop(columns="terminated").assign(time=lambda rows: rows.step).drop(index=[2, 3, 6, 7])
    rows.loc[[1, 119], "reward"] = np.nan
    log = read(rows, STATES[0], paired=True)
    assert (list(log.unseen.adjust.age), list(log.unseen.step), list(log.unseen.next_state)) == ([1], [1], [-1])


def test_arrays_take_clusters_and_times():
    log = Log.from_arrays(
        [1, 2, 3],
        [0, 0, 1],
        [1, 2, 3],
        reward=np.ma.masked_equal([1, -9, 3], -9),
        terminated=[1, 1, 1],
        cluster=list("xyx"),
        time=[5, 2, 2],
    )
    assert (list(log.time), list(log.reward), log.clusters.take(log.cluster)) == ([2, 5], [3, 1], ["x", "x"])
    assert list(log.unseen_at) == [0]


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("shop", "cause"), [(3, "its episode began in the cluster 1"), (np.nan, "missing")])
def test_each_episode_needs_one_cluster(paired, shop, cause):
    rows = visits().astype({"shop": float})
    rows.loc[6, "shop"] = shop
    with pytest.raises(InputError, match=f"row 6, column 'shop'.*{cause}"):
        read(rows, STATES[0], paired)


@pytest.mark.parametrize("role", ["features", "state", "adjust"])
@pytest.mark.parametrize("later", ["action", "propensity", "reward"])
@pytest.mark.parametrize("copied", [False, True])
def test_what_came_after_the_decision_is_refused_among_what_came_before(role, later, copied):
    rows = visits().round(1).assign(twin=lambda rows: rows[later])
    columns = {"features" if role == "adjust" else role: ["level"], later: later, "next_state": None}
    columns[role] = [*columns.get(role, []), "twin" if copied else later]
    if later == "reward" and role != "adjust":
        rows = rows.drop(columns="episode").dropna(subset="reward")
    with pytest.raises(InputError, match=f"is (a copy of )?the {later}.*can't be in `{role}`"):
        read_log(rows, columns=columns)


def test_a_feature_of_episodes_may_be_the_reward_unless_there_is_one_step():
    log = read_log(visits(missing=0).assign(x=lambda rows: rows.reward), columns=STATES[1] | {"next_state": None})
    with pytest.raises(InputError, match="'x' equals the reward"):
        select(log, Task(horizon=1))


def test_a_constant_and_a_match_by_chance_are_no_copies():
    rows = visits(missing=0).assign(propensity=0.5, x=0.5)
    assert len(read_log(rows, columns=STATES[1])) == len(rows)
    assert len(read_log(rows[:8].assign(reward=rows.level), columns=STATES[1])) == 8


def test_a_column_called_propensity_that_is_none_says_how_to_leave_it_out():
    rows = visits().assign(propensity=40)
    with pytest.raises(InputError, match='"propensity": None'):
        read_log(rows, columns=STATES[0])
    assert read_log(rows, columns=STATES[0] | {"propensity": None}).propensity is None
    assert read_log(rows, columns=STATES[0] | {"adjust": "propensity"}).propensity is None


def test_a_category_to_adjust_for_may_have_thousands_of_levels():
    rows = visits(people=1000).assign(town=lambda rows: "t" + (rows.index // 2).astype(str))
    assert len(read(rows, STATES[0]).adjust.town.cat.categories) == 2000
