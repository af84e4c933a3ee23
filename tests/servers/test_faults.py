"""Servers that do not start, die, or lose their parent."""

import multiprocessing
import os
import pickle
import socket
import subprocess
import sys

import psutil
import pytest
import torch

import sglang_compat as sc
from tests import models
from tests.servers.setup import (
    GREEDY,
    OPTIONS,
    alive,
    processes_of,
    schedulers_of,
    status_of,
    tree_of,
    wait_until,
)

pytestmark = [pytest.mark.server, pytest.mark.on("0.5.9", "newest")]


@pytest.fixture(autouse=True)
def _leaves_no_process():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert alive(set(psutil.Process().children(recursive=True)) - before) == []


def test_a_model_that_does_not_exist(tmp_path):
    with pytest.raises(sc.ServerError, match=r"(?s)did not start.*no-model"):
        sc.launch(tmp_path / "no-model", **OPTIONS)


@pytest.mark.slow
def test_a_model_without_weights():
    with pytest.raises(sc.ServerError, match="Cannot find any model weights") as caught:
        sc.launch(models.saved(weights=False), api_key="users-k3y", **OPTIONS)
    assert "server_args=" in caught.value.log
    assert "k3y" not in caught.value.log


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(sc.ServerError, match=f"Port {port} on 127.0.0.1 is already in use"):
            sc.launch(models.saved(), port=port, **OPTIONS)


def test_a_timeout():
    with pytest.raises(sc.ServerTimeoutError, match="not ready within 2 s"):
        sc.launch(models.saved(), timeout=2, **OPTIONS)


def test_the_server_does_not_outlive_a_killed_parent():
    code = f"import sglang_compat as sc; sc.launch({models.saved()!r}, **{OPTIONS!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        try:
            wait_until(lambda: len(tree_of(parent.pid)) >= 5)  # with SGLang's own children
            tree = tree_of(parent.pid)
        finally:
            parent.kill()
    wait_until(lambda: not alive(tree), 60)


@pytest.mark.slow
def test_a_killed_scheduler_fails_the_call_that_waits_for_it():
    with sc.launch(models.saved(), **OPTIONS) as server:
        tree = processes_of(server)
        schedulers_of(server)[0].kill()
        with pytest.raises(
            sc.ServerStoppedError, match="server stopped: its process sglang::scheduler"
        ):
            server.generate(input_ids=[1], sampling_params=GREEDY)
        assert alive(tree) == []


@pytest.mark.updates
def test_failed_updates_and_the_callers_own_children():
    loader = iter(torch.utils.data.DataLoader(range(100), num_workers=2, prefetch_factor=1))
    next(loader)
    environment = dict(os.environ)
    with sc.launch(models.saved(), **OPTIONS) as server:
        assert dict(os.environ) == environment
        tree, norm = processes_of(server), "model.norm.weight"

        forked = multiprocessing.get_context("fork").Process(target=server.close)
        forked.start()
        forked.join()
        pickle.loads(pickle.dumps(server)).close()
        assert alive(tree) == tree

        if sc.get_release().since("1.0.1"):
            assert status_of(server.url + "/pause_generation") == 401
            with pytest.raises(sc.RequestRefusedError, match="401") as caught:
                sc.connect(server.url).update_weights_from_tensor({norm: torch.ones(64)})
            assert not caught.value.weights_may_have_changed

        with pytest.raises(sc.CompatError, match=r"no weight named module\.model\.norm"):
            server.update_weights_from_tensor({f"module.{norm}": torch.ones(64)}, weight_version=2)
        with pytest.raises(sc.CompatError, match=r"has the shape \[3\]"), server.weight_update(3):  # noqa: PT012
            server.update_weights_from_tensor({norm: torch.ones(64)})
            server.update_weights_from_tensor({norm: torch.ones(3)})
        with pytest.raises(sc.CompatError, match="partly changed"):
            server.generate(input_ids=[1])
        assert server.weight_version() == "default"
        server.update_weights_from_tensor({norm: torch.ones(64)}, weight_version=4)
        assert (
            server.generate(input_ids=[1], sampling_params=GREEDY)["meta_info"]["weight_version"]
            == "4"
        )
    assert alive(tree) == []
    assert len(list(loader)) == 99
