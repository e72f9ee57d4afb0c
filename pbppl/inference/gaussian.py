"""Closed-form inference for a multivariate Normal on Q."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from pbppl.arrays import Floats
from pbppl.inference.family import Family
from pbppl.inference.normal import NormalFamily, Update, fixed_point, pair_responsibilities, update
from pbppl.inference.targets import Bellman
from pbppl.inference.trust import local_trust, weighted_sum
from pbppl.posterior import Posterior, QValues, Tempering
from pbppl.posterior.values import Targets
from pbppl.priors.data import GaussianPrior, NormalPrior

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
        belief, mdp, layout = self.posterior.belief, self.bellman.mdp, self.bellman.problem.layout
        assert isinstance(belief, QValues)
        Q = belief.mean - self.lowered
        pairs = layout.first_pairs(layout.best(Q)[layout.state] == Q)[mdp.live]
        gain, V = self.gain[pairs], np.zeros(mdp.n_states)
        system = np.eye(len(pairs)) - mdp.gamma * (gain @ mdp.moves)[:, mdp.live]
        V[mdp.live] = np.linalg.solve(system, Q[pairs] + gain @ (mdp.reward - self.targets.value))
        reach = self.bellman.wide.precision**-0.5
        return np.clip(V, self.bellman.wide.mean - 2 * reach, self.bellman.wide.mean + 2 * reach)


def _condition(mean: Floats, factor: Floats, value: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The mean and a square root of the covariance of ξ ~ N(0, I), after observing mean + factor @ ξ."""
    root = np.linalg.cholesky(np.eye(len(mean)) + factor.T @ (precision[:, None] * factor))
    spread = solve_triangular(root, np.eye(len(mean)), lower=True).T
    return spread @ (spread.T @ (factor.T @ (precision * (value - mean)))), spread


def _kl_from_standard(centre: Floats, spread: Floats) -> float:
    """KL(N(centre, spread spreadᵀ) ‖ N(0, I))."""
    return float(((spread**2).sum() + centre @ centre - len(centre)) / 2 - np.linalg.slogdet(spread)[1])


class GaussianFamily(Family):
    """One λ tempers the precision matrix. Local trust instead relaxes each pair around the prior's draw."""

    def __init__(self, bellman: Bellman, prior: GaussianPrior, reference: float) -> None:
        self.bellman, self.mean, self.reference = bellman, prior.mean, reference
        variances, self.axes = np.linalg.eigh(prior.covariance)
        self.variances = np.maximum(variances, 1e-15 * variances.max())
        self.marginals = NormalPrior(prior.mean, 1 / np.diag(prior.covariance))

    def _start(self, grid: Sequence[float]) -> Floats:
        return NormalFamily(self.bellman, self.marginals, 1).settled(Tempering.tempered(grid, 1))[0].values()

    def tempered(self, lam: float) -> tuple[Floats, Floats]:
        """The mean, and a square root of the covariance, at trust λ."""
        wide = self.bellman.wide
        own = lam / self.variances
        precision = own + (1 - lam) * self.reference * wide.precision
        return wide.mean + self.axes @ (own / precision * (self.axes.T @ (self.mean - wide.mean))), self.axes / np.sqrt(
            precision
        )

    def settled(self, grid: Sequence[float]) -> tuple[_Fit, tuple[str, ...]]:
        if not self.reference:
            return self._fit_at(grid[0], self.bellman.empirical()), ()
        if len(grid) == 1:
            return fixed_point(self.bellman, partial(self._fit_at, grid[0]), self._start(grid))
        tempering, drawn = Tempering.relaxed(grid, "Q"), None

        def fit(targets: Targets) -> _Fit:
            nonlocal drawn
            fitted, drawn = self._fit_locally(tempering, targets, drawn)
            return fitted

        return fixed_point(self.bellman, fit, self._start(grid))

    def local(self, grid: Sequence[float]) -> Posterior:
        fit, notes = self.settled(grid)
        return replace(fit.posterior, notes=notes)

    def _fit_at(self, lam: float, targets: Targets) -> _Fit:
        P, visited, wide = len(self.mean), self.bellman.n > 0, self.bellman.wide
        if lam == 0 and not self.reference:
            centre, factor = targets.value, np.diag(targets.precision**-0.5)
        else:
            mean, root = self.tempered(lam)
            shift, spread = _condition(mean, root, *targets)
            centre, factor, kl = mean + root @ shift, root @ spread, _kl_from_standard(shift, spread)
        if not self.reference:
            whiten = self.axes.T / np.sqrt(self.variances)[:, None]
            kl = _kl_from_standard(whiten @ (centre - self.mean), whiten @ factor)
        covariance = factor @ factor.T
        misfit = targets.precision * ((targets.value - centre) ** 2 + np.diag(covariance))
        expected = 0.5 * (np.log(targets.precision[visited] / (2 * np.pi)).sum() - misfit.sum())
        ones = np.ones((1, P, 1))
        belief = QValues(
            self.bellman.problem, targets, np.full(P, lam), ones, centre[None, :, None], 0 * ones, ones[0], factor
        )
        lowered = ~visited * (1 - lam) * np.sqrt(wide.precision) * covariance.sum(axis=1)
        return _Fit(
            self.bellman, targets, Posterior(belief, float(expected), kl), covariance * targets.precision, lowered
        )

    def _fit_locally(self, tempering: Tempering, targets: Targets, drawn: _Moments | None) -> tuple[_Fit, _Moments]:
        """Coordinate ascent on q(f) q(λ), where f is the prior's draw, from f's last mean and variance if any."""
        wide, visited, root = self.bellman.wide, self.bellman.n > 0, self.axes * np.sqrt(self.variances)
        P, data = len(self.mean), targets.precision[:, None]
        # At level j a pair's target is N(base + slope · f, 1/joint).
        before = wide.precision * (tempering.prior + tempering.reference)
        slope = wide.precision * tempering.prior / before
        base, joint = (1 - slope) * wide.mean, before * data / (before + data)

        def given(f: Floats, variance: Floats) -> tuple[Update, Floats]:
            result = update(NormalPrior(f, np.full(P, wide.precision)), wide, tempering, targets)
            return result, result.evidence - 0.5 * joint * slope**2 * variance[:, None]

        # Begin with each pair judged against its own marginal, before f has had a chance to fit it.
        alone = joint / (1 + joint * slope**2 / self.marginals.precision[:, None])
        missed = targets.value[:, None] - base - slope * self.mean[:, None]
        evidence: Floats = 0.5 * (np.log(np.where(data > 0, alone, 1)) - alone * missed**2)
        evidence = evidence if drawn is None else given(*drawn)[1]
        levels: Floats = np.zeros(evidence.shape)
        for _ in range(20):
            trust = local_trust(evidence, visited)
            levels, previous = pair_responsibilities(trust, evidence, visited), levels
            pull = levels * joint * slope
            precision = (pull * slope).sum(axis=1)
            value = (pull * (targets.value[:, None] - base)).sum(axis=1) / np.maximum(precision, 1e-300)
            shift, spread = _condition(self.mean, root, value, precision)
            factor = root @ spread
            variance = (factor**2).sum(axis=1)
            drawn = self.mean + root @ shift, variance
            result, evidence = given(*drawn)
            if np.abs(levels - previous).max() < 1e-2:
                break

        expected = result.expected - 0.5 * data * result.on_prior**2 * variance[:, None]
        kl = (
            weighted_sum(levels, expected - evidence)
            + trust.choice_kl(levels, visited)
            + _kl_from_standard(shift, spread)
        )
        tables = levels[None], result.centre[None], result.precision[None] ** -0.5
        belief = QValues(
            self.bellman.problem, targets, np.clip(levels @ tempering.lam, 0, 1), *tables, result.on_prior, factor
        )
        on_prior, on_data = (levels * result.on_prior).sum(axis=1), (levels * result.on_data).sum(axis=1)
        gain = on_prior[:, None] * (factor @ factor.T) * pull.sum(axis=1) + np.diag(on_data)
        lowered = ~visited * (1 - on_prior) * wide.precision**-0.5
        posterior = Posterior(belief, float(weighted_sum(levels, expected)), float(kl))
        assert drawn is not None
        return _Fit(self.bellman, targets, posterior, gain, lowered), drawn
