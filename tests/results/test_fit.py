import arviz as az
import numpy as np
import pytest

from pbppl import Log, Task, domains, select
from support import dense_values


@pytest.fixture(scope="module")
def fit(chain):
    return select(chain.sample(30, seed=0), chain.task, chain.priors["good"])


def test_the_table_the_estimate_and_arviz_agree(fit, chain):
    table, posterior = fit.policy_table(), fit.to_arviz().posterior
    assert list(table) == ["state", "action", "value", "visits", "trust", "p_best", "basis"]
    assert table.action.tolist() == [chain.task.actions[a] for a in fit.policy]
    assert (table.visits == 30).all()
    np.testing.assert_allclose(table.value, posterior["V"].mean(("chain", "draw")))
    assert float(posterior["J"].mean()) == pytest.approx(fit.evaluate().mean)
    draw = posterior.isel(chain=1, draw=3)
    np.testing.assert_allclose(draw["V"], dense_values(draw["T"].values, chain.task.reward, 0.9, fit.policy))
    assert posterior.action.values.tolist() == list(chain.task.actions)


def test_arviz_diagnoses_it(fit):
    assert float(az.summary(fit.to_arviz(), var_names=["J"])["r_hat"].iloc[0]) < 1.02
    assert "T" not in fit.to_arviz(include_target=False).posterior


def test_other_policies_meet_the_same_draws(fit):
    assert fit.evaluate(fit).mean == fit.evaluate(fit.policy).mean == fit.evaluate().mean
    assert fit.evaluate(dict.fromkeys(range(10), "reset 1")).interval[1] < fit.evaluate().interval[0]


def test_the_printout_fits_one_screen():
    names = [f"\x1b[2J state\n{i}" * 9 for i in range(300)]
    log = Log.from_arrays(names[:-1], names[:7] * 42 + names[:5], names[1:], reward=np.arange(299) % 5)
    lines = str(select(log, Task(0.9), draws=20)).splitlines()
    assert len(lines) <= 32
    assert max(map(len, lines)) <= 100
    assert all(line.isprintable() for line in lines)


def test_leaning_on_the_prior_is_said():
    river = domains.wet_chicken()
    fit = select(river.sample(steps=300, seed=0), river.task, river.priors["simulator"])
    assert any("prior alone" in warning for warning in fit.warnings)
    assert f"{(fit.policy_table().basis == 'prior').sum()} of 25 decisions" in fit.summary()


def test_a_well_covered_fit_has_no_warning(fit):
    assert fit.warnings == []
