"""What a user asks of a table: which column plays which part in the log, and which rows to keep."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pbppl.data.sources import Table
from pbppl.errors import LogError
from pbppl.labels import suggestion

ROLES = ("state", "action", "next_state", "reward", "terminated", "truncated", "episode", "time")
_HINTS = {"reward": "number", "time": "number", "terminated": "flag", "truncated": "flag"}
#: What Gymnasium, Minari and D4RL call the flags. To miss one would count the steps after an ending.
_ALSO_CALLED = {"terminated": ("terminations", "terminals"), "truncated": ("truncations", "timeouts")}


@dataclass(frozen=True)
class Request:
    """The names of each role's columns, none for a role that is turned off; and the values to keep, by column."""

    roles: Mapping[str, Sequence[str]]
    filters: Mapping[str, Sequence[Any]]

    @classmethod
    def of(cls, columns: Any, where: Any) -> "Request":
        """Check `read_log`'s arguments."""
        if not isinstance(columns, Mapping | None):
            raise LogError(f"columns must map roles to column names, as in {{'state': 'bin'}}, but is {columns!r}.")
        if not isinstance(where, Mapping | None):
            raise LogError(f"where must map columns to the values to keep, as in {{'group': 4}}, but is {where!r}.")
        roles = {}
        for role, names in (columns or {}).items():
            if role not in ROLES:
                raise LogError(
                    f"columns has the unknown role {role!r}.{suggestion(str(role), ROLES)} "
                    f"Its keys are {', '.join(ROLES)}, and its values are your columns' names."
                )
            given = [] if names is None else names if isinstance(names, list | tuple) else [names]
            if not given and role in ("state", "action"):
                raise LogError(f"columns gives no name for {role}, which every log needs. Name its column.")
            if len(given) > 1 and role not in ("state", "next_state"):
                raise LogError(f"columns gives {len(given)} names for {role}. Only a state may span several.")
            roles[role] = [str(name) for name in given]
        filters = {
            str(name): [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
            for name, values in (where or {}).items()
        }
        return cls(roles, filters)

    @property
    def expected(self) -> list[str]:
        """The names that a header may have."""
        return [name for role in ROLES for name in self.roles.get(role, [role])] + list(self.filters)

    @property
    def names(self) -> list[str]:
        """Every column that is named, once."""
        return list(dict.fromkeys([*(name for names in self.roles.values() for name in names), *self.filters]))

    @property
    def hints(self) -> dict[str, str]:
        """The columns that are read as numbers or as flags, and as nothing else."""
        uses = Counter([*(name for names in self.roles.values() for name in names), *self.filters])
        return {name: hint for role, hint in _HINTS.items() for name in self.roles.get(role, ()) if uses[name] == 1}

    def on(self, table: Table) -> "Request":
        """With the header's own names, and only the roles that have any. A role left out takes its namesake."""
        given = dict(self.roles)
        if "state" in table.roles:  # The source pairs each part of the state with its next value.
            pairs = dict(zip(table.roles["state"], table.roles["next_state"], strict=True))
            state = given.setdefault("state", list(pairs))
            given.setdefault("next_state", [pairs.get(table.require(name, "for state"), name) for name in state])
        roles = {role: [table.require(name, f"for {role}") for name in names] for role, names in given.items()}
        for role in (role for role in ROLES if role not in roles):
            roles[role] = _namesake(table, role, roles)
        roles = {role: names for role, names in roles.items() if names}
        if len(roles.get("next_state", roles["state"])) != len(roles["state"]):
            raise LogError(
                f"state spans {roles['state']} but next_state spans {roles['next_state']}. "
                "Give both the same number of columns."
            )
        return Request(roles, {table.require(name, "to filter on"): kept for name, kept in self.filters.items()})

    def unused_flags(self, table: Table) -> list[str]:
        """A warning if a column seems to say where episodes end, and is not read."""
        found = [name for word in ("done", "dones", "terminal") for name in table.matching(word)]
        if not found or "terminated" in self.roles or any(table.matching(name) == found[:1] for name in self.names):
            return []
        return [
            f"The column {found[0]!r} of {table.name} is not read, since it may mark a time limit or a true ending. "
            "Name it as `truncated` or `terminated` in `columns`, or turn `terminated` off with None."
        ]


def _namesake(table: Table, role: str, roles: Mapping[str, Sequence[str]]) -> list[str]:
    taken = {name for names in roles.values() for name in names}
    if role == "next_state" and len(roles["state"]) > 1:
        return []
    for name in (role, *_ALSO_CALLED.get(role, ())):
        if set(table.matching(name)) - taken or role in ("state", "action"):
            return [
                table.require(name, f"for {role}", f"Name it with columns={{{role!r}: ...}}, or --column {role}=NAME.")
            ]
    return []
