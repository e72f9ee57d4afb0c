"""Conjugate inference for independent Dirichlets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaln, digamma, gammaln

from pbppl.arrays import Floats, sum_by
from pbppl.inference.kl import dirichlet_kl
from pbppl.inference.trust import local_trust
from pbppl.posterior import Cells, DirichletMixture, Ladder, Posterior


def log_rising(a: Floats, n: Floats) -> Floats:
    """ln Γ(a + n) − ln Γ(a) for n > 0, without cancellation at large a; −∞ at a = 0."""
    return gammaln(n) - betaln(a, n)


@dataclass(frozen=True, eq=False)
class Conjugate:
    """The posteriors of one Dirichlet prior at every level of a ladder.

    Attributes:
        alpha, flat: The untempered prior's (E,) stored and (G,) evenly spread pseudo-counts.
    """

    cells: Cells
    alpha: Floats
    flat: Floats
    ladder: Ladder

    @cached_property
    def tables(self) -> tuple[Floats, Floats]:
        """(G, J) each group's log marginal likelihood, and its posterior mean log likelihood.

        With concentration a summing to A, both need only the outcomes that were seen:

            ln m = Σ [ln Γ(a + c) − ln Γ(a)] − [ln Γ(A + n) − ln Γ(A)]
            E ln L = Σ c ψ(a + c) − n ψ(A + n)
        """
        cells, G = self.cells, self.cells.n_groups
        seen, visited = cells.counts > 0, cells.n > 0
        group, c, alpha, n = cells.group[seen], cells.counts[seen], self.alpha[seen], cells.n[visited]
        strength = cells.total(self.alpha)
        evidence, expected = np.zeros((2, G, len(self.ladder.lam)))
        for j, (trusted, reference) in enumerate(zip(self.ladder.prior, self.ladder.reference, strict=True)):
            even = trusted * self.flat + reference
            a, A = trusted * alpha + (even / cells.n_outcomes)[group], (trusted * strength + even)[visited]
            evidence[:, j] = sum_by(group, log_rising(a, c), G)
            evidence[visited, j] -= log_rising(np.where(A > 0, A, 1), n)
            expected[:, j] = sum_by(group, c * digamma(a + c), G)
            expected[visited, j] -= n * digamma(A + n)
        return evidence, expected

    def mixture(self, ladder: Ladder, weights: Floats) -> DirichletMixture:
        return DirichletMixture(self.cells, self.alpha, self.flat, ladder, weights)

    def at(self, j: int, *, tempered_kl: bool) -> Posterior:
        """The posterior at level j, with its KL from the prior at that level, or else from the prior as declared."""
        evidence, expected = (table[:, j].sum() for table in self.tables)
        posterior = self.mixture(self.ladder.level(j), np.ones((self.cells.n_groups, 1)))
        # Bayes' rule gives KL(posterior ‖ prior) = E ln L − ln m.
        kl = max(expected - evidence, 0.0) if tempered_kl else self.kl_from_declared(j)
        return Posterior(posterior, float(expected), float(kl))

    def kl_from_declared(self, j: int) -> float:
        """KL(posterior at level j ‖ untempered prior). A group's unstored outcomes are all alike."""
        cells, trusted = self.cells, self.ladder.prior[j]
        group = np.concatenate([cells.group, np.arange(cells.n_groups)])
        repeats = np.concatenate([np.ones(len(cells.group)), cells.n_outcomes - np.diff(cells.bounds)])
        p = np.pad(self.alpha, (0, cells.n_groups)) + (self.flat / cells.n_outcomes)[group]
        q = np.pad(cells.counts, (0, cells.n_groups)) + trusted * p + self.ladder.reference[j] / cells.n_outcomes[group]
        return dirichlet_kl(q, p, group, repeats.astype(float))

    def local(self) -> Posterior:
        """The posterior in which each group has its own λ."""
        evidence, expected = self.tables
        trust = local_trust(evidence, (self.cells.n > 0) & (self.cells.total(self.alpha) > 0))
        kl = (trust.weights * np.where(trust.weights > 0, expected - evidence, 0)).sum() + trust.kl
        return Posterior(self.mixture(self.ladder, trust.weights), float((trust.weights * expected).sum()), float(kl))
