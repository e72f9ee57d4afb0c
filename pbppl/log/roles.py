"""Which of a table's columns plays which part in the log."""

from collections.abc import Mapping, Sequence
from typing import Any

from pbppl.errors import LogError
from pbppl.labels import listing, suggestion
from pbppl.log.tables import Table

ROLES = ("state", "action", "next_state", "reward", "terminated", "truncated", "episode", "time")


def assign_roles(table: Table, columns: Mapping[str, str | Sequence[str] | None] | None) -> dict[str, list[str]]:
    """The header names for each role that has any. A role left out takes the column of its own name."""
    if not isinstance(columns, Mapping | None):
        raise LogError(f"columns must map roles to column names, as in {{'state': 'bin'}}, but is {columns!r}.")
    roles: dict[str, list[str]] = {}
    for role, names in (columns or {}).items():
        if role not in ROLES:
            raise LogError(
                f"columns has the unknown role {role!r}.{suggestion(str(role), ROLES)} "
                f"Its keys are {', '.join(ROLES)}, and its values are your columns' names."
            )
        if names is None and role not in ("state", "action"):
            roles[role] = []
            continue
        given: Sequence[Any] = names if isinstance(names, list | tuple) else [names]
        if len(given) != 1 and (not given or role not in ("state", "next_state")):
            raise LogError(f"columns gives {len(given)} names for {role}. Only a state may span several.")
        roles[role] = [require_column(table, name, f"for {role}") for name in given]
    taken = {name for names in roles.values() for name in names}
    for role in (role for role in ROLES if role not in roles):
        found = [name for name in _matching(table, role) if name not in taken]
        if role == "next_state" and len(roles["state"]) > 1:
            continue
        if found or role in ("state", "action"):
            mend = f"Name it with columns={{{role!r}: ...}}, or --column {role}=NAME."
            roles[role] = [require_column(table, role, f"for {role}", mend)]
    roles = {role: names for role, names in roles.items() if names}
    if len(roles.get("next_state", roles["state"])) != len(roles["state"]):
        raise LogError(
            f"state spans {roles['state']} but next_state spans {roles['next_state']}. "
            "Give both the same number of columns."
        )
    return roles


def require_column(table: Table, name: Any, purpose: str, mend: str = "Correct the name.") -> str:
    """The one header name that `name` stands for."""
    found = _matching(table, str(name))
    if len(found) > 1:
        raise LogError(f"{table.name} has {len(found)} columns named {name!r}. Rename all but one.")
    if not found:
        if len(table.header) == 1 and any(separator in table.header[0] for separator in ";\t|"):
            mend = "Save it with commas between the cells."
        raise LogError(
            f"{table.name} has no column {name!r} {purpose}.{suggestion(str(name), table.header)} "
            f"Its columns are {listing(map(repr, table.header), 12)}. {mend}"
        )
    return found[0]


def _matching(table: Table, name: str) -> list[str]:
    """The header names equal to `name`, or failing that, equal but for case and separators."""

    def loose(text: str) -> str:
        return "".join(text.casefold().replace("_", " ").replace("-", " ").split())

    exact = [column for column in table.header if column == name]
    return exact or [column for column in table.header if loose(column) == loose(name)]
