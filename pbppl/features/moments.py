"""How release 0.2.0 summed a NumPyro model up. It is kept only so that a fit which it saved acts as it did."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats
from pbppl.core.errors import PriorError
from pbppl.data.answers import call
from pbppl.data.features import is_category
from pbppl.data.task import Task
from pbppl.modelling.base import name_of
from pbppl.modelling.precision import own_settings


class Moments(NamedTuple):
    """The (draws, 1 + J) `mixing` of prior draws that gives the mean of Q, and J directions in which it varies."""

    seed: int
    mixing: Floats

    @own_settings()
    def at(self, function: Callable[..., Any], frame: pd.DataFrame, task: Task) -> Floats:
        """(n, A, 1 + J) at any rows."""
        import jax

        from pbppl.modelling.tracing import trace_of

        given = {"task": task} if "task" in inspect.signature(function).parameters else {}

        def draw(features: dict[str, Any], key: Any) -> Any:
            trace = trace_of(partial(function, features=features, **given), lambda site: None, key)
            site = trace["Q" if "Q" in trace else "R"]
            return site["fn"].mean if site["type"] == "sample" else site["value"]

        def mixed(rows: pd.DataFrame) -> Floats:
            features = {key: column.to_numpy(object if is_category(column) else float) for key, column in rows.items()}
            keys = jax.random.split(jax.random.key(self.seed), len(self.mixing))
            return np.tensordot(np.asarray(jax.vmap(partial(draw, features))(keys)), self.mixing, (0, 0))

        parts = [frame[start : start + 1000] for start in range(0, max(len(frame), 1), 1000)]
        return np.concatenate([call(mixed, f"The prior {name_of(function)}", PriorError, part) for part in parts])
