"""One-step problems on real covariates whose true effects are known, and two real trials.

PBPPL_ACIC names the folder `acic_challenge_2016` of the package causallib, and PBPPL_IHDP the folder
`datasets/IHDP/csv` of the repository AMLab-Amsterdam/CEVAE. Logs with a number below `KEPT_OUT` were used for tuning.
"""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from common import FIRST_SEED
from worlds import offers

KEPT_OUT = FIRST_SEED
#: How many logs each family has for tuning, and for the report.
LOGS = 12
TRIAL = ["age", "wtkg", "hemo", "homo", "drugs", "karnof", "preanti", "race", "gender", "symptom", "cd40", "cd80"]
TRAINING = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]


@dataclass(frozen=True)
class Problem:
    """A log, and fresh rows with each action's (n, A) true mean or, for a real trial, an unbiased guess at it."""

    features: pd.DataFrame
    action: np.ndarray
    reward: np.ndarray
    cost: np.ndarray
    fresh: pd.DataFrame
    means: np.ndarray

    def value(self, chosen: np.ndarray) -> float:
        return float((self.means - self.cost)[np.arange(len(chosen)), chosen].mean())

    def regret(self, chosen: np.ndarray) -> float:
        """From 0 for the best policy to 100 for acting at random."""
        net = self.means - self.cost
        best = net.max(axis=1).mean()
        return 100 * (best - self.value(chosen)) / (best - net.mean())


def _split(rows, action, reward, means, n: int, seed: int) -> Problem:
    """Treatment costs its median effect, or else treating everyone would be nearly best."""
    order = np.random.default_rng([seed, 1]).permutation(len(rows))
    logged, fresh = order[:n], order[n:]
    cost = np.array([0, np.median(means[:, 1] - means[:, 0])])
    parts = (rows.iloc[each].reset_index(drop=True) for each in (logged, fresh))
    return Problem(next(parts), action[logged], reward[logged], cost, next(parts), means[fresh])


@cache
def _read(variable: str, name: str, header: int | None = 0) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ[variable], name), header=header)


def acic(seed: int) -> Problem:
    """Sets 2 and 3 have a constant effect, and are left out."""
    number = (7, 8, 9, 10)[seed % 4] if seed >= KEPT_OUT else (1, 4, 5, 6)[seed % 4]
    outcome = _read("PBPPL_ACIC", f"zymu_{number}.csv")
    reward = np.where(outcome.z, outcome.y1, outcome.y0)
    return _split(
        _read("PBPPL_ACIC", "x.csv"), outcome.z.to_numpy(), reward, outcome[["mu0", "mu1"]].to_numpy(), 3600, seed
    )


def ihdp(seed: int) -> Problem:
    table = _read("PBPPL_IHDP", f"ihdp_npci_{1 + seed % 5 + 5 * (seed >= KEPT_OUT)}.csv", None)
    return _split(
        table.iloc[:, 5:].add_prefix("x"), table[0].to_numpy(), table[1].to_numpy(), table[[3, 4]].to_numpy(), 560, seed
    )


def _simulated(rows: pd.DataFrame, shape: str, n: int, seed: int, confounded: bool = False) -> Problem:
    """An outcome and an effect of this shape, in a few columns that the seed picks."""
    rng = np.random.default_rng([seed, 2])
    z = ((rows - rows.mean()) / rows.std()).clip(-3, 3)
    a, b, c = z.loc[:, rows.nunique() > 10].sample(3, axis=1, random_state=rng).to_numpy().T
    level = z.to_numpy() @ rng.normal(0, 0.25, z.shape[1]) + 0.5 * np.abs(c)
    effect = {
        "linear": z.to_numpy() @ rng.normal(0, 1, z.shape[1]),
        "thresholds": 1.0 * (a > np.quantile(a, 0.6)) - 0.8 * (b > np.median(b)) * (c > np.quantile(c, 0.3)),
        "smooth": np.sin(1.5 * a) + 0.5 * (b**2).clip(0, 4),
    }[shape]
    effect = 0.8 * (effect - effect.mean()) / effect.std()
    action = 1 * (rng.random(len(rows)) < (expit(1.5 * level - 1.5 * level.mean() + 0.5 * a) if confounded else 0.5))
    means = np.column_stack([level, level + effect])
    problem = _split(rows, action, means[np.arange(len(rows)), action] + rng.normal(size=len(rows)), means, n, seed)
    return Problem(**vars(problem) | {"cost": np.zeros(2)})


def _trial_rows() -> pd.DataFrame:
    return _read("PBPPL_DATA", "actg175.csv")[TRIAL]


def _observational(seed: int) -> Problem:
    rows = _read("PBPPL_DATA", "nsw_cps.csv")[TRAINING].sample(6000, random_state=seed, ignore_index=True)
    return _simulated(rows, ("linear", "thresholds", "smooth")[seed % 3], 2000, seed, confounded=True)


def _offers(seed: int) -> Problem:
    world = offers()
    log = world.table(2000, seed)
    fresh = world.start(4000, np.random.default_rng([seed, 3]))
    rewards = [world.step(fresh, np.full(len(fresh), a), np.random.default_rng(0))[1] for a in range(4)]
    return Problem(
        log[list(fresh)], log.action.to_numpy(), log.reward.to_numpy(), np.zeros(4), fresh, np.column_stack(rewards)
    )


def _real(name: str, columns: list[str], action: str, reward: str, seed: int) -> Problem:
    """Half of a trial is learned from, and the other half judges by inverse weights."""
    rows = _read("PBPPL_DATA", name).sample(frac=1, random_state=seed, ignore_index=True)
    arm = pd.factorize(rows[action], sort=True)[0]
    paid = rows[reward].to_numpy(float)
    half = len(rows) // 2
    taken = np.eye(arm.max() + 1)[arm]
    means = paid.mean() + taken / taken.mean(axis=0) * (paid - paid.mean())[:, None]
    fresh = rows[columns][half:].reset_index(drop=True)
    return Problem(rows[columns][:half], arm[:half], paid[:half], np.zeros(taken.shape[1]), fresh, means[half:])


FAMILIES = {
    "ACIC": acic,
    "IHDP": ihdp,
    "Linear": lambda seed: _simulated(_trial_rows(), "linear", 500, seed),
    "Thresholds": lambda seed: _simulated(_trial_rows(), "thresholds", 1100, seed),
    "Smooth": lambda seed: _simulated(_trial_rows(), "smooth", 1100, seed),
    "Confounded": _observational,
    "Four offers": _offers,
}
TRIALS = {
    "ACTG 175": lambda seed: _real("actg175.csv", TRIAL, "arm", "cd4gain", seed),
    "NSW": lambda seed: _real("nsw.csv", TRAINING, "treat", "re78", seed),
}
