"""The Bellman guarantee, its radii and their shares of δ, against a general solver and plain iteration."""

from itertools import product
from math import comb

import numpy as np
import pytest
from scipy import optimize
from scipy.special import logsumexp, rel_entr, xlogy

from pbppl import Log, Task, certify, priors, select, solve
from pbppl.tabular.guarantees import bellman, radii
from pbppl.tabular.guarantees.bellman import worst_means
from support import GRID, log_marginal, random_problem, sample_of

pytestmark = pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # From the solver in older SciPy.


def worst_mean(counts, X, radius):
    """min p · X over the KL ball, by a general solver on the primal problem."""
    n = counts.sum()
    ball = {"type": "ineq", "fun": lambda p: radius / n - rel_entr(counts / n, p).sum()}
    total = {"type": "eq", "fun": lambda p: p.sum() - 1}
    start = (counts + 0.1) / (counts + 0.1).sum()
    return optimize.minimize(
        lambda p: p @ X, start, bounds=[(1e-12, 1)] * len(X), constraints=[ball, total], tol=1e-12
    ).fun


@pytest.mark.parametrize("seed", range(6))
def test_the_dual_matches_the_primal(seed):
    rng = np.random.default_rng(seed)
    counts, X, radius = rng.multinomial(10 + 20 * seed, rng.dirichlet(np.ones(5) / 2)), rng.normal(size=5), 3.0
    seen = counts > 0
    (ours,), _, _ = worst_means(
        np.zeros(seen.sum(), dtype=int), X[seen], 1.0 * counts[seen], X.min()[None], np.array([radius])
    )
    assert ours == pytest.approx(worst_mean(counts, X, radius), abs=1e-5)


def plain_bellman(counts, R, policy, radius):
    """At γ = 0.5, for (S,) actions or (S, A) probabilities."""
    V, policy = np.full(len(R), 2 * R.min()), np.eye(R.shape[1])[policy] if np.ndim(policy) == 1 else policy
    for _ in range(16):
        Q = np.zeros(R.shape)
        for s, a in np.argwhere(policy):
            Q[s, a] = worst_mean(counts[s, a], R[s, a] + 0.5 * V, np.broadcast_to(radius, R.shape)[s, a])
        V = (policy * Q).sum(axis=1)
    return V


def first_radius(n, share):
    return np.log(1 / share) + 0.5 * np.log(n + 1) + np.log(2)


def third_radius(counts, share, alpha=None):
    levels = [log_marginal(counts, np.full(3, 1 / 3))]
    if alpha is not None:
        levels += [log_marginal(counts, lam * alpha + (1 - lam) / 3) + np.log(0.1) for lam in GRID[1:]]
    best = xlogy(counts, counts / counts.sum(-1, keepdims=True)).sum(-1)
    return np.log(1 / share) + best - logsumexp(levels, axis=0) - np.log(0.5)


def test_the_first_radius_by_plain_iteration():
    _, R, counts = random_problem(0, 3, 2, n=40)
    guarantee = certify(Log.from_counts(counts), Task(0.5, reward=R), [0, 1, 1], delta=0.1)
    V = plain_bellman(counts, R, [0, 1, 1], first_radius(40, 0.05 / 3))
    np.testing.assert_allclose(guarantee.per_state, V, atol=1e-4)


@pytest.mark.parametrize(("strength", "swapped"), [(1, False), (300, False), (1, True)])
def test_the_second_and_third_radii_by_plain_iteration(strength, swapped):
    T, _, counts = random_problem(1, 3, 2, n=400)
    R, believed = np.tile([[0], [0.3], [1]], 2), T[:, ::-1] if swapped else T
    task = Task(0.5, reward=R)
    fit = select(Log.from_counts(counts), task, priors.dirichlet(believed, strength))
    k = (fit.policy != solve(task, believed).policy).sum()
    assert (k > 0) == swapped
    mass = 0.5 / 8 + 0.5 / (k + 1) / (k + 2) / comb(3, k)
    radius = np.minimum(first_radius(400, 0.025 * mass / 3), third_radius(counts, 0.025 / 6, strength * believed))
    V = plain_bellman(counts, R, fit.policy, radius)
    assert (fit.guarantee.lower, fit.guarantee.method) == (pytest.approx(V.mean(), abs=1e-4), "bellman")


@pytest.mark.parametrize("source", ["given", "fit", "logged"])
def test_the_policy_and_the_baseline_each_get_half_of_delta(source):
    _, R, counts = random_problem(2, 3, 2, n=400)
    log, task = Log.from_counts(counts), Task(0.5, reward=R)
    half, third = select(log, task, delta=0.05), third_radius(counts, 0.05 / 6)
    if source == "given":
        baseline, negated = [1, 0, 1], certify(log, Task(0.5, reward=-R), [1, 0, 1], delta=0.05).lower
    elif source == "fit":
        radius = np.minimum(first_radius(400, 0.025 / 16 / 3), third + np.log(2))
        baseline, negated = half, plain_bellman(counts, -R, half.policy, radius).mean()
    else:
        baseline, negated = "logged", plain_bellman(counts, -R, np.full((3, 2), 0.5), third).mean()
    gain = select(log, task, baseline=baseline, delta=0.1).improvement.lower
    assert gain == pytest.approx(half.guarantee.lower + negated, abs=1e-4)


STARTS = np.array([25, 10, 5])
EPISODES = Log.from_arrays(np.repeat([0, 1, 2], STARTS), [0] * 40, [1, 2] * 20, truncated=[True] * 40)


def test_an_undeclared_start_is_one_more_row():
    sample = sample_of(EPISODES, Task(0.5, reward=[[0], [1], [2]], terminal=[]))
    log_delta, counts = np.log(0.1), np.array([[0, 13, 12], [0, 5, 5], [0, 2, 3], STARTS])
    for found, expected in [
        (radii.fixed_policy(sample, np.ones(3), log_delta), first_radius(counts.sum(axis=1), 0.1 / 4)),
        (radii.weighted_policy(sample, np.log(0.3), log_delta), first_radius(counts.sum(axis=1), 0.1 * 0.3 / 4)),
        (radii.any_policy(sample, None, log_delta), third_radius(counts, 0.1 / 4)),
    ]:
        np.testing.assert_allclose([*found.pairs, found.start], expected)


@pytest.mark.parametrize("states", [3, None])
def test_an_undeclared_start_may_be_in_the_worst_state_that_could_exist(states):
    log = Log.from_arrays(EPISODES.state, [0] * 40, EPISODES.next_state, reward=[1] * 40, truncated=[True] * 40)
    sample = sample_of(log, Task(0.5, states=states, reward_range=(0, 1), terminal=[]))
    start, V = bellman.bellman_guarantee(sample, np.ones(3), radii.Radii(np.ones(3), 30))
    counts, X = (STARTS, V) if states else (np.append(STARTS, 0), np.append(V, 0))
    assert start == pytest.approx(worst_mean(counts, X, 30), abs=1e-5)


def test_a_state_with_no_policy_still_takes_its_rows_shares():
    sample = sample_of(EPISODES, Task(0.5, reward=np.ones((3, 2)), start=0, terminal=[]))
    found = radii.fixed_policy(sample, np.array([1.0, 0, 1, 0, 0, 0]), np.log(0.1))
    assert found.pairs[0] == pytest.approx(first_radius(25, 0.1 / 4))


def test_values_that_the_search_overshoots_are_not_returned(monkeypatch):
    _, R, counts = random_problem(0, 3, 2, n=40)
    arguments = Log.from_counts(counts), Task(0.5, reward=R), [0, 1, 1]
    settled, step = certify(*arguments).per_state, bellman.rough_fixed_point
    monkeypatch.setattr(bellman, "rough_fixed_point", lambda *system: step(*system) + 0.05)
    np.testing.assert_allclose(certify(*arguments).per_state, settled, atol=1e-3)


def test_the_prior_over_policies_sums_to_at_most_1():
    choices = np.array([3, 1, 2, 4])
    policies = [np.array(policy) for policy in product(*map(range, choices))]
    assert 0.85 < sum(np.exp(radii.log_policy_mass(choices, policy > 0)) for policy in policies) <= 1


def test_rows_of_undeclared_states_share_delta_in_order_of_discovery():
    log = Log.from_arrays(list("cab"), [0] * 3, list("abb"), reward=[0, 1, 1])
    found = radii.fixed_policy(sample_of(log, Task(0.5, reward_range=(0, 1))), np.ones(3), np.log(0.1))
    np.testing.assert_allclose([found.start, *found.pairs], np.log(np.array([2, 12, 20, 6]) / 0.1 * 2 * 2**0.5))


def test_the_third_radius_codes_endings_with_total_probability_1():
    task, total = Task(0.5, reward=np.arange(4).reshape(2, 1, 2), start=0, terminal=None), 0
    for steps in product(product(range(2), repeat=2), repeat=3):
        next_state, ended = np.transpose(steps)
        log = Log.from_arrays([0] * 3, [0] * 3, next_state, terminated=ended)
        best = xlogy(n := np.unique(2 * next_state + ended, return_counts=True)[1], n / 3).sum()
        total += np.exp(best + np.log(2) - radii.any_policy(sample_of(log, task), None, 0.0).pairs[0] + np.log(2))
    assert total == pytest.approx(1)


def plain_backwards(counts, R, policy, radius):
    """For (H, S) actions at γ = 0.9, and radii that broadcast to (H, S, A)."""
    V = np.zeros(len(R))
    radius = np.broadcast_to(radius, (len(policy), *R.shape))
    for step in reversed(range(len(policy))):
        V = np.array(
            [worst_mean(counts[s, a], R[s, a] + 0.9 * V, radius[step, s, a]) for s, a in enumerate(policy[step])]
        )
    return V


def test_a_horizon_shares_delta_among_its_steps():
    _, R, counts = random_problem(0, 3, 2, n=40)
    policy = np.array([[0, 1, 1], [1, 1, 0], [0, 0, 0], [1, 0, 1]])
    guarantee = certify(Log.from_counts(counts), Task(0.9, horizon=4, reward=R), policy, delta=0.1)
    V = plain_backwards(counts, R, policy, first_radius(40, 0.05 / 12))
    np.testing.assert_allclose(guarantee.per_state, V, atol=1e-4)


def test_a_learned_policy_pays_only_for_the_steps_after_each():
    _, R, counts = random_problem(1, 3, 2, n=400)
    fit = select(Log.from_counts(counts), Task(0.9, horizon=4, reward=R), delta=0.1)
    second = first_radius(400, 0.05 / 24 / 8.0 ** np.array([3, 2, 1, 0]))[:, None, None]
    V = plain_backwards(counts, R, fit.policy, np.minimum(second, third_radius(counts, 0.05 / 6)))
    np.testing.assert_allclose(fit.guarantee.per_state, V, atol=1e-4)


@pytest.mark.parametrize(("rewards", "lowest"), [((1, 2), 1), ((-1, 2), -1 - 0.5 - 0.25)])
def test_with_no_data_a_horizon_s_bound_is_the_least_that_its_steps_can_pay(rewards, lowest):
    """An episode may end after any step, which is the worst case only if all rewards are positive."""
    log = Log.from_arrays([0], [0], [0], reward=[1])
    guarantee = certify(log, Task(0.5, horizon=3, states=2, actions=2, start=0, reward_range=rewards), [1, 1])
    assert guarantee.vacuous
    assert guarantee.lower == pytest.approx(lowest)
