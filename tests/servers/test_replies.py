"""The fixed requests on a real release: without the library, and through its layer."""

import base64
import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import sglang_compat as sc
from matrix.replies import comparison, recording
from matrix.replies.cases import CASES, PROMPT
from sglang_compat._client.chunks import SHAPE_KEY
from sglang_compat._client.translation.requests import CLIENT_HEADER
from sglang_compat._releases import catalogue, get_release
from sglang_compat._releases import fields as table
from tests.servers import probing, setup

RECORDED = recording.load()
RELEASE = get_release()
# The other side of the most changes.
SOURCE = catalogue.versions()[-1] if RELEASE.has(table.LAST_PROMPT_TOKEN_IS_LISTED) else "0.5.9"
GREEDY = {"temperature": 0, "max_new_tokens": 3}
NEUTRAL = {"repetition_penalty": 1.0}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with mock.patch.dict(os.environ), probing.stock_server(tmp_path_factory.mktemp("stock")) as url:
        yield url, recording.steady(probing.replies_of(url))


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    model = probing.save_model(tmp_path_factory.mktemp("layer") / "model", repetition_penalty=1.5)
    with (
        mock.patch.dict(os.environ),
        sc.launch(**probing.server_options(model), written_for=SOURCE) as server,
    ):
        yield server


def unexplained(source, replies):
    same = comparison.translated(RECORDED[source], get_release(source), RELEASE).keys()
    got = {name: replies[name] for name in same & replies.keys()}
    assert len(got) > 20
    return list(map(str, comparison.unexplained(source, RECORDED[source], RELEASE.basis, got)))


@pytest.mark.slow
def test_the_stock_release_answers_as_recorded(stock):
    _, replies = stock
    assert list(map(str, comparison.differences(RECORDED[RELEASE.basis], replies))) == []


@pytest.mark.slow
@pytest.mark.parametrize("source", ["0.5.9", "0.5.12", catalogue.versions()[-1]])
def test_a_client_of_a_stock_server_gets_the_replies_of_written_for(stock, source):
    server, replies = sc.connect(stock[0], written_for=source), {}
    for name, (body, route) in CASES.items():
        try:
            if not body.get("stream"):
                replies[name] = server.request(route, body)
        except sc.UnsupportedError:
            assert name.endswith(("penalty", "routed_experts"))
    # These need the model's tokenizer, which only the layer has.
    del replies["logprobs_of_text"], replies["end_token_at_the_limit"]
    del replies["hidden_states"]  # its prompt is in the cache by now
    got = recording.steady(replies)
    del got[recording.TIMES]
    assert unexplained(source, got) == []


def test_any_http_client_gets_the_replies_of_written_for(launched):
    replies = probing.replies_of(launched.url)
    refused = {name for name, reply in replies.items() if "error" in reply}
    assert "repetition_penalty" in refused
    for chunk in replies["stream"]:
        assert chunk.pop(SHAPE_KEY, SOURCE) == SOURCE
    for name in refused:
        assert replies[name]["status"] == 400
        assert str(RELEASE) in replies.pop(name)["error"]
        assert name.endswith(("penalty", "routed_experts"))
    got = recording.steady(replies)
    # The layer counts every token, as the newest release does, whatever `written_for` is.
    for name in {"frequency_penalty", "presence_penalty"} - refused:
        counted = RECORDED[catalogue.versions()[-1]][name]["meta_info"]["output_token_logprobs"]
        served = got.pop(name)["meta_info"]["output_token_logprobs"]
        assert not list(comparison.differences({name: counted}, {name: served}))
    assert unexplained(SOURCE, got) == []


def test_a_client_may_have_a_written_for_of_its_own(launched):
    def entries(**options):
        reply = sc.connect(launched.url, **options).generate(
            input_ids=PROMPT, sampling_params=GREEDY, return_logprob=True
        )
        return reply["meta_info"]["input_token_logprobs"]

    assert entries(written_for="0.5.9") == [[None, PROMPT[-1], None]]
    assert entries(written_for="0.5.10") == []
    assert entries() == entries(written_for=SOURCE)


@pytest.mark.parametrize("header", [CLIENT_HEADER, "one-that-a-router-has-dropped"])
def test_our_own_stream_is_cut_once(launched, monkeypatch, header):
    monkeypatch.setattr("sglang_compat._client.requests.CLIENT_HEADER", header)
    fields = {"input_ids": PROMPT, "sampling_params": GREEDY, "return_logprob": True}
    whole, chunks = launched.generate(**fields), list(launched.stream(**fields))
    assert "".join(chunk["text"] for chunk in chunks) == whole["text"]
    for key in ("input_token_logprobs", "output_token_logprobs"):
        tokens = [entry[1] for chunk in chunks for entry in chunk["meta_info"][key]]
        assert tokens == [entry[1] for entry in whole["meta_info"][key]]


def test_fields_of_other_releases_pass_only_if_they_ask_for_nothing(launched):
    url, body = launched.url + "/generate", CASES["ids"].body
    empty = {"received_time_perf": None, "cache_salt": "", "return_sampling_mask": False}
    params = {**GREEDY, "watermark": None}
    reply = probing.post(
        url, {**body, **empty, "routed_experts_start_len": 0, "sampling_params": params}
    )
    assert reply["output_ids"] == RECORDED[catalogue.versions()[-1]]["ids"]["output_ids"]
    missing = "label" if RELEASE.since("0.5.3") else "cache_salt"
    assert f"no field {missing}" in probing.post(url, {**body, missing: "a"})["error"]
    if not RELEASE.since("0.5.19"):
        refused = probing.post(url, {**body, "sampling_params": {"beam_width": 2}})
        assert refused["status"] == 400
        assert "0.5.19 and later" in refused["error"]


@pytest.mark.skipif(not RELEASE.since("0.5.8"), reason="it has no such field")
@pytest.mark.parametrize("start", [0, 5, len(PROMPT)])
def test_routed_experts_begin_where_they_are_asked_to(launched, start):
    server = sc.connect(launched.url, written_for=catalogue.versions()[-1])
    fields = {**CASES["routed_experts"].body, "routed_experts_start_len": start}
    experts = base64.b64decode(server.generate(**fields)["meta_info"]["routed_experts"])
    row = 4 * probing.LAYERS * probing.CHOSEN_EXPERTS
    assert len(experts) == (len(PROMPT) + 2 - start) * row
    with pytest.raises(sc.CompatError, match="routed_experts_start_len"):
        server.generate(**{**fields, "routed_experts_start_len": len(PROMPT) + 1})


@pytest.mark.parametrize("case", ["completion", "chat"])
def test_an_openai_stream_has_the_whole_text_once(launched, case):
    def text(reply):
        choice = reply["choices"][0]
        return choice.get("text") or choice.get("message", choice.get("delta", {})).get("content")

    body, route = CASES[case]
    chunks = probing.post(launched.url + route, {**body, "stream": True})
    whole = text(probing.post(launched.url + route, body))
    assert "".join(text(chunk) or "" for chunk in chunks) == whole
    assert len(whole.split()) == 3


def test_openai_routes_refuse_only_a_penalty_that_the_caller_gave(launched):
    url, body = launched.url + "/v1/chat/completions", CASES["chat"].body
    assert "ignores it" in probing.post(url, {**body, "repetition_penalty": 1.5})["error"]
    biased = {**body, "logprobs": True, "logit_bias": {"40": 5}}
    by_default, neutral = (probing.post(url, biased | more) for more in ({}, NEUTRAL))
    assert by_default["choices"] == neutral["choices"]


def test_a_body_that_is_no_json_is_left_to_sglang(launched):
    body = b'{"data_parallel_rank": 0, "routed_dp_rank": '
    assert setup.status_of(launched.url + "/generate", body=body) in (400, 422)


def test_a_rid_that_is_running_is_refused(launched):
    url, body = launched.url + "/generate", {**CASES["ids"].body, "rid": "once"}
    long = {**GREEDY, "max_new_tokens": 200, "ignore_eos": True}
    chunks = launched.stream(input_ids=PROMPT, sampling_params=long, rid="once")
    ids = next(chunks)["output_ids"]
    assert "Duplicate request ID" in probing.post(url, body)["error"]
    assert len(ids) + sum(len(chunk["output_ids"]) for chunk in chunks) == 200
    assert probing.post(url, body)["meta_info"]["id"] == "once"


def test_the_load_has_its_route(launched):
    assert json.loads(setup.text_of(launched.url + "/get_load"))
    assert launched.request("/get_load")


@pytest.mark.on("0.5.9", "newest")
@pytest.mark.slow
def test_either_name_of_the_replica_routes_a_request(tmp_path):
    """Only the replica that has seen a prompt has it in its cache."""
    setup.bind_two_ranks()
    if RELEASE.version.base_version == "0.5.9":  # it wants one core for each rank of a replica
        os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = str(min(os.sched_getaffinity(0)))
    options = probing.server_options(probing.save_model(tmp_path / "model"))
    with sc.launch(**options, dp_size=2) as server:
        for token, name in enumerate(("routed_dp_rank", "data_parallel_rank"), start=20):
            body = {"input_ids": [token] * 8, "sampling_params": GREEDY}
            replies = [
                probing.post(server.url + "/generate", {**body, name: rank}) for rank in (1, 1, 0)
            ]
            assert [reply["meta_info"]["cached_tokens"] for reply in replies] == [0, 7, 0]


@pytest.mark.on("0.5.9", "newest")
@pytest.mark.slow
def test_a_preferred_parameter_that_is_ignored_stops_the_start(tmp_path):
    options = probing.server_options(probing.save_model(tmp_path / "model"))
    preferred = {"repetition_penalty": 1.5}
    with pytest.raises(sc.ServerError, match="preferred_sampling_params set it"):
        sc.launch(**options, written_for="0.5.9", preferred_sampling_params=preferred)


@pytest.mark.on("0.5.9", "newest")
@pytest.mark.slow
def test_each_tokenizer_worker_translates(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "SGLANG_UVICORN_WORKER_HEALTHCHECK_TIMEOUT", "300"
    )  # the machine may be busy
    options = probing.server_options(probing.save_model(tmp_path / "model"))
    fields = {"input_ids": PROMPT, "sampling_params": GREEDY, "return_logprob": True}
    prompt = [[None, PROMPT[-1], None]] if SOURCE == "0.5.9" else []
    with sc.launch(**options, written_for=SOURCE, tokenizer_worker_num=2) as server:
        url = server.url + "/generate"
        with ThreadPoolExecutor(8) as threads:
            replies = list(threads.map(lambda _: probing.post(url, fields), range(32)))
        for reply in [*replies, server.generate(**fields)]:
            assert reply["meta_info"]["input_token_logprobs"] == prompt
            assert {"total_retractions", "num_retractions"} <= reply["meta_info"].keys()
        ids = [token for chunk in server.stream(**fields) for token in chunk["output_ids"]]
        assert ids == replies[0]["output_ids"]
        penalised = {**fields, "sampling_params": {"repetition_penalty": 1.5}}
        assert "ignores it" in probing.post(url, penalised)["error"]
        assert setup.status_of(server.url + "/flush_cache") == 200  # a router has no admin key
