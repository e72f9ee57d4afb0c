"""Writing and reading policy.csv."""

from collections.abc import Sequence
from typing import Any

from pbppl.cli.array_files import axis_columns
from pbppl.data.labelling import labels_like
from pbppl.data.rows import filled_columns
from pbppl.data.sources import open_table
from pbppl.errors import PolicyError
from pbppl.labels import Label, text
from pbppl.results import Fit

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def policy_csv(fit: Fit) -> bytes:
    """The policy table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(label: Label) -> str:
        return "'" * (isinstance(label, str) and label.startswith(_FORMULA_STARTS)) + text(label)

    table = fit.policy_table()
    table[["state", "action"]] = table[["state", "action"]].map(cell)
    return table.to_csv(index=False).encode()


def read_policy(path: str, state_columns: Sequence[str]) -> dict[Any, dict[Any, float]]:
    """From `state` and `action` columns. With a `probability` column a state may have several rows."""
    table = open_table(path, ["state", "action", "probability", *state_columns])
    wanted = "for the policy", "Rename its column."
    names = axis_columns(table, "state", state_columns) or [table.require("state", *wanted)]
    names.append(table.require("action", *wanted))
    columns = filled_columns(table, names + table.matching("probability")[:1])
    (*states, actions), weighted = columns[: len(names)], columns[len(names) :]
    chances = weighted[0].numbers() if weighted else [1.0] * len(actions)
    for column in (*states, actions):
        column.require_values()
    labels = [map(_unquoted, labels_like(group)) for group in (states, [actions])]
    policy: dict[Any, dict[Any, float]] = {}
    for record, (state, action, chance) in enumerate(zip(*labels, chances, strict=True)):
        if state in policy and (not weighted or action in policy[state]):
            raise PolicyError(
                f"{actions.origin.place(record)} repeats state {state!r}. Give each state once, or add a "
                "`probability` column and give each of its actions once."
            )
        policy.setdefault(state, {})[action] = chance
    if not policy:
        raise PolicyError(f"{path} has no rows. Give one for each state.")
    return policy


def _unquoted(label: Label) -> Label:
    return label[1:] if isinstance(label, str) and label[:1] == "'" and label[1:].startswith(_FORMULA_STARTS) else label
