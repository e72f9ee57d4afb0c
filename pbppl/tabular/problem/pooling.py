"""Partial pooling of logged rewards. A pair's mean reward is

    grand mean + state effect + action effect + remainder,

where the last three are Normal, with variances that maximise the marginal likelihood of the pairs' logged means.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.tabular.problem.layout import Layout
from pbppl.tabular.problem.steps import Steps

#: A pair's variance is shrunk towards that of all pairs by this many imaginary visits.
_IMAGINARY = 8
#: The least variance of an effect, and of one reward, as shares of the variance of all rewards.
_LEAST_EFFECT = 1e-7
_LEAST_NOISE = 1e-20
#: So that one huge reward adds no noise to the rest, their spread counts as at most this many small gaps between means.
_SAME_SIZE = 1e4


class Observed(NamedTuple):
    """What a log says of each pair's rewards.

    Attributes:
        n, mean, variance, dof: (P,) the visits, the mean and variance of one reward, and that variance's
            degrees of freedom. An unvisited pair has those of all pairs together.
        scale: The standard deviation of all rewards.
        ends: The two values of a reward that is a matter of chance between two, as a click is; or else `None`.
    """

    n: Floats
    mean: Floats
    variance: Floats
    dof: Floats
    scale: float
    ends: tuple[float, float] | None

    @classmethod
    def of(cls, layout: Layout, steps: Steps) -> "Observed":
        assert steps.reward is not None
        P = layout.n_pairs
        lowest = float(steps.extremes[0].min())
        highest = float(steps.extremes[1].max())
        span = highest - lowest
        origin = np.full(P, steps.reward[0])
        origin[steps.pair] = steps.reward
        reward = steps.reward - origin[steps.pair]  # Sums of large rewards would lose their differences.
        within = 0 if steps.spread is None else steps.spread[:, 2]
        n = sum_by(steps.pair, steps.weight, P)
        above = sum_by(steps.pair, steps.weight * reward, P) / np.maximum(n, 1)
        squares = sum_by(steps.pair, steps.weight * ((reward - above[steps.pair]) ** 2 + within), P)
        mean = origin + above
        overall = mean[0] + np.average(mean - mean[0], weights=n)
        total = float((squares.sum() + n @ (mean - overall) ** 2) / n.sum())
        mean[n == 0] = overall
        repeats = np.maximum(n - 1, 0)
        typical = squares.sum() / max(repeats.sum(), 1)
        # Rewards count as free of noise only if two different ones were each repeated.
        certain = typical <= _LEAST_NOISE * total and len(np.unique(mean[n > 1])) > 1
        ends = None
        if span and not certain and np.allclose(within, (steps.reward - lowest) * (highest - steps.reward), atol=0):
            ends = lowest, highest
        elif not span and (declared := layout.task.reward_range) and declared.count(lowest) == 1:
            ends = declared
            total = typical = (ends[1] - ends[0]) ** 2 / (2 * n.sum() + 2)  # As if half a reward were at the other end.
        if not certain and typical <= _LEAST_NOISE * total:
            typical = total / 2
        scale = total**0.5 or 1e-9 * (abs(lowest) or 1)
        dof = repeats + min(_IMAGINARY, repeats.sum() + 2)
        variance = (squares + (dof - repeats) * typical) / dof
        if ends:  # A pair's own variance would follow its luck.
            variance = np.full(P, typical)
        gaps = np.diff(np.unique(mean[n > 0]))
        usual = min(scale, _SAME_SIZE * np.quantile(gaps, 0.1, method="lower")) if len(gaps) else scale
        return cls(n, mean, np.maximum(variance, _LEAST_NOISE * usual**2), dof, scale, ends)


class _Effects:
    """The posterior of the row and column effects of a table, given the three variances.

    The rows are eliminated, so that only a matrix of columns by columns is inverted. The columns' effects include the
    grand mean, whose prior is a standard Normal.

    Attributes:
        weight: The precision of each entry about its two effects, which is 0 where there is none.
        fitted, variance: The posterior mean and variance of the sum of each entry's two effects.
        log_evidence, slope: The log marginal likelihood up to a constant, and its gradient in the variances.
    """

    def __init__(self, y: Floats, noise: Floats, variances: Floats) -> None:
        of_rows, of_columns, remainder = variances
        width = y.shape[1]
        self.weight = weight = 1 / (noise + remainder)
        self.row_precision = 1 / of_rows + weight.sum(axis=1)
        self.share = share = weight / self.row_precision[:, None]
        before = (np.eye(width) - 1 / (of_columns + width)) / of_columns
        precision = before + np.diag(weight.sum(axis=0)) - weight.T @ share
        self.root = np.linalg.inv(np.linalg.cholesky(precision))
        covariance = self.root.T @ self.root
        row_means = (share * y).sum(axis=1)
        columns = covariance @ (weight * (y - row_means[:, None])).sum(axis=0)
        rows = row_means - share @ columns
        coupling = share @ covariance
        row_variance = 1 / self.row_precision + (coupling * share).sum(axis=1)
        self.fitted = rows[:, None] + columns
        self.variance = row_variance[:, None] + np.diag(covariance) - 2 * coupling

        pull = weight * (y - self.fitted)
        misfit = (pull * (y - self.fitted)).sum() + rows @ rows / of_rows + columns @ before @ columns
        log_determinant = (
            np.log(of_rows * self.row_precision).sum()
            - np.log(weight[weight > 0]).sum()
            + (width - 1) * np.log(of_columns)
            + np.log(of_columns + width)
            - 2 * np.log(np.diag(self.root)).sum()
        )
        self.log_evidence = -0.5 * (misfit + log_determinant)
        self.slope = 0.5 * np.array(
            [
                (rows**2 + row_variance - of_rows).sum() / of_rows**2,
                ((before @ columns) ** 2).sum() + ((self.root @ before) ** 2).sum() - np.trace(before),
                (pull**2 + weight**2 * self.variance - weight).sum(),
            ]
        )

    def errors(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """n draws of how far the rows' and the columns' effects are from their means."""
        columns = rng.standard_normal((n, len(self.root))) @ self.root
        rows = rng.standard_normal((n, len(self.share))) / np.sqrt(self.row_precision)
        return rows - columns @ self.share.T, columns


@dataclass(frozen=True, eq=False)
class Pool:
    """The pooled model of a log's rewards. It is fitted when first used, in units of the rewards' own spread."""

    layout: Layout
    observed: Observed

    @cached_property
    def _index(self) -> tuple[Ints, ...]:
        """Each pair's row and column, in a table that is at least as long as it is wide."""
        layout = self.layout
        return (layout.state, layout.action)[:: 1 if len(layout.states) >= len(layout.actions) else -1]

    @cached_property
    def _centre(self) -> float:
        mean = self.observed.mean
        return float(mean[0] + np.average(mean - mean[0], weights=self.observed.n))

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """The pairs' means, and their variances if all rewards were equally noisy.

        Weighted by its own variance, the one pair that reaches a rare large reward would count for nothing.
        """
        observed = self.observed
        shape = sorted(self.layout.pair_of.shape, reverse=True)
        y = np.zeros(shape)
        noise = np.full(shape, np.inf)
        y[self._index] = (observed.mean - self._centre) / observed.scale
        typical = np.average(observed.variance, weights=observed.n)
        with np.errstate(divide="ignore"):
            noise[self._index] = typical / observed.scale**2 / observed.n
        return y, noise

    @cached_property
    def variances(self) -> Floats:
        """Of the row effects, the column effects and the remainders.

        Each standard deviation has the prior Gamma(2, 1). Without it a variance is often 0, and the posterior is then
        sure that pairs are alike.
        """
        y, noise = self._table
        visited = np.isfinite(noise)
        part = np.ix_(visited.any(axis=1), visited.any(axis=0))
        y = y[part]
        noise = noise[part]

        def loss(logs: Floats) -> tuple[float, Floats]:
            variances = np.exp(logs)
            effects = _Effects(y, noise, variances)
            height = effects.log_evidence + (logs / 2 - np.sqrt(variances)).sum()
            return -height, (np.sqrt(variances) - 1) / 2 - effects.slope * variances

        start = np.log(np.average(y**2, weights=1 / noise) / 3 + _LEAST_EFFECT)
        limits = [(np.log(_LEAST_EFFECT), np.log(1 / _LEAST_EFFECT))] * 3
        return np.exp(minimize(loss, np.full(3, start), jac=True, method="L-BFGS-B", bounds=limits).x)

    @cached_property
    def _effects(self) -> _Effects:
        return _Effects(*self._table, self.variances)

    @cached_property
    def reference(self) -> tuple[Floats, Floats]:
        """(P,) what the other pairs say of each pair's mean reward, and how many visits that is worth."""
        observed = self.observed
        effects = self._effects
        y = self._table[0][self._index]
        variance = effects.variance[self._index]
        others = np.maximum(1 - effects.weight[self._index] * variance, 1e-15)
        mean = self._centre + observed.scale * (y + (effects.fitted[self._index] - y) / others)
        variance = observed.scale**2 * (variance / others + self.variances[2])
        if observed.ends is None:
            return mean, observed.variance / variance
        # A sum of effects can pass either end. The Beta with these moments is kept a little inside them.
        low, high = observed.ends
        margin = 0.2 * np.minimum(np.sqrt(variance), observed.scale**2 / (high - low))
        mean = np.clip(mean, low + margin, high - margin)
        return mean, np.maximum((mean - low) * (high - mean) / variance - 1, 1)

    @cached_property
    def effect_sd(self) -> Floats:
        """(P,) the posterior standard deviation of a pair's mean less its remainder."""
        return self.observed.scale * np.sqrt(np.maximum(self._effects.variance[self._index], 1e-30))

    def effect_errors(self, n: int, rng: np.random.Generator) -> Floats:
        """(n, P) draws of the error in that part, over `effect_sd`. Pairs of one state or action err together."""
        rows, columns = self._effects.errors(n, rng)
        return (rows[:, self._index[0]] + columns[:, self._index[1]]) * (self.observed.scale / self.effect_sd)

    def updated(self, mean: Floats, weight: Floats, n: Floats) -> tuple[Floats, Floats]:
        """The posterior mean and variance, from (..., P) priors that are worth `weight` visits, after n real ones."""
        observed = self.observed
        mean = observed.mean + weight / (n + weight) * (mean - observed.mean)
        if observed.ends is None:
            return mean, observed.variance / (n + weight)
        return mean, np.maximum((mean - observed.ends[0]) * (observed.ends[1] - mean), 0) / (n + weight + 1)
