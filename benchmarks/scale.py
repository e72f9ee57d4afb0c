"""How time and memory grow with the states and with the log."""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import pbppl
from common import FIRST_SEED, peak_gigabytes, print_table
from large import sparse_log, sparse_problem
from pbppl.cli import main as command


def measure(states: int, steps: int) -> tuple[float, float, float, float]:
    """CPU seconds and the process's peak gigabytes for `select`, and then the same once the fit is printed."""
    task, T = sparse_problem(states, FIRST_SEED)
    log, prior, began = sparse_log(task, T, steps, FIRST_SEED), pbppl.priors.dirichlet(T, 20), time.process_time()

    def so_far() -> tuple[float, float]:
        return time.process_time() - began, peak_gigabytes()

    fit = pbppl.select(log, task, prior)
    selected = so_far()
    str(fit)
    return *selected, *so_far()


def main() -> None:
    sizes = [(10_000, 400_000), (10_000, 4_000_000), (100_000, 400_000), (100_000, 4_000_000)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        print_table(
            ["States", "Transitions", "`select`, s", "Peak GB", "With the printout, s", "Peak GB"],
            ([f"{S:,}", f"{n:,}", *(f"{x:.2f}" for x in fresh.submit(measure, S, n).result())] for S, n in sizes),
        )


def _write_decisions(folder: Path, rows: int) -> None:
    """Twelve features, of which three matter. Treating where x0 > 0 gains 0.2 over treating half at random."""
    for part in range(rows // 500_000):
        rng = np.random.default_rng([FIRST_SEED, part])
        x = rng.normal(size=(500_000, 12))
        action = rng.integers(2, size=len(x))
        reward = x[:, 1] + np.sin(x[:, 2]) + 0.5 * action * x[:, 0] + rng.normal(size=len(x))
        pd.DataFrame(x).add_prefix("x").assign(action=action, reward=reward).to_parquet(folder / f"{part}.parquet")


def _verdict(folder: Path, saved: Path) -> list[str]:
    began = time.process_time()
    log = pbppl.read_log(folder, columns={"features": [f"x{j}" for j in range(12)]})
    fit = pbppl.select(log, pbppl.Task(horizon=1))
    str(fit)
    cells = [f"{time.process_time() - began:.0f}", f"{peak_gigabytes():.1f}"]
    fit.save(saved)
    return [*cells, "{:.4f} to {:.4f}".format(*fit.improvement.interval)]


def _acting(folder: Path, saved: Path) -> str:
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        assert command(["act", str(saved), str(folder)]) == 0
    return f"{peak_gigabytes():.1f}"


def long_logs() -> None:
    def row(rows: int) -> list[str]:
        with TemporaryDirectory() as name:
            paths = Path(name), Path(name, "_fit.nc")
            fresh.submit(_write_decisions, Path(name), rows).result()
            return [f"{rows:,}", *fresh.submit(_verdict, *paths).result(), fresh.submit(_acting, *paths).result()]

    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        header = ["Rows", "CPU seconds to the verdict", "Peak GB", "The gain's interval", "Peak GB of `pbppl act`"]
        print_table(header, map(row, (1_000_000, 10_000_000)))
