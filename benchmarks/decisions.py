"""Budgets, targeting and expert loggers, in worlds whose truth is known, each as a table and as features."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import softmax

import pbppl
from common import FIRST_SEED, mapped, mean_se, print_table
from worlds import WORLDS, extremes, solved, true_value

SPACES = {"Table": {"state": "cell"}, "Features": {"features": ["x", "y", "noise"]}}
ONCE = pbppl.Task(horizon=1, actions=3)
USES = np.array([0, 1, 2])
LIMIT = 0.3
ROWS = 2000
LOGS = 50
#: Each action's mean reward, from an (n, 1) x and y.
EFFECTS = {
    "differ": lambda x, y: y + np.hstack([0 * x, 0.3 + 0.4 * x, 0.4 + 0.5 * np.sin(1.5 * y)]),
    "one is best": lambda x, y: y + np.hstack([0 * x, 0.15 + 0 * x, 0.05 * np.sin(x)]),
    "waves": lambda x, y: 0.3 * np.sin(1.5 * x + [0, 2.1, 4.2]) + 0.2 * np.sin(2 * y + [1, 3, 5]),
    "steps": lambda x, y: np.hstack([0 * x, 0.4 * np.sign(x), 0.3 * np.sign(y) - 0.1]) + x * y / 2,
}


def people(n: int, space: str, effects: str, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows, and their (n, 3) mean rewards. For a table those are the same within each of 16 cells."""
    place = rng.uniform(-2, 2, (n, 2))
    corner = np.floor(place)
    rows = pd.DataFrame({"x": place[:, 0], "y": place[:, 1], "noise": rng.normal(size=n)})
    x, y = np.hsplit(corner + 0.5 if space == "Table" else place, 2)
    return rows.assign(cell=(corner @ [4, 1] + 10).astype(int)), EFFECTS[effects](x, y)


def fitted(space: str, effects: str, seed: int, logger=lambda rows, means: 0 * means + 1 / 3, **options) -> tuple:
    """A fit, and fresh rows with their means."""
    rng = np.random.default_rng([seed, 5])
    rows, means = people(ROWS, space, effects, rng)
    action = rng.multinomial(1, logger(rows, means)).argmax(axis=1)
    rows = rows.assign(action=action, reward=means[np.arange(ROWS), action] + rng.normal(size=ROWS))
    fit = pbppl.select(pbppl.read_log(rows, columns=SPACES[space]), ONCE, **options)
    return fit, *people(20_000, space, effects, rng)


def earned(chosen: pd.Series, means: np.ndarray) -> float:
    return float(means[np.arange(len(means)), chosen.to_numpy(int)].mean())


def holds(interval: tuple[float, float], truth: float) -> bool:
    return interval[0] - 1e-9 <= truth <= interval[1] + 1e-9


def _budgeted(space: str, seed: int) -> list[float]:
    fit, fresh, means = fitted(space, "differ", seed, budget=pbppl.Budget(LIMIT, dict(enumerate(USES))))
    chosen = fit.act(fresh, seed=0)
    curve = fit.budget_curve()
    truths = [earned(fit.act(fresh, budget=limit * len(fresh), seed=0), means) - means.mean() for limit in curve.limit]
    single = fit._assessment.targeting.action
    at_random = means[:, 0].mean() + LIMIT / max(USES[single], LIMIT) * (means[:, single] - means[:, 0]).mean()
    return [
        USES[chosen.to_numpy(int)].mean() / LIMIT,
        100 * np.mean(list(map(holds, zip(curve.lower, curve.upper, strict=True), truths))),
        100 * holds(fit.targeting.interval, earned(chosen, means) - at_random),
    ]


def _targeted(space: str, effects: str, seed: int) -> list[float]:
    fit, fresh, means = fitted(space, effects, seed)
    truth = earned(fit.act(fresh), means) - means[:, fit._assessment.targeting.action].mean()
    return [100 * holds(fit.targeting.interval, truth), 100 * fit.targeting.verdict.endswith("better")]


def budgets(executor: Executor | None = None) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + LOGS)
    columns = []
    for space in SPACES:
        works = partial(_budgeted, space), *(partial(_targeted, space, each) for each in ("differ", "one is best"))
        use, *rates = np.hstack([mapped(work, seeds, executor) for work in works]).T
        columns.append([mean_se(use), *(mean_se(rate, 0) for rate in rates)])
    titles = [
        "Use on new rows, over the limit",
        "The curve's intervals cover, %",
        "`targeting` covers, with a budget, %",
        *(f"{case}: {rate}, %" for case in ("Effects differ", "One action is best") for rate in ("covers", '"better"')),
    ]
    print_table(["", *SPACES], zip(titles, *columns, strict=True))


def _over_expert(space: str, effects: str, blind: bool, seed: int) -> float:
    """In points, of which acting at random loses 100 to the best policy."""

    def logger(rows: pd.DataFrame, means: np.ndarray) -> np.ndarray:
        mixed_up = blind & rows.cell.isin([1, 14]).to_numpy()[:, None]
        ranks = means.argsort(axis=1).argsort(axis=1)
        return 0.03 + 0.91 * softmax(50 * np.where(mixed_up, ranks == 1, ranks), axis=1)

    fit, fresh, means = fitted(space, effects, seed, logger)
    gain = earned(fit.act(fresh), means) - (logger(fresh, means) * means).sum(axis=1).mean()
    return 100 * gain / (means.max(axis=1).mean() - means.mean())


def _over_expert_steps(name: str, seed: int) -> float:
    world = WORLDS[name][0]()
    count = len(world.task.actions)

    def logger(frame: pd.DataFrame) -> np.ndarray:
        return 0.1 / count + 0.9 * np.eye(count)[solved(name)(frame).argmax(axis=1)]

    fit = pbppl.select(replace(world, logging_policy=logger).sample(ROWS, seed), world.task)
    best, random = extremes(name)
    return 100 * (true_value(world, fit) - true_value(world, logger)) / (best - random)


def experts(executor: Executor | None = None) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + 20)
    cases = {
        f"{space}, {effects}{', blind spots' * blind}": partial(_over_expert, space, effects, blind)
        for space, effects, blind in product(SPACES, ("waves", "steps"), (False, True))
    }
    cases |= {f"Features, {name}": partial(_over_expert_steps, name) for name in ("Dosing", "Inventory", "Wet Chicken")}
    gains = {name: np.sort(mapped(work, seeds, executor)) for name, work in cases.items()}
    rows = ([name, mean_se(each, 1), f"{each[:2].mean():.1f}"] for name, each in gains.items())
    print_table(["Gain over the logger", "Mean", "Worst tenth"], rows)
