import json
from pathlib import Path

import pandas as pd
import pytest

from pbppl import Task, certify, read_log, select
from pbppl.cli import main
from pbppl.cli.inputs import load_job
from pbppl.cli.parser import build_parser

FILES = {
    "log.csv": "from,action,next_state,reward\n" + "=1+1,go,b,1\nb,stay,b,0\nb,go,=1+1,2\n=1+1,stay,=1+1,-1\n" * 5,
    "own.py": """
import numpy as np, numpyro, numpyro.distributions as dist, pbppl
print("noise")
def task():
    return pbppl.Task(0.5, start="b")
def prior(task):
    numpyro.sample("T", dist.Dirichlet(np.ones((2, 2, len(task.states)))))
def broken():
    return {}["x"]
""",
}
SELECT = ["select", "log.csv", "--column", "state=from"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content)


def test_json_is_all_that_is_printed(capsys):
    flags = ["--task", "own.py:task", "--gamma", "0.8", "--prior", "own.py:prior", "--lam", "0.25", "--json"]
    assert main([*SELECT, *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["policy"] == {"=1+1": "go", "b": "go"}
    assert (result["lam"], result["gamma"], result["transitions"]) == (0.25, 0.8, 20)


def test_the_printout_is_the_library_s(capsys):
    assert main([*SELECT, "--gamma", "0.9", "--seed", "3"]) == 0
    fit = select(read_log("log.csv", columns={"state": "from"}), Task(0.9), seed=3)
    assert capsys.readouterr().out == f"{fit}\n"


def test_out_replaces_only_its_own_files(capsys):
    command = [*SELECT, "--gamma", "0.9", "--draws", "40", "--out", "a/b"]
    assert main(command) == main(command) == 0
    assert pd.read_csv("a/b/policy.csv").state.tolist() == ["'=1+1", "b"]
    Path("a/b/policy.csv").write_text("mine")
    assert main(command) == 2
    assert Path("a/b/policy.csv").read_text() == "mine"
    assert "would overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--gamma"),
        (["--gamma", "2"], "from 0 to 1"),
        (["--task", "own.py"], "file.py:function"),
        (["--task", "gone.py:task"], "no file gone.py"),
        (["--task", "own.py:tsk"], "defines no 'tsk'"),
        (["--task", "own.py:broken"], "line 9: KeyError"),
        (["--gamma", "0.9", "--prior", "own.py:broken"], "KeyError"),
        (["--gamma", "0.9", "--prior", "log.csv"], "overlaps"),
        (["--gamma", "0.9", "--strength", "3"], "--prior LOG"),
        (["--gamma", "0.9", "--where", "action"], "NAME=VALUE"),
        (["--gamma", "0.9", "--where", "action=fly"], "empty"),
        (["--gamma", "0.9", "--out", "log.csv/x"], "is a file"),
    ],
)
def test_bad_input_exits_2(flags, message, capsys):
    assert main([*SELECT, *flags]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


def test_the_demo_beats_its_logging_policy(capsys):
    assert main(["demo", "wet_chicken", "--json"]) == 0
    truth = json.loads(capsys.readouterr().out)["true_values"]
    assert truth["this policy"] > truth["the policy that made the log"] + 5


def test_a_written_policy_is_certified_on_a_new_log(capsys):
    assert main([*SELECT, "--gamma", "0.5", "--out", "out", "--json"]) == 0
    assert "reward_range" in json.loads(capsys.readouterr().out)["guarantee"]["reason"]
    Path("new.csv").write_text("state,action,next_state,reward\n" + "b,go,=1+1,2\n=1+1,go,b,1\n" * 400)
    command = ["certify", "new.csv", "--policy", "out/policy.csv", "--gamma", "0.5", "--reward-range", "-1", "2"]
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    task = Task(0.5, reward_range=(-1, 2))
    assert result["guarantee"]["lower"] == certify(read_log("new.csv"), task, {"b": "go", "=1+1": "go"}).lower
    assert result["warnings"] == []
    assert main(command) == 0
    assert "no hidden confounding" in capsys.readouterr().out


def test_several_priors_are_compared_and_the_saved_result_gives_the_same_report(capsys):
    flags = ["--gamma", "0.5", "--prior", "own.py:prior", "--prior", "own.py:broken", "--draws", "40"]
    assert main([*SELECT, *flags, "--json", "--out", "out"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [row["prior"] for row in result["comparison"]] == ["no prior", "own.py:prior", "own.py:broken"]
    assert main(["report", "out/fit.nc", "--out", "again"]) == 0
    assert Path("again/report.html").read_bytes() == Path("out/report.html").read_bytes()
    assert main(["report", "log.csv"]) == 2


def test_a_baseline_from_a_file(capsys):
    Path("now.csv").write_text("state,action,probability\nb,stay,0.5\nb,go,0.5\n=1+1,go,1\n")
    assert main([*SELECT, "--gamma", "0.5", "--baseline", "now.csv", "--json"]) == 0
    fit = select(read_log("log.csv", columns={"state": "from"}), Task(0.5), baseline=[[1, 0], [0.5, 0.5]])
    assert json.loads(capsys.readouterr().out)["improvement"]["mean"] == fit.improvement.mean
    Path("now.csv").write_text("state,action\nb,stay\nb,go\n")
    assert main([*SELECT, "--gamma", "0.5", "--baseline", "now.csv"]) == 2
    assert "line 3 repeats state 'b'" in capsys.readouterr().err


def test_a_policy_file_may_spell_a_state_in_the_log_s_columns(capsys):
    Path("two.csv").write_text("tier,age,action,reward\n" + "a,1,go,1\nb,2,stay,0\n" * 9)
    Path("now.csv").write_text("Age;Tier;Action\n2;b;stay\n1;a;go\n")
    Path("printed.csv").write_text('state,action\n"(a, 1)",go\n"(b, 2)",stay\n')
    command = ["certify", "two.csv", "--column", "state=tier,age", "--gamma", "0.5", "--reward-range", "0", "1"]
    printed = [(main([*command, "--policy", name]), capsys.readouterr().out) for name in ("now.csv", "printed.csv")]
    assert printed[0] == printed[1]
    assert "17 transitions in 1 episode; 1 more row with no next state" in printed[0][1]


def test_flags_say_what_a_file_cannot(capsys):
    rows = "time,state,action,reward\n02/01/2025,Łódź,żółć,1\n01/01/2025,Płock,żółć,0\n03/01/2025,Łódź,żółć,0\n"
    Path("polish.csv").write_bytes(rows.encode("cp1250"))
    flags = ["--encoding", "cp1250", "--date-format", "%d/%m/%Y", "--gamma", "0.5", "--draws", "20", "--json"]
    assert main(["select", "polish.csv", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["policy"] == {"Płock": "żółć", "Łódź": "żółć"}


def test_flags_and_task_files_name_adjust_and_cluster():
    rows = "".join(f"s{i % 2},a{i // 2 % 2},{i % 5},{i % 7},{'mf'[i % 3 > 0]},{i // 4}\n" for i in range(40))
    Path("shops.csv").write_text("state,action,reward,age,sex,shop\n" + rows)
    Path("task.toml").write_text('version = 1\nhorizon = 1\n[columns]\nadjust = ["age", "sex"]\ncluster = "shop"\n')
    for flags in (["--task", "task.toml"], ["--horizon=1", "--column=adjust=age,sex", "--column=cluster=shop"]):
        log = load_job(build_parser().parse_args(["select", "shops.csv", *flags])).read("shops.csv", [])
        assert (list(log.adjust), len(set(log.cluster))) == (["age", "sex"], 10)
