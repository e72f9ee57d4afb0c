"""Array types, and the few operations on runs of a flat array that NumPy lacks."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]


def run_bounds(sorted_ids: Ints, n: int) -> Ints:
    """(n + 1,) offsets, such that id i fills ``bounds[i]:bounds[i + 1]``."""
    return np.concatenate([[0], np.cumsum(np.bincount(sorted_ids, minlength=n))])


def run_ids(bounds: Ints) -> Ints:
    """The run that each position belongs to: the inverse of `run_bounds`."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def take_runs(bounds: Ints, runs: Ints) -> tuple[Ints, Ints]:
    """The positions of the given runs laid end to end, and their new bounds."""
    lengths = np.diff(bounds)[runs]
    new_bounds = np.concatenate([[0], np.cumsum(lengths)])
    return np.arange(new_bounds[-1]) + np.repeat(bounds[runs] - new_bounds[:-1], lengths), new_bounds


def sum_by(ids: Ints, values: NDArray[Any], n: int) -> Floats:
    """(n,) totals of the values that share an id."""
    return np.bincount(ids, weights=values, minlength=n).astype(float, copy=False)


def compact(data: Floats, columns: Ints, bounds: Ints, width: int) -> csr_array:
    """A CSR matrix with 32-bit indices if they suffice, which makes products with it faster."""
    index = np.int32 if max(len(data), width) < 2**31 else np.int64
    return csr_array((data, columns.astype(index, copy=False), bounds.astype(index)), shape=(len(bounds) - 1, width))


def effective_size(weights: Floats) -> float:
    """(Σw)² / Σw²: about how many independent draws the weighted ones are worth."""
    return float(weights.sum() ** 2 / (weights**2).sum())
