"""`Comparison`: what `compare` returns."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core.errors import PriorError
from pbppl.core.formatting import laid_out, printable
from pbppl.core.labels import listing
from pbppl.results.fit import Fit
from pbppl.results.forest import forest
from pbppl.results.ranking import comparable, ranking_note, ranking_rows
from pbppl.results.report import render
from pbppl.results.storage import container, format3
from pbppl.results.storage.writing import write_atomically
from pbppl.results.summary import Text

_MAIN_COLUMNS = ("Prior", "Trust", "Gain", "Value", "Value behind", "Behind", "Weight")


class UnknownPrior(PriorError, KeyError):
    """A comparison has no fit of that name."""

    __str__ = PriorError.__str__


class Comparison:
    """Several priors on one log. ``comparison[name]`` is a `Fit`, and iterating gives the names that have one.

    Example:
        >>> import pbppl
        >>> chain = pbppl.domains.chain()
        >>> comparison = pbppl.compare(chain.sample(20), chain.task, {"good": chain.priors["good"]}, draws=40)
        >>> list(comparison), comparison["no prior"].lam
        (['good', 'no prior'], 0.0)
    """

    def __init__(self, table: pd.DataFrame, fits: Mapping[str, Fit]) -> None:
        self._table = table
        self._fits = dict(fits)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each prior, the best first and any that failed last.

        The columns are the `objective` and how far it is `behind` the best; the prior's posterior `weight`; its
        `trust` and `kl`; the mean log probability of a transition that it has not seen, `predictive`; the
        policy's held-out `value`, the model's own `belief` in that, and its `guarantee`; the share of states in
        `agreement` with the winner's policy; `behind_se`, the standard error of `behind`; how far the held-out value is
        behind the winner's, `value_behind`, with `value_behind_se`; and the `error` of a prior that failed.
        """
        return self._table.copy()

    @property
    def best(self) -> str:
        """The winner's name."""
        return next(iter(self._fits))

    def __getitem__(self, name: str) -> Fit:
        if name in self._fits:
            return self._fits[name]
        if name in self._table.index:
            raise UnknownPrior(f"The prior {name!r} failed: {self._table.loc[name, 'error']}")
        raise UnknownPrior(f"There is no prior {name!r}. Name one of {listing(map(repr, self._fits))}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    @property
    def _assessments(self) -> dict[str, Assessment]:
        return {name: fit._assessment for name, fit in self._fits.items()}

    def to_arviz(self, **options: Any) -> dict[str, Any]:
        """Each entry's `Fit.to_arviz` with these options, by name, as `arviz.compare` takes them.

        An entry whose likelihood is of its own Bellman targets, or of other columns, is left out with a warning.

        Example:
            >>> import pbppl
            >>> chain = pbppl.domains.chain()
            >>> list(pbppl.compare(chain.sample(5), chain.task, {"good": chain.priors["good"]}, draws=40).to_arviz())
            ['good', 'no prior']
        """
        why = (
            "each has a likelihood of its own Bellman targets or columns, which can't be compared. See the table's "
            "`value_behind`"
        )
        others = [name for name in self._fits if name not in comparable(self._assessments)]
        if len(others) == len(self._fits):
            raise PriorError(f"ArviZ can't rank these entries, since {why}, or call to_arviz on one fit.")
        if others:
            warnings.warn(f"Some entries are left out ({listing(map(repr, others))}), since {why}.", stacklevel=2)
        return {name: fit.to_arviz(**options) for name, fit in self._fits.items() if name not in others}

    def plot_values(self, ax: Any = None) -> Any:
        """A forest plot of each policy's estimate, interval and guarantee. Returns the Matplotlib axes."""
        return forest(self._assessments, ax)

    def report(self, path: str | os.PathLike[str], *, subject: str = "") -> None:
        """Write one self-contained HTML page about the winner and its rivals. `subject` is a line for its top."""
        write_atomically(path, self._page(subject))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `pbppl.load` reads. It holds the log."""
        write_atomically(path, self._packed(), private=True)

    def _page(self, subject: str = "") -> bytes:
        return render.page(self._assessments, self._table, subject)

    def _packed(self) -> bytes:
        table = {"names": list(self._table.index), "columns": list(self._table.to_dict("list").items())}
        return container.pack({"table": table, "fits": [format3.to_tree(each) for each in self._assessments.values()]})

    def _repr_html_(self) -> str:
        best = self[self.best]
        return render.snippet(self._assessments, self._table, best._lines(), best.warnings)

    def summary(self) -> str:
        """The table with every column, and the winner's `summary`."""
        return Text(self._printout(None, self[self.best].summary()))

    def __repr__(self) -> str:
        return self._printout(_MAIN_COLUMNS, str(self[self.best]))

    def _printout(self, columns: Sequence[str] | None, winner: str) -> str:
        rows = pd.DataFrame(ranking_rows(self._table, self._assessments)).map(lambda cell: printable(cell, 28))
        rows = rows if columns is None else rows.filter(columns)
        failures = [
            ("Failed", printable(f"{name}: {error}", 400)) for name, error in self._table["error"].items() if error
        ]
        remarks = laid_out([("Ranking", ranking_note(self._table)), *failures, ("Best", printable(self.best, 90))])
        return f"{rows.to_string(index=False)}\n\n{remarks}\n{winner}"
