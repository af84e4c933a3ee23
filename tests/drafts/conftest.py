import os

import draft_standins
import pytest
from cpu_standins import FORK_VARIABLE

draft_standins.install()
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault(FORK_VARIABLE, "1")


@pytest.fixture(scope="session", autouse=True)
def _engines_start_quickly():
    from tests.drafts import serving

    serving.import_once()
