"""Reading today's rows, and giving each an action."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import LogError, OptionError, WrongSpace
from pbppl.core.labels import Labels
from pbppl.data import read_features
from pbppl.data.column import Column, objects
from pbppl.data.labelling import labels_like
from pbppl.data.sources import Table, open_table
from pbppl.features.steps import Steps
from pbppl.tabular.problem import Layout, action_indices
from pbppl.tabular.problem.infer import align


def actions_for(
    assessment: Assessment, source: Any, columns: str | Sequence[str] | None, step: int | str, seed: int | None
) -> pd.DataFrame:
    """The columns `action`, `seen` and `basis`, with one row for each of the source's."""
    layout = assessment.problem.layout
    state, steps, index = table_rows(assessment, source, columns, step)
    pair = drawn(layout, np.atleast_2d(assessment.policy), steps, state, generator(seed))

    left, _, entered = align(assessment.study.fitted_log, layout.states, layout.actions)
    seen = (state >= 0) & (np.isin(state, left) | np.isin(state, entered))
    basis = np.where(state < 0, "unknown state", np.where(pair < 0, "terminal", assessment.basis[pair]))
    action = np.where(seen | (basis != "none"), action_indices(layout, pair), -1)
    chosen = pd.Series(objects([*layout.actions, None])[action], index, dtype=object)
    return chosen.to_frame("action").assign(seen=seen, basis=basis)


def table_rows(
    assessment: Assessment, source: Any, columns: str | Sequence[str] | None, step: int | str
) -> tuple[Ints, Ints, pd.Index | None]:
    """Each row's state, −1 if the task does not know it; each row's step; and a data frame's index."""
    layout = assessment.problem.layout
    logged = assessment.study.fitted_log.state_columns
    source = source.to_frame("state") if isinstance(source, pd.Series) else source
    given = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    step_column = [step] if isinstance(step, str) else []
    table = open_table(source, [*(given or [*logged, "state"]), *step_column])
    names = _state_columns(table, given, logged, layout.states)
    step_column = [table.require(name, "for the step", "Give step= that column's name.") for name in step_column]
    read = table.read(list(dict.fromkeys([*names, *step_column])))
    codes, labels = pd.factorize(objects(labels_like([read[name] for name in names], layout.states)))
    state = np.append(layout.states.find_all(labels), -1)[codes]
    steps = _steps_from(read[step_column[0]] if step_column else step, layout.task.horizon)
    return state, np.broadcast_to(steps, len(state)), source.index if isinstance(source, pd.DataFrame) else None


def measured_rows(
    steps: Steps, source: Any, step: int | str, columns: str | Sequence[str] | None = None
) -> tuple[pd.DataFrame, Any]:
    """Today's rows with the log's features, and each one's stage."""
    if columns is not None:
        raise WrongSpace(
            "`columns` is about a table of states, and this fit is on measurements. "
            "Use a frame whose columns have the names of the log's features."
        )
    source = source.to_frame(source.name or steps.frame.columns[0]) if isinstance(source, pd.Series) else source
    given: Any = step
    if isinstance(step, str):
        table = open_table(source, [step])
        name = table.require(step, "for the step", "Give step= that column's name.")
        given = table.read([name])[name]
    return read_features(source, steps.frame), _steps_from(given, steps.task.horizon)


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


def _steps_from(step: Any, horizon: int | None) -> Ints | int:
    """Each row's step, from a number or a column. With no horizon, the policy is the same at every step."""
    rule = "a whole number from 0" + (f" to {horizon - 1}" if horizon else "")
    if not isinstance(step, Column):
        checks.number(step, "step", rule, lambda t: t.is_integer() and 0 <= t < (horizon or np.inf))
        return int(step) if horizon else 0
    steps = step.numbers()
    if (bad := (steps % 1 != 0) | (steps < 0) | (steps >= (horizon or np.inf))).any():
        place = step.origin.place(int(bad.argmax()))
        raise OptionError(f"{place} has step {steps[bad.argmax()]:g}. Make it {rule}: the first decision is step 0.")
    return steps.astype(int) if horizon else 0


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
