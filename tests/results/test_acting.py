"""Today's rows, as people save them, get the actions that clean ones do: from a table of states and from features."""

import csv
import io
import os
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest

import pbppl
from pbppl import InputError
from pbppl.cli import main

#: Each town's best action.
BEST = {"Łódź": "-10%", "Płock": "=żółć", "Opole": "'tis\r@"}
TODAY = pd.DataFrame({"id": [1, 2, 3], "town": list(BEST)})
spaces = pytest.mark.parametrize("role", ["state", "features"])


def offers():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"town": rng.choice(list(BEST), 150), "action": rng.choice(list(BEST.values()), 150)})
    return rows.assign(reward=(rows["action"] == rows["town"].map(BEST)) + rng.normal(0, 0.1, 150))


@cache
def fitted(role):
    return pbppl.select(pbppl.read_log(offers(), columns={role: "town"}), pbppl.Task(horizon=1), draws=8)


@pytest.fixture
def saved(role, tmp_path):
    fitted(role).save(tmp_path / "fit.nc")
    assert not (tmp_path / "fit.nc").stat().st_mode & 0o077
    return str(tmp_path / "fit.nc")


@spaces
def test_blank_rows_keep_their_place_and_get_no_action(role, tmp_path):
    (tmp_path / "today.csv").write_text("id,town\n1,Łódź\n,\n\n2,Płock\n,\n", encoding="utf-8")
    fit = fitted(role)
    assert fit.act(tmp_path / "today.csv").tolist() == ["-10%", None, None, "=żółć"]
    frame = pd.read_csv(tmp_path / "today.csv").set_axis(list("aabb"))
    assert fit.explore().assign(frame).notna().sum(axis=1).tolist() == [2, 0, 2, 0]


@spaces
def test_a_row_of_totals_is_refused_and_a_label_called_total_is_not(role):
    with pytest.raises(InputError, match="row 3, column 'id'.*totals"):
        fitted(role).act(pd.concat([TODAY, pd.DataFrame({"id": ["Grand total:"]})]))
    assert fitted(role).act(TODAY.assign(surgery=["total", "partial", "total"])).tolist() == list(BEST.values())


@spaces
def test_a_series_is_one_row_or_one_column(role):
    assert fitted(role).act(TODAY.iloc[1]).to_dict() == {1: "=żółć"}
    assert fitted(role).act(TODAY["town"]).tolist() == list(BEST.values())


@spaces
@pytest.mark.parametrize("command", ["act", "explore"])
def test_printed_actions_are_text_that_reads_back_as_the_same_labels(command, saved, tmp_path, capsys):
    TODAY.to_csv(tmp_path / "today.csv", index=False, encoding="cp1250")
    assert main([command, saved, str(tmp_path / "today.csv"), "--encoding", "cp1250"]) == 0
    printed = capsys.readouterr()
    assert "warning: 1 row" not in printed.err
    cells = [row["action"] for row in csv.DictReader(io.StringIO(printed.out, newline=""))]
    assert [cell[0] for cell in cells] == ["'"] * 3
    TODAY.assign(action=cells, reward=0).to_csv(tmp_path / "next.csv", index=False, quoting=csv.QUOTE_ALL)
    log = pbppl.read_log(tmp_path / "next.csv", columns={"state": "town"}, last="terminated")
    assert [log.actions[action] for action in log.action] == [cell[1:] for cell in cells]
    assert set(log.actions) <= set(BEST.values())


@spaces
@pytest.mark.parametrize("command", ["act", "explore"])
def test_a_strange_row_is_pointed_out(command, saved, tmp_path, capsys):
    (tmp_path / "today.csv").write_text("id,town\n1,Opole\n,\n2,Atlantis\n")
    assert main([command, saved, str(tmp_path / "today.csv")]) == 0
    assert "The first is row 3" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/stdin and /dev/full.")
@pytest.mark.parametrize("role", ["state"])
def test_pipes_carry_utf_8_and_a_full_disk_gets_a_message(saved):
    command = [sys.executable, "-m", "pbppl", "explore", saved, "/dev/stdin"]
    options = {"input": "town\nŁódź\n".encode(), "env": os.environ | {"PYTHONIOENCODING": "cp437"}, "check": False}
    assert "Łódź," in subprocess.run(command, capture_output=True, **options).stdout.decode()
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, **options)
    assert done.returncode == 2
    assert done.stderr.endswith(b"another disk.\n")


def test_the_step_is_read_as_the_log_counted_it_and_never_guessed(tmp_path, capsys):
    invest = np.random.default_rng(0).random((60, 2)) < 0.5
    level = (invest.cumsum(axis=1) - invest).ravel()
    rows = pd.DataFrame({"episode": np.arange(120) // 2, "week": 1 + np.arange(120) % 2, "level": level})
    rows = rows.assign(action=np.where(invest, "invest", "cash").ravel(), reward=3 * level + ~invest.ravel())
    features, table = (
        pbppl.select(pbppl.read_log(rows, columns=columns, last="terminated"), pbppl.Task(horizon=2), draws=8)
        for columns in ({"features": ["level", "week"]}, {"state": "level"})
    )
    today = pd.DataFrame({"level": 0, "week": [1, 2]})
    assert features.act(today).tolist() == features.act(today, "week").tolist() == ["invest", "cash"]
    with pytest.raises(InputError, match="Pass step='Step'"):
        table.act(today.rename(columns={"week": "Step"}))
    table.save(tmp_path / "fit.nc")
    today.to_csv(tmp_path / "today.csv")
    command = ["act", str(tmp_path / "fit.nc"), str(tmp_path / "today.csv")]
    assert (main(command), main([*command, "--step", "1"])) == (2, 0)
    assert capsys.readouterr().out.count("cash") == 2
