"""What users' functions return and what users pass as arrays, matched by index and by name wherever it has them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.core import checks
from pbppl.core.errors import InputError, LogError
from pbppl.core.labels import Labels, listing, plain
from pbppl.data.column import objects
from pbppl.data.spelling import respelled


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


def answers(
    result: Any, rows: pd.DataFrame, actions: Labels, name: str, error: type[InputError], absent: float | None = None
) -> NDArray[Any]:
    """What a policy, a prior or a logger gave for some rows: (n,) labels, or (n, A) numbers in the actions' order.

    Args:
        result: One label, or one for each row; or a column for each action. It may be pandas, Polars, NumPy or JAX.
        name: What gave it, as the subject of a message.
        absent: The number for an action that has no column. Without one, that is an error.
    """
    n = len(rows)
    if isinstance(result, Mapping) and (actions.find_all(result) >= 0).all():
        columns = {action: in_order(column, rows, name, error) for action, column in result.items()}
        result = pd.DataFrame(columns, index=rows.index)
    result = in_order(result, rows, name, error)
    if isinstance(result, pd.DataFrame):
        result = _by_action(result, actions, name, error, absent)
    if np.isscalar(result) or getattr(result, "ndim", 1) == 0 or (isinstance(result, tuple) and len(result) != n):
        result = objects([plain(result)]).repeat(n)
    elif isinstance(result, list | tuple):
        result = objects([result]).repeat(n) if actions.find(result) >= 0 else objects(map(plain, result))
        if set(map(type, result)) == {tuple} and actions.find(result[0]) < 0:
            result = checks.floats(result.tolist(), name, error)
    array = np.asarray(result)
    if array.shape == (n, len(actions)):
        return checks.floats(array, name, error)
    if array.shape not in ((n,), (n, 1)):
        raise error(
            f"{name} got {n:,} rows, and did not answer for as many: it gave shape {array.shape}. Return an answer "
            f"for each row, or shape {(n, len(actions))}, with a column for each of {listing(map(repr, actions))}."
        )
    return array.reshape(n)


def in_order(result: Any, rows: pd.DataFrame, name: str, error: type[InputError]) -> Any:
    """A result with its rows in the order of `rows`, by its index: theirs, or the values of some of their columns."""
    result = as_pandas(result, rows.index)
    if not isinstance(result, pd.Series | pd.DataFrame):
        return result
    index = result.index
    if set(index.names) <= set(rows.columns):
        wanted = pd.MultiIndex.from_frame(rows[index.names]) if index.nlevels > 1 else pd.Index(rows[index.name])
    else:
        wanted = rows.index
        index = index.get_level_values(-1)  # A groupby puts its keys in front.
    if index.tolist() == wanted.tolist():
        return result.set_axis(rows.index)
    if index.is_unique and (found := index.get_indexer(wanted)).min(initial=0) >= 0:
        return result.iloc[found].set_axis(rows.index)
    if len(index) != len(rows):
        raise error(f"{name} got {len(rows):,} rows, and did not answer for as many. Return an answer for each row.")
    if is_unnamed(index) or any(index.tolist() == column.tolist() for _, column in rows.items()):
        return result.set_axis(rows.index)
    raise error(
        f"{name} gave rows whose index is not that of the rows that it got, so they can't be matched. Keep that "
        "index. Or, if they are in the same order, return them with .to_numpy()."
    )


def as_pandas(value: Any, index: Any) -> Any:
    """A Polars or Arrow table as a data frame, with this index if it is as long. Anything else as it is."""
    if hasattr(value, "collect_schema"):
        value = value.lazy().collect()
    if isinstance(value, pd.DataFrame) or not (hasattr(value, "schema") and hasattr(value, "to_pandas")):
        return value
    frame = value.to_pandas()
    return frame.set_axis(index) if len(frame) == len(index) else frame


def aligned(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """A log's arrays, of one length, with those that have an index in the order of the first of them.

    Other rows of the state's own column, such as ``states[1:]``, may be the next states.
    """
    arrays = {name: as_pandas(array, ()) for name, array in arrays.items()}
    state = arrays["state"]
    after = arrays["next_state"]
    if isinstance(state, pd.DataFrame) and isinstance(after, pd.DataFrame):
        for names in (list(state), [f"next_{name}" for name in state]):
            if set(names) == set(after):
                arrays["next_state"] = after[names]
    indexed = [name for name, array in arrays.items() if isinstance(array, pd.Series | pd.DataFrame)]
    for name in indexed[1:]:
        wanted = arrays[indexed[0]].index
        index = arrays[name].index
        if index.equals(wanted):
            continue
        reordered = index.isin(wanted).all() and wanted.isin(index).all()
        own_column = name == "next_state" and getattr(after, "name", 0) == getattr(state, "name", 1)
        if reordered and index.is_unique and not own_column:
            arrays[name] = arrays[name].loc[wanted]
        elif reordered or not (is_unnamed(index) or is_unnamed(wanted) or index.equals(getattr(after, "index", None))):
            raise LogError(
                f"The index of {name} is not that of {indexed[0]}, so their rows can't be matched. Give them one "
                "index. Or, if they are in the same order, pass them with .to_numpy()."
            )
    return arrays


def _by_action(
    frame: pd.DataFrame, actions: Labels, name: str, error: type[InputError], absent: float | None
) -> NDArray[Any]:
    """The columns in the actions' order. Columns that were never named are in it already, and a lone one is labels."""
    found = actions.find_all(respelled(frame.columns, actions))
    if (found < 0).any() and (is_unnamed(frame.columns) or len(found) == 1):
        return frame.to_numpy()
    if (found < 0).any():
        raise error(f"{name} has a column for an {actions.unknown(frame.columns[found.argmin()], 'action')}")
    if len(set(found)) < len(found) or (absent is None and len(found) < len(actions)):
        raise error(
            f"{name} has the columns {listing(map(repr, frame))}. Give one for each of {listing(map(repr, actions))}."
        )
    table = np.full((len(frame), len(actions)), absent, dtype=float)
    table[:, found] = checks.floats(frame, name, error)
    return table


def is_unnamed(axis: pd.Index) -> bool:
    """Whether an index or a header is what pandas or Polars supplies where none is given, and so says nothing."""
    positions = pd.RangeIndex(len(axis))
    return axis.equals(positions) or ("column_0" in axis and list(axis) == [f"column_{i}" for i in positions])
