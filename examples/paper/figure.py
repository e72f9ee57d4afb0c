"""Figure 1, with the chosen λ under each panel."""

from pathlib import Path

import pandas as pd
from experiments import METHODS
from matplotlib.figure import Figure

STYLES = dict(zip(METHODS, [("#777777", "s:"), ("#E69F00", "^--"), ("#0072B2", "o-"), ("#009E73", "D-")], strict=True))


def draw(runs: pd.DataFrame, path: Path) -> None:
    """Error bars are one standard error."""
    chain = runs[runs.world == "chain"].astype({"variant": float})
    panels = [
        ("Good prior", chain[chain.variant == 1], "n", "Samples for each state and action"),
        ("Misleading prior", chain[chain.variant == 0], "n", "Samples for each state and action"),
        ("A blend, at 4 samples", chain[chain.n == 4], "variant", "Weight on the good prior"),
    ]
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    axes = figure.subplots(2, 3, sharex="col", height_ratios=(2, 1))
    for (title, data, x, label), (upper, lower) in zip(panels, axes.T, strict=True):
        for method, (colour, style) in STYLES.items():
            by_x = data[data.method == method].groupby(x)
            for ax, values in [(upper, by_x.regret), (lower, by_x.lam)][: 2 if method in METHODS[2:] else 1]:
                mean = values.mean()
                ax.errorbar(mean.index, mean, values.sem(), fmt=style, color=colour, ms=4, capsize=2, label=method)
        upper.set(title=title, ylim=(0, None))
        lower.set(xlabel=label, xticks=sorted(set(data[x])), ylim=(0, 1.05))
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    axes[0, 0].set_ylabel("Regret in the worst state")
    axes[1, 0].set_ylabel("Trust λ")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)
