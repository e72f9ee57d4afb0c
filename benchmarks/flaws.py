"""The verdict on logs with the flaws that real ones have. Each is read as a table of states, and as features.

People have two measurements, and the table's state is their signs. Action 1 adds `effect` where the first is positive,
and takes as much away elsewhere. With no effect, any "better" is false. A log's seed also picks its flaw's size.
"""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import pbppl
from common import FIRST_SEED, mapped, print_table

LOGS = 20
ROWS = 1200
WEEKS = 15
GAMMA = 0.8
SPACES = ("table", "features")


@dataclass
class World:
    """A log in the making. A flaw changes `chance`, `level` and the rest, and `draw` then takes the decisions."""

    rng: np.random.Generator
    size: int
    steps: int
    rows: pd.DataFrame
    chance: np.ndarray
    level: np.ndarray
    roles: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    #: What action 1 adds in all, besides the effect.
    later: float = 0.0
    effect: float = 0.0
    binary: bool = False

    @classmethod
    def of(cls, seed: int, steps: int) -> "World":
        rng = np.random.default_rng([seed, 26])
        n = ROWS if steps == 1 else 2 * ROWS
        rows = people(rng, n)
        if steps > 1:
            rows = rows.assign(episode=np.arange(n) // steps)
        return cls(rng, seed % 3, steps, rows, np.full(n, 0.5), np.zeros(n))

    def pick(self, *sizes: float) -> float:
        return sizes[self.size]

    def confound(self, cause: np.ndarray, strength: float = 1.0) -> None:
        """A cause of about unit size moves both the logger and the outcome."""
        self.chance = 0.1 + 0.8 * expit(2 * strength * cause)
        self.level += strength * cause

    def draw(self, effect: float, action: np.ndarray | None = None) -> pd.DataFrame:
        n = len(self.rows)
        self.effect = effect
        action = 1 * (self.rng.random(n) < self.chance) if action is None else action
        mean = self.level + effect * action * np.sign(self.rows.a)
        reward = 1.0 * (self.rng.random(n) < mean) if self.binary else mean + self.rng.normal(size=n)
        self.rows = self.rows.assign(action=action, reward=reward, p=np.where(action, self.chance, 1 - self.chance))
        return self.rows

    @property
    def week(self) -> np.ndarray:
        return np.arange(len(self.rows)) % self.steps


def people(rng: np.random.Generator, n: int) -> pd.DataFrame:
    a, b = rng.normal(size=(2, n))
    return pd.DataFrame({"a": a, "b": b, "signs": 2 * (a > 0) + (b > 0)})


def clean(world: World, effect: float) -> None:
    world.draw(effect)


def trend(world: World, effect: float) -> None:
    """The file is in time order, and has no column for the time."""
    world.confound(np.linspace(-1.5, 1.5, len(world.rows)), world.pick(0.2, 0.5, 1))
    world.draw(effect)


def season(world: World, effect: float) -> None:
    world.confound(np.sin(np.linspace(0, 2 * np.pi * world.pick(2, 6, 15), len(world.rows))))
    world.draw(effect)


def weekends(world: World, effect: float) -> None:
    day = np.arange(len(world.rows)) * int(world.pick(21, 56, 112)) // len(world.rows)
    world.rows["time"] = pd.Timestamp("2025-01-06") + pd.to_timedelta(day, "D")
    world.confound(1.5 * (day % 7 > 4) - 0.5)
    world.draw(effect)


def calendar(world: World, effect: float) -> None:
    world.rows["time"] = pd.Timestamp("2025-01-06") + pd.to_timedelta(7 * world.week, "D")
    world.confound(3 * world.week / world.steps - 1.5, world.pick(0.2, 0.5, 1))
    world.draw(effect)


def logged_chances(world: World, effect: float) -> None:
    """The logger saw something that the log lacks, and wrote down its chances."""
    world.confound(world.rng.normal(size=len(world.rows)), world.pick(0.3, 0.6, 1))
    world.roles["propensity"] = "p"
    world.draw(effect)


def named_cause(world: World, effect: float) -> None:
    age, income = world.rng.normal(size=(2, len(world.rows)))
    world.rows = world.rows.assign(age=age, income=np.exp(income))
    world.confound(np.abs(age) - 0.8 + 0.5 * income, world.pick(0.3, 0.6, 1))
    world.roles["adjust"] = ["age", "income"]
    world.draw(effect)


def many_regions(world: World, effect: float) -> None:
    region = world.rng.integers(world.pick(30, 60, 100), size=len(world.rows))
    world.rows["region"] = [f"r{each}" for each in region]
    world.confound(world.rng.choice([-0.7, 0.7], 100)[region])
    world.roles["adjust"] = "region"
    world.draw(effect)


def shops(world: World, effect: float) -> None:
    """Each shop is given one arm."""
    count = int(world.pick(8, 16, 40))
    shop = np.arange(len(world.rows)) * count // len(world.rows)
    world.rows["shop"] = shop
    world.level += world.rng.normal(0, 0.5, count)[shop]
    world.roles["cluster"] = "shop"
    world.draw(effect * world.pick(1.5, 1, 0.7), (world.rng.permutation(count) % 2)[shop])


def copies(world: World, effect: float) -> None:
    rows = world.draw(effect)
    times = int(world.pick(2, 3, 5))
    world.rows = pd.concat([rows[: len(rows) // times]] * times).sample(frac=1, random_state=0)


def rare_sales(world: World, effect: float) -> None:
    world.binary = True
    world.level += world.pick(0.005, 0.01, 0.03)
    world.chance[:] = 0.95
    world.options["baseline"] = 0
    world.draw(effect)


def bad_news_missing(world: World, effect: float) -> None:
    rows = world.draw(effect)
    lost = (rows.action == 1) & (rows.reward < 0) & (world.rng.random(len(rows)) < world.pick(0.1, 0.3, 0.6))
    world.rows = rows.assign(reward=rows.reward.mask(lost))


def evenly_missing(world: World, effect: float) -> None:
    rows = world.draw(effect)
    world.rows = rows.assign(reward=rows.reward.mask(world.rng.random(len(rows)) < world.pick(0.05, 0.15, 0.3)))


def no_overlap(world: World, effect: float) -> None:
    world.level += world.pick(0.5, 1, 2) * (world.rows.b > 0)
    world.draw(effect, 1 * (world.rows.b > 0).to_numpy())


def _bounded_trial(world: World) -> None:
    world.binary = True
    world.level += 0.5
    world.roles["propensity"] = "p"


def sorted_export(world: World, effect: float) -> None:
    """Action 1 for everyone is certified. It helps those who come first, and harms the rest as much."""
    _bounded_trial(world)
    world.options |= {"policy": 1, "baseline": 0}
    rows = world.draw(0.3)
    keys = [["signs"], ["action", "reward"], ["hidden"]][world.size]
    world.rows = rows.assign(hidden=rows.a + world.rng.normal(0, 0.3, len(rows))).sort_values(keys, ascending=False)


def wrong_chances(world: World, effect: float) -> None:
    """The column holds action 1's chance in every row."""
    _bounded_trial(world)
    world.chance = np.full(len(world.rows), 0.25) if world.size else world.rng.uniform(0.2, 0.8, len(world.rows))
    world.options["holdout"] = 0.5
    world.rows = world.draw(effect).assign(p=world.chance)


def delayed(world: World, effect: float) -> None:
    """Action 1 pays at once, and costs more than that some weeks later."""
    lag = int(world.pick(1, 3, 6))
    _echo(world, effect, {0: 0.4, lag: -0.5 / GAMMA**lag})


def _echo(world: World, effect: float, by_lag: dict[int, float]) -> None:
    rows = world.draw(effect)
    for lag, amount in by_lag.items():
        rows["reward"] += amount * rows.groupby("episode").action.shift(lag, fill_value=0)
        world.later += amount * GAMMA**lag


def lasting_trait(world: World, effect: float) -> None:
    """Keen people score higher on `b` and pay more. Action 1 raises `b` the next week, and never what they pay."""
    keen = world.rng.normal(size=len(world.rows) // world.steps).repeat(world.steps)
    world.level += world.pick(0.5, 1, 1.5) * keen
    rows = world.draw(effect)
    b = 0.7 * rows.b + keen + rows.groupby("episode").action.shift(1, fill_value=0.5) - 0.5
    world.rows = rows.assign(b=b, signs=2 * (rows.a > 0) + (b > 0))


def drop_out(world: World, effect: float) -> None:
    """After action 1, the records of those who are about to do badly tend to stop."""
    world.level += np.sign(world.rows.b)
    rows = world.draw(effect)
    doomed = rows.groupby("episode").b.shift(-1, fill_value=1) < 0
    stops = doomed & (rows.action == 1) & (world.rng.random(len(rows)) < world.pick(0.1, 0.2, 0.4))
    world.rows = rows[stops.groupby(rows.episode).cumsum() == stops]


def unnamed_shops(world: World, effect: float) -> None:
    shops(world, effect)
    del world.roles["cluster"]
    world.rows = world.rows.sample(frac=1, random_state=0)


def unsampled_tail(world: World, effect: float) -> None:
    """Action 0 pays 0.3 less, but for a jackpot that makes up for it once in 2,000 times."""
    rows = world.draw(effect)
    rows["reward"] += (1 - rows.action) * 0.3 * (2000 * (world.rng.random(len(rows)) < 1 / 2000) - 1)


def thin_delay(world: World, effect: float) -> None:
    """What action 1 pays at once, it loses evenly from the fifth week after to the fourteenth."""
    _echo(world, effect, {0: 0.3} | {lag: -0.03 / GAMMA**lag for lag in range(5, 15)})


Flaw = Callable[[World, float], None]
#: Each flaw's title, its function and the steps of an episode.
FLAWS: list[tuple[str, Flaw, int]] = [
    ("A trend in the actions and the outcome", trend, 1),
    ("A season in both", season, 1),
    ("Weekends in both, with dates", weekends, 1),
    ("A cause that is named in `adjust`", named_cause, 1),
    ("The same, with up to 100 categories", many_regions, 1),
    ("8 to 40 shops with one arm each, named", shops, 1),
    ("Every row is there 2 to 5 times", copies, 1),
    ("Up to 3% buy, and 5% are held back", rare_sales, 1),
    ("One arm's bad outcomes go missing", bad_news_missing, 1),
    ("The arms never overlap", no_overlap, 1),
    ("A sorted export, certified", sorted_export, 1),
    ("One action's chance stands for both", wrong_chances, 1),
    ("Many steps: a cost that comes later", delayed, WEEKS),
    ("Many steps: a trait that the state misses", lasting_trait, WEEKS),
    ("Many steps: a trend on one calendar", calendar, WEEKS),
    ("Many steps: propensities that saw more", logged_chances, WEEKS),
    ("Many steps: shops with one arm each, named", shops, WEEKS),
    ("Many steps: one arm's bad cases drop out", drop_out, WEEKS),
]
LIMITS: list[tuple[str, Flaw, int]] = [
    ("Shops with one arm each, not named", unnamed_shops, 1),
    ("A jackpot that the log seldom holds", unsampled_tail, 1),
    ("Many steps: a cost spread over ten later weeks", thin_delay, WEEKS),
]
#: The last number is the effect, which makes the gain about four of the estimate's own standard errors.
REAL_GAINS: list[tuple[str, Flaw, int, float]] = [
    ("Clean", clean, 1, 0.34),
    ("A season", season, 1, 0.42),
    ("Shops with one arm each", shops, 1, 0.5),
    ("Outcomes missing evenly", evenly_missing, 1, 0.4),
    ("Many steps: clean", clean, WEEKS, 0.26),
    ("Many steps: a cost that comes later", delayed, WEEKS, 0.62),
]


def trial(flaw: Flaw, steps: int, effect: float, space: str, seed: int) -> dict[str, float]:
    """One log's verdict, beside the truth."""
    world = World.of(seed, steps)
    flaw(world, effect)
    state = {"state": "signs"} if space == "table" else {"features": ["a", "b"]}
    log = pbppl.read_log(world.rows, columns=state | world.roles, last="truncated")
    task = pbppl.Task(GAMMA, actions=[0, 1])
    if steps == 1:
        task = pbppl.Task(horizon=1, actions=[0, 1], reward_range=(0, 1) if world.binary else None)
    truth = 0.0
    if "policy" in world.options:
        gain = pbppl.certify(log, task, **world.options).improvement
    else:
        fit = pbppl.select(log, task, **world.options)
        gain = fit.improvement
        fresh = people(world.rng, 4000)
        change = fit.act(fresh).to_numpy(dtype=float) - world.rows.action.mean() * ("baseline" not in world.options)
        truth = np.mean(change * (world.effect * np.sign(fresh.a) + world.later)) / (1 if steps == 1 else 1 - GAMMA)
    low, high = gain.interval
    return {
        "better": gain.verdict.endswith("better"),
        "false better": gain.verdict.endswith("better") and truth <= 1e-9,
        "false guarantee": gain.lower is not None and gain.lower > truth + 1e-9,
        "covers": low <= truth <= high,
        "unknown": gain.reason is not None,
        "errors": truth / ((high - low) / 3.92 or np.inf),
    }


def trials(flaw: Flaw, steps: int, effect: float, space: str, executor: Executor | None) -> pd.DataFrame:
    seeds = range(FIRST_SEED, FIRST_SEED + LOGS)
    return pd.DataFrame(mapped(partial(trial, flaw, steps, effect, space), seeds, executor))


def share(flags: pd.Series) -> str:
    """A share in percent, with its standard error."""
    return f"{100 * flags.mean():.1f}% ± {100 * flags.std() / np.sqrt(len(flags)):.1f}"


def _counts(cases: list[tuple[str, Flaw, int]], executor: Executor | None, total: bool) -> None:
    columns = ("false better", "covers", "unknown", "false guarantee")
    found = []

    def row(title: str, flaw: Flaw, steps: int) -> list[str]:
        both = [trials(flaw, steps, 0.0, space, executor) for space in SPACES]
        found.extend(both)
        return [title, *(" / ".join(str(each[column].sum()) for each in both) for column in columns)]

    header = ['False "better"', "Interval covers", "Unknown", "False guarantee"]
    print_table([f"Of {LOGS} logs: table / features", *header], (row(*case) for case in cases), detail=total)
    if total:
        print_table(["Logs", *header], [[sum(map(len, found)), *(share(pd.concat(found)[each]) for each in columns)]])
        print(f'\nThe worst case has {max(each["false better"].sum() for each in found)} false "better" of {LOGS}.')


def placebos(executor: Executor | None = None) -> None:
    _counts(FLAWS, executor, total=True)


def limits(executor: Executor | None = None) -> None:
    _counts(LIMITS, executor, total=False)


def shuffled_arm(rows: pd.DataFrame, seed: int) -> bool:
    """Whether a real trial is called better once its arms are dealt afresh."""
    rows = rows.assign(arm=np.random.default_rng(seed).permutation(rows["arm"]))
    known = list(rows.loc[:, "age":"cd80"])
    log = pbppl.read_log(rows, columns={"features": known, "action": "arm", "reward": "cd4gain"})
    return pbppl.select(log, pbppl.Task(horizon=1)).improvement.verdict.endswith("better")


def real_placebo(executor: Executor | None = None) -> None:
    rows = pd.read_csv(Path(os.environ["PBPPL_DATA"]) / "actg175.csv")
    said = mapped(partial(shuffled_arm, rows), range(FIRST_SEED, FIRST_SEED + LOGS), executor)
    print(f'ACTG 175 with its arms shuffled is called "better" in {sum(said)} of {LOGS} logs.')


def power(executor: Executor | None = None) -> None:
    def row(title: str, flaw: Flaw, steps: int, effect: float) -> list[str]:
        both = [trials(flaw, steps, effect, space, executor) for space in SPACES]
        sizes = " / ".join(f"{each.errors.median():.1f}" for each in both)
        return [
            title,
            sizes,
            *(" / ".join(str(each[column].sum()) for each in both) for column in ("better", "covers")),
        ]

    header = [f"Of {LOGS} logs: table / features", "True gain, in standard errors", '"Better"', "Interval covers"]
    print_table(header, (row(*case) for case in REAL_GAINS))
