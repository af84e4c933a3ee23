"""What a client sends, and returns, for fields that differ between releases."""

import pytest

import sglang_compat as sc

LORA, TENSOR = "/load_lora_adapter_from_tensors", "/update_weights_from_tensor"
GROUP, CHAT = "/update_weights_from_distributed", "/v1/chat/completions"
DRAFT = {"speculative_algorithm": "EAGLE3"}


@pytest.fixture
def send(connected):
    def send(version, route, payload, options=(), written_for=None, reply=None):
        info = (200, {"version": version, "tp_size": 2, "pp_size": 3, **dict(options)})
        replies = {"/server_info": info, route: (200, reply or {})}
        server, recorder = connected(version, replies, written_for=written_for)
        try:
            answer = server.request(route, payload)
        except sc.CompatError:
            assert recorder.calls == []
            raise
        return answer if reply else recorder.calls[-1].body

    return send


@pytest.mark.parametrize(
    ("version", "route", "given", "options", "sent"),
    [
        ("1.0.1", "/generate", {"data_parallel_rank": 0}, {}, {"routed_dp_rank": 0}),
        ("0.5.16", "/generate", {"data_parallel_rank": 1, "routed_dp_rank": None}, {}, {"routed_dp_rank": 1}),
        ("0.5.9", "/generate", {"routed_dp_rank": 1, "data_parallel_rank": 1}, {}, {"data_parallel_rank": 1}),
        ("0.5.9", CHAT, {"routed_dp_rank": 1}, {}, {"data_parallel_rank": 1}),
        ("0.5.7", "/generate", {"reasoning": True}, {}, {"require_reasoning": True}),
        ("0.5.17", LORA, {"serialized_tensors": "a"}, {}, {"serialized_named_tensors": ["a"] * 2}),
        ("1.0.1", LORA, {"serialized_tensors": "a"}, {}, {"serialized_named_tensors": ["a"] * 6}),
        ("0.5.16", LORA, {"serialized_named_tensors": ["a", "a"]}, {}, {"serialized_tensors": "a"}),
        ("1.0.1", TENSOR, {"disable_draft_model": True}, DRAFT, {"selector": "target"}),
        ("1.0.1", TENSOR, {"disable_draft_model": False}, DRAFT, {"selector": "all"}),
        ("1.0.1", TENSOR, {"disable_draft_model": None}, DRAFT, {}),
        ("0.5.20", TENSOR, {"selector": "target"}, DRAFT, {"disable_draft_model": True}),
        ("0.5.20", TENSOR, {"selector": "all"}, DRAFT, {"disable_draft_model": False}),
        ("0.5.9", TENSOR, {"selector": "all"}, DRAFT, {}),
        ("0.5.9", TENSOR, {"disable_draft_model": True}, {}, {}),
        ("0.5.4", TENSOR, {"selector": "target"}, DRAFT, {}),
        ("0.5.20", GROUP, {"selector": "target"}, DRAFT, {}),
    ],
)  # fmt: skip
def test_any_name_of_a_field_is_accepted(send, version, route, given, options, sent):
    assert send(version, route, given, options) == sent


@pytest.mark.parametrize(
    ("version", "route", "given", "options", "words"),
    [
        ("1.0.1", "/generate", {"data_parallel_rank": 0, "routed_dp_rank": 1}, {}, "one field"),
        ("0.5.16", LORA, {"serialized_named_tensors": ["a", "b"]}, {}, "equal payloads"),
        ("0.5.20", TENSOR, {"selector": "draft"}, DRAFT, "0.5.21 and later"),
        ("0.5.9", TENSOR, {"disable_draft_model": True}, DRAFT, "cannot update"),
        ("0.5.20", GROUP, {"selector": "all"}, DRAFT, "cannot update"),
        ("0.5.9", "/generate", {"sampling_params": [{}, {"repetition_penalty": 1.1}]}, {}, "0.5.10 or later"),
        ("0.5.9", CHAT, {"repetition_penalty": 1.1}, {}, "ignores it"),
        ("0.5.9", "/generate", {"sampling_params": {"temperature": float("nan")}}, {}, "finite"),
        ("0.5.11", "/generate", {"routed_experts_start_len": 3}, {}, "0.5.12 or later"),
        ("0.5.9", "/generate", {"return_routed_experts": True}, {"skip_tokenizer_init": True}, "JSON"),
    ],
)  # fmt: skip
def test_another_meaning_is_refused(send, version, route, given, options, words):
    with pytest.raises(sc.CompatError, match=words) as refusal:
        send(version, route, given, options)
    assert "Remove it" not in str(refusal.value)


@pytest.mark.parametrize("version", ["0.5.9", "1.0.1"])
@pytest.mark.parametrize("written_for", [None, "0.5.9", "1.0.1"])
def test_neutral_values_pass(send, version, written_for):
    params = {"repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": None}
    given = {"sampling_params": params, "routed_experts_start_len": 0}
    assert send(version, "/generate", given, written_for=written_for) == given


def test_a_field_that_written_for_ignored_does_not_come_to_life(send):
    with pytest.raises(sc.UnsupportedError, match="your written_for"):
        send("1.0.1", CHAT, {"repetition_penalty": 1.1}, written_for="0.5.9")


@pytest.mark.parametrize("preferred", [{"repetition_penalty": 1.1}, '{"repetition_penalty": 1.1}'])
@pytest.mark.parametrize("version", ["0.5.9", "1.0.1"])
def test_a_preferred_parameter_is_checked_unless_the_request_replaces_it(send, version, preferred):
    options, neutral = {"preferred_sampling_params": preferred}, {"repetition_penalty": 1.0}
    for params in (None, {"top_k": 1}, [neutral, {}]):
        with pytest.raises(sc.UnsupportedError, match="preferred_sampling_params"):
            send(version, "/generate", {"sampling_params": params}, options, "0.5.9")
    given = {"sampling_params": neutral}
    assert send(version, "/generate", given, options, "0.5.9") == given


@pytest.mark.parametrize(("count", "kind"), [(128, "stop"), (512, "length")])
def test_a_preferred_length_is_the_limit(send, count, kind):
    meta = {"completion_tokens": count, "finish_reason": {"type": "stop", "matched": 2}}
    options = {"preferred_sampling_params": {"max_new_tokens": 512}}
    answer = send("1.0.1", "/generate", {"text": "a"}, options, "0.5.9", {"meta_info": meta})
    assert answer["meta_info"]["finish_reason"]["type"] == kind


def test_stop_tokens_may_be_a_set(send):
    sent = send("1.0.1", "/generate", {"sampling_params": {"stop_token_ids": {7}}})
    assert sent == {"sampling_params": {"stop_token_ids": [7]}}


def test_a_penalty_that_lags(send):
    given = {"sampling_params": {"frequency_penalty": 0.5}}
    without_overlap = {"disable_overlap_schedule": True}
    with pytest.warns(sc.CompatWarning, match="not exact.*disable_overlap_schedule"):
        assert send("0.5.23", "/generate", given) == given
    assert send("0.5.23", "/generate", given, written_for="0.5.23") == given
    assert send("0.5.23", "/generate", given, without_overlap, written_for="1.0.1") == given
    with pytest.raises(sc.UnsupportedError, match="disable_overlap_schedule"):
        send("0.5.23", "/generate", given, written_for="1.0.1")
    with pytest.warns(sc.CompatWarning, match="frequency_penalty"):
        assert send("1.0.1", "/generate", given, written_for="0.5.23") == given


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("written_for", [None, "1.0.1"])
def test_our_servers_repair_a_penalty(connected, written_for):
    ours = {"/sglang_compat": (200, {"repairs": 1})}
    server, recorder = connected("0.5.4", ours, written_for=written_for)
    server.generate(text="a", sampling_params={"presence_penalty": 0.5, "n": 2})
    assert recorder.calls[0].body["rid"]  # so that a cancelled call can abort its answers


def test_with_a_draft_a_penalty_is_not_exact_even_without_overlap(send):
    given = {"sampling_params": {"frequency_penalty": 0.5}}
    options = {**DRAFT, "disable_overlap_schedule": True}
    with pytest.raises(sc.UnsupportedError, match="with a draft"):
        send("0.5.23", "/generate", given, options, written_for="1.0.1")


def test_each_answer_of_a_batch_gets_its_own_prompts_entry(send):
    fields = {"input_ids": [[1, 2], [3, 4]], "sampling_params": {"n": 2}, "return_logprob": True}
    reply = [{"meta_info": {"input_token_logprobs": []}}] * 4
    answers = send("1.0.1", "/generate", fields, written_for="0.5.9", reply=reply)
    entries = [answer["meta_info"]["input_token_logprobs"] for answer in answers]
    assert entries == [[[None, token, None]] for token in (2, 2, 4, 4)]


def test_without_written_for_only_names_are_added(send):
    reason = {"type": "length", "length": 3, "ignored_stop": None}
    meta = {"finish_reason": reason, "input_token_logprobs": [], "spec_num_correct_drafts": 5}
    times = {"forward_entry_time": 10.0, "request_finished_ts": 12.5}
    answer = send("1.0.1", "/generate", {"text": "a"}, reply={"meta_info": meta | times})
    assert answer["meta_info"].items() >= meta.items()
    assert answer["meta_info"]["spec_accept_token_num"] == 5
    assert answer["meta_info"]["inference_time"] == 2.5
