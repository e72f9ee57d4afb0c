"""For one step, other learners beside the Gaussian process: it is best on smooth effects, and not on lines or steps.

Each is fitted to what the prior leaves unexplained. They are weighed by how well their left-out effects explain the
rewards, which is the R-loss of Nie and Wager (2021).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from pbppl.core.arrays import Floats, Ints
from pbppl.features.boosting import Boosted, cross_boosted

_PENALTIES = np.logspace(-1, 5, 13)
_MOST_ROUNDS = 300
#: With more actions than this, no effects are boosted, as each action needs trees of its own.
_MOST_ACTIONS = 8
#: The weights of the process, the ridge regression, the boosted rewards and the boosted effects that are averaged over.
_GRID = np.array([(10 - sum(rest), *rest) for rest in product(range(11), repeat=3) if sum(rest) <= 10]) / 10
TUNE = {"alpha": 2.0, "temp": 1.0, "only": None}


@dataclass(frozen=True, eq=False)
class Rivals:
    """What the other learners add to the process, which has the first of the `weights`.

    Attributes:
        linear: (D + 1, A) the ridge regression, with the intercepts last.
        rewards: Trees on the inputs and on a flag for each action.
        effects: For each action, trees of its effect against the logger's other choices. Of two, only the second has.
        unit: Of the trees' outputs.
    """

    weights: Floats
    linear: Floats
    rewards: Boosted
    effects: Sequence[Boosted]
    unit: float

    @classmethod
    def of(cls, inputs: Floats, action: Ints, target: Floats, part: Ints, chances: Floats, process: Floats) -> "Rivals":
        """From N steps. The (N, A) `chances` and the `process`'s values each left out the step's own part."""
        n, n_actions = chances.shape
        unit = float(target.std())
        target = target / unit
        taken = np.eye(n_actions, dtype=np.float32)[action]
        surprise = taken - chances

        ridges = [_ridge(inputs[part != k], action[part != k], target[part != k], n_actions) for k in np.unique(part)]
        ridge = np.choose(part[:, None], [inputs @ each[:-1] + each[-1] for each in ridges])

        rewards, _ = cross_boosted(
            np.hstack([inputs, taken]), target, part, _MOST_ROUNDS, {"min_data_in_leaf": 10, "lambda_l2": 3}
        )
        trees = np.empty((n, n_actions))
        for k, text in enumerate(rewards.texts):
            trees[part == k] = _by_action(Boosted([text]), inputs[part == k], n_actions)

        values = np.stack([process / unit, ridge, trees])
        levels = np.einsum("kna,na->nk", values, chances)
        residual = target - levels @ nnls(np.einsum("kna,na->nk", values, taken), target)[0]

        contrasts = np.zeros((n, n_actions))
        effects = []
        for a in range(n_actions == 2, n_actions if n_actions <= _MOST_ACTIONS else 0):
            gap = surprise[:, a] + 1e-6
            settings = {"learning_rate": 0.1, "num_leaves": int(np.clip(np.sqrt(n) / 10, 4, 32)), "lambda_l2": 5}
            model, contrasts[:, a] = cross_boosted(inputs, residual / gap, part, _MOST_ROUNDS, settings, weight=gap**2)
            effects.append(model)
        values = np.concatenate([values, _advantages(contrasts, chances)[None]])
        weights = _weights(np.einsum("kna,na->nk", values, surprise), residual)
        return cls(weights, _ridge(inputs, action, target, n_actions), rewards, effects, unit)

    def values(self, inputs: Floats, chances: Floats) -> Floats:
        """(n, A) their part of Q. The boosted effects have no level, so they borrow the boosted rewards'."""
        _, on_ridge, on_rewards, on_effects = self.weights
        n_actions = chances.shape[1]
        trees = _by_action(self.rewards, inputs, n_actions)
        contrasts = np.zeros(chances.shape)
        for action, model in enumerate(self.effects, n_actions == 2):
            contrasts[:, action] = model.at(inputs)
        effects = (trees * chances).sum(axis=1, keepdims=True) + _advantages(contrasts, chances)
        ridge = inputs @ self.linear[:-1] + self.linear[-1]
        return self.unit * (on_ridge * ridge + on_rewards * trees + on_effects * effects)


def _by_action(model: Boosted, inputs: Floats, n_actions: int) -> Floats:
    flags = np.eye(n_actions, dtype=np.float32)
    return np.column_stack([model.at(np.hstack([inputs, np.tile(flag, (len(inputs), 1))])) for flag in flags])


def _advantages(contrasts: Floats, chances: Floats) -> Floats:
    """(n, A) over the logger's mean, from each action's effect against its other choices."""
    if chances.shape[1] == 2:
        contrasts = contrasts[:, 1:] * [-1, 1]
    return (1 - chances) * contrasts


def _ridge(inputs: Floats, action: Ints, target: Floats, n_actions: int) -> Floats:
    """(D + 1, A) slopes that the actions share, and then each one's own. Left-out errors choose each penalty."""
    from sklearn.linear_model import RidgeCV

    inputs = inputs.astype(float)
    shared = RidgeCV(_PENALTIES).fit(np.hstack([inputs, 10 * np.eye(n_actions)[action]]), target)
    slopes, levels = np.split(shared.coef_, [inputs.shape[1]])
    linear = np.vstack([np.tile(slopes[:, None], n_actions), shared.intercept_ + 10 * levels])
    for a in np.flatnonzero(np.bincount(action) >= 10):
        rows = inputs[action == a]
        own = RidgeCV(_PENALTIES).fit(rows, target[action == a] - rows @ slopes - linear[-1, a])
        linear[:, a] += np.append(own.coef_, own.intercept_)
    return linear


def _weights(effects: Floats, residual: Floats) -> Floats:
    """The posterior mean of the weights, from the learners' (N, K) left-out effects. The process is the favourite."""
    losses = np.einsum("gk,kl,gl->g", _GRID, effects.T @ effects, _GRID) - 2 * _GRID @ (residual @ effects)
    noise = max(float(residual @ residual + losses.min()) / len(residual), 1e-12)
    if TUNE["only"] is not None:
        return np.eye(4)[TUNE["only"]]
    return softmax(TUNE["alpha"] * _GRID[:, 0] - losses / (2 * noise * TUNE["temp"])) @ _GRID
