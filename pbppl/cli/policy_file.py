"""Reading a policy file."""

from collections.abc import Sequence
from typing import Any

from pbppl.cli.array_files import axis_columns
from pbppl.core.errors import PolicyError
from pbppl.data.labelling import labels_like
from pbppl.data.rows import filled_columns
from pbppl.data.sources import open_table


def read_policy(path: str, state_columns: Sequence[str], horizon: int | None) -> Any:
    """From `state` and `action` columns. With a `probability` column a state may have several rows.

    With a horizon and a `step` column it is a list, of one mapping for each step.
    """
    table = open_table(path, ["state", "action", "probability", "step", *state_columns])
    wanted = "for the policy", "Rename its column."
    state_names = axis_columns(table, "state", state_columns) or [table.require("state", *wanted)]
    names = {"action": table.require("action", *wanted)}
    for optional in ("probability", "step") if horizon else ("probability",):
        if (found := table.matching(optional)) and found[0] not in state_names:
            names[optional] = found[0]
    columns = filled_columns(table, [*state_names, *names.values()])
    states = columns[: len(state_names)]
    named = dict(zip(names, columns[len(state_names) :], strict=True))
    actions = named["action"]
    for column in (*states, actions):
        column.require_values()
    chances = named["probability"].numbers() if "probability" in named else [1.0] * len(actions)
    steps = named["step"].numbers() if "step" in named else [0] * len(actions)
    labels = [labels_like(group) for group in (states, [actions])]
    policies: dict[float, dict[Any, dict[Any, float]]] = {}
    for record, (step, state, action, chance) in enumerate(zip(steps, *labels, chances, strict=True)):
        policy = policies.setdefault(step, {})
        if state in policy and ("probability" not in named or action in policy[state]):
            raise PolicyError(
                f"{actions.origin.place(record)} repeats state {state!r}. Give each state once, or add a "
                "`probability` column and give each of its actions once. A `step` column needs a horizon."
            )
        policy.setdefault(state, {})[action] = chance
    if not policies:
        raise PolicyError(f"{path} has no rows. Give one for each state.")
    if "step" not in named:
        return policies[0]
    if sorted(policies) != list(range(horizon or 0)):
        raise PolicyError(f"{path} must have every step from 0 to one less than the horizon, {horizon}, and no other.")
    return [policies[step] for step in sorted(policies)]
