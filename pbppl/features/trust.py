"""How far the evidence trusts a prior's Q-values, beside the Gaussian process that makes up for their errors.

    Q = c + λ_V·V₀ + λ·(Q₀ − V₀) + Σⱼ βⱼ·Bⱼ + f + g,    0 ≤ λ ≤ λ_V ≤ 1

V₀ is the mean of Q₀ over the actions, so a prior may be right about which states are good and wrong about what to do.
The Bⱼ are further terms with standard Normal coefficients βⱼ. The learner has one, the logger's chances, whose
coefficient is at least 0. A trial's cost has a few.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.bounds.evidence import Score, evidence_bound
from pbppl.core.arrays import Floats
from pbppl.features.kernel import Features
from pbppl.features.regression import Regression

_GRID = np.array([(level, lam) for level in range(21) for lam in range(level + 1)]) / 20
#: What a score is charged, in nats, for the tuning of the process and the trusts. A prior taken alone has none.
TUNING = 4.0
_TRUSTED = 0.5
#: In standard deviations.
_MARGIN = 1.5


def prior_columns(values: Floats, usual: Floats | None = None) -> Floats:
    """(n, A, 2 + J) V₀, Q₀ − V₀ and the Bⱼ, from a prior's (n, A, 1 + J) Q₀ and Bⱼ, and the logger's (n, A) column."""
    level = np.broadcast_to(values[..., :1].mean(axis=1, keepdims=True), values[..., :1].shape)
    return np.concatenate(
        [level, values[..., :1] - level, values[..., 1:], *([] if usual is None else [usual[..., None]])], axis=2
    )


class Posterior(NamedTuple):
    """The posterior mean for one set of targets: c, the (2 + J,) coefficients of the prior's columns, and f + g's
    weights; with the standard deviation of the noise.
    """

    constant: float
    coefficients: Floats
    weights: Floats
    noise: float

    @property
    def speaks_for_untried(self) -> bool:
        """Whether the prior is trusted so far that it may choose an action which the log never tried."""
        return bool(self.coefficients[1] >= _TRUSTED)

    def values(self, features: Features, columns: Floats) -> Floats:
        """(n, A) Q before cost, at rows with these features, and these columns of the prior."""
        own = features.values(self.weights)
        return self.constant + (columns.reshape(own.size, -1) @ self.coefficients).reshape(own.shape) + own


@dataclass(frozen=True, eq=False)
class Trust:
    """A regression beside a prior's (O, A, 2 + J) `columns`. `lam` fixes both trusts."""

    regression: Regression
    columns: Floats
    lam: float | None

    @cached_property
    def _grid(self) -> Floats:
        if not self.columns[..., :2].any():
            return _GRID[:1]
        return _GRID if self.lam is None else np.full((1, 2), self.lam)

    @cached_property
    def _centred(self) -> tuple[Floats, Floats]:
        """The columns at the steps less their means, and those means."""
        logged = self.regression.at_steps(self.columns).astype(float)
        return logged - logged.mean(axis=0), logged.mean(axis=0)

    @cached_property
    def _mimicry(self) -> tuple[Floats, Floats]:
        """The weights with which f + g mimics each column, and the inner products of what it can't."""
        logged = self._centred[0]
        totals = np.column_stack([self.regression.totals(column) for column in logged.T])
        weights = self.regression.covariance @ totals
        return weights, logged.T @ logged - totals.T @ weights

    @cached_property
    def _directions(self) -> tuple[Floats, Floats]:
        """How much the steps tell of β along each of its principal axes, and those axes."""
        information, axes = np.linalg.eigh(self._mimicry[1][2:, 2:])
        return np.maximum(information, 0), axes

    def _search(self, targets: Floats, grid: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """At each pair of trusts: the log evidence, the coefficients and the variance. Last, the weights at 0."""
        n = len(targets)
        regression = self.regression
        mimicry, products = self._mimicry
        centred = targets - targets.mean()
        totals = regression.totals(centred)
        weights = regression.covariance @ totals
        floor = 1e-6 * (centred @ centred) + 1e-30
        reach = centred @ self._centred[0] - totals @ mimicry
        squares = centred @ centred - totals @ weights
        squares = np.maximum(squares - 2 * grid @ reach[:2] + ((grid @ products[:2, :2]) * grid).sum(axis=1), floor)

        # β's prior is in units of reward, so its pull depends on the noise, which is found in turns with it.
        information, axes = self._directions
        along = (reach[2:] - grid @ products[:2, 2:]) @ axes
        along = np.maximum(along, 0) if len(information) == 1 else along
        noise = squares / n
        for _ in range(3 if len(information) else 1):
            ratio = 1 / noise[:, None]
            beta = along * ratio / (1 + information * ratio)
            noise = np.maximum(squares - (beta * along).sum(axis=1), floor) / n
        evidence = -(n * np.log(2 * np.pi * np.e * noise) + np.log1p(information * ratio).sum(axis=1)) / 2
        return evidence - regression.complexity, np.hstack([grid, beta @ axes.T]), noise, weights

    def posterior(self, targets: Floats) -> Posterior:
        """At the trusts with the most evidence. A tie goes to the least."""
        evidence, coefficients, noise, weights = self._search(targets, self._grid)
        best = evidence.argmax()
        chosen = coefficients[best]
        constant = float(targets.mean() - self._centred[1] @ chosen)
        return Posterior(constant, chosen, weights - self._mimicry[0] @ chosen, float(np.sqrt(noise[best])))

    def surely(self, posterior: Posterior) -> float:
        """How far the only β is above 0, less a margin for its doubt."""
        (information,) = self._directions[0]
        return max(float(posterior.coefficients[-1] - _MARGIN / np.sqrt(1 + information / posterior.noise**2)), 0)

    def draws(self, posterior: Posterior, count: int, rng: np.random.Generator) -> list[Posterior]:
        """Draws about a posterior mean, at its trusts and noise."""
        information, axes = self._directions
        deviations = (1 + information / posterior.noise**2) ** -0.5
        beta = (rng.standard_normal((count, len(axes))) * deviations) @ axes.T
        changes = np.hstack([np.zeros((count, 2)), beta])
        root = posterior.noise * np.linalg.cholesky(self.regression.covariance)
        weights = posterior.weights + rng.standard_normal((count, len(root))) @ root.T - changes @ self._mimicry[0].T
        constants = posterior.constant - changes @ self._centred[1]
        each = zip(constants, posterior.coefficients + changes, weights, strict=True)
        return [Posterior(*draw, posterior.noise) for draw in each]

    def score(self, targets: Floats, grid: Floats | None, delta: float) -> Score:
        """The evidence bound's terms at the best trusts of a grid. It is a score here, as the targets are estimates."""
        grid = self._grid if grid is None else grid
        evidence, coefficients, noise, weights = self._search(targets, grid)
        best = evidence.argmax()
        weights = weights - self._mimicry[0] @ coefficients[best]
        regression = self.regression
        precision = regression.kernel.precision()
        kl = regression.complexity + TUNING
        kl += (
            (precision * regression.covariance).sum() - len(weights) + weights @ precision @ weights / noise[best]
        ) / 2
        gained = self._directions[0] / noise[best]
        kl += (np.log1p(gained) - gained / (1 + gained) + coefficients[best, 2:] ** 2).sum() / 2
        fit = float(evidence[best] + kl - TUNING)
        return Score(fit, float(kl), evidence_bound(fit, float(kl), delta))

    def curve(self, targets: Floats, delta: float) -> dict[float, Score]:
        """At each λ, with the best λ_V."""
        return {lam: self.score(targets, _GRID[_GRID[:, 1] == lam], delta) for lam in (np.arange(11) / 10).tolist()}
