"""`Surface`: Q-values as plain data, regressed on a simulator's outcomes under every action."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from pbppl.core.arrays import Floats, Ints
from pbppl.features.encoding import Encoding
from pbppl.features.kernel import CHUNK, Basis, spread_rows

#: How many centres a regression has, and how many stand in for them while its length scales are tuned.
_CENTRES = 250
_TUNING_CENTRES = 100
_TUNING_ROWS = 1500
_EVALUATIONS = 15


class Design(NamedTuple):
    """The terms of a ridge regression: Matérn features, and the inputs themselves times `linear`."""

    basis: Basis
    linear: float

    @classmethod
    def of(cls, logs: Floats, centres: Floats, owner: Ints) -> "Design":
        """`logs` has the log of each column's inverse length scale, of the basis's amplitude, and of `linear`."""
        return cls(Basis(centres, np.exp(logs[:-2])[owner], float(np.exp(logs[-2]))), float(np.exp(logs[-1])))

    @classmethod
    def over(
        cls, logs: Floats, inputs: Floats, owner: Ints, rng: np.random.Generator, count: int = _CENTRES
    ) -> "Design":
        """With centres that are spread over some rows."""
        scale = np.exp(logs[:-2])[owner].astype(np.float32)
        return cls.of(logs, spread_rows(inputs, scale, count, rng), owner)

    def terms(self, inputs: Floats) -> Floats:
        """(n, M)."""
        return np.hstack([self.basis.features(inputs), np.float32(self.linear) * inputs])


@dataclass(frozen=True, eq=False)
class Surface:
    """Q is an `offset`, a level that the actions share, and each action's advantage.

    The last two are regressions of their own, so noise that is common to the actions never blurs their differences.

    Attributes:
        designs, weights: For the level, with (M, 1) weights, and for the advantages, with (M, A).
    """

    encoding: Encoding
    designs: tuple[Design, ...]
    weights: tuple[Floats, ...]
    offset: float

    def values(self, frame: pd.DataFrame) -> Floats:
        """(n, A) Q at any rows."""
        inputs = self.encoding.inputs(frame)
        q = np.full((len(frame), self.weights[1].shape[1]), self.offset)
        for start in range(0, len(frame), CHUNK):
            part = slice(start, start + CHUNK)
            for design, weights in zip(self.designs, self.weights, strict=True):
                q[part] += design.terms(inputs[part]) @ weights
        return q


def ridge(terms: Floats) -> Floats:
    """(M, n) the matrix that turns targets into the weights of their regression."""
    double = terms.astype(float)
    return cho_solve(cho_factor(double.T @ double + np.eye(terms.shape[1])), double.T).astype(np.float32)


def first_logs(n_columns: int) -> Floats:
    """The hyperparameters to begin with, as `Design.of` takes them."""
    return np.append(np.full(n_columns, -np.log(n_columns) / 2), [1.0, 0.0])


def tuned(logs: Floats, inputs: Floats, owner: Ints, targets: Floats, rng: np.random.Generator) -> Floats:
    """Hyperparameters under which (n, k) targets have more evidence than under `logs`."""
    if not targets.std():
        return logs
    some = rng.permutation(len(inputs))[:_TUNING_ROWS]
    centres = Design.over(logs, inputs, owner, rng, _TUNING_CENTRES).basis.centres
    inputs = inputs[some]
    targets = targets[some] / targets.std()
    k = targets.shape[1]
    m = len(centres)

    def loss(trial: Floats) -> tuple[float, Floats]:
        design = Design.of(trial, centres, owner)
        single = design.terms(inputs)
        terms = single.astype(float)
        factor = cho_factor(terms.T @ terms + np.eye(terms.shape[1]))
        spread = terms @ cho_solve(factor, np.eye(terms.shape[1]))
        weights = spread.T @ targets
        error = targets - terms @ weights
        noise = ((error**2).sum() + (weights**2).sum()) / targets.size + 1e-6
        slope = k * spread - error @ weights.T / noise
        scales, amplitude = design.basis.gradient(inputs, single[:, :m], slope[:, :m].astype(np.float32))
        gradient = np.append(np.bincount(owner, scales), [amplitude, (terms[:, m:] * slope[:, m:]).sum()])
        value = targets.size / 2 * np.log(noise) + k * np.log(factor[0].diagonal()).sum()
        return value / targets.size, gradient / targets.size

    bounds = [(-5, 2)] * (len(logs) - 2) + [(-3, 5), (-5, 3)]
    options = {"maxfun": _EVALUATIONS, "maxiter": _EVALUATIONS, "ftol": 1e-4}
    return minimize(loss, logs, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x
