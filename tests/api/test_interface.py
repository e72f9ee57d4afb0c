"""The public interface: what it holds, and that its options work in every combination or are refused."""

import inspect
import itertools
import re

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import pbppl
from pbppl import InputError, Log, Task, priors, select
from support import ROOT, random_problem

PUBLIC = {
    f"{prefix}{name}": getattr(module, name)
    for prefix, module in [("", pbppl), ("priors.", priors), ("domains.", pbppl.domains), ("paper.", pbppl.paper)]
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


def test_every_public_name_is_in_the_manual_and_has_an_example():
    manual = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("reference.md", "paper.md"))
    assert [name for name in PUBLIC if not re.search(rf"`{name}\b", manual)] == []
    assert [name for name, value in PUBLIC.items() if ">>>" not in value.__doc__] == []


T, R, COUNTS = random_problem(0, S=3, A=2, n=12)
TASK = Task(0.8, reward=R, start=0, terminal=[])
BEST = pbppl.solve(TASK, T)


def hierarchy(site):
    scale = numpyro.sample("scale", dist.LogNormal(-1, 0.3))
    numpyro.sample(site, dist.Dirichlet(4 * T / scale + 1) if site == "T" else dist.Normal(BEST.Q, scale))


class Own(pbppl.Bound):
    grid = (0.5, 1)

    def empirical(self, q):
        return q.empirical_value()

    def penalty(self, q, delta):
        return q.kl / 100


CONJUGATE = {
    "none": None,
    "Dirichlet": priors.dirichlet(0.8 * T + 0.2 / 3, 20),
    "Normal": priors.normal(BEST.Q, 0.3),
    "MultivariateNormal": lambda: numpyro.sample("Q", dist.MultivariateNormal(BEST.Q, 0.05 * np.eye(2) + 0.05)),
}
LATENT = {
    "hierarchical T": lambda: hierarchy("T"),
    "hierarchical Q": lambda: hierarchy("Q"),
    "structural T": lambda: numpyro.deterministic("T", T + numpyro.sample("slip", dist.Beta(2, 8)) * (1 / 3 - T)),
    "Laplace Q": lambda: numpyro.sample("Q", dist.Laplace(BEST.Q, 0.3)),
}
BOUNDS = {"evidence": "evidence", "paper": "paper", "own": Own()}


def matrix():
    """Every site, engine, bound and lam. A combination that compiles a sampler is slow."""
    for site, engine, bound, lam in itertools.product(
        [*CONJUGATE, *LATENT], ["auto", "exact", "nuts", "svi"], BOUNDS, ["local", "global", 0.5]
    ):
        refused = (lam == "local" and bound != "evidence") or (engine == "exact" and site in LATENT)
        sampled = not refused and (engine in ("nuts", "svi") or site in LATENT)
        if not (sampled and engine == "auto"):  # That is "nuts" again.
            yield pytest.param(site, engine, bound, lam, refused, marks=[pytest.mark.matrix] * sampled)


def check(fit):
    assert fit.policy.shape == (3,)
    assert 0 <= fit.lam <= 1
    assert not np.isnan([fit.objective, fit.kl, fit.kl_se]).any()
    low, high = fit.evaluate().interval
    assert R.min() / 0.2 <= low <= high <= R.max() / 0.2
    assert fit.guarantee.lower <= pbppl.evaluate(TASK, T, fit)[0]
    assert "nan" not in str(fit)


@pytest.mark.parametrize(("site", "engine", "bound", "lam", "refused"), list(matrix()))
def test_sites_engines_and_bounds(site, engine, bound, lam, refused):
    options = {"engine": engine, "bound": BOUNDS[bound], "lam": lam, "draws": 8, "baseline": None}
    arguments = Log.from_counts(COUNTS), TASK, (CONJUGATE | LATENT)[site]
    if refused:
        with pytest.raises(InputError, match="Use lam='global'|Leave `engine` out"):
            select(*arguments, **options)
    else:
        check(select(*arguments, **options))


@pytest.mark.parametrize("site", CONJUGATE)
@pytest.mark.parametrize("bound", BOUNDS)
def test_the_other_options(site, bound):
    """Between them these hold every pair of values."""
    log = pbppl.domains.Domain("", TASK, T, {}, np.full((3, 2), 0.5)).sample(steps=400)
    frame = log.to_frame()
    log = Log.from_arrays(frame.state, frame.action, frame.next_state, episode=np.arange(400) // 10)
    for caution, holdout, split, baseline in [
        (0, 0, "time", "logged"),
        (0, 0.4, "episodes", [0, 1, 0]),
        (3, 0, "episodes", "logged"),
        (3, 0.4, "time", "logged"),
        (3, 0, "time", [0, 1, 0]),
    ]:
        options = {"caution": caution, "holdout": holdout, "split": split, "baseline": baseline}
        check(select(log, TASK, CONJUGATE[site], bound=BOUNDS[bound], draws=8, **options))
