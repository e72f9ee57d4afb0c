"""The gain against the budget: a table and a plot."""

from typing import Any

import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core.drawing import BLUE, GREY, ORANGE, axes
from pbppl.core.errors import OptionError
from pbppl.core.formatting import printable


def curve_table(assessment: Assessment) -> pd.DataFrame:
    if assessment.options.budget is None:
        raise OptionError("This fit has no budget. Pass one to `select`, as in budget=Budget(0.2, {'call': 1}).")
    if assessment.budget_curve is None:
        raise OptionError("This entry was loaded from a file, and can't be planned again. Read the loaded fit's curve.")
    return pd.DataFrame(assessment.budget_curve, columns=["limit", "gain", "lower", "upper"])


def plot_curve(assessment: Assessment, ax: Any) -> Any:
    curve = curve_table(assessment)
    known = curve.dropna()
    options = assessment.options
    assert options.budget is not None
    ax = axes(ax)
    band = f"{100 * (1 - options.delta):g}% interval"
    ax.fill_between(known["limit"], known["lower"], known["upper"], color=BLUE, alpha=0.2, lw=0, label=band)
    ax.plot(curve["limit"], curve["gain"], "o-", color=BLUE, markersize=3, label="Estimate")
    ax.axhline(0, color=GREY, lw=0.8)
    ax.axvline(options.budget.limit, color=ORANGE, ls="--", label="This budget")
    ax.set_xlabel("Limit on the mean use for each decision")
    over = "the baseline" if assessment.baseline else "the least use"
    ax.set_ylabel(f"Gain in {printable(assessment.space.study.log.outcome_column, 20)}\nover {over}", parse_math=False)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
