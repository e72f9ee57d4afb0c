"""The regret of `select` with its defaults, against its peers, each tuned for each domain on other seeds."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import pbppl
from common import FIRST_SEED, mapped, mean_se, print_table
from peers import PEERS, Empirical
from problems import COVERAGES, DOMAINS, PRIORS, SIZES, Instance

#: The constants that Theorem 2 is tuned over, and its draws.
CONSTANTS, DRAWS = (100, 300, 1000, 3000), 50
OURS, BAYES, PAPER = "pbppl", "Plain Bayes", "Theorem 2"
COLUMNS = ["domain", "seed", "coverage", "size", "prior", "method", "setting", "regret"]


def trial(name: str, settings: dict[str, Sequence], seed: int) -> list[tuple]:
    """Every method that has `settings` to try, on all six logs of one instance."""
    instance, rows = Instance(name, seed), []
    task, beliefs = instance.domain.task, {kind: instance.prior(kind) for kind in PRIORS}
    for coverage, size in product(COVERAGES, SIZES):
        log = instance.log(coverage, size)
        model, select = Empirical(instance.domain, log, instance.logger(coverage)), partial(pbppl.select, log, task)
        policies = {("none", peer, x): PEERS[peer][0](model, x) for peer in PEERS for x in settings.get(peer, ())}
        if OURS in settings:
            policies |= {(kind, OURS, ""): select(prior) for kind, prior in {**beliefs, "none": None}.items()}
            policies |= {(kind, BAYES, ""): select(prior, lam=1, caution=0) for kind, prior in beliefs.items()}
        if coverage == "even" and task.gamma < 1:  # Elsewhere the theorem does not apply.
            for (kind, prior), k in product(beliefs.items(), settings.get(PAPER, ())):
                policies[kind, PAPER, k] = select(prior, bound="paper", k=k, draws=DRAWS, seed=seed)
        rows += [(name, seed, coverage, size, *key, instance.regret(policy)) for key, policy in policies.items()]
    return rows


def trials(name: str, settings: dict[str, Sequence], seeds: range, executor: Executor | None) -> pd.DataFrame:
    rows = mapped(partial(trial, name, settings), seeds, executor)
    return pd.DataFrame([row for some in rows for row in some], columns=COLUMNS).astype({"regret": float})


def measured(name: str, executor: Executor | None) -> pd.DataFrame:
    tuning, reported = (3, 10) if name == "ICU-Sepsis" else (30, 100)
    tried = pd.concat(
        [
            trials(name, {peer: settings for peer, (_, settings) in PEERS.items()}, range(tuning), executor),
            trials(name, {PAPER: CONSTANTS}, range(tuning // 5), executor),
        ]
    )
    means = tried.groupby(["method", "setting"], sort=False).regret.mean()
    best = {method: [setting] for method, setting in means.groupby("method").idxmin()}
    return trials(name, best | {OURS: ()}, range(FIRST_SEED, FIRST_SEED + reported), executor)


def cell(rows: pd.DataFrame) -> str:
    """The mean and its standard error over seeds; in brackets, the mean of the worst tenth of each kind of log."""
    worst = rows.groupby(["coverage", "size"]).regret.apply(lambda r: r.nlargest(len(r) // 10).mean()).mean()
    return f"{mean_se(rows.groupby('seed').regret.mean(), 1)} ({worst:.0f})" if len(rows) else ""


def ratio(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    """Of the mean regrets, with the delta method's standard error from paired seeds."""
    a, b = (rows.groupby("seed").regret.mean() for rows in (ours, theirs))
    quotient = a.mean() / b.mean()
    return f"{quotient:.2f} ± {(a - quotient * b).sem() / b.mean():.2f}"


def targets(rows: pd.DataFrame) -> list[str]:
    def of(prior: str, method: str = OURS, among: pd.DataFrame = rows) -> pd.DataFrame:
        return among[(among.prior == prior) & (among.method == method)]

    def best_peer(among: pd.DataFrame) -> pd.DataFrame:
        return min((of("none", peer, among) for peer in PEERS), key=lambda peer: peer.regret.mean())

    small = rows[rows["size"] < max(SIZES)]
    return [
        ratio(of("good", among=small), best_peer(small)),
        ratio(of("partly wrong"), of("partly wrong", BAYES)),
        ratio(of("partly wrong"), of("none")),
        ratio(of("wrong"), of("none")),
        ratio(of("none"), best_peer(rows)),
    ]


def report(results: pd.DataFrame) -> None:
    domains = dict(iter(results.groupby("domain", sort=False)))

    def across(title: str, query: str) -> list[str]:
        each = [rows.query(query) for rows in domains.values()]
        mean = np.mean([rows.regret.mean() for rows in each])
        return [title, *map(cell, each), "" if np.isnan(mean) else f"{mean:.1f}"]

    header = ["Good ÷ best peer, smaller logs", "Partly wrong ÷ plain Bayes", "Partly wrong ÷ none", "Wrong ÷ none"]
    print_table(
        ["Regret ratio", *header, "None ÷ best peer"],
        [
            ["Aim", "≤ 0.5", "< 1", "< 1", "≤ 1.15", "≤ 1.1"],
            *([name, *targets(rows)] for name, rows in domains.items()),
        ],
    )
    print_table(
        ["No prior", *domains, "Mean"],
        (across(method, f"prior == 'none' and method == {method!r}") for method in (OURS, *PEERS)),
    )
    even = [(OURS, ", even logs", " and coverage == 'even'"), (PAPER, ", even logs", "")]
    print_table(
        ["With a prior", *domains, "Mean"],
        (
            across(f"{kind.capitalize()}: {method}{note}", f"prior == {kind!r} and method == {method!r}{more}")
            for kind in PRIORS
            for method, note, more in [(OURS, "", ""), (BAYES, "", ""), *even]
        ),
    )
    ours = results[results.method == OURS].pivot_table("regret", ["domain", "prior"], ["coverage", "size"], sort=False)
    print_table(
        ["pbppl by log", *(f"{coverage}, {size}" for coverage, size in ours.columns)],
        ([", ".join(key), *(f"{regret:.1f}" for regret in row)] for key, row in ours.iterrows()),
    )
    tuned = results[results.setting != ""].groupby(["method", "domain"], sort=False).setting.first()
    print_table(
        ["Tuned setting", *domains],
        ([method, *(tuned.get((method, name), "") for name in domains)] for method in (*PEERS, PAPER)),
    )


def main(executor: Executor | None = None) -> None:
    report(pd.concat([measured(name, executor) for name in DOMAINS]))
