"""Measurements as the state: regret against a peer and with priors, the verdict's audit, and time and memory."""

import time
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
import pandas as pd

import pbppl
from common import FIRST_SEED, mapped, mean_se, peak_gigabytes, print_table
from fitted_trees import fitted_trees
from pbppl.domains.measured import dosing
from verdicts import record
from worlds import WORLDS, GridValues, extremes, inventory, offers, solved, true_value, wet_chicken

LOGS = 4
SIZES = (500, 2000, 10_000)
#: How far off a good prior's constants are.
ERROR = 0.12


def prior_of(name: str, kind: str) -> object:
    """The Q-values of a world that is a little off; or, for a wrong prior, those with the actions reversed."""
    if kind == "no prior":
        return None
    good = solved(name, ERROR)
    return pbppl.priors.values(good if kind == "good prior" else GridValues(good.grid, good.q[:, ::-1]))


def regret(name: str, steps: int, method: str, seed: int) -> tuple[float, float]:
    """From 0 for the best policy to 100 for acting at random; and the CPU seconds of the fit."""
    world = WORLDS[name][0]()
    if method == "ExtraTrees":
        fit = partial(fitted_trees, world.table(steps, seed), world.task, seed)
    else:
        fit = partial(pbppl.select, world.sample(steps, seed), world.task, prior_of(name, method))
    began = time.process_time()
    policy = fit()
    seconds = time.process_time() - began
    best, random = extremes(name)
    return 100 * (best - true_value(world, policy)) / (best - random), seconds


def regrets(executor: Executor | None = None) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + LOGS)
    cases = [(steps, method) for steps in SIZES for method in ("ExtraTrees", "no prior")]
    cases[2:2] = [(500, "good prior"), (500, "wrong prior")]
    rows = []
    seconds = {}
    for steps, method in cases:
        runs = np.array([mapped(partial(regret, name, steps, method), seeds, executor) for name in WORLDS])
        rows.append([f"{steps:,}", method, *(mean_se(each, 0) for each in runs[..., 0])])
        rows[-1].append(mean_se(runs[..., 0].mean(axis=0), 1))
        seconds[steps, method] = runs[..., 1]
    print_table(["Steps", "Method", *WORLDS, "Mean"], rows)
    timed = [[method, *(mean_se(each, 1) for each in seconds[10_000, method])] for method in ("ExtraTrees", "no prior")]
    print_table(["CPU seconds at 10,000 steps", *WORLDS], timed)


#: Each case's world, and the world whose Q-values are its prior. A placebo's prior believes in the real effects.
CASES = {
    "One step": (offers, None),
    "One step, placebo, flattering prior": (partial(offers, effect=0), "One step"),
    "Dosing, good prior": (dosing, "Dosing"),
    "Dosing, placebo": (partial(dosing, 0, 0), None),
    "Dosing, placebo, flattering prior": (partial(dosing, 0, 0), "Dosing"),
    "Wet Chicken, 5 long runs": (wet_chicken, None),
    "Inventory": (inventory, None),
}
AUDITED = 16


@cache
def logger_value(case: str) -> float:
    world = CASES[case][0]()
    return true_value(world, world.logging_policy)


def judged(case: str, seed: int, steps: int = 500) -> dict[str, object]:
    make, believed = CASES[case]
    world = make()
    fit = pbppl.select(world.sample(steps, seed), world.task, believed and prior_of(believed, "good prior"))
    return record(fit, logger_value(case) if "placebo" in case else true_value(world, fit), logger_value(case))


def audit(executor: Executor | None = None) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + AUDITED)
    runs = {case: pd.DataFrame(mapped(partial(judged, case), seeds, executor)) for case in CASES}

    def row(case: str, found: pd.DataFrame) -> list[str]:
        counts = [f"{found[name].sum()} of {len(found)}" for name in ("better", "gain covered", "value covered")]
        oracle = 2 * 1.96 * np.sqrt((found["gain error"] ** 2).mean())
        errors = [mean_se(found[name], 2) for name in ("true gain", "gain error")]
        return [case, *errors, *counts, f"{found['gain width'].median() / oracle:.1f}"]

    header = ["Case", "True gain", "Its error", "Said better", "Gain covered", "Value covered", "Width over oracle's"]
    print_table(header, (row(case, found) for case, found in runs.items()))


def _costs(steps: int, columns: int) -> list[str]:
    world = inventory(columns=columns)
    log = world.sample(steps, FIRST_SEED)
    began = time.process_time()
    fit = pbppl.select(log, world.task)
    fitted = time.process_time()
    fit.act(log.features[:steps])
    return [f"{fitted - began:.1f}", f"{time.process_time() - fitted:.1f}", f"{peak_gigabytes():.1f}"]


def scale() -> None:
    """On the inventory world. The memory is the whole process's, with the log in it."""
    sizes = [(10_000, 10), (10_000, 100), (10_000, 20), (100_000, 20), (1_000_000, 20)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        print_table(
            ["Steps", "Columns", "CPU seconds to fit", "To act on as many rows", "Peak GB"],
            ([f"{steps:,}", columns, *fresh.submit(_costs, steps, columns).result()] for steps, columns in sizes),
        )
