"""`pbppl explore`."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

import pbppl
from pbppl.cli import main


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"tier": rng.choice(["007", "=A1"], 200), "action": rng.choice(["@all", "none"], 200)})
    log = pbppl.read_log(frame.assign(reward=rng.normal(size=200)), columns={"state": "tier"})
    path = tmp_path_factory.mktemp("explore") / "fit.nc"
    pbppl.select(log, pbppl.Task(horizon=1), baseline="none", draws=8).save(path)
    return str(path)


@pytest.fixture
def today(tmp_path):
    path = tmp_path / "today.csv"
    path.write_text("Monday's list\n\nid;tier;spend;Action\n0012;007;-1,5;\n=1+1;=A1;2,0;\n3;gold;;\n")
    return str(path)


def test_the_summary_is_the_trials(saved, capsys):
    assert main(["explore", saved, "--max-cost", "0.01"]) == 0
    assert capsys.readouterr().out == f"{pbppl.load(saved).explore(max_cost=0.01)}\n"


def test_rows_come_back_as_they_were_and_text_stays_text(saved, today, capsys):
    assert main(["explore", saved, today]) == 0
    printed = capsys.readouterr()
    header, *rows = csv.reader(io.StringIO(printed.out))
    assert header == ["id", "tier", "spend", "action", "propensity"]
    assert [row[:3] for row in rows] == [["0012", "007", "-1,5"], ["'=1+1", "'=A1", "2,0"], ["3", "gold", ""]]
    policy = pbppl.load(saved).explore().policy
    for state, (*_, action, propensity) in enumerate(rows[:2]):
        assert float(propensity) == policy[state, ["'@all", "none"].index(action)]
    assert rows[2][3:] == ["", ""]
    for warning in ("columns 'Action'", "1 row got no action"):
        assert warning in printed.err


def test_the_folder_and_the_json_hold_the_same_draws(saved, today, tmp_path, capsys):
    out = tmp_path / "out"
    assert main(["explore", saved, today, "--json", "--power", "0.5", "--gain", "0.3", "--out", str(out)]) == 0
    printed = json.loads(capsys.readouterr().out)
    trial = pbppl.load(saved).explore()
    assert (printed["cost"], printed["episodes_needed"]) == (trial.cost, trial.episodes_needed(0.5, 0.3))
    written = pd.read_csv(out / "assignments.csv")["propensity"]
    assert [row["propensity"] for row in printed["assignments"]] == [*written[:2], None]
    assert len(pd.read_csv(out / "table.csv")) == len(printed["table"]) > 0
    np.testing.assert_array_equal(pd.read_csv(out / "trial.csv")["probability"], trial.policy[trial.policy > 0])

    first = (out / "assignments.csv").read_bytes()
    (tmp_path / "tomorrow.csv").write_text("id,tier\n4,007\n")
    for other in ([str(tmp_path / "tomorrow.csv")], ["--max-cost", "0"]):
        assert main(["explore", saved, *other, "--out", str(out)]) == 2
        assert "only record" in capsys.readouterr().err
    assert (out / "assignments.csv").read_bytes() == first

    (out / "assignments.csv").write_text("with rewards filled in")
    assert main(["explore", saved, today, "--out", str(out)]) == 2
    assert (out / "assignments.csv").read_text() == "with rewards filled in"


@pytest.mark.parametrize(("flag", "value"), [("--max-cost", "-1"), ("--power", "80")])
def test_bad_numbers(saved, flag, value, capsys):
    assert main(["explore", saved, flag, value]) == 2
    assert "must be" in capsys.readouterr().err
