"""An estimate of the policy that made a log, for weighing its steps."""

import warnings
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats, Ints

_PARTS = 3
_MOST_ROWS = 10_000


def estimated_chances(inputs: Floats, state: Ints, action: Ints, n_actions: int, seed: int) -> Floats:
    """(O, A) a blend of the actions' frequencies, a logistic regression, a small tree and a forest.

    Each observation's chances come from models that did not see its action, and the blend is the one that then
    predicts the actions best. So a logger that ignores the state is found to do so.
    """
    from sklearn.dummy import DummyClassifier
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.tree import DecisionTreeClassifier

    rng = np.random.default_rng([seed, 8])
    random_state = int(rng.integers(2**31))
    models: list[Any] = [
        DummyClassifier(),
        LogisticRegression(),
        DecisionTreeClassifier(max_leaf_nodes=4, min_samples_leaf=10, random_state=random_state),
        RandomForestClassifier(16, min_samples_leaf=8, max_features=0.5, max_depth=10, random_state=random_state),
    ]
    part = rng.permutation(len(inputs)) % _PARTS
    chances = np.zeros((len(models), len(inputs), n_actions), dtype=np.float32)
    for k in range(min(_PARTS, len(inputs))):
        seen = rng.permutation(np.flatnonzero(part[state] != k))[:_MOST_ROWS]
        asked = np.flatnonzero(part == k)
        if len(taken := np.unique(action[seen])) < 2:
            chances[:, asked] = np.eye(n_actions)[taken if len(taken) else action[0]]
            continue
        for j, model in enumerate(models):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                model.fit(inputs[state[seen]], action[seen])
            chances[j][np.ix_(asked, taken)] = model.predict_proba(inputs[asked])

    some = rng.permutation(len(state))[:_MOST_ROWS]
    likelihood = chances[:, state[some], action[some]] + 1e-4
    blend = np.full(len(models), 1 / len(models))
    for _ in range(200):  # Expectation-maximisation.
        blend *= (likelihood / (blend @ likelihood)).mean(axis=1)
    return np.tensordot(blend.astype(np.float32), chances, 1)
