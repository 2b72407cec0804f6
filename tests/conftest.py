import os

import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["RXNC_CACHE"] = str(tmp_path_factory.mktemp("cache"))
