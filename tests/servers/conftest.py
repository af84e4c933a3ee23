import os

import pytest
from cpu_standins import FORK_VARIABLE

from sglang_compat._releases import catalogue
from tests.servers import mooncake_master
from tests.servers.namespaces import enter_own_namespace

_IN_FULL = os.environ.get("EXPECTED_SGLANG", "").partition("-")[2] in (
    "0.5.14",
    catalogue.versions()[-1],
)

# Now, before torch starts a thread, and in this order, since installing needs the network.
_not_installed = (
    mooncake_master.install() if _IN_FULL else "Mooncake is tested on two releases only"
)
_no_namespace = enter_own_namespace()
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault(FORK_VARIABLE, "0" if _IN_FULL else "1")


@pytest.fixture
def mooncake(tmp_path):
    if reason := _not_installed or _no_namespace:
        pytest.skip(f"Mooncake binds every address, and needs a network of its own: {reason}")
    with mooncake_master.master(tmp_path / "master.log") as running:
        yield running
