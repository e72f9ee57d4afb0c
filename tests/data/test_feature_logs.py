"""Logs whose state is a row of numbers and categories."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pbppl import InputError, read_log
from pbppl.data import read_features
from pbppl.study.order import Ordering

NAMES = ["dose", "site", "smoker"]
HOW = {"columns": {"features": NAMES}}
VISITS = pd.DataFrame(
    {
        "episode": ["a", "b", "a", "b", "a"],
        "time": [2020, 2020, 2021, 2021, 2022],
        "dose": [1.5, np.nan, 2000.25, -4, 5],
        "site": ["north", "south", None, "south", "west"],
        "smoker": [True, False, True, False, False],
        "action": ["x", "y", "y", "x", "x"],
        "reward": [1, 2, 3, 4, 5],
    }
)


def rows(features, indices=None):
    taken = features if indices is None else features.reindex(indices)
    return taken.astype(object).where(taken.notna(), None).to_numpy().tolist()


def feature(cells, tmp_path=None, separator=","):
    """A log of one feature, from a data frame or else from a text file."""
    source = pd.DataFrame({"x": cells, "action": 0})
    if tmp_path:
        source.to_csv(tmp_path / "x.csv", sep=separator, index=False)
    return read_log(tmp_path / "x.csv" if tmp_path else source, columns={"features": "x"})


def saved(frame, form, folder):
    path = folder / f"log.{form}"
    match form:
        case "csv":
            frame.to_csv(path, na_rep="")
        case "semicolons":
            frame.to_csv(path, sep=";", decimal=",")
        case "jsonl":
            frame.to_json(path, orient="records", lines=True)
        case "xlsx":
            frame.to_excel(path)
        case "parquet":
            frame.to_parquet(path)
        case "folder":
            path.mkdir()
            frame[:2].to_parquet(path / "1.parquet")
            frame[2:].to_parquet(path / "2.parquet")
        case "dask":
            return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
        case "arrow":
            return pa.table(frame)
        case "polars":
            return pytest.importorskip("polars").from_pandas(frame)
        case "nullable":
            return frame.convert_dtypes()
        case "arrow types":
            return frame.convert_dtypes(dtype_backend="pyarrow")
    return path


def test_the_next_row_gives_the_next_features():
    log = read_log(VISITS, **HOW)
    assert rows(log.features, log.state) == [[1.5, "north", True], [None, "south", False], [2000.25, None, True]]
    assert rows(log.features, log.next_state) == [[2000.25, None, True], [-4, "south", False], [5, "west", False]]
    assert log.features.dtypes.astype(str).tolist() == ["float64", "category", "category"]
    assert (log.states, log.state_columns, log.episode.tolist()) == (tuple(range(5)), tuple(NAMES), [0, 1, 0])
    assert (
        repr(log)
        == "<Log: 3 transitions in 2 episodes, 3 features, 2 actions, with rewards, 2 rows with no next state>"
    )
    assert read_log(VISITS, columns={"state": "smoker"}).features is None
    assert read_log(VISITS.rename(columns=str.upper), **HOW).digest() == log.digest()


@pytest.mark.parametrize(
    "form",
    ["csv", "semicolons", "jsonl", "xlsx", "parquet", "folder", "dask", "arrow", "polars", "nullable", "arrow types"],
)
def test_every_source_gives_the_same_log(form, tmp_path):
    log = read_log(VISITS, last="churn", **HOW)
    for name, frame in (("panel", VISITS), ("steps", log.to_frame())):
        (tmp_path / name).mkdir()
        source = saved(frame, form, tmp_path / name)
        again = read_log(source, last="churn" if name == "panel" else "truncated", **HOW)
        assert (again.digest(), again.warnings, again.reduced) == (log.digest(), [], False)
        assert rows(read_features(source, log.features)) == rows(frame[NAMES])
    assert read_log(VISITS.assign(dose=VISITS.dose + 1), last="churn", **HOW).digest() != log.digest()


def test_a_run_goes_on_where_the_features_link_up():
    frame = pd.DataFrame(
        {
            "x": [1, np.nan, 7, 8, 9],
            "next_x": [np.nan, 3, 8, 9, np.nan],
            "c": list("aaaab"),
            "Next C": [*"aaaa", None],
            "action": 0,
            "terminated": [0, 0, 0, 0, 1],
        }
    )
    log = read_log(frame, columns={"features": ["x", "c"]})
    assert log.episode.tolist() == [0, 0, 1, 1, 2]
    assert (log.next_state.tolist(), len(log.features)) == ([1, 5, 3, 6, -1], 7)
    fixed = read_log(frame[:4], columns={"features": ["x", "c"], "next_state": ["next_x", "c"]})
    assert rows(fixed.features, fixed.next_state) == [[None, "a"], [3, "a"], [8, "a"], [9, "a"]]
    with pytest.raises(InputError, match="no column 'next_c' to go with 'next_x'"):
        read_log(frame.drop(columns="Next C"), columns={"features": ["x", "c"]})
    with pytest.raises(InputError, match="row 4, column 'next_x'.*not terminated needs some next value"):
        read_log(frame.assign(terminated=0), columns={"features": ["x", "c"]})


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1", "NA", "#N/A", "", "2e3"], ",", [1, None, None, None, 2000]),
        (["1.234,5", "(2)", "3 €"], ";", [1234.5, -2, 3]),
        (["12%", "", "50.5%"], ",", [0.12, None, 0.505]),
        (["", ""], ",", [None, None]),
        (["TRUE", "false", "", "NA"], ",", [True, False, None, None]),
        (["NA", "EU", "7"], ",", ["NA", "EU", "7"]),
    ],
)
def test_cells_as_people_export_them(cells, separator, expected, tmp_path):
    features = feature(cells, tmp_path, separator).features
    assert rows(features) == [[value] for value in expected]
    assert (features.x.dtype == "category") == isinstance(expected[0], str | bool)


def test_types_say_what_is_a_category():
    sites = pd.DataFrame({"x": pd.Categorical([30, 4, 30]), "action": 0})
    for source in (sites, pa.table(sites)):
        log = read_log(source, columns={"features": "x"})
        assert (log.features.x.cat.categories.tolist(), log.warnings) == ([4, 30], [])
    assert feature(["1", "2"]).features.x.cat.categories.tolist() == ["1", "2"]
    assert feature(["1.5", "2"]).features.x.tolist() == [1.5, 2]


DAYS = pd.date_range("2023-01-05", periods=30, freq="31D")
FORMS = ["%d %b %Y", "%d-%b-%y", "%Y-%m", "%m/%Y", "%B %d, %Y", "%a %d.%m.%Y", "%b-%y", "%d/%m/%y %H:%M", "%d%b%Y"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        *((list(DAYS.strftime(form)), "a date") for form in FORMS),
        (["unknown", *DAYS.strftime("%Y-%m-%d")], "a date"),
        ([f"{hour}:30" for hour in range(24)], "a time of day"),
        (["61 kg", "70 kg", "150 lb", "n/a"], "an amount"),
        (["5mg", "10mg", "20mg"], "an amount"),
        (["USD 5", "USD 7.50", "USD 1,200"], "an amount"),
        (["$5", "€7", "£9"], "an amount"),
        (["1.2k", "3k", "45k"], "an amount"),
        (["36.5°C", "37°C", "39.1°C"], "an amount"),
        ([str(age) for age in range(20, 60)], "a number stored as text"),
    ],
)
def test_dates_and_amounts_are_categories_only_if_they_are_declared_so(cells, cause):
    with pytest.raises(InputError, match=f"row [01], column 'x'.*{cause}.*`categories`"):
        feature(cells)
    log = read_log(pd.DataFrame({"x": cells, "action": 0}), columns={"features": "x", "categories": "x"}).decisions()
    assert log.features.x.tolist() == cells


@pytest.mark.parametrize(
    "cells", [["1st", "2nd", "3rd"], ["3G", "4G", "5G"], ["<18", "18-40", ">40"], ["March", "May"], ["Market 12", "a"]]
)
def test_categories_that_only_hold_numbers_or_months(cells):
    assert feature(cells).features.x.tolist() == cells


def test_codes_that_are_declared_categories_and_percentages_beside_zero(tmp_path):
    (tmp_path / "log.csv").write_text("site,off,action,next_site,next_off\n3,0,a,10,5%\n10,12.5%,b,3.0,0\n")
    log = read_log(tmp_path / "log.csv", columns={"features": ["site", "off"], "categories": "site"})
    assert log.features.site.cat.categories.tolist() == [3, 10]
    assert log.features.off[log.state].tolist() == [0, 0.125]


@pytest.mark.parametrize("logged", [[0, 1], [False, True], ["no", "yes"], ["N", "Y"]])
@pytest.mark.parametrize("today", [[1, 0], [True, False], ["Yes ", "NO"], ["TRUE", "FALSE"]])
def test_todays_flags_are_the_logs_in_any_words(logged, today):
    like = feature(logged).features
    assert read_features(pd.DataFrame({"x": today}), like).x.tolist() == logged[::-1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1.5, 2.5, "high", 3], "(row 2|line 4), column 'x': found 'high'.*finite number"),
        (["1", "1", "1", "a", "b"], "found 'a'"),
        ([1, np.inf, 2], "found '?inf"),
        (pd.date_range("2024-01-01", periods=3), "a date or a duration is no feature"),
        ([[i, 0.5] for i in range(30)], "a list is no feature"),
        ([f"c{i}" for i in range(251)], "251 categories.*If it is an id.*PBPPL_MAX_CATEGORIES"),
    ],
)
def test_what_is_no_feature_is_refused(cells, message, tmp_path):
    for folder in (None, tmp_path):
        with pytest.raises(InputError, match=message):
            feature(cells, folder)


def test_bad_requests_and_sizes_are_refused(monkeypatch):
    with pytest.raises(InputError, match="both `state` and `features`"):
        read_log(VISITS, columns={"features": NAMES, "state": "site"})
    with pytest.raises(InputError, match="'dose' twice"):
        read_log(VISITS, columns={"features": ["dose", "Dose"]})
    with pytest.raises(InputError, match="looks continuous.*`features`"):
        read_log(pd.DataFrame({"state": np.linspace(0, 1, 300), "action": 0}))
    for variable, message in (("PBPPL_MAX_FEATURE_CELLS", "make 515 cells"), ("PBPPL_MAX_FEATURES", "3 columns")):
        monkeypatch.setenv(variable, "2")
        with pytest.raises(InputError, match=message):
            read_log(VISITS, **HOW)


def test_joined_logs_link_up_and_unite_their_categories():
    whole = read_log(VISITS, **HOW)
    assert (read_log(VISITS[:2], **HOW) + read_log(VISITS[2:], **HOW)).digest() == whole.digest()
    steps = whole.to_frame()
    joined = read_log(steps[2:].assign(next_site=None), **HOW) + read_log(steps[:2], **HOW)
    assert rows(joined.features, joined.state) == rows(steps[NAMES], [2, 0, 1])
    for other, message in (
        (read_log(VISITS, columns={"state": "smoker"}), "a `state` of labels"),
        (read_log(VISITS, columns={"features": "dose"}), "Name the same columns"),
        (read_log(VISITS.assign(site=3), **HOW), "'site' holds numbers in one log"),
    ):
        with pytest.raises(InputError, match=message):
            whole + other


def test_decisions_keep_every_row_with_its_propensity():
    log = read_log(VISITS.assign(p=VISITS.reward / 10), columns={"features": NAMES, "propensity": "p"}).decisions()
    assert rows(log.features, log.state) == rows(VISITS[NAMES])
    assert (log.propensity.tolist(), log.next_state.tolist()) == ([0.1, 0.2, 0.3, 0.4, 0.5], [-1] * 5)


def test_the_order_and_the_biases_of_a_panel_are_found():
    rng = np.random.default_rng(0)
    lengths = np.minimum(rng.geometric(0.2, 200), 6)
    frame = pd.DataFrame({"episode": np.repeat(np.arange(200), lengths), "action": 0})
    frame = frame.assign(x=rng.normal(size=len(frame)), step=frame.groupby("episode").cumcount())
    assert "end at once" in read_log(frame, columns={"features": "x"}, last="terminated").selection_bias
    assert read_log(frame, columns={"features": ["x", "step"]}, last="terminated").selection_bias is None
    ordering = Ordering.of(read_log(frame, columns={"features": "x"}), "time", 0)
    later = ordering.cut(0.5).later
    assert not ordering.shuffled
    assert later.features.x[later.next_state[-1]] == frame.x[frame.step > 0].iloc[-1]


def test_todays_rows_take_the_kinds_of_the_log(tmp_path):
    like = read_log(VISITS.assign(site=pd.Categorical([1, 2, 1, 2, 1])), **HOW).features
    path = tmp_path / "today.csv"
    path.write_text("Smoker,id,site,dose\nTRUE,a,2,NA\n0,b,east,3\n,c,1.0,\n")
    today = read_features(path, like)
    assert rows(today) == [[None, 2, True], [3, "east", False], [None, 1, None]]
    assert today.site.cat.codes.tolist() == [1, 2, 0]
    assert read_features(VISITS[3:], like).index.tolist() == [3, 4]
    assert read_features(VISITS[:0], like).shape == (0, 3)
    with pytest.raises(InputError, match="no column 'dose'"):
        read_features(VISITS.drop(columns="dose"), like)
    with pytest.raises(InputError, match="row 0, column 'dose': found 'low'"):
        read_features(VISITS.assign(dose="low"), like)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_boxes_are_numbers_and_discrete_parts_are_categories(tmp_path, monkeypatch):
    import minari
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    box = spaces.Box(-9, 9, (2,))
    at = np.array([[0.5, 1], [1.5, 2], [2.5, 3]], dtype=np.float32)

    def dataset(name, observations, space):
        episode = EpisodeBuffer(None, None, None, observations, np.arange(2), [1.0, 2.0], [False, True], [False] * 2)
        return minari.create_dataset_from_buffers(
            name, [episode], observation_space=space, action_space=spaces.Discrete(2)
        )

    log = read_log(dataset("box-v0", at, box), columns={"features": "observations"})
    assert (rows(log.features), log.next_state.tolist()) == (at.tolist(), [1, 2])
    mixed = dataset("dict-v0", {"at": at, "key": np.array([0, 0, 1])}, spaces.Dict(at=box, key=spaces.Discrete(2)))
    kinds = read_log(mixed, columns={"features": "observations"}).features.dtypes.astype(str).to_dict()
    assert kinds == {"at_0": "float64", "at_1": "float64", "key": "category"}
    assert read_log(mixed, columns={"features": "at"}).state_columns == ("at_0", "at_1")
