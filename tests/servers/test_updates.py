"""The layer inside a server: an update is whole, or refused, or the server answers nothing."""

import asyncio
import contextlib
import functools
import json
import os
import pickle
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import sglang_compat as sc
from examples import rollout
from sglang_compat._client.updates.payloads import by_value
from tests import models
from tests.ranks import on_ranks
from tests.servers.policies import FORMS, PROMPT, ask, buckets, logprobs, matches, serves, weights
from tests.servers.setup import GREEDY, OPTIONS, status_of, wait_until

pytestmark = [
    pytest.mark.updates,
    pytest.mark.skipif(not sc.get_release().since("0.5.7"), reason="has no layer"),
]
PATH = models.saved(num_hidden_layers=2, max_position_embeddings=4096)
OLD, NEW = weights(PATH), weights(PATH, 1)
NORM, OUTPUT = "model.norm.weight", "model.layers.0.self_attn.o_proj.weight"
HAS_ADMIN_KEYS = sc.get_release().since("0.5.8")
KEYS = {"api_key": "users-k3y", **({"admin_api_key": "admins-k3y"} if HAS_ADMIN_KEYS else {})}


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """By a hub id, so that no client has a folder to compare with."""
    hub, revision = tmp_path_factory.mktemp("hub"), "0" * 40
    shutil.copytree(PATH, hub / "models--example--tiny" / "snapshots" / revision)
    (hub / "models--example--tiny" / "refs").mkdir()
    (hub / "models--example--tiny" / "refs" / "main").write_text(revision)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", str(hub))
        patch.setattr(sys, "path", [*sys.path, str(Path(__file__).with_name("memory_saver"))])
        server = sc.launch("example/tiny", enable_memory_saver=True, **KEYS, **OPTIONS)
    server.timeout = 60
    with server:
        yield server


def reset(server):
    server.cancel_weight_update()
    server.resume_memory_occupation()
    server.update_weights_from_disk(PATH, weight_version="old")
    server.continue_generation()
    return server


@pytest.fixture
def server(launched):
    return reset(launched)


def test_random_calls_from_two_clients(server):
    count = 3
    clients, parts = st.sampled_from([0, 1]), st.integers(0, count - 1)

    @functools.cache
    def expected(versions):
        chosen = (buckets(weights(PATH, version), count)[i] for i, version in enumerate(versions))
        return logprobs(PATH, {name: tensor for part in chosen for name, tensor in part.items()})

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.clients = [pickle.loads(pickle.dumps(reset(server))) for _ in range(2)]
            self.loaded, self.version, self.updates = [0] * count, "old", 0
            self.sent = None  # the parts that the open update has sent
            self.to_mend, self.has_failed, self.is_paused = set(), False, False

        def close(self, has_failed=False):
            self.to_mend |= self.sent or set()
            self.sent, self.has_failed = None, has_failed

        def forget(self):
            """A client that began an update keeps to it. These two start afresh."""
            self.clients = pickle.loads(pickle.dumps(self.clients))

        @rule(client=clients)
        def begin(self, client):
            with (
                pytest.raises(sc.CompatError) if self.sent is not None else contextlib.nullcontext()
            ):
                self.clients[client].begin_weight_update(self.updates + 1)
            if self.sent is None:
                self.sent, self.has_failed, self.updates = set(), False, self.updates + 1

        @rule(client=clients, part=parts, version=st.integers(0, 2))
        def bucket(self, client, part, version):
            tensors = buckets(weights(PATH, version), count)[part]
            if self.has_failed:
                with pytest.raises(sc.CompatError, match="has failed"):
                    self.clients[client].update_weights_from_tensor(tensors)
                return
            self.clients[client].update_weights_from_tensor(tensors)
            self.loaded[part] = version
            if self.sent is None:
                self.to_mend.discard(part)
            else:
                self.sent.add(part)

        @rule(
            client=clients,
            bad=st.sampled_from([{"no": NEW[NORM]}, {NORM: torch.ones(3)}, {NORM: 1}]),
        )
        def fail(self, client, bad):
            with pytest.raises(sc.CompatError):
                self.clients[client].update_weights_from_tensor({OUTPUT: NEW[OUTPUT], **bad})
            self.close(has_failed=self.has_failed or self.sent is not None)

        @rule(client=clients)
        def cancel(self, client):
            self.clients[client].cancel_weight_update()
            self.close()
            self.forget()

        @rule(client=clients)
        def end(self, client):
            is_whole = self.sent is not None and self.to_mend <= self.sent
            with contextlib.nullcontext() if is_whole else pytest.raises(sc.CompatError):
                self.clients[client].end_weight_update()
            self.to_mend -= self.sent or set()
            self.version = str(self.updates) if is_whole else self.version
            self.sent, self.has_failed = None, False
            self.forget()

        @rule(client=clients, mode=st.sampled_from(["abort", "retract", "in_place"]))
        def pause_or_continue(self, client, mode):
            if self.is_paused:
                self.clients[client].continue_generation()
            else:
                self.clients[client].pause_generation(mode=mode)
            self.is_paused = not self.is_paused

        @precondition(lambda self: self.sent is None and not self.is_paused)
        @rule(client=clients)
        def generate(self, client):
            if self.to_mend:
                with pytest.raises(sc.RequestRefusedError, match="partly changed"):
                    ask(self.clients[client])
            else:
                reply = ask(self.clients[client])
                assert matches(reply, expected(tuple(self.loaded)))
                assert reply["meta_info"]["weight_version"] == self.version

        def teardown(self):
            self.cancel(0)
            if self.is_paused:
                self.pause_or_continue(0, None)
            self.generate(1)

    quick = settings(
        max_examples=12,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=quick)


def test_without_a_pause_each_reply_is_from_one_version(server):
    expected, is_done = {"old": logprobs(PATH, OLD), "new": logprobs(PATH, NEW)}, threading.Event()
    replies = []

    def client():
        while not is_done.is_set():
            replies.append(ask(server, tokens=8))

    with ThreadPoolExecutor(3) as threads:
        running = [threads.submit(client) for _ in range(3)]
        try:
            wait_until(lambda: len(replies) > 3, 60)
            with server.weight_update("new"):
                for bucket in buckets(NEW, 4):
                    server.update_weights_from_tensor(bucket)
                    time.sleep(0.1)
            wait_until(lambda: replies[-1]["meta_info"]["weight_version"] == "new", 60)
        finally:
            is_done.set()
        assert [future.result() for future in running] == [None] * 3
    assert all(matches(reply, expected[reply["meta_info"]["weight_version"]]) for reply in replies)
    assert {len(reply["output_ids"][-8:]) for reply in replies} == {8}
    assert server.info()["weight_version"] == "new"


@contextlib.contextmanager
def a_long_request(server):
    """Yields its future, once it runs."""

    def is_running():
        with contextlib.suppress(sc.RequestRefusedError):
            return server.flush_cache()
        return True

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(ask, server, 3000)
        try:
            wait_until(is_running, 60)
            yield future
        finally:
            with contextlib.suppress(sc.CompatError):
                server.continue_generation()
            server.abort_request(abort_all=True)


def test_after_a_pause_in_place_a_new_request_never_reuses_the_old_cache(server):
    with a_long_request(server) as running:
        server.pause_generation(mode="in_place")
        server.update_weights_from_tensor(NEW)
        server.continue_generation()
        reply = ask(server)
        assert not running.done()
    assert matches(reply, logprobs(PATH, NEW))
    assert reply["meta_info"]["cached_tokens"] == 0
    assert ask(server)["meta_info"]["cached_tokens"] > 0


def test_paused_requests_do_not_go_on_with_mixed_weights(server):
    with a_long_request(server):
        server.pause_generation(mode="in_place")
        with pytest.raises(MemoryError), server.weight_update("new"):  # noqa: PT012
            server.update_weights_from_tensor({NORM: NEW[NORM]})
            raise MemoryError
        with pytest.raises(sc.RequestRefusedError, match=rf"partly changed.*{NORM}"):
            server.continue_generation()
        with pytest.raises(sc.RequestRefusedError, match="cannot end"):
            server.pause_generation(mode="abort")
        server.update_weights_from_tensor({NORM: OLD[NORM]})
    assert server.weight_version() == "old"


def test_buckets_that_arrive_after_their_update_has_failed_are_refused(server):
    copy = pickle.loads(pickle.dumps(server))
    with pytest.raises(sc.RequestRefusedError), server.weight_update("new"):
        server.update_weights_from_tensor({"no": NEW[NORM]})
    with ThreadPoolExecutor(1) as thread:
        for client in (server, copy):
            with pytest.raises(sc.RequestRefusedError, match="may belong to it"):
                thread.submit(client.update_weights_from_tensor, {NORM: NEW[NORM]}).result()
        assert serves(server, PATH, OLD)
        server.update_weights_from_tensor(NEW)  # this thread has seen the failure
        assert serves(server, PATH, NEW)
        thread.submit(copy.update_weights_from_disk, PATH).result()
    assert serves(server, PATH, OLD)


def test_a_broadcast_after_a_failed_bucket_is_received_and_dropped(server):
    with rollout.update_group(server, "dropping") as broadcast:
        server.begin_weight_update("lost")
        for name, words in (("no", "no weight named"), (NORM, "may belong to it")):
            with pytest.raises(sc.RequestRefusedError, match=words):
                broadcast({name: -NEW[NORM]})
        with server.weight_update("new"):
            broadcast({NORM: NEW[NORM]})
    assert serves(server, PATH, {NORM: NEW[NORM]})


def test_the_buckets_that_a_plain_client_sends_in_one_pause_fail_together(server):
    server.pause_generation()
    assert post(server, {NORM: NEW[NORM]}) == 200
    assert post(server, {"no": NEW[NORM]}) == 400
    server.continue_generation()
    with pytest.raises(sc.RequestRefusedError, match="partly changed"):
        ask(server)
    assert post(server, NEW) == 200
    assert serves(server, PATH, NEW)


def test_an_update_that_loads_nothing_sets_no_version(server):
    with pytest.raises(sc.RequestRefusedError, match="skips every weight"):
        server.update_weights_from_tensor(
            {"model.rotary_emb.original_inv_freq": torch.ones(8)}, weight_version="new"
        )
    assert server.weight_version() == "old"


def test_a_late_call_of_a_cancelled_update_changes_nothing(server):
    other = sc.connect(server.url, **KEYS)
    server.begin_weight_update("lost")
    other.cancel_weight_update()
    with other.weight_update("new"):
        with pytest.raises(sc.RequestRefusedError, match="was cancelled"):
            server.update_weights_from_tensor({NORM: NEW[NORM]})
        with pytest.raises(sc.RequestRefusedError):
            server.end_weight_update()
    assert server.weight_version() == "new"
    assert serves(server, PATH, OLD)


def test_a_cancelled_begin_leaves_another_clients_update_open(server):
    async def begin_and_leave():
        other = await sc.connect_async(server.url, **KEYS)
        with pytest.raises(sc.RequestRefusedError, match="already open"):
            await other.begin_weight_update("refused")
        beginning = asyncio.create_task(other.begin_weight_update("left"))
        await asyncio.sleep(0)
        beginning.cancel()
        with pytest.raises(asyncio.CancelledError):
            await beginning

    with server.weight_update("new"):
        asyncio.run(begin_and_leave())
    assert server.weight_version() == "new"


QKV = "model.layers.0.self_attn.qkv_proj.weight"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({f"module.{NORM}": NEW[NORM]}, "Remove 'module.'"),
        ({"model.layers.0._orig_mod.mlp.up_proj.weight": torch.ones(128, 64)}, "Remove '_orig_mod.'"),
        ({"model.layers.7.mlp.up_proj.weight": torch.ones(128, 64)}, "no weight named"),
        ({OUTPUT: torch.ones(64, 384)}, r"has the shape \[64, 384\]"),
        ({OUTPUT: torch.ones(64, 64).to(torch.float8_e4m3fn)}, "is float8_e4m3fn"),
        ({OUTPUT: torch.ones(64, 64).index_fill(0, torch.tensor([9]), torch.nan)}, "holds NaN"),
        ({QKV: torch.ones(256, 64)}, r"qkv_proj.*\[256, 64\]"),
    ],
    ids=range(7),
)  # fmt: skip
def test_a_bad_weight_is_refused_before_the_good_ones_are_written(server, form, bad, words):
    with pytest.raises(sc.RequestRefusedError, match=words) as caught:
        server.update_weights_from_tensor(
            **FORMS[form]({NORM: NEW[NORM], **bad}), weight_version="new"
        )
    assert not caught.value.weights_may_have_changed
    assert server.weight_version() == "old"
    assert serves(server, PATH, OLD)


@pytest.mark.parametrize("form", FORMS)
def test_fused_weights_other_floats_and_skipped_buffers_pass(server, form):
    tensors = {name: tensor.bfloat16() for name, tensor in NEW.items()}
    rounded = {name: tensor.float() for name, tensor in tensors.items()}
    tensors[QKV] = torch.cat([tensors.pop(QKV.replace("qkv", part)) for part in "qkv"])
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8).bfloat16()
    server.update_weights_from_tensor(**FORMS[form](tensors))
    assert serves(server, PATH, rounded)


def post(server, tensors):
    body = json.dumps({"serialized_named_tensors": [by_value(list(tensors.items()))]})
    key = server.admin_api_key or server.api_key
    return status_of(server.url + "/update_weights_from_tensor", key, body.encode())


@pytest.mark.skipif(not HAS_ADMIN_KEYS, reason="has no admin key")
def test_any_http_client_gets_the_checks_and_needs_the_admin_key(server):
    assert post(server, {"module." + NORM: NEW[NORM]}) == 400
    assert post(server, NEW) == 200
    assert serves(server, PATH, NEW)
    begin = server.url + "/update_weight_version?sglang_compat_step=begin"
    assert {status_of(begin, key) for key in (None, KEYS["api_key"])} == {401}


def test_a_folder_with_nan_answers_no_request_until_it_is_replaced(server, tmp_path):
    shutil.copy(Path(PATH, "config.json"), tmp_path)
    name = QKV.replace("qkv", "k")
    diverged = {**NEW, name: NEW[name].index_fill(0, torch.tensor([9]), torch.nan)}
    safetensors.torch.save_file(diverged, tmp_path / "model.safetensors")
    for _ in range(2):
        with pytest.raises(sc.RequestRefusedError, match=r"qkv_proj.* holds NaN") as caught:
            server.update_weights_from_disk(tmp_path, weight_version="new")
        assert caught.value.weights_may_have_changed
    assert server.weight_version() == "old"
    with pytest.raises(sc.CompatError, match="partly changed"):
        ask(server)
    assert serves(reset(server), PATH, OLD)


def without_a_head(folder):
    safetensors.torch.save_file(
        {n: t for n, t in NEW.items() if "lm_head" not in n}, folder / "model.safetensors"
    )


def cut_short(folder):
    safetensors.torch.save_file(NEW, folder / "model.safetensors")
    os.truncate(folder / "model.safetensors", 50_000)


def with_another_rope(folder):
    safetensors.torch.save_file(NEW, folder / "model.safetensors")
    (folder / "config.json").write_text('{"rope_parameters": {"rope_theta": 50.0}}')


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (without_a_head, "lacks the weight lm_head.weight"),
        (lambda folder: torch.save(buckets(NEW, 2)[0], folder / "pytorch_model.bin"), "lacks the weight"),
        (cut_short, "damaged or incomplete"),
        (lambda folder: None, "finds no weights"),
        (with_another_rope, "base is 50.0"),
    ],
    ids=range(5),
)  # fmt: skip
def test_a_folder_that_does_not_fit_is_refused(server, tmp_path, write, words):
    shutil.copy(Path(PATH, "config.json"), tmp_path)
    write(tmp_path)
    with pytest.raises(sc.RequestRefusedError, match=words):
        server.update_weights_from_disk(tmp_path)
    assert serves(server, PATH, OLD)


def test_a_folder_in_another_layout_and_a_hub_id_pass(server, tmp_path):
    tensors = dict(NEW)
    tensors[QKV] = torch.cat([tensors.pop(QKV.replace("qkv", part)) for part in "qkv"])
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    shutil.copy(Path(PATH, "config.json"), tmp_path)
    server.update_weights_from_disk(tmp_path)
    assert serves(server, PATH, NEW)
    server.update_weights_from_disk("example/tiny")
    assert serves(server, PATH, OLD)


@pytest.mark.parametrize(
    "call",
    [
        lambda server: server.update_weights_from_tensor(serialized_named_tensors=["AAAA"]),
        lambda server: server.update_weights_from_tensor(NEW, load_format="odd"),
        lambda server: server.update_weights_from_tensor(NEW, load_format="flattened_bucket"),
        lambda server: server.update_weights_from_distributed([NORM], ["float32"], [[64]], "no group"),
        lambda server: server.request("/generate", {"input_ids": [5, -100, 7]}),
        lambda server: server.generate(input_ids=[[5], [models.VOCABULARY]], sampling_params=GREEDY),
        lambda server: server.generate(input_ids=PROMPT, return_logprob=True, token_ids_logprob=[10**6]),
    ],
    ids=range(7),
)  # fmt: skip
def test_a_bad_call_fails_alone(server, call):
    with pytest.raises(sc.RequestRefusedError):
        call(server)
    assert serves(server, PATH, OLD)


def test_many_clients_connect_at_once(server):
    with ThreadPoolExecutor(3) as threads:
        statuses = threads.map(
            lambda _: status_of(server.url + "/server_info", KEYS["api_key"], None), range(30)
        )
    assert set(statuses) == {200}


def test_memory_is_released_after_the_running_requests_and_resumed_in_any_order(server):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(ask, server, 200)
        time.sleep(0.2)
        server.release_memory_occupation(["kv_cache"])
        assert len(running.result()["meta_info"]["output_token_logprobs"]) == 200
    server.release_memory_occupation(["kv_cache"])
    with pytest.raises(sc.RequestRefusedError, match="kv_cache is released"):
        ask(server)
    assert status_of(server.url + "/health_generate", body=None) == 200
    server.resume_memory_occupation()
    server.resume_memory_occupation()
    assert serves(server, PATH, OLD)


def test_the_ranks_of_a_trainer_succeed_or_raise_together(server, tmp_path):
    def train(rank):
        with pytest.raises(sc.CompatError, match="On rank 1"):
            server.update_weights_from_ranks({NORM: None} if rank else NEW)
        with pytest.raises(sc.CompatError, match="different names"):
            server.update_weights_from_ranks(buckets(NEW, 2)[rank])
        with pytest.raises(sc.RequestRefusedError, match="no weight named"):
            server.update_weights_from_ranks({"no": NEW[NORM]})
        assert server.update_weights_from_ranks(NEW, weight_version="new")["success"]

    on_ranks(2, train, tmp_path)
    assert server.weight_version() == "new"
    assert serves(server, PATH, NEW)
