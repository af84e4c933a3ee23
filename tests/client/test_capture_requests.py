"""What a capture server accepts, and how its writer gives up."""

import asyncio
import json
import pickle
import queue
import sys
import threading
import time
from types import SimpleNamespace

import pytest

import sglang_compat as sc
from sglang_compat._capture.budget import Budget
from sglang_compat._capture.sinks import choose_sink
from sglang_compat._capture.sinks.function import FunctionSink
from sglang_compat._capture.spec import parse_spec
from sglang_compat._capture.writer import Writer


def tensor(data, dtype="int64", name="mask"):
    return {"passthrough": [{"name": name, "data": data, "shape": [1], "dtype": dtype}]}


@pytest.mark.parametrize(
    "changes",
    [
        *({"sample_id": name} for name in (None, "", "..", "a/../b", "a/", "a\\b", ".x", "a\0", "\ud800", "é" * 101)),
        {"store_id": "/etc"},
        {"gen": "1"},
        {"gen": True},
        {"replace": "false"},
        {"replace": True, "skip_existing": True},
        {"generate": -1},
        {"generate": 1, **tensor([1], name="input_ids")},
        {"features": {}},
        {"features": {"logits": "x"}},
        {"features": {"aux": "x", "last_hidden": "x"}},
        {"features": {"aux": "__metadata__"}},
        tensor([1], name="aux"),
        tensor([1.5]),
        tensor([float("nan")]),
        tensor([2**63]),
        tensor([256], "uint8"),
        tensor([2], "bool"),
        tensor([70000], "float16"),
        tensor([[1]]),
        tensor([1], "Tensor"),
        tensor([1], ["int64"]),
    ],
)  # fmt: skip
def test_a_bad_spec_is_refused(changes):
    with pytest.raises(sc.CompatError):
        parse_spec({"sample_id": "run:1", **changes})


def test_the_defaults_of_a_spec():
    spec = parse_spec({"sample_id": "run:1 é", **tensor([1.0])})
    assert spec[:5] == ("run:1 é", None, 1, False, {"aux": "aux", "last_hidden": "last_hidden"})


def test_choosing_a_sink(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert choose_sink(None, {}) is None
    assert choose_sink("my.module:keep", {}) == ("function", "my.module:keep")
    assert choose_sink(json.dumps, {}) == ("function", "json:dumps")
    assert choose_sink("./a:b", {}) == ("folder", str(tmp_path / "a:b"))
    assert choose_sink(tmp_path / "mooncake", {}).kind == "folder"
    for bad in (lambda sample: None, "", "s3://bucket", 3):
        with pytest.raises(sc.CompatError, match="sink"):
            choose_sink(bad, {})
    with pytest.raises(sc.UnsupportedError, match="mooncake-transfer-engine"):
        choose_sink(None, {"MOONCAKE_MASTER_SERVER_ADDR": "127.0.0.1:1"})


def test_a_write_that_ends_after_its_deadline_is_told_so():
    writer, released, receipts = Writer(1, timeout=0.5), threading.Event(), queue.SimpleQueue()
    answers = []

    def job(is_late):
        released.wait(60)
        answers.append(is_late())
        return {}

    for _ in range(2):
        writer.submit(job, receipts.put)
    assert all("within 0.5 s" in receipts.get(timeout=60)["error"] for _ in range(2))
    released.set()
    while not answers:
        time.sleep(0.2)
    writer.submit(job, receipts.put)
    assert receipts.get(timeout=60) == {}
    assert answers == [True, False]  # the queued one never ran


def test_a_budget_admits_in_order_and_survives_a_prompt_that_leaves():
    async def run():
        budget = Budget(10)
        await budget.take(8)
        huge, leaves, small = (asyncio.create_task(budget.take(n)) for n in (50, 5, 1))
        await asyncio.sleep(0)
        leaves.cancel()
        await asyncio.wait([huge, small], timeout=0.01)
        assert (huge.done(), small.done()) == (False, False)
        budget.give_back(8)
        await huge
        assert not small.done()
        budget.give_back(50)
        await small
        await asyncio.wait_for(budget.take(9), 10)

    asyncio.run(run())


@pytest.mark.parametrize(("replace", "is_late", "kept"), [(True, True, 1), (False, True, 0), (False, False, 1)])  # fmt: skip
def test_a_function_discards_only_a_late_sample_that_replaced_none(
    monkeypatch, replace, is_late, kept
):
    samples = []

    def keep(sample):
        samples.append(sample)

    keep.discard = samples.remove
    monkeypatch.setitem(sys.modules, "users_sink", SimpleNamespace(keep=keep))
    FunctionSink("users_sink:keep").write("sample", replace, lambda: is_late)
    assert len(samples) == kept


def test_a_server_that_does_not_capture(connected):
    server, _ = connected("0.5.14")
    assert type(server) is sc.Server
    assert not any(hasattr(server, name) for name in ("capture", "store", "layers"))
    with pytest.raises(sc.UnknownOptionError, match="spec_capture"):
        server.generate(input_ids=[1], spec_capture={})


def test_connect_gives_a_capture_server_and_so_does_its_pickle(connected):
    description = {"wire_version": 1, "layers": [1, 3], "serving_layers": [2, 4]}
    server, recorder = connected("0.5.14", {"/capture_info": (200, description)})
    copy = pickle.loads(pickle.dumps(server))
    assert type(copy) is sc.CaptureServer
    assert (copy.layers, copy.serving_layers) == ([1, 3], [2, 4])
    copy.generate(input_ids=[1], spec_capture={"sample_id": "a"})
    assert recorder.calls[-1].body["spec_capture"] == {"sample_id": "a"}


@pytest.mark.parametrize(("serving", "ids"), [([2, 4], [2, 4]), (None, [1, 3])])
def test_a_drafts_config_gets_the_servers_layers(connected, serving, ids):
    description = {"wire_version": 1, "method": "eagle3", "layers": [1, 3], "serving_layers": serving, "limits": {}}  # fmt: skip
    server, _ = connected("0.5.14", {"/capture_info": (200, description)})
    given = {"architectures": ["LlamaForCausalLMEagle3"], "vocab_size": 64}
    config = server.draft_config(given)
    assert config["eagle_config"]["eagle_aux_hidden_state_layer_ids"] == ids
    assert (config["draft_vocab_size"], len(given)) == (64, 2)


def test_connect_works_behind_a_gateway_that_hides_unknown_routes(connected):
    server, _ = connected("0.5.14", {"/capture_info": (502, {})})
    assert type(server) is sc.Server


def test_reading_a_sample_names_the_extra_that_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match="`capture` extra"):
        sc.read_sample("a.safetensors")
