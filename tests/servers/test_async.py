"""The asynchronous client and streams, on a server and on an engine."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import sglang_compat as sc
from matrix.paths import ROOT
from sglang_compat._releases import fields
from tests import models
from tests.servers import probing, rollouts, setup
from tests.servers.setup import schedulers_of

# Streams changed in 0.5.4.post3, 0.5.6, 0.5.10 and 0.5.11. Penalties are repaired up to 0.5.23.
RELEASES = ("0.5.1", "0.5.4", "0.5.9", "0.5.10.post1", "0.5.14", "0.5.23", "newest")
pytestmark = [pytest.mark.server, pytest.mark.on(*RELEASES)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return rollouts.model_with_words(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def launched(path):
    """It streams only what is new, and the engine below streams all that it has."""
    with sc.launch(path, stream_output=True, **rollouts.WITH_TEXT) as server:
        yield server


@pytest.fixture
def server(launched):
    return asyncio.run(sc.connect_async(launched.url, admin_api_key=launched.admin_api_key))


def test_chunks_add_up_to_the_reply(server, path):
    asyncio.run(rollouts.chunks_add_up_to_the_reply(server, path))


def test_leaving_aborts_the_request(server, launched):
    asyncio.run(rollouts.leaving_aborts_the_request(server))
    next(launched.stream(input_ids=[5], sampling_params=rollouts.ENDLESS))
    launched.flush_cache(timeout=20)


@pytest.mark.parametrize("longer", ["r10", "r1a", "r1-retry"])
def test_an_abort_spares_an_id_that_only_begins_alike(launched, longer):
    short, long = (
        launched.stream(input_ids=[5], sampling_params=rollouts.ENDLESS, rid=rid)
        for rid in ("r1", longer)
    )
    next(short), next(long)
    launched.abort_request("r1")
    *_, last = short
    assert last["meta_info"]["finish_reason"]["type"] == "abort"
    later = last["meta_info"]["completion_tokens"] + 50
    assert any(chunk["meta_info"]["completion_tokens"] > later for chunk in long)
    long.close()
    launched.flush_cache(timeout=20)


def test_the_end_of_a_stream_spares_the_next_request_with_its_id(launched):
    list(launched.stream(input_ids=[5], sampling_params=rollouts.TWELVE, rid="turn"))
    chunks = launched.stream(input_ids=[5], sampling_params=rollouts.ENDLESS, rid="turn")
    until = time.monotonic() + 3
    while time.monotonic() < until and not (reason := next(chunks)["meta_info"]["finish_reason"]):
        pass
    assert reason is None or reason["type"] == "length"
    chunks.close()
    launched.flush_cache(timeout=20)


@pytest.mark.parametrize("n", [1, 2])
def test_a_plain_client_that_leaves_a_stream_ends_its_answers(launched, n):
    body = {"input_ids": [5], "sampling_params": {**rollouts.ENDLESS, "n": n}, "stream": True}
    with setup.opened(launched.url + "/generate", None, json.dumps(body).encode()) as response:
        response.readline()
    launched.flush_cache(timeout=10)


@pytest.mark.parametrize(
    ("prompts", "n", "rid", "aborted"),
    [([5], 3, "job", "job"), ([[5], [6]], 1, "job", "job"), ([[5]], 2, ["one"], "one")],
    ids=["n", "batch", "list"],
)
def test_an_abort_ends_every_answer_of_its_request(launched, prompts, n, rid, aborted):
    body = {"input_ids": prompts, "sampling_params": {**rollouts.ENDLESS, "n": n}, "rid": rid}
    other = launched.stream(input_ids=[7], sampling_params=rollouts.ENDLESS, rid="jobs")
    with ThreadPoolExecutor(1) as threads:
        replies = threads.submit(probing.post, launched.url + "/generate", body)
        for _ in range(100):  # the server has the request by then
            next(other)
        setup.text_of(launched.url + "/abort_request", body=json.dumps({"rid": aborted}).encode())
        reasons = [reply["meta_info"]["finish_reason"]["type"] for reply in replies.result()]
    assert reasons == ["abort"] * n * len(prompts)
    assert not any(next(other)["meta_info"]["finish_reason"] for _ in range(20))
    other.close()
    launched.flush_cache(timeout=20)


def test_a_request_with_several_answers_leaves_no_id_behind(launched):
    for _ in range(2):
        params = {**rollouts.TWELVE, "n": 3}
        assert len(launched.generate(input_ids=[5], sampling_params=params, rid="again")) == 3


PENALTIES = [{"frequency_penalty": -2.0}, {"frequency_penalty": 0.1}, {"presence_penalty": 2.0}, {}]
if not sc.get_release().has(fields.IGNORED_FIELDS[0].fault):
    PENALTIES.append({"repetition_penalty": 2.0})


def test_a_penalty_counts_the_newest_token(launched, path):
    params = [{**rollouts.TWELVE, **penalty} for penalty in PENALTIES]
    replies = launched.generate(input_ids=[[5, 17]] * len(params), sampling_params=params)
    for reply, penalty in zip(replies, PENALTIES, strict=True):
        assert reply["output_ids"] == rollouts.greedy(
            models.reference(path), [5, 17], 12, **penalty
        )


@pytest.mark.on("0.5.9", "0.5.14", "0.5.23", "newest")
@pytest.mark.parametrize("penalty", [each for each in PENALTIES[1:] if each], ids=str)
def test_a_penalty_counts_the_tokens_before_a_retraction(launched, path, penalty):
    params = {**rollouts.TWELVE, "max_new_tokens": 150, **penalty}
    chunks = launched.stream(input_ids=[5, 17], sampling_params=params)
    first = [next(chunks) for _ in range(10)]
    launched.pause_generation(mode="retract")
    launched.continue_generation()
    *others, last = chunks
    assert last["meta_info"]["num_retractions"] == 1
    expected = rollouts.greedy(models.reference(path), [5, 17], 150, **penalty)
    assert rollouts.joined([*first, *others, last], "output_ids") == expected


def test_a_flush_loses_no_request_that_has_just_begun(server):
    async def keep_flushing():
        while True:
            with contextlib.suppress(sc.RequestRefusedError):
                await server.flush_cache()

    async def main():
        server.timeout = 30
        flushers = [asyncio.create_task(keep_flushing()) for _ in range(3)]
        for _ in range(20):
            await server.generate(input_ids=[5, 17], sampling_params=setup.GREEDY)
        for flusher in flushers:
            flusher.cancel()

    asyncio.run(main())


def test_a_held_request_times_out(server):
    asyncio.run(rollouts.a_held_request_times_out(server))


def test_controls_pass_waiting_requests(server):
    asyncio.run(rollouts.controls_pass_waiting_requests(server))


@pytest.mark.updates
def test_an_update_changes_the_tokens(server, path):
    asyncio.run(rollouts.an_update_changes_the_tokens(server, path))


def test_a_bad_request_is_refused(server):
    asyncio.run(rollouts.a_bad_request_is_refused(server))


def test_a_server_that_dies_ends_each_call(server, launched):
    async def main():
        given = {"input_ids": [5], "sampling_params": rollouts.ENDLESS}
        running, stream = asyncio.create_task(server.generate(**given)), server.stream(**given)
        await anext(stream)
        schedulers_of(launched)[0].kill()
        with pytest.raises(sc.ServerStoppedError):
            await running
        with pytest.raises(sc.ServerStoppedError):
            [chunk async for chunk in stream]

    asyncio.run(main())


@pytest.mark.parametrize(
    "program",
    [
        "one_loop_after_another",
        pytest.param("blocking_first", marks=[pytest.mark.slow, pytest.mark.on("0.5.9", "newest")]),
        pytest.param(
            "in_a_thread", marks=[pytest.mark.slow, pytest.mark.on("0.5.1", "0.5.9", "newest")]
        ),
    ],
)
def test_a_client_of_an_engine(program, path, tmp_path):
    command = [sys.executable, "-m", "tests.servers.engine_clients", program, path]
    with (tmp_path / "log").open("w") as log:
        status = subprocess.run(command, stdout=log, stderr=log, cwd=ROOT, timeout=900).returncode
    assert status == 0, (tmp_path / "log").read_text()[-6000:]
