"""How strong a hidden cause would have to be, against DoubleML's own sensitivity analysis."""

import numpy as np
import pandas as pd
import pytest

from pbppl import Task, certify, read_log


@pytest.mark.parametrize("state", [{"state": "segment"}, {"features": ["x"]}], ids=["table", "features"])
def test_robustness_is_doublemls(state):
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.linear_model import LinearRegression, LogisticRegression

    rng = np.random.default_rng(0)
    segment = rng.integers(4, size=2000)
    action = 1 * (rng.random(2000) < 1 / (1 + np.exp(1 - 0.6 * segment)))
    rows = pd.DataFrame({"segment": segment, "x": 1.0 * segment, "action": action})
    rows["reward"] = 0.5 * segment + 0.3 * action + rng.normal(size=2000)

    peer = DoubleMLIRM(DoubleMLData(rows, "reward", "action", ["x"]), LinearRegression(), LogisticRegression())
    peer.set_sample_splitting([(np.flatnonzero(rows.index % 5 != k), np.arange(k, 2000, 5)) for k in range(5)])
    peer.fit().sensitivity_analysis()
    gain = certify(read_log(rows, columns=state), Task(horizon=1), 1, baseline=0).improvement
    assert gain.mean == pytest.approx(peer.coef[0], abs=0.3 * peer.se[0])
    assert gain.robustness == pytest.approx(peer.sensitivity_params["rv"][0], rel=0.06)
