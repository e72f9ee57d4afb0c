"""The outcomes that are stored one by one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Floats, Ints, run_bounds, sum_by
from pbppl.tabular.planning import Outcomes
from pbppl.tabular.problem import Problem

#: With more states than this and no successors, only outcomes with a count or prior weight are stored.
LISTED = 48


@dataclass(frozen=True, eq=False)
class Cells:
    """E stored (group, slot) pairs, sorted. Counts and pseudo-counts are (E,) arrays over them."""

    problem: Problem
    group: Ints
    slot: Ints

    @classmethod
    def covering(cls, problem: Problem, alpha: csr_array) -> "Cells":
        """The cells that hold every count, and every pseudo-count of a (G, K + 1) prior."""
        stored = problem.counts + alpha
        if not _is_sparse(problem):
            group, slot = problem.layout.outcomes()
            stored += csr_array((np.ones(len(group)), (group, slot)), shape=stored.shape)
        stored.sum_duplicates()
        group, slot = stored.nonzero()
        return cls(problem, group.astype(np.int64), slot.astype(np.int64))

    def take(self, which: Ints) -> "Cells":
        """Keep only these cells, with their counts."""
        taken = Cells(self.problem, self.group[which], self.slot[which])
        vars(taken).update(counts=self.counts[which])
        return taken

    @property
    def n_groups(self) -> int:
        return self.problem.layout.n_groups

    @cached_property
    def bounds(self) -> Ints:
        return run_bounds(self.group, self.n_groups)

    @cached_property
    def counts(self) -> Floats:
        return self.gather(self.problem.counts)

    @cached_property
    def n(self) -> Floats:
        """The total count of each group."""
        return self.total(self.counts)

    @cached_property
    def n_outcomes(self) -> Ints:
        """How many outcomes each group can have, stored or not."""
        return self.problem.layout.n_outcomes + self.problem.can_end

    @cached_property
    def even(self) -> Floats:
        """The share of one evenly spread pseudo-count that each cell holds itself. The rest is `spread`."""
        share = 1 / self.n_outcomes[self.group]
        return np.where(self.slot == self.problem.layout.width, share, 0) if _is_sparse(self.problem) else share

    @cached_property
    def spread(self) -> Floats:
        """The share of each group's even pseudo-count that goes to all states alike, without being stored."""
        return self.problem.layout.width / self.n_outcomes if _is_sparse(self.problem) else np.zeros(self.n_groups)

    def gather(self, matrix: csr_array) -> Floats:
        """The entry of a (G, K + 1) matrix at each cell. The cells must cover all its entries."""
        if not _is_sparse(self.problem):
            return matrix.toarray()[self.group, self.slot].astype(float, copy=False)
        entries = matrix.tocoo()
        values = np.zeros(len(self.group))
        width = matrix.shape[1]
        wanted = entries.row.astype(np.int64) * width + entries.col
        values[np.searchsorted(self.group * width + self.slot, wanted)] = entries.data
        return values

    def outcomes(self, named: Floats, evenly: Floats) -> Outcomes:
        """The model with these (E,) probabilities, and (G,) more that are spread over all outcomes alike."""
        probability = named + evenly[self.group] * self.even
        return Outcomes(self.bounds, self.slot[None], probability[None], evenly * self.spread)

    def total(self, values: Floats) -> Floats:
        """Sum the cells' values within each group."""
        return sum_by(self.group, values, self.n_groups)


def _is_sparse(problem: Problem) -> bool:
    return problem.layout.successors is None and problem.layout.width > LISTED
