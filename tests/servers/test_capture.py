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
from sglang_compat._capture.wire import LARGEST_BODY, STORE_ROUTES
from tests import models
from tests.servers import namespaces, start_up
from tests.servers.capturing import (
    CAPTURE_OPTIONS,
    batch,
    check_answers,
    distance_of,
    post,
    spec,
    store_one,
    worst_distance,
)
from tests.servers.setup import schedulers_of, status_of, wait_until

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


def test_padding_is_zero_in_memory_that_an_earlier_result_had(server):
    ids, mask = torch.arange(5, 17).view(3, 4), torch.tensor([[1, 1, 0, 0], [0] * 4, [0, 1, 1, 1]])
    address = server.capture(ids).aux.data_ptr()
    aux, last_hidden, _ = server.capture(ids, mask)
    assert aux.data_ptr() == address
    assert torch.equal(aux.any(-1), mask.bool())
    assert torch.equal(last_hidden.any(-1), mask.bool())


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


def test_store_a_padded_batch(server, folder):
    ids, mask = batch([3, 2])
    server.store(["a", "b"], ids, mask, extra={"loss_mask": ids % 2 == 0, "score": [0.5, 2]})
    tensors = sc.read_sample(folder / "b.safetensors").tensors
    assert torch.equal(tensors["input_ids"], ids[1:, 1:])
    assert torch.equal(tensors["loss_mask"], ids[1:, 1:] % 2 == 0)
    assert tensors["score"].tolist() == [2]
    with pytest.raises(sc.ServerError, match=r"1 of 2 samples were not stored.*\n  a: .*exists"):
        server.store(["a", "c"], ids, mask)


@pytest.mark.parametrize("where", ["sink", "client"])
def test_store_rows_of_any_lengths_and_resume(server, folder, tmp_path, where):
    options = {"store_id": "rows", "skip_existing": True}
    options |= {"folder": tmp_path} if where == "client" else {}
    longest = server.longest_prompt
    rows = [models.token_ids(1, length)[0].tolist() for length in (1, 70, longest)]
    server.store(["0"], rows[:1], extra={"loss_mask": [[0]]}, **options)
    rows += [[], [250], [7] * (longest + 1), [1.5], [7, 7]]
    masks = [*([1] * len(row) for row in rows[:-1]), [1]]
    with pytest.raises(sc.StoreError, match="5 of 8") as raised:
        server.store(list(map(str, range(8))), rows, extra={"loss_mask": masks}, **options)
    found = [(result.status, result.tokens) for result in raised.value.results]
    assert found == [("skipped", 0), ("stored", 70), ("stored", longest), *[("invalid", 0)] * 5]
    files = sorted((options.get("folder", folder) / "rows").iterdir())
    for file, row, mask in zip(files, rows[:3], [[0], *masks[1:3]], strict=True):
        sample = sc.read_sample(file)
        assert sample.tensors["input_ids"].tolist() == [row]
        assert sample.tensors["loss_mask"].tolist() == [mask]
        assert distance_of(sample, models.saved()) < 1e-4


def test_a_clients_folder_that_refuses_one_sample(server, tmp_path):
    (tmp_path / "a.safetensors").mkdir()
    with pytest.raises(sc.StoreError, match=r"1 of 2.*\n  a: .*directory"):
        server.store(["a", "b"], [[7] * 9, [8]], folder=tmp_path, replace=True)
    assert sc.read_sample(tmp_path / "b.safetensors").tensors["input_ids"].tolist() == [[8]]


def test_arguments_of_store_that_are_wrong_as_a_whole(server, folder):
    calls = [
        (["x", "x"], {}),
        (["x"], {}),
        (["x", "../y"], {}),
        (["x", "y"], {"extra": {"aux": [[1], [1]]}}),
        (["x", "y"], {"extra": {"loss_mask": [[1]]}}),
        (["x", "y"], {"replace": True, "skip_existing": True}),
        (["x", "y"], {"sampling_params": {"top_k": 1}}),
        (["x", "y"], {"generate": 2, "sampling_params": {"n": 2}}),
    ]
    for names, options in calls:
        with pytest.raises(sc.CompatError) as raised:
            server.store(names, [[1], [2]], **options)
        assert not isinstance(raised.value, sc.StoreError)
    assert not (folder / "x.safetensors").exists()


def test_generated_tokens(server, folder):
    prompts = [models.token_ids(1, length, seed=3)[0].tolist() for length in (5, 40)]
    check_answers(server, models.saved(), prompts, 30, folder)
    nearly_full = [[7] * (server.longest_prompt - 2)]
    options = {"generate": 30, "sampling_params": {"ignore_eos": True}}
    assert server.store(["full"], nearly_full, **options)[0].tokens == server.longest_prompt
    stop = sc.read_sample(folder / "answer-0.safetensors").tensors["input_ids"][0, 5].item()
    options = {"generate": 30, "sampling_params": {"stop_token_ids": [stop]}}
    server.store(["stops"], prompts[:1], extra={"loss_mask": [[0, 1, 0, 0, 0]]}, **options)
    mask = sc.read_sample(folder / "stops.safetensors").tensors["loss_mask"]
    assert mask.tolist() == [[0, 1, 0, 0, 0, 1]]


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
    for route in ("/generate", "/capture", *STORE_ROUTES.values()):
        assert {status_of(server.url + route, KEY, body) for body in bodies} == {400}
    assert status_of(server.url + "/capture", KEY, b" " * (LARGEST_BODY + 1)) == 413
    assert "error" not in store_one(server, "after-malformed")


def test_the_key_protects_capture(server, folder):
    body = json.dumps({"input_ids": [1], "spec_capture": spec("no-key", 1)}).encode()
    assert status_of(server.url + "/generate", None, body) == 401
    assert status_of(server.url + "/capture", None, b'{"input_ids": [[1]]}') == 401
    assert {status_of(server.url + route, None, body) for route in STORE_ROUTES.values()} == {401}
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


def test_each_sample_has_the_states_of_the_weights_that_it_names(server, folder):
    """Also the prompts that were waiting, or half done, when an update came."""
    norm, ids = models.reference(models.saved()).model.norm.weight, models.token_ids(1, 240)
    _, last_hidden, _ = models.states(models.saved(), ids[0])
    names = [f"span-{row}" for row in range(8)]

    def update(factor):
        server.pause_generation(mode="in_place")
        server.update_weights_from_tensor({"model.norm.weight": factor * norm}, weight_version=str(factor))  # fmt: skip
        server.continue_generation()

    update(2)
    server.request("/slow_down", {"forward_sleep_time": 0.03})
    try:
        with ThreadPoolExecutor(1) as thread:
            stored = thread.submit(server.store, names, ids.expand(8, -1))
            wait_until(lambda: list(folder.glob("span-*")))
            update(3)
            stored.result()
    finally:
        server.request("/slow_down", {"forward_sleep_time": None})
        update(1)
    samples = [sc.read_sample(folder / f"{name}.safetensors") for name in names]
    assert {sample.metadata["weight_version"] for sample in samples} == {"2", "3"}
    for sample in samples:
        expected = last_hidden * int(sample.metadata["weight_version"])
        assert torch.allclose(sample.tensors["last_hidden"][0], expected, atol=1e-3)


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
