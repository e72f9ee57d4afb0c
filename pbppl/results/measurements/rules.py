"""`Rules`: a policy that people can read."""

import sys
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pbppl.assessment.estimates import Estimate, Improvement
from pbppl.core.labels import percent, text
from pbppl.data.column import objects
from pbppl.data.task import Task
from pbppl.features.assessment import Assessment
from pbppl.features.rules import Tree
from pbppl.results.acting import FIRST_STEP, measured_rows
from pbppl.results.formatting import estimate_lines, printable
from pbppl.results.summary import laid_out


@dataclass(frozen=True, eq=False, repr=False)
class Rules:
    """A small decision tree that mimics a fit's policy. It is a policy too, with its own estimates.

    Attributes:
        agreement: The share of the logged rows in which it chooses as the fit does.
        value, improvement: As for a fit, from steps that chose neither the policy nor the tree.
    """

    _assessment: Assessment
    _tree: Tree
    agreement: float
    value: Estimate
    improvement: Improvement | None

    @classmethod
    def of(cls, assessment: Assessment, depth: int) -> "Rules":
        steps = assessment.steps
        tree, held_out = assessment.rules(depth)
        agreement = float((tree.choose(steps.frame.iloc[steps.state], steps.stage) == assessment.decisions).mean())
        judge = assessment.judge
        return cls(assessment, tree, agreement, judge.value(held_out), judge.improvement(held_out, None))

    @property
    def task(self) -> Task:
        return self._assessment.steps.task

    def table(self) -> pd.DataFrame:
        """One row a rule: its `condition`, its `action`, and the `share` of the logged rows that it covers."""
        steps = self._assessment.steps
        leaves = list(self._tree.leaves())
        covered = pd.Series(self._tree.leaf(steps.frame.iloc[steps.state], steps.stage)).value_counts(normalize=True)
        return pd.DataFrame(
            {
                "condition": [" and ".join(conditions) or "always" for conditions, _ in leaves],
                "action": objects((self.task.actions or ())[action] for _, action in leaves),
                "share": covered.reindex(range(len(leaves)), fill_value=0.0),
            }
        )

    def act(self, frame: Any, step: int | str = FIRST_STEP, *, encoding: str | None = None) -> pd.Series:
        """The action for each row, as `Fit.act` gives it."""
        rows = measured_rows(self._assessment.steps, frame, step, None, encoding)
        return rows.answer(self.task.actions or (), self._tree.choose(rows.state, rows.step))["action"]

    def lines(self) -> list[tuple[str, str]]:
        """How good the rules are, by title."""
        lines = estimate_lines(self.value, self.improvement, self._assessment.options.delta)
        return [*lines, ("Agrees", f"with the fit in {percent(self.agreement)} of the logged rows")]

    def __repr__(self) -> str:
        rules = []
        for condition, action, share in self.table().itertuples(index=False):
            when = condition if condition == "always" else f"if {condition}"
            rules.append(printable(f"{text(action):>12}  {percent(share):>4}  {when}", sys.maxsize))
        return "\n".join([f"{'Action':>12}  Rows", *rules, "", laid_out(self.lines())])
