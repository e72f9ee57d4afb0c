"""The role `eligible`: which actions a row's flags allow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pbppl.core.arrays import Bools
from pbppl.core.errors import LogError
from pbppl.core.labels import Label, Labels, listing
from pbppl.data.column import Column
from pbppl.data.records import Records
from pbppl.data.sources import Table


def allowed_by(flags: Bools, eligible: Mapping[Label, str], actions: Labels) -> Bools:
    """(n, A) from (n, F) flags, whose columns are in the order of their names. An action with no flag is allowed."""
    names = sorted(set(eligible.values()))
    allowed = np.ones((len(flags), len(actions)), dtype=bool)
    for action, name in eligible.items():
        if (index := actions.find(action)) >= 0:
            allowed[:, index] = flags[:, names.index(name)]
    return allowed


def read_flags(columns: Sequence[Column], needed: Bools, otherwise: Bools | bool = True) -> Bools:
    """(n, F) the columns as flags. Where they are not `needed`, a cell may be empty, and is then as `otherwise`."""
    flags = np.full((len(needed), len(columns)), otherwise)
    for position, column in enumerate(columns):
        rows = np.flatnonzero(needed | ~column.is_empty())
        flags[rows, position] = column.take(rows).flags()
    return flags


def refuse_ineligible(records: Records) -> None:
    """Raise if a logged action was not eligible."""
    assert records.flags is not None
    allowed = allowed_by(records.flags, records.eligible, records.actions)
    bad = (records.action >= 0) & ~allowed[np.arange(len(allowed)), records.action]
    if not bad.any():
        return
    row = int(bad.argmax())
    action = records.actions[records.action[row]]
    flag = list(records.eligible.values())[Labels(records.eligible).find(action)]
    nothing = "" if allowed[row].any() else " No action is eligible there."
    raise LogError(
        f"{records.place(row)} takes the action {action!r}, but its {flag!r} says that it was not eligible "
        f"({bad.sum():,} like it in all).{nothing} Correct the flag, which must be as it stood before the decision."
    )


def with_next_rows_flags(records: Records) -> Records:
    """A step's next flags are those of its episode's next step. The last step keeps its own."""
    if records.flags is None or records.episode is None:
        return records
    order = np.argsort(records.episode, kind="stable")
    goes_on = np.diff(records.episode[order]) == 0
    next_flags = records.flags.copy()
    next_flags[order[:-1][goes_on]] = records.flags[order[1:][goes_on]]
    return replace(records, next_flags=next_flags)


def with_forced_chances(records: Records, actions: Labels) -> Records:
    """Where only one action was eligible, its propensity was 1, whatever a column says."""
    if records.flags is None or records.propensity is None:
        return records
    forced = allowed_by(records.flags, records.eligible, actions).sum(axis=1) == 1
    return replace(records, propensity=np.where(forced, 1.0, records.propensity))


def todays_flags(table: Table, eligible: Mapping[Label, str], actions: Labels, filled: Bools) -> Bools:
    """(n, F) the flags of the `filled` rows of a table that is to be acted on. Each must allow some action."""
    names = sorted(set(eligible.values()))
    mend = "The log was read with it as `eligible`, so today's rows need it too."
    own = [table.require(name, "for eligible", mend) for name in names]
    read = table.read(own) if own else {}
    columns = [read[name] for name in own]
    flags = read_flags(columns, filled)
    if (bad := filled & ~allowed_by(flags, eligible, actions).any(axis=1)).any():
        raise LogError(
            f"{columns[0].origin.place(int(bad.argmax()))} has no eligible action ({bad.sum():,} like it in all). "
            f"Make one of {listing(map(repr, names))} true there, or leave the row out."
        )
    return flags[filled]
