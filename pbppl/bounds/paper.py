"""What the two theorems of Fard and Pineau (2010) share."""

import numpy as np

from pbppl.arrays import Ints
from pbppl.bounds.base import TENTHS
from pbppl.bounds.criterion import Criterion
from pbppl.errors import OptionError
from pbppl.labels import listing, plural
from pbppl.problem import Problem


def name_pairs(problem: Problem, pairs: Ints) -> str:
    """For example "2 pairs: (state 0, action 1), (state 3, action 1)"."""
    names = listing((f"({problem.layout.name(pair)})" for pair in pairs), 4)
    return f"{plural(len(pairs), 'pair')}: {names}"


class PaperBound(Criterion):
    """A bound that needs γ < 1 and a fixed sample of at least two in every pair, and searches λ in tenths."""

    grid = TENTHS
    reference = "none"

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
