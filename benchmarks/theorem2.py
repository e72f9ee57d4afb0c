"""The speed of Theorem 2 on the chain, 11 λ by 1,000 draws, and what importance sampling gains."""

import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from quantecon.markov import DiscreteDP

import pbppl
from common import FIRST_SEED, mean_se, print_table
from pbppl.tabular.bounds.empirical import LEAST_SHARE, empirical_values
from pbppl.tabular.inference.dirichlet import DirichletFamily
from pbppl.tabular.problem import resolve

CHAIN, GRID, DRAWS = pbppl.domains.chain(), np.arange(11) / 10, 1000
ALPHA, REWARD = 10 * CHAIN.T, np.array(CHAIN.task.reward)


def ours(counts: np.ndarray, seed: int) -> np.ndarray:
    """The whole of `select`, from the counts to the curve."""
    log = pbppl.Log.from_counts(counts)
    fit = pbppl.select(log, CHAIN.task, CHAIN.priors["good"], bound="paper", draws=DRAWS, seed=seed)
    return fit.curve["empirical"].to_numpy()


def draw(concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    variates = rng.standard_gamma(concentration, (DRAWS, *concentration.shape))
    variates /= variates.sum(axis=-1, keepdims=True)
    return variates


def sampling(counts: np.ndarray, seed: int) -> None:
    """NumPy's Dirichlet draws, one call for each λ, and nothing solved."""
    rng = np.random.default_rng(seed)
    for lam in GRID:
        draw(counts + lam * ALPHA, rng)


def quantecon_loop(counts: np.ndarray, seed: int) -> np.ndarray:
    """The same draws, each solved by policy iteration, and its policy evaluated in the empirical MDP."""
    rng, empirical = np.random.default_rng(seed), DiscreteDP(REWARD, counts / counts.sum(-1, keepdims=True), 0.9)

    def value(T: np.ndarray) -> float:
        return empirical.evaluate_policy(DiscreteDP(REWARD, T, 0.9).solve("policy_iteration").sigma).mean()

    return np.array([np.mean([value(T) for T in draw(counts + lam * ALPHA, rng)]) for lam in GRID])


def timed(jobs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, tuple[float, object]]:
    """Each job's mean CPU time and last result. They take turns, so that a busy machine slows all alike."""
    seconds, results = dict.fromkeys(jobs, 0.0), {}
    for _ in range(repeats):
        for name, job in jobs.items():
            start = time.process_time()
            results[name] = job()
            seconds[name] += (time.process_time() - start) / repeats
    return {name: (seconds[name], results[name]) for name in jobs}


def speed(runs: int = 5) -> None:
    def row(n: int) -> list[object]:
        ratios = []
        for seed in range(FIRST_SEED, FIRST_SEED + runs):
            counts = np.random.default_rng(seed).multinomial(n, CHAIN.T)
            jobs = {"ours": partial(ours, counts, seed), "sampling": partial(sampling, counts, seed)}
            before, loop, after = timed(jobs, 2), timed({"": partial(quantecon_loop, counts, seed)}, 1), timed(jobs, 2)
            own, alone = ((before[name][0] + after[name][0]) / 2 for name in jobs)
            ratios.append((1000 * own, loop[""][0] / own, own / alone, np.abs(loop[""][1] - after["ours"][1]).max()))
        return [n, *map(mean_se, np.transpose(ratios), (0, 1, 2, 4))]

    DiscreteDP(REWARD, CHAIN.T, 0.9).solve("policy_iteration")  # Numba compiles outside the timing.
    header = ["Samples a pair", "CPU ms", "quantecon ÷ ours", "Ours ÷ sampling", "Largest gap between the curves"]
    print_table(header, map(row, (4, 10, 20)))


def reweighting(runs: int = 10) -> None:
    """Noise is the deviation over seeds of the curve's steps from one λ to the next, which decide the choice."""

    def row(prior: str, n: int) -> list[object]:
        problem = resolve(CHAIN.task, CHAIN.sample(n, seed=FIRST_SEED))
        family = DirichletFamily(problem, CHAIN.priors[prior].read(problem), 0.0)
        work = partial(empirical_values, [family.at(lam).belief for lam in GRID], DRAWS)
        each = [
            timed({"on": partial(work, seed, LEAST_SHARE), "off": partial(work, seed, np.inf)}, 1)
            for seed in range(FIRST_SEED, FIRST_SEED + runs)
        ]
        on, off = (np.diff([run[name][1] for run in each]).var(axis=0).mean() ** 0.5 for name in ("on", "off"))
        return [prior, n, mean_se([run["off"][0] / run["on"][0] for run in each], 1), f"{on:.1e}", f"{off:.1e}"]

    header = ["Prior", "Samples a pair", "Times faster", "Noise with reweighting", "Noise without"]
    print_table(header, (row(prior, n) for prior in CHAIN.priors for n in (20, 200, 1000)))
