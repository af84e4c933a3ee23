import os

import pytest

from tests.servers import extras, mooncake_master, start_up
from tests.servers.namespaces import enter_own_namespace

# Now, before torch starts a thread, and in this order, since installing needs the network.
if start_up.RUNS_EVERY_TEST:
    _not_installed = mooncake_master.install()
    extras.install("ray")
    extras.install("datasets")
else:
    _not_installed = "Mooncake is tested on two releases only"
extras.install("peft")
_no_namespace = enter_own_namespace()
os.environ["HF_HUB_OFFLINE"] = "1"
start_up.make_fast()


@pytest.fixture
def mooncake(tmp_path):
    if reason := _not_installed or _no_namespace:
        pytest.skip(f"Mooncake binds every address, and needs a network of its own: {reason}")
    with mooncake_master.master(tmp_path / "master.log") as running:
        yield running
