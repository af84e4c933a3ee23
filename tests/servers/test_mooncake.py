"""The launcher with SpecForge's flags, against a real Mooncake master."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch

import sglang_compat as sc
from tests import models
from tests.servers.capturing import CAPTURE_OPTIONS, post, spec, store_one
from tests.servers.setup import GREEDY, as_flags, free_port, running, wait_until

pytestmark = [pytest.mark.capture, pytest.mark.slow, pytest.mark.on("0.5.14", "newest")]

# A process of its own, since the libraries are found only at a process's start.
READER = """
import json, os, sys
from mooncake.store import MooncakeDistributedStore

store, env = MooncakeDistributedStore(), os.environ
addresses = [env["MOONCAKE_" + name] for name in ("METADATA_SERVER", "MASTER_SERVER_ADDR")]
assert store.setup("127.0.0.1", addresses[0], 0, 1 << 24, "tcp", "", addresses[1]) == 0
found = {key: store.get(key).hex() for key in sys.argv[2:] if store.is_exist(key) == 1}
json.dump(found, open(sys.argv[1], "w"))
"""
NAMES = ("hidden_state", "target", "loss_mask")


def test_writes_that_fail_half_way(mooncake):
    command = [sys.executable, "-m", "tests.servers.mooncake_faults"]
    subprocess.run(command, env={**os.environ, **mooncake[1]}, check=True, timeout=120)


def test_specforges_protocol_with_its_failures(mooncake, tmp_path):
    master, variables = mooncake
    sizes = {"MOONCAKE_GLOBAL_SEGMENT_SIZE": str(32 << 20), "MOONCAKE_LOCAL_BUFFER_SIZE": "1048576"}
    os.environ.update({**variables, **sizes})

    def objects_of(sample):
        keys = [f"run/{sample}/g1/{name}" for name in NAMES]
        subprocess.run([sys.executable, "-c", READER, tmp_path / "found", *keys], check=True)
        found = json.loads((tmp_path / "found").read_text())
        return [bytearray.fromhex(found[key]) for key in keys if key in found]

    port, layers = free_port(), [5, 1, 3]
    options = {**CAPTURE_OPTIONS, "model_path": models.saved(), "port": port}
    options |= {"chunked_prefill_size": -1, "mem_fraction_static": 0.4}
    del options["dtype"]  # the checkpoint's is float32
    command = [
        *("-m", "sglang_compat.launch_server", *as_flags(options)),
        *("--enable-spec-capture", "--spec-capture-method", "dflash"),
        *("--spec-capture-aux-layer-ids", *layers, "--spec-capture-sink-timeout", "5"),
    ]
    with running(command, port, tmp_path / "log"):
        server, ids = sc.connect(f"http://127.0.0.1:{port}"), models.token_ids(1, 60)
        server.timeout = 20  # the first write connects, and Mooncake waits longer than this
        master.send_signal(signal.SIGSTOP)
        assert "within 5 s" in store_one(server, "stuck")["error"]
        assert server.generate(input_ids=[1], sampling_params=GREEDY)
        master.send_signal(signal.SIGCONT)
        wait_until(lambda: "error" not in store_one(server, "connected", replace=True))

        (result,) = post(server, ids.tolist(), [spec("r:0", 60)])
        assert result["aux_layer_ids"] == layers
        aux, last_hidden, mask = objects_of("r:0")
        states = [
            torch.frombuffer(b, dtype=torch.float32).view(1, 60, -1) for b in (aux, last_hidden)
        ]
        assert models.distance(models.saved(), layers, states, ids) < 1e-4
        assert torch.frombuffer(mask, dtype=torch.int64).tolist() == [1] * 60

        assert "exists" in store_one(server, "r:0")["error"]
        assert "error" not in store_one(server, "r:0", replace=True)
        stored = objects_of("r:0")
        assert len(stored[2]) == 4 * 8

        count = 5_000_000  # more than the store holds
        huge = [{"name": "loss_mask", "data": [1] * count, "shape": [count], "dtype": "int64"}]
        assert "refused the write" in store_one(server, "full", passthrough=huge)["error"]
        assert objects_of("full") == []
        assert "refused" in store_one(server, "r:0", passthrough=huge, replace=True)["error"]

        master.send_signal(signal.SIGSTOP)
        assert "within 5 s" in store_one(server, "r:0", 9, replace=True)["error"]
        assert server.generate(input_ids=[1], sampling_params=GREEDY)
        master.send_signal(signal.SIGCONT)
        wait_until(lambda: "error" not in store_one(server, "recovered", replace=True))
        assert (objects_of("stuck"), len(objects_of("recovered"))) == ([], 3)
        assert objects_of("r:0") == stored

        master.kill()
        assert "error" in store_one(server, "dead")
        assert models.distance(models.saved(), layers, server.capture(ids), ids) < 1e-4
