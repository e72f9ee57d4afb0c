"""The regret of `select` with its defaults, against its peers, each tuned for each domain on other seeds."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import pbppl
from common import FIRST_SEED, mapped, mean_se, print_table
from peers import PEERS, Empirical
from problems import CLASSIC, COMPETENT, COVERAGES, KEPT_OUT, ORDINARY, ROTATED, SIZES, TUNED, Instance

#: The constants that Theorem 2 is tuned over, and its draws.
CONSTANTS = (100, 300, 1000, 3000)
DRAWS = 50
#: Warnings are costly, and are read for this many seeds.
WARNED = 5
OURS = "pbppl"
BAYES = "Plain Bayes"
PAPER = "Theorem 2"
COLUMNS = ["domain", "seed", "coverage", "size", "prior", "method", "setting", "regret", "warned"]
#: What a warning says if it names each kind of error.
SIGNS = {"oversold action": "too hopeful", "undersold action": "too gloomy", "wrong where unlogged": "prior alone"}


def trial(name: str, coverages: Sequence[str], kinds: Sequence[str], settings: dict, seed: int) -> list[tuple]:
    """Every method that has `settings` to try, on all the logs of one instance."""
    instance = Instance(name, seed)
    task = instance.domain.task
    rows = []
    for coverage, size in product(coverages, SIZES):
        log = instance.log(coverage, size)
        beliefs = {kind: instance.prior(kind, log) for kind in kinds}
        model = Empirical(instance.domain, log, instance.logger(coverage))
        select = partial(pbppl.select, log, task, draws=DRAWS, seed=seed)
        policies = {("none", peer, x): PEERS[peer][0](model, x) for peer in PEERS for x in settings.get(peer, ())}
        if OURS in settings:
            policies |= {(kind, OURS, ""): select(prior) for kind, prior in {**beliefs, "none": None}.items()}
        if BAYES in settings:
            policies |= {(kind, BAYES, ""): select(prior, lam=1, caution=0) for kind, prior in beliefs.items()}
        if coverage == "even" and task.gamma < 1:  # Elsewhere the theorem does not apply.
            for (kind, prior), k in product(beliefs.items(), settings.get(PAPER, ())):
                policies[kind, PAPER, k] = select(prior, bound="paper", k=k)
        for key, policy in policies.items():
            told = name in KEPT_OUT and key[1] == OURS and key[0] in {"good", *SIGNS}
            warned = " ".join(policy.warnings) if told and seed < FIRST_SEED + WARNED else None
            rows.append((name, seed, coverage, size, *key, instance.regret(policy), warned))
    return rows


def trials(
    name: str, coverages: Sequence[str], kinds: Sequence[str], settings: dict, seeds: range, executor: Executor | None
) -> pd.DataFrame:
    rows = mapped(partial(trial, name, coverages, kinds, settings), seeds, executor)
    return pd.DataFrame([row for some in rows for row in some], columns=COLUMNS).astype({"regret": float})


def best_settings(tried: pd.DataFrame) -> dict[str, list]:
    means = tried.groupby(["method", "setting"], sort=False).regret.mean()
    return {method: [setting] for method, setting in means.groupby("method").idxmin()}


def measured(name: str, executor: Executor | None) -> pd.DataFrame:
    tuning, reported = (1, 3) if name == "ICU-Sepsis" else (10, 20 if name in TUNED else 40)
    run = partial(trials, name, COVERAGES, executor=executor)
    kinds = ROTATED if name in CLASSIC else ORDINARY
    best = best_settings(run((), {peer: settings for peer, (_, settings) in PEERS.items()}, range(tuning)))
    if name in CLASSIC and name != "ICU-Sepsis":
        best |= best_settings(run(kinds, {PAPER: CONSTANTS}, range(2)))
    return run(kinds, best | {OURS: (), BAYES: ()}, range(FIRST_SEED, FIRST_SEED + reported))


def worst_tenth(rows: pd.DataFrame) -> float:
    """The mean regret in the worst tenth of each kind of log."""
    return rows.groupby(["coverage", "size"]).regret.apply(lambda r: r.nlargest(-(-len(r) // 10)).mean()).mean()


def cell(rows: pd.DataFrame) -> str:
    """The mean and its standard error over seeds, and in brackets the worst tenth."""
    return f"{mean_se(rows.groupby('seed').regret.mean(), 1)} ({worst_tenth(rows):.0f})" if len(rows) else ""


def ratio(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    """Of the mean regrets, with the delta method's standard error from paired seeds."""
    a, b = (rows.groupby("seed").regret.mean() for rows in (ours, theirs))
    quotient = a.mean() / b.mean()
    return f"{quotient:.2f} ± {(a - quotient * b).sem() / b.mean():.2f}"


def of(rows: pd.DataFrame, prior: str, method: str = OURS) -> pd.DataFrame:
    return rows[(rows.prior == prior) & (rows.method == method)]


def over_best_peer(rows: pd.DataFrame, prior: str) -> str:
    peers = (of(rows, "none", peer) for peer in PEERS)
    return ratio(of(rows, prior), min(peers, key=lambda peer: peer.regret.mean()))


def report(names: Iterable[str], kinds: Sequence[str], executor: Executor | None) -> pd.DataFrame:
    """The first of the `kinds` is the good prior."""
    domains = {name: measured(name, executor) for name in names}
    each = domains.values()
    good = kinds[0]
    print_table(
        ["Ratio of regrets", *domains],
        [
            ["No prior ÷ best peer", *(over_best_peer(rows, "none") for rows in each)],
            [
                f"{good.capitalize()} prior ÷ best peer, smaller logs",
                *(over_best_peer(rows[rows["size"] < max(SIZES)], good) for rows in each),
            ],
            *(
                [f"{kind.capitalize()} ÷ no prior", *(ratio(of(rows, kind), of(rows, "none")) for rows in each)]
                for kind in kinds[1:]
            ),
        ],
    )

    def across(title: str, prior: str, method: str, coverages: Sequence[str] = COVERAGES) -> list[str]:
        chosen = [of(rows[rows.coverage.isin(coverages)], prior, method) for rows in each]
        mean = np.mean([rows.regret.mean() for rows in chosen])
        return [title, *map(cell, chosen), "" if np.isnan(mean) else f"{mean:.1f}"]

    results = pd.concat(each)
    lines = [across(f"No prior: {method}", "none", method) for method in (OURS, *PEERS)]
    for kind in kinds:
        lines += [across(f"{kind.capitalize()}: {method}", kind, method) for method in (OURS, BAYES)]
        if (results.method == PAPER).any():
            lines += [across(f"{kind.capitalize()}: {each}, even logs", kind, each, ["even"]) for each in (OURS, PAPER)]
    print_table(["Regret", *domains, "Mean"], lines, detail=True)
    return results


def kept_out(executor: Executor | None = None) -> None:
    results = report(KEPT_OUT, ORDINARY, executor)
    peer = results[results.method.isin(PEERS)].groupby("method").regret.mean().idxmin()

    def mean(prior: str, method: str) -> str:
        return mean_se(of(results, prior, method).groupby("seed").regret.mean(), 1)

    lines = [[kind.capitalize(), mean(kind, OURS), mean(kind, BAYES)] for kind in ORDINARY]
    print_table(["Regret, with a prior that is", OURS, BAYES], lines)
    print(f"\nWith no prior, pbppl has {mean('none', OURS)}, and the best peer, {peer}, has {mean('none', peer)}.")
    ours = results.query("method == @OURS")
    unlogged = of(ours, "wrong where unlogged").set_index(["domain", "seed", "coverage", "size"])
    misled = unlogged[unlogged.regret > of(ours, "none").set_index(unlogged.index.names).regret + 5]

    def share(rows: pd.DataFrame, sign: str) -> str:
        return f"{rows.warned.dropna().str.contains(sign).sum()} of {rows.warned.count()}"

    print_table(
        ["Logs with the warning", *(f"{size} steps a pair" for size in SIZES)],
        (
            [title, *(share(rows[rows["size"] == size], sign) for size in SIZES)]
            for title, rows, sign in [
                ('"Too hopeful", for an oversold action', of(ours, "oversold action"), SIGNS["oversold action"]),
                ('"Too gloomy", for an undersold action', of(ours, "undersold action"), SIGNS["undersold action"]),
                ("Either, for the good prior", of(ours, "good"), "The prior is too"),
                ('"The prior alone", where that error cost 5 points', misled.reset_index(), "prior alone"),
            ]
        ),
        detail=True,
    )


def without_priors(executor: Executor | None = None) -> None:
    """On the domains that the defaults were tuned on."""
    ratios = {}
    for name in (*CLASSIC, *TUNED):
        tuning, reported = (1, 3) if name == "ICU-Sepsis" else (6, 20)
        run = partial(trials, name, COVERAGES, (), executor=executor)
        best = best_settings(run({peer: settings for peer, (_, settings) in PEERS.items()}, range(tuning)))
        ratios[name] = over_best_peer(run(best | {OURS: ()}, range(FIRST_SEED, FIRST_SEED + reported)), "none")
    print("; ".join(f"{name} {ratio}" for name, ratio in ratios.items()) + ".")


def tuned(executor: Executor | None = None) -> None:
    report(TUNED, ORDINARY, executor)


def classic(executor: Executor | None = None) -> None:
    report(CLASSIC, ROTATED, executor)


def competent(executor: Executor | None = None) -> None:
    """Each logger has a regret of 10, so a policy's gain is 10 less its own."""
    lines: dict[str, list[str]] = {}
    for name, logger in product([*KEPT_OUT, *TUNED], COMPETENT):
        run = partial(trials, name, [logger], (), executor=executor)
        best = best_settings(run({"DUIPI": PEERS["DUIPI"][1]}, range(6)))
        rows = run(best | {OURS: ()}, range(FIRST_SEED, FIRST_SEED + (40 if name in KEPT_OUT else 20)))
        both = [of(rows, "none", method) for method in (OURS, "DUIPI")]
        gains = (10 - each.groupby("seed").regret.mean() for each in both)
        cells = (f"{mean_se(gain, 1)} ({10 - worst_tenth(each):.0f})" for gain, each in zip(gains, both, strict=True))
        lines.setdefault(name, []).extend(cells)
    header = ["Gain, of 10", OURS, "DUIPI", f"Blind spots: {OURS}", "DUIPI"]
    print_table(header, ([name, *cells] for name, cells in lines.items()))
