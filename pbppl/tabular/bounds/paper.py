"""What the two theorems of Fard and Pineau (2010) share: their conditions, and the checks of their arguments."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, ParamSpec, TypeVar

import numpy as np

from pbppl.core import checks
from pbppl.core.arrays import Ints
from pbppl.core.errors import OptionError
from pbppl.core.labels import listing, plural
from pbppl.tabular.bounds.criterion import Criterion
from pbppl.tabular.problem import Problem

#: The paper's search: λ from 0 to 1 in tenths.
TENTHS = tuple(j / 10 for j in range(11))


def name_pairs(problem: Problem, pairs: Ints) -> str:
    """For example "2 pairs: (state 0, action 1), (state 3, action 1)"."""
    names = listing((f"({problem.layout.name(pair)})" for pair in pairs), 4)
    return f"{plural(len(pairs), 'pair')}: {names}"


def fewest_samples(problem: Problem) -> float:
    """The theorems' n_min. Only a fold can have a pair with one sample, and its score only chooses λ."""
    return max(float(problem.pooled_visits.min()), 2.0)


class PaperBound(Criterion):
    """A bound that needs γ < 1 and a fixed sample of at least two in every pair, and searches λ in tenths.

    Attributes:
        constant: The name of its one argument, which is also an option of `select`.
    """

    constant: ClassVar[str]
    grid = TENTHS
    reference_weight = 0.0

    def check(self, problem: Problem) -> list[str]:
        if problem.task.horizon:
            raise OptionError(f"{self.name} is for a task with no horizon. Use the default bound='evidence'.")
        if problem.task.gamma == 1:
            raise OptionError(f"{self.name} needs gamma (γ) below 1. Lower it, or use the default bound='evidence'.")
        if (short := np.flatnonzero(problem.pooled_visits < 2)).size:
            raise OptionError(
                f"{self.name} needs at least 2 samples in every pair, and there are fewer in "
                f"{name_pairs(problem, short)}. Use the default bound='evidence', which needs none."
            )
        if problem.fixed_sizes:
            return []
        return [
            f"{self.name} assumes that each pair's sample size was fixed in advance, so on logged episodes "
            "its objective is only a score. The default bound='evidence' needs no such assumption."
        ]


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
