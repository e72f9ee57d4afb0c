"""The samplers and the priors that need them."""

import runpy
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size
from scipy import stats
from scipy.sparse import csr_array

import pbppl
from common import FIRST_SEED, maximum_likelihood, mean_se, peak_gigabytes, print_table, random_mdp
from pbppl.core.parallel import one_job
from pbppl.modelling.base import as_prior
from pbppl.study.options import Options
from pbppl.tabular.learning import learn
from pbppl.tabular.problem import resolve

MODELS = Path(__file__).parents[1] / "models"
CHAIN = pbppl.domains.chain()
INTENDED = np.eye(10)[CHAIN.T.argmax(axis=-1)]


def hierarchy() -> object:
    """The chain with two hyperparameters."""
    strength = numpyro.sample("strength", dist.LogNormal(2.5, 1.0))
    slip = numpyro.sample("slip", dist.Beta(2.0, 2.0))
    return numpyro.sample("T", dist.Dirichlet(strength * ((1 - slip) * INTENDED + slip / 10)))


def simulate(rng: np.random.Generator, n: int) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
    """Hyperparameters, T and counts from `hierarchy`, drawn with NumPy."""
    truth = {"strength": rng.lognormal(2.5, 1.0), "slip": rng.beta(2.0, 2.0)}
    alpha = truth["strength"] * ((1 - truth["slip"]) * INTENDED + truth["slip"] / 10)
    T = np.apply_along_axis(rng.dirichlet, -1, alpha)
    return truth, T, rng.multinomial(n, T)


def speed(logs: int = 3) -> None:
    """Effective draws a second of the worse hyperparameter, compilation included, with 4 chains of 300 + 500 steps."""

    def plain(counts: np.ndarray) -> None:
        numpyro.sample("counts", dist.Multinomial(20, hierarchy()), obs=counts)

    def rate(draws: object, began: float) -> float:
        size = min(float(effective_sample_size(np.asarray(draws[name]))) for name in ("strength", "slip"))
        return size / (time.perf_counter() - began)

    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + logs):
        counts = np.random.default_rng(seed).multinomial(20, CHAIN.T)
        began = time.perf_counter()
        fit = pbppl.select(pbppl.Log.from_counts(counts), CHAIN.task, hierarchy, lam=1, draws=2000)
        ours = rate(
            {name: draws.reshape(4, -1) for name, draws in fit._learned.posterior.sampling.latents.items()}, began
        )
        began = time.perf_counter()
        with jax.enable_x64(True):
            mcmc = numpyro.infer.MCMC(
                numpyro.infer.NUTS(plain),
                num_warmup=300,
                num_samples=500,
                num_chains=4,
                chain_method="sequential",
                progress_bar=False,
            )
            mcmc.run(jax.random.key(seed), counts)
            theirs = rate(mcmc.get_samples(group_by_chain=True), began)
        rows.append([seed, f"{ours:.0f}", f"{theirs:.2f}", f"{ours / theirs:.0f}"])
    print_table(["Log", "Collapsed, effective draws a second", "Plain NUTS", "Ratio"], rows)


def four_parameters() -> object:
    """Each action of the chain slips at its own rate, and any may stall."""
    with numpyro.plate("action", 3):
        slip = numpyro.sample("slip", dist.Beta(2.0, 2.0))[:, None]
    stall = numpyro.sample("stall", dist.Beta(1.0, 9.0))
    moved = (1 - slip) * INTENDED + slip / 10
    return numpyro.deterministic("T", (1 - stall) * moved + stall * np.eye(10)[:, None])


def timed(work: Callable, *arguments: object, **options: object) -> tuple[float, object]:
    began = time.process_time()
    result = work(*arguments, **options)
    return time.process_time() - began, result


def directly(counts: np.ndarray) -> object:
    """Vectorised chains compile once. Sequential ones, NumPyro's way on one device, take longer."""

    def model() -> None:
        numpyro.sample("counts", dist.Multinomial(20, four_parameters()), obs=counts)

    settings = {"num_warmup": 300, "num_samples": 500, "num_chains": 4, "chain_method": "vectorized"}
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(model), progress_bar=False, **settings)
    mcmc.run(jax.random.key(0))
    return jax.block_until_ready(mcmc.get_samples())


def overhead(logs: int = 3) -> None:
    """Ratios of CPU time. JAX's caches are emptied before each first fit, and imports are not counted."""
    pbppl.select(CHAIN.sample(5), CHAIN.task, lambda: numpyro.sample("T", dist.Dirichlet(CHAIN.T)))._page()
    seconds = defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + logs):
        counts, later = np.random.default_rng(seed).multinomial(20, CHAIN.T, (2, 10, 3))
        jax.clear_caches()
        seconds["direct"].append(timed(directly, counts)[0])
        for lam in (1, "local"):
            jax.clear_caches()
            for name, each in (("first", counts), ("second", later)):
                spent, fit = timed(pbppl.select, pbppl.Log.from_counts(each), CHAIN.task, four_parameters, lam=lam)
                seconds[name, lam].append(spent)
                if lam == "local":
                    with tempfile.TemporaryDirectory() as folder:
                        action = "save" if name == "first" else "report"
                        seconds[action].append(timed(getattr(fit, action), Path(folder) / action)[0])
    ratios = [
        ("A fit at `lam=1`, over direct NumPyro", ("first", 1), "direct", 1.1),
        ("A fit with trust chosen, over direct NumPyro", ("first", "local"), "direct", 1.8),
        ("A second fit at `lam=1`, to another log, over the first", ("second", 1), ("first", 1), 0.3),
        ("The same with trust chosen", ("second", "local"), ("first", "local"), 0.3),
        ("`save`, over a first fit with trust chosen", "save", ("first", "local"), 0.5),
        ("`report`, over the same", "report", ("first", "local"), 0.5),
    ]
    print_table(
        ["Work", "CPU seconds", "Ratio", "Target"],
        (
            [title, mean_se(seconds[work], 1), mean_se(np.divide(seconds[work], seconds[over]), 2), target]
            for title, work, over, target in ratios
        ),
    )


def q_intervals(logs: int = 100) -> None:
    """The share of pairs whose true Q-value lies in its 95% interval, under a vague prior."""
    worlds = {"Chain": lambda _: CHAIN, "Random MDPs": random_mdp}
    rows = []
    for (name, world), n in product(worlds.items(), (10, 50)):
        shares = []
        widths = []
        errors = []
        for seed in range(FIRST_SEED, FIRST_SEED + logs):
            domain = world(seed)
            Q = domain.optimal.Q
            fit = pbppl.select(domain.sample(n, seed=seed), domain.task, pbppl.priors.normal(0 * Q, 100))
            belief = fit._learned.belief
            draws = [each.site_draws(400, 0) for each in (belief, belief.as_bounded())]
            ends = np.quantile(draws, [0.025, 0.975], axis=1)
            shares.append(((ends[0] < Q) & (ends[1] > Q)).mean(axis=(1, 2)))
            widths.append((ends[1, 0] - ends[0, 0]).mean())
            errors.append(np.mean((draws[0].mean(axis=0) - Q) ** 2))
        width = np.divide(widths, 2 * 1.96 * np.sqrt(np.mean(errors)))
        covered, known = map(mean_se, np.transpose(shares))
        rows.append([name, n, covered, mean_se(width, 2), known])
    print_table(["World", "Samples a pair", "Covered", "Width", "Covered, with the targets taken as known"], rows)


def calibration(runs: int = 100) -> None:
    """Simulation-based calibration: the truth's rank among 99 posterior draws must be uniform."""
    ranks = defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        truth, T, counts = simulate(np.random.default_rng(seed), 5)
        fit = pbppl.select(pbppl.Log.from_counts(counts), CHAIN.task, hierarchy, lam=1, draws=100, seed=seed)
        posterior = fit.to_arviz(groups=["posterior"]).posterior
        draws = {name: posterior[name].values for name in truth} | {"T": posterior["T"].values[:, :, 0, 0, 0]}
        for name, value in (truth | {"T": T[0, 0, 0]}).items():
            ranks[name].append((draws[name].ravel()[:99] < value).sum())
    bins = {name: np.bincount(np.array(rank) // 10, minlength=10) for name, rank in ranks.items()}
    print_table(
        ["Site", "Ranks by tenth", "χ² p-value"],
        ([name, " ".join(map(str, n)), f"{stats.chisquare(n).pvalue:.2f}"] for name, n in bins.items()),
    )


def folds(n: int = 10) -> None:
    """`learn` on nine tenths of a log, given the whole log's result."""
    problem = resolve(CHAIN.task, CHAIN.sample(20, seed=FIRST_SEED))
    rng = np.random.default_rng(FIRST_SEED)
    rows = []
    for name in ("unknown_strength", "two_simulators"):
        model = as_prior(runpy.run_path(str(MODELS / f"{name}.py"))["prior"])
        began = time.process_time()
        whole = learn(problem, model, Options())
        whole_seconds = time.process_time() - began
        seconds = []
        sampled = 0
        with one_job():
            for _ in range(n):
                counts = 1.0 * rng.binomial(problem.counts.toarray().astype(int), 0.9)
                fold = replace(problem, counts=csr_array(counts), visits=counts.sum(axis=1))
                began = time.process_time()
                learned = learn(fold, model, Options(), whole)
                seconds.append(time.process_time() - began)
                sampled += bool(learned.posterior.sampling.latents)
        rows.append([f"`{name}.py`", f"{whole_seconds:.0f}", mean_se(seconds), f"{sampled} of {n}"])
    print_table(["Model", "CPU seconds, whole log", "CPU seconds a fold", "Folds that ran a sampler"], rows)


def sepsis() -> None:
    icu = pbppl.domains.icu_sepsis()
    simulator = icu.priors["partly wrong"].T

    def unknown_strength() -> None:
        numpyro.sample("T", dist.Dirichlet(numpyro.sample("strength", dist.LogNormal(4.0, 1.5)) * simulator))

    began = time.perf_counter()
    fit = pbppl.select(icu.sample(episodes=17_000, seed=FIRST_SEED), icu.task, unknown_strength)
    seconds = time.perf_counter() - began
    peak = peak_gigabytes()
    print(f"{seconds:.0f} s, and {peak:.1f} GB at the peak. The policy's true value is {icu.value(fit):.3f}.")


def structure(problems: int = 12) -> None:
    """The chain's slip model, on random MDPs that it does not describe."""
    slip = runpy.run_path(str(MODELS / "slip.py"))["prior"]
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + problems):
        domain = random_mdp(seed, states=10, actions=3)
        log = domain.sample(10, seed=seed)
        wrong, none = (pbppl.select(log, domain.task, prior, draws=200) for prior in (slip, None))
        rows.append([wrong.lam, domain.regret(wrong), domain.regret(none), domain.regret(wrong) - domain.regret(none)])
    print_table(["Trust", "Regret, wrong model", "Regret, no prior", "Difference"], [map(mean_se, np.transpose(rows))])


def values(problems: int = 300) -> None:
    regrets = defaultdict(list)
    trust = defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + problems):
        domain = random_mdp(seed)
        log = domain.sample(10, seed=seed)
        Q = domain.optimal.Q
        regrets["maximum likelihood"].append(domain.regret(maximum_likelihood(domain, log).policy))
        beliefs = {
            "the truth": Q,
            "actions rotated": np.roll(Q, 1, axis=1),
            "another MDP's": random_mdp(seed + 10**6).optimal.Q,
        }
        for name, belief in beliefs.items():
            for scale in (0.05, 0.1, 0.2):
                fit = pbppl.select(log, domain.task, pbppl.priors.normal(belief, scale))
                regrets[f"{name}, scale {scale}"].append(domain.regret(fit))
                trust[f"{name}, scale {scale}"].append(fit.lam)
    baseline = np.mean(regrets["maximum likelihood"])
    print_table(
        ["Prior on Q", "Regret", "Ratio to maximum likelihood", "Trust"],
        (
            [name, mean_se(r), f"{np.mean(r) / baseline:.2f}", f"{np.mean(trust[name]):.2f}" if trust[name] else ""]
            for name, r in regrets.items()
        ),
    )
