"""Working in double precision without disturbing a user who works in single.

While any compiled function holds a NumPy array, JAX reuses that array at the precision it was first
given, and code at the other precision fails. A model's constants are such arrays, and both the user
and pbppl compile the model. So JAX's caches are emptied before and after pbppl does.
"""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

#: NumPyro has one stack of handlers for all threads, so only one thread at a time may run a model.
_RUNNING = threading.RLock()
_COUNTING = threading.Lock()


@contextmanager
def own_settings() -> Iterator[None]:
    """Double precision, and no NumPyro validation, which would reject a zero concentration."""
    import jax
    import numpyro

    with _RUNNING, jax.enable_x64(True), numpyro.validation_enabled(False):
        yield


def release_arrays() -> None:
    """Drop every compiled function, and with them the arrays that they hold."""
    import jax

    jax.clear_caches()
    gc.collect()


@dataclass
class _Scope:
    depth: int = 0
    compiled: bool = False
    shared: dict[Any, Any] = field(default_factory=dict)


_SCOPE = _Scope()


@contextmanager
def one_job() -> Iterator[None]:
    """Keep what is compiled inside until the outermost job ends. A job that compiles nothing never imports JAX."""
    with _COUNTING:
        _SCOPE.depth += 1
    try:
        yield
    finally:
        with _COUNTING:
            _SCOPE.depth -= 1
            if not _SCOPE.depth:
                _SCOPE.shared.clear()
            if _SCOPE.compiled and not _SCOPE.depth:
                _SCOPE.compiled = False
                release_arrays()


def for_job(key: Any, make: Callable[[], T]) -> T:
    """What `make` gave when this key was first asked for in the outermost job."""
    with _COUNTING:
        if key not in _SCOPE.shared:
            _SCOPE.shared[key] = make()
        return _SCOPE.shared[key]


@contextmanager
def compiling() -> Iterator[None]:
    """`own_settings`, for work that traces or compiles a user's model."""
    with one_job(), own_settings():
        if not _SCOPE.compiled:
            _SCOPE.compiled = True
            release_arrays()
        yield
