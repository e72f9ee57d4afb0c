"""The results as Markdown tables. Each ± is one standard error."""

from collections.abc import Iterable, Sequence

import pandas as pd
from experiments import CHOSEN, CONSTANTS, MAPS, METHODS, PRIOR_MAP

#: Table 1 of Fard and Pineau (2010): the three regrets, and λ.
PUBLISHED = {
    "similar": ["0.21 ± 0.03", "0.10 ± 0.01", "0.12 ± 0.01", "0.58 ± 0.01"],
    "different": ["0.19 ± 0.03", "1.16 ± 0.09", "0.22 ± 0.04", "0.03 ± 0.03"],
}
PRIORS = {1: "good", 0: "misleading"}
COLUMNS = ["Empirical", "Bayesian", "PAC-Bayesian", "Its λ", "Its mean's policy", "Our default"]


def markdown(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def mean_se(values: pd.Series, digits: int) -> str:
    return f"{values.mean():.{digits}f} ± {values.sem():.{digits}f}"


def label(variant: float | str) -> str:
    return f"{variant} map" if isinstance(variant, str) else PRIORS.get(variant, f"{variant:g} good")


def summary(setting: pd.DataFrame, digits: int) -> list[str]:
    """One setting's COLUMNS."""
    regret, lam = (setting.pivot(index="seed", columns="method", values=name) for name in ("regret", "lam"))
    regrets = [mean_se(regret[method], digits) for method in (*METHODS[:3], "PAC-Bayesian mean", METHODS[3])]
    return [*regrets[:3], mean_se(lam["PAC-Bayesian"], 2), *regrets[3:]]


def figure_1(runs: pd.DataFrame) -> str:
    each = runs[runs.world == "chain"].groupby(["variant", "n"], sort=False)
    rows = [[label(weight), n, *summary(setting, 3)] for (weight, n), setting in each]
    return markdown(["Prior", "n", *COLUMNS], rows)


def table_1(runs: pd.DataFrame) -> str:
    rows = []
    for name in MAPS:
        if name in PUBLISHED:
            rows.append([f"*The paper's {name} map*", *(f"*{cell}*" for cell in PUBLISHED[name]), "", ""])
        rows.append([f"Our {name} map", *summary(runs[runs.variant == name], 2)])
    return markdown(["Map", *COLUMNS], rows)


def default_against_paper(runs: pd.DataFrame) -> str:
    """Differences are paired, since every method sees the same logs."""
    regret = runs.pivot_table("regret", ["world", "variant", "n", "seed"], "method", sort=False)
    rows = []
    for rival, title in [
        ("PAC-Bayesian", "PAC-Bayesian"),
        ("PAC-Bayesian mean", "Its mean's policy"),
        ("Empirical",) * 2,
    ]:
        gaps = (regret["Our default"] - regret[rival]).groupby(["world", "variant", "n"], sort=False)
        worse = [
            f"{label(variant)}, n = {n}: {mean_se(gap, 3)}" for (_, variant, n), gap in gaps if gap.mean() > gap.sem()
        ]
        better = int((gaps.mean() < -gaps.sem()).sum())
        rows.append([title, better, gaps.ngroups - better - len(worse), len(worse), "; ".join(worse)])
    return markdown(["Our default against", "Better", "Level", "Worse", "Where worse, and by how much"], rows)


def sensitivity(runs: pd.DataFrame, world: str) -> str:
    """On the chain, each log's result is first averaged over the sample sizes."""
    variants = {w: f"{name} prior" for w, name in PRIORS.items()} if world == "chain" else {m: m for m in MAPS}
    rows = []
    for constant in ["proven", *(f"{x:g}" for x in sorted(CONSTANTS[world], reverse=world == "puddle"))]:
        own = runs[(runs.world == world) & (runs.method == constant)]
        by_seed = [own[own.variant == variant].groupby("seed")[["lam", "regret"]].mean() for variant in variants]
        cells = [mean_se(each[x], digits) for each in by_seed for x, digits in (("lam", 2), ("regret", 3))]
        rows.append([f"**{constant}**" if constant == f"{CHOSEN[world]:g}" else constant, *cells])
    header = [title for name in variants.values() for title in (f"λ, {name}", "Regret")]
    return markdown(["k" if world == "chain" else "c", *header], rows)


def cells(changes: pd.DataFrame) -> str:
    """λ laid out as the map is, with the puddle's own cells in bold."""
    lam = changes.groupby(["row", "column"]).lam
    text = {
        (row, column): f"**{mean_se(values, 2)}**" if PRIOR_MAP[row][column] == "#" else mean_se(values, 2)
        for (row, column), values in lam
    }
    columns = sorted(set(changes.column))
    rows = [[row, *(text.get((row, column), "") for column in columns)] for row in sorted(set(changes.row))]
    return markdown(["Row, column", *columns], rows)


def all_tables(runs: pd.DataFrame, changes: pd.DataFrame) -> dict[str, str]:
    """By the name that marks each one's place in docs/paper.md."""
    return {
        "Figure 1": figure_1(runs),
        "Table 1": table_1(runs),
        "One cell changed": cells(changes),
        "Our default": default_against_paper(runs),
        "Other values of k": sensitivity(runs, "chain"),
        "Other values of c": sensitivity(runs, "puddle"),
    }
