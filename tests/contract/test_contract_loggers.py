"""A competent logger's choices count as evidence."""

import numpy as np
import pandas as pd
import pytest

from pbppl import Log, Task, read_log, select


def gain_over_expert(columns, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(-2, 2, (2, 2000)) + 0.5
    means = 0.3 * np.sin(1.5 * x[:, None] + [0, 2.1, 4.2]) + 0.2 * np.sin(2 * y[:, None] + [1, 3, 5])
    logger = 0.03 + 0.91 * np.eye(3)[means.argmax(axis=1)]
    action = rng.multinomial(1, logger).argmax(axis=1)
    rows = pd.DataFrame({"x": x, "y": y, "cell": (4 * x + y + 8).astype(int), "action": action})
    rows["reward"] = means[np.arange(len(x)), action] + rng.normal(size=len(x))
    chosen = select(read_log(rows, columns=columns), Task(horizon=1)).act(rows).to_numpy(int)
    return means[np.arange(len(x)), chosen].mean() - (logger * means).sum(axis=1).mean()


@pytest.mark.parametrize("columns", [{"state": "cell"}, {"features": ["x", "y"]}], ids=["table", "features"])
def test_the_default_policy_keeps_up_with_an_expert(columns):
    assert np.mean([gain_over_expert(columns, seed) for seed in range(4)]) > 0.01


def test_a_state_that_was_never_reached_follows_the_habit_of_those_that_pay_like_it():
    """Restricting costs at once. The logger does so from level 2 on, and level 4 never came."""
    level = np.tile(np.arange(4), 30)
    restricts = 1 * (level >= 2)
    log = Log.from_arrays(level, restricts, np.where(restricts, level - 1, level + 1))
    task = Task(0.9, states=5, actions=2, reward=-(2.0 ** np.arange(5))[:, None] - [0, 0.5], terminal=[])
    assert select(log, task).policy[4] == 1
    assert select(log, task, caution=0).policy[4] == 0
