"""Flags of eligibility as columns beside the features.

Those who are eligible may differ from the rest in other ways too, so the learner and the verdict both see the flags.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools
from pbppl.core.labels import Labels
from pbppl.data import Log


class Flags(NamedTuple):
    """The columns that are `added`, in the order of the log's `flag_names`; and each flagged action with its column."""

    added: tuple[str, ...] = ()
    of_action: tuple[tuple[int, str], ...] = ()

    @classmethod
    def of(cls, log: Log, actions: Labels) -> "Flags":
        added = _column_names(log)
        found = ((actions.find(action), added[name]) for action, name in log.eligible.items())
        return cls(tuple(added.values()), tuple(each for each in found if each[0] >= 0))

    def eligible(self, frame: pd.DataFrame, n_actions: int) -> Bools:
        """(n, A)."""
        eligible = np.ones((len(frame), n_actions), dtype=bool)
        for action, name in self.of_action:
            eligible[:, action] = frame[name].to_numpy(bool)
        return eligible

    def beside(self, frame: pd.DataFrame, flags: Bools) -> pd.DataFrame:
        """Some features, with their (n, F) flags."""
        columns = (pd.Categorical.from_codes(1 * flag, [False, True]) for flag in flags.T)
        return frame.assign(**dict(zip(self.added, columns, strict=True)))


def _column_names(log: Log) -> dict[str, str]:
    """A flag that is a feature too stays there as it was read, so its copy needs another name."""
    return {name: f"{name} (eligible)" if name in log.state_columns else name for name in log.flag_names}


def with_flag_columns(log: Log) -> Log:
    whole = log.with_unseen()
    if log.features is None or whole.flags is None or whole.next_flags is None:
        return log
    flags = np.ones((len(log.features), whole.flags.shape[1]), dtype=bool)
    known = whole.next_state >= 0
    flags[whole.next_state[known]] = whole.next_flags[known]
    flags[whole.state] = whole.flags
    return replace(log, features=Flags.of(log, log.actions).beside(log.features, flags))
