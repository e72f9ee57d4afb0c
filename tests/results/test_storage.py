import pickle
import re

import h5netcdf
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from pbppl import InputError, Log, Task, compare, domains, load, priors, select
from pbppl.tabular.bounds import Evidence
from support import ROOT, assert_same_result, random_problem

T, R, COUNTS = random_problem(0, 3, 2, n=8)
LOG, TASK = Log.from_counts(COUNTS), Task(0.9, reward=R)
FIXTURE = ROOT / "tests" / "releases" / "v0_1_0" / "first_comparison.nc"


def gaussian():
    numpyro.sample("Q", dist.MultivariateNormal(np.full(6, 7.0), np.eye(6) + 1))


def hierarchy():
    numpyro.sample("T", dist.Dirichlet(numpyro.sample("a/b", dist.LogNormal(2.0, 1.0)) * T))


def awkward():
    labels = [("<script>", 1), ("$x$", 2.5), ("a/b", 3), ("北", 4)] * 6
    return Log.from_arrays(
        labels[:-1],
        ["=1+1", "\x00"] * 11 + ["=1+1"],
        labels[1:],
        reward=np.arange(23) % 5,
        terminated=np.arange(23) % 7 == 6,
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: select(LOG, TASK, priors.dirichlet(T, 5), bound="paper", draws=40),
        lambda: select(LOG, TASK, gaussian, draws=40, baseline=None),
        lambda: select(awkward(), Task(0.9, reward_range=(0, 4)), holdout=0.3, draws=40),
        pytest.param(lambda: select(LOG, TASK, hierarchy, lam=1, draws=40), marks=pytest.mark.slow),
    ],
    ids=["paper", "gaussian", "labels", "nuts"],
)
def test_a_loaded_fit_is_the_original(make, tmp_path, monkeypatch):
    monkeypatch.setattr(Evidence, "grid", (0.0, 1.0))  # Saving runs the sampler once for each λ.
    fit = make()
    fit.save(tmp_path / "fit.nc")
    assert_same_result(load(tmp_path / "fit.nc"), fit)
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_a_loaded_comparison_is_the_original(tmp_path):
    chain = domains.chain()
    comparison = compare(chain.sample(5), chain.task, {"a/b": chain.priors["good"], "北": lambda: 1 / 0}, draws=20)
    comparison.save(tmp_path / "all.nc")
    loaded = load(tmp_path / "all.nc")
    pd.testing.assert_frame_equal(loaded.table, comparison.table)
    assert (str(loaded), loaded._page()) == (str(comparison), comparison._page())


def test_results_pickle_before_and_after_their_costly_parts():
    def closure():
        numpyro.sample("T", dist.Dirichlet(5 * T))

    fit = select(LOG, TASK, closure, draws=40)
    assert_same_result(pickle.loads(pickle.dumps(fit)), fit)
    assert_same_result(pickle.loads(pickle.dumps(fit)), fit)
    comparison = compare(LOG, TASK, {"closure": closure}, draws=40)
    assert str(pickle.loads(pickle.dumps(comparison))) == str(comparison)


def test_a_broadcast_reward_is_pickled_at_its_stored_size():
    task = Task(0.9, reward=np.broadcast_to(np.arange(1000.0), (1000, 2, 1000)))
    assert len(pickle.dumps(task)) < 20_000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(task)).reward, task.reward)


def test_format_1_opens_without_resolving_anything(monkeypatch):
    monkeypatch.setattr("pbppl.tabular.problem.steps.Steps.of", None)
    assert load(FIXTURE.with_name("tied.nc")).policy_table().visits.sum() > 0


def test_format_version_1_still_opens():
    """The file holds an exact, a collapsed, a Q and an empty prior. It must never be rewritten."""
    comparison = load(FIXTURE)
    printed = FIXTURE.with_suffix(".txt").read_text(encoding="utf-8")
    assert "never checked on held-out data" in " ".join(str(comparison).split())
    for number in re.findall(r"-?\d[\d.,]*\d", printed):
        assert number in comparison.summary()
    for name in comparison:
        fit = comparison[name]
        assert (fit.value.method, fit.improvement.method) == ("posterior", "posterior")
        assert fit.evaluate(fit.policy).mean == pytest.approx(comparison.table.belief[name])
        assert fit.to_arviz().log_likelihood.sizes["observation"] > 0


def test_bad_files(tmp_path):
    path, content = tmp_path / "fit.nc", FIXTURE.read_bytes()
    for broken, message in (
        (content[: len(content) // 2], "truncated"),
        (b"state,action\n", "not a result"),
        (b"", "not a result"),
    ):
        path.write_bytes(broken)
        with pytest.raises(InputError, match=message):
            load(path)
    for attributes, message in (
        ({}, "not a result"),
        ({"pbppl_format": 4}, "version 4.*Upgrade"),
        ({"pbppl_format": 1}, "damaged"),
    ):
        with h5netcdf.File(path, "w") as file:
            file.attrs.update(attributes)
        with pytest.raises(InputError, match=message):
            load(path)
    with pytest.raises(InputError, match="can't be opened"):
        load(tmp_path / "gone.nc")
    with pytest.raises(InputError, match="can't be written"):
        load(FIXTURE).save(tmp_path / "no folder" / "fit.nc")
