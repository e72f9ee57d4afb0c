"""The scripts in examples/paper, on a few logs."""

import importlib

import numpy as np
import pandas as pd
import pytest

from pbppl import InputError, domains
from support import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "paper")
    return importlib.import_module


def test_shuffling_moves_the_best_actions_and_nothing_else(script, chain):
    experiments = script("experiments")
    domain, _ = experiments.shuffled(("chain", 1, 4), seed=0)
    np.testing.assert_allclose(domain.optimal.V, chain.optimal.V)
    assert set(domain.optimal.policy) == {0, 1, 2}
    policies = np.random.default_rng(0).integers(3, size=(5, 10))
    assert experiments.mean_regret(domain, policies) == pytest.approx(np.mean([domain.regret(p) for p in policies]))


def test_the_paper_s_pattern_reaches_the_page(script, tmp_path, monkeypatch):
    experiments, reproduce = script("experiments"), script("reproduce")
    monkeypatch.setattr(experiments, "DRAWS", 60)
    monkeypatch.setattr(experiments, "CELLS", [(1, 2)])
    monkeypatch.setattr(reproduce, "PAGE", tmp_path / "paper.md")
    reproduce.PAGE.write_bytes((ROOT / "docs" / "paper.md").read_bytes())
    settings = experiments.settings([4], [])
    runs = pd.concat([experiments.run_all(settings[:2], range(3)), experiments.run_all(settings[2:], range(1))])
    lam, regret = (runs.pivot_table(name, "variant", "method", sort=False) for name in ("lam", "regret"))
    for right, wrong, constant in [(1, 0, "150"), ("dry corner", "different", "0.1")]:
        assert lam.loc[right, "PAC-Bayesian"] == lam.loc[right, constant] > lam.loc[wrong, "PAC-Bayesian"] + 0.15
        assert regret.loc[wrong, "PAC-Bayesian"] < 0.8 * regret.loc[wrong, "Bayesian"]

    before = reproduce.PAGE.read_text(encoding="utf-8")
    reproduce.publish(runs, experiments.one_cell_changes(range(1)), tmp_path, docs=True)
    after = reproduce.PAGE.read_text(encoding="utf-8")
    assert f"| misleading | 4 | {regret.loc[0, 'Empirical']:.3f} ± " in after
    assert "| misleading | 20 |" in before
    assert "| misleading | 20 |" not in after
    prose = [[line for line in page.splitlines() if not line.startswith("|")] for page in (before, after)]
    assert prose[0] == prose[1]
    assert (tmp_path / "figure1.png").read_bytes().startswith(b"\x89PNG")


def test_a_drawn_map(script):
    lines = script("experiments").PRIOR_MAP
    np.testing.assert_array_equal(domains.puddle(lines).optimal.Q, domains.puddle("prior").optimal.Q)
    with pytest.raises(InputError, match="list of 5 strings"):
        domains.puddle(lines[1:])
    with pytest.raises(InputError, match="Row 4 of the map"):
        domains.puddle([*lines[:4], "....x...."])
