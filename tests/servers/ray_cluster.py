"""A Ray cluster that reaches nothing outside this machine. Start Ray in no other way."""

import os
import secrets
import sys
import tempfile
from contextlib import contextmanager

import psutil
import pytest

from matrix.paths import ROOT
from tests.servers import extras
from tests.servers.namespaces import enter_own_namespace

_VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_TOKEN = secrets.token_hex()  # one for all clusters, since Ray reads it once in a process


@contextmanager
def ray_cluster(num_cpus=4):
    """Yields the module `ray`. Call `extras.install("ray")` first, as conftest.py does."""
    if reason := enter_own_namespace():
        pytest.skip(f"Ray needs a network of its own: {reason}")
    assert "ray" not in sys.modules or _has_read_the_variables(), "Import Ray only in the block."
    folder = str(extras.folder_of("ray"))
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as logs:
        for name, value in _VARIABLES.items():
            patch.setenv(name, value)
        patch.setenv("RAY_AUTH_TOKEN", _TOKEN)  # or Ray may write one to ~/.ray
        patch.setenv("PYTHONPATH", os.pathsep.join([folder, str(ROOT)]), prepend=os.pathsep)
        patch.syspath_prepend(folder)
        import ray

        # That process asks the clouds' metadata addresses, even without dashboard and statistics.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None)
        try:
            ray.init(
                address="local",
                num_cpus=num_cpus,
                num_gpus=0,
                resources={"TPU": 0},  # with a TPU, Ray asks those addresses too
                object_store_memory=100 << 20,
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=logs,
            )
            assert not _api_servers()
            yield ray
        finally:
            ray.shutdown()


def _has_read_the_variables():
    return not sys.modules["ray._private.ray_constants"].ENABLE_RAY_CLUSTER


def _api_servers():
    children = psutil.Process().children()
    return [child for child in children if "dashboard.py" in " ".join(child.cmdline())]
