"""What all plots share. Each draws on the Matplotlib axes given, or on new ones. Labels are never read as maths."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pbppl.core.formatting import printable
from pbppl.core.labels import Label, plain

BLUE = "#1f5f9e"
ORANGE = "#d95f02"
GREY = "#666666"


def axes(ax: Any, height: float = 3.0) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(7, height), layout="constrained")
    return ax


def set_ticks(axis: Any, labels: Mapping[Any, Label]) -> None:
    """Put labels at their places on an axis, aslant if they would collide."""
    across = axis.axis_name == "x"
    shown = [printable(plain(label), 16 if across else 24) for label in labels.values()]
    aslant = across and sum(map(len, shown)) > 50
    style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if aslant else {}
    axis.set_ticks(list(labels), shown, parse_math=False, **style)


def bound_curve(curve: Mapping[float, Any], local: float | None, ax: Any) -> Any:
    """Each term is shown less its value at the best λ, since their levels differ by far more than they vary."""
    ax = axes(ax)
    terms = np.array([(score.objective, score.empirical) for score in curve.values()])
    terms = np.where(np.isfinite(terms), terms, np.nan)
    if np.isfinite(terms[:, 0]).any():
        objective, empirical = (terms - terms[np.nanargmax(terms[:, 0])]).T
        ax.plot(objective, "o-", color=BLUE, label="Bound")
        ax.plot(empirical, "--", color=ORANGE, label="Fit to the log")
        ax.plot(objective - empirical, ":", color=GREY, label="KL penalty, negated")
        if local is not None:
            ax.axhline(local - np.nanmax(terms[:, 0]), color=BLUE, lw=0.8, label="Bound, local trust")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, borderpad=0, columnspacing=1)
    else:
        unasked = any(np.isnan(score.objective) for score in curve.values())
        why = "Left out: it takes a run of the sampler for each λ." if unasked else "The bound is −∞ at every λ."
        ax.text(0.5, 0.5, why, ha="center", transform=ax.transAxes)
    ax.set_xticks(range(len(curve)), [f"{lam:g}" for lam in curve])
    ax.set(xlabel="Trust λ, the same everywhere", ylabel="Change from the best λ", xlim=(-0.4, len(curve) - 0.6))
    ax.spines[["top", "right"]].set_visible(False)
    return ax
