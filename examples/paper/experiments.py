"""The paper's two experiments: one simulated log a seed, and every method's regret on it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from tqdm import tqdm

import pbppl
from pbppl import paper

#: The constants that are tried, and the ones that tune.py chooses from them.
CONSTANTS = {"chain": (30, 100, 150, 200, 300, 1000), "puddle": (0.01, 0.03, 0.05, 0.07, 0.1, 0.2)}
CHOSEN = {"chain": 150, "puddle": 0.1}
METHODS = ("Empirical", "Bayesian", "PAC-Bayesian", "Our default")

#: Posterior draws behind each value of a bound, and behind the mean regret of each stochastic policy.
DRAWS, POLICIES = 250, 30
SIZES, WEIGHTS = (2, 4, 8, 14, 20), (0, 0.2, 0.4, 0.6, 0.8, 1)

MAPS = ("similar", "dry corner", "different")
PRIOR_MAP = ("........G", ".........", "..#####..", "..#####..", ".........")
#: The puddle's cells and those that touch its sides, as (row, column).
CELLS = [(row, column) for row in range(1, 5) for column in (range(1, 8) if row in (2, 3) else range(2, 7))]

#: A setting is a world, its weight on the good prior or its map, and the samples a row.
Setting = tuple[str, float | str | tuple[int, int], int]


def settings(sizes: Iterable[int] = SIZES, weights: Iterable[float] = WEIGHTS) -> list[Setting]:
    """Figure 1's three panels, and Table 1's rows."""
    chain = [("chain", weight, n) for weight in (1, 0) for n in sizes] + [("chain", weight, 4) for weight in weights]
    return [*dict.fromkeys(chain), *(("puddle", name, 20) for name in MAPS)]


@cache
def puddle(variant: str | tuple[int, int]) -> pbppl.domains.Domain:
    """A named map, or the prior's map with one cell flooded or drained."""
    cell = (3, 2) if variant == "dry corner" else variant
    if isinstance(cell, str):
        return pbppl.domains.puddle(cell)
    cells = np.array([list(line) for line in PRIOR_MAP])
    cells[cell] = "#" if cells[cell] == "." else "."
    return pbppl.domains.puddle(["".join(line) for line in cells])


def shuffled(setting: Setting, seed: int) -> tuple[pbppl.domains.Domain, object]:
    """The domain and its prior, with each state's actions in a random order, since ties go to the first."""
    world, variant, _ = setting
    domain = pbppl.domains.chain() if world == "chain" else puddle(variant)
    S, A = domain.logging_policy.shape
    order = np.arange(S)[:, None], np.random.default_rng([seed, 1]).permuted(np.tile(np.arange(A), (S, 1)), axis=1)
    if world == "chain":
        misleading = domain.T[:, [0, 2, 1]]  # Forward and one reset change places.
        prior = pbppl.priors.dirichlet((variant * domain.T + (1 - variant) * misleading)[order], strength=10)
    else:
        prior = pbppl.priors.normal(puddle("prior").optimal.Q[order], scale=0.1)
    task = replace(domain.task, actions=A, reward=domain.task.reward[order])
    return replace(domain, task=task, T=domain.T[order], priors={}), prior


def mean_regret(domain: pbppl.domains.Domain, policies: np.ndarray) -> float:
    """The mean of `domain.regret` over (n, S) policies, all at once."""
    S, task = policies.shape[1], domain.task
    taken = np.arange(S), policies
    V = np.linalg.solve(np.eye(S) - task.gamma * domain.T[taken], task.reward[taken][..., None])[..., 0]
    return float((domain.optimal.V - V).max(axis=1).mean())


def choice(curve: pd.DataFrame, setting: Setting, task: pbppl.Task, constant: float) -> float:
    """The λ that the theorem picks with another constant. A curve's two terms don't depend on that."""
    (world, _, n), (S, A), terms = setting, task.shape, zip(curve.empirical, curve.kl, strict=True)
    if world == "chain":
        objective = [paper.theorem2(value, kl, n_states=S, n_min=n, k=constant) for value, kl in terms]
    else:
        sizes = {"n_states": S, "n_actions": A, "n_min": n, "gamma": task.gamma}
        objective = [-paper.theorem3(-fit * (1 - task.gamma), kl, c=constant, **sizes) for fit, kl in terms]
    return float(curve.lam[np.argmax(objective)])


def run(setting: Setting, seed: int) -> list[dict]:
    """Each method's regret and λ on one log. The paper's selector also runs at every other constant."""
    (world, _, n), (domain, prior) = setting, shuffled(setting, seed)
    log, task, name = domain.sample(n, seed=seed), domain.task, "k" if world == "chain" else "c"

    @cache
    def regrets(lam: float) -> tuple[float, float]:
        """Of the paper's stochastic policy, and of the policy for the posterior's mean."""
        fit = pbppl.select(log, task, prior, bound="paper", lam=lam, draws=1)
        return mean_regret(domain, fit.sample_policies(POLICIES, seed=seed + 1)), domain.regret(fit)

    selected = pbppl.select(log, task, prior, bound="paper", draws=DRAWS, seed=seed, **{name: CHOSEN[world]})
    default = pbppl.select(log, task, prior, seed=seed)
    results = {
        "Empirical": (domain.regret(pbppl.solve(task, paper.empirical_model(log, task)).policy), np.nan),
        "Bayesian": (regrets(1.0)[0], 1.0),
        "PAC-Bayesian": (regrets(selected.lam)[0], selected.lam),
        "PAC-Bayesian mean": (regrets(selected.lam)[1], selected.lam),
        "Our default": (domain.regret(default), default.lam),
    }
    proven = paper.proven_k(task) if world == "chain" else paper.proven_c(task)
    for label, constant in {"proven": proven, **{f"{x:g}": x for x in CONSTANTS[world]}}.items():
        lam = choice(selected.curve, setting, task, constant)
        results[label] = regrets(lam)[0], lam
    where = dict(zip(("world", "variant", "n"), setting, strict=True)) | {"seed": seed}
    return [where | {"method": method, "regret": regret, "lam": lam} for method, (regret, lam) in results.items()]


def one_cell_changes(seeds: range) -> pd.DataFrame:
    """Theorem 3's λ on each map that differs from the prior's in one of the CELLS."""

    def lam(cell: tuple[int, int], seed: int) -> float:
        domain, prior = shuffled(("puddle", cell, 20), seed)
        log = domain.sample(20, seed=seed)
        return pbppl.select(log, domain.task, prior, bound="paper", c=CHOSEN["puddle"], draws=DRAWS, seed=seed).lam

    rows = [(*cell, seed, lam(cell, seed)) for cell in tqdm(CELLS, unit="map", disable=None) for seed in seeds]
    return pd.DataFrame(rows, columns=["row", "column", "seed", "lam"])


def run_all(chosen: list[Setting], seeds: range) -> pd.DataFrame:
    """One row for each setting, seed and method."""
    jobs = [(setting, seed) for setting in chosen for seed in seeds]
    return pd.DataFrame([row for job in tqdm(jobs, unit="log", disable=None) for row in run(*job)])
