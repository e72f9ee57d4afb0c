"""Closed forms of the Dirichlet: its KL, and its marginal likelihood from the outcomes that were seen and no others."""

import numpy as np
from scipy.special import betaln, digamma, gammaln

from pbppl.core.arrays import Floats, sum_by
from pbppl.tabular.posterior import Cells

#: Counts up to this are multiplied out, which is far cheaper than ln Γ.
_FACTORS = 8


def log_rising(a: Floats, n: Floats) -> Floats:
    """ln Γ(a + n) − ln Γ(a) for n > 0; −∞ at a = 0."""
    result = gammaln(a + n) - gammaln(a)
    large = a > 1e4
    if large.any():  # The difference cancels.
        n = np.broadcast_to(n, a.shape)[large]
        result[large] = gammaln(n) - betaln(a[large], n)
    return result


class DirichletMultinomial:
    """The N cells that have a count c, out of their group's n. For concentrations a that sum to A in a group,

        ln m = Σ [ln Γ(a + c) − ln Γ(a)] − [ln Γ(A + n) − ln Γ(A)]
        E ln L = Σ c ψ(a + c) − n ψ(A + n)

    Attributes:
        cell, group: (N,) their places among the cells, and their groups. The smallest counts come first.
    """

    def __init__(self, cells: Cells) -> None:
        cell = np.flatnonzero(cells.counts)
        capped = np.minimum(cells.counts[cell], _FACTORS + 1).astype(np.int8)
        self.cell = cell[np.argsort(capped, kind="stable")]
        self.group = cells.group[self.cell]
        self._c = cells.counts[self.cell]
        self._cells = cells
        self._visited = np.flatnonzero(cells.n)
        self._at_most = np.cumsum(np.bincount(capped, minlength=_FACTORS + 1))

    def concentration(self, alpha: Floats, strength: Floats, even: Floats) -> tuple[Floats, Floats]:
        """The concentrations a and A, from the N cells' pseudo-counts, and each group's named and even totals."""
        a = (even / self._cells.n_outcomes).take(self.group)
        a += alpha
        return a, (strength + even)[self._visited]

    def _by_group(self, terms: Floats, less: Floats) -> Floats:
        total = sum_by(self.group, terms, self._cells.n_groups)
        total[self._visited] -= less
        return total

    def evidence(self, a: Floats, A: Floats) -> Floats:
        """Each group's log marginal likelihood, ln m."""
        terms = a.copy()
        long = self._at_most[_FACTORS]
        for i in range(1, _FACTORS):
            terms[self._at_most[i] : long] *= a[self._at_most[i] : long] + i
        with np.errstate(divide="ignore"):
            np.log(terms, out=terms)
        terms[long:] = log_rising(a[long:], self._c[long:])
        return self._by_group(terms, log_rising(np.where(A > 0, A, 1), self._cells.n[self._visited]))

    def expected(self, a: Floats, A: Floats) -> Floats:
        """Each group's posterior mean log likelihood, E ln L."""
        terms = a + self._c
        n = self._cells.n[self._visited]
        digamma(terms, out=terms)
        terms *= self._c
        return self._by_group(terms, n * digamma(A + n))
