"""Finding today's rows in a table of states, and giving each an action."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import Labels
from pbppl.data.column import objects
from pbppl.data.eligibility import allowed_by, todays_flags
from pbppl.data.labelling import labels_like
from pbppl.data.records import EVERYONE
from pbppl.data.sources import Table, open_table
from pbppl.study.acting import Rows, filled_rows, framed, steps_in
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.problem import Layout, action_indices
from pbppl.tabular.problem.flags import unsplit_labels
from pbppl.tabular.problem.infer import align


def table_rows(
    beliefs: TableBeliefs, source: Any, step: int | str, columns: str | Sequence[str] | None, encoding: str | None
) -> Rows:
    """Today's rows, for a table of states. Flags that the log never had together count as the nearest that it had."""
    layout = beliefs.problem.layout
    log = beliefs.study.log
    flag_names = log.flag_names
    states = unsplit_labels(layout.states, layout.patterns, len(flag_names))
    logged = layout.state_columns[: -len(flag_names)] if layout.patterns > 1 else layout.state_columns
    given = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    stateless = states == (EVERYONE,)
    source = framed(source, [] if stateless else given or logged or ["state"])
    table = open_table(source, [*(given or [*logged, "state"]), *flag_names], encoding)
    if stateless:
        length = len(source) if isinstance(source, pd.DataFrame) else len(*table.read(table.header[:1]).values())
        state = np.zeros(length, dtype=int)
        filled = filled_rows(table, np.full(length, isinstance(source, pd.DataFrame)), ())
    else:
        names = _state_columns(table, given, logged, states)
        read = table.read(list(dict.fromkeys(names)))
        codes, labels = pd.factorize(objects(labels_like([read[name] for name in names], states)))
        state = np.append(states.find_all(labels), -1)[codes]
        filled = filled_rows(table, codes >= 0, names)
    state = state[filled]
    flags = todays_flags(table, log.eligible, layout.actions, filled)
    if layout.patterns > 1:
        patterns = np.array([label[-len(flag_names) :] for label in layout.states[: layout.patterns]])  # type: ignore[index]
        # A flag that today lacks counts for more than all that it has to spare.
        distance = ~flags @ (patterns.T * (len(flag_names) + 1.0)) + flags @ (1.0 - patterns.T)
        state = np.where(state < 0, -1, state * layout.patterns + distance.argmin(axis=1))
    steps = steps_in(table, filled, step, layout.task.horizon)
    return Rows.of(source, state, steps, filled, allowed_by(flags, log.eligible, layout.actions))


def at_rows(layout: Layout, values: Floats, rows: Rows, fill: float) -> Floats:
    """(n, A) from (H, P) values, with `fill` where a row has no such pair or may not take it."""
    pair = np.where(rows.eligible & (rows.state >= 0)[:, None], layout.pair_of[rows.state], -1)
    values = np.atleast_2d(values)
    return np.where(pair >= 0, values[(rows.step % len(values))[:, None], pair], fill)


def seen_states(beliefs: TableBeliefs, state: Ints) -> Bools:
    """Whether each of these states, or −1, is in the fitted log."""
    layout = beliefs.problem.layout
    left, _, entered = align(beliefs.study.fitted_log, layout.states, layout.actions)
    return (state >= 0) & (np.isin(state, left) | np.isin(state, entered))


def preferences(beliefs: TableBeliefs, rows: Rows) -> Floats:
    """(n, A) the plan's scores. A state that was never seen, and that nothing speaks for, has none."""
    layout = beliefs.problem.layout
    spoken_for = layout.best(1.0 * (beliefs.basis != "none"))[rows.state] > 0
    scores = at_rows(layout, beliefs.planner.scores, rows, -np.inf)
    scores[~(seen_states(beliefs, rows.state) | spoken_for)] = -np.inf
    return _or_only_action(scores, rows, layout)


def _or_only_action(scores: Floats, rows: Rows, layout: Layout) -> Floats:
    """Flags that leave one action leave nothing to know."""
    forced = (rows.eligible.sum(axis=1) == 1) & (rows.state >= 0) & ~layout.terminal[rows.state]
    forced &= ~np.isfinite(scores).any(axis=1) & (len(layout.actions) > 1)
    return np.where(forced[:, None] & rows.eligible, 0, scores)


def actions_for(beliefs: TableBeliefs, rows: Rows, rng: np.random.Generator) -> Ints:
    """The policy's actions. Where today's flags rule one out, the best of the rest takes its place."""
    layout = beliefs.problem.layout
    pair = drawn(layout, np.atleast_2d(beliefs.adopted), rows.step, rows.state, rng)
    action = np.where(
        seen_states(beliefs, rows.state) | (beliefs.basis[pair] != "none"), action_indices(layout, pair), -1
    )
    redo = ~rows.eligible[np.arange(len(action)), action] | (action < 0)
    if beliefs.study.log.eligible and redo.any():
        scores = preferences(beliefs, rows) - beliefs.prices.high * beliefs.uses
        action[redo] = np.where(np.isfinite(scores).any(axis=1), scores.argmax(axis=1), -1)[redo]
    return action


def details_of(beliefs: TableBeliefs, rows: Rows, chosen: Ints) -> dict[str, Any]:
    """The columns `seen`, `basis` and `tried`."""
    layout = beliefs.problem.layout
    state = rows.state
    pair = np.where(chosen < 0, -1, layout.pair_of[state, chosen])
    basis = np.where(pair < 0, np.where(layout.terminal[state], "terminal", "none"), beliefs.basis[pair])
    basis = np.where(state < 0, "unknown state", basis).astype(str)
    return {"seen": seen_states(beliefs, state), "basis": basis, "tried": basis == "data"}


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
