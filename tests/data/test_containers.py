"""One log means the same in every container, and a cell or a folder that is not what it seems is refused."""

import datetime
import decimal
import subprocess
import sys
import uuid
from functools import partial

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from pbppl import InputError, Log, Task, read_log, select
from pbppl.core.labels import text


def steps(seed=0, n=60):
    rng = np.random.default_rng(seed)
    state = rng.integers(3, size=n + 1)
    return pd.DataFrame(
        {
            "episode": np.arange(n) // 6,
            "time": np.arange(n) % 6,
            "state": state[:-1],
            "action": rng.choice(["a", "b"], n),
            "next_state": state[1:],
            "reward": rng.integers(-40, 40, n) / 8,
            "terminated": np.arange(n) % 12 == 11,
            "propensity": rng.integers(1, 9, n) / 8,
        }
    )


def written(method, name, **options):
    def write(frame, folder):
        getattr(frame, method)(folder / name, **options)
        return folder / name

    return write


def as_folder(frame, folder):
    (folder / "parts").mkdir()
    frame[:25].to_parquet(folder / "parts" / "part.2.parquet")
    frame[25:].to_parquet(folder / "parts" / "part.10.parquet")
    return folder / "parts"


TYPED = {
    "parquet": written("to_parquet", "log.parquet"),
    "folder": as_folder,
    "arrow": lambda frame, _: pa.table(frame),
}
CONTAINERS = {
    **TYPED,
    "csv": written("to_csv", "log.csv"),
    "german csv": written("to_csv", "log.csv.gz", sep=";", decimal=",", float_format="%.4f"),
    "jsonl": written("to_json", "log.jsonl", orient="records", lines=True),
    "excel": written("to_excel", "log.xlsx"),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "lazy polars": lambda frame, _: pl.from_pandas(frame).lazy(),
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=3),
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "arrow-backed": lambda frame, _: frame.convert_dtypes(dtype_backend="pyarrow"),
}
READINGS = {
    "panel": {"next_state": None},
    "features": {"features": ["state", "kind"], "next_state": None},
    "one step": {"next_state": None, "time": None, "propensity": "propensity"},
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_same_log_in_any_container(container, tmp_path):
    frame = steps(len(container))
    frame["kind"] = np.array(["x7", "é", "None"])[frame.next_state]
    source = CONTAINERS[container](frame, tmp_path)
    for name, columns in READINGS.items():
        ours, theirs = (read_log(each, columns=columns) for each in (frame, source))
        if name == "one step":
            ours, theirs = ours.decisions(), theirs.decisions()
        assert (theirs.digest(), theirs.warnings) == (ours.digest(), ours.warnings), name
    task = Task(0.9, start=0)
    ours, theirs = (select(read_log(each), task, draws=10) for each in (frame, source))
    pd.testing.assert_frame_equal(theirs.policy_table(), ours.policy_table())


KINDS = {
    "intervals": pd.arrays.IntervalArray.from_breaks([0, 1.5, 3, 10]),
    "bins": pd.cut([0, 1, 2], 3),
    "periods": pd.period_range("2024-11", periods=3, freq="M").array,
    "dates": np.array([datetime.date(2024, 1, day) for day in (1, 2, 3)]),
    "zoned": pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo").array,
    "durations": pd.to_timedelta([1, 2, 3], "s").array,
    "bytes": np.array([b"a", b"\xc3\xa9", b"007"], dtype=object),
    "binary": np.array([b"\xff\x00", b"\xfe\x01", b"ok"], dtype=object),
    "uuids": np.array([uuid.UUID(int=2**127 + i).bytes for i in range(3)], dtype=object),
    "decimals": np.array([decimal.Decimal(x) for x in ("1.50", "2.00", "0.10")]),
    "float32": np.array([0.1, 0.2, 3], dtype=np.float32),
    "unsigned": np.array([2**64 - 1, 2**64 - 2, 1], dtype=np.uint64),
    "flags": np.array([True, False, True]),
    "tuples": pd.Series([(0, 1), (1, 0), (1, 1)]).array,
    "codes": pd.Categorical([30, 10, 20]),
}


@pytest.mark.parametrize("container", TYPED)
@pytest.mark.parametrize("kind", KINDS)
def test_a_type_survives_its_file(kind, container, tmp_path):
    frame = steps()[["episode", "state", "action", "reward"]]
    frame["episode"] = KINDS[kind][np.arange(60) // 20]
    frame["state"] = KINDS[kind][frame.state.to_numpy()]
    try:
        source = TYPED[container](frame, tmp_path)
    except pa.ArrowNotImplementedError:
        pytest.skip("This Arrow can't write the type.")
    ours, theirs = read_log(frame), read_log(source)
    assert (list(map(text, theirs.states)), theirs.digest()) == (list(map(text, ours.states)), ours.digest())


@pytest.mark.slow
def test_periods_are_read_by_a_process_that_never_wrote_one(tmp_path):
    frame = pd.DataFrame({"state": KINDS["periods"], "action": KINDS["intervals"]})
    frame.to_parquet(tmp_path / "log.parquet")
    code = "import pbppl; log = pbppl.read_log('log.parquet'); print(log.states[0], *log.actions)"
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout
    assert printed.strip() == "2024-11 (0.0, 1.5] (1.5, 3.0]"


@pytest.mark.parametrize("frequency", ["W", "M", "Q", "Y", "h"])
def test_periods_as_times(frequency):
    frame = steps(n=6).assign(time=pd.period_range("2024-12-17", periods=6, freq=frequency))
    assert read_log(frame[::-1], columns={"next_state": None}).state.tolist() == read_log(frame).state[:5].tolist()


@pytest.mark.parametrize("container", TYPED)
def test_an_index_and_a_categorical_survive_their_file(container, tmp_path):
    frame = steps().drop(columns=["episode", "time", "next_state"]).astype({"state": "category"})
    frame.index = pd.RangeIndex(120, 0, -2, name="time")
    ours, theirs = (
        read_log(each, columns={"features": "state"}) for each in (frame, TYPED[container](frame, tmp_path))
    )
    assert theirs.digest() == ours.digest()
    assert theirs.features.state.dtype == "category"


def test_polars_types_that_arrow_lacks():
    frame = pl.from_pandas(steps()).with_columns(
        pl.col("state", "next_state", "episode").cast(pl.Int128), unused=pl.Series([object()] * 60)
    )
    assert read_log(frame).digest() == read_log(steps()).digest()


ROLES = ("reward", "terminated", "time", "propensity")


@pytest.mark.parametrize("container", ["frame", "parquet", "polars", "jsonl", "csv", "excel"])
def test_a_list_is_one_value_or_an_error(container, tmp_path):
    put = CONTAINERS.get(container, lambda frame, _: frame)
    plain = steps(n=12).assign(reward=np.arange(12) + 1)
    how = {"columns": {"propensity": "propensity"}}
    for role in ROLES:
        with pytest.raises(InputError, match=f"column '{role}'"):
            read_log(put(plain.assign(**{role: [(x, x) for x in plain[role]]}), tmp_path), **how)
        wrapped = put(plain.assign(**{role: [(x,) for x in plain[role]]}), tmp_path)
        if container in ("csv", "excel"):  # Text such as (1,) is no number.
            with pytest.raises(InputError, match=f"column '{role}'"):
                read_log(wrapped, **how)
        else:
            assert read_log(wrapped, **how).digest() == read_log(plain, **how).digest()


def test_arrays_of_one_column():
    arrays = {name: column.to_numpy() for name, column in steps().drop(columns="time").items()}
    columns = {name: arrays[name][:, None] for name in ("reward", "terminated", "episode", "propensity")}
    assert Log.from_arrays(**arrays | columns).digest() == Log.from_arrays(**arrays).digest()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"state": np.array([[0], [1]])}, "'state' holds lists of 1"),
        ({"next_state": np.array([[0], [1]])}, "'state' holds single values"),
        ({"state": [[0, 1], [1, 1]], "next_state": [[0, 1, 1], [1, 1, 1]]}, "lists of 2"),
        ({"state": [[0, 1], [np.nan, 1]], "next_state": [[0, 1], [0, 1]]}, "index 1, column 'state'.*missing"),
        ({"action": np.ma.masked_equal([-1, 0], -1)}, "index 0, column 'action'.*missing"),
        ({"reward": np.ones((2, 1, 2))}, "no list"),
        ({"reward": [[], [1]]}, "no list"),
        ({"reward": [1j, 2]}, "finite number"),
        ({"reward": {0: 1, 1: 2}}, "dense array"),
        ({"action": {"a", "b"}}, "dense array"),
        ({"reward": csr_array(np.ones((2, 1)))}, "dense array"),
        ({"action": [{"dose": 1}, {"dose": 2}]}, "column 'action'"),
    ],
)
def test_arrays_that_are_not_what_they_seem(arrays, message):
    with pytest.raises(InputError, match=message):
        Log.from_arrays(**{"state": [0, 1], "action": [0, 0], "next_state": [1, 0], "reward": [1, 2]} | arrays)


@pytest.mark.parametrize(
    "values",
    [["01", "02", "10"], ["1", "01", "a b/c"], [True, False, True], [0.5, 1.0, 10], [2, 10, 2**40], KINDS["zoned"]],
    ids=["padded", "text", "flags", "floats", "integers", "dates"],
)
def test_a_partition_is_the_column_that_it_was(values, tmp_path):
    values = pd.Series(values).array
    frame = steps().assign(state=lambda rows: values[rows.state], next_state=lambda rows: values[rows.next_state])
    frame.to_parquet(tmp_path, partition_cols=["state"])
    read = partial(read_log, spellings="different")
    assert read(tmp_path).states == read(frame).states
    assert len(read(tmp_path, where={"state": [values[1]]})) == (frame.state == values[1]).sum()


def test_a_padded_partition_still_matches_its_number(tmp_path):
    steps().assign(month=["01"] * 20 + ["12"] * 40).to_parquet(tmp_path, partition_cols=["month"])
    assert [len(read_log(tmp_path, where={"month": month})) for month in (1, "01", "1", 12)] == [20, 20, 20, 40]


def test_a_partition_that_is_in_its_files_too(tmp_path):
    pl.from_pandas(steps()).write_parquet(tmp_path, partition_by=["state", "action"])
    assert len(read_log(tmp_path)) == 60


@pytest.mark.parametrize("named", [".", "sales", "sales/data", "sales/data/year=2024"])
@pytest.mark.parametrize(
    ("mark", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_a_table_that_keeps_removed_files_is_refused(mark, kind, named, tmp_path):
    for path in (tmp_path / "sales" / mark, tmp_path / "sales/data/year=2024/0.parquet"):
        path.parent.mkdir(parents=True)
        steps(n=2).to_parquet(path)
    with pytest.raises(InputError, match=f"sales is .*{kind}"):
        read_log(tmp_path / named)


def test_a_folder_with_too_many_files_or_too_few(tmp_path):
    dd.from_pandas(steps().drop(columns="propensity"), npartitions=2).to_parquet(tmp_path, write_metadata_file=True)
    assert not read_log(tmp_path).warnings
    steps(n=5).drop(columns="propensity").to_parquet(tmp_path / "part.2.parquet")
    assert "65 rows, and all were read, but its _metadata lists 60" in read_log(tmp_path).warnings[0]
    (tmp_path / "latest.parquet").symlink_to(tmp_path / "part.2.parquet")
    with pytest.raises(InputError, match="part.2.parquet twice"):
        read_log(tmp_path)
    (tmp_path / "_temporary").mkdir()
    (tmp_path / "part.2.parquet").rename(tmp_path / "_temporary" / "part.2.parquet")
    with pytest.raises(InputError, match="unfinished"):
        read_log(tmp_path)


def test_a_formula_s_error_is_no_silent_gap(tmp_path):
    def book(*rows):
        workbook = openpyxl.Workbook()
        for row in (["state", "action", "reward"], [1, "a", 1], [2, "b", 2], *rows):
            workbook.active.append(row)
        workbook.save(tmp_path / "log.xlsx")
        return tmp_path / "log.xlsx"

    features = {"features": "state"}
    with pytest.raises(InputError, match="row 4, column 'state': found '#DIV/0!'"):
        read_log(book(["#DIV/0!", "a", 1], [1, "a", 1]), columns=features)
    log = read_log(book(["#N/A", "a", 1], [1, "a", 1]), columns=features)
    assert np.isnan(log.features.state[2])
    assert "row 4, column 'state': a formula's error" in log.warnings[0]
    log = read_log(book([1, "#REF!", "#VALUE!"]))
    assert (log.actions, len(log.warnings)) == (("a", "b"), 2)


def test_a_workbook_s_text_with_a_point_that_may_separate_thousands(tmp_path):
    for rewards in (["85.060", "9.5"], [85.061, 950]):
        steps(n=2).assign(reward=rewards).to_excel(tmp_path / "log.xlsx")
        assert read_log(tmp_path / "log.xlsx").reward.tolist() == list(map(float, rewards))
    steps(n=2).assign(reward=["85.060", "950"]).to_excel(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match="row 2, column 'reward'.*ambiguous"):
        read_log(tmp_path / "log.xlsx")


@pytest.mark.parametrize("names", [["reward", "episode"], ["action", "terminated"], ["x", "next_x"]])
def test_features_named_like_roles_come_back_from_to_frame(names):
    frame = steps().drop(columns="time").add_prefix("my ")
    frame[names] = np.random.default_rng(0).random((60, 2))
    roles = {role: f"my {role}" for role in ("episode", "action", "reward", "terminated")}
    log = read_log(frame, columns={"features": names, "next_state": None, **roles})
    assert log.to_frame().columns.is_unique
    assert read_log(log.to_frame(), columns={"features": names}).digest() == log.digest()
