"""What to try next: `explore` over four rounds, its cap on the cost, its length, and the verdict along the way."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

import pbppl
import worlds
from common import FIRST_SEED, mapped, mean_se, print_table
from pbppl import Log, Task, priors
from pbppl.domains import Domain
from pbppl.domains.measured import World, dosing
from problems import Instance
from verdicts import clinic, inventory_world

ROUNDS = 4
#: The last two of these were kept out of all tuning.
DOMAINS = ("Clinic", "Random MDPs", "Chain", "Wet Chicken", "FrozenLake", "Offers", "Inventory", "Puddle world")
WORLDS = ("One step", "Dosing", "Inventory")
PRIORS = ("good", "oversold", "rotated")
#: An episode is cut off after this many steps.
LENGTH = 20
#: What a prior is worth, in visits to each pair.
STRENGTH = 20
EPSILON = 0.3


def offers(seed: int, effect: float = 0.5) -> Domain:
    """One step: 10 segments get one of 4 offers, and about one in four buys."""
    rng = np.random.default_rng([seed, 5])
    rate = expit(-1 + 0.5 * rng.normal(size=(10, 1)) + effect * rng.normal(size=(10, 4)))
    task = Task(horizon=1, reward=rate, start=np.full(10, 0.1), terminal=[])
    return Domain("Offers.", task, np.eye(10)[:, None].repeat(4, axis=1), {}, np.full((10, 4), 0.25))


@dataclass(frozen=True)
class Practice:
    """A domain, and a habit that is its best action in a `skill` share of the states and a random one in the rest."""

    name: str
    seed: int
    skill: float = 0.5

    @cached_property
    def domain(self) -> Domain:
        makers = {
            "Clinic": partial(clinic, 0.8, self.seed),
            "Placebo clinic": partial(clinic, 0),
            "Offers": partial(offers, self.seed),
            "Placebo offers": partial(offers, self.seed, 0),
            "Inventory": inventory_world,
        }
        return makers[self.name]() if self.name in makers else Instance(self.name, self.seed).domain

    @property
    def one_step(self) -> bool:
        return self.domain.task.horizon == 1

    @cached_property
    def task(self) -> Task:
        return Task(horizon=1, states=10, actions=4, reward_range=(0, 1)) if self.one_step else self.domain.task

    @property
    def round(self) -> int:
        """The episodes of a round."""
        return 500 if self.one_step else 500 // LENGTH

    @cached_property
    def uniform(self) -> np.ndarray:
        return np.full(self.domain.T.shape[:2], 1 / self.domain.T.shape[1])

    def always(self, actions: np.ndarray) -> np.ndarray:
        return np.eye(self.uniform.shape[1])[actions]

    @cached_property
    def baseline(self) -> np.ndarray:
        """The habit 85% of the time, and otherwise any action."""
        rng = np.random.default_rng([self.seed, 3])
        S, A = self.uniform.shape
        habit = np.where(rng.random(S) < self.skill, self.domain.optimal.policy, rng.integers(A, size=S))
        return 0.85 * self.always(habit) + 0.15 * self.uniform

    def prior(self, kind: str) -> object:
        """The truth; the truth with the actions rotated; or one in which a poor action does what the best does."""
        if kind == "none":
            return None
        truth = self.domain.task.reward if self.one_step else self.domain.T
        belief = np.roll(truth, int(kind == "rotated"), axis=1)
        if kind == "oversold":
            Q = self.domain.optimal.Q
            nearly_best = self.domain.optimal.V.argmax()
            poor = np.nansum(Q, axis=0).argmin()
            belief[:, poor] = 0.7 * truth[np.arange(len(Q)), self.domain.optimal.policy]
            belief[:, poor] += 0.3 * (truth.max() if self.one_step else np.eye(len(Q))[nearly_best])
        return (priors.rewards if self.one_step else priors.dirichlet)(belief, STRENGTH)

    def run(self, policy: np.ndarray, episodes: int, rng: np.random.Generator) -> Log:
        """Under (S, A) probabilities, or one such policy for each episode."""
        domain = self.domain
        policies = np.broadcast_to(policy, (episodes, *self.uniform.shape))
        terminal = np.isin(np.arange(len(domain.T)), list(domain.task.terminal))
        episode = np.arange(episodes)
        state = rng.choice(len(domain.T), episodes, p=domain.task.start)
        records = []
        for _ in range(1 if self.one_step else LENGTH):
            action = draw(policies[episode, state], rng)
            entered = draw(domain.T[state, action], rng)
            records.append(np.stack([state, action, entered, episode]))
            episode = episode[~terminal[entered]]
            state = entered[~terminal[entered]]
        steps = np.concatenate(records, axis=1)
        state, action, entered, episode = steps[:, np.argsort(steps[3], kind="stable")]
        if not self.one_step:
            return Log.from_arrays(state, action, entered, episode=episode, terminated=terminal[entered])
        bought = 1.0 * (rng.random(episodes) < domain.task.reward[state, action])
        chance = policies.mean(axis=0)[state, action]
        return Log.from_arrays(state, action, entered, reward=bought, episode=episode, propensity=chance)

    def value(self, policy: np.ndarray) -> float:
        """Of (S, A) probabilities, or the mean of several such policies', by dense arithmetic."""
        domain = self.domain
        task = domain.task
        reward = (domain.T * task.reward).sum(axis=-1) if task.reward.ndim == 3 else task.reward
        live = ~np.isin(np.arange(len(reward)), list(task.terminal))
        policies = policy.reshape(-1, *reward.shape) * live[:, None]
        moves = (not self.one_step) * task.gamma * np.einsum("esa,sat->est", policies, domain.T)
        values = np.linalg.solve(np.eye(len(reward)) - moves, (policies * reward).sum(axis=-1)[..., None])
        return float(values[..., 0].mean(axis=0) @ task.start)

    @cached_property
    def best(self) -> float:
        return float(self.domain.optimal.V @ self.domain.task.start)

    @cached_property
    def span(self) -> float:
        """What acting at random loses."""
        return self.best - self.value(self.uniform)

    def regret(self, policy: np.ndarray) -> float:
        return 100 * (self.best - self.value(policy)) / self.span

    def first_log(self, rounds: int = 1) -> Log:
        return self.run(self.baseline, rounds * self.round, np.random.default_rng([self.seed, 6]))

    def fit(self, log: Log, prior: str = "none", **options: object) -> pbppl.Fit:
        """The model's own draws enter neither the trial nor the verdict, so a few will do."""
        options = {"baseline": self.baseline, "draws": 8, "seed": self.seed + len(log)} | options
        return pbppl.select(log, self.task, self.prior(prior), **options)


def draw(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)


def acting(method: str, practice: Practice, fit: pbppl.Fit) -> np.ndarray:
    """The next round's policy. Posterior sampling draws a model, and so a policy, for each episode."""
    if method == "ε-greedy":
        return (1 - EPSILON) * practice.always(fit.policy) + EPSILON * practice.uniform
    if method == "Uniform":
        return practice.uniform
    if method == "Posterior sampling":
        return practice.always(fit.sample_policies(practice.round, 10_000 * practice.seed + fit.transitions))
    return fit.explore().policy


def rounds(method: str, prior: str, case: tuple[str, int]) -> tuple[float, float]:
    """The regret of the last fit's policy, and the mean regret of the rounds."""
    practice = Practice(*case)
    rng = np.random.default_rng([practice.seed, 7])
    log = practice.first_log()
    costs = []
    for _ in range(ROUNDS):
        policy = acting(method, practice, practice.fit(log, prior))
        costs.append(practice.regret(policy))
        log += practice.run(policy, practice.round, rng)
    return practice.regret(practice.always(practice.fit(log, prior).policy)), float(np.mean(costs))


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def overall(values: np.ndarray, digits: int = 1) -> str:
    """The mean of (domains, seeds) values. Each seed's mean over the domains is one observation."""
    return mean_se(values.mean(axis=0), digits)


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Of two such means, with the delta method's standard error."""
    quotient = ours.mean() / theirs.mean()
    return overall(quotient + (ours - quotient * theirs) / theirs.mean(), 2)


def print_rounds(results: dict[str, np.ndarray], names: tuple[str, ...], reference: str) -> None:
    """Each result is (domains, seeds, 2). The last row is the ratio of each mean to the reference's."""

    def both(cell: Callable[[np.ndarray], str], values: np.ndarray) -> str:
        return f"{cell(values[..., 0])} / {cell(values[..., 1])}"

    rows = [[name, *(both(overall, each[[i]]) for each in results.values())] for i, name in enumerate(names)]
    print_table(["Domain", *results], rows, detail=True)
    rows = [["All", *(both(overall, each) for each in results.values())]]
    theirs = results[reference]
    ratios = [" / ".join(ratio(each[..., j], theirs[..., j]) for j in range(2)) for each in results.values()]
    ratios[list(results).index(reference)] = ""
    rows.append([f"Over {reference}", *ratios])
    print_table(["Regret / cost", *results], rows)


def _all_rounds(method: str, prior: str, count: int, executor: Executor | None) -> np.ndarray:
    results = mapped(partial(rounds, method, prior), product(DOMAINS, seeds(count)), executor)
    return np.reshape(results, (len(DOMAINS), count, 2))


def loop(executor: Executor | None = None, count: int = 10) -> None:
    ours = _all_rounds("explore", "none", count, executor)
    rivals = {
        each: _all_rounds(each, "none", count, executor) for each in ("ε-greedy", "Uniform", "Posterior sampling")
    }
    print_rounds({"`explore`": ours, **rivals}, DOMAINS, "`explore`")


def with_priors(executor: Executor | None = None, count: int = 20) -> None:
    fits = {f"Prior: {prior}": _all_rounds("explore", prior, count, executor) for prior in ("none", *PRIORS)}
    print_rounds(fits, DOMAINS, "Prior: none")


def share(hits: np.ndarray) -> str:
    return mean_se(100.0 * np.ravel(hits), 0)


def print_caps(results: dict[str, np.ndarray], first: str, last: str) -> None:
    """Each result has a row for each log: its true cost over the cap, and the share that the `last` column shows."""
    rows = []
    for name, each in (results | {"All": np.concatenate(list(results.values()))}).items():
        cost, size = each.T
        rows.append([name, len(each), share(cost > 1), share(cost > 1.25), f"{np.median(cost):.2f}", share(size)])
    print_table([first, "Logs", "Over the cap", "By a quarter", "Median true cost", last], rows)


def capped(skill: float, prior: str, case: tuple[str, int]) -> tuple[float, float]:
    """The true cost over the cap, and the share of the decisions that leave the baseline."""
    practice = Practice(*case, skill)
    cap = (0.02, 0.1)[practice.seed // 2 % 2] * practice.span
    trial = practice.fit(practice.first_log((1, 4)[practice.seed % 2]), prior).explore(max_cost=cap)
    cost = practice.value(practice.baseline) - practice.value(trial.policy)
    changed = np.maximum(trial.policy - practice.baseline, 0).sum(axis=1)[trial.policy.any(axis=1)]
    return cost / cap, changed.mean()


def capped_river(seed: int) -> tuple[float, float]:
    """The same for Wet Chicken's own logger, which never comes near the best states."""
    river = pbppl.domains.wet_chicken()
    baseline = river.logging_policy
    log = river.sample(steps=(500, 1000, 3000)[seed % 3], seed=seed)
    trial = pbppl.select(log, river.task, baseline=baseline, draws=8, seed=seed).explore(max_cost=1)
    changed = np.maximum(trial.policy - baseline, 0).sum(axis=1)
    return river.value(baseline) - river.value(trial.policy), changed.mean()


def cap(executor: Executor | None = None, count: int = 12) -> None:
    cases = {
        "The best habit, no prior": (1, "none"),
        "The best habit, oversold prior": (1, "oversold"),
        "A good habit, no prior": (0.8, "none"),
        "A good habit, rotated prior": (0.8, "rotated"),
        "A fair habit, good prior": (0.5, "good"),
    }
    logs = list(product(DOMAINS, seeds(count)))
    results = {name: np.array(mapped(partial(capped, *case), logs, executor)) for name, case in cases.items()}
    results["Wet Chicken's own logger, no prior"] = np.array(mapped(capped_river, seeds(4 * count), executor))
    print_caps(results, "Baseline and prior", "Decisions changed")


def found(case: tuple[str, int]) -> list[bool]:
    """Whether five trials of the length for the policy's true gain each show it. A gain that is tiny is left out."""
    practice = Practice(*case)
    fit = practice.fit(practice.first_log())
    gain = practice.value(fit.probabilities) - practice.value(practice.baseline)
    trial = fit.explore()
    if gain < 0.1 * practice.span or (episodes := trial.episodes_needed(gain=gain)) is None:
        return []
    rng = np.random.default_rng([practice.seed, 8])
    logs = (practice.run(trial.policy, episodes, rng) for _ in range(5))
    certificates = (pbppl.certify(log, practice.task, fit.probabilities, practice.baseline) for log in logs)
    return [certificate.improvement.verdict.endswith("better") for certificate in certificates]


def length(executor: Executor | None = None, count: int = 8) -> None:
    powers = {}
    for name in DOMAINS:
        powers[name] = [np.mean(each) for each in mapped(found, product([name], seeds(count)), executor) if each]
    one_step = powers.pop("Offers")
    cases = {"One step": one_step, "Many steps": np.concatenate(list(powers.values()))}
    print_table(
        ["Decisions", "Logs", "Called better"], ([name, len(each), share(each)] for name, each in cases.items())
    )


def looks(name: str, prior: str, seed: int) -> list[bool]:
    """Whether a placebo is called better, on the first log and after each round."""
    practice = Practice(name, seed)
    flattering = Practice(name.split()[-1].capitalize(), seed).prior(prior)
    rng = np.random.default_rng([seed, 9])
    select = partial(pbppl.select, task=practice.task, prior=flattering, baseline=practice.baseline, draws=8, seed=seed)
    log = practice.first_log()
    fits = [select(log)]
    for _ in range(ROUNDS):
        log += practice.run(fits[-1].explore().policy, practice.round, rng)
        fits.append(select(log))
    return [fit.improvement.verdict.endswith("better") for fit in fits]


def placebo(executor: Executor | None = None, count: int = 160) -> None:
    rows = []
    for name, prior in (("Placebo clinic", "none"), ("Placebo clinic", "good"), ("Placebo offers", "none")):
        better = np.array(mapped(partial(looks, name, prior), seeds(count), executor))
        title = name if prior == "none" else f"{name}, flattering prior"
        rows.append([title, *map(share, better.T), share(better.any(axis=1))])
    print_table(["Case", "First log", *(f"Round {i + 1}" for i in range(ROUNDS)), "At any round"], rows)


def judged(case: tuple[str, int]) -> list[tuple[bool, bool, bool]]:
    """After the last round, as it is and shuffled: whether it is called better, and its interval too high or low."""
    practice = Practice(*case)
    rng = np.random.default_rng([practice.seed, 9])
    log = practice.first_log()
    for _ in range(ROUNDS):
        log += practice.run(practice.fit(log).explore().policy, practice.round, rng)
    results = []
    for split in ("time", "episodes"):
        fit = practice.fit(log, split=split)
        true = practice.value(practice.always(fit.policy)) - practice.value(practice.baseline)
        low, high = fit.improvement.interval
        results.append((fit.improvement.verdict.endswith("better"), low > true, high < true))
    return results


def verdict(executor: Executor | None = None, count: int = 20) -> None:
    cases = {
        "Placebo clinic": product(["Placebo clinic"], seeds(5 * count)),
        "Real gains": product(DOMAINS, seeds(count)),
    }
    rows = []
    for name, logs in cases.items():
        results = np.array(mapped(judged, logs, executor))
        for i, folds in enumerate(("with forward folds", "without")):
            rows.append([f"{name}, {folds}", len(results), *map(share, results[:, i].T)])
    print_table(["Case", "Logs", "Called better", "Interval above the truth", "Below it"], rows)


@dataclass(frozen=True)
class Measured:
    """A world of measurements. Its baseline is a habit, followed 85% of the time, that a wrong model would have."""

    name: str
    seed: int
    error: float = 0.5
    placebo: bool = False

    @cached_property
    def world(self) -> World:
        if self.placebo:
            return worlds.offers(effect=0) if self.name == "One step" else dosing(0, 0)
        return worlds.WORLDS[self.name][0]()

    def softened(self, actions: object, epsilon: float) -> np.ndarray:
        labels = self.world.task.actions
        return (1 - epsilon) * np.eye(len(labels))[labels.find_all(actions)] + epsilon / len(labels)

    def habit(self, frame: pd.DataFrame, error: float, epsilon: float) -> np.ndarray:
        best = worlds.solved(self.name, error)(frame).argmax(axis=1)
        return self.softened(self.world.task.actions.take(best), epsilon)

    def baseline(self, frame: pd.DataFrame) -> np.ndarray:
        return self.habit(frame, self.error, 0.15)

    def value(self, policy: object) -> float:
        return self.world.value(policy, 10_000 if self.world.length == 1 else 300, self.seed)

    @cached_property
    def best(self) -> float:
        return self.value(partial(self.habit, error=0, epsilon=0))

    @cached_property
    def span(self) -> float:
        return self.best - self.value(partial(self.habit, error=0, epsilon=1))

    def fit(self, log: Log) -> pbppl.Fit:
        return pbppl.select(log, self.world.task, baseline=self.baseline, seed=self.seed)

    def run(self, policy: Callable, number: int) -> Log:
        return replace(self.world, logging_policy=policy).sample(500, 10 * self.seed + number)

    def following(self, trial: object) -> Callable:
        rng = np.random.default_rng([self.seed, 10])
        return lambda frame: trial.assign(frame, int(rng.integers(2**31)))["action"]


def measured_rounds(method: str, case: tuple[str, int]) -> tuple[float, float]:
    practice = Measured(*case)
    log = practice.run(practice.baseline, 0)
    values = []
    for number in range(1, ROUNDS + 1):
        if method == "Uniform":
            policy = partial(practice.habit, error=0, epsilon=1)
        elif method == "ε-greedy":
            policy = partial(lambda fit, frame: practice.softened(fit.act(frame), EPSILON), practice.fit(log))
        else:
            policy = practice.following(practice.fit(log).explore())
        values.append(practice.value(policy))
        log += practice.run(policy, number)
    final = practice.value(practice.fit(log))
    return tuple(100 * (practice.best - np.array([final, np.mean(values)])) / practice.span)


def capped_measurements(error: float, case: tuple[str, int]) -> tuple[float, float]:
    """The true cost over the cap, and the share of the decisions that enter the trial."""
    practice = Measured(*case, error)
    cap = 0.1 * practice.span
    log = replace(practice.world, logging_policy=practice.baseline).sample((500, 250)[practice.seed % 2], practice.seed)
    trial = practice.fit(log).explore(max_cost=cap)

    def chances(frame: pd.DataFrame) -> np.ndarray:
        """Given as probabilities, the trial meets the same luck as the baseline."""
        return trial._design.chances(trial._shares, frame, np.zeros(len(frame), dtype=int))

    return (practice.value(practice.baseline) - practice.value(chances)) / cap, trial._shares.draws / 0.75


def measured_cap(executor: Executor | None = None, count: int = 12) -> None:
    """The seeds just after the first were used in tuning."""
    fresh = [seed + 1000 for seed in seeds(count)]
    results = {}
    for name in WORLDS:
        best = mapped(partial(capped_measurements, 0), product([name], fresh), executor)
        results[f"{name}, the best habit"] = np.array(best)
    fair = mapped(partial(capped_measurements, 0.5), product(WORLDS, fresh[: count // 3]), executor)
    results["All three, a fair habit"] = np.array(fair)
    print_caps(results, "World and baseline", "Exposure")


def measurements(executor: Executor | None = None, count: int = 5) -> None:
    results = {}
    for method in ("`explore`", "ε-greedy", "Uniform"):
        regrets = mapped(partial(measured_rounds, method), product(WORLDS, seeds(count)), executor)
        results[method] = np.reshape(regrets, (len(WORLDS), count, 2))
    print_rounds(results, WORLDS, "`explore`")


def measured_look(case: tuple[str, int]) -> tuple[bool, float]:
    """After the last round on a placebo: whether it is called better, and its gain in standard errors."""
    practice = Measured(*case, placebo=True)
    log = practice.run(practice.baseline, 0)
    for number in range(1, ROUNDS + 1):
        log += practice.run(practice.following(practice.fit(log).explore()), number)
    gain = practice.fit(log).improvement
    return gain.verdict.endswith("better"), 3.92 * gain.mean / np.ptp(gain.interval)


def measured_placebo(executor: Executor | None = None, count: int = 40) -> None:
    rows = []
    for name in WORLDS[:2]:
        better, z = np.transpose(mapped(measured_look, product([name], seeds(count)), executor))
        rows.append([name, count, share(better), mean_se(z, 2)])
    print_table(["Placebo", "Logs", "Called better", "Gain, in standard errors"], rows)
