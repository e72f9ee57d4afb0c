"""How close the guarantees come to the truth, and what they cost."""

import time
from collections.abc import Callable

import numpy as np
from scipy import stats

import pbppl
from common import FIRST_SEED, mean_se, print_table, random_mdp
from pbppl.domains import Domain


def normal_gap(domain: Domain, n: int) -> float:
    """The one-sided 95% margin of the optimal policy's plug-in value, by the delta method, at n samples a pair."""
    task, best = domain.task, domain.optimal
    pairs = np.arange(len(best.V)), best.policy
    P = domain.T[pairs]
    X = task.reward[pairs].reshape(len(P), -1) + task.gamma * best.V
    visits = np.linalg.solve(np.eye(len(P)) - task.gamma * P.T, task.start)
    return stats.norm.isf(0.05) * np.sqrt(visits**2 @ ((P * X**2).sum(axis=1) - (P * X).sum(axis=1) ** 2) / n)


def fixed_policy(name: str, make: Callable[[int], Domain], n: int, logs: int = 100) -> list[str]:
    gaps, normal = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + logs):
        domain = make(seed)
        policy = domain.optimal.policy
        gaps.append(
            domain.value(policy) - pbppl.certify(domain.sample(n, seed=seed), domain.task, policy, seed=seed).lower
        )
        normal.append(normal_gap(domain, n))
    return [f"{name}, n = {n:,}", mean_se(gaps, 4), f"{np.mean(normal):.4f}", f"{np.mean(gaps) / np.mean(normal):.2f}"]


def sepsis(icu: Domain, episodes: int, prior: str | None, caution: float, logs: int) -> list[str]:
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + logs):
        log = icu.sample(episodes=episodes, seed=seed)
        fit = pbppl.select(log, icu.task, icu.priors.get(prior), holdout=0.5, caution=caution, seed=seed, baseline=None)
        rows.append([icu.value(fit), fit.guarantee.lower])
    value, lower = np.transpose(rows)
    above = f"{(lower > icu.value(icu.logging_policy)).sum()} of {logs}"
    return [f"{episodes:,}", prior or "none", caution, mean_se(value), f"{np.median(lower):.3f}", mean_se(lower), above]


def cost(name: str, domain: Domain, prior: str, **size: int) -> list[str]:
    seconds = []
    for seed in range(FIRST_SEED, FIRST_SEED + 9):
        log, began = domain.sample(**size, seed=seed), time.perf_counter()
        fit = pbppl.select(log, domain.task, domain.priors[prior])
        fitted = time.perf_counter()
        assert fit.guarantee.lower is not None
        seconds.append([fitted - began, time.perf_counter() - fitted])
    fitting, bounding = np.median(seconds, axis=0)
    return [name, f"{1000 * fitting:.0f}", f"{1000 * bounding:.0f}", f"{1 + bounding / fitting:.2f}"]


def time_taken() -> None:
    chain, icu = pbppl.domains.chain(), pbppl.domains.icu_sepsis()
    print_table(
        ["Log", "`select`, ms", "Default guarantee, ms", "Time with it over time without"],
        [
            cost("Chain, n = 200", chain, "good", n=200),
            cost("Wet Chicken, 10,000 steps", pbppl.domains.wet_chicken(), "simulator", steps=10_000),
            cost("ICU-Sepsis, 17,000 episodes", icu, "good", episodes=17_000),
        ],
    )


def gaps() -> None:
    chain = pbppl.domains.chain()
    makers = {"Chain": lambda _: chain, "Random MDPs": random_mdp}
    print_table(
        ["Optimal policy", "True value less guarantee", "Normal approximation", "Ratio"],
        (fixed_policy(name, make, n) for name, make in makers.items() for n in (200, 2000)),
    )


def held_out() -> None:
    icu = pbppl.domains.icu_sepsis()
    settings = [(17_000, prior, 1, 20) for prior in ("good", "partly wrong", None)] + [(17_000, "good", 10, 20)]
    print_table(
        ["Episodes", "Prior", "Caution", "True value", "Median guarantee", "Mean guarantee", "Above the clinicians"],
        (sepsis(icu, *setting) for setting in [*settings, (170_000, "good", 1, 10), (170_000, None, 1, 10)]),
    )
