"""Conjugate inference for independent Normals on Q."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from pbppl.core.arrays import Bools, Floats
from pbppl.tabular.inference.bellman import Bellman
from pbppl.tabular.inference.data import NormalPrior
from pbppl.tabular.inference.family import Family
from pbppl.tabular.inference.trust import LocalTrust, local_trust, weighted_sum
from pbppl.tabular.posterior import Posterior, QValues, Tempering
from pbppl.tabular.posterior.values import Targets, damped_plan

_LOG_2PI = float(np.log(2 * np.pi))


class Update(NamedTuple):
    """Bayes' rule for each pair at each λ, as (..., P, J) arrays.

    Attributes:
        centre, precision: The posterior's.
        evidence, expected: The log marginal likelihood, and the posterior mean log likelihood.
        on_prior, on_data: The shares of `centre` that come from the prior's mean and from the target.
    """

    centre: Any
    precision: Any
    evidence: Any
    expected: Any
    on_prior: Any
    on_data: Any


def update(prior: NormalPrior, reference: NormalPrior, tempering: Tempering, targets: Targets, xp: Any = np) -> Update:
    """Precisions add, and means are weighted by them. `xp` is NumPy or jax.numpy."""
    own = prior.precision[..., None] * tempering.prior_weight
    pull = reference.precision * tempering.reference_weight
    y = targets.value[:, None]
    data = targets.precision[:, None]
    before = xp.maximum(own + pull, 1e-300)
    mean = (own * prior.mean[..., None] + pull * reference.mean) / before
    after = before + data
    centre = mean + data / after * (y - mean)
    seen = xp.where(data > 0, data, 1)
    joint = 1 / (1 / before + 1 / seen)
    evidence = xp.where(data > 0, xp.log(joint) - _LOG_2PI - joint * (y - mean) ** 2, 0) / 2
    expected = xp.where(data > 0, xp.log(seen) - _LOG_2PI - data * ((y - centre) ** 2 + 1 / after), 0) / 2
    return Update(centre, after, evidence, expected, own / after, data / after)


def normal_kl(centre: Floats, precision: Floats, prior: NormalPrior) -> Floats:
    """KL(N(centre, 1/precision) ‖ prior), summed over the last axis."""
    ratio = prior.precision / precision
    return 0.5 * (ratio - 1 - np.log(ratio) + prior.precision * (centre - prior.mean) ** 2).sum(axis=-1)


def pair_responsibilities(trust: LocalTrust | None, evidence: Floats, visited: Bools) -> Floats:
    """The probability of each λ in each pair, with shape (..., P, J).

    An unvisited pair takes the median λ, since the reference is so wide that it would swamp a mean.
    """
    if trust is None:
        return np.ones(evidence.shape)
    median = np.searchsorted(np.cumsum(trust.a), trust.a.sum() / 2)
    return np.where(visited[:, None], trust.responsibilities(evidence, visited), np.arange(len(trust.a)) == median)


def bootstrapped(
    bellman: Bellman, result: Update, tempering: Tempering, responsibilities: Floats, targets: Targets
) -> Floats:
    """The (S,) values at which the posterior mean and the targets agree, while trust and noise stay as they are.

    In an unvisited pair the reference counts as the lowest value, or untried actions would inflate every target.
    """
    reference = bellman.reference
    P = len(bellman.n)

    def by_draw(table: Floats) -> Floats:
        return (responsibilities * table).sum(axis=-1).reshape(-1, P)

    on_reference = by_draw(reference.precision * tempering.reference_weight / result.precision).mean(axis=0)
    centres = by_draw(result.centre)
    mean = centres.mean(axis=0) - np.where(bellman.n == 0, on_reference * reference.precision**-0.5, 0)
    # The mean follows a target at the rate of its variance times the target's precision. Latent sites add to it.
    share = np.minimum(by_draw(result.on_data).mean(axis=0) + centres.var(axis=0) * targets.precision, 1)
    return damped_plan(bellman.mdp, share, mean - share * targets.value).V


class _Fitted(Protocol):
    def values(self) -> Floats: ...


F = TypeVar("F", bound=_Fitted)


def fixed_point(bellman: Bellman, fit: Callable[[Targets], F], V: Floats) -> tuple[F, tuple[str, ...]]:
    """Refit as the targets move with the posterior mean, from the values V. Gives a warning if they never settle."""
    for rounds in range(60):
        targets = bellman.targets(V)
        fitted = fit(targets)
        step = fitted.values() - V
        moved = float(np.abs(bellman.mdp.moves @ step * np.sqrt(targets.precision)).max())
        if moved < 1e-3:
            break
        V = V + step / (1 + rounds // 10)  # Damping ends a cycle between two values of λ.
    unsettled = (
        f"The targets of the Q-values did not settle: they still moved by {moved:.2g} standard errors. "
        "Fix the trust with `lam`, or use a prior on T."
    )
    return fitted, (unsettled,) if moved > 0.25 else ()


@dataclass(frozen=True, eq=False)
class NormalFit:
    """The posterior for fixed targets, with local trust if the tempering has several values of λ."""

    bellman: Bellman
    prior: NormalPrior
    tempering: Tempering
    targets: Targets

    @cached_property
    def result(self) -> Update:
        return update(self.prior, self.bellman.reference, self.tempering, self.targets)

    @cached_property
    def trust(self) -> LocalTrust | None:
        return local_trust(self.result.evidence, self.bellman.n > 0) if len(self.tempering.lam) > 1 else None

    @cached_property
    def responsibilities(self) -> Floats:
        return pair_responsibilities(self.trust, self.result.evidence, self.bellman.n > 0)

    def values(self) -> Floats:
        return bootstrapped(self.bellman, self.result, self.tempering, self.responsibilities, self.targets)

    def posterior(self, declared_kl: bool = False, warnings: tuple[str, ...] = ()) -> Posterior:
        result = self.result
        responsibilities = self.responsibilities
        kl = weighted_sum(responsibilities, result.expected - result.evidence)
        if declared_kl:
            kl = normal_kl(result.centre[:, 0], result.precision[:, 0], self.prior)
        if self.trust is not None:
            kl = kl + self.trust.choice_kl(responsibilities, self.bellman.n > 0)
        tables = responsibilities[None], result.centre[None], result.precision[None] ** -0.5
        pair_trust = np.clip(responsibilities @ self.tempering.lam, 0, 1)
        belief = QValues(self.bellman.problem, self.targets, pair_trust, *tables, moving=not declared_kl)
        log_likelihood = float(weighted_sum(responsibilities, result.expected))
        return Posterior(belief, log_likelihood, max(float(kl), 0.0), warnings=warnings)


class NormalFamily(Family):
    """The exact posteriors of independent Normals."""

    def __init__(self, bellman: Bellman, prior: NormalPrior, reference_weight: float) -> None:
        self.bellman = bellman
        self.prior = prior
        self.reference_weight = reference_weight

    def settled(self, tempering: Tempering) -> tuple[NormalFit, tuple[str, ...]]:
        """The paper's targets are Q̂'s. Ours start from the prior's own values and move with the posterior mean,
        since Q̂'s errors are shared between pairs and make a good prior look wrong."""
        if not self.reference_weight:
            return NormalFit(self.bellman, self.prior, tempering, self.bellman.empirical()), ()
        V = self.bellman.problem.layout.best(self.prior.mean)
        return fixed_point(self.bellman, lambda targets: NormalFit(self.bellman, self.prior, tempering, targets), V)

    def local(self, grid: Sequence[float]) -> Posterior:
        fit, warnings = self.settled(Tempering.tempered(grid, self.reference_weight))
        return fit.posterior(declared_kl=not self.reference_weight, warnings=warnings)
