"""One row for each customer and month, and acting on today's rows."""

import numpy as np
import pandas as pd
import pytest

import pbppl
from pbppl import InputError, Log, Task, priors, read_log, select
from support import load

SHOP = load("examples/customers/make_spreadsheet.py")
COLUMNS = {"episode": "Customer", "time": "Month", "state": ["Plan", "Usage"], "action": "Offer", "reward": "Margin"}
WHOLE = SHOP["simulate"](60, 15)
ROWS = WHOLE.sample(frac=0.95, random_state=0)


def steps(log):
    frame = log.to_frame().drop(columns=["episode", "time"], errors="ignore")
    return sorted(frame.itertuples(index=False, name=None), key=str)


def by_hand(rows, last):
    months = {(row.Customer, 12 * row.Month.year + row.Month.month): row for row in rows.itertuples()}
    found, latest = [], max(month for _, month in months)
    for (customer, month), row in months.items():
        gone = not any((customer, later) in months for later in range(month + 1, latest + 1))
        if then := months.get((customer, month + 1)):
            found.append(((row.Plan, row.Usage), row.Offer, (then.Plan, then.Usage), row.Margin, False))
        elif gone and (last == "terminated" or (last == "churn" and month < latest)):
            found.append(((row.Plan, row.Usage), row.Offer, None, row.Margin, True))
    return sorted(found, key=str)


@pytest.mark.parametrize("last", ["truncated", "terminated", "churn"])
def test_rows_are_paired_as_by_hand_in_one_file_or_month_by_month(last):
    log = read_log(ROWS, columns=COLUMNS, last=last)
    assert steps(log) == by_hand(ROWS, last)
    assert len(log) + log.skipped["with no next state"] == len(ROWS)
    warnings = read_log(WHOLE, columns=COLUMNS, last=last).warnings
    assert ["last='churn'" in warning for warning in warnings] == [True] * (last != "churn")
    assert read_log(ROWS.sort_values("Margin"), columns=COLUMNS, last=last).digest() == log.digest()

    cuts = np.searchsorted(np.sort(ROWS.Month.unique())[-2:], ROWS.Month, side="right")
    old, previous, newest = (read_log(rows, columns=COLUMNS, last=last) for _, rows in ROWS.groupby(cuts))
    assert (old + previous + newest).digest() == (newest + (old + previous)).digest() == log.digest()
    assert len(old + old) == 2 * len(old)
    assert "counts twice" in (old + old).warnings[-1]


def test_churn_is_not_suggested_where_nobody_leaves_unexplained():
    final = WHOLE.Month == WHOLE.groupby("Customer").Month.transform("max")
    stayers = WHOLE[WHOLE.groupby("Customer").Month.transform("max") == WHOLE.Month.max()]
    for rows in (stayers, WHOLE.assign(terminated=final), WHOLE.assign(truncated=final)):
        assert read_log(rows, columns=COLUMNS).warnings == []


def test_one_month_alone_is_no_log_to_fit():
    month = read_log(ROWS[ROWS.Month.dt.month == 7], columns=COLUMNS)
    with pytest.raises(InputError, match=r"empty.*with \+"):
        select(month, Task(0.9))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d/%m/%y",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y",
        "%B %d, %Y",
        "%b-%y",
        "%m.%Y",
        "%Y%m",
        "%Y%m%d",
    ],
)
def test_spellings_of_dates(tmp_path, form):
    WHOLE.to_csv(tmp_path / "log.csv", date_format=form)
    log = read_log(tmp_path / "log.csv", columns=COLUMNS, last="churn")
    assert log.digest() == read_log(WHOLE, columns=COLUMNS, last="churn").digest()
    assert ["ambiguous" in warning for warning in log.warnings] == [True] * form.startswith(("%d/", "%m/"))


def one_customer(time, **columns):
    return pd.DataFrame({"time": time, "state": range(len(time)), "action": "x"} | columns)


@pytest.mark.parametrize(
    ("time", "order"),
    [
        (["13/01/2024", "12/01/2024", "11/01/2024"], [2, 1]),
        (["2024Q1", "Q4 2023", "2024-Q2"], [1, 0]),
        (["2025-W01", "2024-W52", "2025-W02"], [1, 0]),
        (["2024-03-31T03:00+02:00", "2024-03-31T01:00+01:00", "2024-03-31T04:00+02:00"], [1, 0]),
        (pd.period_range("2024-12", periods=3, freq="M"), [0, 1]),
        (pd.date_range("2024-03-30", periods=3, tz="Europe/Rome"), [0, 1]),
        ([10, 9, 8], [2, 1]),
    ],
)
def test_times(time, order):
    assert read_log(one_customer(time)).to_frame().state.tolist() == order


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (one_customer(["01/02/2024", "02/01/2024"]), "row 0, column 'time': found '01/02/2024'.*ambiguous"),
        (one_customer(["13/01/2024", "14/01/2024", "01/15/2024"]), "row 2, column 'time'"),
        (one_customer(["2024-01-01", "now", "2024-01-03"]), "row 1, column 'time'"),
        (one_customer([1, 2, 1]), "row 2 repeats the episode and time of row 0"),
    ],
)
def test_bad_panels(frame, message):
    with pytest.raises(InputError, match=message):
        read_log(frame)


@pytest.mark.parametrize(
    ("time", "date_format"),
    [
        (["02/01/2024", "01/01/2024", "03/01/2024"], "%d/%m/%Y"),
        ([2501, 2412, 2502], "%y%m"),
        (["2025M01", "2024M12", "2025M02"], "%YM%m"),
        (["Jan-75", "Dec-74", "Feb-75"], None),
        (["Sat 13/01/2024", "Fri 12/01/2024", "Sun 14/01/2024"], None),
    ],
)
def test_a_date_format_settles_what_the_dates_cannot(time, date_format):
    log = read_log(one_customer(time), date_format=date_format)
    assert (log.to_frame().state.tolist(), log.warnings) == ([1, 0], [])


def test_dates_that_are_not_read_name_the_option():
    for time in (["2025M01", "2025M02"], ["Jan 24", "Jan 25"], ["01/02/2024", "02/01/2024"]):
        with pytest.raises(InputError, match="row 0.*--date-format"):
            read_log(one_customer(time))
    with pytest.raises(InputError, match="row 0.*in the format '%d/%m/%Y'"):
        read_log(one_customer(["01/31/2024"]), date_format="%d/%m/%Y")
    with pytest.raises(InputError, match="date_format='%Q' can't be used"):
        read_log(one_customer(["01/31/2024"]), date_format="%Q")
    assert "no effect" in read_log(one_customer([1, 2]), columns={"time": None}, date_format="%Y").warnings[0]


def test_rows_at_uneven_times_are_steps_running_unless_a_filter_removed_some():
    rows = one_customer([0, 1, 5, 12, 20, 33], shop=[1, 1, 1, 1, 2, 1])
    assert (len(read_log(rows)), len(read_log(rows, where={"shop": 1}))) == (5, 3)
    assert "times are uneven" in read_log(rows).warnings[0]


def test_a_row_with_no_action_says_where_the_last_step_led():
    frame = one_customer([1, 2], action=["x", None], reward=[5, None])
    assert steps(read_log(frame, last="terminated")) == [(0, "x", 1, 5, True)]
    assert steps(read_log(frame.assign(truncated=[1, 0]))) == [(0, "x", 1, 5, False)]


def test_leaving_a_filter_is_not_leaving_for_good():
    frame = one_customer([1, 2, 3], region=["n", "n", "s"])
    assert steps(read_log(frame, where={"region": "n"}, last="terminated")) == [(0, "x", 1, False)]


def test_acting_on_today_s_rows(tmp_path):
    fit = select(read_log(ROWS, columns=COLUMNS, last="churn"), Task(0.9), draws=40)
    policy = dict(fit.policy_table()[["state", "action"]].itertuples(index=False))
    today = pd.DataFrame(
        {"usage": ["low", "high", "low", None], "Plan": ["Café", "Basic", "Gold", "Basic"]}, list("wxyz")
    )
    expected = {"w": policy["Café", "low"], "x": policy["Basic", "high"], "y": None, "z": None}
    fit.save(tmp_path / "fit.nc")
    assert fit.act(today).to_dict() == pbppl.load(tmp_path / "fit.nc").act(today).to_dict() == expected
    today.to_excel(tmp_path / "today.xlsx")
    assert fit.act(tmp_path / "today.xlsx").tolist() == list(expected.values())
    assert fit.act(today[:0]).empty
    with pytest.raises(InputError, match="no column 'Usage'"):
        fit.act(today[["Plan"]])


def test_states_never_seen_are_marked():
    log = Log.from_arrays([0, 0], [10, 40], [0, 3], terminated=[0, 1])
    task = Task(0.9, states=4, actions=[10, 40], reward=[[1, 0]] * 4)
    T = np.zeros((4, 2, 4))
    T[..., 0] = 1
    today = pd.DataFrame({"bin": ["0.0", 1, 3, 9]})
    assert select(log, task).act(today, details=True).drop(columns="tried").to_numpy().tolist() == [
        [10, True, "data"],
        [None, False, "none"],
        [None, True, "terminal"],
        [None, False, "unknown state"],
    ]
    assert select(log, task, priors.dirichlet(T, 5)).act(today, details=True).iloc[1, :3].tolist() == [
        10,
        False,
        "prior",
    ]
