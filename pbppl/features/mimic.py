"""`Mimic`: a tree of rules beside the logged steps, which says what it chooses there and at new rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Ints
from pbppl.data.column import objects
from pbppl.features.acting import measured_rows
from pbppl.features.encoding import Encoding
from pbppl.features.rules import Tree
from pbppl.features.steps import FeatureSteps


@dataclass(frozen=True, eq=False)
class Mimic:
    """`Rules` describes its members."""

    steps: FeatureSteps
    tree: Tree

    @classmethod
    def of(cls, encoding: Encoding, steps: FeatureSteps, choices: Ints, seen: Bools, depth: int) -> "Mimic":
        """Grow the tree from a policy's (T, O) choices at the steps that are `seen`."""
        state = steps.state[seen]
        stage = steps.stage[seen]
        return cls(steps, Tree.of(encoding, steps.frame.iloc[state], stage, choices[stage, state], depth))

    @cached_property
    def choices(self) -> Ints:
        """(T, O) its action at each stage and observation."""
        return np.array([self.tree.choose(self.steps.frame, stage) for stage in range(self.steps.stages)])

    @property
    def decisions(self) -> Ints:
        """(N,) its action at each logged step."""
        return self.choices[self.steps.stage, self.steps.state]

    def table(self) -> pd.DataFrame:
        steps = self.steps
        leaves = list(self.tree.leaves())
        covered = pd.Series(self.tree.leaf(steps.frame.iloc[steps.state], steps.stage)).value_counts(normalize=True)
        return pd.DataFrame(
            {
                "condition": [" and ".join(conditions) or "always" for conditions, _ in leaves],
                "action": objects((steps.task.actions or ())[action] for _, action in leaves),
                "share": covered.reindex(range(len(leaves)), fill_value=0.0),
            }
        )

    def act(self, frame: Any, step: int | str, encoding: str | None) -> pd.Series:
        rows = measured_rows(self.steps, frame, step, None, encoding)
        return rows.answer(self.steps.task.actions or (), self.tree.choose(rows.state, rows.step))["action"]
