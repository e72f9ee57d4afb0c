"""From the forms in which users give a policy on measurements to each action's probability at each observation."""

from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import PolicyError
from pbppl.core.labels import Labels
from pbppl.data.answers import answers, call
from pbppl.features.steps import FeatureSteps
from pbppl.study.eligible import kept_eligible


def choosing(choices: Ints, n_actions: int) -> Floats:
    """(..., A) probabilities from action indices."""
    return np.eye(n_actions, dtype=np.float32)[choices]


def probabilities(policy: Any, steps: FeatureSteps, name: str) -> Floats:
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
        answer = getattr(policy, "_chances", policy.act)  # A fit that mixes two actions gives both.
        stages = [_table(answer(frame, step), frame, actions, name) for step in range(own)]
    elif callable(policy):
        stages = [_table(call(policy, f"The {name}'s function", PolicyError, frame), frame, actions, name)]
    elif isinstance(policy, tuple) or np.isscalar(policy) or getattr(policy, "ndim", 1) == 0:
        stages = [_table(policy, frame, actions, name)]
    else:
        raise PolicyError(
            f"The {name} is a {type(policy).__name__}, but measurements have no list of states to look up. Give an "
            "action, a function from a data frame to actions or their probabilities, a fit, or its rules."
        )
    chances = np.stack(stages)
    if steps.flags.added:
        chances = kept_eligible(chances, steps.eligible, name, lambda row: f"a row with {frame.iloc[row].to_dict()}")
    return np.broadcast_to(chances, (steps.stages, len(frame), len(actions)))


def _table(result: Any, frame: pd.DataFrame, actions: Labels, name: str) -> Floats:
    given = answers(result, frame, actions, f"The {name}", PolicyError, absent=0)
    if given.ndim == 2:
        return checks.distributions(given, f"The {name}", PolicyError).astype(np.float32)
    codes, labels = pd.factorize(given, use_na_sentinel=False)
    if (bad := (found := actions.find_all(labels)) < 0).any():
        raise PolicyError(f"The {name} takes an {actions.unknown(labels[bad.argmax()], 'action')}")
    return choosing(found[codes], len(actions))
