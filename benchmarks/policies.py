"""The true worth of the policies that `select` returns with its defaults."""

import time
from collections import defaultdict
from concurrent.futures import Executor
from functools import partial

import numpy as np

import pbppl
from common import FIRST_SEED, mapped, maximum_likelihood, mean_se, peak_gigabytes, print_table, random_mdp
from peers import PEERS, Empirical

#: Each peer's setting on Wet Chicken, and the mean values that Scholl et al.'s own code reaches at the two sizes.
PUBLISHED = {
    "Maximum likelihood": ("zero", 32.2, 31.8),
    "RaMDP": (2, 34.1, 37.4),
    "SPIBB": (7, 30.0, 36.1),
    "Lower-SPIBB": (7, 30.6, 37.6),
    "Lower-Soft-SPIBB": (0.5, 32.9, 37.2),
}


def sepsis(logs: int = 20) -> None:
    icu = pbppl.domains.icu_sepsis()
    values, trust, seconds = defaultdict(list), defaultdict(list), defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + logs):
        log = icu.sample(episodes=17_000, seed=seed)
        for name, prior in {**icu.priors, "none": None}.items():
            began = time.perf_counter()
            fit = pbppl.select(log, icu.task, prior)
            seconds[name].append(time.perf_counter() - began)
            values[name].append(icu.value(fit))
            trust[name].append(fit.lam)
    print_table(
        ["ICU-Sepsis prior", "True value", "Gain over no prior", "Trust", "Seconds"],
        (
            [name, mean_se(v, 4), mean_se(np.subtract(v, values["none"]), 4)]
            + [f"{np.mean(by_name[name]):.2f}" for by_name in (trust, seconds)]
            for name, v in values.items()
        ),
    )
    began = time.perf_counter()
    fit = pbppl.select(log, icu.task, icu.priors["partly wrong"])
    str(fit), fit.policy_table()
    peak = peak_gigabytes()
    print(f"\nA fit with its printout and table: {time.perf_counter() - began:.1f} s. Peak memory: {peak:.2f} GB.")


def random_mdps(problems: int = 300) -> None:
    regrets = defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + problems):
        domain = random_mdp(seed)
        log = domain.sample(10, seed=seed)
        regrets["maximum likelihood"].append(domain.regret(maximum_likelihood(domain, log).policy))
        regrets["no prior"].append(domain.regret(pbppl.select(log, domain.task)))
        for name, T in {"the truth": domain.T, "actions rotated": np.roll(domain.T, 1, axis=1)}.items():
            for strength in (10, 20, 50):
                fit = pbppl.select(log, domain.task, pbppl.priors.dirichlet(T, strength))
                regrets[f"{name}, strength {strength}"].append(domain.regret(fit))
    baseline = np.mean(regrets["maximum likelihood"])
    print_table(
        ["Random MDPs", "Regret", "Ratio to maximum likelihood"],
        ([name, mean_se(regret), f"{np.mean(regret) / baseline:.2f}"] for name, regret in regrets.items()),
    )


def river_values(steps: int, seed: int) -> list[float]:
    river = pbppl.domains.wet_chicken()
    log = river.sample(steps=steps, seed=seed)
    model = Empirical(river, log, river.logging_policy)
    policies = [PEERS[name][0](model, setting) for name, (setting, *_) in PUBLISHED.items()]
    policies += [pbppl.select(log, river.task, prior) for prior in (None, *river.priors.values())]
    return [river.value(policy) for policy in policies]


def wet_chicken(executor: Executor | None = None, logs: int = 200) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + logs)
    sizes = [np.transpose(mapped(partial(river_values, steps), seeds, executor)) for steps in (1000, 10_000)]
    ours = {f"pbppl, {name} prior": (None, "", "") for name in ("no", "simulator", "wrong")}
    print_table(
        ["True value", "1,000 steps", "Reference", "10,000 steps", "Reference"],
        (
            [name, mean_se(short, 1), first, mean_se(long, 1), second]
            for (name, (_, first, second)), short, long in zip((PUBLISHED | ours).items(), *sizes, strict=True)
        ),
    )
