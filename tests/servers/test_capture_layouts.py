"""The capture server on several ranks, replicas and nodes, and under a trainer."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import sglang_compat as sc
from tests import models
from tests.families.checkpoints import checkpoint
from tests.promises.manual import RELEASED
from tests.servers.capturing import CAPTURE_OPTIONS, CHUNK, batch, check_answers, worst_distance
from tests.servers.setup import bind_two_ranks, free_port, schedulers_of, wait_until

pytestmark = [pytest.mark.capture, pytest.mark.slow, pytest.mark.on("0.5.14", "newest")]


@pytest.fixture(autouse=True)
def _two_ranks_on_any_cpu():
    bind_two_ranks()


@pytest.mark.parametrize(
    "layout",
    [{"tp_size": 2}, {"dp_size": 2}, {"tp_size": 2, "dp_size": 2, "enable_dp_attention": True}],
    ids=["tp", "dp", "dp attention"],
)
def test_two_schedulers(layout, tmp_path):
    path, sink = models.saved("Qwen3"), tmp_path
    if "tp_size" not in layout and not sc.get_release().since("1.0.1"):  # one entry for each rank
        os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = str(min(os.sched_getaffinity(0)))
    if "enable_dp_attention" in layout:
        os.environ.update(SINK_FOLDER=str(tmp_path), TRITON_INTERPRET="1")
        sink = "tests.servers.dp_attention_sink:keep"
    options = {**CAPTURE_OPTIONS, **layout, "layers": [1, 4, 7], "sink": sink}
    with sc.launch_target(path, written_for="0.5.14", **options) as server:
        server.timeout = 240
        assert len(schedulers_of(server)) == 2
        assert worst_distance(server, path) < 1e-4
        server.store(list("abcd"), *batch([3, 40, 5, 6]))
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.on("newest")
def test_experts_on_two_ranks():
    """Small, since Triton's interpreter runs the experts."""
    os.environ["TRITON_INTERPRET"] = "1"
    os.environ["SGLANG_EXTERNAL_MODEL_PACKAGE"] = "tests.servers.cpu_experts"
    path, layers = models.saved("Qwen3Moe", num_hidden_layers=3), [0, 1]
    options = {**CAPTURE_OPTIONS, "tp_size": 2, "ep_size": 2, "skip_server_warmup": True}
    with sc.launch_target(path, layers=layers, **options) as server:
        assert server.info()["ep_size"] == 2
        ids, mask = batch([CHUNK + 1, 3])
        assert models.distance(path, layers, server.capture(ids, mask), ids, mask) < 1e-4


@pytest.mark.on("newest")
def test_a_hybrid_model(tmp_path):
    """Its linear attention carries a state from one chunk of a prompt to the next."""
    os.environ.update(TRITON_INTERPRET="1", SGLANG_MAMBA_CONV_DTYPE="float32")
    os.environ["SGLANG_EXTERNAL_MODEL_PACKAGE"] = "tests.servers.cpu_hybrid"
    os.environ.pop("SGLANG_CPU_OMP_THREADS_BIND")
    path, layers = checkpoint("Qwen3-Next"), [0, 1, 2]
    options = {**CAPTURE_OPTIONS, "max_running_requests": 2, "skip_server_warmup": True}
    options |= {"mamba_radix_cache_strategy": "no_buffer", "disable_overlap_schedule": True}
    with sc.launch_target(path, layers=layers, sink=tmp_path, **options) as server:
        ids, mask = batch([CHUNK + 3, 3])
        for _ in range(2):  # the second would find the first one's states in a cache
            assert models.distance(path, layers, server.capture(ids, mask), ids, mask) < 1e-4
        check_answers(server, path, [[5, 6, 7]], 3, tmp_path)


@pytest.mark.parametrize("layout", [{}, {"dp_size": 2, "enable_dp_attention": True}], ids=["tp", "dp attention"])  # fmt: skip
def test_two_nodes_on_one_host(layout, tmp_path):
    path, options = models.saved("Qwen3"), {**CAPTURE_OPTIONS, **layout, "written_for": "0.5.14"}
    if layout:  # the second node then sends states too
        os.environ.update(SINK_FOLDER=str(tmp_path), TRITON_INTERPRET="1")
        options["sink"] = "tests.servers.dp_attention_sink:keep"
    group = {"tp_size": 2, "nnodes": 2, "dist_init_addr": f"127.0.0.1:{free_port()}"}

    def has_a_controller():
        return any("data_parallel" in p.name() for p in psutil.Process().children(recursive=True))

    def start(node):
        if layout and node == 0:  # the other node first checks that this one's ports are free
            wait_until(has_a_controller, 300)
        return sc.launch_target(path, node_rank=node, **group, **options)

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(start, (0, 1))
    with first, second:
        assert worst_distance(first, path) < 1e-4


def test_a_trainer_reaches_the_same_losses_as_in_process():
    os.environ.pop("SGLANG_CPU_OMP_THREADS_BIND")
    command = [sys.executable, RELEASED / "train_draft.py", "--model", models.saved()]
    outputs = [
        subprocess.check_output([*command, *flags], text=True) for flags in ([], ["--server"])
    ]
    in_process, served = ([float(x) for x in re.findall(r"loss (\S+)", text)] for text in outputs)
    assert served == pytest.approx(in_process, abs=2e-4)
    assert served[-1] < 0.8 * served[0]
