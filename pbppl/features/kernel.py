"""The Gaussian process on Q-values: a part f(x) that the actions share, and a part g(x, a) of each one's own.

Each part is a constant plus a Matérn 3/2 process, with its own length scale for every column, and is kept to the span
of a few logged rows. Its features are whitened, so that their weights are standard Normal in units of the noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.special import expit

from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import Label

_JITTER = 1e-4
#: This many rows are worked on at a time, to bound the memory.
CHUNK = 1 << 12


def _squared_distances(rows: Floats, centres: Floats) -> Floats:
    squares = rows @ (-2 * centres.T)
    squares += (rows**2).sum(axis=1, keepdims=True)
    squares += (centres**2).sum(axis=1)
    return np.abs(squares, out=squares)


def _matern(rows: Floats, centres: Floats) -> tuple[Floats, Floats]:
    """The covariance, and minus twice its slope in the squared distance."""
    distance = np.sqrt(_squared_distances(rows, centres))
    decay = np.exp(-distance)
    return 1 + (1 + distance) * decay, decay


def _squared_gaps(weight: Floats, rows: Floats, centres: Floats) -> Floats:
    """(D,) Σᵢⱼ weightᵢⱼ (rowᵢ − centreⱼ)²."""
    return weight.sum(axis=1) @ rows**2 + weight.sum(axis=0) @ centres**2 - 2 * ((weight @ centres) * rows).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Basis:
    """One part's features, from (m, D) `centres` and (D,) inverse length scales."""

    centres: Floats
    scale: Floats
    amplitude: float

    def __len__(self) -> int:
        return len(self.centres)

    @cached_property
    def _whitening(self) -> Floats:
        centres = self.centres * self.scale
        lower = np.linalg.cholesky(_matern(centres, centres)[0] + _JITTER * np.eye(len(self)))
        return (self.amplitude * solve_triangular(lower, np.eye(len(self)), lower=True).T).astype(np.float32)

    def _scaled(self, inputs: Floats) -> Floats:
        return inputs * self.scale.astype(np.float32)

    def features(self, inputs: Floats) -> Floats:
        """(n, m), in single precision."""
        centres = self._scaled(self.centres)
        features = np.empty((len(inputs), len(self)), dtype=np.float32)
        for start in range(0, len(inputs), CHUNK):
            part = slice(start, start + CHUNK)
            features[part] = _matern(self._scaled(inputs[part]), centres)[0] @ self._whitening
        return features

    def nearest(self, inputs: Floats) -> tuple[Ints, Floats]:
        """(n,) each row's nearest centre, and its distance in length scales."""
        centres = self._scaled(self.centres)
        which = np.empty(len(inputs), dtype=int)
        distance = np.empty(len(inputs))
        for start in range(0, len(inputs), CHUNK):
            part = slice(start, start + CHUNK)
            squares = _squared_distances(self._scaled(inputs[part]), centres)
            which[part] = squares.argmin(axis=1)
            distance[part] = np.sqrt(squares.min(axis=1))
        return which, distance

    def gradient(self, inputs: Floats, features: Floats, slope: Floats) -> tuple[Floats, float]:
        """From a loss's `slope` in the features, to its gradient in the logs of `scale` and `amplitude`."""
        rows = self._scaled(inputs)
        centres = self._scaled(self.centres)
        whitening = self._whitening
        inner = features.T @ slope
        across = (slope @ whitening.T) * _matern(rows, centres)[1]
        among = whitening @ inner @ whitening.T * _matern(centres, centres)[1] / (2 * self.amplitude**2)
        return _squared_gaps(among, centres, centres) - _squared_gaps(across, rows, centres), float(inner.trace())


def action_places(actions: Sequence[Label]) -> Ints:
    """(A,) the ranks of actions that are numbers, such as doses. Names have no order, so all are neighbours at 0."""
    if all(isinstance(action, int | float) for action in actions):
        return np.argsort(np.argsort(np.array(actions)))
    return np.zeros(len(actions), dtype=int)


@dataclass(frozen=True, eq=False)
class Kernel:
    """Both parts. Their M weights are the shared part's, and then each action's own.

    Attributes:
        places: Each action's, from `action_places`.
        likeness: The log odds of the correlation between the own parts of two actions that are neighbours.
    """

    shared: Basis
    own: Basis
    places: Ints
    likeness: float

    @classmethod
    def of(cls, logs: Floats, centres: tuple[Floats, Floats], owner: Ints, places: Ints) -> "Kernel":
        """`logs` holds each part's log inverse length scales by column, the two log amplitudes, and `likeness`."""
        scales = np.exp(logs[:-3].reshape(2, -1))[:, owner]
        shared, own = (Basis(centres[j], scales[j], float(np.exp(logs[j - 3]))) for j in range(2))
        return cls(shared, own, places, float(logs[-1]))

    @property
    def n_actions(self) -> int:
        return len(self.places)

    def correlation(self) -> tuple[Floats, Floats]:
        """(A, A) between the actions, and its slope in `likeness`."""
        lag = np.maximum(np.abs(self.places[:, None] - self.places), 1 - np.eye(self.n_actions, dtype=int))
        neighbours = expit(self.likeness)
        return neighbours**lag, lag * neighbours**lag * (1 - neighbours)

    def precision(self) -> Floats:
        """(M, M) of the weights."""
        return block_diag(
            np.eye(len(self.shared)), np.kron(np.linalg.inv(self.correlation()[0]), np.eye(len(self.own)))
        )

    def used_by(self, action: int) -> Ints:
        """The positions of the weights that one action's values depend on."""
        own = len(self.shared) + action * len(self.own) + np.arange(len(self.own))
        return np.concatenate([np.arange(len(self.shared)), own])

    def features(self, inputs: Floats) -> "Features":
        return Features(self.shared.features(inputs), self.own.features(inputs))


@dataclass(frozen=True, eq=False)
class Features:
    """Both parts' features of n rows."""

    shared: Floats
    own: Floats

    def values(self, weights: Floats) -> Floats:
        """(n, A) f + g."""
        m = self.shared.shape[1]
        single = weights.astype(np.float32)
        return (self.shared @ single[:m])[:, None] + self.own @ single[m:].reshape(-1, self.own.shape[1]).T

    def totals(self, mass: Floats) -> Floats:
        """(M,) the sum of each weight's feature under an (n, A) mass: the transpose of `values`."""
        single = mass.astype(np.float32)
        return np.concatenate([single.sum(axis=1) @ self.shared, (single.T @ self.own).ravel()], dtype=float)

    def deviations(self, covariance: Floats) -> Floats:
        """(n, A) the standard deviation of f + g, if its weights have this covariance."""
        m = self.shared.shape[1]
        k = self.own.shape[1]
        single = covariance.astype(np.float32)
        blocks = [slice(start, start + k) for start in range(m, len(single), k)]
        variance = np.empty((len(self.own), len(blocks)), dtype=np.float32)
        for start in range(0, len(variance), CHUNK):
            part = slice(start, start + CHUNK)
            shared = self.shared[part]
            own = self.own[part]
            crossed = shared @ single[:m]
            common = np.einsum("nm,nm->n", crossed[:, :m], shared)
            for action, block in enumerate(blocks):
                rest = 2 * crossed[:, block] + own @ single[block, block]
                variance[part, action] = common + np.einsum("nk,nk->n", rest, own)
        return np.sqrt(np.abs(variance))


def spread_rows(inputs: Floats, scale: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Up to `count` distinct rows, each drawn by its squared distance from those before it.

    This is k-means++ seeding. scikit-learn's takes so long for each row that a whole fit took nearly twice the time.
    """
    scaled = inputs * scale
    chosen = [int(rng.integers(len(inputs)))]
    squares = np.full(len(inputs), np.inf)
    for draw in rng.random(count - 1):
        gaps = scaled - scaled[chosen[-1]]
        squares = np.minimum(squares, np.einsum("nd,nd->n", gaps, gaps))
        total = squares.cumsum()
        if not total[-1]:
            break
        chosen.append(int(np.searchsorted(total, draw * total[-1])))
    return inputs[chosen]
