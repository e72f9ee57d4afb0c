"""What the logger did in which rows. Its usual choice may be evidence, and what it never tried is unknown."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.features.boosting import SETTINGS, Boosted, cross_boosted

#: A model of the logger must predict its actions better than their frequencies do, by this many nats in all.
_LEAST_GAIN = 3.0
#: The most trees that one model of it has, over all actions.
_MOST_TREES = 200
#: An action is untried in a leaf, of any of this many trees, that has under this share of the tries that its usual
#: rate would give. That rate must give at least this many, and the leaf must have fewer.
_GAP_TREES = 8
_HARDLY = 0.03
_FEWEST_TRIES = 15
#: The logit of an action that is not eligible.
_NEVER = -30.0


@dataclass(frozen=True, eq=False)
class Habits:
    """A logistic regression of the actions, and boosted trees that correct it.

    Attributes:
        linear: (D + 1, A), with the intercepts last.
        gaps: Each action that was not tried everywhere, with trees that are above 0 there. No trees means everywhere.
        unit: The size of the rewards, which scales the chances as a column of the regression.
        bar: What is taken off an untried action. It is more than any could gain.
    """

    linear: Floats
    trees: Boosted
    gaps: Sequence[tuple[int, Boosted]]
    unit: float
    bar: float

    @classmethod
    def of(
        cls, inputs: Floats, action: Ints, eligible: Bools, part: Ints, unit: float, bar: float
    ) -> tuple["Habits", Floats]:
        """From N steps; with their (N, A) chances, each by a model that left its `part` out."""
        n_actions = eligible.shape[1]
        closed = _NEVER * ~eligible
        linear = np.zeros((inputs.shape[1] + 1, n_actions))
        linear[-1] = np.log((np.bincount(action, minlength=n_actions) + 0.1) / (eligible.sum(axis=0) + 1))
        logits = linear[-1] + closed
        trees = Boosted()

        def gain(other: Floats) -> float:
            return float(
                (log_softmax(other, axis=1) - log_softmax(logits, axis=1))[np.arange(len(action)), action].sum()
            )

        free = eligible.sum(axis=1) > 1
        if all(len(np.unique(action[free & (part != k)])) > 1 for k in np.unique(part)):
            models = [
                _logistic(inputs[free & (part != k)], action[free & (part != k)], n_actions) for k in np.unique(part)
            ]
            left_out = np.choose(part[:, None], [inputs @ model[:-1] + model[-1] for model in models]) + closed
            if gain(left_out) > _LEAST_GAIN:
                linear = np.mean(models, axis=0)
                logits = left_out
            settings = {"objective": "multiclass", "num_class": n_actions, "lambda_l2": 2, "learning_rate": 0.25}
            boosted, change = cross_boosted(
                inputs, action, part, max(_MOST_TREES // n_actions, 10), settings, init_score=logits
            )
            if gain(logits + change) > _LEAST_GAIN:
                trees = boosted
                logits = logits + change
        chances = softmax(logits, axis=1)
        gaps = [
            (a, gap)
            for a in range(n_actions)
            if (gap := _gap(inputs, action == a, eligible[:, a], chances[:, a], n_actions))
        ]
        return cls(linear, trees, gaps, unit, bar), chances

    @property
    def vary(self) -> bool:
        """Whether the logger's choice goes by the row."""
        return bool(self.trees.texts) or bool(self.linear[:-1].any())

    def chances(self, inputs: Floats, eligible: Bools) -> Floats:
        """(n, A)."""
        return softmax(inputs @ self.linear[:-1] + self.linear[-1] + self.trees.at(inputs) + _NEVER * ~eligible, axis=1)

    def untried(self, inputs: Floats) -> Bools:
        """(n, A)."""
        untried = np.zeros((len(inputs), self.linear.shape[1]), dtype=bool)
        for action, tree in self.gaps:
            untried[:, action] = tree.at(inputs) > 0.5 if tree.texts else True
        return untried

    def usual(self, chances: Floats) -> Floats | None:
        """(n, A) the chances as a column of the regression, if they vary."""
        return self.unit * (chances - 1 / chances.shape[1]) if self.vary else None

    def penalty(self, inputs: Floats, eligible: Bools) -> Floats:
        """(n, A) the `bar` on each untried action, in rows where an eligible one was tried."""
        untried = self.untried(inputs)
        return self.bar * (untried & (eligible & ~untried).any(axis=1, keepdims=True))


def _logistic(inputs: Floats, action: Ints, n_actions: int) -> Floats:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model = LogisticRegression(max_iter=30, tol=1e-3).fit(inputs / 2, action)
    weights = np.vstack([model.coef_.T / 2, model.intercept_])
    linear = np.zeros((len(weights), n_actions))
    linear[-1] = _NEVER / 3
    linear[:, model.classes_] = np.hstack([-weights, weights]) / 2 if len(model.classes_) == 2 else weights
    return linear


def _gap(inputs: Floats, taken: Bools, eligible: Bools, chance: Floats, n_actions: int) -> Boosted | None:
    """Trees that find the rows in which one action was all but never taken, if there are any."""
    import lightgbm

    if not taken.any():
        return Boosted()
    rate = min(float(taken[eligible].mean()), 1 / n_actions)
    if np.sum(chance[eligible] < rate / 3) * rate < _FEWEST_TRIES / 2:
        return None
    inputs = inputs[eligible]
    taken = taken[eligible]
    # Each tree is grown afresh, on other columns. A split must be clear, so that a region of rare tries stays whole.
    growth = {"num_leaves": 12, "min_data_in_leaf": int(_FEWEST_TRIES / rate), "min_gain_to_split": 3 * rate}
    afresh = {"max_bin": 255, "learning_rate": 1e-6, "feature_fraction_bynode": 0.6}
    trees = lightgbm.train(SETTINGS | growth | afresh, lightgbm.Dataset(inputs, 1.0 * taken), _GAP_TREES)
    found = False
    for tree, leaf in enumerate(trees.predict(inputs, pred_leaf=True, num_threads=1).reshape(len(inputs), -1).T):
        tries = np.bincount(leaf, taken)
        untried = (tries < _HARDLY * rate * np.bincount(leaf)) & (tries < _FEWEST_TRIES)
        found |= bool(untried.any())
        for each, value in enumerate(untried):
            trees.set_leaf_output(tree, each, float(value))
    return Boosted([trees.model_to_string()]) if found else None
