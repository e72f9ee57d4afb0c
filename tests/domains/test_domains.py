import numpy as np
import pytest

from pbppl import InputError, domains, select


def test_wet_chicken_matches_the_published_tables(data):
    river, tables = domains.wet_chicken(), np.load(data / "wet_chicken.npz")
    np.testing.assert_allclose(river.T, tables["T"], atol=1e-12)
    np.testing.assert_allclose(river.task.reward, tables["R"])
    np.testing.assert_allclose(river.logging_policy, tables["logging_policy"])
    np.testing.assert_allclose(river.priors["simulator"].T, tables["T_simulator"], atol=1e-12)


def test_wet_chicken_values():
    river = domains.wet_chicken()
    policies = np.full((25, 5), 0.2), river.logging_policy, river.optimal.policy
    np.testing.assert_allclose([river.value(policy) for policy in policies], [20.66, 29.75, 43.08], atol=0.005)
    assert river.regret(river.logging_policy) == pytest.approx(43.08 - 29.75, abs=0.01)


@pytest.mark.parametrize("size", [{"n": 1500}, {"steps": 45_000}])
def test_samples_follow_the_truth(chain, size):
    log, counts = chain.sample(**size, seed=0), np.zeros(chain.T.shape)
    np.add.at(counts, (log.state, log.action, log.next_state), log.weights)
    n = counts.sum(-1, keepdims=True)
    assert len(log) == 45_000
    assert (np.abs(counts / n - chain.T) < 4.5 * np.sqrt(chain.T * (1 - chain.T) / n)).all()


def test_bad_sizes(chain):
    with pytest.raises(InputError, match="exactly one"):
        chain.sample(3, steps=3)
    with pytest.raises(InputError, match="never end"):
        chain.sample(episodes=3)


@pytest.mark.slow
def test_icu_sepsis_from_log_to_policy(icu):
    assert icu.value(icu.optimal.policy) == pytest.approx(0.8751, abs=1e-4)
    log = icu.sample(episodes=17_000, seed=0)
    assert log.reward.sum() / 17_000 == pytest.approx(0.782, abs=0.01)
    good, partly, wrong, none = (select(log, icu.task, prior) for prior in [*icu.priors.values(), None])
    assert icu.value(good) > icu.value(partly) > icu.value(none) > 0.81
    assert good.lam > 0.95 > partly.lam > 0.5 > wrong.lam
    assert good.evaluate().mean == pytest.approx(icu.value(good), abs=0.01)


@pytest.mark.parametrize("size", ["n", "steps", "episodes"])
def test_a_log_that_would_not_fit_is_refused(chain, size):
    with pytest.raises(InputError, match=f"Lower {size}"):
        chain.sample(**{size: 10**10})
