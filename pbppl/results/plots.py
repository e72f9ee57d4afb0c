"""Plots. Each draws on the Matplotlib axes given, or on new ones, and returns them. Labels are never read as maths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import Estimate
from pbppl.core.arrays import Floats
from pbppl.core.labels import Label, plain
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.results.formatting import printable
from pbppl.results.privacy import shown_states
from pbppl.tabular.bounds import Score

BLUE = "#1f5f9e"
_ORANGE = "#d95f02"
_GREY = "#666666"
_CENTRED = {"ha": "center", "va": "center"}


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


def _ticks(axis: Any, labels: Sequence[Label], most: int) -> None:
    """Label evenly spaced places, and no more than `most`."""
    step = next(n * 10**k for k in range(9) for n in (1, 2, 5) if len(labels) <= most * n * 10**k)
    set_ticks(axis, {place: labels[place] for place in range(0, len(labels), step)})


def _label_states(assessment: Assessment, ax: Any) -> None:
    columns = assessment.problem.layout.state_columns
    _ticks(ax.xaxis, shown_states(assessment), 16)
    ax.set_xlabel("State" if columns in ((), ("state",)) else printable(", ".join(columns), 80), parse_math=False)


def _map(assessment: Assessment, ax: Any, values: Floats, visits: Any, cmap: str, title: str, **scale: Any) -> Any:
    """Map (P,) values over states and actions. A cell of few `visits` is grey, and one that is no choice is white."""
    layout = assessment.problem.layout
    ax = axes(ax)
    pairs = layout.to_table(np.ones(layout.n_pairs), np.nan).T
    style = {"aspect": "auto", "interpolation": "none"}
    ax.imshow(pairs, cmap="Greys", vmin=0, vmax=4.5, **style)
    shown = layout.to_table(np.where(visits >= FEWEST_SHOWN, values, np.nan), np.nan).T
    image = ax.imshow(shown, cmap=cmap, **style, **scale)
    ax.figure.colorbar(image, ax=ax, label=f"{title}\n(grey: under {FEWEST_SHOWN} visits)", pad=0.02)
    _ticks(ax.yaxis, layout.actions, 13)
    _label_states(assessment, ax)
    name = assessment.study.fitted_log.action_column
    ax.set_ylabel("Action" if name == "action" else printable(name), parse_math=False)
    return ax


def trust(assessment: Assessment, ax: Any) -> Any:
    visits = assessment.problem.pooled_visits
    return _map(assessment, ax, assessment.belief.trust, visits, "viridis", "Trust λ", vmin=0, vmax=1)


def coverage(assessment: Assessment, ax: Any) -> Any:
    visits = assessment.problem.visits
    ax = _map(assessment, ax, visits, visits, "viridis", "Visits", norm="log", vmin=1, vmax=max(visits.max(), 10))
    bar = ax.images[-1].colorbar.ax.yaxis
    bar.set_major_formatter("{x:,.0f}")
    bar.set_minor_formatter("")
    return ax


def _policy_by_step(assessment: Assessment, ax: Any) -> Any:
    from matplotlib import colormaps
    from matplotlib.ticker import MaxNLocator

    layout = assessment.problem.layout
    pairs = assessment.likeliest
    taken = np.unique(layout.action[pairs[pairs >= 0]])
    shown = np.where(pairs >= 0, np.searchsorted(taken, layout.action[pairs]), np.nan)
    colours = colormaps["cividis"].resampled(max(len(taken), 2))
    ax = axes(ax)
    image = ax.imshow(shown, colours, aspect="auto", interpolation="none", vmin=-0.5, vmax=colours.N - 0.5)
    bar = ax.figure.colorbar(image, ax=ax, label="Recommended action", pad=0.02)
    _ticks(bar.ax.yaxis, layout.actions.take(taken), 13)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    _label_states(assessment, ax)
    ax.set_ylabel("Step")
    return ax


def policy(assessment: Assessment, ax: Any) -> Any:
    layout = assessment.problem.layout
    if layout.horizon:
        return _policy_by_step(assessment, ax)
    visits = assessment.problem.visits
    total = np.bincount(layout.state, visits)[layout.state]
    ax = _map(assessment, ax, visits / np.maximum(total, 1), total, "Blues", "Share of logged actions", vmin=0, vmax=1)
    size = np.clip(1500 / len(layout.states), 2.5, 45)
    pairs = assessment.chosen
    sizes = size * assessment.policy[pairs]
    ax.scatter(layout.state[pairs], layout.action[pairs], sizes, _ORANGE, linewidths=0, label="Recommended action")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, markerscale=(30 / size) ** 0.5, borderpad=0)
    return ax


def bound(assessment: Assessment, ax: Any) -> Any:
    local = assessment.learned.score.objective if assessment.lam_option == "local" else None
    return bound_curve(assessment.known_curve, local, ax)


def bound_curve(curve: Mapping[float, Score], local: float | None, ax: Any) -> Any:
    """Each term is shown less its value at the best λ, since their levels differ by far more than they vary."""
    ax = axes(ax)
    terms = np.array([(score.objective, score.empirical) for score in curve.values()])
    terms = np.where(np.isfinite(terms), terms, np.nan)
    if np.isfinite(terms[:, 0]).any():
        objective, empirical = (terms - terms[np.nanargmax(terms[:, 0])]).T
        ax.plot(objective, "o-", color=BLUE, label="Bound")
        ax.plot(empirical, "--", color=_ORANGE, label="Fit to the log")
        ax.plot(objective - empirical, ":", color=_GREY, label="KL penalty, negated")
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


def forest(entries: Mapping[str, Assessment], ax: Any) -> Any:
    """Each entry's estimate, interval, guarantee and belief, and under them the baseline."""
    lines: list[tuple[str, Estimate, Assessment | None]] = [
        (name if len(entries) > 1 else "this policy", entry.value, entry) for name, entry in entries.items()
    ]
    first = next(iter(entries.values()))
    if first.baseline is not None:
        lines.append(("(baseline)", first.baseline_value, None))
    ax = axes(ax, forest_height(len(lines)))
    ends = [end for _, value, _ in lines for end in (value.mean, *value.interval) if np.isfinite(end)]
    edge = min(ends) - 2 * (np.ptp(ends) or abs(ends[0]) or 1)  # A guarantee further down would squash the intervals.
    for y, (_, value, entry) in enumerate(lines):
        colour = _GREY if entry is None else BLUE
        if value.reason is None:
            ax.plot(value.interval, [y, y], color=colour, lw=2.5, label="Interval")
            ax.plot(value.mean, y, "o", color=colour, label="Estimate")
        else:
            ax.text(0.5, y + 0.3, "too thin to check", color=_GREY, transform=ax.get_yaxis_transform(), **_CENTRED)
        if entry is not None and entry.held_out is not None:
            ax.plot(entry.believed_value.mean, y, "x", color="black", label="The model's belief")
        if entry is not None and not entry.guarantee.vacuous and (lower := entry.guarantee.lower) is not None:
            ax.plot(max(lower, edge), y, "<" if lower < edge else "D", color=_ORANGE, label="Guarantee")
            if lower < edge:
                ax.annotate(f"{lower:.4g}, off the scale", (edge, y), (8, 0), textcoords="offset points", va="center")
    set_ticks(ax.yaxis, {y: line[0] for y, line in enumerate(lines)})
    ax.set(xlabel="Value from the start", ylim=(len(lines) - 0.5, -0.5))
    marks = {line.get_label(): line for line in reversed(ax.lines)}
    labels = sorted(marks)
    ax.legend(
        [marks[label] for label in labels], labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False
    )
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def forest_height(lines: int) -> float:
    return 1.0 + 0.35 * lines
