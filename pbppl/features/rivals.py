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
from pbppl.study.statistics import centred

_PENALTIES = np.logspace(-1, 5, 13)
_MOST_ROUNDS = 300
#: An action with fewer rows than this gets no slopes of its own.
_FEWEST_ROWS = 5
#: With more actions than this, no effects are boosted, as each action needs trees of its own.
_MOST_ACTIONS = 8
#: The weights of the process, the ridge regression, the boosted rewards and the boosted effects that are averaged over.
_GRID = np.array([(10 - sum(rest), *rest) for rest in product(range(11), repeat=3) if sum(rest) <= 10]) / 10
#: The log prior odds of each having all the weight. Those that are tuned on the very rows that test them start behind.
_HANDICAPS = np.array([-8.0, 0.0, -2.0, -6.0])


@dataclass(frozen=True, eq=False)
class Rivals:
    """What the other learners add to the process, which has the first of the `weights`.

    Attributes:
        linear: (D + 1, A) the ridge regression, with the intercepts last.
        rewards: Trees on the inputs and on a flag for each action.
        effects: For each action, trees of its effect against the logger's other choices. Of two, only the second has.
        unit: Of the trees' outputs.
        error: The root mean square error of all the learners together, on the steps that each left out.
    """

    weights: Floats
    linear: Floats
    rewards: Boosted
    effects: Sequence[Boosted]
    unit: float
    error: float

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
        explained = np.einsum("kna,na->nk", values, surprise)
        weights = _weights(explained, residual)
        error = unit * float(np.std(residual - explained @ weights))
        return cls(weights, _ridge(inputs, action, target, n_actions), rewards, effects, unit, error)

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
    """(D + 1, A) each action's slopes, drawn towards those of all actions or towards 0. Left-out errors choose."""
    inputs = inputs.astype(float)
    within = np.column_stack([centred(column, action) for column in inputs.T])
    slopes = _best_ridge(within, centred(target, action), [np.zeros(inputs.shape[1])])[:-1]
    linear = np.tile(np.append(slopes, np.mean(target - inputs @ slopes))[:, None], n_actions)
    for a in np.flatnonzero(np.bincount(action) >= _FEWEST_ROWS):
        linear[:, a] = _best_ridge(inputs[action == a], target[action == a], [slopes, 0 * slopes])
    return linear


def _best_ridge(inputs: Floats, target: Floats, centres: Sequence[Floats]) -> Floats:
    """(D + 1,) at the centre and the penalty with the least error on left-out rows.

    One decomposition serves them all. scikit-learn's `RidgeCV` took a tenth of a whole fit's time.
    """
    means = inputs.mean(axis=0)
    spread, axes = np.linalg.eigh((inputs - means).T @ (inputs - means))
    turned = (inputs - means) @ axes
    shrinking = 1 / (spread[:, None] + _PENALTIES)
    leverage = 1 / len(target) + turned**2 @ shrinking
    fits = []
    for centre in centres:
        rest = target - target.mean() - (inputs - means) @ centre
        weights = (rest @ turned)[:, None] * shrinking
        errors = (((rest[:, None] - turned @ weights) / (1 - leverage)) ** 2).sum(axis=0)
        fits.append((errors.min(), centre + axes @ weights[:, errors.argmin()]))
    slopes = min(fits, key=lambda fit: fit[0])[1]
    return np.append(slopes, target.mean() - means @ slopes)


def _weights(effects: Floats, residual: Floats) -> Floats:
    """The posterior mean of the weights, from the learners' (N, K) left-out effects."""
    losses = np.einsum("gk,kl,gl->g", _GRID, effects.T @ effects, _GRID) - 2 * _GRID @ (residual @ effects)
    noise = max(float(residual @ residual + losses.min()) / len(residual), 1e-12)
    return softmax(_GRID @ _HANDICAPS - losses / (2 * noise)) @ _GRID
