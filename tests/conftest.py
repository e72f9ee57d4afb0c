import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# The tests' problems are tiny, so compiling takes longer than running and threads only get in the way.
_COMPILED = tempfile.TemporaryDirectory()
os.environ["JAX_COMPILATION_CACHE_DIR"] = _COMPILED.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("PBPPL_DATA"):
        pytest.skip("PBPPL_DATA does not name a folder with the real data")
    return Path(os.environ["PBPPL_DATA"]).resolve()


@pytest.fixture(scope="session")
def chain():
    from pbppl import domains

    return domains.chain()


@pytest.fixture(scope="session")
def icu():
    from pbppl import domains

    return domains.icu_sepsis()
