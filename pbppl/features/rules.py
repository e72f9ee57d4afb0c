"""A small decision tree that mimics a policy. Its rules are printed from the same ranges that decide."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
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


#: Some ranges, and the index of an action.
Rule = tuple[list[Range], int]


@dataclass(frozen=True, eq=False)
class Tree:
    """Rules of which exactly one holds for any row.

    Attributes:
        step: What the rules call the stage, which they read as one more column.
    """

    rules: list[Rule]
    step: str

    @classmethod
    def of(
        cls,
        encoding: Encoding,
        frame: pd.DataFrame,
        stage: Ints,
        choices: Ints,
        depth: int,
        worth: Floats | None = None,
    ) -> "Tree":
        """Grow it from some rows, each with a stage and the action chosen there."""
        from sklearn.tree import DecisionTreeClassifier

        step = "step of the horizon" if "step" in frame else "step"
        encoding = Encoding((*encoding.columns, Number(step, 0, math.inf, 0, 1, False)))
        some = slice(None, None, 1 + len(frame) // _MOST_ROWS)
        rows = frame.iloc[some].assign(**{step: stage[some]})
        fewest = max(FEWEST_SHOWN, math.ceil(0.02 * len(rows)))
        model = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=fewest, random_state=0)
        nodes = model.fit(encoding.inputs(rows), choices[some]).tree_

        def grown(node: int, ranges: dict[str, Range]) -> list[Rule]:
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


def trimmed(rule: Rule, rows: pd.DataFrame, saving: Floats, needed: float, instead: int) -> list[Rule]:
    """A rule whose rows nearest to a threshold take another action, until they save what is `needed`.

    Its `rows` each have a `saving`. A rule with no threshold to move is given up whole.
    """
    ranges, action = rule
    for position, each in reversed(list(enumerate(ranges))):
        if each.column.name not in rows or not (math.isfinite(each.low) or math.isfinite(each.high)):
            continue
        side = 1 if math.isfinite(each.low) else -1
        values = rows[each.column.name]
        amounts = np.where(each.column.raised(values) < 0, side * values.fillna(each.column.mean), np.inf)
        order = np.argsort(amounts)
        last = np.searchsorted(np.cumsum(saving[order]), needed)
        if last + FEWEST_SHOWN < len(order) and np.isfinite(amounts[order[last + 1]]):
            decimals = 1 - math.floor(math.log10(each.column.sd))
            threshold = side * (math.floor(amounts[order[last]] * 10**decimals) + 1) / 10**decimals
            lost, kept = each.split_at(threshold, flagged_below=side < 0)[::side]
            parts = ((lost, instead), (kept, action))[::side]
            return [([*ranges[:position], part, *ranges[position + 1 :]], taken) for part, taken in parts]
    return [(ranges, instead)]


def _rounded(threshold: float, column: Number, values: pd.Series) -> float:
    """To two digits of the column's spread, so that it is easy to read and is no single row's value."""
    decimals = 1 - math.floor(math.log10(column.sd))
    if not (values % 1).any():
        return float(round(math.floor(threshold + 1e-3), decimals))
    return round(float(threshold), decimals)
