"""A user's own `Bound`."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from pbppl import Bound, InputError, Log, Task, compare, load, paper, priors, select, solve
from support import dense_values, random_problem
from support import load as run_script

T, R, COUNTS = random_problem(0, 3, 2, n=8)
LOG, TASK = Log.from_counts(COUNTS), Task(0.9, reward=R)
ON_T, ON_Q = priors.dirichlet(T, 5), priors.normal(solve(TASK, T).Q, 0.2)


class Second(Bound):
    def empirical(self, q):
        return q.empirical_value()

    def penalty(self, q, delta):
        return np.sqrt((q.kl + np.log(2**3 * 3 * 8 / delta)) / (7 * 30**2 / 2))


class Third(Bound):
    def empirical(self, q):
        return -q.td_error() / (1 - q.task.gamma)

    def penalty(self, q, delta):
        return paper.theorem3(0, q.kl, n_states=3, n_actions=2, n_min=q.visits.min(), gamma=0.9, c=0.1, delta=delta)


class Likelihood(Bound):
    name, reference, caution, grid = "my evidence", "evidence", 1.0, (0, 0.1, 1)

    def empirical(self, q):
        return q.log_likelihood

    def penalty(self, q, delta):
        return q.kl - np.log(delta)


def changed(base=Second, **members):
    return type("Mine", (base,), members)()


@pytest.mark.parametrize(("bound", "prior", "constant"), [(Second, ON_T, {"k": 30}), (Third, ON_Q, {"c": 0.1})])
def test_the_paper_s_theorems_can_be_written_outside_the_package(bound, prior, constant):
    own = select(LOG, TASK, prior, bound=bound(), draws=100, delta=0.1)
    built_in = select(LOG, TASK, prior, bound="paper", draws=100, delta=0.1, **constant)
    pd.testing.assert_frame_equal(own.curve, built_in.curve)
    assert own.lam == built_in.lam
    assert f"({bound.__name__} objective" in own.summary()


@pytest.mark.parametrize("prior", [ON_T, ON_Q])
def test_the_evidence_reference_pays_for_the_choice(prior):
    fixed = [select(LOG, TASK, prior, lam=lam).objective for lam in Likelihood.grid]
    np.testing.assert_allclose(select(LOG, TASK, prior, bound=Likelihood()).curve.objective, fixed - np.log(3))
    assert select(LOG, TASK, prior, bound=Likelihood(), lam=0.1).objective == pytest.approx(fixed[1])


def test_what_a_candidate_shows():
    seen, task = [], Task(0.9, reward=R, allowed=[[1, 1], [1, 1], [1, 0]])
    log, bound = Log.from_counts(COUNTS * task.allowed[..., None]), changed(empirical=lambda _, q: seen.append(q) or 0)
    for prior in (ON_T, ON_Q):
        select(log, task, prior, bound=bound, lam=0.3, draws=2000)
    on_T, on_Q = seen
    assert [(q.site, q.lam) for q in seen] == [("T", 0.3), ("Q", 0.3)]
    np.testing.assert_array_equal(on_T.visits, [[8, 8], [8, 8], [8, np.nan]])
    np.testing.assert_array_equal(on_T.counts(), COUNTS * task.allowed[..., None])
    models, Q = on_T.sample(), on_Q.sample()
    assert np.isnan(models[:, 2, 1]).all()
    np.testing.assert_allclose(models.mean(0)[:2], (COUNTS + 1.5 * T)[:2] / 9.5, atol=0.02)

    # Each theorem's term is there for the other's kind of prior too.
    empirical = paper.empirical_model(log, task)
    greedy, counts = np.unique(np.nanargmax(Q, axis=2), axis=0, return_counts=True)
    values = [dense_values(empirical, R, 0.9, policy).mean() for policy in greedy]
    assert on_Q.empirical_value() == pytest.approx(np.average(values, weights=counts))
    Q = np.zeros(Q.shape)
    for _ in range(200):
        Q = R + 0.9 * np.einsum("nsak,nk->nsa", models, np.nanmax(Q, axis=2))
    errors = np.abs(Q - R - 0.9 * np.einsum("sak,nk->nsa", empirical, np.nanmax(Q, axis=2)))
    assert on_T.td_error() == pytest.approx(np.nanmax(errors, axis=(1, 2)).mean())


def test_compare_save_and_report(tmp_path):
    bound = changed(Likelihood, empirical=lambda _, q: q.empirical_value() - q.td_error())
    log = Log.from_counts(COUNTS * [[[1], [0]]])  # Half the rows are unvisited.
    comparison = compare(log, TASK, {"T": ON_T, "Q": ON_Q}, bound=bound, draws=20)
    assert comparison.table.error.tolist() == [""] * 3
    assert np.isfinite(comparison.table.objective).all()
    comparison.save(tmp_path / "saved.nc")
    loaded = load(tmp_path / "saved.nc")
    pd.testing.assert_frame_equal(loaded["Q"].curve, comparison["Q"].curve)
    loaded["T"].report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "my evidence objective" in page
    assert "bound=Mine()" in page


@pytest.mark.parametrize(
    ("bound", "message"),
    [
        (Second, r"the class Second.*bound=Second\(\)"),
        (lambda q: 0, "subclass of pbppl.Bound"),
        ("papers", "'evidence', 'paper' or"),
        (Bound(), r"no method `empirical`.*def empirical\(self, q\)"),
        (changed(penalty=lambda _, q: 0), r"Mine.penalty can't be called.*\(self, q, delta\)"),
        (changed(empirical=3), "Mine.empirical can't be called"),
        *[(changed(grid=grid), "Mine.grid") for grid in ([], [1, 0], [0, 2], [0, 0], [0, np.nan], 0.5, "ab")],
        (changed(reference="uniform"), "Mine.reference must be 'paper' or 'evidence'"),
        (changed(caution=-1), "Mine.caution"),
        (changed(name=3), "Mine.name"),
        (changed(empirical=lambda _, q: None), "Mine.empirical returned None at λ = 0"),
        (changed(empirical=lambda _, q: q.visits), r"an array of shape \(3, 2\)"),
        (changed(empirical=lambda _, q: np.inf), "returned inf.*or -inf to rule"),
        (changed(penalty=lambda _, q, delta: q.kl - q.kl), "Mine.penalty returned nan at λ = 0, where q.kl is inf"),
    ],
)
def test_a_malformed_bound(bound, message):
    with pytest.raises(InputError, match=message):
        select(LOG, TASK, ON_T, bound=bound, draws=4)


def test_options_that_do_not_fit():
    with pytest.raises(InputError, match="one λ for all pairs"):
        select(LOG, TASK, ON_T, bound=Second(), lam="local")
    with pytest.raises(InputError, match="constant of Theorem 2"):
        select(LOG, TASK, ON_T, bound=Second(), k=3)
    with pytest.raises(InputError, match='none in 3 pairs.*reference = "evidence"'):
        select(Log.from_counts(COUNTS * [[[1], [0]]]), TASK, ON_T, bound=Second())
    with pytest.raises(InputError, match="Add 1 to the grid"):
        select(LOG, TASK, lambda: numpyro.sample("Q", dist.StudentT(3.0, R)), bound=changed(grid=[0.1]))


def test_the_example():
    example = run_script("examples/own_bound.py")
    assert example["fits"]["good"].lam > example["fits"]["misleading"].lam
