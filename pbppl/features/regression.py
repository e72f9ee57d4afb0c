"""The posterior of the Gaussian process for any targets, and the hyperparameters that give them the most evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.features.kernel import CHUNK, Features, Kernel

#: The standard deviation of the Normal prior on each hyperparameter, about its first value.
_HYPER_SD = 1.5
_EVALUATIONS = 10


@dataclass(frozen=True, eq=False)
class Regression:
    """N steps, each an `action` at one of the O observations whose `features` are given."""

    kernel: Kernel
    features: Features
    state: Ints
    action: Ints

    def _design(self, steps: Ints) -> Floats:
        """The features that these steps' actions use."""
        return np.hstack([self.features.shared[self.state[steps]], self.features.own[self.state[steps]]])

    @cached_property
    def _factor(self) -> Floats:
        """The Cholesky factor of the weights' posterior precision."""
        total = self.kernel.precision()
        for action in range(self.kernel.n_actions):
            steps = np.flatnonzero(self.action == action)
            used = np.ix_(*[self.kernel.used_by(action)] * 2)
            for start in range(0, len(steps), CHUNK):
                design = self._design(steps[start : start + CHUNK]).astype(float)
                total[used] += design.T @ design
        return np.linalg.cholesky(total)

    @cached_property
    def covariance(self) -> Floats:
        """(M, M) of the weights, in units of the noise."""
        lower = lapack.dpotri(self._factor, lower=True)[0]
        return lower + np.tril(lower, -1).T

    @cached_property
    def complexity(self) -> float:
        """Half the log determinant of the targets' covariance: what the evidence charges for flexibility."""
        actions = np.linalg.slogdet(self.kernel.correlation()[0])[1] * len(self.kernel.own)
        return float(np.log(self._factor.diagonal()).sum() + actions / 2)

    @cached_property
    def _cell(self) -> Ints:
        return self.state * self.kernel.n_actions + self.action

    def at_steps(self, table: Floats) -> Floats:
        """(N, ...) from (O, A, ...)."""
        return table.reshape(-1, *table.shape[2:])[self._cell]

    def totals(self, targets: Floats) -> Floats:
        """(M,) Φᵀy. The posterior mean of the weights is `covariance` times this."""
        shape = len(self.features.own), self.kernel.n_actions
        return self.features.totals(sum_by(self._cell, targets, shape[0] * shape[1]).reshape(shape))

    def loss(self, targets: Floats, inputs: Floats, owner: Ints) -> tuple[float, Floats]:
        """Minus the log evidence at the best noise, and its gradient in the hyperparameters of `Kernel.of`."""
        kernel = self.kernel
        m = len(kernel.shared)
        k = len(kernel.own)
        weights = self.covariance @ self.totals(targets)
        error = targets - self.at_steps(self.features.values(weights))
        noise = (error @ error + weights @ kernel.precision() @ weights) / len(targets) + 1e-12

        moments = self.covariance + np.outer(weights, weights) / noise
        slope = np.empty((len(targets), m + k), dtype=np.float32)
        for action in range(kernel.n_actions):
            steps = np.flatnonzero(self.action == action)
            used = kernel.used_by(action)
            explained = self._design(steps) @ self.covariance[np.ix_(used, used)].astype(np.float32)
            slope[steps] = explained - np.outer(np.float32(error[steps] / noise), np.float32(weights[used]))
        shared = kernel.shared.gradient(inputs[self.state], self.features.shared[self.state], slope[:, :m])
        own = kernel.own.gradient(inputs[self.state], self.features.own[self.state], slope[:, m:])

        correlation, change = kernel.correlation()
        inverse = np.linalg.inv(correlation)
        between = np.einsum("aibi->ab", moments[m:, m:].reshape(kernel.n_actions, k, kernel.n_actions, k))
        likeness = ((k * inverse - inverse @ between @ inverse) * change).sum() / 2
        scales = [np.bincount(owner, part[0]) for part in (shared, own)]
        gradient = np.concatenate([*scales, [shared[1], own[1], likeness]])
        return float(len(targets) / 2 * np.log(noise) + self.complexity), gradient


def first_hyperparameters(n_columns: int) -> Floats:
    """Length scales of e standard deviations, a shared part as large as the noise, and smaller own parts."""
    return np.append(np.full(2 * n_columns, -1.0), [0.0, -1.0, -1.0])


def tuned(logs: Floats, like: Kernel, owner: Ints, inputs: Floats, action: Ints, targets: Floats) -> Floats:
    """Hyperparameters with more evidence than `logs`, at the centres of `like`. `inputs` has a row for each step."""
    first = first_hyperparameters(owner[-1] + 1)
    centres = like.shared.centres, like.own.centres
    standard = (targets - targets.mean()) / (targets.std() or 1)

    def loss(trial: Floats) -> tuple[float, Floats]:
        kernel = Kernel.of(trial, centres, owner, like.places)
        regression = Regression(kernel, kernel.features(inputs), np.arange(len(inputs)), action)
        value, gradient = regression.loss(standard, inputs, owner)
        distance = (trial - first) / _HYPER_SD
        return value + float(distance @ distance) / 2, gradient + distance / _HYPER_SD

    bounds = [(-6, 2)] * (len(logs) - 3) + [(-5, 3)] * 2 + [(-5, 4)]
    options = {"maxfun": _EVALUATIONS, "maxiter": _EVALUATIONS, "ftol": 1e-4}
    return minimize(loss, logs, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x
