"""The size of log at which half the logs guarantee a gain, beside the normal limit.

Each size comes from a staircase: after a log that guarantees a gain the next is smaller, and otherwise larger. A
logistic curve through the results gives the middle.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import expit

import pbppl
from common import FIRST_SEED, print_table, random_mdp
from pbppl import Log, Task
from pbppl.api.select import resolve as resolve_space
from pbppl.assessment.guarantees import Guarantees
from pbppl.domains import Domain
from pbppl.study.options import Options

DELTA = 0.05
#: The steps in a logged episode of the many-step worlds.
LENGTH = 10


def half_size(guarantees: Callable[[int, int], bool], size: float, logs: int) -> tuple[float, float]:
    """The size at which `guarantees(size, seed)` is true half the time, and its standard error."""
    sizes = []
    results = []
    for seed in range(FIRST_SEED, FIRST_SEED + logs):
        sizes.append(np.log(size))
        results.append(guarantees(round(size), seed))
        step = 1.3 if len(set(results)) == 2 else 1.7
        size = size / step if results[-1] else size * step
    centre = np.mean(sizes)
    X = np.column_stack([np.ones(logs), sizes - centre])
    prior = np.diag([0, 1 / 8**2])  # It keeps the slope finite if the results never overlap.
    beta = np.zeros(2)
    for _ in range(50):
        p = expit(X @ beta)
        information = X.T * (p * (1 - p)) @ X + prior
        beta += np.linalg.solve(information, X.T @ (results - p) - prior @ beta)
    gradient = np.array([-1, beta[0] / beta[1]]) / beta[1]
    middle = np.exp(centre - beta[0] / beta[1])
    return middle, middle * np.sqrt(gradient @ np.linalg.solve(information, gradient))


def shown(size: float, se: float | None = None) -> str:
    digits = -int(np.log10(se or size / 10)) + 1
    return f"{round(size, digits):,.0f}" + (f" ± {round(se, digits):,.0f}" if se else "")


def fixed_row(
    name: str, draw: Callable[[int, int], Log], task: Task, policy: np.ndarray, logger: np.ndarray, normal: float
) -> list[str]:
    """For a fixed policy against the logger."""

    def guarantees(size: int, seed: int) -> bool:
        space = resolve_space(draw(size, seed), task, Options(seed=seed, logger=logger))
        return (Guarantees(space, None).gain(policy.ravel(), space.baseline("logged"), DELTA) or 0) > 0

    new = half_size(guarantees, 2 * normal, 600 if task.horizon == 1 else 50)
    return [name, shown(normal), shown(*new), f"{new[0] / normal:.1f}"]


FIXED = ["Normal limit", "For a guarantee", "Ratio"]


def offers(name: str, segments: int, every: int) -> list[str]:
    """Four offers that about three in ten accept. The policy takes the best in every so many segments."""
    rng = np.random.default_rng([FIRST_SEED, segments])
    means = 0.3 * np.exp(0.2 * rng.normal(size=(segments, 1)) + 0.15 * rng.normal(size=(segments, 4)))
    logger = rng.dirichlet(np.full(4, 4), segments)
    policy = np.where((np.arange(segments) % every == 0)[:, None], np.eye(4)[means.argmax(axis=1)], logger)
    gains = ((policy - logger) * means).sum(axis=1)
    variance = ((policy - logger) ** 2 / logger * means * (1 - means)).sum(axis=1).mean() + gains.var()

    def draw(size: int, seed: int) -> Log:
        rng = np.random.default_rng(seed)
        state = rng.integers(segments, size=size)
        action = drawn(logger[state], rng)
        reward = 1.0 * (rng.random(size) < means[state, action])
        return Log.from_arrays(state, action, state, reward=reward, terminated=np.ones(size, dtype=bool))

    task = Task(horizon=1, states=segments, actions=4, reward_range=(0, 1))
    return fixed_row(name, draw, task, policy, logger, stats.norm.isf(DELTA) ** 2 * variance / gains.mean() ** 2)


def drawn(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row."""
    return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def one_step() -> None:
    worlds = [("10 segments", 10, 1), ("The same, 2 changed", 10, 5), ("300 segments", 300, 1)]
    print_table(["Decisions", *FIXED], (offers(*world) for world in worlds))


def drifting(effect: float) -> Domain:
    """24 levels, each paying its height. Four actions shift the drift of a random walk by about `effect` levels."""
    level = np.arange(24)
    moves = np.arange(-3, 4)
    drift = 0.03 * (11.5 - level[:, None]) + effect * np.random.default_rng([FIRST_SEED, 2]).normal(size=(24, 4))
    chances = stats.norm.pdf(moves, drift[..., None], 1.5)
    chances /= chances.sum(axis=-1, keepdims=True)
    T = chances @ np.eye(24)[np.clip(level[:, None] + moves, 0, 23)]
    task = Task(0.9, reward=np.broadcast_to(level / 23, T.shape), start=np.full(24, 1 / 24), terminal=[])
    return Domain("", task, T, {}, np.full((24, 4), 0.25))


def episodes(domain: Domain, size: int, seed: int) -> Log:
    rng = np.random.default_rng(seed)
    state = rng.choice(24, size, p=domain.task.start)
    steps = []
    for _ in range(LENGTH):
        action = drawn(domain.logging_policy[state], rng)
        steps.append([state, action, drawn(domain.T[state, action], rng)])
        state = steps[-1][2]
    return Log.from_arrays(*np.transpose(steps, (1, 2, 0)).reshape(3, -1), episode=np.repeat(np.arange(size), LENGTH))


def normal_limit(domain: Domain, policy: np.ndarray) -> float:
    """The episodes at which the plug-in gain's one-sided margin, by the delta method, is the gain."""
    task = domain.task
    logger = domain.logging_policy
    influence = 0
    for sign, each in ((1, policy), (-1, logger)):
        moves = np.einsum("sa,sat->st", each, domain.T)
        visits = np.linalg.solve(np.eye(24) - task.gamma * moves.T, task.start)[:, None] * each
        worth = task.reward + task.gamma * pbppl.evaluate(task, domain.T, each)
        influence += sign * visits[..., None] * worth
    logged = sum(task.start @ np.linalg.matrix_power(moves, step) for step in range(LENGTH))[:, None] * logger
    variance = ((domain.T * influence**2).sum(axis=-1) - (domain.T * influence).sum(axis=-1) ** 2) / logged
    return stats.norm.isf(DELTA) ** 2 * variance.sum() / (domain.value(policy) - domain.value(logger)) ** 2


def many_steps() -> None:
    def row(name: str, domain: Domain, every: int) -> list[str]:
        logger = domain.logging_policy
        policy = np.where((np.arange(24) % every == every // 2)[:, None], np.eye(4)[domain.optimal.policy], logger)
        return fixed_row(name, partial(episodes, domain), domain.task, policy, logger, normal_limit(domain, policy))

    worlds = [
        ("Random walk, weak actions", drifting(0.12), 1),
        ("Random walk, strong actions", drifting(0.3), 1),
        ("The same, 4 states changed", drifting(0.3), 6),
        ("A random MDP", random_mdp(FIRST_SEED, states=24), 1),
    ]
    print_table(["Episodes", *FIXED], (row(*world) for world in worlds))


def safe_row(name: str, domain: Domain, prior: str | None, unit: str, size: int, logs: int) -> list[str]:
    """Against the logged frequencies, from a first `size`."""
    kept = []

    def assessed(size: int, seed: int, **options: object) -> pbppl.Fit:
        log = domain.sample(**{unit: size}, seed=seed)
        return pbppl.select(log, domain.task, domain.priors.get(prior), holdout=0.5, seed=seed, **options)

    def guarantees(size: int, seed: int) -> bool:
        fit = assessed(size, seed, safe=True)
        if (lower := fit._assessment.guaranteed_gain or 0) > 0:
            baseline = fit._learned.problem.layout.to_table(fit._assessment.baseline.policy, 0)
            kept.append([domain.value(fit.probabilities) - domain.value(baseline), lower])
        return lower > 0

    new = half_size(guarantees, size, logs)
    gain, lower = np.transpose(kept)
    return [f"{name}, {unit}", shown(*new), f"{gain.mean():.2g}", f"{(lower > gain).sum()} of {len(gain)}"]


def safe() -> None:
    icu = pbppl.domains.icu_sepsis()
    worlds = [
        ("Wet Chicken, no prior", pbppl.domains.wet_chicken(), None, "steps", 100_000, 50),
        ("ICU-Sepsis, no prior", icu, None, "episodes", 30_000, 24),
        ("ICU-Sepsis, good prior", icu, "good", "episodes", 17_000, 24),
    ]
    print_table(
        ["Log", "`safe=True`", "Its true gain when guaranteed", "False guarantees"],
        (safe_row(*world) for world in worlds),
    )
