"""Plots of a fit on measurements. Each draws on the Matplotlib axes given, or on new ones, and returns them."""

from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Ints
from pbppl.core.drawing import BLUE, axes, set_ticks
from pbppl.core.formatting import printable
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.features.beliefs import FeatureBeliefs
from pbppl.features.encoding import Category, Number

_MOST_COLUMNS = 12


def relevance(beliefs: FeatureBeliefs, ax: Any) -> Any:
    shares = beliefs.relevance[:_MOST_COLUMNS]
    ax = axes(ax)
    ax.barh(range(len(shares)), 100 * shares, color=BLUE)
    set_ticks(ax.yaxis, dict(enumerate(shares.index)))
    ax.set(xlabel="Share of what the choice rests on (%)", xlim=(0, 100), ylim=(len(shares) - 0.5, -0.5))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def policy(beliefs: FeatureBeliefs, ax: Any) -> Any:
    return _mosaic(beliefs, ax, beliefs.decisions, "Recommended" if beliefs.is_proposed else "Proposed")


def coverage(beliefs: FeatureBeliefs, ax: Any) -> Any:
    return _mosaic(beliefs, ax, beliefs.steps.action, "Logged")


def _mosaic(beliefs: FeatureBeliefs, ax: Any, actions: Ints, title: str) -> Any:
    """A grid over the two columns that matter most. Each cell is split by the actions' shares of its logged rows."""
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    steps = beliefs.steps
    labels = steps.task.actions or ()
    ax = axes(ax, 3.6)
    ax.set_yticks([])
    ax.use_sticky_edges = False
    columns = {column.name: column for column in beliefs.plan.policy.encoding.columns}
    # An episode is mostly one person, unless the log is a few long runs.
    person = steps.episode if len(np.unique(steps.episode)) > 2 * FEWEST_SHOWN else np.arange(len(steps))
    rows = pd.DataFrame({"x": 0, "y": 0, "action": actions, "person": person})
    for name, axis in zip(beliefs.relevance.index, (ax.xaxis, ax.yaxis), strict=False):
        rows[axis.axis_name] = _bands(columns[name], steps.frame[name].iloc[steps.state], person, axis)
    people = rows.groupby(["x", "y"])["person"].transform("nunique")
    cells = rows[(rows["x"] >= 0) & (rows["y"] >= 0) & (people >= FEWEST_SHOWN)].groupby(["x", "y"])
    widths = 0.94 * cells["action"].value_counts(normalize=True).sort_index()
    starts = widths.groupby(["x", "y"]).cumsum() - widths
    x, y, action = (widths.index.get_level_values(name).to_numpy() for name in ("x", "y", "action"))
    ordered = len(labels) > 10 or not any(isinstance(label, str) for label in labels)
    colours = colormaps["viridis"](np.linspace(0, 0.95, len(labels))) if ordered else colormaps["tab10"](range(10))
    ax.barh(y, widths, 0.94, x - 0.47 + starts.to_numpy(), color=colours[action], linewidth=0)
    shown = sorted(rows["action"].value_counts().index[:10])
    marks = [Patch(color=colours[a]) for a in shown]
    names = [printable(labels[a], 20) for a in shown]
    legend = ax.legend(marks, names, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for label in legend.get_texts():
        label.set_parse_math(False)
    ax.set_title("The actions' shares in each cell; blank where it has few rows", fontsize="medium", loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _bands(column: Any, values: pd.Series, person: Ints, axis: Any) -> Ints:
    """Label an axis for one column, and give each row's band on it, or −1 if it is in none.

    Numbers are cut at round values that leave out the extremes. Each flag of enough people has a band after them.
    """
    from matplotlib.ticker import MaxNLocator

    if isinstance(column, Number) and values.nunique() <= 10:
        values = values.astype("category")
        column = Category.of(column.name, values)
    raised = column.raised(values)
    band = np.full(len(values), -1)
    ticks: dict[float, Any] = {}
    amounts = values[raised < 0].dropna()
    if isinstance(column, Number) and len(amounts) >= 2 * FEWEST_SHOWN:
        tail = np.clip(FEWEST_SHOWN / len(np.unique(person)), 0.01, 0.4)
        count = int(np.clip(np.sqrt(len(amounts) / 12), 2, 12))
        edges = MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(*amounts.quantile([tail, 1 - tail]))
        band = np.nan_to_num(pd.cut(values.to_numpy(), edges, labels=False, include_lowest=True), nan=-1).astype(int)
        ticks = {j - 0.5: f"{edge:z,.12g}" for j, edge in enumerate(edges)}
    band[raised >= 0] = -1
    for j, flag in enumerate(column.flags):
        if len(np.unique(person[raised == j])) >= FEWEST_SHOWN:
            band[raised == j] = len(ticks)
            ticks[len(ticks)] = "(missing)" if flag is None else flag
    set_ticks(axis, ticks)
    axis.set_label_text(printable(column.name, 60), parse_math=False)
    return band
