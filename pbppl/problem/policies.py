"""Between the forms in which users give a policy and the probability of each pair."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbppl import checks
from pbppl.arrays import Floats, Ints, sum_by
from pbppl.errors import OptionError, PolicyError
from pbppl.labels import listing
from pbppl.problem.layout import Layout
from pbppl.problem.problem import Problem
from pbppl.task import Task

_BASELINES = {
    "logged": "the log's action frequencies, which only estimate current practice",
    "given": "the policy given",
    "fit": "another fit's policy",
}


@dataclass(frozen=True, eq=False)
class Baseline:
    """A (P,) policy to improve on. `source` is "logged", "given", or "fit" for one that may have seen the log."""

    policy: Floats
    source: str

    @classmethod
    def of(cls, baseline: Any, problem: Problem) -> "Baseline | None":
        if baseline is None:
            return None
        if not isinstance(baseline, str):
            source = "given" if by_label(baseline) is baseline else "fit"
            return cls(pair_probabilities(problem.layout, baseline), source)
        if baseline != "logged":
            raise OptionError(f"baseline must be 'logged', a policy or None, but is {baseline!r}.")
        return cls(logged_frequencies(problem.layout, problem.visits), "logged")

    @property
    def description(self) -> str:
        return _BASELINES[self.source]


def action_indices(layout: Layout, pairs: Ints) -> Ints:
    """From the pair chosen in each state to its action; −1 stays −1."""
    return np.where(pairs >= 0, layout.action[pairs], -1)


def logged_frequencies(layout: Layout, visits: Floats) -> Floats:
    """(P,) how often each pair was taken in its state; uniform in a state that was never visited."""
    S = len(layout.states)
    weight = visits + (sum_by(layout.state, visits, S) == 0)[layout.state]
    return weight / sum_by(layout.state, weight, S)[layout.state]


def by_label(policy: Any) -> Any:
    """A fit's policy as a mapping of labels, and any other policy as it is."""
    if isinstance(task := getattr(policy, "task", None), Task) and task.states and task.actions:
        return {s: task.actions[a] for s, a in zip(task.states, policy.policy, strict=True) if a >= 0}
    return policy


def pair_probabilities(layout: Layout, policy: Any, *, partial: bool = False) -> Floats:
    """(P,) from action indices, (S, A) probabilities, a label mapping or a fit. Terminal states are ignored.

    If `partial`, a mapping may leave states out, and their pairs get 0.
    """
    policy = by_label(policy)
    live = np.flatnonzero(~layout.terminal)
    table = _from_mapping(layout, policy) if hasattr(policy, "items") else _from_array(layout, policy)
    if hasattr(policy, "items") and (missing := np.setdiff1d(live, layout.states.find_all(policy.keys()))).size:
        if not partial:
            raise PolicyError(
                f"The policy has no action for state {listing(map(repr, layout.states.take(missing)))}. "
                "Give one for every state that is not terminal."
            )
        live = np.setdiff1d(live, missing)
    table[live] = checks.distributions(
        table[live], "The policy", PolicyError, lambda index: f"state {layout.states[live[index[0]]]!r}"
    )
    if (bad := (table > 0) & (layout.pair_of < 0) & ~layout.terminal[:, None]).any():
        state, action = checks.first(bad)
        raise PolicyError(
            f"The policy takes action {layout.actions[action]!r} in state {layout.states[state]!r}, where it "
            "is not allowed. Choose another action there, or change the task's `allowed`."
        )
    return table[layout.state, layout.action]


def _from_array(layout: Layout, policy: Any) -> Floats:
    S = len(layout.states)
    A = len(layout.actions)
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
    for label, choice in policy.items():
        if (state := layout.states.find(label)) < 0:
            raise PolicyError(f"The policy names an {layout.states.unknown(label, 'state')}")
        if layout.terminal[state]:
            continue
        for name, probability in choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)]:
            if (action := layout.actions.find(name)) < 0:
                raise PolicyError(f"In state {label!r} the policy names an {layout.actions.unknown(name, 'action')}")
            table[state, action] = checks.floats(probability, "The policy", PolicyError)
    return table
