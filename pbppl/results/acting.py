"""A fit's action for each of today's rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pbppl.data.column import objects
from pbppl.data.labelling import labels_like
from pbppl.data.sources import Table, open_table
from pbppl.errors import LogError
from pbppl.evaluation.assessment import Assessment
from pbppl.labels import Labels
from pbppl.problem.infer import align


def actions_for(assessment: Assessment, source: Any, columns: str | Sequence[str] | None) -> pd.DataFrame:
    """The columns `action`, `seen` and `basis`, with one row for each of the source's."""
    layout = assessment.problem.layout
    log = assessment.study.fitted_log
    pairs = assessment.learned.pairs
    source = source.to_frame("state") if isinstance(source, pd.Series) else source
    given = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    table = open_table(source, given or [*log.state_columns, "state"])
    names = _state_columns(table, given, log.state_columns, layout.states)
    read = table.read(list(dict.fromkeys(names)))
    codes, labels = pd.factorize(objects(labels_like([read[name] for name in names], layout.states)))
    state = np.append(layout.states.find_all(labels), -1)[codes]

    # Each of these has one more entry, for a state that the task does not have.
    seen = np.zeros(len(pairs) + 1, dtype=bool)
    left, _, entered = align(log, layout.states, layout.actions)
    seen[left] = seen[entered[entered >= 0]] = True
    basis = np.append(np.where(pairs < 0, "terminal", assessment.basis[pairs]), "unknown state")
    action = np.where(
        np.append(pairs >= 0, False) & (seen | (basis != "none")), np.append(layout.action[pairs], -1), -1
    )
    index = source.index if isinstance(source, pd.DataFrame) else None
    chosen = pd.Series(objects([*layout.actions, None])[action[state]], index, dtype=object)
    return chosen.to_frame("action").assign(seen=seen[state], basis=basis[state])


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
