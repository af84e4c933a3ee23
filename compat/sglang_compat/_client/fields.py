"""The usual fields of SGLang's requests and replies, for editors and type checkers.

These types do not limit what is sent: `Server` checks each field against its server's release.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

PauseMode = Literal["abort", "retract", "in_place"]
MemoryTag = Literal["kv_cache", "weights", "cuda_graph"]
HttpMethod = Literal["GET", "POST", "PUT", "DELETE"]
Selector = Literal["target", "draft", "all"]
TokenLogprob = tuple[float | None, int, str | None]  # JSON makes it a list: value, token id, text


class GenerateFields(TypedDict, total=False):
    """In a batch, most fields may also be a list with one value for each prompt."""

    sampling_params: Mapping[str, object] | Sequence[Mapping[str, object]] | None
    stream: Literal[False]
    rid: str | Sequence[str] | None
    return_logprob: bool | Sequence[bool] | None
    logprob_start_len: int | Sequence[int] | None
    top_logprobs_num: int | Sequence[int] | None
    token_ids_logprob: Sequence[int] | Sequence[Sequence[int]] | None
    return_text_in_logprobs: bool
    return_hidden_states: bool | Sequence[bool]
    return_routed_experts: bool
    routed_experts_start_len: int
    routed_dp_rank: int | None
    input_embeds: object
    image_data: object
    video_data: object
    audio_data: object
    lora_path: str | Sequence[str | None] | None
    custom_logit_processor: str | Sequence[str | None] | None
    session_params: Mapping[str, object] | None
    extra_key: str | Sequence[str] | None
    priority: int | None
    spec_capture: Mapping[str, object] | Sequence[Mapping[str, object]]  # on a capture server


class ControlFields(TypedDict, total=False):
    rid: str | None


class ContinueFields(ControlFields, total=False):
    torch_empty_cache: bool


class AbortFields(TypedDict, total=False):
    abort_all: bool
    abort_message: str | None


class SessionFields(TypedDict, total=False):
    selector: Selector


class UpdateFields(TypedDict, total=False):
    weight_version: str | int | None
    flush_cache: bool
    abort_all_requests: bool
    load_format: str | None
    torch_empty_cache: bool


class DiskFields(UpdateFields, total=False):
    keep_pause: bool
    recapture_cuda_graph: bool


class TensorFields(UpdateFields, SessionFields, total=False):
    serialized_named_tensors: Sequence[str]


class BroadcastFields(UpdateFields, SessionFields, total=False):
    pass


class MetaInfo(TypedDict, total=False):
    """Which keys are present depends on the request and on the release."""

    id: str
    finish_reason: dict[str, Any] | None  # its "type" is "stop", "length" or "abort"
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    weight_version: str
    e2e_latency: float
    input_token_logprobs: list[TokenLogprob]
    output_token_logprobs: list[TokenLogprob]
    input_top_logprobs: list[list[TokenLogprob] | None]
    output_top_logprobs: list[list[TokenLogprob]]
    input_token_ids_logprobs: list[list[TokenLogprob] | None]
    output_token_ids_logprobs: list[list[TokenLogprob]]
    hidden_states: list[Any]
    routed_experts: str
    num_retractions: int
    spec_verify_ct: int
    spec_num_correct_drafts: int
    spec_num_proposed_drafts: int
    spec_capture: dict[str, Any]


class GenerateReply(TypedDict):
    """SGLang's reply for one prompt, as a plain dict."""

    text: str  # a server without a tokenizer leaves it out
    output_ids: list[int]
    meta_info: MetaInfo  # finish_reason, counts of tokens, log-probabilities and weight_version


class ControlReply(TypedDict, total=False):
    """SGLang's reply to a call that succeeded. A failure raises `RequestRefusedError`."""

    success: bool
    status: str
    message: str
