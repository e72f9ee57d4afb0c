"""Checks on the arguments of the paper's formulas, kept apart so that each formula reads as it is printed."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from pbppl import checks

P = ParamSpec("P")
R = TypeVar("R")

_COUNT = "a whole number of at least 1", lambda x: x >= 1 and x.is_integer()
_RULES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "value": ("a finite number", lambda x: True),
    "td_error": ("a number of at least 0", lambda x: x >= 0),
    "kl": ("a number of at least 0, or inf", lambda x: x >= 0),
    "radius": ("a number of at least 0, or inf", lambda x: x >= 0),
    "n_states": _COUNT,
    "n_actions": _COUNT,
    "n_min": ("at least 2", lambda x: x >= 2),
    "gamma": ("a number from 0 to below 1", lambda x: 0 <= x < 1),
    "k": ("a positive number", lambda x: x > 0),
    "c": ("a number of at least 0", lambda x: x >= 0),
    "delta": ("a number strictly between 0 and 1", lambda x: 0 < x < 1),
}
_MAY_BE_INFINITE = ("kl", "radius", "k")


def checked(formula: Callable[P, R]) -> Callable[P, R]:
    """Check each argument that has a rule under its name, unless it is left at its default."""
    signature = inspect.signature(formula)

    def exempt(name: str, value: Any) -> bool:
        infinite = name in _MAY_BE_INFINITE and isinstance(value, float) and value == math.inf
        return infinite or name not in _RULES or value is signature.parameters[name].default

    @wraps(formula)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            if not exempt(name, value):
                checks.number(value, name, *_RULES[name])
        return formula(*args, **kwargs)

    return wrapper
