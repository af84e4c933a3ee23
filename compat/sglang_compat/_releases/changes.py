"""Dated changes in SGLang that no table of the catalogue shows. Ask with `release.has(...)`.

A change with no `until` is assumed to hold for later releases too. `make add` lists those, so
that they are checked against each new release.
"""

from __future__ import annotations

from typing import NamedTuple


class DatedChange(NamedTuple):
    since: str
    what: str
    until: str | None = None  # the first release on which it no longer holds


IN_PROCESS_TARGET = DatedChange("0.5.4", "load_target can drive its ModelRunner")
CAPTURE_SERVER = DatedChange("0.5.8", "its server has the capture server's hook points")

SERVE_COMMAND = DatedChange("0.5.5", "`sglang serve` exists")
SERVE_MODEL_TYPE = DatedChange("0.5.10", "`sglang serve` takes --model-type")
UNUSED_FLAGS_ARE_IGNORED = DatedChange("0.5.8", "a flag that is no longer used only warns")
CONFIG_REFUSES_KEYS = DatedChange("0.5.8", "--config refuses flags that have an own action")
CONFIG_JUDGES_BY_FLAG = DatedChange("0.5.23", "--config judges a key by its flag, not its option")

PARSER_KEEPS_LONG_NAMES = DatedChange(
    "0.5.1", "its parser stores --tp-size as tensor_parallel_size, and so on", until="0.5.14"
)

OLD_PREFIX_IS_COPIED = DatedChange("0.5.3", "SGL_X is copied to SGLANG_X, unless it is rejected")
IMBALANCE_CHECK_IS_COPIED = DatedChange(
    "0.5.7", "the old name of the memory imbalance check is copied, not negated", until="0.5.18"
)

SERVER_ARGS_IS_READ_ONLY = DatedChange("0.5.17", "assigning to a ServerArgs may raise")
SERVER_ARGS_KEEPS_INPUT = DatedChange("0.5.19", "ServerArgs keeps the values that were passed")
# From then on, these stay None unless they were passed.
COMPUTED_FIELDS = (
    "attention_backend",
    "chunked_prefill_size",
    "device",
    "mem_fraction_static",
    "page_size",
    "random_seed",
    "sampling_backend",
)
# Some releases set these on a ServerArgs by themselves, before they became fields.
OWN_ATTRIBUTES = ("grpc_port", "grpc_worker_threads", "uses_mamba_radix_cache")
SERVER_ARGS_IS_A_STRUCT = DatedChange("0.5.20", "ServerArgs is not a dataclass")

ENGINE_TAKES_OLD_KEYWORDS = DatedChange("1.0.1", "Engine maps OLD_ENGINE_KEYWORDS, and warns")
OLD_ENGINE_KEYWORDS = ("max_loaded_loras", "max_loras_per_batch", "lora_eviction_policy")

FREES_CUDA_GRAPHS = DatedChange("0.5.4.post2", "cuda_graph is a part of memory that can be freed")
LIFESPAN_ADDS_METRICS = DatedChange("0.5.4.post1", "the app's lifespan adds the metrics routes")
TOKENIZER_WORKERS_CHECK_KEYS = DatedChange("1.0.1", "several tokenizer workers check API keys")
SERVER_INFO_HIDES_KEYS = DatedChange("1.0.1", "/server_info hides the API keys")
PAYLOAD_FOR_EACH_STAGE = DatedChange("1.0.1", "each pipeline stage reads tensors of its own")

STREAM_ALWAYS_SENDS_NEW_IDS = DatedChange(
    "0.5.1", "a chunk has only the new output_ids, even without stream_output", until="0.5.6"
)
STREAM_CAN_SEND_NEW_TEXT = DatedChange(
    "0.5.10", "a chunk with only new ids has only new text, and no such chunk is skipped"
)
DISK_UPDATE_LOADS_DRAFT = DatedChange("0.5.11", "an update from disk goes into the draft too")
LORA_FOR_EXPERTS = DatedChange("0.5.10", "LoRA adapters apply to routed experts")
LORA_LOADS_WITH_DP_ATTENTION = DatedChange("0.5.17", "adapters can be loaded with DP attention")
