"""A fit's draws as an xarray tree, and as ArviZ's container."""

import math
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np

from pbppl.labels import Labels, text
from pbppl.posterior import QValues
from pbppl.results.analysis import Analysis

Variables: TypeAlias = dict[str, tuple[list[str], Any]]

#: The target site is exported unasked if all its draws together have at most this many entries.
_SMALL = 2_000_000


def to_arviz(analysis: Analysis, include_target: bool | None) -> Any:
    """Exact draws are independent, and are dealt into chains so that R-hat is defined."""
    import arviz
    import xarray

    record, layout, sampling = analysis.record, analysis.problem.layout, analysis.record.posterior.sampling
    chains = sampling.chains if sampling else next(n for n in (4, 2, 1) if record.draws % n == 0)
    labels = {"state": _axis(layout.states), "action": _axis(layout.actions), "next_state": _axis(layout.states)}

    def dataset(variables: Variables) -> Any:
        data = {
            name: (["chain", "draw", *dims], draws.reshape(chains, -1, *draws.shape[1:]).copy())
            for name, (dims, draws) in variables.items()
        }
        attributes = {
            "inference_library": "pbppl",
            "inference_library_version": version("pbppl"),
            "engine": record.engine,
        }
        group = xarray.Dataset(data, attrs=attributes)
        return group.assign_coords({dim: labels.get(str(dim), np.arange(size)) for dim, size in group.sizes.items()})

    variables: Variables = {"V": (["state"], analysis.V), "J": ([], analysis.value.draws)}
    variables |= _target(analysis, include_target)
    taken = {*variables, *labels, "chain", "draw", "slot"}
    for name, draws in (sampling.latents if sampling else {}).items():
        name = f"{name}_site" if name in taken else name
        variables[name] = ([f"{name}_dim_{axis}" for axis in range(draws.ndim - 1)], draws)
    groups = {"posterior": dataset(variables)}
    if sampling and sampling.stats:
        groups["sample_stats"] = dataset({name: ([], draws) for name, draws in sampling.stats.items()})
    tree = xarray.DataTree.from_dict(groups)
    return arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree


def _target(analysis: Analysis, include: bool | None) -> Variables:
    """The draws of `T` or `Q`, with NaN where a pair is no row."""
    record, layout, belief = analysis.record, analysis.problem.layout, analysis.belief
    shape = (record.draws, *layout.row_of.shape, *(() if isinstance(belief, QValues) else (layout.width,)))
    if not (include or (include is None and math.prod(shape) <= _SMALL)):
        return {}
    draws = np.full(shape, np.nan)
    if isinstance(belief, QValues):
        draws[:, layout.state, layout.action] = np.concatenate(list(belief.draws(record.draws, record.seed)))
        return {"Q": (["state", "action"], draws)}
    models = analysis.transitions.models(record.draws, record.seed, "Exporting")
    draws[:, layout.state, layout.action] = np.concatenate([T.dense(layout.width) for T, _ in models])[:, layout.group]
    return {"T": (["state", "action", "next_state" if layout.successors is None else "slot"], draws)}


def _axis(labels: Labels) -> Any:
    """Labels as coordinates: numbers if they all are, and otherwise text."""
    numeric = np.array(labels) if all(type(label) in (int, float) for label in labels) else None
    return numeric if numeric is not None and numeric.dtype.kind in "if" else [text(label) for label in labels]
