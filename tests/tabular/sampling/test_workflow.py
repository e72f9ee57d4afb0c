"""What a NumPyro user does with a fit that has latent sites: steer its sampler, and read its parameters."""

import base64
import re

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import HMC, NUTS, autoguide
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from pbppl import InputError, Log, Task, compare, load, priors, select
from pbppl.cli.parser import build_parser
from pbppl.modelling.diagnostics import kept_divergences
from pbppl.modelling.samplers import Nuts
from support import log_marginal

COUNTS = np.array([[[10, 30], [20, 20]], [[10, 30], [20, 20]]])
LOG = Log.from_counts(COUNTS)
TASK = Task(0.5, actions=["treat", "wait"], reward=[[0, 0], [1, 1]])
SHORT = {"num_chains": 2, "num_warmup": 150, "num_samples": 300}
EFFECT = np.linspace(-6, 6, 1201)


def model():
    with numpyro.plate("action", 2):
        chance = jax.nn.sigmoid(numpyro.sample("effect", dist.Normal(0.0, 1.0)))
    numpyro.deterministic("T", jnp.broadcast_to(jnp.stack([1 - chance, chance], axis=1), (2, 2, 2)))


def joint(lam):
    """(effects, actions) the log joint density on a grid, times its step."""
    f = np.stack([expit(-EFFECT), expit(EFFECT)], axis=1)[:, None]
    each = (COUNTS[0] * np.log(f)).sum(-1) if lam == 1 else log_marginal(COUNTS[0], 0.5 + 10 * lam / (1 - lam) * f)
    return 2 * each + stats.norm.logpdf(EFFECT)[:, None] + np.log(0.01)


@pytest.fixture(scope="module")
def fit():
    return select(LOG, TASK, model, lam=1, sampler=SHORT)


@pytest.mark.slow
def test_parameters_agree_with_quadrature_and_with_arviz(fit):
    table = fit.parameters()
    assert list(table.index) == ["effect[treat]", "effect[wait]"]
    np.testing.assert_allclose(table["mean"], EFFECT @ softmax(joint(1), axis=0), atol=0.05)
    np.testing.assert_allclose(table[["prior_mean", "prior_sd", "prior_upper"]], 2 * [[0, 1, 1.96]], atol=0.2)
    data = fit.to_arviz(groups=["posterior"])
    np.testing.assert_allclose(table.r_hat, az.rhat(data, var_names=["effect"])["effect"], atol=1e-3)
    np.testing.assert_allclose(table.ess, az.ess(data, var_names=["effect"])["effect"], rtol=0.1)
    assert re.search(r"Sites +effect\[treat\] 1\.\d+ .*R-hat 1\.0", fit.summary())


@pytest.mark.slow
def test_the_sampler_s_counts_and_the_model_s_plates_reach_arviz(fit):
    data = fit.to_arviz()
    assert dict(data.posterior["effect"].sizes) == {"chain": 2, "draw": 300, "action": 2}
    assert data.prior["effect"].sel(action="wait").ndim == 2
    np.testing.assert_allclose(data.log_prior["effect"], stats.norm.logpdf(data.posterior["effect"]).sum(axis=-1))
    assert stats.kstest(data.prior["effect"].values.ravel(), "norm").pvalue > 0.001
    renamed = fit.to_arviz(dims={"effect": ["arm"]}, coords={"arm": ["a", "b"]})
    assert renamed.prior["effect"].sel(arm="b").ndim == 2
    assert renamed.posterior["T"].dims[3] == "action"


@pytest.mark.slow
def test_a_report_and_a_saved_file_run_no_sampler(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(Nuts, "run", None)
    fit.save(tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.parameters(), fit.parameters())
    exact = [logsumexp(joint(lam), axis=0).sum() - np.log(20 * 11) for lam in loaded.curve.lam]
    np.testing.assert_allclose(loaded.curve.objective, exact, atol=0.15)
    page = loaded._page().decode()
    assert all(phrase in page for phrase in ("effect[wait]", "R-hat", "Effective size"))
    pictures = [base64.b64decode(each).decode() for each in re.findall(r"base64,([^\"]+)", page)]
    assert any("draws, in order" in picture for picture in pictures)
    # The prior says a half, whatever its site was fitted to.
    assert int(re.search(r"(\d+)% in the prior, [27]5% in the log", page)[1]) == pytest.approx(50, abs=3)
    assert compare(LOG, TASK, {"loaded": loaded}).table.objective["loaded"] == fit.objective


@pytest.mark.slow
def test_a_second_fit_compiles_nothing_though_its_log_lacks_an_outcome(fit):
    counts = COUNTS[..., ::-1].copy()
    counts[1, 1, 0] = 0
    compiled = []

    def note(event, seconds, **_):
        compiled.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        other = select(Log.from_counts(counts), TASK, model, lam=1, sampler=SHORT)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert not compiled
    assert other.parameters()["mean"].iloc[0] == pytest.approx(-fit.parameters()["mean"].iloc[0], abs=0.06)
    exact = softmax(stats.norm.logpdf(EFFECT) + 20 * np.log(expit(-EFFECT)) + 40 * np.log(expit(EFFECT))) @ EFFECT
    assert other.parameters()["mean"].iloc[1] == pytest.approx(exact, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "engine"),
    [({"kernel": HMC, "trajectory_length": 1.0}, "nuts"), ({"guide": autoguide.AutoNormal, "num_steps": 1000}, "svi")],
)
def test_a_user_s_kernel_or_guide_gives_the_same_evidence(sampler, engine):
    built = []
    key = "kernel" if engine == "nuts" else "guide"

    def build(model, **options):
        built.append(options)
        return sampler[key](model, **options)

    fit = select(LOG, TASK, model, lam=1, sampler=sampler | {key: build})
    assert (fit.engine, built) == (engine, [{"trajectory_length": 1.0} if engine == "nuts" else {}])
    assert fit.objective == pytest.approx(logsumexp(joint(1), axis=0).sum() - np.log(20), abs=0.1)


@pytest.mark.slow
def test_arviz_is_shown_every_divergence_and_the_warning_names_the_mend():
    fit = select(
        LOG, TASK, model, lam=1, draws=400, sampler={"step_size": 0.7, "adapt_step_size": False, "num_warmup": 0}
    )
    count, mend = re.match(r"NUTS had (\d+) divergences .*sampler=(\{.*?\})", fit._learned.fitting_warnings[0]).groups()
    assert int(count) == int(fit.to_arviz(groups=["sample_stats"]).sample_stats["diverging"].sum())
    assert mend == "{'target_accept_prob': 0.99}"


def test_thinning_hides_no_divergence():
    diverging = np.isin(np.arange(12), [1, 2, 3, 11])[None]
    assert kept_divergences(diverging, np.arange(0, 12, 2)).tolist() == [[True, True, True, False, False, True]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": NUTS}, "must map"),
        ({"sampler": {"num_chain": 2}}, "Did you mean 'num_chains'"),
        ({"sampler": {"num_chains": 0}}, "at least 1"),
        ({"sampler": {"target_accept_prob": 95}}, "between 0 and 1"),
        ({"sampler": {"kernel": "HMC"}}, "function of the model"),
        ({"sampler": {"init_strategy": None}}, "can't set"),
        ({"sampler": {"num_warmup": 9, "num_steps": 9}}, "'num_warmup', which SVI"),
        ({"sampler": {"guide": autoguide.AutoNormal}, "engine": "nuts"}, "'guide', which NUTS"),
        ({"sampler": {"guide": autoguide.AutoDelta}, "lam": 1}, "single point"),
        ({"sampler": {"kernel": lambda: None}, "lam": 1}, "NumPyro raised TypeError"),
        ({"sampler": SHORT, "draws": 601}, "makes only 600"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        select(LOG, TASK, model, **options)


def test_settings_that_have_no_effect_are_said_to():
    fit = select(LOG, TASK, priors.dirichlet(COUNTS / 40, 5), sampler=SHORT, draws=40)
    assert any("`sampler` had no effect" in warning for warning in fit.warnings)


def test_the_flag_gathers_settings():
    flags = ["--sampler", "num_chains=2", "--sampler", "kernel=HMC", "--sampler", "dense_mass=true"]
    parsed = build_parser().parse_args(["select", "log.csv", *flags])
    assert parsed.sampler == {"num_chains": 2, "kernel": HMC, "dense_mass": True}
