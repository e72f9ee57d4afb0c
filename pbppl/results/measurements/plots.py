"""Plots of a fit on measurements. Each draws on the Matplotlib axes given, or on new ones, and returns them."""

from typing import Any

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.features.assessment import Assessment
from pbppl.features.encoding import Number
from pbppl.results.formatting import printable
from pbppl.results.lettering import lettered, set_ticks, set_title
from pbppl.results.measurements import summary
from pbppl.results.plots import BLUE, axes

_MOST_POINTS = 1500
_MOST_COLUMNS = 12


def relevance(assessment: Assessment, ax: Any) -> Any:
    shares = summary.relevance(assessment)[:_MOST_COLUMNS]
    ax = axes(ax)
    ax.barh(range(len(shares)), 100 * shares, color=BLUE)
    set_ticks(ax.yaxis, range(len(shares)), [printable(name, 24) for name in shares.index])
    ax.set(xlabel="Share of what the choice rests on (%)", xlim=(0, 100), ylim=(len(shares) - 0.5, -0.5))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def policy(assessment: Assessment, ax: Any) -> Any:
    return _scatter(assessment, ax, assessment.decisions, "Recommended")


def coverage(assessment: Assessment, ax: Any) -> Any:
    return _scatter(assessment, ax, assessment.steps.action, "Logged")


def _scatter(assessment: Assessment, ax: Any, actions: Ints, title: str) -> Any:
    """Logged rows over the two columns that matter most, coloured by an action."""
    from matplotlib import colormaps

    steps = assessment.steps
    rng = np.random.default_rng(0)
    some = rng.permutation(len(steps))[:_MOST_POINTS]
    ax = axes(ax, 3.6)
    names = summary.relevance(assessment).index
    x = _placed(assessment, names[0], some, ax.xaxis, rng)
    y = _placed(assessment, names[1], some, ax.yaxis, rng) if len(names) > 1 else rng.random(len(some))
    if len(names) == 1:
        ax.set_yticks([])
    ordered = steps.n_actions > 10 or not any(isinstance(label, str) for label in steps.task.actions or ())
    colours = colormaps["viridis"](np.linspace(0, 0.95, steps.n_actions)) if ordered else colormaps["tab10"](range(10))
    ax.scatter(x, y, 12, np.array(colours)[actions[some]], linewidths=0, alpha=0.85)
    shown = np.sort(np.argsort(-np.bincount(actions), kind="stable")[: min(len(np.unique(actions)), 10)])
    marks = [ax.scatter([], [], 30, color=colours[a], linewidths=0) for a in shown]
    labels, keywords = lettered([printable((steps.task.actions or ())[a], 20) for a in shown])
    legend = ax.legend(marks, labels, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for label in legend.get_texts():
        label.set(**keywords)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _placed(assessment: Assessment, name: str, some: Ints, axis: Any, rng: np.random.Generator) -> Floats:
    """Where these steps lie on an axis for one column. Each category gets a band, and an outlier the edge."""
    steps = assessment.steps
    column = next(each for each in assessment.learned.policy.encoding.columns if each.name == name)
    values = steps.frame[name].iloc[steps.state[some]]
    set_title(axis, printable(name, 60))
    if isinstance(column, Number):
        return values.clip(column.low, column.high).to_numpy()
    flags = column.encode(values)
    labels = [*(printable(level, 16) for level in column.levels), *["(missing)"] * column.has_gaps]
    set_ticks(axis, range(len(labels)), labels)
    return np.where(flags.any(axis=1), flags.argmax(axis=1), np.nan) + rng.uniform(-0.3, 0.3, len(some))
