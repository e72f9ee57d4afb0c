"""A small decision tree that mimics a policy. Its rules are printed from the same ranges that decide."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Ints
from pbppl.core.labels import Label, plain, text
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.features.encoding import Encoding, Number

_MOST_ROWS = 20_000
#: A label that could be taken for a part of its rule is printed in quotes.
_AMBIGUOUS = re.compile(r"^(missing$|not |\s|['\"])|\s$| (and|or)\b")


@dataclass(frozen=True)
class Range:
    """What a rule asks of one column: an amount above `low` and up to `high`, and none of the `excluded` flags.

    Flags are given by position, and −1 stands for the rows that raise none.
    """

    column: Any
    low: float = -math.inf
    high: float = math.inf
    excluded: frozenset[int] = frozenset()

    def split_by_flag(self, flag: int) -> tuple["Range", "Range"]:
        """The rows without this flag, and those with it."""
        others = frozenset(range(-1, len(self.column.flags))) - {flag}
        return replace(self, excluded=self.excluded | {flag}), replace(self, excluded=others)

    def split_at(self, threshold: float, flagged_below: bool) -> tuple["Range", "Range"]:
        """The rows up to a threshold, and those above it. All that raise a flag go to one side."""
        unflagged = self.excluded | frozenset(range(len(self.column.flags)))
        below = replace(self, high=threshold, excluded=self.excluded if flagged_below else unflagged)
        above = replace(self, low=threshold, excluded=unflagged if flagged_below else self.excluded)
        return below, above

    def holds(self, frame: pd.DataFrame) -> Bools:
        values = frame[self.column.name]
        raised = self.column.raised(values)
        holds = ~np.isin(raised, list(self.excluded))
        if isinstance(self.column, Number):
            # In single precision, 0.1 is a little more than 0.1.
            amounts = values.fillna(self.column.mean).to_numpy(dtype=float) - 1e-6 * self.column.sd
            holds &= (raised >= 0) | ((self.low < amounts) & (amounts <= self.high))
        return holds

    def conditions(self) -> list[str]:
        """In words. All of them must hold."""
        name = self.column.name
        flags = dict(enumerate(self.column.flags))
        included = [f"{name} is {_worded(flag)}" for j, flag in flags.items() if j not in self.excluded]
        if -1 in self.excluded:
            return included
        ends = {">": self.low, "≤": self.high}
        bounds = [f"{name} {sign} {_worded(end)}" for sign, end in ends.items() if math.isfinite(end)]
        excluded = [flag for j, flag in flags.items() if j in self.excluded]
        if bounds:
            excluded = [flag for flag in excluded if flag is not None and self.low < flag <= self.high]
        if bounds and included:
            bounds = [f"({' or '.join([' and '.join(bounds), *included])})"]
        return bounds + [f"{name} is not {_worded(flag)}" for flag in excluded]


def _worded(label: Label) -> str:
    if label is None:
        return "missing"
    return repr(label) if isinstance(label, str) and _AMBIGUOUS.search(label) else text(plain(label))


@dataclass(frozen=True, eq=False)
class Tree:
    """Rules of which exactly one holds for any row. Each is some ranges, and the index of its action.

    Attributes:
        step: What the rules call the stage, which they read as one more column.
    """

    rules: list[tuple[list[Range], int]]
    step: str

    @classmethod
    def of(cls, encoding: Encoding, frame: pd.DataFrame, stage: Ints, choices: Ints, depth: int) -> "Tree":
        """Grow it from some rows, each with a stage and the action chosen there."""
        from sklearn.tree import DecisionTreeClassifier

        step = "step of the horizon" if "step" in frame else "step"
        encoding = Encoding((*encoding.columns, Number(step, 0, math.inf, 0, 1, False)))
        some = slice(None, None, 1 + len(frame) // _MOST_ROWS)
        rows = frame.iloc[some].assign(**{step: stage[some]})
        fewest = max(FEWEST_SHOWN, math.ceil(0.02 * len(rows)))
        model = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=fewest, random_state=0)
        nodes = model.fit(encoding.inputs(rows), choices[some]).tree_

        def grown(node: int, ranges: dict[str, Range]) -> list[tuple[list[Range], int]]:
            if nodes.children_left[node] < 0:
                return [(list(ranges.values()), int(model.classes_[nodes.value[node].argmax()]))]
            owner = encoding.owner[nodes.feature[node]]
            column = encoding.columns[owner]
            whole = ranges.get(column.name, Range(column))
            # A column's last inputs are its flags, and a number's first is its amount.
            flag = int(nodes.feature[node] - np.searchsorted(encoding.owner, owner, side="right")) + len(column.flags)
            if flag >= 0:
                left, right = whole.split_by_flag(flag)
            else:
                threshold = _rounded(nodes.threshold[node] * column.sd + column.mean, column, rows[column.name])
                left, right = whole.split_at(threshold, flagged_below=nodes.threshold[node] >= 0)
            rules = grown(nodes.children_left[node], ranges | {column.name: left})
            rules += grown(nodes.children_right[node], ranges | {column.name: right})
            actions = {action for _, action in rules}
            return rules if len(actions) > 1 else [(list(ranges.values()), actions.pop())]

        return cls(grown(0, {}), step)

    def choose(self, frame: pd.DataFrame, stage: Ints | int) -> Ints:
        """(n,) each row's action, as an index."""
        return np.array([action for _, action in self.rules])[self.leaf(frame, stage)]

    def leaf(self, frame: pd.DataFrame, stage: Ints | int) -> Ints:
        """(n,) the position of the rule that holds for each row."""
        rows = frame.assign(**{self.step: stage})
        holds = np.ones((len(self.rules), len(rows)), dtype=bool)
        for position, (ranges, _) in enumerate(self.rules):
            for each in ranges:
                holds[position] &= each.holds(rows)
        return holds.argmax(axis=0)

    def leaves(self) -> Iterator[tuple[list[str], int]]:
        """Each rule's conditions in words, and its action."""
        for ranges, action in self.rules:
            yield [condition for each in ranges for condition in each.conditions()], action


def _rounded(threshold: float, column: Number, values: pd.Series) -> float:
    """To two digits of the column's spread, so that it is easy to read and is no single row's value."""
    decimals = 1 - math.floor(math.log10(column.sd))
    if not (values % 1).any():
        return float(round(math.floor(threshold + 1e-3), decimals))
    return round(float(threshold), decimals)
