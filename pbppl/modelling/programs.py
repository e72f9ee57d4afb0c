"""Compiling a function of a user's model once, however many fits use it.

The function is traced afresh for each fit, since a model may read variables that have changed. What it computes is
then looked up among recent programs. The arrays that it closes over are arguments, so they may differ.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

#: How many programs are kept. A fit uses three to five.
_KEPT = 32
_RECENT: OrderedDict[Any, "Program"] = OrderedDict()


class Program:
    """A traced function of its constants, and then of its own arguments.

    Attributes:
        compiled: The program by itself. If it is `small`, compiling takes longer than all its runs, and is hurried.
        users: Compiled functions that call it, by their settings. They live as long as it does.
    """

    def __init__(self, jaxpr: Any, results: Any, small: bool) -> None:
        self._jaxpr = jaxpr
        self._results = results
        options = {"xla_backend_optimization_level": 0} if small else None
        self.compiled = jax.jit(self.__call__, compiler_options=options)
        self.users: dict[Any, Any] = {}

    def __call__(self, constants: Any, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(self._jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self._results, results)


class Traced:
    """Like `jax.jit`, but it shares its compilation with any earlier function that computed the same."""

    def __init__(self, function: Callable[..., Any], small: bool) -> None:
        self._function = function
        self._small = small
        self._by_shapes: dict[Any, tuple[Program, Any]] = {}

    def program(self, *arguments: Any) -> tuple[Program, Any]:
        """The program for arguments of these shapes, and its constants."""
        shapes = tuple(map(np.shape, jax.tree.leaves(arguments)))
        if shapes not in self._by_shapes:
            # JAX would reuse its trace of a function that it has seen.
            closed, results = jax.make_jaxpr(lambda *given: self._function(*given), return_shape=True)(*arguments)
            structure = jax.tree.structure(results)
            key = _digest(closed.jaxpr), structure, self._small
            _RECENT.setdefault(key, Program(closed.jaxpr, structure, self._small))
            _RECENT.move_to_end(key)
            self._by_shapes[shapes] = _RECENT[key], jax.device_put(list(closed.consts))
            if len(_RECENT) > _KEPT:
                _RECENT.popitem(last=False)
        return self._by_shapes[shapes]

    def __call__(self, *arguments: Any) -> Any:
        """The results as NumPy arrays."""
        program, constants = self.program(*arguments)
        return jax.tree.map(np.asarray, program.compiled(constants, *arguments))


def _digest(jaxpr: Any) -> bytes:
    digest = hashlib.sha256(str(jaxpr).encode())
    for value in _embedded(jaxpr):
        is_key = hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return digest.digest()


def _embedded(jaxpr: Any) -> Iterator[Any]:
    """The numbers that a jaxpr's text leaves out, such as the constants of a jitted function that it calls."""
    for atom in (*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)):
        if hasattr(atom, "val"):
            yield atom.val
    for equation in jaxpr.eqns:
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else [parameter]:
                if hasattr(inner, "eqns"):
                    yield from getattr(inner, "consts", ())
                    yield from _embedded(getattr(inner, "jaxpr", inner))
