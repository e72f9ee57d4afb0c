"""The target site given the latent ones: its marginal likelihood in JAX, and its exact posterior in NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pbppl.arrays import Bools, Floats
from pbppl.inference.dirichlet import Conjugate, contradiction
from pbppl.inference.normal import NormalFamily, bootstrapped, normal_kl, pair_responsibilities, update
from pbppl.inference.targets import Bellman
from pbppl.inference.trust import LocalTrust
from pbppl.posterior import Belief, Cells, Ensemble, QValues, Tempering
from pbppl.posterior.values import Targets
from pbppl.priors.data import DirichletPrior, NormalPrior
from pbppl.problem import Problem

#: Stands in for the −∞ of an outcome that the prior rules out, so that gradients stay finite.
_RULED_OUT = -1e4
_FACTORS = 6


def log_rising(a: Any, n: Floats) -> Any:
    """ln Γ(a + n) − ln Γ(a) for (E, J) a > 0 and (E,) whole n > 0, to about 1e-9.

    The first factors are multiplied out and the rest follow Stirling's series. That is several
    times faster than two log-gammas, and it does not cancel when a is huge.
    """
    total = jnp.log(reduce(jnp.multiply, [jnp.where((n > i)[:, None], a + i, 1) for i in range(_FACTORS)]))
    (long,) = np.nonzero(n > _FACTORS)
    x, d = a[long] + _FACTORS, n[long, None] - _FACTORS

    def series(x: Any) -> Any:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x**2)) / x**2) / x

    return total.at[long].add((x - 0.5) * jnp.log1p(d / x) + d * (jnp.log(x + d) - 1) + series(x + d) - series(x))


def _rising_by_level(alpha: Any, weight: Any, even: Any, n: Floats) -> Any:
    """(E, J) `log_rising` of alpha · weight + even, which is differentiable in alpha alone.

    Each entry depends on one alpha, so its slope is taken forwards. Backwards, every factor would be stored.
    """
    fixed = jax.lax.stop_gradient(alpha)
    a = fixed[:, None] * weight + even
    possible = a > 1e-200
    value, slope = jax.jvp(lambda a: log_rising(a, n), (jnp.where(possible, a, 1),), (possible * weight,))
    return jnp.where(possible, value, _RULED_OUT) + slope * (alpha - fixed)[:, None]


class Conditioned(ABC):
    """The exact posteriors given each of H draws of the latent sites.

    Attributes:
        evidence, expected: (H, G, J) log marginal likelihoods, and posterior mean log likelihoods.
        tested: (G,) the groups whose data bear on λ.
    """

    evidence: Floats
    expected: Floats
    tested: Bools

    @abstractmethod
    def levels(self, trust: LocalTrust | None) -> Floats:
        """(H, G, J) the probability of each level."""

    @abstractmethod
    def belief(self, levels: Floats) -> Belief: ...

    @abstractmethod
    def kl_from_declared(self) -> Floats:
        """(H,) each posterior's KL from its untempered prior, for a tempering of one level."""

    def passing(self) -> Floats:
        """(G,) how far each group passes the screen for confused actions."""
        return np.ones(len(self.tested))

    def next_data(self, levels: Floats) -> Any:
        """The observations as they stand after this fit."""
        return ()

    def notes(self) -> tuple[str, ...]:
        """Why the evidence is −∞, if it is."""
        return ()


class TargetSite(ABC):
    """The likelihood of a `T` or `Q` site.

    Attributes:
        pilots: How many trial runs the observations need to settle.
    """

    pilots = 0

    @abstractmethod
    def summary(self, parameters: tuple[Any, ...]) -> Any:
        """The little that the likelihood needs of the site's parameters."""

    @abstractmethod
    def log_evidence(self, summary: Any, tempering: Tempering, data: Any) -> tuple[Any, Any]:
        """In JAX, the (G, J) log marginal likelihoods and the (G,) mask of tested groups."""

    @abstractmethod
    def condition(self, priors: Iterable[Any], tempering: Tempering, data: Any) -> Conditioned: ...

    def first_data(self, priors: Iterable[Any], grid: Sequence[float], reference: float) -> Any:
        """The observations to begin with, given some draws from the prior."""
        return ()


class TransitionSite(TargetSite):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        seen = problem.counts.tocoo()
        self.group, self.slot, self.count = seen.row, seen.col, seen.data
        self.n = problem.counts.sum(axis=1)
        self.visited = np.flatnonzero(self.n)

    def summary(self, parameters: tuple[Any, ...]) -> Any:
        """The pseudo-counts of the outcomes seen, and each group's total."""
        layout, (array,) = self.problem.layout, parameters
        index = layout.state[layout.speaker], layout.action[layout.speaker]
        pairs = array[index if layout.task.tied is None or array.ndim == 3 else layout.task.tied[index]]
        if layout.successors is not None:
            group = np.arange(layout.n_groups)[:, None]
            listed = pairs * (layout.successors[layout.speaker] >= 0)
            pairs = jnp.zeros(pairs.shape).at[group, layout.merged(group, np.arange(layout.width))].add(listed)
        return pairs[self.group, self.slot % layout.width] * (self.slot < layout.width), pairs.sum(axis=1)

    def log_evidence(self, summary: Any, tempering: Tempering, data: Any) -> tuple[Any, Any]:
        alpha, strength = summary
        G, outcomes = len(self.n), self.problem.layout.n_outcomes + self.problem.can_end
        even = (strength == 0)[:, None] * tempering.prior + tempering.reference
        cells = _rising_by_level(alpha, tempering.prior, (even / outcomes[:, None])[self.group], self.count)
        totals = _rising_by_level(strength[self.visited], tempering.prior, even[self.visited], self.n[self.visited])
        evidence = jax.ops.segment_sum(cells, self.group, G, indices_are_sorted=True)
        return evidence.at[self.visited].add(-totals), (self.n > 0) & (strength > 0)

    def condition(self, priors: Iterable[DirichletPrior], tempering: Tempering, data: Any) -> Conditioned:
        return _Dirichlets(self.problem, list(priors), tempering)


class _Dirichlets(Conditioned):
    def __init__(self, problem: Problem, priors: list[DirichletPrior], tempering: Tempering) -> None:
        cells = Cells.covering(problem, sum((prior.alpha for prior in priors[1:]), priors[0].alpha))
        self.members = [Conjugate(cells, cells.gather(prior.alpha), prior.flat, tempering) for prior in priors]
        self.evidence, self.expected = np.stack([member.tables for member in self.members], axis=1)
        self.tested = np.any([member.tested for member in self.members], axis=0)

    def levels(self, trust: LocalTrust | None) -> Floats:
        return np.ones(self.evidence.shape) if trust is None else trust.levels(self.evidence, self.tested)

    def passing(self) -> Floats:
        alpha, flat = (
            np.mean([getattr(member, name) for member in self.members], axis=0) for name in ("alpha", "flat")
        )
        return replace(self.members[0], alpha=alpha, flat=flat).passing()

    def belief(self, levels: Floats) -> Belief:
        members = [member.mixture(weights) for member, weights in zip(self.members, levels, strict=True)]
        return Ensemble(members, _mean_trust(levels, members[0].tempering)[members[0].problem.layout.group])

    def kl_from_declared(self) -> Floats:
        return np.array([member.kl_from_declared() for member in self.members])

    def notes(self) -> tuple[str, ...]:
        return contradiction(self.members[0].cells, self.members[0].alpha, self.members[0].flat)


def _mean_trust(levels: Floats, tempering: Tempering) -> Floats:
    return np.clip((levels @ tempering.lam).mean(axis=0), tempering.lam.min(), tempering.lam.max())


class ValueSite(TargetSite):
    """`relaxed` is whether the parameters are Q itself, which then has the reference's precision.
    With `fixed` targets, they never move."""

    def __init__(self, bellman: Bellman, relaxed: bool, reference: float, fixed: Targets | None = None) -> None:
        self.bellman, self.relaxed = bellman, relaxed
        movable = reference and bellman.n.any()
        self.fixed = bellman.empirical() if fixed is None and not movable else fixed
        self.pilots = 2 if self.fixed is None else 0

    def summary(self, parameters: tuple[Any, ...]) -> Any:
        layout = self.bellman.problem.layout
        mean, *scale = (array.reshape(layout.pair_of.shape)[layout.state, layout.action] for array in parameters)
        return mean, jnp.full(layout.n_pairs, self.bellman.wide.precision) if self.relaxed else scale[0] ** -2

    def log_evidence(self, summary: Any, tempering: Tempering, data: Targets) -> tuple[Any, Any]:
        return update(NormalPrior(*summary), self.bellman.wide, tempering, data, jnp).evidence, self.bellman.n > 0

    def _stacked(self, priors: Iterable[NormalPrior]) -> NormalPrior:
        mean, precision = np.stack([(prior.mean, prior.precision) for prior in priors], axis=1)
        return NormalPrior(mean, precision * (self.bellman.wide.precision if self.relaxed else 1))

    def first_data(self, priors: Iterable[NormalPrior], grid: Sequence[float], reference: float) -> Targets:
        """The targets that independent Normals of about the prior's width would settle on."""
        if self.fixed is not None:
            return self.fixed
        draws = self._stacked(priors)
        centre = np.median(draws.mean, axis=0)
        variance = (1.5 * np.median(np.abs(draws.mean - centre), axis=0)) ** 2
        variance += 1e-8 / self.bellman.wide.precision if self.relaxed else np.median(1 / draws.precision, axis=0)
        family = NormalFamily(self.bellman, NormalPrior(centre, 1 / variance), reference)
        return family.settled(Tempering.tempered(grid, reference))[0].targets

    def condition(self, priors: Iterable[NormalPrior], tempering: Tempering, data: Targets) -> Conditioned:
        return _Normals(self.bellman, self._stacked(priors), tempering, data)


@dataclass(eq=False)
class _Normals(Conditioned):
    bellman: Bellman
    priors: NormalPrior
    tempering: Tempering
    targets: Targets

    def __post_init__(self) -> None:
        self.result = update(self.priors, self.bellman.wide, self.tempering, self.targets)
        self.evidence, self.expected, self.tested = self.result.evidence, self.result.expected, self.bellman.n > 0

    def levels(self, trust: LocalTrust | None) -> Floats:
        return pair_responsibilities(trust, self.evidence, self.tested)

    def belief(self, levels: Floats) -> Belief:
        trust = _mean_trust(levels, self.tempering)
        return QValues(
            self.bellman.problem, self.targets, trust, levels, self.result.centre, self.result.precision**-0.5
        )

    def kl_from_declared(self) -> Floats:
        return normal_kl(self.result.centre[..., 0], self.result.precision[..., 0], self.priors)

    def next_data(self, levels: Floats) -> Targets:
        return self.bellman.targets(bootstrapped(self.bellman, self.result, self.tempering, levels, self.targets))
