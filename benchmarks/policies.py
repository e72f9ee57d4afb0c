"""The true worth of the policies that `select` returns with its defaults: python benchmarks/policies.py"""

import resource
import time
from collections import defaultdict

import numpy as np

import pbppl
from common import FIRST_SEED, maximum_likelihood, mean_se, print_table, random_mdp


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
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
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


if __name__ == "__main__":
    sepsis()
    random_mdps()
