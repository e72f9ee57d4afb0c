"""Checks on the numbers and arrays that users pass in."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbppl.core import limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import InputError, OptionError

#: How far from 1 a distribution's sum may be. Float32 rounding stays well inside it.
SUM_TOLERANCE = 1e-5

#: Says in words where an index into an array points.
Place = Callable[[tuple[int, ...]], str]


def position(index: tuple[int, ...]) -> str:
    """The place of an entry whose axes have no labels."""
    return f"index {list(index)}" if index else "the top level"


def first(mask: Bools) -> tuple[int, ...]:
    """The index of the first true entry."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), mask.shape))


def floats(value: Any, name: str, error: type[InputError], *, spread: bool = True) -> Floats:
    """`value` as a float64 array. It may share memory with `value`, and a broadcast axis stays broadcast.

    Such an axis counts towards the limit on entries, unless the caller will never `spread` it out.
    """
    try:
        array = np.asarray(value)
        if array.dtype.kind in "USc" or np.ma.is_masked(value):
            raise TypeError("it holds text, complex numbers or masked entries")
        core = unbroadcast(array)
        limits.DENSE_ENTRIES.check(
            (array if spread else core).size, f"{name} has shape {array.shape}, which is", limits.SPARSER
        )
        return (
            array.astype(float, copy=False)
            if core.size == array.size
            else np.broadcast_to(core.astype(float, copy=False), array.shape)
        )
    except InputError:
        raise
    except (OverflowError, TypeError, ValueError) as cause:
        raise error(f"{name} must be a dense, rectangular array of real numbers ({cause}).") from cause


def integers(value: Any, name: str, error: type[InputError]) -> Ints:
    """`value` as an int64 array, refusing anything that rounding would change."""
    array = floats(value, name, error)
    bad = ~(np.abs(array) < 2.0**63) | (array != np.round(array))
    if bad.any():
        raise error(f"{name} must hold 64-bit whole numbers, but has {array[first(bad)]} at {position(first(bad))}.")
    return array.astype(np.int64)


def non_negative(array: Floats, name: str, error: type[InputError], place: Place = position) -> None:
    """Refuse NaN, infinite and negative entries."""
    if array.size and not 0 <= array.min() <= array.max() < np.inf:
        bad = ~(np.isfinite(array) & (array >= 0))
        value = array[first(bad)]
        found = "NaN" if np.isnan(value) else "an infinite value" if value > 0 else f"a negative value, {value:g},"
        raise error(f"{name} has {found} at {place(first(bad))}. Every entry must be finite and at least 0.")


def distributions(array: Floats, name: str, error: type[InputError], place: Place = position) -> Floats:
    """Check that the last axis holds probabilities, and return them with rounding error divided out."""
    non_negative(array, name, error, place)
    total = np.einsum("...k->...", array)[..., None]
    bad = np.abs(total[..., 0] - 1) > SUM_TOLERANCE
    if bad.any():
        where = f" at {place(first(bad))}" if bad.ndim else ""
        raise error(
            f"{name} must sum to 1, but sums to {total[..., 0][first(bad)]:.7g}{where}. "
            "Correct the probabilities, or divide them by their sum."
        )
    return array / total


def number(
    value: Any, name: str, rule: str, holds: Callable[[float], bool], error: type[InputError] = OptionError
) -> float:
    """`value` as a finite float that satisfies `holds`, which `rule` puts in words."""
    scalar = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(scalar, bool) or not isinstance(scalar, numbers.Real):
        raise error(f"{name} must be {rule}, but is {value!r}.")
    if isinstance(scalar, int) and scalar.bit_length() > 1000:
        raise error(f"{name} must be {rule}, but is too large for a float.")
    if not (np.isfinite(float(scalar)) and holds(float(scalar))):
        raise error(f"{name} must be {rule}, but is {scalar}.")
    return float(scalar)


def count(value: Any, name: str, least: int = 1) -> int:
    """`value` as an int of at least `least`."""
    number(value, name, f"a whole number of at least {least}", lambda x: x >= least and x.is_integer())
    return int(value)


def draws(value: Any, name: str) -> int:
    """`value` as a number of draws that is within the limit."""
    limits.DRAWS.check(count(value, name), f"`{name}` asks for", "A few thousand are enough for most purposes.")
    return int(value)


def choice(value: Any, name: str, options: Sequence[str]) -> str:
    """`value`, which must be one of `options`."""
    if not (isinstance(value, str) and value in options):
        raise OptionError(f"{name} must be {' or '.join(map(repr, options))}, but is {value!r}.")
    return value


def unbroadcast(array: NDArray[Any]) -> NDArray[Any]:
    """A view in which each axis that only repeats one value has length 1."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only array that later changes to `array` can't reach. A broadcast axis stays broadcast."""
    core = unbroadcast(array)
    owner = array if array.base is None else array.base
    if not isinstance(owner, np.ndarray) or owner.flags.writeable:
        core = core.copy()
        core.flags.writeable = False
    return np.broadcast_to(core, array.shape)
