"""A log from rows that each hold their next state."""

from collections.abc import Sequence

import numpy as np

from pbppl.arrays import Bools
from pbppl.data.bulk import by_appearance, in_threads
from pbppl.data.column import Column
from pbppl.data.encoding import encode, encode_jointly, identifiers
from pbppl.data.log import Log
from pbppl.data.order import time_order
from pbppl.data.rows import Roles, Rows, empty_rows


def flags(roles: Roles, role: str) -> Bools:
    return roles[role][0].flags() if role in roles else np.zeros(len(roles["action"][0]), dtype=bool)


def from_transitions(rows: Rows) -> Log:
    """Without `episode`, one begins after a terminated or truncated row, and wherever the states don't link up."""
    roles, notes = rows.roles, list(rows.notes)
    origin = roles["action"][0].origin
    for column in (*roles["state"], *roles["action"]):
        column.require_values()
    terminated = flags(roles, "terminated")
    _require_next_states(roles["next_state"], terminated)
    jobs = (
        lambda: encode_jointly(roles["state"], roles["next_state"]),
        lambda: (
            identifiers(*roles["episode"]) if "episode" in roles else (np.zeros(len(terminated), np.int32), np.zeros(1))
        ),
        lambda: roles["reward"][0].numbers() if "reward" in roles else None,
        lambda: encode(*roles["action"]),
    )
    (states, (state, next_state)), (episode, names), reward, (actions, (action,)) = in_threads(lambda job: job(), jobs)
    over = terminated | flags(roles, "truncated") if "truncated" in roles else terminated
    if "time" in roles:
        times = roles["time"][0].times(notes)
        order, calendar = time_order(episode, names, times, origin.place)
        if order is not None:
            order = order[np.argsort(times.values[order], kind="stable")] if calendar else order
            state, action, next_state, terminated = state[order], action[order], next_state[order], terminated[order]
            reward, over = None if reward is None else reward[order], over[order]
            episode, origin = by_appearance(episode[order])[0], origin.take(order)
    if "episode" not in roles:
        np.cumsum(over[:-1] | (state[1:] != next_state[:-1]), out=episode[1:])
    return Log(
        states=states,
        actions=actions,
        state=state,
        action=action,
        next_state=next_state,
        reward=reward,
        terminated=terminated,
        episode=episode,
        count=None,
        origins=(origin,),
        skipped={reason: n for reason, n in rows.skipped.items() if n},
        notes=tuple(notes),
        state_columns=tuple(column.name for column in roles["state"]),
    )


def _require_next_states(columns: Sequence[Column], terminated: Bools) -> None:
    """Only a terminated step may leave its next state out, and then all of it."""
    blank = empty_rows(columns)
    for column in columns:
        if (missing := column.empty_cells()) is not None:
            column.refuse(missing if blank is None else missing & ~(blank & terminated), "a label")
