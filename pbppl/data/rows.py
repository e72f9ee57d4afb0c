"""What a user asks of a table, which is a column for each role and some of the rows; and the rows that this gives."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.core import checks, limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import Label, Labels, listing, plain, suggestion
from pbppl.data.column import Column, Times
from pbppl.data.eligibility import read_flags, refuse_ineligible
from pbppl.data.features import observations
from pbppl.data.labelling import as_features, cluster_indices, identifiers, label_indices, state_indices
from pbppl.data.origin import Origin
from pbppl.data.records import EVERYONE, UNRECORDED, Records, added
from pbppl.data.sources import PartitionedTable, Table
from pbppl.data.spelling import as_flags

Roles = dict[str, list[Column]]

#: These take the column of their own name unless they are given another. The rest are read only when named.
_BY_NAME = ("state", "action", "next_state", "reward", "terminated", "truncated", "episode", "time", "propensity")
ROLES = (*_BY_NAME, "features", "adjust", "cluster", "categories", "loss", "weight", "eligible")
_SEVERAL = ("state", "next_state", "features", "adjust", "cluster", "categories")
SPELLINGS = ("same", "different")
AFTER_END = ("drop", "keep")
#: What Gymnasium, Minari and D4RL call the flags. To miss one would count the steps after an ending.
_ALSO_CALLED = {"terminated": ("terminations", "terminals"), "truncated": ("truncations", "timeouts")}


@dataclass(frozen=True)
class Request:
    """The names of each role's columns, none for a role that is off; the values to keep; and how to read them.

    Attributes:
        features: The features' names as they were asked for, if any. `on` makes their columns those of `state`.
        date_format, spellings, after_end: As for `read_log`.
        is_loss: Whether the role `reward` holds the column that was named as `loss`.
        eligible: The flag of each action that has one. The role `eligible` holds those names, sorted.
    """

    roles: Mapping[str, Sequence[str]]
    filters: Mapping[str, Sequence[Any]]
    date_format: str | None = None
    spellings: str | None = None
    after_end: str | None = None
    features: tuple[str, ...] = ()
    is_loss: bool = False
    eligible: Mapping[Label, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.spellings is not None:
            checks.choice(self.spellings, "spellings", SPELLINGS)
        if self.after_end is not None:
            checks.choice(self.after_end, "after_end", AFTER_END)

    @classmethod
    def of(cls, columns: Any, where: Any) -> "Request":
        """Check `read_log`'s arguments."""
        if not isinstance(columns, Mapping | None):
            raise LogError(f"columns must map roles to column names, as in {{'state': 'bin'}}, but is {columns!r}.")
        if not isinstance(where, Mapping | None):
            raise LogError(f"where must map columns to the values to keep, as in {{'group': 4}}, but is {where!r}.")
        columns = dict(columns or {})
        eligible = _flag_of_each_action(columns.pop("eligible", None))
        roles = {"eligible": sorted(set(eligible.values()))} if eligible else {}
        for role, names in columns.items():
            if role not in ROLES:
                raise LogError(
                    f"columns has the unknown role {role!r}.{suggestion(str(role), ROLES)} "
                    f"Its keys are {', '.join(ROLES)}, and its values are your columns' names."
                )
            given = [] if names is None else names if isinstance(names, list | tuple) else [names]
            if len(given) > 1 and role not in _SEVERAL:
                raise LogError(f"columns gives {len(given)} names for {role}. Only {listing(_SEVERAL)} take several.")
            roles[role] = [str(name) for name in given]
        features = tuple(roles.get("features", ()))
        if features and roles.get("state"):
            raise LogError("columns names both `state` and `features`. List all of those columns under one of them.")
        if roles.get("action") == []:
            raise LogError("columns gives no name for action, which every log needs. Name its column.")
        if roles.get("state") == [] and not features:
            roles["next_state"] = []
        if loss := roles.pop("loss", []):
            if roles.get("reward"):
                raise LogError("columns names both `reward` and `loss`. Name the one outcome that is to count.")
            roles["reward"] = loss
        filters = {
            str(name): [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
            for name, values in (where or {}).items()
        }
        return cls(roles, filters, features=features, is_loss=bool(loss), eligible=eligible)

    @property
    def expected(self) -> list[str]:
        """The names that a header may have."""
        return [*self.names, *(role for role in _BY_NAME if role not in self.roles)]

    @property
    def names(self) -> list[str]:
        """Every column that is named, once."""
        return list(dict.fromkeys([*(name for names in self.roles.values() for name in names), *self.filters]))

    @property
    def numeric(self) -> list[str]:
        """The columns that may be read as amounts, and are read as nothing else."""
        uses = Counter([*(name for names in self.roles.values() for name in names), *self.filters])
        roles = ("reward", "propensity", "weight", "adjust", *(("state", "next_state") if self.features else ()))
        return [name for role in roles for name in self.roles.get(role, ()) if uses[name] == 1]

    def on(self, table: Table) -> "Request":
        """With the header's own names, and only the roles that have any. A role left out takes its namesake."""
        given = dict(self.roles)
        features = table.spelled_out(given.pop("features", ()))
        if features:
            given["state"] = _feature_columns(table, features)
        elif "state" in given:
            given["state"] = list(table.spelled_out(given["state"]))
        if table.next_of:  # The source pairs each part of the state with its next value.
            state = [table.require(name, "for state") for name in given.setdefault("state", list(table.next_of))]
            given.setdefault("next_state", [table.next_of.get(name, name) for name in state])
        elif features and "next_state" not in given:
            given["next_state"] = _next_columns(table, given["state"])
        given = {**table.roles, **given}
        roles = {role: [table.require(name, f"for {role}") for name in names] for role, names in given.items()}
        for role in (role for role in _BY_NAME if role not in roles):
            roles[role] = _namesake(table, role, roles)
        roles = {role: names for role, names in roles.items() if names or role == "state"}
        following = [table.matching(f"next_{name}")[:1] for name in roles.get("eligible", ())]
        if "next_state" in roles and following and all(following):
            roles["next_eligible"] = [name for (name,) in following]
        if len(roles.get("next_state", roles["state"])) != len(roles["state"]):
            raise LogError(
                f"{'features' if features else 'state'} spans {roles['state']} but next_state spans "
                f"{roles['next_state']}. "
                "Give both the same number of columns."
            )
        if "categories" in roles and "next_state" in roles:
            pairs = zip(roles["state"], roles["next_state"], strict=True)
            roles["categories"] += [after for name, after in pairs if name in roles["categories"]]
        filters = {table.require(name, "to filter on"): kept for name, kept in self.filters.items()}
        return replace(self, roles=roles, filters=filters, features=features)

    def without(self, *roles: str) -> "Request":
        return replace(self, roles={role: names for role, names in self.roles.items() if role not in roles})

    def filtered(self, *roles: str) -> list[str]:
        """The columns of these roles that are filtered on."""
        return [name for role in roles for name in self.roles.get(role, ()) if name in self.filters]

    def selection_bias(self) -> str | None:
        """What is wrong if a filter on an outcome removes rows. A step that ended may never be marked truncated."""
        flags = ("terminated", "truncated") if "terminated" in self.roles else ()
        if not (outcomes := self.filtered("reward", "next_state", *flags)):
            return None
        return (
            f"The filter on {outcomes[0]!r} keeps steps by how they turned out, which biases the log. "
            "Filter only on what was known before each decision."
        )

    def refuse_unread_flags(self, table: Table) -> None:
        """Refuse a column that seems to say where episodes end, and is not read."""
        found = [name for word in ("done", "dones", "terminal") for name in table.matching(word)]
        if not found or "terminated" in self.roles or found[0] in self.names:
            return
        if isinstance(table, PartitionedTable) or as_flags(table.read(found[:1])[found[0]].distinct) is not None:
            raise LogError(
                f"The column {found[0]!r} of {table.name} may mark true endings or a time limit. Name it as "
                '`terminated` or `truncated` in `columns`, or ignore it with "terminated": None (--column terminated=).'
            )


def beside(name: str, taken: Collection[str]) -> str:
    """What a column is called in a table where others may have taken its name."""
    return beside(f"logged_{name}", taken) if name in taken else name


def _flag_of_each_action(given: Any) -> dict[Label, str]:
    if not isinstance(given, Mapping | None) or not all(np.isscalar(name) for name in (given or {}).values()):
        raise LogError(
            f"eligible must map an action to one column of flags, as in {{'call': 'consent'}} "
            f"(--column eligible=call:consent), but is {given!r}."
        )
    return {plain(action): str(name) for action, name in (given or {}).items()}


def _feature_columns(table: Table, features: Sequence[str]) -> list[str]:
    names = [table.require(name, "for features") for name in features]
    limits.FEATURES.check(len(names), "`features` names", "Name fewer.")
    if repeated := Labels(names).repeated():
        raise LogError(f"`features` names the column {repeated[0]!r} twice. Name it once.")
    return names


def _next_columns(table: Table, features: Sequence[str]) -> list[str]:
    """The columns next_<name>, if the table has any."""
    names = [f"next_{name}" for name in features]
    names = [other if table.matching(other := beside(name, features)) else name for name in names]
    if not (found := [name for name in names if set(table.matching(name)) - set(features)]):
        return []
    mend = (
        "Add it. Or list each feature's next column as `next_state`, where one that never changes may stand for "
        "itself. Or turn `next_state` off in `columns`, to take the episode's next row."
    )
    return [table.require(name, f"to go with {found[0]!r}", mend) for name in names]


def _namesake(table: Table, role: str, roles: Mapping[str, Sequence[str]]) -> list[str]:
    taken = {name for names in roles.values() for name in names}
    if role == "next_state" and len(roles["state"]) > 1:
        return []
    if table.matching(other := beside(role, taken)) and other != role:
        return [table.require(other, f"for {role}")]
    for name in (role, *_ALSO_CALLED.get(role, ())):
        if set(table.matching(name)) - taken or role in ("state", "action"):
            return [
                table.require(name, f"for {role}", f"Name it with columns={{{role!r}: ...}}, or --column {role}=NAME.")
            ]
    return []


@dataclass(frozen=True, eq=False)
class Rows:
    """The columns of each role.

    Attributes:
        unfiltered, kept: The rows before filtering and a mask of those kept, if a filter removed any.
        why_empty: Why no row is left, if none is.
        state_name: The one name that the source has for all of the state's columns, if it has one.
    """

    roles: Roles
    request: Request
    skipped: dict[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    unfiltered: Roles | None = None
    kept: Bools | None = None
    why_empty: str = ""
    state_name: str | None = None

    @classmethod
    def of(cls, table: Table, request: Request) -> "Rows":
        measured = ("adjust", "state", "next_state") if request.features else ("adjust",)
        table.features = sum(len(request.roles.get(role, ())) for role in measured)
        table.fitted = bool(request.features)
        table.paired = "next_state" not in request.roles
        read = table.read(request.names, request.numeric)
        for name, column in read.items():
            categorical = column.categorical or name in request.roles.get("categories", ())
            read[name] = replace(column, categorical=categorical, spellings=request.spellings)
        roles = {role: [read[name] for name in names] for role, names in request.roles.items()}
        for role in roles.keys() & ({"action"} if request.features else {"action", "state", "next_state"}):
            roles[role] = list(map(_among_numbers, roles[role]))
        empty = empty_rows(list(read.values()))
        headers = _repeated_headers(roles)
        filled = ~empty & ~headers
        why_empty = "" if filled.any() else f"{table.name} has no rows. Give at least one transition."
        kept = filled
        for name, values in request.filters.items():
            matches = read[name].matches(values)
            if kept.any() and not (kept & matches).any():
                why_empty = _none_left(read[name].take(np.flatnonzero(kept)), values)
            kept = kept & matches
        kept = kept[filled]
        skipped = {"empty": int(empty.sum()), "repeating the header": int(headers.sum())}
        skipped = added(table.skipped, skipped, {"filtered out": int((~kept).sum())})
        roles = _take(roles, filled)
        if not why_empty:
            _refuse_totals(roles)
        state_name = next((name for name, parts in table.groups.items() if parts == request.roles["state"]), None)
        rows = cls(_take(roles, kept), request, skipped, table.warnings, why_empty=why_empty, state_name=state_name)
        return rows if kept.all() else replace(rows, unfiltered=roles, kept=kept)

    def required(self, warnings: tuple[str, ...]) -> "Rows":
        """With some more warnings, unless there are no rows."""
        if self.why_empty:
            raise LogError(f"The log is empty: {self.why_empty}")
        return replace(self, warnings=self.warnings + warnings)

    @property
    def origin(self) -> Origin:
        return self.roles["action"][0].origin

    @property
    def state_columns(self) -> tuple[str, ...]:
        return self.request.features or tuple(column.name for column in self.roles["state"])

    def states(self) -> tuple[Labels, list[Ints], pd.DataFrame | None]:
        """The states, each row's index into them for `state` and any `next_state`, and any features."""
        groups = [self.roles[role] for role in ("state", "next_state") if role in self.roles]
        if not groups[0]:
            return Labels([EVERYONE]), [np.zeros(len(self.origin.numbers), dtype=np.int32)], None
        if not self.request.features:
            for column in groups[0]:
                column.require_values()
            mend = as_features(self.state_name or list(self.state_columns))
            return *state_indices(*groups, if_continuous=mend), None
        features = observations(self.request.features, *groups)
        indices: list[Ints] = np.split(np.arange(len(features), dtype=np.int32), len(groups))
        return Labels(features.index), indices, features

    def flags(self, role: str) -> Bools:
        return self.roles[role][0].flags() if role in self.roles else np.zeros(len(self.origin.numbers), dtype=bool)

    def episodes(self) -> tuple[Ints, NDArray[Any]]:
        """Each row's index into the episodes' names, and those. With no such column there is one episode."""
        if "episode" in self.roles:
            return identifiers(*self.roles["episode"])
        return np.zeros(len(self.origin.numbers), dtype=np.int32), np.zeros(1)

    def times(self) -> Times | None:
        return self.roles["time"][0].times(self.request.date_format) if "time" in self.roles else None

    def records(self, episode: Ints, times: Times | None) -> Records:
        """A record for each row, with −1 for an empty action or next state, and NaN for an empty reward."""
        roles = self.roles
        self._refuse_foresight()
        states, (state, *next_state), features = self.states()
        actions, (action,) = label_indices(*roles["action"])
        propensity = roles["propensity"][0].probabilities() if "propensity" in roles else None
        records = Records(
            states=states,
            actions=actions,
            state=state,
            action=action,
            next_state=next_state[0] if next_state else np.broadcast_to(UNRECORDED, len(state)),
            reward=self._rewards(),
            outcome_column=roles["reward"][0].name if "reward" in roles else "reward",
            is_loss=self.request.is_loss,
            weight=_weights(roles["weight"][0], action >= 0) if "weight" in roles else None,
            terminated=self.flags("terminated"),
            episode=episode,
            count=None,
            origins=(self.origin,),
            skipped=self.skipped,
            reading_warnings=self.warnings + (times.warnings if times else ()),
            action_column=roles["action"][0].name,
            state_columns=self.state_columns,
            propensity=None if propensity is None or np.isnan(propensity).all() else propensity,
            named_episodes="episode" in roles,
            selection_bias=None if self.kept is None else self.request.selection_bias(),
            features=features,
            time=times.values if times else None,
            dated=bool(times and times.dated),
            exact=self.request.spellings == "different",
        )
        if "cluster" in roles:
            clusters, cluster = cluster_indices(roles["cluster"])
            name = ", ".join(column.name for column in roles["cluster"])
            records = replace(records, cluster=cluster, clusters=clusters, cluster_column=name)
        if "adjust" in roles:
            names = [column.name for column in roles["adjust"]]
            records = replace(records, adjust=observations(names, roles["adjust"], adjusting=True))
        if "eligible" in roles:
            flags = next_flags = read_flags(roles["eligible"], action >= 0)
            if "next_eligible" in roles:
                next_flags = read_flags(roles["next_eligible"], np.zeros(len(flags), dtype=bool), flags)
            records = replace(records, eligible=self.request.eligible, flags=flags, next_flags=next_flags)
            refuse_ineligible(records)
        return records

    def _rewards(self) -> Floats | None:
        if "reward" not in self.roles:
            return None
        outcome = self.roles["reward"][0].amounts()
        return 0 - outcome if self.request.is_loss else outcome  # A bare minus would make −0.

    def _refuse_foresight(self) -> None:
        """Refuse the action, its chance or its reward among the columns that were known before the decision."""
        state = "features" if self.request.features else "state"
        known = [(state, column) for column in self.roles["state"]]
        for column in self.roles.get("adjust", ()):
            if any(column.name == other.name for _, other in known):
                raise LogError(f"{column.title}, is named twice among `{state}` and `adjust`. Name it once.")
            known.append(("adjust", column))
        known += [("eligible", column) for column in self.roles.get("eligible", ())]
        for later in ("action", "propensity", "reward"):
            for other, (role, column) in product(self.roles.get(later, ()), known):
                # Over many steps, being in a state may itself be the reward.
                may_equal = later == "reward" and role != "adjust" and self.roles.keys() & {"episode", "next_state"}
                if not may_equal and (column.name == other.name or column.copies(other)):
                    what = f"the {later}" if column.name == other.name else f"a copy of the {later}, {other.name!r}"
                    raise LogError(
                        f"{column.title}, is {what}, so it can't be in `{role}`, which holds what was known before "
                        "the decision. Leave it out, or give its value from the step before."
                    )


def _weights(column: Column, acted: Bools) -> Floats:
    weight = column.amounts()
    column.refuse(acted & np.isnan(weight), "a weight")
    column.refuse(weight < 0, doubt="a weight is how much of the population a row stands for. Make it 0 or more")
    column.refuse(acted & (np.nansum(weight[acted]) == 0), doubt="some row must count. Give it a weight above 0")
    return np.nan_to_num(weight)


def empty_rows(columns: Sequence[Column]) -> Bools:
    """The rows in which all these columns are empty."""
    return reduce(np.logical_and, (column.is_empty() for column in columns))


def filled_columns(table: Table, names: Sequence[str]) -> list[Column]:
    """Some columns of a table that is no log, without its empty rows."""
    read = table.read(list(dict.fromkeys(names)))
    filled = np.flatnonzero(~empty_rows(list(read.values())))
    return [read[name].take(filled) for name in names]


def _among_numbers(column: Column) -> Column:
    """Among labels that are numbers, NA is no label, unless they are to be read as they are written."""
    if column.categorical or column.spellings == "different":
        return column
    unmarked = column.unmarked()
    return unmarked if unmarked is not column and len(unmarked.held) > 1 and unmarked.spells_numbers().all() else column


def _take(roles: Roles, wanted: Bools) -> Roles:
    if wanted.all():
        return roles
    rows = np.flatnonzero(wanted)
    origin = roles["action"][0].origin.take(rows)
    return {role: [column.take(rows, origin) for column in group] for role, group in roles.items()}


def _repeated_headers(roles: Roles) -> Bools:
    """Files that were pasted together have their headers among the rows."""
    (action,) = roles["action"]
    headers = np.full(len(action), not action.typed)
    for column in (action, *(column for group in roles.values() for column in group)):
        if headers.any():
            names = [str(value).strip().lstrip("\ufeff") == column.name for value in column.distinct]
            headers &= column.by_row(np.array(names, dtype=bool), False)
    return headers


def _refuse_totals(roles: Roles) -> None:
    """A last row needs no action, so one that only sums up the others could pass for a state."""
    (action,) = roles["action"]
    if not action.is_empty()[-1]:
        return
    for column in (column for group in roles.values() for column in group if column.codes is not None):
        if re.fullmatch(r"(?i)(grand )?(totals?|summe|sum)\W*", str(column.values[column.coded[1][-1]])):
            raise LogError(f"{column.origin.place(-1)}, column {column.name!r}: this is a row of totals. Remove it.")


def _none_left(column: Column, wanted: Sequence[Any]) -> str:
    present = Labels.ordered(map(plain, column.distinct[:10_000]))
    return (
        f"no row of {column.origin.name} is left where {column.name!r} is in {list(wanted)}. "
        f"Filter on a value that it holds: {listing(map(str, present), 10)}."
    )
