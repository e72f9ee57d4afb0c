"""Between the forms in which users give a policy and the probability of each row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pbppl import checks
from pbppl.arrays import Floats, Ints
from pbppl.errors import PolicyError
from pbppl.labels import listing
from pbppl.problem.layout import Layout
from pbppl.task import Task


def action_indices(layout: Layout, rows: Ints) -> Ints:
    """From the row chosen in each state to its action; −1 stays −1."""
    return np.where(rows >= 0, layout.action[rows], -1)


def row_probabilities(layout: Layout, policy: Any) -> Floats:
    """(R,) from action indices, (S, A) probabilities, a label mapping or a fit. Terminal states are ignored."""
    if isinstance(task := getattr(policy, "task", None), Task) and task.states and task.actions:
        policy = {s: task.actions[a] for s, a in zip(task.states, policy.policy, strict=True) if a >= 0}
    table = _from_mapping(layout, policy) if hasattr(policy, "items") else _from_array(layout, policy)
    live = np.flatnonzero(~layout.terminal)
    table[live] = checks.distributions(
        table[live], "The policy", PolicyError, lambda index: f"state {layout.states[live[index[0]]]!r}"
    )
    if (bad := (table > 0) & (layout.row_of < 0) & ~layout.terminal[:, None]).any():
        state, action = checks.first(bad)
        raise PolicyError(
            f"The policy takes action {layout.actions[action]!r} in state {layout.states[state]!r}, where it "
            "is not allowed. Choose another action there, or change the task's `allowed`."
        )
    return table[layout.state, layout.action]


def _from_array(layout: Layout, policy: Any) -> Floats:
    S, A = len(layout.states), len(layout.actions)
    array = checks.floats(policy, "A policy that is not a mapping of labels", PolicyError)
    if array.shape == (S, A):
        return array.copy()
    if array.shape != (S,):
        raise PolicyError(
            f"The policy has shape {array.shape}. Give {(S,)} action indices, {(S, A)} probabilities, "
            "a mapping from states to actions, or a Fit."
        )
    action = checks.integers(np.where(layout.terminal, 0, array), "The policy", PolicyError)
    if (bad := (action < 0) | (action >= A)).any():
        raise PolicyError(
            f"The policy has action index {action[bad.argmax()]} in state {layout.states[bad.argmax()]!r}. "
            f"Use an index from 0 to {A - 1}."
        )
    return 1.0 * (action[:, None] == np.arange(A))


def _from_mapping(layout: Layout, policy: Any) -> Floats:
    table = np.zeros((len(layout.states), len(layout.actions)))
    missing = ~layout.terminal
    for label, choice in policy.items():
        if (state := layout.states.find(label)) < 0:
            raise PolicyError(f"The policy names an {layout.states.unknown(label, 'state')}")
        missing[state] = False
        if layout.terminal[state]:
            continue
        for name, probability in choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)]:
            if (action := layout.actions.find(name)) < 0:
                raise PolicyError(f"In state {label!r} the policy names an {layout.actions.unknown(name, 'action')}")
            table[state, action] = checks.floats(probability, "The policy", PolicyError)
    if missing.any():
        raise PolicyError(
            f"The policy has no action for state {listing(map(repr, layout.states.take(np.flatnonzero(missing))))}. "
            "Give one for every state that is not terminal."
        )
    return table
