"""Updates on a server without the layer, where the client keeps their state."""

import contextlib
import json
import pickle
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sglang_compat as sc

BEGIN, END, VERSION = "/begin_weight_update", "/end_weight_update", "/update_weight_version"
TENSOR, DISK = "/update_weights_from_tensor", "/update_weights_from_disk"
FLUSH, PAUSE, CONTINUE = "/flush_cache", "/pause_generation", "/continue_generation"
FAILS = (400, {"success": False, "message": "no room"})


def send(server, **fields):
    return server.update_weights_from_tensor(serialized_named_tensors=["AAAA"], **fields)


@pytest.mark.parametrize(
    ("version", "calls"),
    [("0.5.20", [TENSOR, TENSOR, VERSION]), ("0.5.21", [BEGIN, TENSOR, TENSOR, END, VERSION])],
)
def test_calls_from_any_thread_share_one_update(connected, version, calls):
    server, recorder = connected(version)
    with server.weight_update(version=7), ThreadPoolExecutor(1) as thread:
        send(server)
        thread.submit(send, server).result()
    assert recorder.targets == calls
    assert recorder.calls[-2].body == {"new_version": "7", "abort_all_requests": False}


def test_updates_by_themselves_take_turns(connected):
    server, recorder = connected("1.0.1")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(send, [server] * 8))
    assert recorder.targets == [BEGIN, TENSOR, END] * 8


def test_an_update_from_disk_is_never_inside_a_session(connected):
    server, recorder = connected("1.0.1")
    server.update_weights_from_disk("/weights")
    with server.weight_update():
        server.update_weights_from_disk("/weights")
        send(server)
    assert recorder.targets == [DISK, BEGIN, END, DISK, BEGIN, TENSOR, END]


@pytest.mark.parametrize(
    ("route", "reply", "calls", "changed"),
    [
        (BEGIN, FAILS, [BEGIN], False),
        (TENSOR, (403, {"error": "no key"}), [BEGIN, TENSOR, END], False),
        (TENSOR, FAILS, [BEGIN, TENSOR, END], True),
        (END, FAILS, [BEGIN, TENSOR, END], True),
    ],
)
def test_a_failure_ends_the_session_and_sets_no_version(connected, route, reply, calls, changed):
    server, recorder = connected("1.0.1", {route: reply})
    with pytest.raises(
        sc.ServerError, match="partly changed" if changed else "unchanged"
    ) as caught:
        send(server, weight_version="7")
    assert (caught.value.route, caught.value.weights_may_have_changed) == (route, changed)
    assert recorder.targets == calls


def test_a_failure_that_the_caller_catches_still_fails_the_update(connected):
    server, recorder = connected("1.0.1", {TENSOR: FAILS})
    with pytest.raises(sc.RequestRefusedError, match="no room"), server.weight_update(version="7"):  # noqa: PT012
        with contextlib.suppress(sc.ServerError):
            send(server)
        with pytest.raises(sc.CompatError, match="has failed and ended"):
            send(server)
    assert recorder.targets == [BEGIN, TENSOR, END]


def test_the_callers_own_error_ends_the_session(connected):
    server, recorder = connected("1.0.1")
    with pytest.raises(KeyError) as caught, server.weight_update(version="7"):  # noqa: PT012
        send(server)
        raise KeyError
    assert recorder.targets == [BEGIN, TENSOR, END]
    assert sys.version_info < (3, 11) or "partly changed" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda server: send(server, selector="draft"), "selector"),
        (lambda server: server.weight_update(selector="draft").__enter__(), "0.5.21 and later"),
        (lambda server: server.update_weights_from_tensor(), "Give named_tensors"),
        (lambda server: server.update_weights_from_distributed(["a"], [], [[1]]), "same length"),
        (lambda server: server.update_weights_from_disk(None), "string or a path"),
        (lambda server: server.release_memory_occupation(["weight"]), "list of kv_cache"),
        (lambda server: server.abort_request(), "abort_all=True"),
        (lambda server: server.generate(text="a", stream=True), "does not stream"),
    ],
)
def test_refusals_send_nothing(connected, call, words):
    server, recorder = connected("0.5.14")
    with pytest.raises(sc.CompatError, match=words):
        call(server)
    assert recorder.calls == []


def test_replicas_and_nesting_are_refused(connected):
    info = (200, {"version": "0.5.14", "tp_size": 1, "dp_size": 2})
    server, _ = connected("0.5.14", {"/server_info": info})
    with pytest.raises(sc.UnsupportedError, match="dp_size above 1"):
        send(server)
    with server.weight_update(), pytest.raises(sc.CompatError, match="nested"):
        server.weight_update().__enter__()


def test_a_version_given_with_one_call_waits_for_the_others(connected):
    server, recorder = connected("0.5.14")
    server.begin_weight_update()
    send(server, weight_version="7")
    send(server, weight_version=7)
    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(sc.CompatError, match="nested"):
            thread.submit(server.begin_weight_update).result(60)
        thread.submit(server.end_weight_update).result(60)
    assert recorder.targets == [TENSOR, TENSOR, VERSION]
    assert [call.target for call in recorder.calls if "7" in str(call.body)] == [VERSION]


def test_a_call_that_is_refused_here_fails_its_update(connected):
    server, recorder = connected("1.0.1")
    with pytest.raises(sc.CompatError, match="nonsense"), server.weight_update("7"):  # noqa: PT012
        send(server)
        with contextlib.suppress(sc.CompatError):
            send(server, nonsense=1)
    assert recorder.targets == [BEGIN, TENSOR, END]


def test_a_session_that_may_have_opened_is_ended(connected):
    released = threading.Event()
    server, recorder = connected("1.0.1", {BEGIN: lambda call: (released.wait(60) and 200, {})})
    server.timeout = 0.5
    with pytest.raises(sc.ServerTimeoutError, match="unchanged"):
        send(server)
    released.set()
    server.timeout = 60
    server.cancel_weight_update()
    assert sorted(recorder.targets) == [BEGIN, END, END]


@pytest.mark.parametrize("version", ["0.5.14", "1.0.1"])
def test_a_copy_cannot_end_an_update(connected, version):
    server, recorder = connected(version)
    server.begin_weight_update("7")
    with pytest.raises(sc.CompatError, match="no open weight update"):
        pickle.loads(pickle.dumps(server)).end_weight_update()
    assert {VERSION, END}.isdisjoint(recorder.targets)
    server.end_weight_update()
    assert recorder.targets[-1] == VERSION


def test_a_refused_update_does_not_end_the_pause_of_another_clients_update(connected):
    taken = (400, {"success": False, "message": "a weight-update session is already open; "})
    server, recorder = connected("1.0.1", {BEGIN: taken})
    with pytest.raises(sc.RequestRefusedError, match="stays paused"):
        send(server)
    assert [call.target for call in recorder.calls] == [FLUSH, PAUSE, BEGIN]
    del recorder.replies[BEGIN], recorder.calls[:]
    send(server)
    assert [call.target for call in recorder.calls if call.target in (PAUSE, CONTINUE)] == [
        PAUSE,
        CONTINUE,
    ]


def test_an_update_pauses_an_idle_server_and_leaves_the_callers_pause_alone(connected):
    statuses = iter([400, 200, 200, 200])
    server, recorder = connected("0.5.14", {FLUSH: lambda call: (next(statuses), {})})
    send(server)
    server.pause_generation()
    send(server)
    targets = [call.target for call in recorder.calls]
    assert targets == [FLUSH, FLUSH, PAUSE, FLUSH, TENSOR, CONTINUE, PAUSE, FLUSH, TENSOR]


def test_a_busy_server_is_not_updated(connected):
    server, recorder = connected("0.5.14", {FLUSH: (400, {})}, timeout=1)
    with pytest.raises(sc.ConflictError, match="pause_generation"):
        send(server)
    assert {call.target for call in recorder.calls} == {FLUSH}


def test_after_a_cancelled_update_the_server_stays_paused_until_it_is_mended(connected):
    server, recorder = connected("0.5.14")

    def broadcast(name):
        server.update_weights_from_distributed([name], ["float32"], [[1]])

    server.begin_weight_update("7")
    broadcast("a")
    with pytest.warns(sc.CompatWarning, match="partly changed.*such as a"):
        server.cancel_weight_update()
    broadcast("b")
    for call in (server.continue_generation, lambda: server.generate(text="a")):
        with pytest.raises(sc.CompatError, match="partly changed"):
            call()
    assert {VERSION, CONTINUE}.isdisjoint(call.target for call in recorder.calls)
    broadcast("a")
    assert recorder.calls[-1].target == CONTINUE


def test_a_bucket_from_another_thread_is_refused_after_its_update_was_cancelled(connected):
    server, recorder = connected("0.5.14")
    server.begin_weight_update("7")
    server.cancel_weight_update()
    with ThreadPoolExecutor(1) as thread, pytest.raises(sc.CompatError, match="may belong to it"):
        thread.submit(send, server).result()
    assert recorder.targets == []
    send(server)
    assert recorder.targets == [TENSOR]


def test_a_broadcast_reaches_only_the_target_on_every_release(connected):
    server, recorder = connected("1.0.1")
    server.update_weights_from_distributed(["a"], ["float32"], [[1]])
    (body,) = (call.body for call in recorder.calls if call.target.endswith("distributed"))
    assert body["selector"] == "target"


def checkpoint(folder, **shapes):
    folder.mkdir()
    entries = {n: {"shape": s, "dtype": "BF16", "data_offsets": [0, 0]} for n, s in shapes.items()}
    header = json.dumps({"__metadata__": {}, **entries}).encode()
    (folder / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    return folder


def test_new_weights_are_compared_with_the_servers_checkpoint(connected, tmp_path, monkeypatch):
    first = checkpoint(tmp_path / "first", k=[2, 4], v=[2, 4])
    info = {"version": "0.5.14", "model_path": "/deleted", "tokenizer_path": str(first)}
    server, recorder = connected("0.5.14", {"/server_info": (200, info)}, checkpoint=None)
    for name, dtype, shape, words in [
        ("k", "float32", [4, 2], r"but \[2, 4\] in the server's checkpoint"),
        ("k", "int8", [2, 4], "is int8, but bfloat16"),
        ("module.k", "float32", [2, 4], "Remove 'module.'"),
    ]:
        with pytest.raises(sc.CompatError, match=words):
            server.update_weights_from_distributed([name], [dtype], [shape])
    torn = checkpoint(tmp_path / "torn", k=[2, 4])
    with pytest.raises(sc.CompatError, match="lacks the weight v"):
        server.update_weights_from_disk(torn)
    index = {"weight_map": {"k": "a.safetensors", "v": "b.safetensors"}}
    (torn / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(sc.CompatError, match=r"b\.safetensors .* is missing"):
        server.update_weights_from_disk(torn)
    (torn / "model.safetensors.index.json").write_text('{"weight_map": {')
    with pytest.raises(sc.CompatError, match="is damaged"):
        server.update_weights_from_disk(torn)
    with pytest.raises(sc.CompatError, match="MultiprocessingSerializer"):
        send(server)
    sent = [name for call in recorder.calls for name in call.body["names"]]
    assert len(sent) == 3  # each broadcast is received, under a name that the model skips
    assert all(name.endswith(".rotary_emb.inv_freq") for name in sent)

    monkeypatch.chdir(tmp_path)
    whole = checkpoint(tmp_path / "whole", k=[2, 4], v=[2, 4], **{"lm_head.weight": [2]})
    server.update_weights_from_disk("whole")
    assert [c.body for c in recorder.calls if c.target == DISK] == [{"model_path": str(whole)}]


def test_without_a_checkpoint_to_compare_with_an_update_is_refused(connected, tmp_path):
    info = (200, {"version": "0.5.14", "model_path": "/elsewhere"})
    server, recorder = connected("0.5.14", {"/server_info": info}, checkpoint=None)
    with pytest.raises(sc.CompatError, match=r"/elsewhere.*checkpoint=\.\.\..*checkpoint=False"):
        server.update_weights_from_distributed(["k"], ["float32"], [[2]])
    server = sc.connect(recorder.url, checkpoint=checkpoint(tmp_path / "copy", k=[2]))
    pickle.loads(pickle.dumps(server)).update_weights_from_distributed(["k"], ["float32"], [[2]])
    assert [call.body for call in recorder.calls if call.body][-1]["names"] == ["k"]


def test_calls_that_would_end_a_stock_server_are_not_sent(connected):
    def info(has_saver):
        return {"/server_info": (200, {"version": "0.5.14", "enable_memory_saver": has_saver})}

    server, recorder = connected("0.5.14", info(False))
    with pytest.raises(sc.CompatError, match="-100"):
        server.generate(input_ids=[[5], [5, -100, 7]])
    with pytest.raises(sc.UnsupportedError, match="enable_memory_saver"):
        server.release_memory_occupation()
    assert recorder.calls == []
    server, recorder = connected("0.5.14", info(True))
    server.release_memory_occupation(["kv_cache"])
    server.resume_memory_occupation()
    assert [call.body for call in recorder.calls] == [None, *[{"tags": ["kv_cache"]}] * 2]


def test_connect_tries_again_when_clients_collide(connected):
    statuses = iter([500, 200])
    server, _ = connected(
        "0.5.9", {"/server_info": lambda call: (next(statuses), {"version": "0.5.9"})}
    )
    assert server.version == "0.5.9"


@pytest.mark.parametrize(
    ("step", "name", "arguments"),
    [("call_workers", "call_workers", ["pull"]), ("end", "end_weight_update", [])],
)
def test_an_error_names_the_method_and_not_the_route_that_it_borrows(
    connected, step, name, arguments
):
    replies = {
        "/sglang_compat": (200, {"layer": 1}),
        f"{VERSION}?sglang_compat_step={step}": FAILS,
        **{f"{VERSION}?sglang_compat_step={s}": (200, {"is_mixed": False}) for s in ("fail", "state")},
    }  # fmt: skip
    server, _ = connected("1.0.1", replies)
    with pytest.raises(sc.RequestRefusedError, match=f"^{name} failed .* no room") as caught:
        getattr(server, name)(*arguments)
    assert caught.value.route == name
