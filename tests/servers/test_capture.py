"""One capture server on every release, with a folder as its sink."""

import http.client
import json
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import torch

import sglang_compat as sc
from examples import rollout
from sglang_compat._capture.wire import LARGEST_BODY
from tests import models
from tests.servers import namespaces, start_up
from tests.servers.capturing import CAPTURE_OPTIONS, batch, post, spec, store_one, worst_distance
from tests.servers.setup import schedulers_of, status_of

pytestmark = pytest.mark.capture
KEY, LAYERS = "users-k3y", [1, 3, 6]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside") / "samples"
    (folder / "small").mkdir(parents=True)
    namespaces.mount_small_disk(folder / "small", 64 << 10)
    yield folder
    namespaces.unmount(folder / "small")


@pytest.fixture(scope="module")
def server(folder):
    options = {**CAPTURE_OPTIONS, "api_key": KEY, "sink": folder, "layers": LAYERS}
    with start_up.unchanged_on_two_releases():
        server = sc.launch_target(models.saved(), **options)
    with server:
        server.timeout = 120
        yield server


def test_states_match_transformers_beside_ordinary_generation(server):
    info, done = server.info(), threading.Event()
    assert (info["disable_radix_cache"], info["disable_overlap_schedule"]) == (False, False)
    assert (server.layers, server.serving_layers) == (LAYERS, LAYERS)

    def generate():
        replies = [rollout.rollout(server)]
        while not done.is_set():
            replies.append(rollout.rollout(server))
        return replies

    with ThreadPoolExecutor(2) as threads:
        generating = [threads.submit(generate) for _ in range(2)]
        try:
            assert worst_distance(server) < 1e-4
        finally:
            done.set()
    expected = rollout.expected_tokens(models.reference(models.saved()))
    assert all(tokens == expected for thread in generating for tokens in thread.result())


def test_a_prompt_that_generation_has_cached(server):
    ids = models.token_ids(1, 90, seed=9)
    for _ in range(2):
        reply = server.generate(input_ids=ids[0], sampling_params={"max_new_tokens": 1})
    assert reply["meta_info"]["cached_tokens"] > 0
    client = pickle.loads(pickle.dumps(server))
    assert models.distance(models.saved(), LAYERS, client.capture(ids), ids) < 1e-4


def test_specforges_request_and_reply(server, folder):
    ids = models.token_ids(1, 50)
    only_aux = spec("r:1", 3, features={"aux": "hidden_states"}, passthrough=[])
    first, second = post(server, [ids[0].tolist(), [1, 2, 3]], [spec("r:0", 50), only_aux])
    assert first == {
        "sample_id": "r:0",
        "store_id": "run",
        "gen": 1,
        "aux_layer_ids": LAYERS,
        "features": {
            "hidden_state": {"shape": [1, 50, 192], "dtype": "float32"},
            "target": {"shape": [1, 50, 64], "dtype": "float32"},
            "loss_mask": {"shape": [1, 50], "dtype": "int64"},
        },
    }
    assert list(second["features"]) == ["hidden_states"]
    sample = sc.read_sample(folder / "run" / "r:0.safetensors")
    states = (sample.tensors["hidden_state"], sample.tensors["target"])
    assert models.distance(models.saved(), LAYERS, states, ids) < 1e-4
    assert sample.metadata["model"] == models.saved()
    assert (sample.metadata["layers"], sample.metadata["sglang_version"]) == (
        LAYERS,
        server.version,
    )

    assert "exists" in store_one(server, "r:0")["error"]
    assert "error" not in store_one(server, "r:0", replace=True)
    assert sc.read_sample(folder / "run" / "r:0.safetensors").tensors["target"].shape == (1, 4, 64)
    assert "error" not in store_one(server, "team/r:0")
    assert sc.read_sample(folder / "run" / "team%2Fr:0.safetensors").sample_id == "team/r:0"
    single = server.generate(input_ids=[1, 2], spec_capture=spec("single", 2))
    assert single["meta_info"]["spec_capture"]["sample_id"] == "single"


def test_store(server, folder):
    ids, mask = batch([3, 2])
    server.store(["a", "b"], ids, mask)
    assert torch.equal(sc.read_sample(folder / "b.safetensors").tensors["input_ids"], ids[1:, 1:])
    with pytest.raises(sc.ServerError, match=r"1 of 2 samples were not stored.*\n  a: .*exists"):
        server.store(["a", "c"], ids, mask)


def test_a_bad_sample_fails_alone_and_leaves_nothing(server, folder):
    def bad(name, **changes):
        return spec(name, 1, **{"store_id": "faults", **changes})

    cases = [
        ([1], bad("../x"), "not a valid name"),
        ([1], bad("x", store_id=".."), "not a valid name"),
        ([1], bad("x", features={"aux": "../../x"}), "not a valid name"),
        ([1], bad("x", passthrough=[{"name": "m", "data": [1], "shape": [2]}]), "2 numbers"),
        ([1], bad("x", sink="os:system"), "no key 'sink'"),
        ([1], "x", "must be an object"),
        ([1] * 300, bad("x"), "300"),
        ([1] * 256, bad("x"), "256"),
        ([250], bad("x"), "vocabulary"),
        ([-1], bad("x"), "vocabulary"),
        (["1"], bad("x"), "list of token ids"),
        ([], bad("x"), "not empty"),
    ]
    prompts, specs, reasons = zip(*cases, strict=True)
    *results, good = post(server, [*prompts, [1]], [*specs, bad("good")])
    for result, reason in zip(results, reasons, strict=True):
        assert reason in result["error"]
    assert "error" not in good
    assert [path.name for path in (folder / "faults").iterdir()] == ["good.safetensors"]
    assert [path.name for path in folder.parent.iterdir()] == ["samples"]


def test_a_full_disk(server, folder):
    if not (folder / "small").is_mount():
        pytest.skip("this user may not mount a small disk")
    specs = [spec(name, size, store_id="small") for name, size in (("big", 200), ("little", 4))]
    big, little = post(server, [[7] * 200, [7] * 4], specs)
    assert ("No space left" in big["error"], "error" in little) == (True, False)
    assert [path.name for path in (folder / "small").iterdir()] == ["little.safetensors"]


def test_malformed_and_oversized_requests(server):
    bodies = [
        b'{"spec_capture": ',
        b'{"spec_capture": [{}], "input_ids": [[1], [2]]}',
        b'{"spec_capture": {}, "input_ids": [1], "lora_path": "x"}',
        b'{"spec_capture": ' + b"[" * 100_000,
        pickle.dumps({"input_ids": [[1]]}) + b'"spec_capture"',
    ]
    for route in ("/generate", "/capture"):
        assert {status_of(server.url + route, KEY, body) for body in bodies} == {400}
    assert status_of(server.url + "/capture", KEY, b" " * (LARGEST_BODY + 1)) == 413
    forged = {"max_new_tokens": 1, "custom_params": {"capture_destination": "nonsense"}}
    assert "error" in str(server.generate(input_ids=[1], sampling_params=forged))
    assert "error" not in store_one(server, "after-malformed")


def test_the_key_protects_capture(server, folder):
    body = json.dumps({"input_ids": [1], "spec_capture": spec("no-key", 1)}).encode()
    assert status_of(server.url + "/generate", None, body) == 401
    assert status_of(server.url + "/capture", None, b'{"input_ids": [[1]]}') == 401
    assert status_of(server.url + "/capture_info", None, None) == 401
    assert not list(folder.rglob("no-key*"))


def test_a_client_that_goes_away_in_the_middle_of_a_prompt(server, folder):
    body = json.dumps({"input_ids": [7] * 240, "spec_capture": spec("gone", 240)})
    server.request("/slow_down", {"forward_sleep_time": 0.5})  # so its eight chunks take 4 s
    try:
        connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=1.2)
        connection.request("POST", "/generate", body, {"Authorization": f"Bearer {KEY}"})
        with pytest.raises(socket.timeout):
            connection.getresponse()
        connection.close()
        assert "error" not in store_one(server, "after-gone")
    finally:
        server.request("/slow_down", {"forward_sleep_time": None})
    server.flush_cache(timeout=60)  # it succeeds only when no request is left
    assert not [*folder.rglob("gone*"), *folder.rglob("*.part")]


def test_a_client_that_goes_away_while_generation_is_paused(server, folder):
    server.pause_generation(mode="in_place")
    try:
        with pytest.raises(sc.ServerError, match="did not answer"):
            server.request(
                "/generate", {"input_ids": [7], "spec_capture": spec("paused", 1)}, timeout=1
            )
        time.sleep(1)
    finally:
        server.continue_generation()
    assert "error" not in store_one(server, "after-paused")
    assert not list(folder.rglob("paused*"))


def test_a_prompt_that_would_span_a_weight_update_fails_alone(server):
    norm = {"model.norm.weight": models.reference(models.saved()).model.norm.weight}

    def errors_of(attempt):
        specs = [spec(f"span-{attempt}-{row}", 240) for row in range(8)]
        with ThreadPoolExecutor(1) as thread:
            stored = thread.submit(post, server, [[7] * 240] * len(specs), specs)
            while not stored.done():
                server.pause_generation(mode="in_place")
                server.update_weights_from_tensor(norm)
                server.continue_generation()
                time.sleep(0.2)
        return [result["error"] for result in stored.result() if "error" in result]

    # A pause may also fall between two prompts.
    errors = next(filter(None, map(errors_of, range(10))))
    assert all("updated in the middle" in error for error in errors)
    assert "error" not in store_one(server, "after-span", 240)


@pytest.mark.slow
@pytest.mark.on("0.5.14", "newest")
def test_memory_is_flat_over_2000_samples(server):
    scheduler = schedulers_of(server)[0]
    processes = scheduler.parent(), *scheduler.parent().children()

    def used_after(samples):
        for start in range(0, samples, 100):
            ids = models.token_ids(50, 16, seed=start)
            server.capture(ids)
            server.store([f"m{row}" for row in range(50)], ids, store_id="memory", replace=True)
        return sum(process.memory_info().rss for process in processes)

    warm = used_after(400)
    # Keeping each sample would take 32 MB.
    assert used_after(2000) - warm < 12e6
