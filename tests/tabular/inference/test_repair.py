"""The repair of a prior that misjudges an action, and what a prior is said to add."""

import numpy as np
import pytest

import pbppl
from pbppl import Log, Task, priors, select
from pbppl.results.summary import sections
from pbppl.tabular.inference import repair
from support import random_problem

ACTIONS = ["wait", "call", "visit"]


def world(seed, n):
    T, _, counts = random_problem(seed, 30, n=n, branching=6)
    reward = np.broadcast_to(np.random.default_rng(seed).random(30), T.shape)
    task = Task(0.5, states=30, actions=ACTIONS, reward=reward, start=np.full(30, 1 / 30), terminal=[])
    return pbppl.domains.Domain("", task, T, {}, np.full((30, 3), 1 / 3)), Log.from_counts(counts)


def tilted(domain, tilts):
    X = domain.task.reward + 0.5 * domain.optimal.V
    X = X - (domain.T * X).sum(2, keepdims=True)
    T = domain.T * np.exp(np.reshape(tilts, (-1, 1)) * X / np.sqrt((domain.T * X**2).sum(2, keepdims=True)))
    return T / T.sum(2, keepdims=True)


def findings(fit):
    return [warning for warning in fit._learned.fitting_warnings if warning.startswith("The prior is too")]


def test_the_tilts_have_a_proper_prior():
    """Otherwise what the KL pays for choosing them would not keep the bound."""
    assert np.exp(repair.LOG_PRIOR).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("tilts", "told"),
    [([0, 0.8, 0], "hopeful about action 'call'"), ([0, 0, -0.8], "gloomy about action 'visit'"), ([0.6] * 3, "every")],
)
def test_a_misjudged_action_is_named_and_put_right(tilts, told):
    domain, log = world(0, 15)
    prior = priors.dirichlet(tilted(domain, tilts), 200)
    fit = select(log, domain.task, prior)
    (finding,) = findings(fit)
    assert told in finding
    assert fit.lam > 0.7
    mean = fit._learned.belief.mean().dense(30)[0].reshape(domain.T.shape)
    assert np.abs(mean - domain.T).mean() < np.abs(tilted(domain, tilts) - domain.T).mean() / 2
    assert not findings(select(log, domain.task, prior, lam="global"))


def test_a_repair_reaches_pairs_that_the_log_never_tried():
    domain, _ = world(1, 1)
    counts = np.random.default_rng(0).multinomial(20, domain.T)
    counts[15:, 1] = 0
    prior = priors.dirichlet(tilted(domain, [0, 1.5, 0]), 50)
    repaired = select(Log.from_counts(counts), domain.task, prior)
    declared = select(Log.from_counts(counts), domain.task, prior, lam=1)
    assert domain.regret(repaired) < domain.regret(declared) / 3


def test_a_true_prior_is_not_accused():
    worlds = [world(seed, 10) for seed in range(20)]
    assert sum(len(findings(select(log, each.task, priors.dirichlet(each.T, 20)))) for each, log in worlds) <= 1


def test_a_repaired_fit_keeps_the_declared_prior_and_its_finding_in_a_file(tmp_path):
    domain, log = world(0, 15)
    T = tilted(domain, [0, 0.8, 0])
    select(log, domain.task, priors.dirichlet(T, 200), draws=40).save(tmp_path / "fit.nc")
    fit = pbppl.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(fit._learned.belief.prior_mean().dense(30)[0].reshape(T.shape), T)
    assert any("too hopeful about action 'call'" in warning for warning in fit.warnings)


def test_a_prior_that_knows_only_the_support_is_trusted_but_said_to_add_nothing():
    domain, log = world(0, 8)
    flat = select(log, domain.task, priors.dirichlet((domain.T > 0) / 6, 6), draws=40)
    true = select(log, domain.task, priors.dirichlet(domain.T, 50), draws=40)
    assert flat.lam > 0.8
    assert dict(sections(flat._assessment))["It adds"].startswith("nothing")
    assert 5 < int(dict(sections(true._assessment))["It adds"].partition("%")[0]) < 40


def test_the_most_visited_pairs_find_the_tilts_of_a_large_problem(monkeypatch):
    domain, log = world(0, 200)
    prior = priors.dirichlet(tilted(domain, [0, 0.8, 0]), 50)
    monkeypatch.setattr(repair, "_MOST_CELLS", 900)
    (finding,) = findings(select(log, domain.task, prior))
    assert finding.startswith("The prior is too hopeful about action 'call'")


def test_a_mistaken_inflow_is_corrected_though_more_is_neither_better_nor_worse(monkeypatch):
    level = np.arange(21)

    def walk(drift):
        T = np.exp(-0.5 * (level - (level[:, None] + drift + np.array([-1, 1]))[..., None]) ** 2 / 1.5**2)
        return T / T.sum(axis=-1, keepdims=True)

    task = Task(0.9, reward=np.tile(-((level[:, None] - 10.0) ** 2), 2), start=10, terminal=[])
    log = pbppl.domains.Domain("", task, walk(0), {}, np.full((21, 2), 0.5)).sample(8)
    fit = select(log, task, priors.dirichlet(walk(1.2), 30))
    assert any("all in one direction" in warning for warning in fit.warnings)
    monkeypatch.setattr("pbppl.tabular.inference.repair._DIRECTIONS", np.array([0, -np.inf]))
    assert fit.objective > select(log, task, priors.dirichlet(walk(1.2), 30)).objective + 20
