"""How long the printed answer takes, against the bare choice of release 0.1.0, and what fewer folds would cost."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pbppl
from common import FIRST_SEED, mean_se, print_table, random_mdp
from large import sparse_log, sparse_problem

RELEASE = "511f176"
CHECKOUT = Path(__file__).parents[1]
#: How many logs of each problem are timed.
PROBLEMS = {"500 states": 5, "ICU-Sepsis": 5, "100,000 states": 2}


def arguments(name: str, seed: int) -> tuple:
    """A log, a task and the true prior. Only names that the release has are used."""
    if name == "500 states":
        domain = random_mdp(seed, 500, 4, 10, 0.95)
        return domain.sample(steps=40_000, seed=seed), domain.task, pbppl.priors.dirichlet(domain.T, 20)
    if name == "ICU-Sepsis":
        domain = pbppl.domains.icu_sepsis()
        return domain.sample(episodes=17_000, seed=seed), domain.task, pbppl.priors.dirichlet(domain.T, 200)
    task, T = sparse_problem(100_000, seed)
    return sparse_log(task, T, 4_000_000, seed), task, pbppl.priors.dirichlet(T, 20)


def print_seconds(name: str, printed: bool) -> None:
    """For each log, the CPU seconds until the choice, and until the end."""
    for seed in range(FIRST_SEED, FIRST_SEED + PROBLEMS[name]):
        given = arguments(name, seed)
        began = time.process_time()
        fit = pbppl.select(*given)
        _ = fit.policy
        chosen = time.process_time()
        if printed:
            str(fit)
        print(chosen - began, time.process_time() - began)


def seconds(source: Path | str, name: str, printed: bool) -> np.ndarray:
    """In a fresh process that imports pbppl from the `source` folder."""
    command = [sys.executable, __file__, name, *["printed"] * printed]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)}, text=True)
    return np.loadtxt(output.splitlines()).T


def answer() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", RELEASE, "pbppl"], cwd=CHECKOUT)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        for name in PROBLEMS:
            bare = seconds(release, name, False)[0]
            chosen, printed = seconds(CHECKOUT, name, True)
            rows.append([name, *(mean_se(x, 2) for x in (bare, chosen, printed)), mean_se(printed / bare, 1)])
    print_table(["CPU seconds", "Bare choice", "Policy", "Printed answer", "Over the bare choice"], rows)


def folds() -> None:
    """What a policy loses by learning without one fold is the bias of its cross-fitted value."""
    counts = (10, 5, 3)
    losses = []
    for seed in range(FIRST_SEED, FIRST_SEED + 4):
        task, T = sparse_problem(5_000, seed)
        log = sparse_log(task, T, 210_000, seed)
        steps = log.to_frame()
        fit = pbppl.select(log, task)
        se = np.ptp(fit.value.interval) / (2 * 1.96)
        parts = [pbppl.select(pbppl.read_log(steps[: len(steps) - len(steps) // k]), task) for k in counts]
        whole, *rest = (pbppl.evaluate(task, T, each.policy)[0] for each in (fit, *parts))
        losses.append((whole - np.array(rest)) / se)
    print_table(
        ["Folds", *map(str, counts)], [["Bias, in standard errors", *(mean_se(x, 2) for x in np.transpose(losses))]]
    )


if __name__ == "__main__":
    print_seconds(sys.argv[1], "printed" in sys.argv)
