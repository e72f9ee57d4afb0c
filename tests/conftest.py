import os
from pathlib import Path

import pytest
from hypothesis import settings

import pbppl

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("PBPPL_DATA"):
        pytest.skip("PBPPL_DATA does not name a folder with the real data")
    return Path(os.environ["PBPPL_DATA"]).resolve()


@pytest.fixture(scope="session")
def chain():
    return pbppl.domains.chain()


@pytest.fixture(scope="session")
def icu():
    return pbppl.domains.icu_sepsis()
