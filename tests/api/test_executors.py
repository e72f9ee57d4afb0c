"""`compare` and the benchmarks give the same results on any executor."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import pandas as pd
import pytest

from pbppl import InputError, compare, priors
from pbppl.core.parallel import run_folds
from support import assert_same_result, dirichlet_model


def test_threads_give_the_same_comparison(chain):
    def broken():
        raise RuntimeError("no such simulator")

    log = chain.sample(steps=600)
    beliefs = {"model": dirichlet_model(9 * chain.T), "Q": priors.normal(chain.optimal.Q, 0.1), "broken": broken}
    alone = compare(log, chain.task, beliefs, draws=40, holdout=0.3)
    with ThreadPoolExecutor(3) as executor:
        shared = compare(log, chain.task, beliefs, executor=executor, draws=40, holdout=0.3)
    pd.testing.assert_frame_equal(shared.table, alone.table, check_exact=True)
    assert "no such simulator" in shared.table.error["broken"]
    assert_same_result(shared["model"], alone["model"])


@pytest.mark.parametrize("executor", [4, ThreadPoolExecutor])
def test_what_is_no_executor_is_refused(chain, executor):
    with pytest.raises(InputError, match="executor must be"):
        compare(chain.sample(2), chain.task, chain.priors, executor=executor)


@pytest.mark.slow
def test_processes_give_the_same_comparison_and_the_same_benchmark(chain):
    import quality

    log, beliefs = chain.sample(10), {"closure": dirichlet_model(9 * chain.T), "misleading": chain.priors["misleading"]}
    trials = partial(
        quality.trials, "Chain", ["even", "uneven"], ["true"], {"RaMDP": [0.1], quality.OURS: ()}, range(2)
    )
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        shared, regrets = compare(log, chain.task, beliefs, executor=executor, draws=40), trials(executor)
    alone = compare(log, chain.task, beliefs, draws=40)
    pd.testing.assert_frame_equal(shared.table, alone.table, check_exact=True)
    assert_same_result(shared["closure"], alone["closure"])
    pd.testing.assert_frame_equal(regrets, trials(None))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks by default.")
@pytest.mark.filterwarnings("ignore:.*fork\\(\\)")
def test_forks_of_a_process_with_jax_are_given_no_work(chain):
    log, model = chain.sample(3), dirichlet_model(9 * chain.T)
    with ProcessPoolExecutor(1, get_context("fork")) as executor, pytest.warns(UserWarning, match="'spawn'"):
        forked = compare(log, chain.task, {"model": model}, executor=executor, draws=20)
    pd.testing.assert_frame_equal(forked.table, compare(log, chain.task, {"model": model}, draws=20).table)


def test_progress_needs_no_standard_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert run_folds(None, [partial(time.sleep, 0.6)]) == [None]
