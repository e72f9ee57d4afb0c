"""`Rules`: a policy that people can read."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core.errors import OptionError
from pbppl.core.formatting import laid_out, printable
from pbppl.core.labels import percent, text
from pbppl.data.task import Task
from pbppl.results.wording import estimate_lines
from pbppl.study.acting import FIRST_STEP
from pbppl.study.answers import Estimate, Improvement


@dataclass(frozen=True, eq=False, repr=False)
class Rules:
    """A small decision tree that mimics a fit's policy. It is a policy too, with its own estimates.

    Attributes:
        agreement: The share of the logged rows in which it chooses as the fit does.
        value, improvement: As for a fit, from steps that chose neither the policy nor the tree.
    """

    _assessment: Assessment
    _mimic: Any
    agreement: float
    value: Estimate
    improvement: Improvement | None

    @classmethod
    def of(cls, assessment: Assessment, depth: int) -> "Rules":
        """Each fold judges the tree that mimics its own policy."""
        if assessment.safe is not None and not assessment.safe.passed:
            raise OptionError("This safe fit keeps the baseline, so it has no rules of its own. Leave `safe` out.")
        space = assessment.space
        learned = assessment.learned
        mimic = learned.own("rules")
        whole = mimic(depth, learned.proposed, np.arange(len(space.study.log)) < len(space.study.fitted_log))
        held_out = assessment.judged(lambda fit, seen: mimic(depth, fit.policy, seen).policy)
        agreement = float((whole.decisions == learned.decisions).mean())
        return cls(assessment, whole, agreement, assessment.as_value(held_out.value), assessment.as_gain(held_out))

    @property
    def task(self) -> Task:
        return self._assessment.task

    def table(self) -> pd.DataFrame:
        """One row a rule: its `condition`, its `action`, and the `share` of the logged rows that it covers."""
        return self._mimic.table()

    def act(self, frame: Any, step: int | str = FIRST_STEP, *, encoding: str | None = None) -> pd.Series:
        """The action for each row, as `Fit.act` gives it."""
        return self._mimic.act(frame, step, encoding)

    def lines(self) -> list[tuple[str, str]]:
        """How good the rules are, by title."""
        lines = estimate_lines(self.value, self.improvement, self._assessment.options.delta)
        if fallback := self._mimic.fallback:
            instead = ", or else ".join(map(printable, fallback))
            lines.insert(0, ("Eligible", f"where a rule's action is not eligible, take {instead}"))
        return [*lines, ("Agrees", f"with the fit in {percent(self.agreement)} of the logged rows")]

    def __repr__(self) -> str:
        rules = []
        for condition, action, share in self.table().itertuples(index=False):
            when = condition if condition == "always" else f"if {condition}"
            rules.append(printable(f"{text(action):>12}  {percent(share):>4}  {when}", sys.maxsize))
        return "\n".join([f"{'Action':>12}  Rows", *rules, "", laid_out(self.lines())])
