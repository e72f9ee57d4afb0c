"""`pbppl.paper`, against closed forms and brute force on tiny MDPs."""

import itertools

import numpy as np
import pytest
from scipy import stats

from pbppl import InputError, Log, Task, paper, priors, select, solve
from pbppl.tabular.bounds.coupled import effective_share
from support import dense_values, dirichlet_model, random_problem

GAMMA, R = 0.3, np.array([[0.0, 0.02], [1.0, 0.97]])
P = np.array([[0.8, 0.3], [0.35, 0.7]])  # The chance of entering state 0.
T = np.stack([P, 1 - P], axis=-1)
ALPHA = np.array([[[2, 2], [2, 3]], [[1, 2], [3, 2.0]]])
TASK, PRIOR, LOG = Task(GAMMA, reward=R), dirichlet_model(ALPHA), Log.from_counts(np.round(1000 * T))
READY = priors.dirichlet(T, 4)
POLICIES = np.array(list(itertools.product((0, 1), repeat=2)))


def best_by_enumeration(models, reward=R):
    """The index in POLICIES of each (2, 2, 2) model's best policy."""
    state, paid = (
        np.arange(2),
        np.broadcast_to(reward, (len(models), 2, 2)) if reward.ndim == 2 else (models * reward).sum(-1),
    )
    values = [np.linalg.solve(np.eye(2) - GAMMA * models[:, state, p], paid[:, state, p, None]) for p in POLICIES]
    return np.sum(values, axis=(2, 3)).argmax(axis=0)


@pytest.fixture(scope="module")
def masses():
    """Every policy's prior mass, on a grid of 18⁴ equally likely models."""
    quantiles = [stats.beta(*a).ppf((np.arange(18) + 0.5) / 18) for a in ALPHA.reshape(4, 2)]
    p = np.stack(np.meshgrid(*quantiles), axis=-1).reshape(-1, 2, 2)
    return np.bincount(best_by_enumeration(np.stack([p, 1 - p], axis=-1))) / len(p)


def penalty(kl, delta, k=(1 - GAMMA) ** 2 / GAMMA):
    return np.sqrt((kl + np.log(4 * 2 * 1000 / delta)) / (999 * k**2 / 2))


def test_equations_8_and_9_agree_with_a_grid_of_models(masses):
    for policy, exact in zip(POLICIES, masses, strict=True):
        mass = paper.support_mass(TASK, PRIOR, policy, delta=0.001)
        assert mass.estimate == pytest.approx(exact, abs=0.015)
        assert mass.lower < exact
        assert stats.binom.sf(round(10_000 * mass.estimate) - 1, 10_000, mass.lower) == pytest.approx(0.001)
    bound = paper.support_bound(LOG, TASK, PRIOR, {0: 1, 1: 1}, delta=0.002)
    assert bound.kl == pytest.approx(-np.log(mass.lower))
    assert bound.empirical == pytest.approx(dense_values(T, R, GAMMA, policy).mean())
    assert bound.objective == pytest.approx(bound.empirical - penalty(bound.kl, 0.001))
    assert (bound.policy.tolist(), bound.proven, bound.warnings) == ([1, 1], True, ())


@pytest.mark.parametrize("reward", [R, R[:, :, None] + [-0.1, 0.1]], ids=["by row", "by outcome"])
def test_no_model_within_the_margin_has_another_policy(reward):
    task, steps = Task(GAMMA, reward=reward), np.array(list(itertools.product(np.linspace(-1, 1, 5), repeat=4)))

    def policies_within(radius):
        p = np.clip(P + radius / 2 * steps.reshape(-1, 2, 2), 0, 1)
        return set(best_by_enumeration(np.stack([p, 1 - p], axis=-1), reward))

    theta, best = paper.margin(task, T), solve(task, T)
    assert theta == pytest.approx(paper.proven_k(task) * np.abs(np.diff(best.Q)).min() / 2)
    assert len(policies_within(theta)) == 1
    assert len(policies_within(8 * theta)) > 1
    regrets = sorted((best.V - dense_values(T, reward, GAMMA, p)).max() for p in POLICIES)
    assert theta <= paper.proven_k(task) * regrets[1] / 2  # The paper's η is the second-best policy's regret.


def test_the_margin_bound_is_the_ball_s_exact_mass_with_two_outcomes(masses):
    bound, theta = paper.margin_bound(LOG, TASK, PRIOR), paper.margin(TASK, T)
    beta = stats.beta(ALPHA[..., 0], ALPHA[..., 1])
    assert bound.kl == pytest.approx(-np.log(beta.cdf(P + theta / 2) - beta.cdf(P - theta / 2)).sum())
    assert bound.kl > -np.log(masses[best_by_enumeration(T[None])[0]])
    assert bound.objective == pytest.approx(solve(TASK, T).V.mean() - penalty(bound.kl, 0.05))
    bold = paper.margin_bound(LOG, TASK, READY, k=50)
    assert bold.kl == paper.margin_bound(LOG, TASK, READY).kl
    assert (bound.proven, bold.proven) == (True, False)


@pytest.mark.parametrize(
    ("row", "alpha"),
    [
        ([0.2, 0.5, 0.3], [1, 2, 3]),
        ([0, 0.5, 0.5], [0.2, 2, 1]),
        ([0, 1, 0], [0.3, 2, 0.3]),
        ([0.05, 0.45, 0.5], [0, 1, 1]),
    ],
)
def test_the_ball_s_mass_is_a_close_lower_bound(row, alpha):
    draws = np.random.default_rng(0).dirichlet(alpha, 200_000)
    exact = (np.abs(draws - row).sum(axis=1) <= 0.3).mean()
    prior = priors.dirichlet(np.tile(alpha, (3, 1, 1)) / sum(alpha), sum(alpha))
    ours = np.exp(paper.log_ball_mass(Task(0.9, reward=np.eye(3, 1)), prior, np.tile(row, (3, 1, 1)), 0.3) / 3)
    assert exact / 4 < ours < 1.02 * exact


def test_a_mass_too_small_for_a_float_keeps_its_log():
    task, even = Task(0.9, reward=[[0], [1]]), np.full((2, 1, 2), 0.5)
    far = paper.log_ball_mass(task, priors.dirichlet(even * [1.8, 0.2], 10_000), even, 1e-6)
    assert far == pytest.approx(2 * (stats.beta(9000, 1000).logpdf(0.5) + np.log(1e-6)), abs=0.1)
    assert paper.log_ball_mass(task, priors.dirichlet(even, 2), even, 1e-12) == pytest.approx(
        2 * np.log(1e-12), abs=1e-3
    )
    assert paper.log_ball_mass(task, priors.dirichlet(even * [2, 0], 2), even, 0.1) == -np.inf


def test_a_tie_or_an_unseen_policy_gives_no_bound_and_says_why():
    tied = paper.margin_bound(LOG, Task(GAMMA, reward=[[0, 0], [1, 1]]), READY, np.full((2, 2, 2), 0.5))
    unseen = paper.support_bound(LOG, TASK, priors.dirichlet(T, 1e4), 1 - solve(TASK, T).policy, draws=50)
    assert tied.objective == unseen.objective == -np.inf
    assert "tied" in tied.warnings[0]
    assert "Raise `draws`" in unseen.warnings[0]
    assert not paper.margin_bound(LOG, TASK, priors.from_log(LOG, 5)).proven


def test_the_formulas_are_those_that_select_uses():
    truth, reward, counts = random_problem(0, 4, 2, n=5)
    log, task = Log.from_counts(counts), Task(0.9, reward=reward)
    model = paper.empirical_model(log, task)
    np.testing.assert_allclose(model, counts / 5)
    np.testing.assert_allclose(paper.bellman(task, model, reward), reward + 0.9 * model @ reward.max(axis=1))
    row = select(log, task, priors.dirichlet(truth, 5), bound="paper", draws=8).curve.iloc[-1]
    assert row.objective == paper.theorem2(row.empirical, row.kl, n_states=4, n_min=5, k=paper.proven_k(task))
    row = select(log, task, priors.normal(10 * reward, 1), bound="paper", draws=8).curve.iloc[-1]
    sizes = {"n_states": 4, "n_actions": 2, "n_min": 5, "gamma": 0.9}
    assert -row.objective == pytest.approx(paper.theorem3(-row.empirical / 10, row.kl, c=10 * np.ptp(reward), **sizes))
    assert paper.proven_c(task) == pytest.approx(10 * np.ptp(reward))


def test_importance_weights_are_density_ratios():
    drawn, wanted = ALPHA[0], ALPHA[0] + [[1, 0], [0.5, 1]]
    draws = np.stack([np.random.default_rng(i).dirichlet(a, 20_000) for i, a in enumerate(drawn)], axis=1)
    ratio = np.prod(
        [stats.beta(*b).pdf(x) / stats.beta(*a).pdf(x) for a, b, x in zip(drawn, wanted, draws[..., 0].T, strict=True)],
        axis=0,
    )
    weights = paper.importance_weights(draws, drawn, wanted)
    np.testing.assert_allclose(weights, ratio / ratio.sum())
    share = effective_share(drawn.ravel(), wanted.ravel(), np.array([0, 0, 1, 1]))
    assert paper.effective_sample_size(weights) / 20_000 == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paper.theorem2(1, -1, n_states=2, n_min=5, k=1), "kl must be"),
        (lambda: paper.theorem2(1, 1, n_states=2, n_min=1, k=1), "n_min must be at least 2"),
        (lambda: paper.margin_bound(LOG, TASK, READY, k=0), "k must be a positive"),
        (lambda: paper.margin_bound(TASK, LOG, READY), r"the order is \(log, task\)"),
        (lambda: paper.margin_bound(LOG, TASK, priors.normal(R, 1)), "Dirichlet.*is on Q"),
        (lambda: paper.support_bound(LOG, TASK, READY, np.full((2, 2), 0.5)), "deterministic"),
        (lambda: paper.support_mass(TASK, READY, [0, 0], delta=2), "delta must be"),
        (lambda: paper.log_ball_mass(TASK, READY, T, np.nan), "radius must be"),
        (lambda: paper.margin(Task(1, reward=R, terminal=[1]), T), "below 1"),
        (lambda: paper.proven_k(Task(0.9)), "known rewards"),
        (lambda: paper.bellman(TASK, T, [1, 2]), "Q has shape"),
        (lambda: paper.empirical_model(Log.from_arrays([0], [0], [1]), TASK), "none in 3 pairs"),
        (lambda: paper.importance_weights([[0.5, 0.5]], [1, 0], [1, 1]), "Draw afresh"),
        (lambda: paper.importance_weights([[0, 1]], [1, 1], [2, 1]), "underflowed"),
        (lambda: paper.effective_sample_size([0, 0]), "positive entry"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_tied_rows_and_listed_successors_count_once():
    """Each action's two rows share one Beta, and the third slot is padding."""
    successors = np.tile([0, 1, -1], (2, 2, 1))
    task, shared = Task(GAMMA, reward=R, successors=successors, tied=[[0, 1], [0, 1]]), [[0.8, 0.2, 0], [0.3, 0.7, 0]]
    prior = priors.dirichlet([[0.5, 0.5, 0]] * 2, 2)
    assert paper.log_ball_mass(task, prior, shared, 0.1) == pytest.approx(2 * np.log(0.1))
    bound, theta = paper.margin_bound(LOG, task, prior), paper.margin(task, paper.empirical_model(LOG, task))
    assert bound.kl == pytest.approx(-2 * np.log(theta))
