"""A small decision tree that mimics a policy."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import text
from pbppl.features.encoding import Encoding, Number

_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Split:
    """Rows whose input is at most the threshold go `below`. Each side is a split, or an action's index."""

    input: int
    threshold: float
    below: "Split | int"
    above: "Split | int"


@dataclass(frozen=True, eq=False)
class Tree:
    """Its inputs are the encoding's, and then the stage."""

    encoding: Encoding
    root: Split | int

    @classmethod
    def of(cls, encoding: Encoding, frame: pd.DataFrame, stage: Ints, choices: Ints, depth: int) -> "Tree":
        """From some rows, each with a stage and the action chosen there."""
        from sklearn.tree import DecisionTreeClassifier

        some = slice(None, None, 1 + len(frame) // _MOST_ROWS)
        inputs = np.column_stack([encoding.inputs(frame.iloc[some]), stage[some]])
        model = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=0.02, random_state=0)
        nodes = model.fit(inputs, choices[some]).tree_

        def grown(node: int) -> Split | int:
            if nodes.children_left[node] < 0:
                return int(model.classes_[nodes.value[node].argmax()])
            below = grown(nodes.children_left[node])
            above = grown(nodes.children_right[node])
            j = int(nodes.feature[node])
            return below if below == above else Split(j, _rounded(encoding, j, nodes.threshold[node]), below, above)

        return cls(encoding, grown(0))

    def choose(self, frame: pd.DataFrame, stage: Ints | int) -> Ints:
        """(n,) action indices."""
        return np.array([action for _, action in self.leaves()])[self.leaf(frame, stage)]

    def leaf(self, frame: pd.DataFrame, stage: Ints | int) -> Ints:
        """(n,) positions in `leaves`."""
        inputs = np.column_stack([self.encoding.inputs(frame), np.broadcast_to(stage, len(frame))])
        return np.broadcast_to(_followed(self.root, inputs, itertools.count()), len(frame))

    def gaps(self) -> list[str]:
        """What stands in for a missing value, in each column of numbers that had some and that the rules read."""
        conditions = [condition for each, _ in self.leaves() for condition in each]
        return [
            f"{column.name} = {round(column.mean, _decimals(column)):z.10g}"
            for column in self.encoding.columns
            if column.has_gaps and any(condition.startswith(f"{column.name} ≤") for condition in conditions)
        ]

    def leaves(self, node: Split | int | None = None) -> Iterator[tuple[list[str], int]]:
        """Each leaf's conditions in words, and its action."""
        node = self.root if node is None else node
        if not isinstance(node, Split):
            yield [], node
            return
        for condition, side in zip(self._conditions(node), (node.below, node.above), strict=True):
            for conditions, action in self.leaves(side):
                # A later bound on the same side of the same column is the tighter.
                implied = condition.rpartition(" ")[0] + " " if any(sign in condition for sign in "≤>") else None
                kept = not (implied and any(later.startswith(implied) for later in conditions))
                yield [condition] * kept + conditions, action

    def _conditions(self, split: Split) -> tuple[str, str]:
        column, position = _column(self.encoding, split.input)
        if column is None:
            return f"step ≤ {int(split.threshold)}", f"step > {int(split.threshold)}"
        if isinstance(column, Number) and not position:
            shown = f"{round(split.threshold * column.sd + column.mean, _decimals(column)):z.10g}"
            return f"{column.name} ≤ {shown}", f"{column.name} > {shown}"
        missing = isinstance(column, Number) or position == len(column.levels)
        level = "missing" if missing else text(column.levels[position])
        return f"{column.name} is not {level}", f"{column.name} is {level}"


def _followed(node: Split | int, inputs: Floats, numbers: Iterator[int]) -> Any:
    if not isinstance(node, Split):
        return next(numbers)
    below = inputs[:, node.input] <= node.threshold + 1e-6
    return np.where(below, _followed(node.below, inputs, numbers), _followed(node.above, inputs, numbers))


def _column(encoding: Encoding, j: int) -> tuple[Any, int]:
    """The column of an input, or `None` for the stage; and which of that column's inputs it is."""
    if j == len(encoding.owner):
        return None, 0
    return encoding.columns[encoding.owner[j]], j - int(np.searchsorted(encoding.owner, encoding.owner[j]))


def _decimals(column: Number) -> int:
    return 1 - int(np.floor(np.log10(column.sd)))


def _rounded(encoding: Encoding, j: int, threshold: float) -> float:
    """So that the threshold which is shown is the one that decides."""
    column, position = _column(encoding, j)
    if not isinstance(column, Number) or position:
        return float(threshold)
    return float((round(threshold * column.sd + column.mean, _decimals(column)) - column.mean) / column.sd)
