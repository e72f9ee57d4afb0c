"""Closed-form inference for a multivariate Normal on Q."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from pbppl.core.arrays import Floats
from pbppl.tabular.inference.bellman import Bellman
from pbppl.tabular.inference.data import GaussianPrior, NormalPrior
from pbppl.tabular.inference.family import Family
from pbppl.tabular.inference.normal import NormalFamily, Update, fixed_point, pair_responsibilities, update
from pbppl.tabular.inference.trust import local_trust, weighted_sum
from pbppl.tabular.posterior import Posterior, QValues, Tempering
from pbppl.tabular.posterior.values import Targets

_Moments = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class _Fit:
    """A posterior whose mean is linear in the targets, with (P, P) `gain`."""

    bellman: Bellman
    targets: Targets
    posterior: Posterior
    gain: Floats
    lowered: Floats

    def values(self) -> Floats:
        """One step of policy iteration: the values at which the mean and the targets agree under the greedy policy."""
        belief = self.posterior.belief
        mdp = self.bellman.mdp
        layout = self.bellman.problem.layout
        assert isinstance(belief, QValues)
        Q = belief.mean - self.lowered
        pairs = layout.greedy(Q)[mdp.live]
        gain = self.gain[pairs]
        V = np.zeros(mdp.n_states)
        system = np.eye(len(pairs)) - mdp.gamma * (gain @ mdp.moves)[:, mdp.live]
        V[mdp.live] = np.linalg.solve(system, Q[pairs] + gain @ (mdp.reward - self.targets.value))
        reach = self.bellman.reference.precision**-0.5
        return np.clip(V, self.bellman.reference.mean - 2 * reach, self.bellman.reference.mean + 2 * reach)


def _condition(mean: Floats, factor: Floats, value: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The mean and a square root of the covariance of ξ ~ N(0, I), after observing mean + factor @ ξ."""
    root = np.linalg.cholesky(np.eye(len(mean)) + factor.T @ (precision[:, None] * factor))
    spread = solve_triangular(root, np.eye(len(mean)), lower=True).T
    return spread @ (spread.T @ (factor.T @ (precision * (value - mean)))), spread


def _kl_from_standard(centre: Floats, spread: Floats) -> float:
    """KL(N(centre, spread spreadᵀ) ‖ N(0, I))."""
    return float(((spread**2).sum() + centre @ centre - len(centre)) / 2 - np.linalg.slogdet(spread)[1])


class GaussianFamily(Family):
    """One λ tempers the precision matrix. Local trust instead relaxes each pair around the prior's draw, by `kappa`."""

    def __init__(self, bellman: Bellman, prior: GaussianPrior, reference_weight: float, kappa: float) -> None:
        self.bellman = bellman
        self.mean = prior.mean
        self.reference_weight = reference_weight
        self.kappa = kappa
        variances, self.axes = np.linalg.eigh(prior.covariance)
        self.variances = np.maximum(variances, 1e-15 * variances.max())
        self.marginals = NormalPrior(prior.mean, 1 / np.diag(prior.covariance))

    def _start(self, grid: Sequence[float]) -> Floats:
        return NormalFamily(self.bellman, self.marginals, 1).settled(Tempering.tempered(grid, 1))[0].values()

    def tempered(self, lam: float) -> tuple[Floats, Floats]:
        """The mean, and a square root of the covariance, at trust λ."""
        reference = self.bellman.reference
        own = lam / self.variances
        precision = own + (1 - lam) * self.reference_weight * reference.precision
        shift = self.axes @ (own / precision * (self.axes.T @ (self.mean - reference.mean)))
        return reference.mean + shift, self.axes / np.sqrt(precision)

    def settled(self, grid: Sequence[float]) -> tuple[_Fit, tuple[str, ...]]:
        if not self.reference_weight:
            return self._fit_at(grid[0], self.bellman.empirical()), ()
        if len(grid) == 1:
            return fixed_point(self.bellman, partial(self._fit_at, grid[0]), self._start(grid))
        tempering = Tempering.relaxed(grid, self.kappa)
        drawn = None

        def fit(targets: Targets) -> _Fit:
            nonlocal drawn
            fitted, drawn = self._fit_locally(tempering, targets, drawn)
            return fitted

        return fixed_point(self.bellman, fit, self._start(grid))

    def local(self, grid: Sequence[float]) -> Posterior:
        fit, warnings = self.settled(grid)
        belief = replace(fit.posterior.belief, moving=bool(self.reference_weight))  # type: ignore[type-var]
        return replace(fit.posterior, belief=belief, warnings=warnings)

    def _fit_at(self, lam: float, targets: Targets) -> _Fit:
        P = len(self.mean)
        visited = self.bellman.n > 0
        reference = self.bellman.reference
        if lam == 0 and not self.reference_weight:
            centre = targets.value
            factor = np.diag(targets.precision**-0.5)
        else:
            mean, root = self.tempered(lam)
            shift, spread = _condition(mean, root, *targets)
            centre = mean + root @ shift
            factor = root @ spread
            kl = _kl_from_standard(shift, spread)
        if not self.reference_weight:
            whiten = self.axes.T / np.sqrt(self.variances)[:, None]
            kl = _kl_from_standard(whiten @ (centre - self.mean), whiten @ factor)
        covariance = factor @ factor.T
        misfit = targets.precision * ((targets.value - centre) ** 2 + np.diag(covariance))
        expected = 0.5 * (np.log(targets.precision[visited] / (2 * np.pi)).sum() - misfit.sum())
        ones = np.ones((1, P, 1))
        tables = ones, centre[None, :, None], np.zeros_like(ones)
        belief = QValues(self.bellman.problem, targets, np.full(P, lam), *tables, ones[0], factor)
        lowered = np.where(visited, 0, (1 - lam) * np.sqrt(reference.precision) * covariance.sum(axis=1))
        return _Fit(
            self.bellman, targets, Posterior(belief, float(expected), kl), covariance * targets.precision, lowered
        )

    def _fit_locally(self, tempering: Tempering, targets: Targets, drawn: _Moments | None) -> tuple[_Fit, _Moments]:
        """Coordinate ascent on q(f) q(λ), where f is the prior's draw, from f's last mean and variance if any."""
        reference = self.bellman.reference
        visited = self.bellman.n > 0
        root = self.axes * np.sqrt(self.variances)
        P = len(self.mean)
        data = targets.precision[:, None]
        # At the j-th λ a pair's target is N(base + slope · f, 1/joint).
        before = reference.precision * (tempering.prior_weight + tempering.reference_weight)
        slope = reference.precision * tempering.prior_weight / before
        base = (1 - slope) * reference.mean
        joint = before * data / (before + data)

        def given(f: Floats, variance: Floats) -> tuple[Update, Floats]:
            result = update(NormalPrior(f, np.full(P, reference.precision)), reference, tempering, targets)
            return result, result.evidence - 0.5 * joint * slope**2 * variance[:, None]

        # Begin with each pair judged against its own marginal, before f has had a chance to fit it.
        alone = joint / (1 + joint * slope**2 / self.marginals.precision[:, None])
        missed = targets.value[:, None] - base - slope * self.mean[:, None]
        evidence: Floats = 0.5 * (np.log(np.where(data > 0, alone, 1)) - alone * missed**2)
        evidence = evidence if drawn is None else given(*drawn)[1]
        responsibilities: Floats = np.zeros(evidence.shape)
        for _ in range(20):
            trust = local_trust(evidence, visited)
            previous = responsibilities
            responsibilities = pair_responsibilities(trust, evidence, visited)
            pull = responsibilities * joint * slope
            precision = (pull * slope).sum(axis=1)
            value = (pull * (targets.value[:, None] - base)).sum(axis=1) / np.maximum(precision, 1e-300)
            shift, spread = _condition(self.mean, root, value, precision)
            factor = root @ spread
            variance = (factor**2).sum(axis=1)
            drawn = self.mean + root @ shift, variance
            result, evidence = given(*drawn)
            if np.abs(responsibilities - previous).max() < 1e-2:
                break

        expected = result.expected - 0.5 * data * result.on_prior**2 * variance[:, None]
        kl = (
            weighted_sum(responsibilities, expected - evidence)
            + trust.choice_kl(responsibilities, visited)
            + _kl_from_standard(shift, spread)
        )
        tables = responsibilities[None], result.centre[None], result.precision[None] ** -0.5
        pair_trust = np.clip(responsibilities @ tempering.lam, 0, 1)
        belief = QValues(self.bellman.problem, targets, pair_trust, *tables, result.on_prior, factor)
        on_prior = (responsibilities * result.on_prior).sum(axis=1)
        on_data = (responsibilities * result.on_data).sum(axis=1)
        gain = on_prior[:, None] * (factor @ factor.T) * pull.sum(axis=1) + np.diag(on_data)
        lowered = np.where(visited, 0, (1 - on_prior) * reference.precision**-0.5)
        posterior = Posterior(belief, float(weighted_sum(responsibilities, expected)), float(kl))
        assert drawn is not None
        return _Fit(self.bellman, targets, posterior, gain, lowered), drawn
