"""Every format, and every way that people save one, gives the log that was written."""

import bz2
import gzip
import io
import sys
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbppl import InputError, Log, Task, read_log, select

ROWS = [
    ["episode", "time", "state", "action", "next_state", "reward", "terminated"],
    ["a", "2024-01-13", "Zürich", "go", "NA", "-1.5", "false"],
    ["b", "2024-01-14", "007", "go", "7", "1200.25", "false"],
    ["a", "2024-02-13", "NA", "None", "€", "3", "true"],
]
STEPS = [(0, "Zürich", "go", "NA", -1.5, False), (1, "007", "go", "7", 1200.25, False), (0, "NA", "None", "€", 3, True)]


def joined(separator=",", end="\n", quote="", rows=ROWS):
    return "".join(separator.join(quote + cell + quote for cell in row) + end for row in rows)


CLEAN, GERMAN = joined(), joined(";").replace(".", ",")


def steps(log):
    return list(log.to_frame().drop(columns="time", errors="ignore").itertuples(index=False, name=None))


@pytest.fixture
def read(tmp_path):
    def reader(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(tmp_path / name, **options)

    return reader


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200,25", "1.200,25 €").replace("-1,5", "(1,5)"),
    "tabs": joined("\t"),
    "bars": joined("|"),
    "quoted": joined(quote='"'),
    "padded": joined(", "),
    "padded and quoted": joined(", ", quote='"'),
    "CRLF": joined(end="\r\n"),
    "CR": joined(end="\r"),
    "no last line end": CLEAN.strip(),
    "a separator ends each row": joined(end=",\n"),
    "a separator ends the data rows": joined(end=",\n").replace(",\n", "\n", 1),
    "index": joined(rows=[[str(i or ""), *row] for i, row in enumerate(ROWS)]),
    "header case": CLEAN.replace("next_state,reward", "Next State, REWARD "),
    "TRUE": CLEAN.replace("false", "FALSE").replace("true", "TRUE"),
    "yes": CLEAN.replace("false", "no").replace("true", "Yes"),
    "1": CLEAN.replace("false", "0").replace("true", "1.0"),
    "NFD": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "a byte order mark": GERMAN.encode("utf-8-sig"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it(read, way):
    log = read(SAVED[way])
    assert (steps(log), log.skipped, log.warnings) == (STEPS, {}, [])


def test_every_row_that_is_passed_over_is_counted_and_shown(read):
    header, *rows = CLEAN.splitlines()
    log = read("\n".join(["State of play, 2024", "", header, rows[0], "", "  ", ",,", header, *rows[1:], ",,,,,,"]))
    assert steps(log) == STEPS
    assert log.skipped == {"above the header": 2, "empty": 4, "repeating the header": 1}
    shown = " ".join(select(log, Task(0.5), draws=40).summary().split())
    assert "2 more rows above the header; 4 more rows empty; 1 more row repeating the header" in shown


def rewards(read, separator, *cells):
    return read(joined(separator, quote='"', rows=[ROWS[0][2:6], *(["0", "0", "0", cell] for cell in cells)])).reward


@pytest.mark.parametrize(
    ("separator", "cells", "numbers"),
    [
        (",", ["1.234", "5"], [1.234, 5]),
        (";", ["1,234", "5"], [1.234, 5]),
        (";", ["1.234", "0.5"], [1.234, 0.5]),
        (";", ["1.234", "0,5"], [1234, 0.5]),
        (",", ["1,234", "1,234,567"], [1234, 1234567]),
        ("\t", ["1\u00a0234,5", "−2", "3-", "1e3"], [1234.5, -2, -3, 1000]),
        (",", ["$1,234", "$0"], [1234, 0]),
        (";", ["£1,234", "£5"], [1234, 5]),
        (",", ["$1.299", "$3"], [1.299, 3]),
        (",", ["1,200", "950"], [1200, 950]),
        (";", ["1.200 €", "950 €"], [1200, 950]),
        (",", ["Yes", "no", "TRUE", "0", "1.0"], [1, 0, 1, 0, 1]),
        (",", ["T", "F"], [1, 0]),
        (",", ["12%", "0"], [0.12, 0]),
        (",", ["$1,200.50", "-$3", "($4)"], [1200.5, -3, -4]),
    ],
)
def test_numbers(read, separator, cells, numbers):
    assert rewards(read, separator, *cells).tolist() == numbers


@pytest.mark.parametrize(
    ("separator", "cells", "message"),
    [
        (";", ["5", "1.234"], "line 3, column 'reward': found '1.234'.*ambiguous"),
        (",", ["5", "1,234"], "line 3, column 'reward': found '1,234'.*ambiguous"),
        (",", ["0.5", "1.5", "2,5"], "line 4.*others have the decimal mark '.'"),
        (",", ["$5", "€5"], "line 2.*finite number"),
        (",", ["yes", "2"], "line 2.*found 'yes'"),
        (",", ["1,799 €", "2 €"], "ambiguous"),
        (",", ["1", "5%"], "line 3.*found '5%'"),
        (",", ["1", "?"], "line 3, column 'reward': found '\\?'"),
    ],
)
def test_doubtful_numbers(read, separator, cells, message):
    with pytest.raises(InputError, match=message):
        rewards(read, separator, *cells)


def test_a_filter_matches_a_flag_in_any_spelling(read):
    assert [len(read(SAVED["TRUE"], where={"terminated": flag})) for flag in (True, "false", 1, "no")] == [1, 2, 1, 2]


def test_numeric_labels(read):
    assert read("state;action;next_state\n2,5;1;3,0\n3;1;2,5\n", where={"state": [2.5, 3]}).states == (2.5, 3)
    assert read("state,action,next_state\n7,1,8\n8,1,007\n", spellings="different").states == ("007", "7", "8")
    assert read("state,action,next_state\n7,1,8\n8,1,0x10\n").states == ("0x10", "7", "8")
    assert read_log(pd.DataFrame({"state": [3, 4], "action": 0, "next_state": [4.0, 3.0]})).states == (3, 4)


def test_among_labels_that_are_numbers_na_is_none(read):
    log = read("state,action,reward\n0,1,1\n1,2,3\n0,NA,NA\n").decisions()
    assert (log.actions, log.skipped) == ((1, 2), {"with no action": 1})
    log = read("state,action,next_state,terminated\n1,a,2,no\n2,a,3,no\n3,a,NA,yes\n")
    assert (log.states, log.next_state.tolist()) == ((1, 2, 3), [1, 2, -1])


def test_what_may_have_been_misread_is_said(read):
    with pytest.raises(InputError, match=r"'done'.*Name it as `terminated` or `truncated`"):
        read(CLEAN.replace("terminated", "done"))
    assert len(read("state,action,terminal\n0,a,T1\n1,b,T2\n")) == 1
    assert not read(CLEAN.replace("terminated", "done"), columns={"truncated": "done"}).warnings
    assert "no effect" in read(CLEAN, last="terminated").warnings[0]


@pytest.mark.parametrize("encoding", ["cp1250", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_any_encoding_but_utf8_must_be_named(read, encoding):
    assert steps(read(GERMAN.encode(encoding), encoding=encoding)) == STEPS
    with pytest.raises(InputError, match=r"not utf-8 text.*--encoding"):
        read(GERMAN.encode(encoding))


def test_an_encoding_is_one_of_pythons(read):
    assert steps(read(CLEAN.encode("utf-8-sig"), encoding="UTF8")) == STEPS
    with pytest.raises(InputError, match="encoding='polish' is unknown"):
        read(CLEAN, encoding="polish")


def test_quoted_cells_keep_their_separators_and_line_ends(read):
    log = read('state, action, next_state\r\n"a, b", x , "c\r\nd"\r\n')
    assert (log.states, log.actions) == (("a, b", "c\nd"), ("x",))
    assert read('state,action,next_state\r\n"a\r\nb",x,c\r\n').states == ("a\nb", "c")


def test_cells_of_several_lines_and_stray_quotes(read):
    """Against Python's own reader, with a stray quote, cells of several lines, and a late surprise in each column."""
    rows = [[str(i % 7), '"a\nb"' if i % 5 else '5"', str(i % 3), "0.5"] for i in range(60)]
    text = "title\n" * 20 + joined(rows=[ROWS[0][2:6], *rows, ["007", "x", "end", '"1,000.5"']])
    frame = pd.read_csv(io.StringIO(text), skiprows=20, dtype={"state": str}, thousands=",", engine="python")
    assert steps(read(text)) == steps(read_log(frame))
    with pytest.raises(InputError, match=f"line {text.count(chr(10)) + 1}: found 2 cells.*'next_state' has no cell"):
        read(text + "1,x\n" + text)
    with pytest.raises(InputError, match=f"line {text.count(chr(10)) + 1}: a quote"):
        read(text + '1,"x,2,3\n' + "1,x,2,3\n" * 30)


def test_many_labels_that_arrive_a_few_at_a_time():
    frame = pd.DataFrame({"state": [f"s{i}" for i in range(300)], "action": "x", "next_state": "s0"})
    table = pa.Table.from_batches(pa.table(frame).to_batches(50))
    assert read_log(table).to_frame().state.tolist() == frame.state.tolist()


def test_a_damaged_parquet_file_gives_a_usable_log_or_an_input_error(tmp_path):
    path, refused = tmp_path / "log.parquet", 0
    frame = pd.DataFrame({"state": list("abc") * 20, "action": "x", "next_state": list("bca") * 20})
    whole = frame.to_parquet(compression=None)
    for place in range(4, 300, 3):
        path.write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        try:
            assert len(read_log(path).to_frame()) == 60
        except InputError:
            refused += 1
    assert refused


def _written(write, name):
    def writer(frame, folder):
        write(frame, folder / name)
        return folder / name

    return writer


WAYS = {
    "pandas": lambda frame, _: frame,
    "categories": lambda frame, _: frame.astype({"state": "category", "action": "category"}).set_index("episode"),
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "arrow": lambda frame, _: pa.table(frame.to_dict("list")),
    "polars": lambda frame, _: pl.DataFrame(frame.to_dict("list")).lazy(),
    "csv": _written(lambda frame, path: frame.to_csv(path), "log.csv.gz"),
    "tsv": _written(lambda frame, path: frame.to_csv(path, sep="\t", index=False), "log.tsv"),
    "german": _written(lambda frame, path: frame.to_csv(path, sep=";", decimal=",", lineterminator="\r\n"), "de.csv"),
    "parquet": _written(lambda frame, path: frame.to_parquet(path, row_group_size=2), "log.parquet"),
    "jsonl": _written(lambda frame, path: frame.to_json(path, orient="records", lines=True), "log.jsonl"),
    "json": _written(lambda frame, path: frame.to_json(path, orient="records"), "log.json"),
    "excel": _written(lambda frame, path: frame.to_excel(path, startrow=2, startcol=1), "log.xlsx"),
}
WORDS = st.sampled_from(["a", "NA", "None", "nan", "007", "7", 'q"x', "a,b;c", "two\nlines", "北", "2024-01-01"])


@st.composite
def logs(draw):
    states, actions = (draw(st.sampled_from([WORDS, st.integers(-3, 2**40)])) for _ in range(2))
    rewards = st.integers(-(10**6), 10**6).map(lambda n: n / 16)
    rows = draw(st.lists(st.tuples(st.integers(0, 2), states, actions, states, rewards, st.booleans()), min_size=1))
    frame = pd.DataFrame(rows, columns=["episode", "state", "action", "next_state", "reward", "terminated"])
    return frame.assign(terminated=frame.terminated & ~frame.episode.duplicated(keep="last"))


@settings(max_examples=12)
@given(logs())
def test_any_log_written_in_any_way_reads_back(tmp_path_factory, frame):
    expected = frame.assign(episode=pd.factorize(frame.episode)[0]).astype(str).to_numpy().tolist()
    for way, write in WAYS.items():
        log = read_log(write(frame, tmp_path_factory.getbasetemp()), spellings="different")
        assert [list(map(str, step)) for step in steps(log)] == expected, way


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    frame = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False)
    paths = [WAYS[way](frame, tmp_path_factory.mktemp(way)) for way in ("csv", "tsv", "parquet", "jsonl", "excel")]
    return [b"", CLEAN.encode(), GERMAN.replace("next_", "x").encode(), *(path.read_bytes() for path in paths)]


@settings(max_examples=150)
@given(
    st.integers(0, 7),
    st.floats(0, 1),
    st.integers(0, 8),
    st.binary(max_size=30) | st.text(',;"\n\r0.-e{[').map(str.encode),
)
def test_any_bytes_give_a_log_or_an_input_error(tmp_path_factory, samples, sample, at, cut, patch):
    content, path = samples[sample], tmp_path_factory.getbasetemp() / "any"
    at = int(at * len(content))
    path.write_bytes(content[:at] + patch + content[at + cut :])
    try:
        outcome = read_log(path)
    except InputError as error:
        outcome = str(error)
    assert isinstance(outcome, Log) or str(path) in outcome


def test_workbooks(tmp_path):
    frame, path = pd.DataFrame(ROWS[1:], columns=ROWS[0]), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["state"]}).to_excel(book, sheet_name="Notes")
        frame.assign(time=pd.to_datetime(frame.time)).to_excel(book, sheet_name="May")
        frame.assign(reward=[1, "lots", 2]).to_excel(book, sheet_name="June", startrow=3)
    assert steps(read_log(f"{path}#May")) == STEPS
    for sheet, message in (
        ("", "several sheets: 'May', 'June'"),
        ("#June", "row 6, column 'reward'"),
        ("#Jun", "'June'"),
    ):
        with pytest.raises(InputError, match=message):
            read_log(f"{path}{sheet}")


def test_a_missing_extra_gives_its_install_command(read, monkeypatch, samples):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match="pip install python-calamine"):
        read(samples[-1])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(tmp_path, monkeypatch):
    import minari
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer

    def episode(cells, terminated):
        last = [False] * (len(cells) - 2)
        observations = {"cell": np.array(cells), "key": np.ones(len(cells), dtype=int)}
        steps = np.arange(len(cells) - 1)
        return EpisodeBuffer(
            None, None, None, observations, steps, list(1.0 + steps), [*last, terminated], [*last, not terminated]
        )

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.create_dataset_from_buffers(
        "walk-v0",
        [episode([0, 1, 2], False), episode([2, 3], True)],
        observation_space=spaces.Dict(cell=spaces.Discrete(4), key=spaces.Discrete(2)),
        action_space=spaces.Discrete(2),
    )
    assert steps(read_log(dataset))[0] == (0, (0, 1), 0, (1, 1), 1, False)
    assert read_log(dataset).decisions().episode.tolist() == [0, 0, 1]
    log = read_log(tmp_path / "walk-v0", columns={"state": "cell"})
    assert steps(log) == [(0, 0, 0, 1, 1, False), (0, 1, 1, 2, 2, False), (1, 2, 0, 3, 1, True)]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_long_file_may_change_its_ways_late(form, tmp_path):
    """Its last batch has wider numbers, more labels, a first empty cell and, as text, a reward with a separator."""
    late = np.arange(150_000) >= 149_700
    state = np.where(late, 2**40 + np.arange(len(late)), np.arange(len(late)) % 3)
    action = np.where(late, state.astype(str), "keep")
    frame = pd.DataFrame({"state": state, "action": action, "next_state": pd.array(state), "reward": 1.5})
    frame["terminated"] = late
    frame.loc[149_999, ["next_state", "reward"]] = [pd.NA, 1234.5]
    path = tmp_path / "log"
    if form == "csv":
        path.write_text(frame.to_csv(index=False).replace("1234.5", '"1,234.5"'))
    else:
        frame.to_parquet(path, row_group_size=100_000)
    log = read_log(path)
    assert np.array_equal(np.array(log.states)[log.state], state)
    assert np.array_equal(np.array(log.actions)[log.action], action)
    assert np.array_equal(log.next_state, [*log.state[:-1], -1])
    assert np.array_equal(log.reward, frame.reward)


def test_a_log_keeps_its_own_arrays():
    frame, reward = pd.DataFrame({"state": [0, 1], "action": 0, "next_state": 1, "reward": 1.0}), np.ones(2)
    logs = read_log(frame), Log.from_arrays([0, 1], [0, 0], [1, 1], reward=reward)
    frame.loc[0, "reward"] = reward[0] = 9
    assert [log.reward.tolist() for log in logs] == [[1, 1], [1, 1]]


def test_a_continuous_state_gets_advice(read):
    frame = pd.DataFrame({"state": np.random.default_rng(0).normal(size=300), "action": 0, "reward": 0})
    for attempt in (lambda: read_log(frame), lambda: read(frame.to_csv(sep=";", decimal=","))):
        with pytest.raises(InputError, match="column 'state', looks continuous.*Bin it"):
            attempt()
    miles = read_log(frame.assign(state=(1e6 * frame.state).astype(int)))
    assert "bin it" in select(miles, Task(0.5), draws=2, baseline=None).warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"state": 0, "action": 0, "next_state": 0}\n\n{"state": 0,}\n', "line 3: not JSON at column 1[23]"),
        ('{"state": 0, "action": 0, "next_state": 0}\n{"state": 0, "next_state": 0}\n', "line 2, column 'action'"),
        ("Report\nstate;acton;actor\n1;2;3\n", "no column 'action'.*'acton'.*Its columns are 'state', 'acton'"),
        ("state,action,reward\na,x,1\nTotal,,1\n", "line 3, column 'state': this is a row of totals"),
        (CLEAN.replace("-1.5", "-1,5"), "line 2: found 8 cells"),
        (gzip.compress(CLEAN.encode())[:-9], "truncated or damaged"),
    ],
)
def test_bad_files(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
