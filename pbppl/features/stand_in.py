"""Made-up rows in the place of a log's, so that what was learned can be sent or saved without it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.labels import Labels
from pbppl.data import Log
from pbppl.data.features import is_category


def stand_in(log: Log) -> Log:
    """One decision for each action, at quantiles of the features. It has the log's columns, kinds and categories."""
    assert log.features is not None
    assert log.reward is not None
    first = np.unique(log.action, return_index=True)[1]
    n = len(first)
    levels = np.arange(1, n + 1) / (n + 1)
    columns = {
        name: pd.Categorical.from_codes(np.full(n, column.cat.codes.max()), dtype=column.dtype)
        if is_category(column)
        else column.quantile(levels).to_numpy()
        for name, column in log.features.items()
    }
    flags = None if log.flags is None else np.ones((n, log.flags.shape[1]), dtype=bool)
    dropped: dict[str, Any] = dict.fromkeys(("propensity", "cluster", "adjust", "time", "missed", "weight"))
    taken = replace(log, unseen=None, unseen_at=None).take(first)
    return replace(
        taken,
        **dropped,
        states=Labels(range(n)),
        features=pd.DataFrame(columns),
        state=np.arange(n),
        episode=np.arange(n),
        reward=np.full(n, np.median(log.reward)),
        flags=flags,
        next_flags=flags,
    )
