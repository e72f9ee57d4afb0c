"""From the forms in which users give a policy on measurements to each action's probability at each observation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import InputError, PolicyError
from pbppl.core.labels import Labels, listing
from pbppl.data.column import objects
from pbppl.features.steps import Steps


def choosing(choices: Ints, n_actions: int) -> Floats:
    """(..., A) probabilities from action indices."""
    return np.eye(n_actions, dtype=np.float32)[choices]


def probabilities(policy: Any, steps: Steps, name: str) -> Floats:
    """(T, O, A) from an action, a function of a data frame, or anything with an `act`, such as a fit or its rules."""
    actions = steps.task.actions
    assert actions is not None
    frame = steps.frame
    if getattr(getattr(policy, "task", None), "states", None):
        raise PolicyError(f"The {name} is a fit to a table of states. Give a function that calls its `act`.")
    if hasattr(policy, "act"):
        own = getattr(getattr(policy, "task", None), "horizon", None) or 1
        if own not in (1, steps.stages):
            raise PolicyError(f"The {name} has {own} steps, and the task does not. Give the task that `horizon`.")
        stages = [_table(policy.act(frame, step), len(frame), actions, name) for step in range(own)]
    elif callable(policy):
        stages = [_table(call(policy, f"The {name}'s function", PolicyError, frame), len(frame), actions, name)]
    elif np.isscalar(policy) or isinstance(policy, tuple):
        stages = [_table(policy, len(frame), actions, name)]
    else:
        raise PolicyError(
            f"The {name} is a {type(policy).__name__}, but measurements have no list of states to look up. Give an "
            "action, a function from a data frame to actions or their probabilities, a fit, or its rules."
        )
    return np.broadcast_to(np.stack(stages), (steps.stages, len(frame), len(actions)))


def call(function: Callable[..., Any], name: str, error: type[InputError], frame: pd.DataFrame, *more: Any) -> Any:
    """A user's function on a copy of a frame, whose failure is bad input."""
    try:
        return function(frame.copy(), *more)
    except InputError:
        raise
    except Exception as cause:
        raise error(
            f"{name} raised {type(cause).__name__}: {cause}. It gets a data frame with the columns "
            f"{listing(map(repr, frame.columns))}. Make it work on any such rows."
        ) from cause


def by_action(result: Any, actions: Labels) -> Any:
    """A data frame whose columns are the actions, in their order. Anything else as it is."""
    if isinstance(result, pd.DataFrame) and sorted(actions.find_all(result.columns)) == list(range(len(actions))):
        return result.iloc[:, np.argsort(actions.find_all(result.columns))]
    return result


def _table(result: Any, n: int, actions: Labels, name: str) -> Floats:
    if isinstance(result, pd.Series | pd.DataFrame) and result.index.sort_values().equals(pd.RangeIndex(n)):
        result = result.sort_index()
    if np.isscalar(result) or isinstance(result, tuple):
        result = objects([result]).repeat(n)
    if getattr(result, "shape", None) == (n, len(actions)):
        table = checks.floats(by_action(result, actions), f"The {name}", PolicyError)
        return checks.distributions(table, f"The {name}", PolicyError).astype(np.float32)
    if getattr(result, "ndim", 1) != 1 or not hasattr(result, "__len__") or len(result) != n:
        raise PolicyError(
            f"The {name} got {n:,} rows, and did not answer for as many. Return an action's label for each row, or "
            f"probabilities of shape {(n, len(actions))}."
        )
    codes, labels = pd.factorize(objects(result), use_na_sentinel=False)
    if (bad := (found := actions.find_all(labels)) < 0).any():
        raise PolicyError(f"The {name} takes an {actions.unknown(labels[bad.argmax()], 'action')}")
    return choosing(found[codes], len(actions))
