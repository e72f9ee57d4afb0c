"""`learn` on a fold, given the whole log's result: it must give what the fold alone would."""

import pickle
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.sparse import csr_array
from scipy.special import softmax, xlogy

from pbppl import Log, Task, priors
from pbppl.core.parallel import one_job
from pbppl.modelling.base import as_prior
from pbppl.modelling.importance import are_sound
from pbppl.modelling.samplers import Nuts, Svi
from pbppl.study.options import Options
from pbppl.tabular.learning import learn
from pbppl.tabular.problem import resolve
from support import random_problem

T, R, COUNTS = random_problem(0, 4, 2, n=30)
PROBLEM = resolve(Task(0.9, reward=R), Log.from_counts(COUNTS))
RIVAL = np.roll(T, 1, axis=-1)
Q = R + 0.9 * T @ np.full(4, 10 * R.max(axis=1).mean())


def with_counts(problem, counts):
    return replace(problem, counts=csr_array(counts), visits=counts.sum(axis=1))


def random_fold(problem, rng):
    return with_counts(problem, 1.0 * rng.binomial(problem.counts.toarray().astype(int), 0.9))


def mean(learned):
    belief = learned.posterior.belief
    return belief.mean if belief.site == "Q" else belief.mean().dense(learned.posterior.problem.layout.width)[0]


@pytest.fixture
def runs(monkeypatch):
    """Each sampler that is run, in order."""
    ran = []

    def counted(run):
        return lambda self, *args, **kwargs: ran.append(self) or run(self, *args, **kwargs)

    for kind in (Nuts, Svi):
        monkeypatch.setattr(kind, "run", counted(kind.run))
    return ran


@pytest.mark.slow
def test_the_held_out_luck_of_a_placebo_does_not_show_in_the_folds_policy(runs):
    """Both actions pay half the time, and the prior has one site for their difference."""

    def model():
        effect = numpyro.sample("effect", dist.Uniform(-0.3, 0.3))
        pays = 0.5 + jnp.stack([-effect, effect])
        numpyro.deterministic("T", jnp.broadcast_to(jnp.stack([1 - pays, pays], axis=1), (2, 2, 2)))

    rng = np.random.default_rng(0)
    log = Log.from_counts([[[51, 49], [49, 51]], [[50, 50], [50, 50]]])
    problem = resolve(Task(0.5, reward=[[0, 0], [1, 1]]), log)
    options = Options(lam=1, draws=8)
    whole = pickle.loads(pickle.dumps(learn(problem, as_prior(model), options)))
    runs.clear()

    effects = np.linspace(-0.3, 0.3, 601)
    errors = []
    shifts = []
    choices = []
    for _ in range(30):
        fold = random_fold(problem, rng)
        learned = learn(fold, as_prior(model), options, whole)
        counts = fold.counts.toarray()[:, :2].reshape(2, 2, 2).sum(axis=0)
        lucky = counts[1, 1] + counts[0, 0]
        exact = softmax(stats.binom.logpmf(lucky, counts.sum(), 0.5 + effects)) @ effects
        errors.append(mean(learned)[1, 1] - 0.5 - exact)
        shifts.append(exact - 0.005)
        if abs(exact) > 0.004:
            choices.append((learned.pairs[0], exact > 0))
    assert not runs
    # Were the whole log's draws used as they are, the slope would be −1 and every fold would take the same action.
    assert abs(stats.linregress(shifts, errors).slope) < 0.25
    assert np.abs(errors).max() < 0.002
    assert {action for action, _ in choices} == {0, 1}
    assert all(action == better for action, better in choices)


def strength():
    numpyro.sample("T", dist.Dirichlet(numpyro.sample("strength", dist.LogNormal(3.0, 1.0)) * T))


def blend():
    share = numpyro.sample("share", dist.Beta(2.0, 2.0))
    numpyro.deterministic("T", share * T + (1 - share) * RIVAL)


def shifted_q():
    numpyro.sample("Q", dist.Normal(Q + numpyro.sample("shift", dist.Normal(0.0, 1.0)), 0.2))


def certain_q():
    numpyro.deterministic("Q", Q + np.array([-1, 1]) * numpyro.sample("contrast", dist.Normal(0.0, 0.3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (strength, Options(draws=400)),
        (blend, Options(draws=400, engine="svi", lam=0.9)),
        (shifted_q, Options(draws=400)),
        (certain_q, Options(draws=400)),
    ],
    ids=["collapsed T", "T by SVI", "collapsed Q", "Q"],
)
def test_reweighting_agrees_with_a_sampler_run_on_the_fold(model, options, runs):
    whole = learn(PROBLEM, as_prior(model), options)
    fold = random_fold(PROBLEM, np.random.default_rng(1))
    runs.clear()
    reweighted = learn(fold, as_prior(model), options, whole)
    assert not runs
    alone = learn(fold, as_prior(model), options)
    assert np.abs(mean(reweighted) - mean(alone)).max() < np.abs(mean(whole) - mean(alone)).max() / 2
    np.testing.assert_allclose(reweighted.posterior.belief.trust, alone.posterior.belief.trust, atol=0.05)
    np.testing.assert_array_equal(reweighted.pairs, alone.pairs)


@pytest.mark.slow
def test_a_fold_chooses_theorem_2s_trust_from_reweighted_draws_or_its_own(runs):
    """Reweighting and the sampler each give the fold's KL at every λ. Quadrature checks both."""
    options = Options(draws=200, bound="paper", k=5)
    problem = resolve(PROBLEM.task, Log.from_counts(np.round(30 * (T + RIVAL))))
    whole = learn(problem, as_prior(blend), options)
    fold = random_fold(problem, np.random.default_rng(0))
    runs.clear()
    reweighted = learn(fold, as_prior(blend), options, whole)
    assert not runs
    emptied = {grid: replace(proposal, targets=[]) for grid, proposal in whole.proposals.items()}
    sampled = learn(fold, as_prior(blend), options, replace(whole, proposals=emptied))
    assert len(runs) == len(whole.curve)

    share = np.linspace(0, 1, 4001)[1:-1]
    counts = fold.counts.toarray()[:, :-1].ravel()
    log_likelihood = np.log(np.outer(share, T) + np.outer(1 - share, RIVAL)) @ counts
    log_prior = stats.beta(2, 2).logpdf(share)
    for lam in whole.curve:
        # The density is raised to the power λ in unconstrained coordinates.
        q = softmax(log_likelihood + lam * log_prior + (lam - 1) * np.log(share * (1 - share)))
        kl = xlogy(q, 4000 * q).sum() - q @ log_prior
        assert reweighted.curve[lam].kl == pytest.approx(kl, abs=0.2)
        assert sampled.curve[lam].kl == pytest.approx(kl, abs=0.2)


@pytest.mark.slow
def test_a_discrete_site_that_only_held_out_steps_decide_is_undecided_again(runs):
    """Each state follows one of two simulators that all but rule each other out, so every whole draw agrees."""
    first = np.broadcast_to(np.eye(9)[0] + 1e-9, (9, 1, 9))
    second = np.broadcast_to(np.eye(9)[1] + 1e-9, (9, 1, 9))

    def model():
        with numpyro.plate("states", 9):
            which = numpyro.sample("which", dist.Bernoulli(0.3))
        numpyro.sample("T", dist.Dirichlet(50 * jnp.where(which[:, None, None], first, second)))

    problem = resolve(Task(0.9, reward=np.eye(9)[:, :1]), Log.from_counts(first.round()))
    whole = learn(problem, as_prior(model), Options(lam=1, draws=40))
    counts = problem.counts.toarray()
    counts[4] = 0
    runs.clear()
    learned = learn(with_counts(problem, counts), as_prior(model), Options(lam=1, draws=40), whole)
    assert not runs
    np.testing.assert_allclose(mean(whole)[:, 0], 1, atol=1e-6)
    np.testing.assert_allclose(np.delete(mean(learned)[:, 0], 4), 1, atol=1e-6)
    assert mean(learned)[4, 0] == pytest.approx(0.3, abs=0.1)


@pytest.mark.slow
def test_folds_with_many_latent_sites_run_one_compiled_sampler(runs):
    """With nothing integrated out, the posterior is still Dirichlet(counts + 2)."""

    def model():
        numpyro.deterministic("T", numpyro.sample("table", dist.Dirichlet(np.full((8, 2, 8), 2.0))))

    _, rewards, counts = random_problem(0, 8, 2, n=60)
    problem = resolve(Task(0.9, reward=rewards), Log.from_counts(counts))
    options = Options(lam=1, draws=200, engine="svi")
    whole = learn(problem, as_prior(model), options)
    runs.clear()
    with one_job():
        for seed, engine in enumerate(["nuts", "nuts", "svi"]):
            fold = random_fold(problem, np.random.default_rng(seed))
            learned = learn(fold, as_prior(model), replace(options, engine=engine), whole)
            alpha = fold.counts.toarray()[:, :-1] + 2
            exact = alpha / alpha.sum(axis=1, keepdims=True)
            assert np.std(mean(learned) - exact) < np.std(mean(whole) - exact) / 2
    assert runs[0] is runs[1]


def test_weights_that_hide_a_wider_posterior_are_refused():
    u = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    assert are_sound(0.5 * u)
    assert not are_sound(2 * u)
    assert not are_sound(u**2 / 2)
    assert not are_sound(np.zeros(10))


@pytest.mark.parametrize("model", [None, priors.dirichlet(T, 10), priors.normal(Q, 0.3)], ids=["none", "T", "Q"])
@pytest.mark.parametrize("bound", ["evidence", "paper"])
def test_a_conjugate_prior_is_exact_on_a_fold_whatever_the_engine(model, bound, runs):
    options = Options(bound=bound, draws=40)
    whole = learn(PROBLEM, model, options)
    fold = random_fold(PROBLEM, np.random.default_rng(0))
    learned = learn(fold, model, replace(options, engine="nuts"), whole)
    assert not runs
    np.testing.assert_array_equal(mean(learned), mean(learn(fold, model, options)))


@pytest.mark.parametrize("model", [None, priors.dirichlet(T, 10), priors.normal(Q, 0.3)], ids=["none", "T", "Q"])
def test_the_papers_bounds_take_a_fold_that_is_too_thin_for_them(model):
    options = Options(bound="paper", draws=40)
    whole = learn(PROBLEM, model, options)
    counts = PROBLEM.counts.toarray()
    counts[0] = np.eye(5)[counts[0].argmax()]
    assert np.isfinite(mean(learn(with_counts(PROBLEM, counts), model, options, whole))).all()
    counts[0] = 0
    fold = with_counts(PROBLEM, counts)
    np.testing.assert_array_equal(mean(learn(fold, model, options, whole)), mean(learn(fold, model, Options())))


def test_a_prior_from_a_log_keeps_only_the_folds_endings():
    log = Log.from_arrays([0, 0, 0, 1], [0] * 4, [1, 1, 0, 0], terminated=[False, False, True, False])
    problem = resolve(Task(0.9, reward=[[0], [1]], terminal=[]), log)
    model = priors.from_log(log, 5)
    counts = problem.counts.toarray()
    assert counts[0, -1] == 1
    counts[0, -1] = 0
    fold = with_counts(problem, counts)
    learned = learn(fold, model, Options(lam=1), learn(problem, model, Options(lam=1)))
    np.testing.assert_array_equal(mean(learned), mean(learn(fold, model, Options(lam=1))))
