"""What users' functions return is matched by index and by name, whichever library made it."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pbppl import InputError, Log, Task, certify, read_log
from pbppl.core.errors import PolicyError
from pbppl.core.labels import Labels
from pbppl.data.answers import answers

ROWS = pd.DataFrame({"x": [0.9, 0.1, 0.6, 0.3], "shop": ["q", "p", "q", "r"]})
ACTIONS = Labels(["mail", "none"])
TABLE = pd.DataFrame({"none": 1 - ROWS.x, "mail": ROWS.x})
CHOICES = pd.Series(["mail", "none", "mail", "none"])
BY_SHOP = pd.Series({"r": "none", "q": "mail", "p": "none"})


def read(result, actions=ACTIONS, **options):
    return answers(result, ROWS, actions, "It", PolicyError, **options)


@pytest.mark.parametrize(
    "result",
    [
        TABLE.sort_values("mail"),
        TABLE.rename(columns=str.upper),
        pd.concat({"q": TABLE[::2], "other": TABLE[1::2]}),
        dict(TABLE.sort_values("mail")),
        pl.from_pandas(TABLE),
        pl.from_pandas(TABLE).lazy(),
        pa.table(TABLE),
        pl.DataFrame(TABLE[["mail", "none"]].to_numpy()),
        pd.DataFrame(TABLE[["mail", "none"]].to_numpy()),
        TABLE[["mail", "none"]].to_numpy().tolist(),
    ],
)
def test_a_column_for_each_action(result):
    np.testing.assert_allclose(read(result), np.column_stack([ROWS.x, 1 - ROWS.x]))


@pytest.mark.parametrize(
    "result",
    [
        CHOICES[::-1],
        CHOICES[::-1].to_frame("best"),
        CHOICES.astype("category"),
        BY_SHOP.loc[ROWS.shop],
        BY_SHOP.rename_axis("shop"),
        pl.Series(CHOICES),
        tuple(CHOICES),
    ],
)
def test_a_label_for_each_row(result):
    assert list(read(result)) == list(CHOICES)


def test_an_action_without_a_column_has_no_chance_and_no_value():
    always = pd.get_dummies(pd.Series(["none"] * 4))
    assert read(always, absent=0).tolist() == [[0, 1]] * 4
    with pytest.raises(InputError, match="Give one for each of 'mail', 'none'"):
        read(always)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (TABLE.add_prefix("p_"), "column for an unknown action 'p_none'"),
        (CHOICES.set_axis([7, 5, 6, 4]), "index is not that of the rows"),
        (CHOICES[1:], "did not answer for as many"),
        (np.ones((2, 4)), "did not answer for as many"),
    ],
)
def test_what_can_only_be_matched_by_guessing_is_refused(result, cause):
    with pytest.raises(InputError, match=cause):
        read(result)


@pytest.mark.parametrize("role", ["state", "features"])
@pytest.mark.parametrize("logged", [[0, 1], [False, True], ["FALSE", "TRUE"]])
def test_a_policy_is_worth_the_same_in_every_form(role, logged):
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 3, 200)
    acted = rng.integers(2, size=200)
    rows = pd.DataFrame({"x": x, "action": np.array(logged)[acted], "reward": x * acted + rng.normal(0, 0.1, 200)})
    log = read_log(rows, columns={role: ["x"]})
    policies = [
        lambda frame: (frame.x > 0).sort_values(),
        lambda frame: jnp.where(frame.x.to_numpy() > 0, 1, 0),
        lambda frame: pl.DataFrame({"1": (frame.x > 0).to_numpy(), "0": (frame.x <= 0).to_numpy()}),
    ]
    if role == "state":
        policies.append({state: state > 0 for state in range(-2, 3)})
        policies.append(pd.DataFrame({1: [1, 1, 0, 0, 0], 0: [0, 0, 1, 1, 1]}, index=[2, 1, 0, -1, -2]))
    values = [certify(log, Task(horizon=1), policy).value.mean for policy in policies]
    assert values == pytest.approx([np.maximum(x, 0).mean()] * len(policies), abs=0.05)


def test_arrays_are_matched_by_index_and_next_states_may_be_later_rows():
    rows = pd.DataFrame({"s": [3, 1, 2, 0], "t": list("abcd"), "r": [9.0, 7, 8, 6]}, index=[10, 11, 12, 13])
    log = Log.from_arrays(rows.s[:-1], rows.t[:-1][::-1], rows.s[1:], reward=rows.r[:-1].sort_values())
    assert log.to_frame()[["state", "action", "next_state", "reward"]].to_numpy().tolist() == [
        [3, "a", 1, 9],
        [1, "b", 2, 7],
        [2, "c", 0, 8],
    ]
    swapped = Log.from_arrays(rows[["s", "t"]], rows.r, rows[["t", "s"]])
    assert list(swapped.state) == list(swapped.next_state)
    with pytest.raises(InputError, match="index of action is not that of state"):
        Log.from_arrays(rows.s[:2], rows.t[2:], rows.s[:2])


def test_a_tasks_data_frames_are_matched_by_label():
    reward = pd.DataFrame({"fix": [-3, -1], "run": [2, 5]}, index=["worn", "new"])
    assert Task(0.9, states=["new", "worn"], actions=["run", "fix"], reward=reward).reward.tolist() == [
        [5, -1],
        [2, -3],
    ]
    task = Task(0.9, reward=reward, allowed=(reward > -2).iloc[::-1, ::-1])
    assert (task.states, task.actions) == (("worn", "new"), ("fix", "run"))
    assert task.allowed.tolist() == [[False, True], [True, True]]
    with pytest.raises(InputError, match="reward names an unknown action 'fix'"):
        Task(0.9, actions=["run", "mend"], reward=reward)
