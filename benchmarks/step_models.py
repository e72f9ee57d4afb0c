"""NumPyro models of the steps: regret with the right form and a wrong one, the solver, placebos, sampling and time."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context

import jax
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats

import measurements
import pbppl
from common import FIRST_SEED, mapped, mean_se, peak_gigabytes, print_table
from pbppl.domains.measured import World
from pbppl.features.models.density import Density
from pbppl.features.models.posterior import Posterior
from pbppl.features.models.rows import Evidence
from pbppl.features.models.sites import Sites
from pbppl.features.steps import as_task_sees, steps_of
from pbppl.modelling.precision import own_settings
from pbppl.modelling.settings import Settings
from step_worlds import CASES, KEPT_OUT, MEANS, linear_model, once, subscriber_value
from worlds import WORLDS, on_grid, uniform

LOGS = 4
SEEDS = range(FIRST_SEED, FIRST_SEED + LOGS)


def true_value(name: str, policy: Callable) -> float:
    """Of a function from rows to actions. One step has a closed form."""
    world = CASES[name].world
    if name == "Subscribers":
        return subscriber_value(policy)
    if name not in MEANS:
        return world.value(policy, 1000)
    rows = world.start(20_000, np.random.default_rng(0))
    return float(MEANS[name](rows, np.asarray(policy(rows), dtype=int)).mean())


def greedy(world: World, values: Callable) -> Callable:
    return lambda rows: np.array(world.task.actions)[values(rows).argmax(axis=1)]


@cache
def extremes(name: str) -> tuple[float, float]:
    """The values of the best policy, and of acting at random."""
    world, _, _, grid, draws = CASES[name]
    if name in MEANS:
        rows = world.start(20_000, np.random.default_rng(0))
        means = np.array([MEANS[name](rows, action) for action in (0, 1)])
        return means.max(axis=0).mean(), means.mean()
    best = true_value(name, greedy(world, on_grid(world, grid, draws)))
    return best, true_value(name, partial(uniform, len(world.task.actions)))


def regret(name: str, policy: Callable) -> float:
    best, random = extremes(name)
    return 100 * (best - true_value(name, policy)) / (best - random)


def regrets_of(name: str, steps: int, form: str, seed: int) -> tuple[float, float]:
    """Of the fit, and of plain Bayes, which is greedy on the model's own Q-values."""
    case = CASES[name]
    model = None if form == "none" else getattr(case, form)
    fit = pbppl.select(case.world.sample(steps, seed), case.world.task, model)
    plain = regret(name, greedy(case.world, fit._learned.prior.solved.values)) if model else np.nan
    return regret(name, fit.act), plain


def regrets(executor: Executor | None = None) -> None:
    def row(name: str, steps: int) -> list[str]:
        def run(form: str) -> np.ndarray:
            return np.transpose(mapped(partial(regrets_of, name, steps, form), SEEDS, executor))

        each = run("none")[0], run("right")[0], *run("wrong")
        return [name + "*" * (name in KEPT_OUT), *(mean_se(regrets, 0) for regrets in each)]

    header = ["World", "No prior", "Right form", "Wrong form", "Its plain Bayes"]
    print_table(header, (row(name, 300) for name in CASES))


def solver_regret(name: str, seed: int) -> float:
    """Of the Q-values that are solved from a world's own simulator, from the rows of a short log."""
    world = CASES[name].world if name in CASES else WORLDS[name][0]()
    fit = pbppl.select(world.sample(200, seed), world.task, pbppl.priors.simulator(world.step), lam=1)
    policy = greedy(world, fit._learned.prior.solved.values)
    if name in CASES:
        return regret(name, policy)
    best, random = measurements.extremes(name)
    return 100 * (best - measurements.true_value(world, policy)) / (best - random)


def solver(executor: Executor | None = None) -> None:
    names = list(dict.fromkeys([*WORLDS, *CASES]))
    kept_out = (*KEPT_OUT, "Inventory")
    found = [mean_se(mapped(partial(solver_regret, name), SEEDS[:3], executor), 1) for name in names]
    print_table(
        ["World", "Regret"], [[name + "*" * (name in kept_out), each] for name, each in zip(names, found, strict=True)]
    )


def said_better(seed: int) -> bool:
    world = once("Placebo", 12, lambda rows, action: 0.5 * rows["x0"].to_numpy())
    fit = pbppl.select(world.sample(200, seed), world.task, partial(linear_model, scale=3), lam=1)
    return fit.improvement.verdict.endswith("better")


def placebos(executor: Executor | None = None) -> None:
    said = mapped(said_better, range(FIRST_SEED, FIRST_SEED + 40), executor)
    print(f'With 26 loose coefficients at full trust, a placebo is "better" in {sum(said)} of {len(said)} logs.')


def ranks_of_truth(seed: int) -> np.ndarray:
    """Where each true latent number falls among 100 draws, for a log of machines that the prior itself made."""
    world, model = CASES["Machines"][:2]
    rows = world.table(60, FIRST_SEED).assign(episode=np.arange(60))
    features = {name: rows[name].to_numpy() for name in ("wear", "load")}
    truth = Predictive(model, num_samples=1)(jax.random.key(seed), features, rows.action.to_numpy())
    rows = rows.assign(next_wear=np.asarray(truth["next_wear"][0], float), reward=np.asarray(truth["reward"][0], float))
    log = as_task_sees(pbppl.read_log(rows, columns={"features": ["wear", "load", "hall"]}), world.task)
    with own_settings():
        evidence = Evidence.of(model, "machines", steps_of(log, world.task), log)
        density = Density.of(evidence, world.task, Sites.of(evidence, world.task))
    draws = [each.values for each in Posterior.of(density, Settings(num_chains=1), 100, seed).sample.evaluations()]
    return np.concatenate([np.sum([draw[name] < truth[name][0] for draw in draws], axis=0) for name in draws[0]])


def calibration(executor: Executor | None = None) -> None:
    ranks = np.array(mapped(ranks_of_truth, range(FIRST_SEED, FIRST_SEED + 100), executor))
    p = [stats.chisquare(np.histogram(each, np.linspace(0, 101, 6))[0]).pvalue for each in ranks.T]
    print(
        f"Over {len(ranks)} logs drawn from the prior, the true values' ranks are even: among the {len(p)} latent "
        f"numbers, the least p-value is {min(p):.2f}."
    )


def direct_nuts(name: str, steps: int) -> tuple[dict, float]:
    """NumPyro's own run, with its defaults and four chains, and its CPU seconds."""
    numpyro.enable_x64()
    world, model = CASES[name][:2]
    rows = world.table(steps, FIRST_SEED)
    features = {column: rows[column].to_numpy() for column in world.start(1, np.random.default_rng(0))}
    observed = {
        column: rows[column].to_numpy()
        for column in rows
        if column.startswith(("next_", "reward")) and rows[column].dtype == float
    }
    action = np.searchsorted(world.task.actions, rows.action)
    began = time.process_time()
    mcmc = MCMC(
        NUTS(handlers.condition(model, observed)),
        num_warmup=500,
        num_samples=500,
        num_chains=4,
        chain_method="sequential",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), features, action)
    return jax.device_get(mcmc.get_samples()), time.process_time() - began


def own_run(name: str, steps: int) -> tuple[dict, list[float]]:
    """The draws; and the CPU seconds of the policy, of the printed answer and of one more solve, and the peak GB."""
    world, model = CASES[name][:2]
    log = world.sample(steps, FIRST_SEED)
    began = time.process_time()
    fit = pbppl.select(log, world.task, model)
    chosen = time.process_time()
    repr(fit)
    printed = time.process_time()
    replace(fit._learned.prior.model).solved()
    solve = time.process_time() - printed
    return fit._learned.site_draws.posterior, [chosen - began, printed - began, solve, peak_gigabytes()]


def speed() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        theirs, direct = fresh.submit(direct_nuts, "Dosing", 2000).result()
        ours, costs = fresh.submit(own_run, "Dosing", 2000).result()
    gaps = [np.abs(ours[name].mean(axis=0) - draws.mean(axis=0)) / draws.std(axis=0) for name, draws in theirs.items()]
    print_table(
        [
            "CPU seconds: direct NUTS",
            "The policy",
            "The printed answer",
            "One solve",
            "Peak GB",
            "Largest gap of a mean, in SD",
        ],
        [[*(f"{each:.1f}" for each in (direct, *costs)), f"{max(map(np.max, gaps)):.2f}"]],
    )


def _demo(seed: int) -> list[float]:
    world = pbppl.domains.fields()
    log = world.sample(50, seed)
    fits = [pbppl.select(log, world.task, prior) for prior in (*world.priors.values(), None)]
    return [*map(world.value, fits), fits[0].improvement.verdict.endswith("better")]


def demo(executor: Executor | None = None) -> None:
    right, wrong, none, better = np.transpose(mapped(_demo, range(FIRST_SEED, FIRST_SEED + 20), executor))
    print(
        f"The right form is worth {mean_se(right, 0)}, the wrong one {mean_se(wrong, 0)} and no prior "
        f"{mean_se(none, 0)}. The first leads in {(right > np.maximum(wrong, none)).sum()} of {len(none)} logs, "
        f'and is called "better" in {better.sum():.0f}.'
    )
