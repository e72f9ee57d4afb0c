"""Posteriors over transitions: mixtures of Dirichlets, over λ and over the draws of any latent sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Bools, Floats, run_bounds
from pbppl.modelling.divergence import log_gamma_variates
from pbppl.tabular.planning import Outcomes
from pbppl.tabular.posterior.base import Tempering
from pbppl.tabular.posterior.cautious import imaginary_visits
from pbppl.tabular.posterior.cells import Cells
from pbppl.tabular.posterior.transitions import Transitions
from pbppl.tabular.problem import Problem

#: Sticks broken off the evenly spread mass. With one pseudo-count, the last holds about 1e-7 of it.
ATOMS = 24


@dataclass(frozen=True, eq=False)
class DirichletMixture(Transitions):
    """In each group, a mixture of Dirichlet(counts + tempered prior) over the tempering's grid.

    Attributes:
        alpha, flat: The untempered prior's (E,) stored and (G,) evenly spread pseudo-counts.
        weights: (G, J) the probability of each λ in each group.
        declared: `alpha` as the user gave it, if it has been repaired since.
    """

    cells: Cells
    alpha: Floats
    flat: Floats
    tempering: Tempering
    weights: Floats
    declared: Floats | None = None

    @property
    def problem(self) -> Problem:
        return self.cells.problem

    @property
    def trust(self) -> Floats:
        return np.clip(self.weights @ self.tempering.lam, 0, 1)[self.problem.layout.group]

    @cached_property
    def strength(self) -> Floats:
        """The total of the prior's stored pseudo-counts in each group."""
        return self.cells.total(self.alpha)

    @property
    def informed(self) -> Bools:
        return (self.strength > 0)[self.problem.layout.group] & (self.trust > 0)

    @property
    def prior_share(self) -> Floats:
        prior = self.strength[:, None] * self.tempering.prior_weight
        share = prior / np.maximum(prior + self.cells.n[:, None] + self.even, 1e-300)
        return (self.weights * share).sum(axis=1)[self.problem.layout.group]

    @property
    def size(self) -> int:
        sizes = np.diff(self.cells.bounds) + np.where(self.cells.spread > 0, ATOMS, 0)
        return int(sizes[self.problem.layout.group].sum())

    @classmethod
    def of_log(cls, problem: Problem) -> "DirichletMixture":
        """The posterior with no prior: the counts and the uniform reference."""
        cells = Cells.covering(problem, problem.counts)
        ones = np.ones(problem.layout.n_groups)
        return cls(cells, np.zeros(len(cells.slot)), ones, Tempering.tempered([0], 1), ones[:, None])

    @property
    def even(self) -> Floats:
        """The evenly spread pseudo-counts of each group at each λ, with shape (G, J)."""
        return self.flat[:, None] * self.tempering.prior_weight + self.tempering.reference_weight

    def parts(self, caution: float, *, with_reference: bool = True) -> tuple[Floats, Floats, Floats]:
        cells = self.cells
        named = cells.n[:, None] + self.strength[:, None] * self.tempering.prior_weight
        even = self.even
        imaginary = imaginary_visits(cells.n, even, caution)
        if not with_reference:
            even = (named == 0).astype(float)
        each = self.weights / (named + even + imaginary)
        per_count = each.sum(axis=1)
        per_alpha = each @ self.tempering.prior_weight
        probability = per_count[cells.group] * cells.counts + per_alpha[cells.group] * self.alpha
        return probability, (each * even).sum(axis=1), (each * imaginary).sum(axis=1)

    def prior_mean(self) -> Outcomes:
        cells = self.cells
        alpha = self.alpha if self.declared is None else self.declared
        return Outcomes(cells.bounds, cells.slot[None], (alpha / np.maximum(self.strength, 1e-300)[cells.group])[None])

    def pseudo_counts(self) -> Floats:
        # The weights are averaged as shares of the posterior, or a small chance of a certain prior would rule it.
        share = self.prior_share[self.problem.layout.leader]
        total = (self.cells.n + 1) * share / np.maximum(1 - share, 1e-12)
        return self.alpha * (total / np.maximum(self.strength, 1e-300))[self.cells.group]

    def left_out(self) -> tuple[Floats, Floats]:
        cells = self.cells
        seen = self.cells.counts > 0
        group = cells.group[seen]
        trusted = self.tempering.prior_weight
        own = (
            (cells.counts[seen] - 1)[:, None]
            + self.alpha[seen, None] * trusted
            + (self.even / cells.n_outcomes[:, None])[group]
        )
        total = (cells.n[:, None] - 1 + self.strength[:, None] * trusted + self.even)[group]
        inverse = self.weights[group] * np.maximum(total, 1e-100) / np.maximum(own, 1e-200)
        return cells.counts[seen], 1 / inverse.sum(axis=1)

    def sample(self, draws: Sequence[int], total: int, rng: np.random.Generator) -> Outcomes:
        cells = self.cells
        chance = rng.random((len(draws), cells.n_groups, 1))
        j = (chance > np.cumsum(self.weights, axis=1)[:, :-1]).sum(axis=2)
        trusted = self.tempering.prior_weight[j]
        stored = cells.counts + trusted[:, cells.group] * self.alpha
        return _normalised(_log_weights(cells, stored, trusted * self.flat + self.tempering.reference_weight[j], rng))


def members_drawn(draws: Sequence[int], total: int, members: int, rng: np.random.Generator) -> Sequence[int]:
    """Which draws of the latent sites to use. If all are asked for they come in order, and line up with those sites."""
    return draws if total == members else rng.integers(members, size=len(draws)).tolist()


@dataclass(frozen=True, eq=False)
class Ensemble(Transitions):
    """An even mixture of conjugate posteriors on the same cells, one for each draw of the latent sites."""

    members: Sequence[DirichletMixture]
    pair_trust: Floats

    def __post_init__(self) -> None:
        vars(self).update(cells=self.members[0].cells)

    @property
    def problem(self) -> Problem:
        return self.members[0].problem

    @property
    def trust(self) -> Floats:
        return self.pair_trust

    @property
    def informed(self) -> Bools:
        weighted = np.any([member.strength > 0 for member in self.members], axis=0)
        return weighted[self.problem.layout.group] & (self.trust > 0)

    @cached_property
    def prior_share(self) -> Floats:
        return np.asarray(sum(member.prior_share for member in self.members)) / len(self.members)

    @property
    def size(self) -> int:
        return self.members[0].size

    def parts(self, caution: float, *, with_reference: bool = True) -> tuple[Floats, Floats, Floats]:
        totals = [np.zeros(1)] * 3
        for member in self.members:
            totals = [a + b for a, b in zip(totals, member.parts(caution, with_reference=with_reference), strict=True)]
        named, evenly, placed = (total / len(self.members) for total in totals)
        return named, evenly, placed

    def prior_mean(self) -> Outcomes:
        total = sum(member.prior_mean().probability for member in self.members)
        return replace(self.members[0].prior_mean(), probability=np.divide(total, len(self.members)))

    def pseudo_counts(self) -> Floats:
        return np.asarray(sum(member.pseudo_counts() for member in self.members)) / len(self.members)

    def left_out(self) -> tuple[Floats, Floats]:
        inverse = sum(1 / member.left_out()[1] for member in self.members)
        return self.members[0].left_out()[0], np.divide(len(self.members), inverse)

    def sample(self, draws: Sequence[int], total: int, rng: np.random.Generator) -> Outcomes:
        each = [self.members[i].sample(range(1), 1, rng) for i in members_drawn(draws, total, len(self.members), rng)]
        slot = np.concatenate([o.slot for o in each])
        probability = np.concatenate([o.probability for o in each])
        return Outcomes(each[0].bounds, slot, probability)


def _log_weights(cells: Cells, stored: Floats, even: Floats, rng: np.random.Generator) -> Outcomes:
    """Logs of gamma variates for (n, E) `stored` pseudo-counts and (n, G) `even` ones, at most 1 a group.

    A Dirichlet spread evenly over many states is a Dirichlet process with a uniform base, so that
    part is drawn by stick-breaking, without touching every state.
    """
    logs = log_gamma_variates(stored + even[:, cells.group] * cells.even, rng)
    slots = np.broadcast_to(cells.slot, logs.shape)
    mass = even * cells.spread
    if not cells.spread.any():
        return Outcomes(cells.bounds, slots, logs)
    n, G = mass.shape
    with np.errstate(divide="ignore", over="ignore"):
        kept = -rng.standard_exponential((n, G, ATOMS)) / mass[..., None]  # ln(1 − Beta(1, mass))
    kept[..., -1] = -np.inf
    sticks = np.log(-np.expm1(kept)) + log_gamma_variates(mass, rng)[..., None]
    sticks[..., 1:] += np.cumsum(kept[..., :-1], axis=-1)
    atoms = rng.integers(cells.problem.layout.width, size=(n, G * ATOMS))
    group = np.concatenate([cells.group, np.repeat(np.arange(G), ATOMS)])
    order = np.argsort(group, kind="stable")
    return Outcomes(
        run_bounds(group, G),
        np.concatenate([slots, atoms], axis=1)[:, order],
        np.concatenate([logs, sticks.reshape(n, -1)], axis=1)[:, order],
    )


def _normalised(logs: Outcomes) -> Outcomes:
    """Probabilities, from the logs of gamma variates."""
    starts = logs.bounds[:-1]
    lengths = np.diff(logs.bounds)
    largest = np.maximum.reduceat(logs.probability, starts, axis=1)
    weights = np.exp(logs.probability - np.repeat(largest, lengths, axis=1))
    weights /= np.repeat(np.add.reduceat(weights, starts, axis=1), lengths, axis=1)
    return Outcomes(logs.bounds, logs.slot, weights)
