"""What a client does when its server is silent, gone or unwilling. No SGLang is involved."""

import asyncio
import pickle
import shutil
import ssl
import subprocess
import threading
import time

import pytest

import sglang_compat as sc
from sglang_compat._client.connection import connection_to
from tests.client.conftest import Recorder

PROMPT = {"input_ids": [1, 2]}
UPDATE = "/update_weights_from_disk"


@pytest.fixture
def silent():
    """A reply that comes only when the test is over."""
    is_over = threading.Event()

    def reply(call):
        is_over.wait(60)
        raise ConnectionResetError

    yield reply
    is_over.set()


def run(recorder, work, **options):
    async def main():
        async with await sc.connect_async(recorder.url, checkpoint=False, **options) as server:
            return await asyncio.wait_for(work(server), 30)

    return asyncio.run(main())


def bodies(recorder, route):
    return [call.body for call in recorder.calls if call.target == route]


async def arrival(recorder, count):
    while len(bodies(recorder, "/generate")) < count:
        await asyncio.sleep(0.01)


def test_both_clients_have_the_same_methods():
    def public(client):
        return {name for name in dir(client) if not name.startswith("_")}

    assert public(sc.AsyncServer) == public(sc.Server)


@pytest.mark.parametrize(
    "call", [lambda s: s.generate(**PROMPT), lambda s: anext(s.stream(**PROMPT))]
)
def test_each_kind_of_failure_has_its_own_error(connected, silent, call):
    _, recorder = connected("0.5.14", {"/generate": (400, {"error": {"message": "too long"}})})

    async def work(server):
        with pytest.raises(sc.RequestRefusedError, match="too long"):
            await call(server)
        recorder.replies["/generate"], server.timeout = silent, 0.5
        with pytest.raises(sc.ServerTimeoutError):
            await call(server)
        assert bodies(recorder, "/abort_request") == [{"rid": recorder.calls[1].body["rid"]}]
        recorder.shutdown()
        recorder.server_close()
        with pytest.raises(sc.ServerStoppedError):
            await call(server)

    run(recorder, work)


@pytest.mark.parametrize(
    "call", [lambda s, **fields: s.generate(**fields), lambda s, **f: anext(s.stream(**f))]
)
def test_cancelling_aborts_each_prompt_of_a_batch(connected, silent, call):
    _, recorder = connected("0.5.14", {"/generate": silent})

    async def work(server):
        running = asyncio.ensure_future(call(server, input_ids=[[1], [2]]))
        await arrival(recorder, 1)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    run(recorder, work)
    aborted = sorted(body["rid"] for body in bodies(recorder, "/abort_request"))
    assert aborted == sorted(bodies(recorder, "/generate")[0]["rid"])
    assert len(set(aborted)) == 2


def test_an_abort_reaches_every_answer_of_a_rid_or_is_refused(connected, silent):
    _, recorder = connected("0.5.14", {"/generate": silent})

    async def work(server):
        batch = server.generate(input_ids=[[1], [2]], rid="batch")
        samples = server.generate(**PROMPT, sampling_params={"n": 2}, rid="samples")
        running = asyncio.gather(batch, samples)
        await arrival(recorder, 2)
        await server.abort_request("batch")
        aborted = sorted(body["rid"] for body in bodies(recorder, "/abort_request"))
        assert aborted == ["batch_0", "batch_1"]
        with pytest.raises(sc.UnsupportedError, match="n above 1"):
            await server.abort_request("samples")
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        await server.abort_request("samples")  # it may be another client's by now

    run(recorder, work)


def test_a_control_call_passes_more_requests_than_a_pool_holds(connected, silent):
    _, recorder = connected("0.5.14", {"/generate": silent})
    recorder.socket.listen(512)

    async def work(server):
        running = [asyncio.create_task(server.generate(**PROMPT)) for _ in range(120)]
        await arrival(recorder, len(running))
        await server.continue_generation()
        assert not any(task.done() for task in running)

    run(recorder, work)


@pytest.mark.parametrize("method", ["POST", "PUT", "GET"])
@pytest.mark.parametrize("error", [sc.ServerStoppedError, sc.ServerTimeoutError])
def test_a_call_that_gets_no_answer_is_sent_once(connected, silent, method, error):
    def drop(call):
        raise ConnectionResetError

    server, recorder = connected("0.5.14")
    recorder.replies["/own_update"] = drop if error is sc.ServerStoppedError else silent
    recorder.replies["/openapi.json"] = (200, {"paths": {"/own_update": {method.lower(): {}}}})
    with pytest.raises(error):
        server.request("/own_update", method=method, timeout=0.5)
    time.sleep(0.1)
    assert [call.method for call in recorder.calls] == [method]


@pytest.mark.parametrize("status", [307, 500, 503])
def test_a_failed_update_is_sent_once(connected, status):
    _, recorder = connected("0.5.14", {UPDATE: (status, {})})
    with pytest.raises(sc.RequestRefusedError):
        run(recorder, lambda server: server.update_weights_from_disk("/new"))
    assert len(bodies(recorder, UPDATE)) == 1


def test_a_routers_partial_success_is_a_failure(connected):
    server, _ = connected("0.5.14", {"/flush_cache": (206, {"status": "partial_success"})})
    with pytest.raises(sc.RequestRefusedError, match="Connect to each worker"):
        server.flush_cache()


def test_a_client_that_has_been_used_can_be_pickled(connected):
    server, recorder = connected("0.5.14", api_key="k3y", timeout=7)
    server.flush_cache()

    async def work(own):
        await own.flush_cache()
        return pickle.dumps(own)

    asyncio.run(pickle.loads(run(recorder, work, api_key="k3y")).flush_cache())
    copy = pickle.loads(pickle.dumps(server))
    copy.flush_cache()
    assert ([call.key for call in recorder.calls], copy.timeout) == (["k3y"] * 4, 7)


def test_a_part_of_memory_that_a_release_cannot_free_is_left_out(connected):
    info = (200, {"version": "0.5.2", "enable_memory_saver": True})
    server, recorder = connected("0.5.2", {"/server_info": info, "/get_server_info": info})
    server.release_memory_occupation(["cuda_graph"])
    server.release_memory_occupation()
    server.resume_memory_occupation(["weights"])
    server.resume_memory_occupation(["kv_cache", "cuda_graph"])
    assert len(bodies(recorder, "/release_memory_occupation")) == 1
    resumed = bodies(recorder, "/resume_memory_occupation")
    assert resumed == [{"tags": ["weights"]}, {"tags": ["kv_cache"]}]


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl")
def test_over_tls_only_the_given_certificate_is_trusted(tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Recorder("0.5.14") as recorder:
        recorder.socket = context.wrap_socket(recorder.socket, server_side=True)
        threading.Thread(target=recorder.serve_forever, args=[0.01], daemon=True).start()
        url = recorder.url.replace("http", "https")
        trusting = connection_to(url, 10, certificate=str(certificate))
        assert asyncio.run(trusting.get("/server_info"))["version"] == "0.5.14"
        with pytest.raises(sc.ServerStoppedError, match="CERTIFICATE_VERIFY_FAILED"):
            sc.connect(url)
        recorder.shutdown()
