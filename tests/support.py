"""Small problems, and dense arithmetic that shares no code with pbppl."""

import importlib.util
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import digamma, gammaln

from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.problem import resolve

ROOT = Path(__file__).parents[1]
GRID = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.9, 0.99, 1])


def load(path):
    """The names that one of the project's scripts defines."""
    spec = importlib.util.spec_from_file_location(Path(path).stem, ROOT / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


MANUAL = load("docs/output.py")


def random_T(rng, S, A, branching=None):
    T = np.zeros((S, A, S))
    for s, a in np.ndindex(S, A):
        T[s, a, rng.choice(S, branching or S, replace=False)] = rng.dirichlet(np.ones(branching or S))
    return T


def random_problem(seed, S=5, A=3, n=6, branching=None):
    """T, (S, A) rewards and counts."""
    rng = np.random.default_rng(seed)
    T = random_T(rng, S, A, branching)
    return T, rng.random((S, A)), rng.multinomial(n, T)


def sample_of(log, task):
    return Sample.of(DeclaredTask.of(task, resolve(task, log).task, log), log)


def assert_same_result(loaded, original):
    """The same printout, table, curve, draws and report."""
    assert str(loaded) == str(original)
    pd.testing.assert_frame_equal(loaded.policy_table(), original.policy_table())
    pd.testing.assert_frame_equal(loaded.curve, original.curve)
    np.testing.assert_array_equal(loaded.sample_policies(5, seed=2), original.sample_policies(5, seed=2))
    ours, theirs = loaded.to_arviz(), original.to_arviz()
    for group in ("posterior", "prior", "sample_stats", "log_likelihood", "posterior_predictive", "observed_data"):
        assert ours[group].equals(theirs[group])
    assert loaded._page() == original._page()


def dirichlet_model(alpha):
    def model():
        numpyro.sample("T", dist.Dirichlet(alpha))

    return model


def log_marginal(counts, alpha):
    """Each row's Dirichlet-multinomial likelihood of the ordered outcomes."""
    with np.errstate(invalid="ignore"):
        cells = np.where(counts > 0, gammaln(alpha + counts) - gammaln(alpha), 0)
    return cells.sum(-1) + gammaln(alpha.sum(-1)) - gammaln((alpha + counts).sum(-1))


def dense_values(T, R, gamma, policy):
    states = np.arange(len(T))
    reward = R if R.ndim == 2 else (T * R).sum(-1)
    return np.linalg.solve(np.eye(len(T)) - gamma * T[states, policy], reward[states, policy])


def value_iteration(backup, S, sweeps=600):
    """The Q at which `backup`, from V to Q, settles."""
    V = np.zeros(S)
    for _ in range(sweeps):
        V = backup(V).max(axis=1)
    return backup(V)


def plain_kl(q, p):
    total = q.sum(-1, keepdims=True)
    cells = gammaln(p) - gammaln(q) + (q - p) * (digamma(q) - digamma(total))
    return cells.sum() + gammaln(total).sum() - gammaln(p.sum(-1)).sum()
