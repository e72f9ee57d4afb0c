"""`FitWithoutRows`: a fit to a long log, as `load` gives it."""

from typing import Any, NoReturn

from pbppl.assessment.assessment import Assessment
from pbppl.core.errors import OptionError
from pbppl.results.fit import Fit
from pbppl.results.storage import container, format3
from pbppl.results.summary import Text


class FitWithoutRows(Fit):
    """It acts, predicts and keeps its estimates. What it printed was saved as text."""

    def __init__(self, assessment: Assessment, printed: dict[str, Any]) -> None:
        super().__init__(assessment)
        self._printed = printed

    def _lines(self) -> list[tuple[str, str]]:
        return [(title, line) for title, line in self._printed["lines"]]

    def summary(self) -> str:
        return Text(self._printed["summary"])

    def _packed(self) -> bytes:
        return container.pack({"table": None, "fits": [format3.to_tree(self._assessment)], "printed": self._printed})

    def _needs_rows(self, *arguments: Any, **options: Any) -> NoReturn:
        raise OptionError(
            "This needs the log, and a fit to a long log is saved without its rows. Ask the fit that `select` returns."
        )

    policy_table = explore = rules = evaluate = parameters = to_arviz = _needs_rows
    plot_coverage = plot_policy = _page = _needs_rows
