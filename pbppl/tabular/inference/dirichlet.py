"""Conjugate inference for independent Dirichlets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Bools, Floats, Ints, compact
from pbppl.modelling.divergence import dirichlet_kl
from pbppl.tabular.inference import screen
from pbppl.tabular.inference.data import DirichletPrior
from pbppl.tabular.inference.family import Family
from pbppl.tabular.inference.marginal import DirichletMultinomial
from pbppl.tabular.inference.repair import repair
from pbppl.tabular.inference.trust import weighted_sum
from pbppl.tabular.posterior import Cells, DirichletMixture, Posterior, Tempering
from pbppl.tabular.problem import Problem


@dataclass(frozen=True, eq=False)
class Conjugate:
    """The posteriors of one Dirichlet prior at every λ of a tempering.

    Attributes:
        alpha, flat: The untempered prior's (E,) stored and (G,) evenly spread pseudo-counts.
    """

    cells: Cells
    alpha: Floats
    flat: Floats
    tempering: Tempering

    @cached_property
    def _marginal(self) -> DirichletMultinomial:
        return DirichletMultinomial(self.cells)

    @cached_property
    def tables(self) -> tuple[Floats, Floats]:
        """Each group's log marginal likelihood at each λ, and its posterior mean log likelihood. Both are (G, J)."""
        marginal = self._marginal
        alpha = self.alpha[marginal.cell]
        strength = self.cells.total(self.alpha)
        evidence, expected = np.zeros((2, len(self.tempering.lam), self.cells.n_groups))
        for j, trusted in enumerate(self.tempering.prior_weight):
            even = trusted * self.flat + self.tempering.reference_weight[j]
            a, A = marginal.concentration(trusted * alpha, trusted * strength, even)
            evidence[j] = marginal.evidence(a, A)
            expected[j] = marginal.expected(a, A)
        return evidence.T, expected.T

    def passing(self) -> Floats:
        """How far each group passes the screen, from 0 to 1."""
        cells = self.cells
        layout = self.cells.problem.layout
        marginal = self._marginal
        tempering = self.tempering
        rounds = screen.rivals(layout.state, len(marginal.cell)) if layout.task.tied is None else []
        if not rounds or not self.tested.any():
            return np.ones(cells.n_groups)
        j = np.abs(tempering.lam - screen.RACE).argmin()
        stored = compact(tempering.prior_weight[j] * self.alpha, cells.slot, cells.bounds, layout.width + 1)
        strength = tempering.prior_weight[j] * cells.total(self.alpha)
        even = tempering.prior_weight[j] * self.flat + tempering.reference_weight[j]
        nothing = np.zeros(cells.n_groups)
        reference = marginal.evidence(*marginal.concentration(np.zeros(1), nothing, np.ones(cells.n_groups)))

        def evidence(whose: Ints) -> Floats:
            """Each pair's evidence for an even mixture of the reference and another's prior. NaN where that is −1."""
            alpha = stored[whose[marginal.group], cells.slot[marginal.cell]]
            raced = marginal.evidence(*marginal.concentration(alpha, strength[whose], even[whose]))
            return np.where(whose < 0, np.nan, np.logaddexp(raced, reference))

        own = evidence(np.arange(cells.n_groups))
        return screen.passing(own, np.stack([evidence(whose) for whose in rounds]), layout.state, self.tested)

    @property
    def tested(self) -> Bools:
        """A mask of the groups that can test the prior, as they have both data and prior weight."""
        return (self.cells.n > 0) & (self.cells.total(self.alpha) > 0)

    def mixture(self, weights: Floats) -> DirichletMixture:
        return DirichletMixture(self.cells, self.alpha, self.flat, self.tempering, weights)

    def kl_from_declared(self) -> float:
        """KL(posterior at the only λ ‖ untempered prior). A group's unstored outcomes are all alike."""
        cells = self.cells
        trusted = self.tempering.prior_weight[0]
        group = np.concatenate([cells.group, np.arange(cells.n_groups)])
        repeats = np.concatenate([np.ones(len(cells.group)), cells.n_outcomes - np.diff(cells.bounds)])
        p = np.pad(self.alpha, (0, cells.n_groups)) + (self.flat / cells.n_outcomes)[group]
        q = (
            np.pad(cells.counts, (0, cells.n_groups))
            + trusted * p
            + self.tempering.reference_weight[0] / cells.n_outcomes[group]
        )
        return dirichlet_kl(q, p, group, repeats.astype(float))


class DirichletFamily(Family):
    """The exact posteriors of a Dirichlet prior."""

    def __init__(self, problem: Problem, prior: DirichletPrior, reference_weight: float) -> None:
        self.cells = Cells.covering(problem, prior.alpha)
        self.alpha = self.cells.gather(prior.alpha)
        self.flat = prior.flat
        self.reference_weight = reference_weight

    def conjugate(self, grid: Sequence[float]) -> Conjugate:
        return Conjugate(self.cells, self.alpha, self.flat, Tempering.tempered(grid, self.reference_weight))

    def at(self, lam: float) -> Posterior:
        conjugate = self.conjugate([lam])
        cells = self.cells
        evidence, expected = (float(table.sum()) for table in conjugate.tables)
        # Bayes' rule gives KL(posterior ‖ prior) = E ln L − ln m.
        kl = max(expected - evidence, 0.0) if self.reference_weight else conjugate.kl_from_declared()
        warnings = contradiction(cells, self.alpha, self.flat) if kl == np.inf else ()
        return Posterior(conjugate.mixture(np.ones((cells.n_groups, 1))), expected, kl, warnings=warnings)

    def local(self, grid: Sequence[float]) -> Posterior:
        declared = self.conjugate(grid)
        repaired = repair(self.cells, self.alpha, self.flat)
        conjugate = replace(declared, alpha=repaired.alpha)
        evidence, expected = conjugate.tables
        # A tilt can hide that actions are mixed up without mending it, so the screen sees the prior as declared.
        responsibilities, trust = screen.screened(evidence, conjugate.tested, declared.passing())
        kl = weighted_sum(responsibilities, expected - evidence) + trust.choice_kl(responsibilities, conjugate.tested)
        log_likelihood = float(weighted_sum(responsibilities, expected))
        belief = replace(conjugate.mixture(responsibilities), declared=self.alpha)
        return Posterior(belief, log_likelihood, float(kl) + repaired.kl, warnings=repaired.warnings)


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
