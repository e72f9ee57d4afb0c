"""Draws as the data sets that ArviZ reads."""

from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.core.labels import Labels, text

#: By name, the dimensions of a variable after the first, and its (draws, ...) values.
Variables: TypeAlias = dict[str, tuple[list[str], Any]]


def as_draws(variables: Variables, chains: int) -> dict[str, Any]:
    return {
        name: (["chain", "draw", *dims], draws.reshape(chains, len(draws) // chains, *draws.shape[1:]).copy())
        for name, (dims, draws) in variables.items()
    }


def varying(log_likelihood: Floats, rng: np.random.Generator) -> Floats:
    """With noise in any column that is constant, as a certain outcome's is. Some versions of `loo` fail on those."""
    return log_likelihood - np.where(np.ptp(log_likelihood, axis=0) < 1e-9, 1e-9 * rng.random(log_likelihood.shape), 0)


def as_dataset(data: dict[str, Any], labels: dict[str, Any], engine: str) -> Any:
    import xarray

    attributes = {"inference_library": "pbppl", "inference_library_version": version("pbppl"), "engine": engine}
    group = xarray.Dataset(data, attrs=attributes)
    return group.assign_coords({dim: labels.get(str(dim), np.arange(size)) for dim, size in group.sizes.items()})


def axis_labels(labels: Labels) -> Any:
    """Labels as coordinates: numbers if they all are, and otherwise text."""
    numeric = np.array(labels) if all(type(label) in (int, float) for label in labels) else None
    return numeric if numeric is not None and numeric.dtype.kind in "if" else [text(label) for label in labels]
