"""What is too large is refused before it is allocated, and what is not needed is not imported."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from pbppl import InputError, Log, Task, read_log, select

#: With 1 GB more than the imports take. Each attempt would need several, or hundreds.
CAPPED = """
import resource, sys
import numpy as np, pandas as pd, pbppl
from pbppl import Log, Task, priors
from pbppl.cli import main

for command in (["--help"], ["select", "log.csv", "--task", "task.toml", "--prior", "old.csv", "--json"]):
    try:
        assert main(command) == 0
    except SystemExit as exit:
        assert exit.code == 0
assert not {"jax", "numpyro", "arviz", "dask", "minari", "polars"} & sys.modules.keys()

cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
ids, dense = np.arange(5000), np.broadcast_to(1e-5, (100_000, 4, 100_000))
log = Log.from_arrays([0], [0], [1], reward=[1])
for attempt in (
    lambda: Task(0.9, states=10**30),
    lambda: Task(0.9, states=10**5, actions=10**4),
    lambda: Task.from_offsets(0.9, {"go": list(range(5000))}, states=100_000),
    lambda: pbppl.select(Log.from_arrays(ids, ids[::-1], ids, reward=-ids), Task(0.9)),
    lambda: pbppl.solve(Task(0.9, reward=np.zeros((100_000, 4))), dense),
    lambda: priors.dirichlet(dense, 1),
    lambda: priors.from_log(log, 1)(Task(0.9, states=100_000, actions=4)),
    lambda: Log.from_counts(dense),
    lambda: Log.from_arrays(*np.broadcast_to(0, (3, 10**9))),
    lambda: pbppl.read_log("long.csv.gz"),
    lambda: pbppl.read_log("long.csv.gz", columns={"features": "state"}),
    lambda: pbppl.read_log(pd.DataFrame({"x": range(500_000), "action": 0}), columns={"features": "x"}),
    lambda: pbppl.read_log(pd.DataFrame(np.zeros((4_000_000, 2), np.int8), columns=["state", "action"])),
):
    try:
        attempt()
    except pbppl.InputError as error:
        print("refused", str(error).rpartition("PBPPL_MAX_")[2])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_refusals_under_a_memory_cap_and_a_command_without_jax(tmp_path):
    (tmp_path / "task.toml").write_text("version = 1\ngamma = 0.5\n")
    (tmp_path / "log.csv").write_text("state,action,next_state,reward\n0,0,1,1\n1,0,0,0\n")
    (tmp_path / "old.csv").write_text("state,action,next_state\n0,0,0\n")
    rows = gzip.compress(b"0,0,0\n" * 10**6)
    (tmp_path / "long.csv.gz").write_bytes(gzip.compress(b"state,action,next_state\n") + rows * 500)
    run = subprocess.run([sys.executable, "-c", CAPPED], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    limits = [line.split()[1].rstrip(".") for line in run.stdout.splitlines() if line.startswith("refused")]
    assert limits[:8] == ["STATES", "ROWS", "SPARSE_ENTRIES", "ROWS", *["DENSE_ENTRIES"] * 4]
    assert limits[8:] == ["TRANSITIONS", "TRANSITIONS", "FEATURE_CELLS", "FEATURE_CELLS", "TRANSITIONS"]


def test_a_narrow_log_of_features_counts_for_its_rows():
    rows = pd.DataFrame(np.zeros((2_000_000, 2), np.int8), columns=["x", "action"])
    with pytest.raises(InputError, match="2,000,000 rows of the data frame make 202,000,000 cells, past the limit"):
        read_log(rows, columns={"features": "x"})


def test_the_user_sets_a_limit(monkeypatch):
    frame = pd.DataFrame({"state": range(6), "action": 0})
    monkeypatch.setenv("PBPPL_MAX_STATES", "5")
    with pytest.raises(InputError, match="column 'state', has 6 states, past the limit of 5. Bin"):
        read_log(frame)
    monkeypatch.setenv("PBPPL_MAX_STATES", "2e6")
    assert Task(0.9, states=1_000_001).shape[0] == 1_000_001
    monkeypatch.setenv("PBPPL_MAX_STATES", "lots")
    with pytest.raises(InputError, match="PBPPL_MAX_STATES is 'lots'"):
        read_log(frame)


@pytest.mark.parametrize(("shape", "value"), [((50,), 1 + 0.5 * 0), ((50, 1, 1), 0 + 0.5 * 1)])
def test_a_broadcast_reward_is_never_spread_out(monkeypatch, shape, value):
    monkeypatch.setenv("PBPPL_MAX_DENSE_ENTRIES", "100")
    reward = np.broadcast_to((np.arange(50) == 1).reshape(shape), (50, 1, 50))
    log = Log.from_arrays([0, 1] * 500, [0] * 1000, [1, 2] * 500)
    fit = select(log, Task(0.5, reward=reward, start=0, terminal=[2]), draws=40)
    assert fit.evaluate().mean == pytest.approx(value, abs=0.01)


def test_draws_and_counts_past_their_limits():
    counts = np.ones((2, 1, 2))
    task = Task(0.9, reward=[[0], [1]])
    with pytest.raises(InputError, match="1,000,000,000 draws, past the limit.*PBPPL_MAX_DRAWS"):
        select(Log.from_counts(counts), task, draws=10**9)
    with pytest.raises(InputError, match="too large for a float"):
        select(Log.from_counts(counts), task, draws=10**400)
    for huge in (1e18, 1e19, 1e308):
        with pytest.raises(InputError, match="counts add up to"):
            Log.from_counts(huge * counts)
    most = Log.from_counts(2.5e14 * counts)
    assert select(most, task, draws=10).value.mean == pytest.approx(5)
    with pytest.raises(InputError, match="holdout can split fewer"):
        select(most, task, holdout=0.5)


@pytest.mark.parametrize("columns", [{}, {"features": "state"}])
def test_a_reward_that_would_overflow(columns):
    frame = pd.DataFrame({"state": [0, 1, 0], "action": 0, "reward": [1, -1e100, 1]})
    with pytest.raises(InputError, match="size 1e\\+100 is past the limit"):
        select(read_log(frame, columns=columns), Task(0.9))
