"""Working in double precision without disturbing a user who works in single, and sharing work within a job."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

#: NumPyro has one stack of handlers for all threads, so only one thread at a time may run a model.
_RUNNING = threading.RLock()
_COUNTING = threading.Lock()


@contextmanager
def own_settings() -> Iterator[None]:
    """Double precision, and no NumPyro validation, which would reject a zero concentration."""
    import jax
    import numpyro

    with _RUNNING, jax.enable_x64(True), numpyro.validation_enabled(False), _separate_conversions():
        yield


@contextmanager
def _separate_conversions() -> Iterator[None]:
    """JAX remembers its conversion of each NumPy array by the array's identity, and forgets the precision.

    A model's constants would then fail in the user's compiled code or in ours, whichever came second. A fresh view
    has an identity of its own. JAX has no public way to this, short of emptying all of the user's caches.
    """
    from jax._src import dtypes

    convert = dtypes.canonicalize_value
    dtypes.canonicalize_value = lambda value: convert(value.view() if type(value) is np.ndarray else value)
    try:
        yield
    finally:
        dtypes.canonicalize_value = convert


@dataclass
class _Scope:
    depth: int = 0
    shared: dict[Any, Any] = field(default_factory=dict)


_SCOPE = _Scope()


@contextmanager
def one_job() -> Iterator[None]:
    """Keep what `for_job` makes until the outermost job ends."""
    with _COUNTING:
        _SCOPE.depth += 1
    try:
        yield
    finally:
        with _COUNTING:
            _SCOPE.depth -= 1
            if not _SCOPE.depth:
                _SCOPE.shared.clear()


def for_job(key: Any, make: Callable[[], T]) -> T:
    """What `make` gave when this key was first asked for in the outermost job."""
    with _COUNTING:
        if key not in _SCOPE.shared:
            _SCOPE.shared[key] = make()
        return _SCOPE.shared[key]
