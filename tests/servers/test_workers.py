"""`worker_extension` and `call_workers`, and the profiler."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch

import sglang_compat as sc
from sglang_compat._serving.layer.messages import Order
from tests import models
from tests.servers.extensions import Extension
from tests.servers.policies import PROMPT, ask, serves, weights
from tests.servers.setup import (
    GREEDY,
    OPTIONS,
    as_flags,
    bind_two_ranks,
    free_port,
    running,
    status_of,
    text_of,
)

pytestmark = [
    pytest.mark.updates,
    pytest.mark.on("0.5.8", "0.5.9", "0.5.14", "0.5.21", "newest"),
]
PATH = models.saved(num_hidden_layers=2, max_position_embeddings=4096)
OLD, NEW = weights(PATH), weights(PATH, 1)
NORM, OUTPUT = "model.norm.weight", "model.layers.0.self_attn.o_proj.weight"
NAME = "tests.servers.extensions:Extension"
CALL = "/update_weight_version?sglang_compat_step=call_workers"
ECHO = json.dumps({"call": {"method": "echo", "args": [], "kwargs": {}}}).encode()
# Earlier releases take one set of cores for each TP rank, and no more.
BINDS_EVERY_RANK = sc.get_release().version >= sc.get_release("0.5.20").version


def launch_two_ranks(**options):
    before = dict(os.environ)
    if "tp_size" in options or BINDS_EVERY_RANK:
        bind_two_ranks()
    try:
        server = sc.launch(PATH, worker_extension=Extension, **{**OPTIONS, **options})
    finally:
        os.environ.clear()
        os.environ.update(before)
    server.timeout = 120
    return server


@pytest.fixture(scope="module")
def launched():
    with launch_two_ranks(tp_size=2, enable_metrics=True) as server:
        yield server


@pytest.fixture
def server(launched):
    launched.cancel_weight_update()
    launched.update_weights_from_disk(PATH, weight_version="old")
    return launched


@pytest.fixture
def file_of(tmp_path):
    def file_of(tensors):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.safetensors"
        safetensors.torch.save_file(tensors, path)
        return path

    return file_of


def test_each_rank_answers_and_keeps_its_state(server):
    assert server.call_workers("ranks") == [[0, 0, 0, 2, "cpu"], [0, 0, 1, 2, "cpu"]]
    text = "é\n<written>[]</written> | "
    first, second = server.call_workers("echo", 1, method=text, self_=None)
    assert first == second
    assert (first["args"], first["kwargs"]) == ([1], {"method": text, "self_": None})

    async def call():
        async with await sc.connect_async(server.url, admin_api_key=server.admin_api_key) as other:
            return await other.call_workers("echo")

    assert [result["calls"] for result in asyncio.run(call())] == [first["calls"] + 1] * 2


@pytest.mark.parametrize(
    ("how", "text"), [("raise", "my own error"), ("exit", "SystemExit"), ("tensor", "not JSON")]
)
def test_an_error_on_one_rank_is_raised_and_the_server_lives(server, how, text):
    with pytest.raises(sc.RequestRefusedError, match=f"fail failed on rank 1: .*{text}") as raised:
        server.call_workers("fail", rank=1, how=how)
    assert not raised.value.weights_may_have_changed
    assert serves(server, PATH, OLD)


def test_only_public_methods_and_json_arguments_are_taken(server):
    for name in ("_rank", "__init__", "worker", "worker.load_weights", "ecco", ""):
        with pytest.raises(sc.RequestRefusedError, match="no such public method"):
            server.call_workers(name)
    with pytest.raises(sc.RequestRefusedError, match="unexpected keyword"):
        server.call_workers("ranks", wrong=1)
    with pytest.raises(sc.CompatError, match="must be JSON"):
        server.call_workers("echo", torch.ones(1))
    assert status_of(server.url + CALL, server.admin_api_key, b'{"call": {"method": 1}}') == 400


def test_a_call_needs_the_admin_key_and_has_no_other_way_in(server):
    calls = server.call_workers("echo")[0]["calls"]
    assert status_of(server.url + CALL, None, ECHO) == 401
    with pytest.raises(sc.RequestRefusedError) as raised:
        sc.connect(server.url).call_workers("echo")
    assert raised.value.status == 401
    rid = Order("call", fields=json.loads(ECHO)["call"]).rid
    body = json.dumps({"model_path": PATH, "rid": rid}).encode()
    assert status_of(server.url + "/update_weights_from_disk", server.admin_api_key, body) == 200
    assert server.admin_api_key not in text_of(server.url + "/server_info")
    assert server.call_workers("echo")[0]["calls"] == calls + 1


@pytest.mark.parametrize("method", ["pull", "pull_through_the_model"])
def test_loaded_weights_are_served_without_the_old_cache(server, file_of, method):
    assert serves(server, PATH, OLD)
    server.call_workers(method, file_of(NEW))
    assert serves(server, PATH, NEW)
    with server.weight_update(version="7"):
        server.call_workers(method, file_of(OLD))
    assert server.weight_version() == "7"
    assert serves(server, PATH, OLD)


def test_a_direct_write_leaves_no_old_cache(server):
    assert serves(server, PATH, OLD)
    server.call_workers("scale", OUTPUT, -30)
    assert serves(server, PATH, {**OLD, OUTPUT: -30 * OLD[OUTPUT]})


def test_only_a_call_that_loads_waits_for_running_requests(server, file_of):
    def stream(tokens):
        sampling = {**GREEDY, "max_new_tokens": tokens}
        return server.stream(input_ids=PROMPT, sampling_params=sampling, rid=f"run-{tokens}")

    chunks = stream(4000)
    next(chunks)
    server.call_workers("echo")
    server.abort_request("run-4000")
    assert list(chunks)[-1]["meta_info"]["finish_reason"]["type"] == "abort"

    expected, chunks = ask(server, 60)["output_ids"], stream(60)
    tokens = next(chunks)["output_ids"]
    with ThreadPoolExecutor(1) as thread:
        pulling = thread.submit(server.call_workers, "pull", file_of(NEW))
        assert tokens + [token for chunk in chunks for token in chunk["output_ids"]] == expected
        assert pulling.result() == [len(NEW)] * 2
    assert serves(server, PATH, NEW)


def test_a_load_that_is_refused_changes_nothing(server, file_of):
    cases = [
        ("pull", {"no.such": NEW[NORM]}, {}, "no weight named no.such"),
        ("pull_and_hide_errors", {NORM: NEW[OUTPUT]}, {}, "has the shape"),
        ("pull", {NORM: NEW[NORM] * torch.nan}, {}, "NaN"),
        ("pull", NEW, {"only": 0}, "Only some ranks"),
        ("pull", NEW, {"fail_before": 1}, "my own error"),
        ("pull", NEW, {"model": "draft"}, "no draft"),
    ]
    for method, tensors, options, text in cases:
        with pytest.raises(sc.RequestRefusedError, match=text) as raised:
            server.call_workers(method, file_of(tensors), **options)
        assert not raised.value.weights_may_have_changed
        assert serves(server, PATH, OLD)


def test_a_failure_after_a_load_stops_requests_until_the_weights_come_again(server, file_of):
    with pytest.raises(sc.RequestRefusedError, match="partly changed") as raised:
        server.call_workers("pull", file_of(NEW), fail_after=1)
    assert raised.value.weights_may_have_changed
    with pytest.raises(sc.RequestRefusedError, match="partly changed"):
        ask(server)
    server.call_workers("pull", file_of(NEW))
    assert serves(server, PATH, NEW)


def test_a_failed_call_ends_its_update_and_a_late_load_is_refused(server, file_of):
    other = sc.connect(server.url, admin_api_key=server.admin_api_key)
    server.begin_weight_update("8")
    with pytest.raises(sc.RequestRefusedError, match="my own error"):
        other.call_workers("fail", 0)
    with pytest.raises(sc.RequestRefusedError, match="has failed and ended"):
        other.call_workers("pull", file_of(NEW))
    with pytest.raises(sc.RequestRefusedError, match="my own error"):
        server.end_weight_update()
    assert server.weight_version() == "old"
    assert serves(server, PATH, OLD)


def test_the_load_can_be_read_beside_metrics(server):
    assert server.request("/v1/loads")["loads"][0]["num_running_reqs"] == 0


def test_the_profiler_writes_a_trace_for_each_rank_and_survives_wrong_calls(server, tmp_path):
    options = {"activities": ["CPU"], "with_stack": False}
    with pytest.raises(sc.RequestRefusedError, match="not in progress"):
        server.stop_profile()
    (tmp_path / "file").touch()
    with pytest.raises(sc.RequestRefusedError, match="cannot write"):
        server.start_profile(tmp_path / "file" / "traces", **options)
    server.start_profile(tmp_path / "traces", **options)
    with pytest.raises(sc.RequestRefusedError, match="running already"):
        server.start_profile(tmp_path, **options)
    assert serves(server, PATH, OLD)
    server.stop_profile()
    assert len(list((tmp_path / "traces").glob("*.trace.json.gz"))) == 2
    server.start_profile(tmp_path / "short", num_steps=1, **options)
    assert serves(server, PATH, OLD)
    server.stop_profile()
    assert len(list((tmp_path / "short").glob("*.trace.json.gz"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "second"),
    [
        ("dp_size", [1, 0, 0, 1, "cpu"]),
        # On older releases, pipeline stages need a GPU.
        pytest.param("pp_size", [0, 1, 0, 1, "cpu"], marks=pytest.mark.on("newest")),
    ],
)
def test_replicas_and_stages(option, second, file_of):
    with launch_two_ranks(**{option: 2}) as server:
        assert server.call_workers("ranks") == [[0, 0, 0, 1, "cpu"], second]
        with pytest.raises(sc.RequestRefusedError, match=r"rank 1: .*my own error.*partly changed"):
            server.call_workers("pull", file_of(NEW), fail_before=1)
        assert server.call_workers("pull", file_of(NEW)) == [len(NEW)] * 2
        assert all(serves(server, PATH, NEW) for _ in range(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tests.servers.no_such:Extension", "Cannot import the worker extension"),
        ("tests.servers.extensions:Broken", "Broken did not start.*my constructor fails"),
    ],
)
def test_a_class_that_does_not_work_stops_the_start(name, text):
    with pytest.raises(sc.ServerStoppedError, match=text):
        sc.launch(PATH, worker_extension=name, **OPTIONS)


def test_a_class_that_the_workers_cannot_name_is_refused_at_once():
    class Local:
        pass

    for given in (Local, "__main__:Extension", "module.Class", Extension(None)):
        with pytest.raises(sc.CompatError, match="must be 'module:Class'"):
            sc.launch(PATH, worker_extension=given, **OPTIONS)


def test_a_release_that_the_layer_cannot_enter_refuses_an_extension(monkeypatch):
    monkeypatch.delattr(sc.symbol("sglang.srt.managers.scheduler.Scheduler"), "flush_cache")
    with pytest.raises(sc.UnsupportedError, match="lacks the hook points"):
        sc.engine(model_path=PATH, worker_extension=NAME, **OPTIONS)


@pytest.mark.slow
def test_serve_needs_a_key_and_a_capture_server_takes_an_extension(tmp_path):
    port = free_port()
    options = {**OPTIONS, "model_path": PATH, "port": port, "worker_extension": NAME}
    command = ["-m", "sglang_compat", "serve", *as_flags(options)]
    run = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=600)
    assert run.returncode != 0
    assert "needs an admin key" in run.stderr
    command += ["--admin-api-key=k3y", "--enable-spec-capture", "--spec-capture-aux-layer-ids=0"]
    with running(command, port, tmp_path / "log"):
        server = sc.connect(f"http://127.0.0.1:{port}", admin_api_key="k3y")
        assert server.call_workers("ranks") == [[0, 0, 0, 1, "cpu"]]


APP = f"""
import sys, pathlib, uvicorn, sglang_compat as sc
from tests.servers import setup, start_up

start_up.fork_workers_of_engines()
engine = sc.engine(model_path=sys.argv[1], worker_extension={NAME!r}, **setup.OPTIONS)
app = sc.http_app(engine)
pathlib.Path(sys.argv[3]).write_text(app.state.admin_api_key)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]))
"""


@pytest.mark.slow
def test_the_app_of_an_engine_with_an_extension_gets_a_key(tmp_path):
    port = free_port()
    with running(["-c", APP, PATH, port, tmp_path / "key"], port, tmp_path / "log"):
        url = f"http://127.0.0.1:{port}"
        assert status_of(url + CALL, None, ECHO) == 401
        server = sc.connect(url, admin_api_key=(tmp_path / "key").read_text())
        assert server.call_workers("ranks") == [[0, 0, 0, 1, "cpu"]]
