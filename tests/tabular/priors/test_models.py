"""The files in models/. Some are fitted by the tests of the engines instead."""

from dataclasses import replace

import numpy as np
import pytest

from pbppl import Log, domains, read_log, select
from support import ROOT, load

FITTED_ELSEWHERE = {"unknown_strength", "two_simulators", "slip", "old_agent", "bus_increments", "bus_pooling"}
FITTED_ELSEWHERE |= {"logistic_regression", "drug_level", "machine_wear", "hierarchical_logistic", "horseshoe"}
FITTED_ELSEWHERE |= {"published_effect"}
ON_PUDDLE = {"heavy_tailed", "smooth_q"}
BUS = load("examples/bus_engines.py")["task"]()


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({path.stem for path in (ROOT / "models").glob("*.py")} - FITTED_ELSEWHERE))
def test_a_model_is_trusted_on_its_own_domain(name):
    domain = domains.puddle("prior") if name in ON_PUDDLE else domains.chain()
    fit = select(
        domain.sample(20),
        domain.task,
        load(f"models/{name}.py")["prior"],
        engine="auto" if name in ("simulator", "smooth_q") else "svi",
        draws=100,
    )
    assert fit.lam > 0.6
    assert domain.regret(fit) < domain.regret(domain.logging_policy) / 5


@pytest.mark.slow
def test_bus_increments_finds_rust_s_estimates(data):
    log = read_log(data / "bus_engines.csv", where={"group": 4})
    fit = select(log, replace(BUS, tied=None), load("models/bus_increments.py")["prior"], draws=200)
    increments = fit.to_arviz(groups=["posterior"]).posterior["increments"].mean(("chain", "draw"))
    np.testing.assert_allclose(increments, [0.3919, 0.5953, 0.0128], atol=0.01)
    assert fit.lam > 0.8


@pytest.mark.slow
def test_bus_pooling_speaks_where_the_log_is_thin():
    log = Log.from_arrays([0, 0, 1], ["keep"] * 3, [0, 1, 2])
    fit = select(log, BUS, load("models/bus_pooling.py")["prior"], lam=1, draws=400)
    kept = fit.to_arviz(groups=["posterior"]).posterior["T"].sel(state=0, action="keep").mean(("chain", "draw"))
    np.testing.assert_allclose(kept, [0.44, 0.54, 0.02], atol=0.06)
    assert fit.engine == "collapsed nuts"
