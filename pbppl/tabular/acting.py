"""Finding today's rows in a table of states, and giving each an action."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import Labels
from pbppl.data.column import objects
from pbppl.data.labelling import labels_like
from pbppl.data.sources import Table, open_table
from pbppl.study.acting import Rows, filled_rows, framed, generator, steps_in
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.problem import Layout, action_indices
from pbppl.tabular.problem.infer import align


def actions_for(beliefs: TableBeliefs, rows: Rows, seed: int | None) -> pd.DataFrame:
    """A table's columns `action`, `seen` and `basis`."""
    layout = beliefs.problem.layout
    state = rows.state
    pair = drawn(layout, np.atleast_2d(beliefs.adopted), rows.step, state, generator(seed))
    left, _, entered = align(beliefs.study.fitted_log, layout.states, layout.actions)
    seen = (state >= 0) & (np.isin(state, left) | np.isin(state, entered))
    basis = np.where(state < 0, "unknown state", np.where(pair < 0, "terminal", beliefs.basis[pair])).astype(str)
    action = np.where(seen | (basis != "none"), action_indices(layout, pair), -1)
    return rows.answer(layout.actions, action, seen=seen, basis=basis)


def table_rows(
    layout: Layout, source: Any, step: int | str, columns: str | Sequence[str] | None, encoding: str | None
) -> Rows:
    """Today's rows, for a table of states."""
    given = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    source = framed(source, given or layout.state_columns or ["state"])
    table = open_table(source, given or [*layout.state_columns, "state"], encoding)
    names = _state_columns(table, given, layout.state_columns, layout.states)
    read = table.read(list(dict.fromkeys(names)))
    codes, labels = pd.factorize(objects(labels_like([read[name] for name in names], layout.states)))
    state = np.append(layout.states.find_all(labels), -1)[codes]
    filled = filled_rows(table, codes >= 0, names)
    steps = steps_in(table, filled, step, layout.task.horizon)
    return Rows.of(source, state[filled], steps, filled)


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
