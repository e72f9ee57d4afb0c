"""One-step decisions: the regret of `select` against that of each segment's best logged mean."""

from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import pbppl
from common import FIRST_SEED, mapped, print_table
from quality import ratio

OFFERS = 5
#: Each number of segments, and how many problems of every kind have it.
SEGMENTS = {5: 20, 50: 8, 500: 3}
#: Each kind of reward, and the rows that a log has for each pair on average.
ROWS = {"clicks": 40, "normal": 8, "rare clicks": 400, "heavy tails": 8, "spend": 80}
#: The standard deviations of an offer's effect and of a pair's own, on the scale of the link. A segment's is 1.
TRUTHS = {"additive": (1.0, 0.0), "mixed": (0.7, 0.7), "unrelated": (0.0, 1.0), "tastes": (0.5, 0.0)}
LOGGERS = ("uniform", "uneven")
#: These were never run while the defaults were chosen.
KEPT_OUT = {"rewards": "spend", "truth": "tastes"}
PRIORS = ("good", "shuffled", "reversed")
#: The good prior's error, as a share of the differences between offers.
ERROR = 0.3


@dataclass(frozen=True)
class Campaign:
    """Offers made to segments of equal size."""

    segments: int
    rewards: str
    truth: str
    logger: str
    seed: int

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])

    @cached_property
    def _scores(self) -> np.ndarray:
        """With tastes, each segment is of one of three types, and each type has a favourite offer."""
        rng = self._rng(0)
        offer, own = TRUTHS[self.truth]
        scores = rng.normal(size=(self.segments, 1)) + offer * rng.normal(size=OFFERS)
        scores += own * rng.normal(size=scores.shape)
        return scores + 2.0 * (self.truth == "tastes") * np.eye(OFFERS)[rng.integers(3, size=self.segments)]

    def means(self, scores: np.ndarray) -> np.ndarray:
        if self.rewards in ("normal", "heavy tails"):
            return 10 + 0.4 * scores
        rate = expit(logit({"clicks": 0.1, "rare clicks": 0.005, "spend": 0.05}[self.rewards]) + 0.4 * scores)
        return 50 * rate if self.rewards == "spend" else rate

    def rows(self) -> pd.DataFrame:
        """The uneven logger has its own habits in each segment, and meets some segments far more often."""
        rng = self._rng(1)
        shares = np.ones((self.segments, OFFERS))
        if self.logger == "uneven":
            shares = rng.dirichlet(np.full(OFFERS, 0.5), self.segments) * rng.lognormal(0, 0.7, (self.segments, 1))
        n = ROWS[self.rewards] * shares.size
        state, action = np.divmod(rng.choice(shares.size, n, p=(shares / shares.sum()).ravel()), OFFERS)
        mean = self.means(self._scores)[state, action]
        if self.rewards == "normal":
            reward = mean + rng.normal(size=n)
        elif self.rewards == "heavy tails":
            reward = mean + 0.6 * rng.standard_t(2.2, n)
        elif self.rewards == "spend":
            reward = (rng.random(n) < mean / 50) * rng.lognormal(np.log(50) - 0.5, 1, n)
        else:
            reward = 1.0 * (rng.random(n) < mean)
        return pd.DataFrame({"state": state, "action": action, "reward": reward})

    def belief(self, kind: str) -> np.ndarray:
        """A little off; or that with each segment's offers shuffled, or with the best taken for the worst."""
        rng = self._rng(2)
        scores = self._scores + ERROR * rng.normal(size=self._scores.shape)
        if kind == "shuffled":
            scores = rng.permuted(scores, axis=1)
        if kind == "reversed":
            scores = 2 * scores.mean(axis=1, keepdims=True) - scores
        return self.means(scores)

    def regret(self, policy: np.ndarray) -> float:
        """Where a random offer's is 100."""
        means = self.means(self._scores)
        best = means.max(axis=1).mean()
        return 100 * (best - means[np.arange(self.segments), policy].mean()) / (best - means.mean())


def cell_means(rows: pd.DataFrame, segments: int, rng: np.random.Generator) -> np.ndarray:
    """The tried offer with the best mean. Ties are broken at random."""
    means = rows.pivot_table("reward", "state", "action").reindex(index=range(segments), columns=range(OFFERS))
    return (means.fillna(-1e3).to_numpy() + 1e-9 * rng.random(means.shape)).argmax(axis=1)


def trial(campaign: Campaign) -> list[dict]:
    rows = campaign.rows()
    task = pbppl.Task(horizon=1, states=campaign.segments, actions=OFFERS)
    select = partial(pbppl.select, pbppl.read_log(rows), task)
    policies = {"cell means": cell_means(rows, campaign.segments, np.random.default_rng(campaign.seed))}
    policies["none"] = select().policy
    for prior in PRIORS:
        policies[prior] = select(pbppl.priors.rewards(campaign.belief(prior), 10 * ROWS[campaign.rewards])).policy
    return [asdict(campaign) | {"method": name, "regret": campaign.regret(policy)} for name, policy in policies.items()]


def report(results: pd.DataFrame) -> None:
    def line(title: str, rows: pd.DataFrame) -> list[str]:
        of = dict(iter(rows.groupby("method")))
        against_none = [ratio(of[prior], of["none"]) for prior in PRIORS]
        return [title, f"{of['cell means'].regret.mean():.1f}", ratio(of["none"], of["cell means"]), *against_none]

    lines = [["Aim", "", "≤ 0.8", "≤ 0.5", "≤ 1.15", "≤ 1.15"], line("All", results)]
    for column in ("segments", "rewards", "truth", "logger"):
        for value, rows in results.groupby(column, sort=False):
            lines.append(
                line(f"{column.capitalize()}: {value}" + " (kept out)" * (KEPT_OUT.get(column) == value), rows)
            )
    header = ["Regret of cell means", "None ÷ cell means", *(f"{prior.capitalize()} ÷ none" for prior in PRIORS)]
    print_table(["Problems", *header], lines)


def main(executor: Executor | None = None) -> None:
    kinds = [
        (segments, *kind)
        for segments, repeats in SEGMENTS.items()
        for kind in repeats * list(product(ROWS, TRUTHS, LOGGERS))
    ]
    campaigns = [Campaign(*kind, seed) for seed, kind in enumerate(kinds, FIRST_SEED)]
    report(pd.DataFrame([row for some in mapped(trial, campaigns, executor) for row in some]))
