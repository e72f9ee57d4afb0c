"""The peer for measurements: fitted Q-iteration with extremely randomised trees, from scikit-learn."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

from pbppl import Task


def fitted_trees(table: pd.DataFrame, task: Task, seed: int) -> Callable[[pd.DataFrame], np.ndarray]:
    """20 trees with 5 rows a leaf, on the columns and the action; 2/(1 − γ) iterations, and at most 100."""
    names = [name.removeprefix("next_") for name in table if name.startswith("next_")]
    actions = np.array(task.actions)
    forest = ExtraTreesRegressor(20, min_samples_leaf=5, random_state=np.random.RandomState(seed))

    def values(frame: pd.DataFrame) -> np.ndarray:
        rows = pd.get_dummies(frame).to_numpy(dtype=float)
        every = np.column_stack([np.repeat(rows, len(actions), axis=0), np.tile(actions, len(rows))])
        return forest.predict(every).reshape(len(rows), -1)

    logged = np.column_stack([pd.get_dummies(table[names]).to_numpy(dtype=float), table["action"]])
    after = table[[f"next_{name}" for name in names]]
    forest.fit(logged, table["reward"])
    for _ in range(0 if task.horizon else min(round(2 / (1 - task.gamma)), 100)):
        forest.fit(logged, table["reward"] + task.gamma * ~table["terminated"] * values(after).max(axis=1))
    return lambda frame: actions[values(frame).argmax(axis=1)]
