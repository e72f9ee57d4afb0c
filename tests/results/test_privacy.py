"""A report holds nothing of a single row, and nothing of where the log is kept."""

import base64
import html
import re
from collections import Counter

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import pbppl
from pbppl.cli import main


def words(page):
    """All that a page says, in its text and in its pictures."""
    pictures = [base64.b64decode(each).decode() for each in re.findall(r"base64,([\w+/=]+)", page)]
    drawn = re.findall(r">([^<]*)</text>", "".join(pictures))
    return html.unescape(re.sub(r"base64,[\w+/=]+", "", page) + " ".join(drawn))


def test_a_tables_report_names_no_rare_state_and_no_folder(tmp_path, capsys):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"job": ["clerk"] * 60 + ["bishop", "jockey"], "action": rng.choice(["a", "b"], 62)})
    rows["reward"] = np.append(rng.normal(size=60), [-7654, 4321])
    (folder := tmp_path / "oncology ward").mkdir()
    rows.to_csv(folder / "log.csv", index=False)
    rows.assign(reward=rng.normal(size=62)).to_csv(folder / "old.csv", index=False)
    flags = ["--horizon", "1", "--column", "state=job", "--baseline-action", "a", "--draws", "40", "--json"]
    priors = ["--prior", str(folder / "old.csv"), "--prior", str(folder / "log.csv")]
    assert main(["select", str(folder / "log.csv"), *flags, *priors, "--out", str(tmp_path / "out")]) == 0
    said = words((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    assert all(word in said for word in ("clerk", "(rare)", "log.csv", "old.csv"))
    assert not re.findall("bishop|jockey|oncology|7,?654|4,?321", said)
    assert "oncology" not in capsys.readouterr().out


def test_the_plots_of_measurements_show_shares_of_several_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"salary": rng.normal(5e4, 1e4, 200), "job": ["clerk", "nurse"] * 99 + ["bishop", "jockey"]})
    rows["action"] = rng.choice(["a", "b"], 200)
    rows["reward"] = (rows["action"] == "a") * (rows["salary"] - 5e4) / 1e4 + rng.normal(0, 0.3, 200)
    fit = pbppl.select(pbppl.read_log(rows, columns={"features": ["salary", "job"]}), pbppl.Task(horizon=1))
    ax = fit.plot_coverage(Figure().subplots())
    edges = [float(tick.get_text().replace(",", "")) for tick in ax.get_xticklabels()]
    assert not np.remainder(edges, 1000).any()
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["clerk", "nurse"]
    cells = Counter(zip(np.searchsorted(edges, rows["salary"]) - 1, rows["job"], strict=True))
    drawn = {(round(bar.get_x()), ["clerk", "nurse"][round(bar.get_center()[1])]) for bar in ax.patches}
    assert drawn == {cell for cell, count in cells.items() if count >= 5 and 0 <= cell[0] < len(edges) - 1}
    assert not ax.collections
    assert not re.findall("bishop|jockey", words(fit._page().decode()))
