import base64
import re
import shutil
from xml.etree import ElementTree

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from pbppl import Log, Task, compare, domains, priors, select
from pbppl.tabular.views.report import changed_decisions, worst_pairs
from support import dense_values, random_problem

NAMES = ["<script>alert(1)</script>", "$x^$", "a/b", "北"]
T, R, COUNTS = random_problem(0, 4, 2, n=30, branching=3)


@pytest.fixture(scope="module")
def comparison():
    steps = np.random.default_rng(0).permutation(np.repeat(np.argwhere(COUNTS), COUNTS[COUNTS > 0], axis=0))
    names, task = np.array(NAMES), Task(0.9, states=NAMES, actions=NAMES[:2], reward=R)
    wrong = T.copy()
    wrong[3, 1] = np.roll(wrong[3, 1], 2)
    beliefs = {NAMES[0]: priors.dirichlet(T, 50), NAMES[1]: priors.dirichlet(wrong, 50), NAMES[3]: lambda: 1 / 0}
    return compare(Log.from_arrays(*names[steps].T), task, beliefs, draws=400)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the PATH")
def test_the_report_in_a_browser(comparison, tmp_path):
    comparison.report(tmp_path / "report.html", subject=NAMES[0])
    trouble, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 375, "height": 700}
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: trouble.append(message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        shown = page.inner_text("body")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [0, 375]
    assert trouble == []
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]
    assert all(phrase in shown for phrase in [*NAMES, "No hidden confounding", "SHA-256", "ZeroDivisionError"])


def test_labels_stay_text_in_plots_and_notebooks(comparison):
    pictures = re.findall(r"base64,([^\"]+)", comparison._page().decode())
    texts = {node.text for picture in pictures for node in ElementTree.fromstring(base64.b64decode(picture)).iter()}
    assert set(NAMES[1:]) <= texts
    for html in (comparison._repr_html_(), comparison[comparison.best]._repr_html_()):
        assert "&lt;script&gt;" in html
        assert "<script" not in html


def test_plots_show_the_fit(comparison):
    fit = comparison[NAMES[1]]
    np.testing.assert_allclose(fit.plot_trust().images[-1].get_array(), fit.trust.T)
    np.testing.assert_allclose(fit.plot_coverage().images[-1].get_array(), 30)
    np.testing.assert_array_equal(fit.plot_policy().collections[0].get_offsets()[:, 1], fit.policy)
    objective = fit.curve.objective.replace(-np.inf, np.nan)
    np.testing.assert_allclose(fit.plot_bound().lines[0].get_ydata(), objective - objective.max())
    _, ax = plt.subplots()
    assert fit.plot_values(ax) is ax
    assert tuple(ax.lines[0].get_xdata()) == fit.value.interval
    assert len(comparison.plot_values().get_yticks()) == 4


def test_findings(comparison):
    assert [worst_pairs(comparison[NAMES[1]]._learned)[0][key] for key in ("State", "Action")] == ["北", NAMES[1]]
    fit = select(Log.from_counts(COUNTS), Task(0.9, reward=R), baseline=[0] * 4)
    mean = (COUNTS + 1 / 4) / 31
    changes, n = changed_decisions(fit._learned, 4)
    gain = (dense_values(mean, R, 0.9, fit.policy) - dense_values(mean, R, 0.9, [0] * 4)).mean()
    assert n == (fit.policy != 0).sum() > 0
    assert sum(float(change["Impact"]) for change in changes) == pytest.approx(gain, rel=0.05)


def test_a_change_names_the_action_that_is_dropped_even_if_it_is_rare():
    task = Task(0.5, actions=["keep", "replace"], reward=[[1, 0]])
    (change,), _ = changed_decisions(select(Log.from_counts([[[96], [4]]]), task)._learned, 4)
    assert (change["Recommended"], change["In place of"]) == ("keep", "replace (4%)")


def test_only_a_task_that_discounts_is_said_to():
    log = Log.from_counts([[[96], [4]]])
    pages = [select(log, Task(gamma, horizon=2, reward=[[1, 0]]), draws=8)._page() for gamma in (0.5, 1)]
    assert [b"later rewards discounted" in page for page in pages] == [True, False]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arviz_works_on_every_group(comparison):
    data = {name: comparison[name].to_arviz() for name in comparison}
    idata = data[comparison.best]
    loo = az.loo(idata)
    elpd = loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo
    assert elpd / 240 == pytest.approx(comparison.table.predictive.iloc[0], abs=0.01)
    assert az.compare(data).index[0] == comparison.best
    for plot in (az.plot_trace, az.plot_rank):
        plot(idata, var_names=["J"])
    az.plot_ppc_dist(idata, num_samples=5) if hasattr(az, "plot_ppc_dist") else az.plot_ppc(idata, num_pp_samples=5)
    replicated = np.bincount(idata.posterior_predictive["outcome"].values.ravel()) / 400
    np.testing.assert_allclose(
        replicated, idata.posterior["T"].mean(("chain", "draw")).sum(("state", "action")) * 30, rtol=0.03
    )
    np.testing.assert_allclose(idata.prior["T"].mean(("chain", "draw")), T, atol=0.025)
    assert idata.observed_data["logged_state"].values[-1] == "北"


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_loo_with_deterministic_rows_and_with_q():
    task = Task(0.9, reward=[[0], [1]], successors=[[[1, -1]], [[0, 1]]])
    certain = select(Log.from_counts([[[0, 9]], [[4, 5]]]), task, draws=400)
    world = domains.puddle()
    for fit in (certain, select(world.sample(4), world.task, world.priors["old agent"], draws=100)):
        loo = az.loo(fit.to_arviz())
        assert np.isfinite(loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo)
