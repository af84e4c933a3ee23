"""Sinks that fail, hang or are slow, and models that must not be served.

The sink tests compare no values, so their server also serves the test of bfloat16.
"""

import json
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import sglang_compat as sc
from sglang_compat._capture.delivery import Deliveries, Order
from sglang_compat._capture.sinks.folder import FolderSink
from sglang_compat._capture.spec import STATES, parse_spec
from sglang_compat._capture.writer import Writer
from tests import models
from tests.servers import sink
from tests.servers.capturing import CAPTURE_OPTIONS, post, spec, store_one
from tests.servers.setup import GREEDY, wait_until

pytestmark = [pytest.mark.capture, pytest.mark.slow, pytest.mark.on("0.5.14", "newest")]
NAN_TOKEN, PREFILL_TOKENS = 249, 256


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sink")


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    def in_bfloat16_with_a_nan(weights):
        weights["model.embed_tokens.weight"][NAN_TOKEN] = torch.nan
        weights.update({name: weight.bfloat16() for name, weight in weights.items()})

    path = models.damaged(models.saved(), tmp_path_factory.mktemp("model"), in_bfloat16_with_a_nan)
    config = json.loads(Path(path, "config.json").read_text())
    config |= {"dtype": None, "torch_dtype": None}  # by itself, SGLang would choose float16
    Path(path, "config.json").write_text(json.dumps(config))
    options = {**CAPTURE_OPTIONS, "dtype": None, "sink": sink.keep, "sink_timeout": 8}
    options["max_prefill_tokens"] = PREFILL_TOKENS
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SINK_FOLDER", str(folder))
        server = sc.launch_target(path, **options)
    with server:
        yield server


def test_the_checkpoints_bfloat16(server):
    ids, layers = models.token_ids(2, 80) % NAN_TOKEN, server.layers
    captured = server.capture(ids)
    with torch.no_grad():
        expected = models.reference(models.saved())(ids, output_hidden_states=True).hidden_states
    assert captured.aux.dtype == captured.last_hidden.dtype == torch.bfloat16
    found = [*captured.aux.chunk(len(layers), -1), captured.last_hidden]
    for states, index in zip(found, [*(layer + 1 for layer in layers), -1], strict=True):
        assert (states - expected[index]).norm() / expected[index].norm() < 0.05


def test_states_that_are_not_finite_are_neither_returned_nor_stored(server, folder):
    ids = torch.tensor([[5, 6, 7], [NAN_TOKEN, 6, 7]])
    with pytest.raises(sc.RequestRefusedError, match=r"Row 1 .* NaN .* position 0.*checkpoint"):
        server.capture(ids)
    good, bad = post(server, ids.tolist(), [spec("finite", 3), spec("nan", 3)])
    assert "error" not in good
    assert "NaN or infinity" in bad["error"]
    with pytest.raises(sc.RequestRefusedError, match="nan: It has NaN"):
        server.store(["nan"], ids[1:])
    assert not (folder / "started-nan").exists()


def test_a_sink_that_fails_hangs_or_is_slow(server, folder):
    specs = [spec(name, 1) for name in ("raises", "exits", "good")]
    raises, exits, good = post(server, [[7]] * 3, specs)
    assert "the store said no" in raises["error"]
    assert "SystemExit" in exits["error"]
    assert "error" not in good
    assert (folder / "good").read_text() == "[1, 1, 64]"

    assert "within 8 s" in store_one(server, "waits")["error"]
    assert "within 8 s" in store_one(server, "behind")["error"]
    assert server.generate(input_ids=[1], sampling_params=GREEDY)
    assert server.capture(models.token_ids(1, 3)).aux.any()
    (folder / "go").touch()
    wait_until(lambda: "error" not in store_one(server, "recovered"))
    assert not (folder / "waits").exists()
    assert not (folder / "started-behind").exists()


def test_a_slow_sink_holds_back_only_its_own_samples(server, folder):
    (folder / "go").unlink(missing_ok=True)
    specs = [spec(f"waits-{index}", 128) for index in range(20)]
    with ThreadPoolExecutor(1) as thread:
        storing = thread.submit(post, server, [[7] * 128] * len(specs), specs)
        wait_until(lambda: list(folder.glob("started-waits-*")))
        assert server.generate(input_ids=[1], sampling_params=GREEDY)
        assert server.capture(models.token_ids(1, 3)).aux.any()
        # Samples are labelled when they are admitted, so the labels show how many were.
        server.request(
            "/update_weight_version", {"new_version": "later", "abort_all_requests": False}
        )
        (folder / "go").touch()
        assert [result for result in storing.result() if "error" in result] == []
    versions = [(folder / f"started-waits-{index}").read_text() for index in range(len(specs))]
    assert len(specs) - versions.count("later") == 4 * PREFILL_TOKENS // 128


def test_a_sink_may_keep_its_tensors(server):
    """More of them than the shared memory holds."""
    for index in range(8):
        assert "error" not in post(server, [[10 + index] * 200], [spec(f"kept-{index}", 200)])[0]


def test_a_replacement_that_a_stalled_disk_makes_late_changes_nothing(tmp_path, monkeypatch):
    folder, writer, recovered = FolderSink(str(tmp_path)), Writer(1, 0.1), threading.Event()
    receipts = queue.SimpleQueue()

    def write(value, is_late):
        folder.write(sc.Sample("a", None, 1, {"aux": torch.tensor([value])}, {}), True, is_late)
        return {}

    write(1, lambda: False)
    monkeypatch.setattr(os, "fsync", lambda file: recovered.wait(60))
    writer.submit(partial(write, 2), receipts.put)
    assert "within 0.1 s" in receipts.get(timeout=60)["error"]
    recovered.set()
    wait_until(lambda: not list(tmp_path.glob(".*.part")))
    assert sc.read_sample(tmp_path / "a.safetensors").tensors["aux"].tolist() == [1]


def test_a_node_without_a_sink_fails_a_sample_at_once():
    receipts, config = queue.SimpleQueue(), SimpleNamespace(model_path="model")
    outbox = SimpleNamespace(send=lambda key, receipt: receipts.put(receipt))
    states = SimpleNamespace(tensors=lambda: dict.fromkeys(STATES, torch.ones(1, 1, 2)))
    order = Order("key", "sink", parse_spec({"sample_id": "a"}), "default", [7])
    Deliveries(outbox, None, 30, {}, {}, config, "digest").deliver(order, states)
    assert "has no sink" in receipts.get(timeout=60)["error"]


def test_it_does_not_start_on_a_model_that_lacks_a_weight(tmp_path):
    name = "model.layers.2.mlp.down_proj.weight"
    path = models.damaged(models.saved(), tmp_path, lambda weights: weights.pop(name))
    with pytest.raises(sc.ServerError, match=f"(?s)did not start.*{name}"):
        sc.launch_target(path, **CAPTURE_OPTIONS)


def test_a_missing_hook_point_is_named(monkeypatch):
    from sglang.srt.managers.scheduler import Scheduler

    from sglang_compat._capture.scheduler import require_hook_points

    require_hook_points()
    monkeypatch.delattr(Scheduler, "run_batch")
    with pytest.raises(sc.UnsupportedError, match=r"it has no Scheduler\.run_batch"):
        require_hook_points()
