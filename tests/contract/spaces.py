"""Two small problems with known answers, whose logs can be read as a table of states or as features.

A customer's `need` is positive or negative, and the table sees only which: the `segment` is "keen" or "cool".
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import pbppl

ACTIONS = ["wait", "call"]
GAMMA = 0.7
TASKS = {
    "once": pbppl.Task(horizon=1, actions=ACTIONS, reward_range=(0, 1)),
    "steps": pbppl.Task(GAMMA, actions=ACTIONS, reward_range=(0, 1)),
}
STATES = {"table": {"state": "segment"}, "features": {"features": ["need", "age"]}}
#: One customer of each segment, as rows to act on.
TODAY = pd.DataFrame({"segment": ["cool", "keen"], "need": [-0.6, 0.6], "age": 0.0}, index=["a", "b"])
#: By segment and action. One call pays with the keen, and puts off the cool.
SALE_ONCE = np.array([[0.7, 0.2], [0.3, 0.8]])
#: Over many steps a call always costs, but it makes the cool keen. So the best policy is the reverse of one step's.
SALE_STEPS = np.array([[0.2, 0.1], [0.9, 0.6]])
KEEN_NEXT = np.array([[0.1, 0.9], [0.6, 0.6]])
BEST = {"once": ["wait", "call"], "steps": ["call", "wait"]}

both_spaces = pytest.mark.parametrize("space", list(STATES))
#: Both spaces, for one step and for many. The costliest is left to the slow tests.
every_case = pytest.mark.parametrize(
    ("space", "length"),
    [
        ("table", "once"),
        ("table", "steps"),
        ("features", "once"),
        pytest.param("features", "steps", marks=pytest.mark.slow),
    ],
)


def customers(rng, keen):
    """Rows with a state in both forms."""
    need = np.where(keen, 1, -1) * rng.uniform(0.2, 1, len(keen))
    return pd.DataFrame({"segment": np.where(keen, "keen", "cool"), "need": need, "age": rng.normal(size=len(keen))})


def decided(rng, rows, chance=0.5):
    """With a `called` flag that has this chance, the `action`, and the true chance `p` of that action."""
    called = rng.random(len(rows)) < chance
    return rows.assign(called=called, action=np.where(called, "call", "wait"), p=np.where(called, chance, 1 - chance))


def sold(rng, rows, chance):
    return rows.assign(reward=1.0 * (rng.random(len(rows)) < chance))


def once(n=600, seed=0, sale=SALE_ONCE, chance=0.5):
    """Independent decisions. `sale` is a number, or is by segment and action."""
    rng = np.random.default_rng([1, seed])
    keen = rng.random(n) < 0.5
    rows = decided(rng, customers(rng, keen), chance(keen) if callable(chance) else chance)
    return sold(rng, rows, np.broadcast_to(sale, (2, 2))[1 * keen, 1 * rows.called])


def steps(people=100, length=10, seed=0, sale=SALE_STEPS, keen_next=KEEN_NEXT, chance=0.5):
    """Episodes that are cut short, each starting keen or cool by a coin."""
    rng = np.random.default_rng([2, seed])
    keen = rng.random(people) < 0.5
    visits = []
    for _ in range(length):
        rows = decided(rng, customers(rng, keen), chance(keen) if callable(chance) else chance)
        pair = 1 * keen, 1 * rows.called
        visits.append(sold(rng, rows, np.broadcast_to(sale, (2, 2))[pair]).assign(episode=range(people)))
        keen = rng.random(people) < np.broadcast_to(keen_next, (2, 2))[pair]
    return pd.concat(visits).sort_values("episode", kind="stable", ignore_index=True)


ROWS = {"once": once, "steps": steps}


def read(rows, space, where=None, **roles):
    return pbppl.read_log(rows, columns=STATES[space] | roles, where=where)


def true_value(length, calls):
    """Of the policy that calls the cool and the keen with these chances."""
    policy = np.column_stack([1 - np.asarray(calls), calls])
    if length == "once":
        return (policy * SALE_ONCE).sum(axis=1).mean()
    keen = (policy * KEEN_NEXT).sum(axis=1)
    moves = np.column_stack([1 - keen, keen])
    return np.linalg.solve(np.eye(2) - GAMMA * moves, (policy * SALE_STEPS).sum(axis=1)).mean()


def calls_of(fit):
    """How often it calls the cool and the keen."""
    rows = customers(np.random.default_rng(3), np.arange(2000) % 2 == 1)
    return (fit.act(rows, seed=0) == "call").groupby(rows.segment).mean().to_numpy()


def true_gain(length, calls):
    """Over a fair coin."""
    return true_value(length, calls) - true_value(length, [0.5, 0.5])


def by_need(rows, cool, keen):
    keen_rows = rows["need"].to_numpy()[:, None] > 0
    return np.where(keen_rows, keen, cool)


def policy(space, calls):
    """The policy that calls the cool and the keen with these chances, in a form that the space takes."""
    cool, keen = ([1 - chance, chance] for chance in calls)
    if space == "table":
        return np.array([cool, keen])
    return lambda rows: by_need(rows, cool, keen)


def best_calls(length):
    return [1.0 * (action == "call") for action in BEST[length]]


def prior(space, length, reverse=False):
    """The true mean rewards of one step or Q-values of many, or those of the other action."""
    values = SALE_ONCE
    if length == "steps":
        best = np.zeros(2)
        for _ in range(100):
            values = SALE_STEPS + GAMMA * (best[0] + KEEN_NEXT * (best[1] - best[0]))
            best = values.max(axis=1)
    values = values[:, ::-1] if reverse else values
    if space == "features":
        return pbppl.priors.values(lambda rows: by_need(rows, *values))
    return pbppl.priors.rewards(values, 500) if length == "once" else pbppl.priors.normal(values, 0.05)


@cache
def fitted(space, length):
    """The default fit to a coin's log, whose chances it is not told."""
    return pbppl.select(read(ROWS[length](), space), TASKS[length], draws=40)


def assert_near(estimate, truth):
    """Within one and a half of the interval's reach, about three standard errors, so that no seed need be lucky."""
    low, high = estimate.interval
    assert np.isfinite([low, high]).all()
    margin = (high - low) / 4
    assert low - margin <= truth <= high + margin


def warned(result, words):
    return any(words in warning for warning in result.warnings)


def headline(report):
    """The top of a report's page."""
    return report.read_text(encoding="utf-8").split("<header")[1].split("</header>")[0]
