"""The forest plot of values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pbppl.assessment.assessment import Assessment
from pbppl.core.drawing import BLUE, GREY, ORANGE, axes, set_ticks
from pbppl.study.answers import Estimate


def forest(entries: Mapping[str, Assessment], ax: Any) -> Any:
    """Each entry's estimate, interval, guarantee and belief, and under them the baseline."""
    lines: list[tuple[str, Estimate, Assessment | None]] = [
        (name if len(entries) > 1 else "this policy", entry.value, entry) for name, entry in entries.items()
    ]
    first = next(iter(entries.values()))
    if first.baseline_value is not None:
        lines.append(("(baseline)", first.baseline_value, None))
    ax = axes(ax, forest_height(len(lines)))
    ends = [end for _, value, _ in lines for end in (value.mean, *value.interval) if np.isfinite(end)]
    edge = min(ends) - 2 * (np.ptp(ends) or abs(ends[0]) or 1)  # A guarantee further down would squash the intervals.
    for y, (_, value, entry) in enumerate(lines):
        colour = GREY if entry is None else BLUE
        if value.reason is None:
            ax.plot(value.interval, [y, y], color=colour, lw=2.5, label="Interval")
            ax.plot(value.mean, y, "o", color=colour, label="Estimate")
        else:
            across = ax.get_yaxis_transform()
            ax.text(0.5, y + 0.3, "the log can't check it", color=GREY, transform=across, ha="center", va="center")
        if entry is not None and value.method != "posterior" and (entry.safe is None or entry.safe.passed):
            ax.plot(entry.learned.believed_value.mean, y, "x", color="black", label="The model's belief")
        if entry is not None and not entry.guarantee.vacuous and (lower := entry.guarantee.lower) is not None:
            ax.plot(max(lower, edge), y, "<" if lower < edge else "D", color=ORANGE, label="Guarantee")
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
