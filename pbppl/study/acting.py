"""Reading today's rows as the log was read, for either state space."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import checks
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError, OptionError
from pbppl.core.labels import Label
from pbppl.data.column import Column, objects
from pbppl.data.sources import Table

_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|summe|sum)\W*")


class Unstated(int):
    """A default that can be told from the same number when that is passed."""


#: The step where none is given: 0, unless today's rows may say otherwise.
FIRST_STEP: int = Unstated(0)


@dataclass(frozen=True, eq=False)
class Rows:
    """Those of today's rows that are not blank.

    Attributes:
        state: Each one's state as an index, which is −1 if the task does not know it; or a data frame of its features.
        step: How many decisions came before each.
        filled: For each row of the source, whether it is one of these.
        index: The source's own, if it is a data frame.
        eligible: (n, A) the actions that each one's flags allow.
    """

    state: Any
    step: Ints
    filled: Bools
    index: pd.Index | None
    eligible: Bools

    @classmethod
    def of(cls, source: Any, state: Any, step: Ints, filled: Bools, eligible: Bools) -> "Rows":
        """The blank lines at the end of a file are no rows at all."""
        if isinstance(source, str | os.PathLike) or (isinstance(source, Table) and not source.followed):
            filled = np.trim_zeros(filled, "b")
        return cls(state, step, filled, source.index if isinstance(source, pd.DataFrame) else None, eligible)

    def by_action(self, actions: Sequence[Label], values: Floats) -> pd.DataFrame:
        """A row for each of the source's, from (n, A) values. They are NaN where an action is not eligible."""
        table = np.full((len(self.filled), len(actions)), np.nan)
        table[self.filled] = np.where(self.eligible, values, np.nan)
        return pd.DataFrame(table, self.index, pd.Index(list(actions), name="action", tupleize_cols=False))

    def answer(self, actions: Sequence[Label], chosen: Ints, **details: Any) -> pd.DataFrame:
        """A row for each of the source's, with its `action` and any details. A blank row and the choice −1 get none."""
        own = np.where(self.filled, self.filled.cumsum() - 1, -1)
        action = pd.Series(objects([*actions, None])[np.append(chosen, -1)[own]], self.index, object, "action")
        blanks: dict[str, Any] = {"b": False, "f": np.nan, "U": ""}
        return action.to_frame().assign(
            **{name: np.append(values, blanks[values.dtype.kind])[own] for name, values in details.items()}
        )


def framed(source: Any, names: Sequence[str]) -> Any:
    """A Series is one row if its index has these names, and otherwise the first one's column."""
    if not isinstance(source, pd.Series):
        return source
    if names and all(name in source.index for name in names):
        return source.to_frame().T.infer_objects()
    return source.to_frame(names[0] if len(names) == 1 else source.name or "state")


def filled_rows(table: Table, has_state: Bools, labelled: Collection[str]) -> Bools:
    """Which rows have a state, or anything in the first columns, where an id would be. A row of totals is refused."""
    names = list(dict.fromkeys(table.header[:3]))
    leading: list[Column] = []
    with suppress(LogError):  # They may hold anything, as no decision needs them.
        leading = list(table.read(names, numeric=names).values())
    filled = np.any([has_state, *(~column.is_empty() for column in leading)], axis=0)
    for column in leading:
        if column.values.dtype == object and column.name not in labelled and filled.sum() > 2:
            values, codes = column.coded
            alone = codes == codes[filled][-1]
            if alone.sum() == 1 and _TOTAL.fullmatch(str(values[codes[alone][0]])):
                column.refuse(alone, doubt="a row of totals gets no action. Remove it")
    return filled


def steps_in(table: Table, filled: Bools, step: int | str, horizon: int | None, first: float = 0) -> Ints:
    """Each row's step, from a number or from a column that counts from `first`. With no horizon, all are alike."""
    if isinstance(step, Unstated) and (horizon or 1) > 1 and (found := table.matching("step") + table.matching("time")):
        raise OptionError(
            f"The policy depends on the step, and {table.name} has a column {found[0]!r}. Pass step={found[0]!r} if "
            "that counts the decisions so far from 0, or else pass their number."
        )
    rule = f"a whole number from {first:g}" + (f" to {first + horizon - 1:g}" if horizon else "")
    if isinstance(step, str):
        name = table.require(step, "for the step", "Give step= that column's name.")
        column = table.read([name])[name].take(np.flatnonzero(filled))
        steps = column.numbers() - first
        if (bad := np.flatnonzero((steps % 1 != 0) | (steps < 0) | (steps >= (horizon or np.inf)))).size:
            raise OptionError(f"{column.origin.place(bad[0])} has step {steps[bad[0]] + first:g}. Make it {rule}.")
    else:
        checks.number(step, "step", rule, lambda t: t.is_integer() and 0 <= t < (horizon or np.inf))
        steps = np.full(filled.sum(), step)
    return steps.astype(int) if horizon else np.zeros(len(steps), dtype=int)


def drawn_actions(chances: Floats, rng: np.random.Generator) -> Ints:
    """(n,) an action for each row of (n, A) chances."""
    chances = chances.astype(float)
    return rng.multinomial(1, chances / chances.sum(axis=1, keepdims=True)).argmax(axis=1)


def generator(seed: int | None) -> np.random.Generator:
    """A fresh one, unless there is a seed."""
    return np.random.default_rng(None if seed is None else checks.count(seed, "seed", least=0))
