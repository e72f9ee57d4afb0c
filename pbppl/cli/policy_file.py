"""Writing and reading policy.csv."""

from typing import Any

from pbppl.errors import PolicyError
from pbppl.labels import Label, text
from pbppl.log.column import number_in
from pbppl.log.roles import require_column
from pbppl.log.tables import CsvTable
from pbppl.results import Fit

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def policy_csv(fit: Fit) -> bytes:
    """The policy table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(label: Label) -> str:
        return "'" * (isinstance(label, str) and label.startswith(_FORMULA_STARTS)) + text(label)

    table = fit.policy_table()
    table[["state", "action"]] = table[["state", "action"]].map(cell)
    return table.to_csv(index=False).encode()


def read_policy(path: str) -> dict[Any, dict[Any, float]]:
    """From `state` and `action` columns. With a `probability` column a state may have several rows."""
    table = CsvTable(path)
    names = [require_column(table, name, "for the policy", "Rename its column.") for name in ("state", "action")]
    weighted = [name for name in table.header if name.strip().casefold() == "probability"]
    columns = table.read(names + weighted)
    filled = (~(columns[names[0]].is_empty() & columns[names[1]].is_empty())).nonzero()[0]
    states, actions = (columns[name].take(filled) for name in names)
    chances = columns[weighted[0]].take(filled).numbers() if weighted else [1.0] * len(filled)
    labels = []
    for column in (states, actions):
        column.require_values()
        cells = [column.values[code] for code in column.codes]
        numbers = [number_in(cell) for cell in cells]
        unquoted = [
            cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell for cell in cells
        ]
        labels.append(unquoted if any(isinstance(number, str) for number in numbers) else numbers)
    policy: dict[Any, dict[Any, float]] = {}
    for record, (state, action, chance) in enumerate(zip(*labels, chances, strict=True)):
        if state in policy and (not weighted or action in policy[state]):
            raise PolicyError(
                f"{states.origin.place(record)} repeats state {state!r}. Give each state once, or add a "
                "`probability` column and give each of its actions once."
            )
        policy.setdefault(state, {})[action] = chance
    if not policy:
        raise PolicyError(f"{path} has no rows. Give one for each state.")
    return policy
