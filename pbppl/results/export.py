"""A fit's draws as an xarray tree, and as ArviZ's container."""

from importlib.metadata import version
from typing import Any

import numpy as np

from pbppl.labels import Labels, text
from pbppl.results.analysis import Analysis

#: `T` is exported unasked if all its draws together have at most this many entries.
_SMALL = 2_000_000


def to_arviz(analysis: Analysis, include_T: bool | None) -> Any:
    """The posterior group. Its draws are independent, and are dealt into chains so that R-hat is defined."""
    import arviz
    import xarray

    record, layout = analysis.record, analysis.problem.layout
    chains = next(n for n in (4, 2, 1) if record.draws % n == 0)
    variables: dict[str, Any] = {"V": (["state"], analysis.V), "J": ([], analysis.value.draws)}
    coords = {
        "chain": np.arange(chains),
        "draw": np.arange(record.draws // chains),
        "state": _axis(layout.states),
    }
    S, A, K = len(layout.states), len(layout.actions), layout.width
    if include_T or (include_T is None and record.draws * S * A * K <= _SMALL):
        T = np.full((record.draws, S, A, K), np.nan)
        models = analysis.transitions.models(record.draws, record.seed, "Exporting")
        T[:, layout.state, layout.action] = np.concatenate([draw.dense(K) for draw, _ in models])[:, layout.group]
        last, axis = ("next_state", coords["state"]) if layout.successors is None else ("slot", np.arange(K))
        variables["T"] = (["state", "action", last], T)
        coords |= {"action": _axis(layout.actions), last: axis}
    posterior = xarray.Dataset(
        {
            name: (["chain", "draw", *dims], draws.reshape(chains, -1, *draws.shape[1:]).copy())
            for name, (dims, draws) in variables.items()
        },
        coords,
        {"inference_library": "pbppl", "inference_library_version": version("pbppl")},
    )
    tree = xarray.DataTree.from_dict({"posterior": posterior})
    return arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree


def _axis(labels: Labels) -> Any:
    """Labels as coordinates: numbers if they all are, and otherwise text."""
    numeric = np.array(labels) if all(type(label) in (int, float) for label in labels) else None
    return numeric if numeric is not None and numeric.dtype.kind in "if" else [text(label) for label in labels]
