"""How often the verdict is false, and how often the intervals of the gain and the value cover the truth.

A case draws one log, fits it, and knows the true value of the policy that comes back, and of its baseline.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

import pbppl
from common import FIRST_SEED, mapped, print_table, random_mdp
from pbppl import Log, Task, priors
from pbppl.domains import Domain

#: The model's own draws don't enter the verdict, so a few will do.
FEW = {"draws": 8}


@cache
def clinic(effect: float, seed: int = 0, horizon: int | None = None) -> Domain:
    """24 levels of health, which pay their level and drift. Each of 4 actions shifts the drift by up to `effect`."""
    level = np.arange(24)
    drift = effect * np.random.default_rng([seed, 7]).uniform(-1, 1, (24, 4, 1))
    T = np.exp(-0.5 * ((level - level[:, None, None] - drift) / 1.5) ** 2)
    reward = np.broadcast_to(level[:, None] / 23, (24, 4))
    task = Task(None if horizon else 0.9, horizon=horizon, reward=reward, start=np.full(24, 1 / 24), terminal=[])
    return Domain("A clinic.", task, T / T.sum(axis=-1, keepdims=True), {}, np.full((24, 4), 0.25))


def stays(world: Domain, steps: int, seed: int, policy: np.ndarray | None = None) -> Log:
    """Episodes that are cut off after 20 steps."""
    short = replace(world, task=replace(world.task, horizon=20))
    return short.sample(episodes=steps // 20, policy=policy, seed=seed)


def frequencies(log: Log, task: Task) -> np.ndarray:
    """The baseline "logged"."""
    visits = np.zeros(task.shape)
    state = task.states.find_all(log.states)[log.state]
    np.add.at(visits, (state, task.actions.find_all(log.actions)[log.action]), log.weights)
    visits[visits.sum(axis=1) == 0] = 1
    visits *= 1 if task.allowed is None else task.allowed | ~task.allowed.any(axis=1, keepdims=True)
    return visits / visits.sum(axis=1, keepdims=True)


def record(result: object, value: float, baseline: float) -> dict[str, object]:
    """`result` is a fit, or what `certify` gives."""
    gain = result.improvement
    believed = gain.posterior or gain
    return {
        "true gain": value - baseline,
        "gain error": gain.mean - (value - baseline),
        "gain width": np.ptp(gain.interval),
        "gain covered": gain.interval[0] - 1e-9 <= value - baseline <= gain.interval[1] + 1e-9,
        "value error": result.value.mean - value,
        "value width": np.ptp(result.value.interval),
        "value covered": result.value.interval[0] - 1e-9 <= value <= result.value.interval[1] + 1e-9,
        "better": gain.verdict.endswith("better"),
        "believed better": believed.verdict.endswith("better"),
    }


def judged(world: Domain, log: Log, prior: object = None, task: Task | None = None, **options: object) -> dict:
    fit = pbppl.select(log, task or world.task, prior, **FEW, **options)
    return record(fit, world.value(fit), world.value(options.get("baseline", frequencies(log, world.task))))


def flattery(seed: int = 1) -> object:
    """A prior that believes in effects where there are none."""
    return priors.dirichlet(clinic(1.0, seed).T, 50)


def in_clinic(effect: float, steps: int, prior: Callable[[], object] | None, seed: int, **options: object) -> dict:
    world = clinic(effect)
    return judged(world, stays(world, steps, seed), prior and prior(), seed=seed, **options)


def good_prior() -> object:
    return priors.dirichlet(clinic(0.8).T, 20)


def q_prior() -> object:
    return priors.normal(clinic(1.0, 1).optimal.Q - 1, 0.3)


def latent_prior() -> object:
    """Each action shifts the drift by an unknown amount."""
    import jax
    import numpyro
    import numpyro.distributions as dist

    def model() -> None:
        level = np.arange(24)
        drift = numpyro.sample("drift", dist.Normal(0, 1).expand([4]))
        chances = jax.nn.softmax(-0.5 * ((level - level[:, None, None] - drift[:, None]) / 1.5) ** 2)
        numpyro.sample("T", dist.Dirichlet(200 * chances + 1e-3))

    return model


def with_latent_sites(seed: int) -> dict:
    world = clinic(0)
    log = stays(world, 1000, seed)
    fit = pbppl.select(log, world.task, latent_prior(), lam=1, draws=200, seed=seed)
    return record(fit, world.value(fit), world.value(frequencies(log, world.task)))


def uneven(effect: float, seed: int) -> dict:
    """600 steps, of which 85% take the first action."""
    world = clinic(effect)
    return judged(world, stays(world, 600, seed, np.tile([0.85, 0.1, 0.04, 0.01], (24, 1))), seed=seed)


def with_noise(log: Log, noise: np.ndarray) -> Log:
    return Log.from_arrays(log.state, log.action, log.next_state, reward=log.reward + noise, episode=log.episode)


def lasting_differences(effect: float, seed: int, **options: object) -> dict:
    """Each person has a level of reward of their own, and keeps to one action most of the time.

    The log lists one habit's people after another's, which looks like a logger that changed.
    """
    world = clinic(effect)
    rng = np.random.default_rng([seed, 1])
    habits = 0.05 + 0.8 * np.eye(4)
    log = Log.concatenated([stays(world, 1000, 4 * seed + a, np.tile(habits[a], (24, 1))) for a in range(4)])
    log = with_noise(log, rng.normal(0, 0.3, log.n_episodes)[log.episode] + rng.normal(0, 0.1, len(log)))
    return judged(world, log, task=Task(0.9, states=24, actions=4, terminal=[]), seed=seed, **options)


def reduced(seed: int) -> dict:
    """As in a far larger log, only the mean and the variance of each transition's rewards are kept."""
    world = clinic(0)
    log = stays(world, 4000, seed)
    frame = with_noise(log, np.random.default_rng([seed, 1]).normal(0, 1, len(log))).to_frame()
    with tempfile.TemporaryDirectory() as folder, mock.patch("pbppl.data.reduction.REWARD_RECORDS", 1):
        frame[:2000].to_parquet(Path(folder, "0.parquet"))
        frame[2000:].to_parquet(Path(folder, "1.parquet"))
        counts = pbppl.read_log(folder)
    return judged(world, counts, task=replace(world.task, reward=None), seed=seed)


def with_horizon(seed: int) -> dict:
    world = clinic(0.5, horizon=10)
    return judged(world, world.sample(episodes=300, seed=seed), seed=seed)


def best_of_four(seed: int) -> dict:
    world = clinic(0)
    log = stays(world, 1000, seed)
    comparison = pbppl.compare(log, world.task, {str(i): flattery(i) for i in range(3)}, seed=seed, **FEW)
    fit = comparison[comparison.best]
    return record(fit, world.value(fit), world.value(frequencies(log, world.task)))


def fixed_policy(seed: int) -> dict:
    world = clinic(0.4)
    policy = world.optimal.policy
    result = pbppl.certify(stays(world, 2000, seed), world.task, policy, baseline=np.zeros(24), seed=seed)
    return record(result, world.value(policy), world.value(np.zeros(24)))


def counts_of_a_random_mdp(seed: int) -> dict:
    world = random_mdp(0)
    return judged(world, world.sample(10, seed=seed), seed=seed)


def tied(seed: int) -> dict:
    """A machine wears by 0 to 2 grades, and a service slows that."""
    moves = {"run": [0, 1, 2], "service": [-1, 0, 1], "replace": {"from": 0, "by": [0, 1]}}
    reward = -np.column_stack([np.arange(30) / 10, np.arange(30) / 10 + 0.7, np.full(30, 8)])
    task = Task.from_offsets(0.9, moves, states=30, tied=True, reward=reward, start=0, terminal=[])
    chances = np.array([[0.3, 0.4, 0.3], [0.2, 0.5, 0.3], [0.9, 0.1, 0]])
    world = Domain("A machine.", task, chances, {}, np.tile([0.6, 0.35, 0.05], (30, 1)))
    return judged(world, world.sample(steps=400, seed=seed), seed=seed)


def wet_chicken(seed: int) -> dict:
    world = pbppl.domains.wet_chicken()
    return judged(world, world.sample(steps=10_000, seed=seed), world.priors["simulator"], seed=seed)


def one_step(segments: int, offers: int, rows: int, spread: float, seed: int) -> dict:
    """Clicks at about 5%."""
    rate = 0.05 * np.exp(spread * np.random.default_rng(0).normal(size=(segments, offers)))
    rng = np.random.default_rng([seed, 1])
    frame = pd.DataFrame({"state": rng.integers(segments, size=rows), "action": rng.integers(offers, size=rows)})
    frame["reward"] = 1 * (rng.random(rows) < rate[frame.state, frame.action])
    log = pbppl.read_log(frame)
    fit = pbppl.select(log, Task(horizon=1, states=segments, actions=offers), seed=seed, **FEW)
    return record(fit, rate[range(segments), fit.policy].mean(), (rate * frequencies(log, fit.task)).sum() / segments)


@cache
def sparse_world() -> Domain:
    """A 38 × 38 grid. Three actions move right with different slips, and the last column pays by its row."""
    rng = np.random.default_rng(0)
    row, column = np.divmod(np.arange(38 * 38), 38)
    reached = np.clip(row[:, None] + [-1, 0, 1], 0, 37) * 38 + np.minimum(column + 4, 37)[:, None]
    successors = np.repeat(reached[:, None], 3, axis=1)
    T = rng.dirichlet([2, 2, 2], (38 * 38, 3)) * 0.5 + 0.5 * np.eye(3)
    dense = np.zeros((38 * 38, 3, 38 * 38))
    np.add.at(dense, (np.arange(38 * 38)[:, None, None], np.arange(3)[:, None], successors), T)
    reward = np.broadcast_to((column == 37) * row / 37, dense.shape)
    start = (column < 4) / (column < 4).sum()
    task = Task(0.98, reward=reward, start=start, terminal=np.flatnonzero(column == 37).tolist())
    return Domain("A sparse grid.", task, dense, {}, np.full((38 * 38, 3), 1 / 3))


def sparse(seed: int) -> dict:
    return judged(sparse_world(), sparse_world().sample(episodes=1000, seed=seed), seed=seed)


@cache
def lake_world() -> Domain:
    """A slippery 6 × 6 lake, on which acting at random reaches the goal once in a hundred episodes."""
    import gymnasium
    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    return pbppl.domains.from_gymnasium(gymnasium.make("FrozenLake-v1", desc=generate_random_map(6, 0.9, 1)))


def lake(seed: int) -> dict:
    return judged(lake_world(), lake_world().sample(episodes=300, seed=seed), seed=seed)


@cache
def inventory_world() -> Domain:
    """Up to 15 in stock, orders of 0 to 6, and Poisson demand. A sale earns 2, a unit costs 1, and storing it 0.1."""
    demand = np.arange(30)
    T = np.zeros((16, 4, 16))
    reward = np.zeros((16, 4))
    for stock, action in np.ndindex(16, 4):
        held = min(stock + 2 * action, 15)
        chance = stats.poisson.pmf(demand, 3) / stats.poisson.cdf(29, 3)
        np.add.at(T[stock, action], np.maximum(held - demand, 0), chance)
        reward[stock, action] = 2 * chance @ np.minimum(demand, held) - 2 * action - 0.1 * held
    task = Task(0.9, reward=reward, start=0, terminal=[])
    return Domain("An inventory.", task, T, {}, np.tile([0.3, 0.4, 0.2, 0.1], (16, 1)))


def inventory(seed: int) -> dict:
    world = inventory_world()
    log = stays(world, 2000, seed)
    log = with_noise(log, np.random.default_rng([seed, 1]).standard_t(3, len(log)))
    return judged(world, log, task=replace(world.task, reward=None), seed=seed)


def chain_by_theorem_2(seed: int) -> dict:
    world = pbppl.domains.chain()
    return judged(world, world.sample(20, seed=seed), world.priors["misleading"], bound="paper", k=200, seed=seed)


def puddle(seed: int) -> dict:
    world = pbppl.domains.puddle()
    return judged(world, world.sample(20, seed=seed), world.priors["old agent"], seed=seed)


icu_world = cache(pbppl.domains.icu_sepsis)


def icu(seed: int) -> dict:
    world = icu_world()
    return judged(world, world.sample(episodes=17_000, seed=seed), seed=seed)


#: Each case, and its number of logs.
CASES: dict[str, tuple[Callable[[int], dict], int]] = {
    "Placebo, 1,000 steps": (partial(in_clinic, 0, 1000, None), 100),
    "Placebo, 10,000 steps": (partial(in_clinic, 0, 10_000, None), 100),
    "Placebo, flattering prior": (partial(in_clinic, 0, 1000, flattery), 100),
    "Placebo, flattering prior on Q": (partial(in_clinic, 0, 1000, q_prior), 100),
    "Placebo, latent sites": (with_latent_sites, 20),
    "Placebo, thin and uneven": (partial(uneven, 0), 100),
    "Placebo, lasting differences": (partial(lasting_differences, 0, split="episodes"), 100),
    "Placebo, the same in order of habit": (partial(lasting_differences, 0), 20),
    "Placebo, reduced log": (reduced, 100),
    "Placebo, best of four": (best_of_four, 100),
    "Placebo, one step, 30 offers": (partial(one_step, 1, 30, 6000, 0), 100),
    "Clinic, 1,000 steps": (partial(in_clinic, 1, 1000, None), 100),
    "Clinic, 2,000 steps, good prior": (partial(in_clinic, 1, 2000, good_prior), 100),
    "Clinic, thin and uneven": (partial(uneven, 1), 100),
    "Clinic, lasting differences": (partial(lasting_differences, 1, split="episodes"), 100),
    "Clinic, the same in order of habit": (partial(lasting_differences, 1), 20),
    "Clinic, holdout": (partial(in_clinic, 1, 4000, None, holdout=0.5, baseline=np.full((24, 4), 0.25)), 100),
    "Clinic, horizon of 10": (with_horizon, 100),
    "Clinic, `certify`": (fixed_policy, 100),
    "Counts, 10 a pair": (counts_of_a_random_mdp, 100),
    "Tied pairs, one run": (tied, 100),
    "Wet Chicken, one run": (wet_chicken, 100),
    "One step, 12 segments": (partial(one_step, 12, 5, 10_000, 0.5), 100),
    "Sparse, 1,444 states": (sparse, 20),
    "ICU-Sepsis, γ = 1": (icu, 20),
    "Lake, rare successes": (lake, 100),
    "Inventory, heavy-tailed rewards": (inventory, 100),
    "Chain, Theorem 2, wrong prior": (chain_by_theorem_2, 100),
    "Puddle, prior on Q": (puddle, 100),
}


def run(name: str, seeds: range, executor: Executor | None = None) -> pd.DataFrame:
    logs = pd.DataFrame(mapped(CASES[name][0], seeds, executor))
    for estimate in ("gain", "value"):
        oracle = 2 * 1.96 * np.sqrt(np.mean(logs[f"{estimate} error"] ** 2))
        logs[f"{estimate} ratio"] = logs[f"{estimate} width"] / oracle
    return logs.assign(strength=logs["true gain"] / np.sqrt(np.mean(logs["gain error"] ** 2)))


def rate(hits: pd.Series) -> str:
    """A share in percent, with its binomial error."""
    if len(hits) < 10:
        return ""
    return f"{100 * hits.mean():.1f} ± {100 * np.sqrt(hits.mean() * (1 - hits.mean()) / len(hits)):.1f}"


def line(name: str, logs: pd.DataFrame) -> list[object]:
    no_gain = logs[logs["true gain"] <= 1e-9]
    return [
        name,
        len(logs),
        rate(no_gain["better"]),
        rate(no_gain["believed better"]),
        rate(logs["gain covered"]),
        rate(logs["value covered"]),
        f"{logs['gain ratio'].median():.2f}",
        f"{logs['value ratio'].median():.2f}",
        rate(logs["better"][logs["true gain"] > 1e-9]),
        f"{abs(logs['strength'].median()):.1f}",
    ]


def audit(executor: Executor | None = None) -> None:
    results = {name: run(name, range(FIRST_SEED, FIRST_SEED + n), executor) for name, (_, n) in CASES.items()}
    every = pd.concat(results.values())
    header = ["Case", "Logs", 'False "better"', "By the model", "Gain covered", "Value covered"]
    header += ["Gain's width", "Value's width", "Power", "True gain in SE"]
    print_table(header, [line(name, logs) for name, logs in results.items()], detail=True)
    weakest = sorted(results, key=lambda name: results[name][["gain covered", "value covered"]].mean().min())[:3]
    boldest = max((name for name in results if name.startswith("Placebo")), key=lambda n: results[n].better.mean())
    shown = {f"All {len(results)} cases": every} | {name: results[name] for name in (boldest, *weakest)}
    print_table(header[:-1], [line(name, logs)[:-1] for name, logs in shown.items()])
