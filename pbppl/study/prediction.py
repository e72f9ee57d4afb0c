"""Predicting an action or an outcome from what was known beforehand, always by models that did not see the row."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.sparse import csr_array, hstack

from pbppl.core.arrays import Floats, Ints
from pbppl.data.features import is_category, values_of

#: The most rows that one model is fitted to.
_MOST_ROWS = 20_000
#: With more labels than this, fewer models are fitted, and to fewer rows.
_FEW_LABELS = 8
#: A number bends at this many of its quantiles, and time at each of these many.
_KNOTS = 5
_TIME_KNOTS = (3, 9, 33, 129, 513, 2049)


class Inputs(NamedTuple):
    """The same n rows in two forms, and the inverse penalties to try on the first.

    Attributes:
        linear: For linear models, whose penalty pools a column's categories or a time's periods as random effects.
        compact: For trees, or `None` if none are wanted.
    """

    linear: Any
    compact: Any
    penalties: tuple[float, ...] = (1.0,)

    @classmethod
    def of(cls, columns: Sequence[pd.Series], times: Sequence[Floats] = ()) -> "Inputs":
        """From columns of numbers or categories, and from times. No category is merged or dropped."""
        linear = []
        compact = []
        for column in columns:
            values = values_of(column)
            missing = np.isnan(values)
            compact.append(np.where(missing, -1, _shares(values)))
            if is_category(column):
                linear.append(_flags(np.where(missing, 0, values + 1).astype(int)))
                continue
            amounts = np.clip(values, *np.nanquantile(values, [0.005, 0.995])) if not missing.all() else values
            amounts = np.nan_to_num((amounts - pd.Series(amounts).mean()) / (pd.Series(amounts).std() or 1))
            linear += [csr_array(np.column_stack([amounts, missing])), _hats(compact[-1].clip(0), _KNOTS)]
        for time in times:
            compact.append(_shares(time))
            most = min(len(time) / 8, 4 * len(np.unique(time)))
            linear += [_hats(compact[-1], knots) for knots in _TIME_KNOTS if knots <= max(most, 3)]
        return cls(hstack(linear, format="csr"), np.column_stack(compact).astype(np.float32), (0.03, 0.3, 3.0))


def _shares(values: Floats) -> Floats:
    """Each value's rank, from 0 to 1."""
    return pd.Series(values).rank(pct=True).to_numpy()


def _flags(codes: Ints) -> csr_array:
    return csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _hats(shares: Floats, knots: int) -> csr_array:
    """The basis of functions that are straight between evenly spaced knots."""
    place = shares * (knots - 1)
    below = np.minimum(place.astype(int), knots - 2)
    rows = np.tile(np.arange(len(place)), 2)
    heights = np.append(1 - (place - below), place - below)
    return csr_array((heights, (rows, np.append(below, below + 1))), shape=(len(place), knots))


def parts_of(cluster: Ints, count: int, seed: int) -> Ints:
    """Whole clusters, dealt at random into this many parts."""
    labels, index = np.unique(cluster, return_inverse=True)
    return np.random.default_rng([seed, 7]).permutation(len(labels))[index] % count


def predicted_chances(
    inputs: Inputs, part: Ints, row: Ints, label: Ints, weight: Floats, n_labels: int, seed: int
) -> Floats:
    """(n, L) each label's chance at every row, from a blend of frequencies, logistic regressions, a tree and a forest.

    The blend is the one that predicts best, so a label that has nothing to do with the inputs is found to be so.

    Args:
        part: (n,) each row is predicted from the other parts.
        row, label, weight: (N,) the rows at which a label was seen, those labels, and how much each counts.
    """
    from sklearn.dummy import DummyClassifier
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.tree import DecisionTreeClassifier

    rng = np.random.default_rng([seed, 8])
    state = int(rng.integers(2**31))
    forest = RandomForestClassifier(16, min_samples_leaf=8, max_features=0.5, max_depth=10, random_state=state)
    penalties = inputs.penalties if n_labels <= _FEW_LABELS else (1.0,)
    most = _MOST_ROWS // 2 * min(4 * _FEW_LABELS, n_labels) // n_labels
    models: list[tuple[Any, Any]] = [
        (DummyClassifier(), inputs.linear),
        *((LogisticRegression(C=penalty, max_iter=50), inputs.linear) for penalty in penalties),
        (DecisionTreeClassifier(max_leaf_nodes=4, min_samples_leaf=10, random_state=state), inputs.compact),
        (forest, inputs.compact),
    ]
    models = [(model, columns) for model, columns in models if columns is not None]
    chances = np.zeros((len(models), len(part), n_labels), dtype=np.float32)
    for k in np.unique(part):
        seen = rng.permutation(np.flatnonzero(part[row] != k))[:most]
        asked = np.flatnonzero(part == k)
        if len(taken := np.unique(label[seen])) < 2:
            chances[:, asked] = np.eye(n_labels)[taken if len(taken) else label[0]]
            continue
        for j, (model, columns) in enumerate(models):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                warnings.filterwarnings("ignore", "'C' was deprecated")  # Its successor needs scikit-learn 1.10.
                model.fit(columns[row[seen]], label[seen], sample_weight=weight[seen] if np.ptp(weight) else None)
            chances[j][np.ix_(asked, taken)] = model.predict_proba(columns[asked])

    some = rng.permutation(len(row))[:_MOST_ROWS]
    likelihood = chances[:, row[some], label[some]] + 1e-4
    blend = np.full(len(models), 1 / len(models))
    for _ in range(200):  # Expectation-maximisation.
        blend *= np.average(likelihood / (blend @ likelihood), axis=1, weights=weight[some])
    return np.tensordot(blend.astype(np.float32), chances, 1)


def predicted_means(inputs: Inputs, part: Ints, row: Ints, outcome: Floats, seed: int) -> Floats:
    """(N,) the mean of each outcome, which was seen at that `row`, from a blend of ridge regressions and a forest."""
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import Ridge

    rng = np.random.default_rng([seed, 17])
    forest = RandomForestRegressor(24, min_samples_leaf=8, max_features=0.5, random_state=int(rng.integers(2**31)))
    models: list[tuple[Any, Any]] = [(Ridge(1 / penalty), inputs.linear) for penalty in inputs.penalties]
    models.append((forest, inputs.compact))
    level = outcome.mean()
    means = np.zeros((len(row), len(models)))
    for k in np.unique(part[row]):
        seen = rng.permutation(np.flatnonzero(part[row] != k))[:_MOST_ROWS]
        asked = np.flatnonzero(part[row] == k)
        for j, (model, columns) in enumerate(models if len(seen) else []):
            means[asked, j] = model.fit(columns[row[seen]], outcome[seen] - level).predict(columns[row[asked]])
    return level + means @ nnls(means, outcome - level)[0]
