"""Reading today's rows as the log was read, and giving each an action."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core import checks
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError, OptionError, WrongSpace
from pbppl.core.labels import Label, Labels
from pbppl.data import read_features
from pbppl.data.column import Column, objects
from pbppl.data.labelling import labels_like
from pbppl.data.sources import Table, open_table
from pbppl.features.steps import Steps
from pbppl.tabular.problem import Layout, action_indices
from pbppl.tabular.problem.infer import align

_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|summe|sum)\W*")


class _Unstated(int):
    """A default that can be told from the same number when that is passed."""


#: The step where none is given: 0, unless today's rows may say otherwise.
FIRST_STEP: int = _Unstated(0)


@dataclass(frozen=True, eq=False)
class Rows:
    """Those of today's rows that are not blank.

    Attributes:
        state: Each one's state as an index, which is −1 if the task does not know it; or a data frame of its features.
        step: How many decisions came before each.
        filled: For each row of the source, whether it is one of these.
        index: The source's own, if it is a data frame.
    """

    state: Any
    step: Ints
    filled: Bools
    index: pd.Index | None

    @classmethod
    def of(cls, source: Any, state: Any, step: Ints, filled: Bools) -> "Rows":
        """The blank lines at the end of a file are no rows at all."""
        if isinstance(source, str | os.PathLike | Table):
            filled = np.trim_zeros(filled, "b")
        return cls(state, step, filled, source.index if isinstance(source, pd.DataFrame) else None)

    def answer(self, actions: Sequence[Label], chosen: Ints, **details: Any) -> pd.DataFrame:
        """A row for each of the source's, with its `action` and any details. A blank row and the choice −1 get none."""
        own = np.where(self.filled, self.filled.cumsum() - 1, -1)
        action = pd.Series(objects([*actions, None])[np.append(chosen, -1)[own]], self.index, object, "action")
        blanks: dict[str, Any] = {"b": False, "f": np.nan, "U": ""}
        return action.to_frame().assign(
            **{name: np.append(values, blanks[values.dtype.kind])[own] for name, values in details.items()}
        )


def actions_for(assessment: Assessment, rows: Rows, seed: int | None) -> pd.DataFrame:
    """A table's columns `action`, `seen` and `basis`."""
    layout = assessment.problem.layout
    state = rows.state
    pair = drawn(layout, np.atleast_2d(assessment.policy), rows.step, state, generator(seed))
    left, _, entered = align(assessment.study.fitted_log, layout.states, layout.actions)
    seen = (state >= 0) & (np.isin(state, left) | np.isin(state, entered))
    basis = np.where(state < 0, "unknown state", np.where(pair < 0, "terminal", assessment.basis[pair])).astype(str)
    action = np.where(seen | (basis != "none"), action_indices(layout, pair), -1)
    return rows.answer(layout.actions, action, seen=seen, basis=basis)


def table_rows(
    layout: Layout, source: Any, step: int | str, columns: str | Sequence[str] | None, encoding: str | None
) -> Rows:
    """Today's rows, for a table of states."""
    given = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    source = _framed(source, given or layout.state_columns or ["state"])
    table = open_table(source, given or [*layout.state_columns, "state"], encoding)
    names = _state_columns(table, given, layout.state_columns, layout.states)
    read = table.read(list(dict.fromkeys(names)))
    codes, labels = pd.factorize(objects(labels_like([read[name] for name in names], layout.states)))
    state = np.append(layout.states.find_all(labels), -1)[codes]
    filled = _filled(table, codes >= 0, names)
    steps = _steps(table, filled, step, layout.task.horizon)
    return Rows.of(source, state[filled], steps, filled)


def measured_rows(
    steps: Steps, source: Any, step: int | str, columns: str | Sequence[str] | None, encoding: str | None
) -> Rows:
    """Today's rows, for a log of features."""
    if columns is not None:
        raise WrongSpace("`columns` is about a table of states. Give today's rows the names of the log's features.")
    names = list(steps.frame)
    source = _framed(source, names)
    table = open_table(source, names, encoding)
    frame = read_features(table, steps.frame)
    # A log's own features, which a fit gets when it is judged, may all be missing in a row.
    only_features = isinstance(source, pd.DataFrame) and len(table.header) == len(names)
    categories = [own for name in steps.frame.select_dtypes("category") for own in table.matching(name)]
    filled = _filled(table, frame.notna().any(axis=1).to_numpy() | only_features, categories)
    counter, first = _step_counter(steps)
    if counter is not None and isinstance(step, _Unstated):
        step = counter
    stage = _steps(table, filled, step, steps.task.horizon, first if step == counter else 0)
    return Rows.of(source, frame[filled].reset_index(drop=True), stage, filled)


def _framed(source: Any, names: Sequence[str]) -> Any:
    """A Series is one row if its index has these names, and otherwise the first one's column."""
    if not isinstance(source, pd.Series):
        return source
    if all(name in source.index for name in names):
        return source.to_frame().T.infer_objects()
    return source.to_frame(names[0] if len(names) == 1 else source.name or "state")


def _filled(table: Table, has_state: Bools, labelled: Collection[str]) -> Bools:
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


def _step_counter(steps: Steps) -> tuple[str | None, float]:
    """The feature that counted the log's steps, if one did, and its value at the first."""
    for name in steps.frame.select_dtypes(float) if steps.stage.any() else ():
        first = steps.frame[name].to_numpy()[steps.state] - steps.stage
        if (first == first[0]).all():
            return name, float(first[0])
    return None, 0


def _steps(table: Table, filled: Bools, step: int | str, horizon: int | None, first: float = 0) -> Ints:
    """Each row's step, from a number or from a column that counts from `first`. With no horizon, all are alike."""
    if (
        isinstance(step, _Unstated)
        and (horizon or 1) > 1
        and (found := table.matching("step") + table.matching("time"))
    ):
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


def generator(seed: int | None) -> np.random.Generator:
    """A fresh one, unless there is a seed."""
    return np.random.default_rng(None if seed is None else checks.count(seed, "seed", least=0))


def drawn(layout: Layout, policy: Floats, step: Ints, state: Ints, rng: np.random.Generator) -> Ints:
    """A pair for each row from an (H, P) policy; −1 for a terminal state, or the state −1."""
    steps, pairs = np.nonzero(policy)
    cells = steps * len(layout.states) + layout.state[pairs]
    wanted = step * len(layout.states) + state
    first = np.searchsorted(cells, wanted)
    last = np.searchsorted(cells, wanted, side="right") - 1
    below = np.append(0, np.cumsum(policy[steps, pairs]))
    entry = np.searchsorted(below, below[first] + rng.random(len(state)), side="right") - 1
    return np.where((state >= 0) & (first <= last), pairs[np.minimum(entry, last)], -1)


def _state_columns(table: Table, given: list[str] | None, logged: Sequence[str], states: Labels) -> list[str]:
    """Those given; or else those of the log, a column `state`, or all the columns if that is as many as a state has."""
    width = len(states[0]) if isinstance(states[0], tuple) else 1
    if given is not None and len(given) not in (1, width):
        raise LogError(
            f"columns gives {len(given)} names, but a state such as {states[0]!r} has {width}. Give as many."
        )
    if given is None and not (logged and all(map(table.matching, logged))):
        if table.matching("state") and "state" not in logged[1:]:
            given = ["state"] if width == 1 or "state" not in logged else None
        elif len(table.header) == width and tuple(logged) in ((), ("state",)):
            given = table.header
    mend = "Name the state's columns with columns=[...]."
    return [table.require(name, "for the state", mend) for name in given or logged or ["state"]]
