"""The launcher, `http_app` and the example, each as a program of its own."""

import signal
import subprocess
import sys

import pytest

import sglang_compat as sc
from examples import rollout
from matrix.paths import ROOT
from tests import models
from tests.servers.setup import (
    OPTIONS,
    alive,
    as_flags,
    bind_two_ranks,
    free_port,
    running,
    status_of,
    text_of,
    tree_of,
)

pytestmark = pytest.mark.server


def tokens_of_transformers():
    return rollout.expected_tokens(models.reference(models.saved()))


@pytest.mark.slow
@pytest.mark.on("0.5.4", "0.5.14", "newest")
def test_the_launcher_takes_old_flags_and_hides_its_key(tmp_path):
    port = free_port()
    flags = as_flags(
        {**OPTIONS, "model_path": models.saved(), "port": port, "api_key": "users-k3y"}
    )
    old = ["--written-for", "0.5.9", "--cuda-graph-max-bs", "3", "--data-parallel-size", "1"]
    command = ["-m", "sglang_compat.launch_server", *old, *flags]
    with running(command, port, tmp_path / "log") as process:
        server = sc.connect(f"http://127.0.0.1:{port}", api_key="users-k3y")
        assert rollout.rollout(server) == tokens_of_transformers()
        assert status_of(server.url + "/generate") == 401
        tree = tree_of(process.pid)
        assert not any("k3y" in " ".join(member.cmdline()) for member in tree)
        assert "k3y" not in text_of(server.url + "/get_server_info", "users-k3y")
        process.send_signal(signal.SIGTERM)
        process.wait(120)
        assert alive(tree) == []
    log = (tmp_path / "log").read_text()
    assert ("server_args=" in log, "k3y" in log) == (True, False)


APP = """
import socket, sys
import sglang_compat as sc
from tests.servers import start_up
from tests.servers.setup import OPTIONS

if __name__ == "__main__":
    import uvicorn

    start_up.fork_workers_of_engines()
    keys = {"api_key": "users-k3y"}
    if "admin_api_key" in sc.get_release():
        keys["admin_api_key"] = "admins-k3y"
    args = sc.server_args(model_path=sys.argv[1], enable_metrics=True, **keys, **OPTIONS)
    engine = sc.engine(server_args=args)
    assert sc.http_app(engine) is sc.http_app(engine)
    uvicorn.run(sc.http_app(engine), host="127.0.0.1", port=int(sys.argv[2]))
"""


@pytest.mark.on("0.5.1", "0.5.4", "0.5.5", "0.5.7", "0.5.9", "0.5.14", "0.5.21", "newest")
def test_http_app_serves_an_engine_with_its_key(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    port = free_port()
    with running([tmp_path / "app.py", models.saved(), port], port, tmp_path / "log"):
        admin_key = "admins-k3y" if "admin_api_key" in sc.get_release() else None
        url = f"http://127.0.0.1:{port}"
        server = sc.connect(url, api_key="users-k3y", admin_api_key=admin_key)
        assert rollout.rollout(server) == tokens_of_transformers()
        assert "k3y" not in text_of(url + "/get_server_info", "users-k3y")
        assert status_of(server.url + "/generate") == 401
        assert status_of(server.url + "/metrics/", body=None) == 200
        assert server.request("/v1/models")["data"][0]["id"] == models.saved()
    assert "k3y" not in (tmp_path / "log").read_text()


@pytest.mark.slow
@pytest.mark.updates
@pytest.mark.on("newest")
def test_the_example_as_a_script_on_two_ranks():
    bind_two_ranks()
    flags = as_flags({**OPTIONS, "model_path": models.saved(), "tp_size": 2}, "--sglang-")
    command = [sys.executable, ROOT / "examples" / "rollout.py", *flags]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=900, check=True)
    assert result.stdout.count("as in Transformers") == 4
