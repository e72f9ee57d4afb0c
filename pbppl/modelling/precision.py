"""Running JAX and NumPyro under our own settings, which reach no other thread."""

import inspect
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

#: NumPyro has one stack of handlers for all threads, so only one thread at a time may run a model.
_RUNNING = threading.RLock()
_VALIDATING = ContextVar("validating", default=True)


@contextmanager
def own_settings() -> Iterator[None]:
    """Work in double precision, on JAX's default random stream and rules, whatever the user has set."""
    import jax

    with (
        _RUNNING,
        jax.enable_x64(True),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        without_validation(),
    ):
        _convert_by_precision()
        yield


@contextmanager
def without_validation() -> Iterator[None]:
    """Let this thread make distributions that NumPyro would reject, such as a Dirichlet with a zero concentration.

    NumPyro's own switch would turn validation off for every thread.
    """
    from numpyro.distributions.distribution import COERCIONS

    if _unvalidated not in COERCIONS:
        COERCIONS.insert(0, _unvalidated)
    token = _VALIDATING.set(False)
    try:
        yield
    finally:
        _VALIDATING.reset(token)


def _unvalidated(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPyro calls this before it makes any distribution, and goes on as usual if the result is `None`."""
    if _VALIDATING.get() or kwargs.get("validate_args") is not None:
        return None
    if "validate_args" not in list(inspect.signature(kind).parameters)[len(args) :]:
        return None
    return kind(*args, **kwargs | {"validate_args": False})


@cache
def _convert_by_precision() -> None:
    """Have JAX remember its conversion of a NumPy array for each precision apart.

    By itself it keeps only one, so a model's constants fail in the user's code or in ours, whichever comes second.
    """
    import jax
    from jax.interpreters.xla import canonicalize_dtype_handlers as handlers

    typed_array = type(handlers[np.ndarray](np.zeros(1)))
    conversions: dict[Any, Any] = {}

    def convert(array: Any) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        key = id(array), dtype
        reference, _ = conversions.get(key, (None, None))
        converted = reference and reference()
        if converted is None:
            converted = typed_array(np.asarray(array, dtype))
            # The array is kept as long as its conversion lives, so that no other can take its id.
            conversions[key] = weakref.ref(converted, lambda _: conversions.pop(key, None)), array
        return converted

    handlers[np.ndarray] = convert
