"""Reading a large log, against pandas.

Each read runs in a fresh process, after its imports, with every core open to both libraries. The readers take turns,
and the medians are reported. Memory is the growth of the process's peak. pandas only loads the file, while pbppl
also checks every value and encodes the labels and episodes. Linux only.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset  # Imported here, so that neither reader is timed on it.
import pyarrow.parquet

import pbppl
from common import FIRST_SEED, print_table

STATES, ACTIONS, EPISODE_LENGTH = 1000, ("keep", "offer", "call", "wait"), 50
READERS = {
    "pandas": lambda path: (pd.read_csv if path.endswith(".csv") else pd.read_parquet)(path),
    "pbppl": pbppl.read_log,
}


def write_logs(folder: Path, rows: int) -> None:
    """Episodes of numbered states, named actions and noisy rewards, as log.csv and log.parquet."""
    rng = np.random.default_rng(FIRST_SEED)
    state, step = rng.integers(STATES, size=rows + 1), np.arange(rows)
    table = pa.table(
        {
            "episode": step // EPISODE_LENGTH,
            "state": state[:-1],
            "action": pa.array(ACTIONS).take(rng.integers(len(ACTIONS), size=rows)),
            "next_state": state[1:],
            "reward": rng.normal(size=rows).round(4),
            "terminated": step % EPISODE_LENGTH == EPISODE_LENGTH - 1,
        }
    )
    pyarrow.csv.write_csv(table, folder / "log.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    pyarrow.parquet.write_table(table, folder / "log.parquet")


def peak_megabytes() -> float:
    """Unlike getrusage, this does not inherit the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(reader: str, path: str) -> None:
    before, wall, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    read = READERS[reader](path)
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, peak_megabytes() - before, len(read)]))


def compare(path: Path, rows: int, repeats: int) -> list[list[str]]:
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    runs = {reader: [] for reader in READERS}
    for _ in range(repeats):
        for reader, results in runs.items():
            command = [sys.executable, __file__, reader, str(path)]
            *figures, read = json.loads(
                subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
            )
            assert read == rows
            results.append(figures)
    medians = {reader: np.median(results, axis=0) for reader, results in runs.items()}
    lines = [[reader, f"{wall:.2f}", f"{cpu:.2f}", f"{memory:,.0f}"] for reader, (wall, cpu, memory) in medians.items()]
    lines.append(["ratio", *(f"{ratio:.2f}" for ratio in medians["pbppl"] / medians["pandas"])])
    return [[path.suffix[1:], *line] for line in lines]


def main(rows: int = 10_000_000, repeats: int = 5) -> None:
    cores = len(os.sched_getaffinity(0))
    print(f"{rows:,} rows, {cores} cores, pandas {pd.__version__}, pyarrow {pa.__version__}.")
    with tempfile.TemporaryDirectory() as folder:
        write_logs(Path(folder), rows)
        lines = (line for name in ("log.csv", "log.parquet") for line in compare(Path(folder, name), rows, repeats))
        print_table(["File", "Reader", "Seconds", "CPU seconds", "Memory, MB"], lines)


if __name__ == "__main__":  # One of the fresh processes that `compare` starts.
    measure(*sys.argv[1:])
