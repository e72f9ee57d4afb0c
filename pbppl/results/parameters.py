"""A prior's own sites: each one's prior against its posterior, as a table, a few lines and a figure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats
from pbppl.core.drawing import BLUE
from pbppl.core.formatting import amounts, printable
from pbppl.core.labels import plural, text
from pbppl.modelling.base import SiteDraws

COLUMNS = ("prior_mean", "prior_sd", "prior_lower", "prior_upper", "mean", "sd", "lower", "upper", "r_hat", "ess")
#: The most entries that the printout, the report's table and its figure show.
_PRINTED = 4
_LISTED = 20
_DRAWN = 6


@dataclass(frozen=True, eq=False)
class Parameters:
    """A summary of the sites' draws, with intervals of probability 1 − `delta`."""

    sites: SiteDraws
    delta: float

    @property
    def size(self) -> int:
        return sum(draws[0].size for draws in self.sites.posterior.values())

    def _entries(self, most: int | None) -> Iterator[tuple[str, Floats, Floats]]:
        """Each entry's name and its draws. If not all fit, the sites take turns, each with what varies first."""
        posterior = self.sites.posterior
        turns: dict[tuple[str, int], int] = {}
        for name, draws in posterior.items():
            constant = (draws == draws[0]).all(axis=0).ravel()
            turns |= {(name, int(i)): turn for turn, i in enumerate(np.argsort(constant, kind="stable"))}
        shown = sorted(turns, key=turns.__getitem__)[:most]
        for name, i in sorted(shown, key=lambda entry: (list(posterior).index(entry[0]), entry[1])):
            index = tuple(map(int, np.unravel_index(i, posterior[name].shape[1:])))
            keys = [self.sites.labels.get((name, axis), range(j + 1))[j] for axis, j in enumerate(index)]
            label = f"{name}[{', '.join(map(text, keys))}]" if index else name
            entry: Any = (slice(None), *index)
            prior = self.sites.prior[name][entry] if name in self.sites.prior else np.full(1, np.nan)
            yield label, prior.astype(float), posterior[name][entry].astype(float)

    def table(self, most: int | None = None) -> pd.DataFrame:
        entries = list(self._entries(most))
        names = pd.Index([name for name, _, _ in entries], name="parameter")
        table = pd.DataFrame(np.nan, names, list(COLUMNS))
        ends = [self.delta / 2, 1 - self.delta / 2]
        with np.errstate(all="ignore"):  # A heavy tail may overflow.
            for i, (_, *both) in enumerate(entries):
                table.iloc[i, :8] = [
                    x for draws in both for x in (draws.mean(), draws.std(), *np.quantile(draws, ends))
                ]
        if entries and self.sites.chains:
            from pbppl.modelling.diagnostics import convergence

            draws = np.stack([posterior.reshape(self.sites.chains, -1) for _, _, posterior in entries], axis=2)
            table["r_hat"], table["ess"] = convergence(draws)
        return table

    def rows(self, most: int = _LISTED) -> list[dict[str, str]]:
        """The first rows of the table as text, for the report."""
        rows = []
        for name, row in self.table(most).iterrows():
            shown = {
                "Parameter": printable(name),
                "Prior": _interval(row["prior_mean"], row["prior_lower"], row["prior_upper"]),
                "Posterior": _interval(row["mean"], row["lower"], row["upper"]),
            }
            if self.sites.chains:
                known = np.isfinite(row["r_hat"])
                shown["R-hat"] = f"{row['r_hat']:.2f}" if known else "unknown"
                shown["Effective size"] = f"{row['ess']:,.0f}" if known else "unknown"
            rows.append(shown)
        return rows

    def lines(self) -> list[tuple[str, str]]:
        """The first rows of the table as lines of the printout."""
        lines = [
            f"{row['Parameter']} {row['Posterior']}, prior {row['Prior']}"
            + (f"; R-hat {row['R-hat']}, effective size {row['Effective size']}" if self.sites.chains else "")
            for row in self.rows(_PRINTED)
        ]
        if rest := self.size - len(lines):
            lines.append(f"fit.parameters() has {plural(rest, 'other')}")
        return [("" if i else "Sites", line) for i, line in enumerate(lines)]

    @property
    def height(self) -> float:
        """The height of the figure, in inches."""
        return 0.5 + 1.05 * min(self.size, _DRAWN)

    def plot(self, ax: Any) -> None:
        """In place of these axes, a row for each entry: its prior against its posterior, and each chain's trace."""
        figure = ax.figure
        ax.remove()
        entries = list(self._entries(_DRAWN))
        grid = figure.subplots(len(entries), 2 if self.sites.chains else 1, squeeze=False)
        for (name, prior, posterior), (left, *right) in zip(entries, grid, strict=True):
            _histograms(left, prior[np.isfinite(prior)], posterior[np.isfinite(posterior)])
            left.set_title(printable(name), loc="left", fontsize="medium", parse_math=False)
            for trace in right:
                trace.plot(posterior.reshape(self.sites.chains, -1).T[:: 1 + len(posterior) // 2000], lw=0.4, alpha=0.8)
                trace.spines[["top", "right"]].set_visible(False)
        if self.sites.chains:
            grid[0, 1].set_title("Each chain's draws, in order", fontsize="medium")
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)


def _interval(mean: float, low: float, high: float) -> str:
    if np.isnan(mean):
        return "unknown"
    return "{} ({} to {})".format(*amounts([mean, low, high], high - low))


def _extent(draws: Floats) -> Floats:
    """The range of some draws, less any heavy tail."""
    low, high = np.quantile(draws, [0.1, 0.9])
    return np.clip([draws.min(), draws.max()], 2 * low - high, 2 * high - low) if high > low else draws


def _histograms(ax: Any, prior: Floats, posterior: Floats) -> None:
    """Draw both, each scaled to its own peak, or a sharp posterior would flatten its prior."""
    ends = np.concatenate([_extent(draws) for draws in (prior, posterior) if len(draws)] or [np.zeros(1)])
    bins = np.histogram_bin_edges(ends, 50)
    for draws, label, colour in ((prior, "Prior", "#b8bec8"), (posterior, "Posterior", BLUE)):
        counts = np.histogram(draws, bins)[0]
        ax.stairs(counts / max(counts.max(), 1), bins, fill=True, color=colour, alpha=0.8, label=label)
    ax.set_yticks([])
    ax.spines[["top", "right", "left"]].set_visible(False)
