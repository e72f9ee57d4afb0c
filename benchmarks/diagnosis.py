"""How well comparisons and checks find what is wrong."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

import pbppl
from common import FIRST_SEED, mean_se, print_table
from pbppl.domains import Domain


def ranking(name: str, domain: Domain, good: str, rotated: str, logs: int, **size: int) -> list[str]:
    """Nats of evidence over no prior. The page describes each column."""
    known, mixed = domain.priors[good], domain.priors[rotated]
    shuffled = known.T[..., np.random.default_rng(0).permutation(known.T.shape[-1])]
    flat = np.full(known.T.shape, 1 / known.T.shape[-1])
    only_wrong = mixed.strength * mixed.T * (mixed.T != known.T).any(axis=-1, keepdims=True)
    beliefs = [known, mixed, lambda: numpyro.sample("T", dist.Dirichlet(only_wrong))]
    beliefs += [*(pbppl.priors.dirichlet(T, known.strength) for T in (shuffled, flat)), None]
    samples = (domain.sample(**size, seed=seed) for seed in range(FIRST_SEED, FIRST_SEED + logs))
    evidence = np.array([[pbppl.select(log, domain.task, prior).objective for prior in beliefs] for log in samples])
    return [
        name,
        f"{(evidence.argmax(axis=1) == 0).sum()} of {logs}",
        *(mean_se(e, 1) for e in (evidence[:, :-1] - evidence[:, -1:]).T),
    ]


def trust_map(icu: Domain, logs: int = 5) -> None:
    """Rotation changes a state only if it has several admissible actions."""
    changed = (icu.priors["partly wrong"].T != icu.T).any(axis=(1, 2))[:713]
    areas = []
    for seed in range(FIRST_SEED, FIRST_SEED + logs):
        fit = pbppl.select(icu.sample(episodes=17_000, seed=seed), icu.task, icu.priors["partly wrong"])
        trust = np.nanmean(fit.trust[:713], axis=1)
        areas.append(stats.mannwhitneyu(trust[~changed], trust[changed]).statistic / changed.sum() / (~changed).sum())
    with tempfile.TemporaryDirectory() as folder:
        fit.report(Path(folder) / "report.html")
        size = (Path(folder) / "report.html").stat().st_size
    print(f"\nAUC of a state's mean trust: {mean_se(areas, 4)}. The report takes {size / 1e6:.2f} MB.")


def false_alarms(name: str, domain: Domain, logs: int, **size: int) -> list[str]:
    samples = (domain.sample(**size, seed=seed) for seed in range(FIRST_SEED, FIRST_SEED + logs))
    checks = [pbppl.select(log, domain.task)._assessment.log_checks for log in samples]
    return [
        name,
        *(f"{sum(check.warning is not None for check in kind)} of {logs}" for kind in zip(*checks, strict=True)),
    ]


def queue(states: int = 12) -> Domain:
    """A customer arrives in four steps of ten. Waiting costs, and so does the faster of two rates of service."""
    T = np.zeros((states, 2, states))
    for length, (action, served) in product(range(states), enumerate((0.3, 0.7))):
        for change, chance in ((1, 0.4 * (1 - served)), (-1, 0.6 * served), (0, 0.4 * served + 0.6 * (1 - served))):
            T[length, action, np.clip(length + change, 0, states - 1)] += chance
    reward = -0.2 * np.arange(states)[:, None] - np.array([0, 0.8])
    task = pbppl.Task(0.9, states=states, actions=["slow", "fast"], reward=reward, start=0, terminal=[])
    return Domain("A queue.", task, T, {}, np.full((states, 2), 0.5))


def beside_q(logs: int = 40) -> None:
    """Which entry wins when a vague prior on Q joins the true prior on T."""
    world = queue()
    beliefs = {"true T": pbppl.priors.dirichlet(world.T, 50), "vague Q": pbppl.priors.normal(np.zeros((12, 2)), 100)}
    samples = (world.sample(steps=600, seed=seed) for seed in range(FIRST_SEED, FIRST_SEED + logs))
    winners = [pbppl.compare(log, world.task, beliefs, draws=40).best for log in samples]
    print_table(["Entry", "Logs won"], ([name, f"{winners.count(name)} of {logs}"] for name in [*beliefs, "no prior"]))


def main() -> None:
    chain, river, icu = pbppl.domains.chain(), pbppl.domains.wet_chicken(), pbppl.domains.icu_sepsis()
    print_table(
        ["Log", "Good prior first", "Good", "Wrong", "Its wrong pairs alone", "Unrelated", "Flat"],
        [
            ranking("Chain, n = 20", chain, "good", "misleading", 20, n=20),
            ranking("Wet Chicken, 2,000 steps", river, "simulator", "wrong", 20, steps=2000),
            ranking("ICU-Sepsis, 17,000 episodes", icu, "good", "wrong", 5, episodes=17_000),
        ],
    )
    trust_map(icu)
    print_table(
        ["Markov, stationary log", "Drift flagged", "Memory flagged"],
        [
            false_alarms("Chain, 3,000 steps", chain, 500, steps=3000),
            false_alarms("Wet Chicken, 5,000 steps", river, 500, steps=5000),
            false_alarms("ICU-Sepsis, 17,000 episodes", icu, 20, episodes=17_000),
        ],
    )
