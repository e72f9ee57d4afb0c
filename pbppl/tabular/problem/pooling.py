"""Partial pooling of logged rewards. A pair's mean reward is

    grand mean + state effect + action effect + remainder,

where the last three are Normal, with variances that maximise the marginal likelihood of the pairs' logged means.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from pbppl.core.arrays import Floats
from pbppl.core.pooling import Effects, MixedModel, Moments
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
    """What a log says of each pair's rewards, before their cost.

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
        steps = steps.before_cost(layout)
        assert steps.reward is not None
        lowest = float(steps.extremes[0].min())
        highest = float(steps.extremes[1].max())
        span = highest - lowest
        origin = np.full(layout.n_pairs, steps.reward[0])
        origin[steps.pair] = steps.reward
        reward = steps.reward - origin[steps.pair]  # Sums of large rewards would lose their differences.
        within = 0 if steps.spread is None else steps.spread[:, 2]
        moments = Moments.of(steps.pair, reward, steps.weight, layout.n_pairs, within)
        n = moments.n
        mean = origin + moments.mean
        overall = mean[0] + np.average(mean - mean[0], weights=n)
        total = float((moments.squares.sum() + n @ (mean - overall) ** 2) / n.sum())
        mean[n == 0] = overall
        typical = moments.pooled_variance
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
        strength = min(_IMAGINARY, moments.dof.sum() + 2)
        # With two values, a pair's own variance would follow its luck.
        variance = np.full(len(n), typical) if ends else moments.shrunk_variance(strength, typical)
        gaps = np.diff(np.unique(mean[n > 0]))
        usual = min(scale, _SAME_SIZE * np.quantile(gaps, 0.1, method="lower")) if len(gaps) else scale
        return cls(n, mean, np.maximum(variance, _LEAST_NOISE * usual**2), moments.dof + strength, scale, ends)


def _two_way(model: MixedModel, variances: Floats) -> Effects:
    """The posterior of a table's row and column effects. The columns' include the grand mean, a standard Normal."""
    of_rows, of_columns, of_remainders = variances
    prior = (np.eye(model.width) - 1 / (of_columns + model.width)) / of_columns
    return Effects(model, of_rows, prior, of_remainders)


@dataclass(frozen=True, eq=False)
class Pool:
    """The pooled model of a log's rewards. It is fitted when first used, in units of the rewards' own spread."""

    layout: Layout
    observed: Observed

    @cached_property
    def _centre(self) -> float:
        mean = self.observed.mean
        return float(mean[0] + np.average(mean - mean[0], weights=self.observed.n))

    @cached_property
    def _model(self) -> MixedModel:
        """The pairs' means as a table that is at least as long as it is wide, with all rewards taken as equally noisy.

        Weighted by its own variance, the one pair that reaches a rare large reward would count for nothing.
        """
        layout = self.layout
        observed = self.observed
        long = len(layout.states) >= len(layout.actions)
        row, column = (layout.state, layout.action) if long else (layout.action, layout.state)
        y = (observed.mean - self._centre) / observed.scale
        with np.errstate(divide="ignore"):
            noise = np.average(observed.variance, weights=observed.n) / observed.scale**2 / observed.n
        width, length = sorted(layout.pair_of.shape)
        return MixedModel(y, noise, row, length, column[None], np.ones((1, len(y))), width)

    @cached_property
    def variances(self) -> Floats:
        """The variances of the row effects, the column effects and the remainders.

        Each standard deviation has the prior Gamma(2, 1). Without it a variance is often 0, and the posterior is then
        sure that pairs are alike.
        """
        visited = self.observed.n > 0
        y = self._model.y[visited]
        noise = self._model.noise[visited]
        rows, row = np.unique(self._model.group[visited], return_inverse=True)
        columns, column = np.unique(self._model.columns[0, visited], return_inverse=True)
        model = MixedModel(y, noise, row, len(rows), column[None], np.ones((1, len(y))), len(columns))

        def loss(logs: Floats) -> tuple[float, Floats]:
            variances = np.exp(logs)
            effects = _two_way(model, variances)
            height = effects.log_evidence + (logs / 2 - np.sqrt(variances)).sum()
            return -height, (np.sqrt(variances) - 1) / 2 - effects.gradient * variances

        start = np.log(np.average(y**2, weights=1 / noise) / 3 + _LEAST_EFFECT)
        limits = [(np.log(_LEAST_EFFECT), np.log(1 / _LEAST_EFFECT))] * 3
        return np.exp(minimize(loss, np.full(3, start), jac=True, method="L-BFGS-B", bounds=limits).x)

    @cached_property
    def _effects(self) -> Effects:
        return _two_way(self._model, self.variances)

    @cached_property
    def reference(self) -> tuple[Floats, Floats]:
        """What the other pairs say of each pair's mean reward, and how many visits that is worth."""
        observed = self.observed
        effects = self._effects
        y = self._model.y
        others = np.maximum(1 - effects.weight * effects.variance, 1e-15)
        mean = self._centre + observed.scale * (y + (effects.fitted - y) / others)
        variance = observed.scale**2 * (effects.variance / others + self.variances[2])
        if observed.ends is None:
            return mean, observed.variance / variance
        # A sum of effects can pass either end. The Beta with these moments is kept a little inside them.
        low, high = observed.ends
        margin = 0.2 * np.minimum(np.sqrt(variance), observed.scale**2 / (high - low))
        mean = np.clip(mean, low + margin, high - margin)
        return mean, np.maximum((mean - low) * (high - mean) / variance - 1, 1)

    @cached_property
    def effect_sd(self) -> Floats:
        """The posterior standard deviation of each pair's mean less its remainder."""
        return self.observed.scale * np.sqrt(np.maximum(self._effects.variance, 1e-30))

    def effect_errors(self, n: int, rng: np.random.Generator) -> Floats:
        """Draw (n, P) errors in that part, in units of `effect_sd`. Pairs of one state or action err together."""
        rows, columns = self._effects.errors(n, rng)
        errors = rows[:, self._model.group] + columns[:, self._model.columns[0]]
        return errors * (self.observed.scale / self.effect_sd)

    def updated(self, mean: Floats, weight: Floats, n: Floats) -> tuple[Floats, Floats]:
        """The posterior mean and variance, from (..., P) priors that are worth `weight` visits, after n real ones."""
        observed = self.observed
        mean = observed.mean + weight / (n + weight) * (mean - observed.mean)
        if observed.ends is None:
            return mean, observed.variance / (n + weight)
        return mean, np.maximum((mean - observed.ends[0]) * (observed.ends[1] - mean), 0) / (n + weight + 1)
