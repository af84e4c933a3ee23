"""Request fields and reply keys whose name, type or effect differs between releases.

The catalogue says which release has which request field. A reply key is dated here.
"""

from __future__ import annotations

from typing import NamedTuple

from . import changes
from .changes import DatedChange

GENERATE = "/generate"
OPENAI_ROUTES = ("/v1/completions", "/v1/chat/completions", "/v1/responses", "/invocations")
FROM_TENSOR, FROM_GROUP = "/update_weights_from_tensor", "/update_weights_from_distributed"


class RenamedField(NamedTuple):
    names: tuple[str, ...]  # newest first
    routes: tuple[str, ...]
    note: str = ""  # how the values differ


class FaultyField(NamedTuple):
    """A field, or a sampling parameter, that some releases accept and do not apply as it says."""

    name: str
    neutral: float  # with this value, the fault changes nothing
    fault: DatedChange


class Key(NamedTuple):
    """A key of `meta_info`, and the releases that send it."""

    name: str
    since: str
    until: str | None = None

    @property
    def sent(self) -> DatedChange:
        return DatedChange(self.since, f"a reply has {self.name}", self.until)


LORA_PAYLOADS = RenamedField(
    ("serialized_named_tensors", "serialized_tensors"),
    ("/load_lora_adapter_from_tensors",),
    "the new field has one payload for each rank",
)
UPDATED_MODEL = RenamedField(
    ("selector", "disable_draft_model"),
    (FROM_TENSOR, FROM_GROUP),
    '`disable_draft_model=True` is `selector="target"`, and `False` is `"all"`',
)
RENAMED_FIELDS = (
    RenamedField(("routed_dp_rank", "data_parallel_rank"), (GENERATE, *OPENAI_ROUTES)),
    RenamedField(("require_reasoning", "reasoning"), (GENERATE,)),
    LORA_PAYLOADS,
    UPDATED_MODEL,
)

EXPERTS_START = FaultyField(
    "routed_experts_start_len", 0, DatedChange("0.5.8", "it is ignored", until="0.5.12")
)
IGNORED_FIELDS = (
    FaultyField("repetition_penalty", 1, DatedChange("0.5.1", "it is ignored", until="0.5.10")),
    EXPERTS_START,
)
_LAGS = "with overlap scheduling, it misses the newest token"
LAGGING_FIELDS = (
    FaultyField("frequency_penalty", 0, DatedChange("0.5.1", _LAGS, until="1.0.1")),
    FaultyField("presence_penalty", 0, DatedChange("0.5.1", _LAGS, until="1.0.1")),
    FaultyField("repetition_penalty", 1, DatedChange("0.5.10", _LAGS, until="1.0.1")),
)

UPDATE_REACHES_DRAFT = {
    FROM_TENSOR: DatedChange("0.5.5.post3", "by default, it also updates the draft"),
    FROM_GROUP: DatedChange("0.5.21", "by default, it also updates the draft"),
}

# Newest name first.
RENAMED_KEYS = (
    (
        Key("spec_num_correct_drafts", "0.5.12"),
        Key("spec_accepted_drafts", "0.5.11", until="0.5.21"),
        Key("spec_accept_token_num", "0.5.5.post3", until="0.5.11"),
    ),
    (
        Key("spec_num_proposed_drafts", "0.5.12"),
        Key("spec_proposed_drafts", "0.5.11", until="0.5.21"),
        Key("spec_draft_token_num", "0.5.5.post3", until="0.5.11"),
    ),
    (
        Key("spec_correct_drafts_histogram", "0.5.12"),
        Key("spec_accept_histogram", "0.5.9", until="0.5.21"),
    ),
    (Key("num_retractions", "0.5.12"), Key("total_retractions", "0.5.4.post2", until="0.5.12")),
    (Key("request_finished_ts", "0.5.10"), Key("decode_finished_ts", "0.5.5", until="0.5.10")),
    (
        Key("api_server_dispatch_finish_ts", "0.5.10"),
        Key("request_sent_to_scheduler_ts", "0.5.5.post2", until="0.5.10"),
        Key("request_scheduled_ts", "0.5.5", until="0.5.5.post2"),
    ),
    (
        Key("response_sent_to_client_ts", "0.5.5.post2"),
        Key("response_sent_ts", "0.5.5", until="0.5.5.post2"),
    ),
    # The releases between have the new name in their source, and never send it.
    (Key("prefill_finished_time", "0.5.17"), Key("prefill_finished_ts", "0.5.5", until="0.5.10")),
    (
        Key("inference_time", "0.5.5.post2", until="0.5.12"),
        Key("forward_time", "0.5.5", until="0.5.5.post2"),
    ),
    (
        Key("prefill_waiting_latency", "0.5.10", until="0.5.12"),
        Key("prefill_launch_delay", "0.5.5.post2", until="0.5.10"),
        Key("prefill_delay", "0.5.5", until="0.5.5.post2"),
    ),
)
# A key that is gone, and the keys of the end and the start that it is the time between.
DURATIONS = {"inference_time": ("request_finished_ts", "forward_entry_time")}

IDS_REPEAT_THE_PROMPT = DatedChange(
    "0.5.1", "`output_ids` begin with the prompt's last five tokens", until="0.5.4.post3"
)
LAST_PROMPT_TOKEN_IS_LISTED = DatedChange(
    "0.5.1",
    "without `logprob_start_len`, the `input_*_logprobs` have one entry, not none",
    until="0.5.10",
)
EXPERTS_ARE_A_TENSOR = DatedChange(
    "0.5.7", "without a tokenizer, `routed_experts` is a tensor, not base64 text", until="0.5.10"
)
STOP_WINS_AT_THE_LIMIT = DatedChange(
    "0.5.18", 'if the last allowed token is a stop token, the reason is "stop", not "length"'
)
REASON_HAS_IGNORED_STOP = DatedChange("1.0.1", 'the reason "length" has the key `ignored_stop`')
STREAM_CAN_SEND_NEW_LOGPROBS = DatedChange(
    "0.5.11", "with incremental streaming, a chunk has only the new log-probabilities"
)
_CUTS_TEXT = "with incremental streaming, it loses text, since it cuts each chunk once more"
NEEDS_WHOLE_TEXT = {
    "/v1/completions": DatedChange("0.5.10", _CUTS_TEXT, until="0.5.17"),
    **dict.fromkeys(
        ("/v1/chat/completions", "/v1/messages", "/invocations"),
        DatedChange("0.5.10", _CUTS_TEXT, until="0.5.11"),
    ),
}
REPLY_CHANGES = (
    IDS_REPEAT_THE_PROMPT,
    LAST_PROMPT_TOKEN_IS_LISTED,
    EXPERTS_ARE_A_TENSOR,
    STOP_WINS_AT_THE_LIMIT,
    REASON_HAS_IGNORED_STOP,
    changes.STREAM_ALWAYS_SENDS_NEW_IDS,
    changes.STREAM_CAN_SEND_NEW_TEXT,
    STREAM_CAN_SEND_NEW_LOGPROBS,
)

DEFAULT_MAX_NEW_TOKENS = 128

TAKES_A_RID_TWICE = DatedChange(
    "0.5.1", "two running requests may have one `rid`, and that ends the server", until="0.5.10"
)

# The methods of `Engine` that gained parameters in the middle.
REORDERED_METHODS = ("generate", "async_generate", "encode", "async_encode")
PROFILE_TAKES_A_REQUEST = DatedChange(
    "0.5.15", "the tokenizer manager's `start_profile` takes one `ProfileReq`, not keywords"
)
PROFILE_PARAMETERS = (  # by position, before that
    *("output_dir", "start_step", "num_steps", "activities", "with_stack", "record_shapes"),
    *("profile_by_stage", "merge_profiles", "profile_prefix", "profile_stages"),
)
LOAD_ROUTE = "/get_load"  # the layer serves it where the release does not
CALL_CHANGES = (
    PROFILE_TAKES_A_REQUEST,
    DatedChange("0.5.11", "the tokenizer manager has no `get_load`"),
    DatedChange("0.5.21", "there is no route `/get_load`"),
    DatedChange("0.5.21", "`Engine.update_weights_from_tensor` fails outside a session"),
)
