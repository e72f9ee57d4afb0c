"""Maps of a table of states. Each draws on the Matplotlib axes given, or on new ones, and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.core.drawing import ORANGE, axes, bound_curve, set_ticks
from pbppl.core.formatting import printable
from pbppl.core.labels import Label
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.views.privacy import shown_states


def _ticks(axis: Any, labels: Sequence[Label], most: int) -> None:
    """Label evenly spaced places, and no more than `most`."""
    step = next(n * 10**k for k in range(9) for n in (1, 2, 5) if len(labels) <= most * n * 10**k)
    set_ticks(axis, {place: labels[place] for place in range(0, len(labels), step)})


def _label_states(beliefs: TableBeliefs, ax: Any) -> None:
    columns = beliefs.problem.layout.state_columns
    _ticks(ax.xaxis, shown_states(beliefs), 16)
    ax.set_xlabel("State" if columns in ((), ("state",)) else printable(", ".join(columns), 80), parse_math=False)


def _map(beliefs: TableBeliefs, ax: Any, values: Floats, visits: Any, cmap: str, title: str, **scale: Any) -> Any:
    """Map (P,) values over states and actions. A cell of few `visits` is grey, and one that is no choice is white."""
    layout = beliefs.problem.layout
    ax = axes(ax)
    pairs = layout.to_table(np.ones(layout.n_pairs), np.nan).T
    style = {"aspect": "auto", "interpolation": "none"}
    ax.imshow(pairs, cmap="Greys", vmin=0, vmax=4.5, **style)
    shown = layout.to_table(np.where(visits >= FEWEST_SHOWN, values, np.nan), np.nan).T
    image = ax.imshow(shown, cmap=cmap, **style, **scale)
    ax.figure.colorbar(image, ax=ax, label=f"{title}\n(grey: under {FEWEST_SHOWN} visits)", pad=0.02)
    _ticks(ax.yaxis, layout.actions, 13)
    _label_states(beliefs, ax)
    name = beliefs.study.fitted_log.action_column
    ax.set_ylabel("Action" if name == "action" else printable(name), parse_math=False)
    return ax


def trust(beliefs: TableBeliefs, ax: Any) -> Any:
    visits = beliefs.problem.pooled_visits
    return _map(beliefs, ax, beliefs.belief.trust, visits, "viridis", "Trust λ", vmin=0, vmax=1)


def coverage(beliefs: TableBeliefs, ax: Any) -> Any:
    visits = beliefs.problem.visits
    ax = _map(beliefs, ax, visits, visits, "viridis", "Visits", norm="log", vmin=1, vmax=max(visits.max(), 10))
    bar = ax.images[-1].colorbar.ax.yaxis
    bar.set_major_formatter("{x:,.0f}")
    bar.set_minor_formatter("")
    return ax


def _policy_by_step(beliefs: TableBeliefs, ax: Any) -> Any:
    from matplotlib import colormaps
    from matplotlib.ticker import MaxNLocator

    layout = beliefs.problem.layout
    pairs = beliefs.likeliest
    taken = np.unique(layout.action[pairs[pairs >= 0]])
    shown = np.where(pairs >= 0, np.searchsorted(taken, layout.action[pairs]), np.nan)
    colours = colormaps["cividis"].resampled(max(len(taken), 2))
    ax = axes(ax)
    image = ax.imshow(shown, colours, aspect="auto", interpolation="none", vmin=-0.5, vmax=colours.N - 0.5)
    bar = ax.figure.colorbar(image, ax=ax, label="Recommended action", pad=0.02)
    _ticks(bar.ax.yaxis, layout.actions.take(taken), 13)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    _label_states(beliefs, ax)
    ax.set_ylabel("Step")
    return ax


def policy(beliefs: TableBeliefs, ax: Any) -> Any:
    layout = beliefs.problem.layout
    if layout.horizon:
        return _policy_by_step(beliefs, ax)
    visits = beliefs.problem.visits
    total = np.bincount(layout.state, visits)[layout.state]
    ax = _map(beliefs, ax, visits / np.maximum(total, 1), total, "Blues", "Share of logged actions", vmin=0, vmax=1)
    size = np.clip(1500 / len(layout.states), 2.5, 45)
    pairs = beliefs.chosen
    sizes = size * beliefs.adopted[pairs]
    ax.scatter(layout.state[pairs], layout.action[pairs], sizes, ORANGE, linewidths=0, label="Recommended action")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, markerscale=(30 / size) ** 0.5, borderpad=0)
    return ax


def bound(beliefs: TableBeliefs, ax: Any) -> Any:
    local = beliefs.plan.score.objective if beliefs.lam_option == "local" else None
    return bound_curve(beliefs.known_curve, local, ax)
