"""Conjugate inference for independent Dirichlets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbppl.arrays import Bools, Floats, Ints, compact
from pbppl.inference import screen
from pbppl.inference.family import Family
from pbppl.inference.kl import dirichlet_kl
from pbppl.inference.marginal import Seen
from pbppl.inference.trust import weighted_sum
from pbppl.posterior import Cells, DirichletMixture, Posterior, Tempering
from pbppl.priors.data import DirichletPrior
from pbppl.problem import Problem


@dataclass(frozen=True, eq=False)
class Conjugate:
    """The posteriors of one Dirichlet prior at every level of a tempering.

    Attributes:
        alpha, flat: The untempered prior's (E,) stored and (G,) evenly spread pseudo-counts.
    """

    cells: Cells
    alpha: Floats
    flat: Floats
    tempering: Tempering

    @cached_property
    def _seen(self) -> Seen:
        return Seen(self.cells)

    @cached_property
    def tables(self) -> tuple[Floats, Floats]:
        """(G, J) each group's log marginal likelihood, and its posterior mean log likelihood."""
        seen = self._seen
        alpha, strength = self.alpha[seen.cell], self.cells.total(self.alpha)
        evidence, expected = np.zeros((2, len(self.tempering.lam), self.cells.n_groups))
        for j, (trusted, reference) in enumerate(zip(self.tempering.prior, self.tempering.reference, strict=True)):
            a, A = seen.concentration(trusted * alpha, trusted * strength, trusted * self.flat + reference)
            evidence[j], expected[j] = seen.evidence(a, A), seen.expected(a, A)
        return evidence.T, expected.T

    def passing(self) -> Floats:
        """(G,) how far each pair passes the screen, under the uniform reference. The first level must be λ = 0."""
        cells, layout, seen, tempering = self.cells, self.cells.problem.layout, self._seen, self.tempering
        if not (rounds := screen.rivals(layout, len(seen.cell))) or not self.tested.any():
            return np.ones(cells.n_groups)
        j = np.abs(tempering.lam - screen.RACE).argmin()
        stored = compact(tempering.prior[j] * self.alpha, cells.slot, cells.bounds, layout.width + 1)
        strength, even = (
            tempering.prior[j] * cells.total(self.alpha),
            tempering.prior[j] * self.flat + tempering.reference[j],
        )

        def evidence(whose: Ints) -> Floats:
            """Of each pair, under an even mixture of the reference and the prior of another. NaN where that is −1."""
            alpha = stored[whose[seen.group], cells.slot[seen.cell]]
            raced = seen.evidence(*seen.concentration(alpha, strength[whose], even[whose]))
            return np.where(whose < 0, np.nan, np.logaddexp(raced, self.tables[0][:, 0]))

        own = np.logaddexp(self.tables[0][:, j], self.tables[0][:, 0])
        return screen.passing(own, np.stack([evidence(whose) for whose in rounds]), layout.state, self.tested)

    @property
    def tested(self) -> Bools:
        """(G,) the groups that have both data and prior weight."""
        return (self.cells.n > 0) & (self.cells.total(self.alpha) > 0)

    def mixture(self, weights: Floats) -> DirichletMixture:
        return DirichletMixture(self.cells, self.alpha, self.flat, self.tempering, weights)

    def kl_from_declared(self) -> float:
        """KL(posterior at the only level ‖ untempered prior). A group's unstored outcomes are all alike."""
        cells, trusted = self.cells, self.tempering.prior[0]
        group = np.concatenate([cells.group, np.arange(cells.n_groups)])
        repeats = np.concatenate([np.ones(len(cells.group)), cells.n_outcomes - np.diff(cells.bounds)])
        p = np.pad(self.alpha, (0, cells.n_groups)) + (self.flat / cells.n_outcomes)[group]
        q = (
            np.pad(cells.counts, (0, cells.n_groups))
            + trusted * p
            + self.tempering.reference[0] / cells.n_outcomes[group]
        )
        return dirichlet_kl(q, p, group, repeats.astype(float))


class DirichletFamily(Family):
    """The exact posteriors of a Dirichlet prior."""

    def __init__(self, problem: Problem, prior: DirichletPrior, reference: float) -> None:
        self.cells = Cells.covering(problem, prior.alpha)
        self.alpha, self.flat, self.reference = self.cells.gather(prior.alpha), prior.flat, reference

    def conjugate(self, grid: Sequence[float]) -> Conjugate:
        return Conjugate(self.cells, self.alpha, self.flat, Tempering.tempered(grid, self.reference))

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
        levels, trust = screen.screened(evidence, conjugate.tested, conjugate.passing())
        kl = weighted_sum(levels, expected - evidence) + trust.choice_kl(levels, conjugate.tested)
        return Posterior(conjugate.mixture(levels), float(weighted_sum(levels, expected)), float(kl))


def contradiction(cells: Cells, alpha: Floats, flat: Floats) -> tuple[str, ...]:
    """A warning, if the log has an outcome to which the prior gives no weight."""
    contradicted = (cells.counts > 0) & (alpha == 0) & (flat[cells.group] == 0)
    if not contradicted.any():
        return ()
    layout = cells.problem.layout
    pair = layout.leader[cells.group[contradicted.argmax()]]
    return (
        f"The log has an outcome that the prior gives zero weight, first at {layout.name(pair)}, so the KL is "
        "infinite and the bound says nothing; a chosen λ falls back to 0. Give that outcome some weight, or "
        "use the default bound and lam, under which data can overrule a zero.",
    )
