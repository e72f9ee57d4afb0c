"""A user's `Bound`, checked and made into a criterion for the selector."""

import inspect
import math
import numbers
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from pbppl import checks
from pbppl.bounds.base import Bound
from pbppl.bounds.candidate import Candidate
from pbppl.bounds.criterion import Criterion, Score
from pbppl.bounds.empirical import empirical_values
from pbppl.bounds.paper import name_pairs
from pbppl.errors import OptionError
from pbppl.posterior import Posterior
from pbppl.problem import Problem

_METHODS = {"empirical": ("q",), "penalty": ("q", "delta")}


class Custom(Criterion):
    """Making one raises an `OptionError` if the bound is malformed."""

    def __init__(self, bound: Any) -> None:
        if isinstance(bound, type) and issubclass(bound, Bound):
            raise OptionError(f"bound is the class {bound.__name__}. Pass an instance of it: bound={bound.__name__}().")
        if not isinstance(bound, Bound):
            raise OptionError(
                f"bound must be 'evidence', 'paper' or an instance of a subclass of pbppl.Bound, but is {bound!r}."
            )
        self.bound, self.owner = bound, type(bound).__name__
        if not isinstance(bound.name, str):
            raise OptionError(f"{self.owner}.name must be text, but is {bound.name!r}.")
        self.name, self.grid = bound.name or self.owner, self._checked_grid()
        reference = checks.choice(bound.reference, f"{self.owner}.reference", ("paper", "evidence"))
        self.reference = "none" if reference == "paper" else "uniform"
        self.caution = checks.number(bound.caution, f"{self.owner}.caution", "a number of at least 0", lambda x: x >= 0)
        for method, arguments in _METHODS.items():
            self._check_method(method, arguments)

    def _checked_grid(self) -> tuple[float, ...]:
        grid = checks.floats(self.bound.grid, f"{self.owner}.grid", OptionError)
        if not (grid.ndim == 1 and grid.size and grid[0] >= 0 and grid[-1] <= 1 and (np.diff(grid) > 0).all()):
            raise OptionError(
                f"{self.owner}.grid is {self.bound.grid!r}. Give one or more values of λ from 0 to 1, "
                "rising and without repeats."
            )
        return tuple(grid.tolist())

    def _check_method(self, method: str, arguments: tuple[str, ...]) -> None:
        mend = f"Define it as `def {method}(self, {', '.join(arguments)})`, returning a number."
        function = getattr(self.bound, method)
        if getattr(function, "__func__", None) is getattr(Bound, method):
            raise OptionError(f"{self.owner} has no method `{method}`. {mend}")
        try:
            inspect.signature(function).bind(*arguments)
        except TypeError as cause:
            raise OptionError(f"{self.owner}.{method} can't be called ({cause}). {mend}") from None

    def check(self, problem: Problem) -> list[str]:
        if self.reference == "none" and (unvisited := np.flatnonzero(problem.pooled_visits == 0)).size:
            raise OptionError(
                f"{self.name} has the paper's reference, which needs a sample in every pair, and there is none in "
                f'{name_pairs(problem, unvisited)}. Set reference = "evidence" in the class {self.owner}.'
            )
        return []

    def score(self, posteriors: Sequence[Posterior], *, delta: float, draws: int, seed: int) -> list[Score]:
        values = cache(lambda: empirical_values([q.belief for q in posteriors], draws, seed))
        choice = math.log(len(posteriors)) if self.reference == "uniform" else 0.0

        def value(j: int) -> float:
            return float(values()[j])

        scores = []
        for j, posterior in enumerate(posteriors):
            q = Candidate(posterior, posterior.kl + choice, draws, seed, partial(value, j))
            empirical = self._number("empirical", self.bound.empirical(q), q, -math.inf)
            penalty = self._number("penalty", self.bound.penalty(q, delta), q, math.inf)
            scores.append(Score(empirical, q.kl, empirical - penalty))
        return scores

    def _number(self, method: str, result: Any, q: Candidate, worst: float) -> float:
        scalar = result.item() if getattr(result, "shape", None) == () else result
        if isinstance(scalar, bool) or not isinstance(scalar, numbers.Real):
            found = f"an array of shape {result.shape}" if getattr(result, "shape", None) else repr(result)
            raise OptionError(f"{self.owner}.{method} returned {found} at λ = {q.lam:g}. Return one number.")
        if not (math.isfinite(scalar) or scalar == worst):
            hint = ", where q.kl is inf" if q.kl == math.inf else ""
            if math.isnan(scalar) and np.isnan(q.visits).any():
                hint += " (q.visits is NaN in terminal states and for forbidden actions)"
            raise OptionError(
                f"{self.owner}.{method} returned {scalar} at λ = {q.lam:g}{hint}. "
                f"Return a finite number, or {worst} to rule that λ out."
            )
        return float(scalar)
