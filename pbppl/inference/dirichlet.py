"""Conjugate inference for independent Dirichlets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaln, digamma, gammaln

from pbppl.arrays import Bools, Floats, sum_by
from pbppl.inference.family import Family
from pbppl.inference.kl import dirichlet_kl
from pbppl.inference.trust import local_trust, weighted_sum
from pbppl.posterior import Cells, DirichletMixture, Ladder, Posterior
from pbppl.priors.data import DirichletPrior
from pbppl.problem import Problem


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

    @property
    def tested(self) -> Bools:
        """(G,) the groups that have both data and prior weight."""
        return (self.cells.n > 0) & (self.cells.total(self.alpha) > 0)

    def mixture(self, weights: Floats) -> DirichletMixture:
        return DirichletMixture(self.cells, self.alpha, self.flat, self.ladder, weights)

    def kl_from_declared(self) -> float:
        """KL(posterior at the only level ‖ untempered prior). A group's unstored outcomes are all alike."""
        cells, trusted = self.cells, self.ladder.prior[0]
        group = np.concatenate([cells.group, np.arange(cells.n_groups)])
        repeats = np.concatenate([np.ones(len(cells.group)), cells.n_outcomes - np.diff(cells.bounds)])
        p = np.pad(self.alpha, (0, cells.n_groups)) + (self.flat / cells.n_outcomes)[group]
        q = np.pad(cells.counts, (0, cells.n_groups)) + trusted * p + self.ladder.reference[0] / cells.n_outcomes[group]
        return dirichlet_kl(q, p, group, repeats.astype(float))


class DirichletFamily(Family):
    """The exact posteriors of a Dirichlet prior."""

    def __init__(self, problem: Problem, prior: DirichletPrior, reference: float) -> None:
        self.cells = Cells.covering(problem, prior.alpha)
        self.alpha, self.flat, self.reference = self.cells.gather(prior.alpha), prior.flat, reference

    def conjugate(self, grid: Sequence[float]) -> Conjugate:
        return Conjugate(self.cells, self.alpha, self.flat, Ladder.tempered(grid, self.reference))

    def at(self, lam: float) -> Posterior:
        conjugate, cells = self.conjugate([lam]), self.cells
        evidence, expected = (float(table.sum()) for table in conjugate.tables)
        # Bayes' rule gives KL(posterior ‖ prior) = E ln L − ln m.
        kl = max(expected - evidence, 0.0) if self.reference else conjugate.kl_from_declared()
        notes = contradiction(cells, self.alpha, self.flat) if kl == np.inf else ()
        return Posterior(conjugate.mixture(np.ones((cells.n_groups, 1))), expected, kl, notes=notes)

    def local(self, grid: Sequence[float]) -> Posterior:
        conjugate = self.conjugate(grid)
        evidence, expected = conjugate.tables
        trust = local_trust(evidence, conjugate.tested)
        levels = trust.levels(evidence, conjugate.tested)
        kl = weighted_sum(levels, expected - evidence) + trust.choice_kl(levels, conjugate.tested)
        return Posterior(conjugate.mixture(levels), float(weighted_sum(levels, expected)), float(kl))


def contradiction(cells: Cells, alpha: Floats, flat: Floats) -> tuple[str, ...]:
    """A warning, if the log has an outcome to which the prior gives no weight."""
    contradicted = (cells.counts > 0) & (alpha == 0) & (flat[cells.group] == 0)
    if not contradicted.any():
        return ()
    layout = cells.problem.layout
    row = layout.leader[cells.group[contradicted.argmax()]]
    return (
        f"The log has an outcome that the prior gives zero weight, first at {layout.name(row)}, so the KL is "
        "infinite and the bound says nothing; a chosen λ falls back to 0. Give that outcome some weight, or "
        "use the default bound and lam, under which data can overrule a zero.",
    )
