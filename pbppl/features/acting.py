"""Reading the features of today's rows."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from pbppl.core.errors import WrongSpace
from pbppl.data import read_features
from pbppl.data.sources import open_table
from pbppl.features.steps import FeatureSteps
from pbppl.study.acting import Rows, Unstated, filled_rows, framed, steps_in


def measured_rows(
    steps: FeatureSteps, source: Any, step: int | str, columns: str | Sequence[str] | None, encoding: str | None
) -> Rows:
    """Today's rows, for a log of features."""
    if columns is not None:
        raise WrongSpace("`columns` is about a table of states. Give today's rows the names of the log's features.")
    names = list(steps.frame)
    source = framed(source, names)
    table = open_table(source, names, encoding)
    frame = read_features(table, steps.frame)
    # A log's own features, which a fit gets when it is judged, may all be missing in a row.
    only_features = isinstance(source, pd.DataFrame) and len(table.header) == len(names)
    categories = [own for name in steps.frame.select_dtypes("category") for own in table.matching(name)]
    filled = filled_rows(table, frame.notna().any(axis=1).to_numpy() | only_features, categories)
    counter, first = _step_counter(steps)
    if counter is not None and isinstance(step, Unstated):
        step = counter
    stage = steps_in(table, filled, step, steps.task.horizon, first if step == counter else 0)
    return Rows.of(source, frame[filled].reset_index(drop=True), stage, filled)


def _step_counter(steps: FeatureSteps) -> tuple[str | None, float]:
    """The feature that counted the log's steps, if one did, and its value at the first."""
    for name in steps.frame.select_dtypes(float) if steps.stage.any() else ():
        first = steps.frame[name].to_numpy()[steps.state] - steps.stage
        if (first == first[0]).all():
            return name, float(first[0])
    return None, 0
