import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers

from pbppl import InputError, Log, Task, priors, read_log, select, temper
from support import dirichlet_model, log_marginal, random_problem

T, R, COUNTS = random_problem(0, branching=3)
LOG, TASK = Log.from_counts(COUNTS), Task(0.9, reward=R)


def concentration(model):
    return np.asarray(handlers.trace(handlers.seed(model, 0)).get_trace()["T"]["fn"].concentration)


def in_plates():
    with numpyro.plate("state", 5, dim=-2), numpyro.plate("action", 3, dim=-1):
        numpyro.sample("T", dist.Dirichlet(10 * T))


def as_event():
    numpyro.sample("T", dist.Dirichlet(10 * T).to_event(2))


def of_task(task):
    assert (len(task.states), task.start.shape) == (5, (5,))
    numpyro.sample("T", dist.Dirichlet(10 * jnp.asarray(T, dtype=jnp.float32)))


@pytest.mark.parametrize("model", [in_plates, as_event, of_task, priors.dirichlet(T.astype(np.float32), 10)])
def test_ways_to_declare_one_prior(model):
    assert select(LOG, TASK, model, lam=1).objective == pytest.approx(log_marginal(COUNTS, 10 * T).sum() - np.log(20))


def test_a_plate_repeats_one_row():
    def model():
        with numpyro.plate_stack("pair", (5, 3)):
            numpyro.sample("T", dist.Dirichlet(np.arange(1.0, 6)))

    expected = log_marginal(COUNTS, np.arange(1.0, 6)).sum() - np.log(20)
    assert select(LOG, TASK, model, lam=1).objective == pytest.approx(expected)


@pytest.mark.parametrize("model", [in_plates, as_event, priors.dirichlet(T, 10)])
def test_temper(model):
    def unwrapped(tempered):
        fn = handlers.trace(handlers.seed(tempered, 0)).get_trace()["T"]["fn"]
        return getattr(fn, "base_dist", fn).concentration

    np.testing.assert_allclose(unwrapped(temper(model, 0.3)), 3 * T + 0.7 / 5, rtol=1e-6)
    np.testing.assert_allclose(unwrapped(temper(model, 0.3, bound="paper")), 3 * T, rtol=1e-6)
    twice = select(LOG, TASK, temper(model, 0.5), lam=0.6)
    assert twice.objective == pytest.approx(select(LOG, TASK, model, lam=0.3).objective)


def test_the_reference_covers_only_listed_successors():
    task = Task(0.9, successors=[[[0, 1, -1]], [[1, -1, -1]]])
    tempered = temper(priors.dirichlet([[[1, 0, 0]], [[1, 0, 0]]], 4), 0.5, task=task)
    np.testing.assert_allclose(concentration(tempered)[:, 0], [[2.25, 0.25, 0], [2.5, 0, 0]])


def test_a_prior_from_a_log_aligns_by_label():
    old = priors.from_log(Log.from_arrays(list("bbbb"), list("xxxx"), list("aaab")), 8)
    log = Log.from_arrays(list("bba"), list("xxx"), list("aba"))
    fit = select(log, Task(0.9, states=["b", "c", "a"], reward=np.zeros((3, 1))), old, lam=1)
    expected = log_marginal(np.array([1, 1]), np.array([2.0, 6])) + np.log(1 / 3)
    assert fit.objective == pytest.approx(expected - np.log(20))
    assert fit.policy_table().basis.tolist() == ["data", "none", "data"]
    np.testing.assert_allclose(concentration(old)[:, 0], [[0.5, 0.5], [6, 2]])


def test_a_prior_from_the_fitted_log_is_refused(tmp_path, chain):
    log, other = chain.sample(steps=300, seed=0), chain.sample(steps=300, seed=1)
    assert select(log, chain.task, priors.from_log(other, 10)).lam > 0
    for copied in (log, other + log):
        with pytest.raises(InputError, match="overlaps"):
            select(log, chain.task, priors.from_log(copied, 10))
    log.to_frame().to_csv(tmp_path / "log.csv")
    part = read_log(tmp_path / "log.csv", where={"action": "forward"})
    with pytest.raises(InputError, match="overlaps.*lines of"):
        select(read_log(tmp_path / "log.csv"), chain.task, priors.from_log(part, 10))


def altered(value):
    array = T.copy()
    array[1, 2, 0] = value
    return array


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dirichlet_model(np.ones((5, 3, 4))), r"shape \(5, 3, 4\).*needs shape \(5, 3, 5\)"),
        (lambda: dirichlet_model(np.ones(5)), r"shape \(5,\)"),
        (lambda: dirichlet_model(altered(np.nan)), "NaN at state 1, action 2, next state 0"),
        (lambda: dirichlet_model(altered(-1)), "negative.*state 1, action 2"),
        (lambda: lambda: numpyro.sample("P", dist.Dirichlet(T)), "no site named 'T'.*'P'"),
        (lambda: lambda: 1 / 0, "raised ZeroDivisionError.*test_priors.py"),
        (lambda: lambda a, b: None, "needs the arguments a, b"),
        (lambda: T, "priors.dirichlet"),
        (lambda: priors.dirichlet(altered(np.nan), 1), "NaN"),
        (lambda: priors.dirichlet(1.01 * T, 1), "sum to 1"),
        (lambda: priors.dirichlet(T * (np.arange(3) > 0)[:, None], 1), "sums to 0 at state 0, action 0"),
        (lambda: priors.dirichlet(T, -1), "strength"),
        (lambda: priors.from_log(Log.from_arrays([9], [0], [0]), 1), "unknown state 9"),
        (lambda: temper(in_plates, 2), "lam"),
        (lambda: temper(in_plates, 0, bound="paper"), "no distribution"),
    ],
)
def test_bad_priors(make, message):
    with pytest.raises(InputError, match=message):
        select(LOG, TASK, make())


def test_tied_rows_need_one_belief():
    with pytest.raises(InputError, match="differs between state 0, action 0 and state 0, action 1"):
        select(LOG, Task(0.9, reward=R, tied=np.zeros((5, 3))), in_plates)


def test_no_global_setting_changes():
    before = dict(jax.config.values)
    str(select(LOG, TASK, in_plates))
    with pytest.raises(InputError):
        select(LOG, TASK, lambda: 1 / 0)
    assert dict(jax.config.values) == before
    assert jnp.ones(1).dtype == np.float32
    with pytest.raises(ValueError, match="concentration"):
        dist.Dirichlet(np.array([-1.0, 1]))


def test_a_ready_made_prior_needs_no_jax():
    code = "import sys; from pbppl.cli import main; main(['demo', 'chain']); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
