"""pbppl beside the results that benchmarks/outside.py saved: regret, budgets and time."""

import time
from concurrent.futures import Executor
from functools import partial

import numpy as np
import pandas as pd

import outside
import pbppl
from common import FIRST_SEED, mapped, mean_se, print_table
from effects import FAMILIES, LOGS, TRIALS, Problem
from worlds import WORLDS, extremes, true_value

SEEDS = range(FIRST_SEED, FIRST_SEED + LOGS)


def fitted(problem: Problem, **options: object) -> pbppl.Fit:
    rows = problem.features.assign(action=problem.action, reward=problem.reward)
    log = pbppl.read_log(rows, columns={"features": list(problem.features)})
    task = pbppl.Task(horizon=1, actions=len(problem.cost), cost=dict(enumerate(problem.cost)))
    return pbppl.select(log, task, **options)


def ours(family: str, seed: int, **options: object) -> dict:
    problem = (FAMILIES | TRIALS)[family](seed)
    chosen = fitted(problem, **options).act(problem.fresh).to_numpy(int)
    return {"regret": problem.regret(chosen), "value": problem.value(chosen)}


def _table(title: str, runs: dict[str, dict[str, list[float]]]) -> None:
    """From each family's regrets by method. The ratio's error is that of the paired differences."""

    def row(name: str, found: dict[str, list[float]]) -> list[str]:
        frame = pd.DataFrame(found)
        best = frame.drop(columns="pbppl").mean().idxmin()
        ratio = frame["pbppl"].mean() / frame[best].mean()
        error = (frame["pbppl"] - ratio * frame[best]).sem() / frame[best].mean()
        return [name, *(mean_se(frame[each], 1) for each in frame), f"{ratio:.2f} ± {error:.2f}"]

    methods = list(next(iter(runs.values())))
    overall = {method: np.mean([found[method] for found in runs.values()], axis=0) for method in methods}
    print_table([title, *methods, "Over the best peer"], [*(row(*each) for each in runs.items()), row("All", overall)])


def one_step(executor: Executor | None = None) -> None:
    peers = outside.saved("one_step")
    runs = {name: {"pbppl": mapped(partial(ours, name), SEEDS, executor)} | peers[name] for name in FAMILIES | TRIALS}

    def of(name: str, measure: str) -> dict[str, list[float]]:
        return {method: [run[measure] for run in each] for method, each in runs[name].items()}

    _table("Regret", {name: of(name, "regret") for name in FAMILIES})
    bold = [run["regret"] for run in mapped(partial(ours, "ACIC", caution=0), SEEDS, executor)]
    print(f"\nWith `caution=0`, which lets it take actions where they were never tried, ACIC has {mean_se(bold, 1)}.")
    values = ([name, *(mean_se(each, 0) for each in of(name, "value").values())] for name in TRIALS)
    print_table(["Value in the other half", *runs["NSW"]], values)


def _regret(name: str, seed: int) -> float:
    world = WORLDS[name][0]()
    best, random = extremes(name)
    fit = pbppl.select(world.sample(outside.STEPS, seed), world.task)
    return 100 * (best - true_value(world, fit)) / (best - random)


def many_steps(executor: Executor | None = None) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + outside.STEP_LOGS)
    peers = outside.saved("many_steps")
    _table("Regret", {name: {"pbppl": mapped(partial(_regret, name), seeds, executor)} | peers[name] for name in peers})


def _share_gains(seed: int, caution: float | None = None) -> list[float]:
    problem = FAMILIES["ACIC"](seed)
    free = Problem(**vars(problem) | {"cost": 0 * problem.cost})
    fit = fitted(free, budget=pbppl.Budget(0.5, {1: 1}), caution=caution)
    effect = problem.means[:, 1] - problem.means[:, 0]
    totals = (int(share * len(effect)) for share in (0.1, 0.2, 0.5))
    return [np.mean(effect * fit.act(problem.fresh, budget=total, seed=0).to_numpy(int)) for total in totals]


def budgets(executor: Executor | None = None) -> None:
    """Both treat the same number of the fresh rows at most."""
    theirs = np.array([run["gains"] for run in outside.saved("one_step")["ACIC"]["Causal forest"]])
    own = np.array(mapped(_share_gains, SEEDS, executor))
    bold = np.array(mapped(partial(_share_gains, caution=0), SEEDS, executor))
    named = {"Causal forest": theirs, "pbppl less that": own - theirs, "The same with `caution=0`": bold - theirs}
    print_table(["True gain", "10%", "20%", "50%"], ([name, *map(mean_se, each.T)] for name, each in named.items()))


def _regret_at(rows: int, seed: int) -> float:
    problem = outside.timed_problem(rows, seed)
    return problem.regret(fitted(problem).act(problem.fresh).to_numpy(int))


def longer(executor: Executor | None = None) -> None:
    sizes = (2000, 20_000, 200_000)
    regrets = (mean_se(mapped(partial(_regret_at, rows), SEEDS[:3], executor), 2) for rows in sizes)
    print_table(["Rows", *(f"{rows:,}" for rows in sizes)], [["Regret", *regrets]])


def seconds() -> None:
    def timed(n: int, seed: int, **options: object) -> float:
        problem = outside.timed_problem(n, seed)
        began = time.process_time()
        str(fitted(problem, **options))
        return time.process_time() - began

    timed(300, 0)
    rows = []
    for n, theirs in outside.saved("timing").items():
        seeds = range(FIRST_SEED, FIRST_SEED + len(theirs))
        plain = np.array([timed(int(n), seed) for seed in seeds])
        budgeted = np.array([timed(int(n), seed, budget=pbppl.Budget(0.2, {1: 1})) for seed in seeds])
        rows.append([f"{int(n):,}", *(mean_se(each, 2) for each in (theirs, plain, plain / theirs, budgeted / plain))])
    print_table(["Rows", "Causal forest, s", "Printed answer, s", "Over the forest", "With a budget, over none"], rows)
