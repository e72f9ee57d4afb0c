"""Reading the features of today's rows."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from pbppl.core.errors import WrongSpace
from pbppl.data import Log, read_features
from pbppl.data.eligibility import todays_flags
from pbppl.data.sources import open_table
from pbppl.features.steps import FeatureSteps
from pbppl.study.acting import Rows, Unstated, filled_rows, framed, steps_in


def measured_rows(
    steps: FeatureSteps,
    log: Log,
    source: Any,
    step: int | str,
    columns: str | Sequence[str] | None,
    encoding: str | None,
) -> Rows:
    """Today's rows, for a log of features."""
    if columns is not None:
        raise WrongSpace("`columns` is about a table of states. Give today's rows the names of the log's features.")
    like = steps.frame[:0].drop(columns=list(steps.flags.added))
    names = list(like)
    source = framed(source, names)
    table = open_table(source, [*names, *log.flag_names], encoding)
    frame = read_features(table, like)
    # A log's own features, which a fit gets when it is judged, may all be missing in a row.
    only_features = isinstance(source, pd.DataFrame) and len(table.header) in (len(names), steps.frame.shape[1])
    categories = [own for name in like.select_dtypes("category") for own in table.matching(name)]
    filled = filled_rows(table, frame.notna().any(axis=1).to_numpy() | only_features, categories)
    counter, first = _step_counter(steps)
    if counter is not None and isinstance(step, Unstated):
        step = counter
    stage = steps_in(table, filled, step, steps.task.horizon, first if step == counter else 0)
    flags = todays_flags(table, log.eligible, steps.task.actions or log.actions, filled)
    frame = steps.flags.beside(frame[filled].reset_index(drop=True), flags)
    return Rows.of(source, frame, stage, filled, steps.flags.eligible(frame, steps.n_actions))


def _step_counter(steps: FeatureSteps) -> tuple[str | None, float]:
    """The feature that counted the log's steps, if one did, and its value at the first."""
    for name in steps.frame.select_dtypes(float) if steps.stage.any() else ():
        first = steps.frame[name].to_numpy()[steps.state] - steps.stage
        if (first == first[0]).all():
            return name, float(first[0])
    return None, 0
