"""Between the forms in which users give a policy and the probability of each pair.

A policy is (P,) probabilities. With a horizon above 1 it may instead be (H, P), one for each step.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.errors import PolicyError
from pbppl.core.labels import listing
from pbppl.data import Log
from pbppl.data.answers import answers, call
from pbppl.data.task import Task
from pbppl.study.eligible import kept_eligible
from pbppl.tabular.problem.flags import unsplit_labels
from pbppl.tabular.problem.layout import Layout


def action_indices(layout: Layout, pairs: Ints) -> Ints:
    """From the pair chosen in each state to its action; −1 stays −1."""
    return np.where(pairs >= 0, layout.action[pairs], -1)


def choosing(pairs: Ints, n_pairs: int) -> Floats:
    """The (..., P) policy that takes these (..., S) pairs, of which those of terminal states are −1."""
    policy = np.zeros((*pairs.shape[:-1], n_pairs + 1))
    np.put_along_axis(policy, pairs, 1, axis=-1)
    return policy[..., :-1]


def logged_frequencies(layout: Layout, visits: Floats) -> Floats:
    """(P,) how often each pair was taken in its state; uniform in a state that was never visited."""
    S = len(layout.states)
    weight = visits + (sum_by(layout.state, visits, S) == 0)[layout.state]
    return weight / sum_by(layout.state, weight, S)[layout.state]


def by_label(policy: Any) -> Any:
    """A fit's policy as a mapping of labels, or a list of one for each step. Any other policy as it is."""
    task = getattr(policy, "task", None)
    if isinstance(task, Task) and not task.states:
        raise PolicyError("This policy is for measurements. Use it on a log that was read with the same `features`.")
    if not (isinstance(task, Task) and task.states and task.actions):
        return policy
    table = policy.probabilities
    steps: list[dict[Any, Any]] = [{} for _ in range(len(table) if table.ndim == 3 else 1)]
    table = table.reshape(len(steps), *table.shape[-2:])
    for step, state, action in np.argwhere(table).tolist():
        if (chance := float(table[step, state, action])) == 1:
            steps[step][task.states[state]] = task.actions[action]
        else:
            steps[step].setdefault(task.states[state], {})[task.actions[action]] = chance
    return steps if policy.policy.ndim == 2 else steps[0]


def mappings(policy: Any) -> list[Any]:
    """The mappings of labels that a policy consists of: one, one for each step, or none."""
    if isinstance(policy, pd.DataFrame):
        return [dict(zip(policy.index, policy.to_dict("records"), strict=True))]
    steps = policy if isinstance(policy, list) else [policy]
    return steps if all(hasattr(step, "items") for step in steps) else []


def pair_probabilities(layout: Layout, policy: Any, *, partial: bool = False) -> Floats:
    """From any form of policy that `evaluate` lists. Terminal states are ignored.

    If `partial`, a mapping may leave states out, and their pairs get 0.
    """
    policy = by_label(policy)
    if callable(policy):
        policy = _called(layout, policy)
    if hasattr(policy, "schema"):  # A Polars or Arrow table names its actions, and has a row for each state.
        rows = layout.state_frame(np.arange(len(layout.states)))
        policy = answers(policy, rows, layout.actions, "The policy", PolicyError, absent=0)
    if mappings(policy):
        steps = [_from_mapping(layout, step, partial) for step in mappings(policy)]
        return _by_step(layout, steps) if isinstance(policy, list) else steps[0]
    if (
        np.isscalar(policy)
        or getattr(policy, "ndim", 1) == 0
        or (isinstance(policy, tuple) and layout.actions.find(policy) >= 0)
    ):
        if layout.actions.find(policy) < 0:
            raise PolicyError(f"The policy is an {layout.actions.unknown(policy, 'action')}")
        return _from_array(layout, np.full(len(layout.states), layout.actions.find(policy)))
    array = checks.floats(policy, "A policy that is not a mapping of labels", PolicyError)
    if _has_steps(layout, policy):
        return _by_step(layout, [_from_array(layout, step) for step in array])
    return _from_array(layout, array)


def any_action(resolved: Layout, log: Log, policy: Any, *, partial: bool) -> Floats:
    """(T, S, A) from any form of policy, which may take actions that the task does not allow.

    If flags have split the states, it may be for those or for the states before that.
    """
    task = resolved.task
    policy = by_label(policy)
    named = [state for step in mappings(policy) for state in dict(step)]
    for_split = callable(policy) or any(resolved.states.find(state) >= 0 for state in named)
    if not (for_split or named or np.isscalar(policy)):
        for_split = len(resolved.states) in np.shape(policy)[:2]
    count = 1 if for_split else resolved.patterns
    states = unsplit_labels(resolved.states, count, len(log.flag_names))
    terminal = states.take(np.flatnonzero(resolved.terminal[::count]))
    bare = Task(task.gamma, horizon=task.horizon, states=states, actions=task.actions, terminal=terminal)
    layout = Layout.of(bare, resolved.state_columns)
    if partial and isinstance(policy, Mapping | pd.Series):  # It may know of states that this log never met.
        policy = {state: choice for state, choice in policy.items() if states.find(state) >= 0}
    chances = np.atleast_2d(pair_probabilities(layout, policy, partial=partial))
    return np.moveaxis(layout.to_table(chances.T, 0), -1, 0).repeat(count, axis=1)


def given_policy(layout: Layout, log: Log, policy: Any, name: str, *, partial: bool = False) -> Floats:
    """`pair_probabilities` for a policy that is to be judged on this log, and so is kept to what is eligible."""
    if not log.eligible:
        return pair_probabilities(layout, policy, partial=partial)
    table = any_action(layout, log, policy, partial=partial or hasattr(policy, "act"))
    table = kept_eligible(table, layout.pair_of >= 0, name, lambda state: f"state {layout.states[state]!r}")
    pairs = table[:, layout.state, layout.action]
    return pairs if len(pairs) > 1 else pairs[0]


def _has_steps(layout: Layout, policy: Any) -> bool:
    """Whether an array's first axis is the step. If (H, S) is (S, A) too, only integers are action indices."""
    array = np.asarray(policy)
    if array.shape == layout.pair_of.shape:
        return array.shape == (layout.horizon, len(layout.states)) and array.dtype.kind in "iu"
    return layout.horizon is not None and array.ndim > 1 and array.shape[1] == len(layout.states)


def _by_step(layout: Layout, steps: list[Floats]) -> Floats:
    if len(steps) != layout.task.horizon:
        has = "no horizon" if layout.task.horizon is None else f"a horizon of {layout.task.horizon}"
        raise PolicyError(f"The policy has {len(steps)} steps, but the task has {has}. Give the task that `horizon`.")
    return np.stack(steps) if layout.horizon else steps[0]


def _called(layout: Layout, function: Callable[[pd.DataFrame], Any]) -> dict[Any, Any]:
    """The mapping that a function of the states' columns stands for."""
    live = np.flatnonzero(~layout.terminal)
    frame = layout.state_frame(live)
    name = "The policy's function"
    given = answers(call(function, name, PolicyError, frame), frame, layout.actions, name, PolicyError, absent=0)
    choices = [dict(zip(layout.actions, row, strict=True)) for row in given] if given.ndim == 2 else given
    return dict(zip(layout.states.take(live), choices, strict=True))


def _from_array(layout: Layout, array: Floats) -> Floats:
    S, A = layout.pair_of.shape
    if array.shape == (S, A):
        return _checked(layout, array.copy(), np.flatnonzero(~layout.terminal))
    if array.shape != (S,):
        each = f", or those for each of {layout.horizon} steps" if layout.horizon else ""
        raise PolicyError(
            f"The policy has shape {array.shape}. Give {(S,)} action indices or {(S, A)} probabilities{each}; "
            "an action, a mapping from states to actions, a function of the states, or a Fit."
        )
    action = checks.integers(np.where(layout.terminal, 0, array), "The policy", PolicyError)
    if (bad := (action < 0) | (action >= A)).any():
        raise PolicyError(
            f"The policy has action index {action[bad.argmax()]} in state {layout.states[bad.argmax()]!r}. "
            f"Use an index from 0 to {A - 1}."
        )
    return _from_array(layout, 1.0 * (action[:, None] == np.arange(A)))


def _from_mapping(layout: Layout, policy: Any, partial: bool) -> Floats:
    table = np.zeros(layout.pair_of.shape)
    given = layout.terminal.copy()
    for label, choice in policy.items():
        if (state := layout.states.find(label)) < 0:
            raise PolicyError(f"The policy names an {layout.states.unknown(label, 'state')}")
        if layout.terminal[state]:
            continue
        given[state] = True
        for name, probability in choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)]:
            if (action := layout.actions.find(name)) < 0:
                raise PolicyError(f"In state {label!r} the policy names an {layout.actions.unknown(name, 'action')}")
            table[state, action] = checks.floats(probability, "The policy", PolicyError)
    if not (partial or given.all()):
        raise PolicyError(
            f"The policy has no action for state {listing(map(repr, layout.states.take(np.flatnonzero(~given))))}. "
            "Give one for every state that is not terminal."
        )
    return _checked(layout, table, np.flatnonzero(given & ~layout.terminal))


def _checked(layout: Layout, table: Floats, states: Ints) -> Floats:
    """(P,) from an (S, A) table, which must be a distribution over the allowed actions of each of these states."""
    table[states] = checks.distributions(
        table[states], "The policy", PolicyError, lambda index: f"state {layout.states[states[index[0]]]!r}"
    )
    if (bad := (table > 0) & (layout.pair_of < 0) & ~layout.terminal[:, None]).any():
        state, action = checks.first(bad)
        raise PolicyError(
            f"The policy takes action {layout.actions[action]!r} in state {layout.states[state]!r}, where it "
            "is not allowed. Choose another action there, or change the task's `allowed`."
        )
    return table[layout.state, layout.action]
