"""What this library uses of SGLang's objects. A release has only some of the rarer members."""

from __future__ import annotations

from collections.abc import Mapping, MutableSequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch
    from transformers import PretrainedConfig

# Of a call to one of SGLang's modules, as a hook gets them.
Arguments = tuple[object, ...]
Keywords = Mapping[str, object]


class ModelConfig(Protocol):
    hf_config: PretrainedConfig
    hf_text_config: PretrainedConfig
    model_path: str
    revision: str | None
    model_override_args: Mapping[str, object]
    context_len: int
    dtype: torch.dtype
    quantization: str | None
    is_generation: bool
    is_encoder_decoder: bool


class Pool(Protocol):
    def available_size(self) -> int: ...
    def clear(self) -> None: ...


class TokenPool(Pool, Protocol):
    def full_available_size(self) -> int: ...
    def swa_available_size(self) -> int: ...


class Runner(Protocol):
    """`ModelRunner`."""

    model: torch.nn.Module
    model_config: ModelConfig
    server_args: object
    attn_backend: object
    req_to_token_pool: Pool
    token_to_kv_pool_allocator: TokenPool
    page_size: int
    sliding_window_size: int | None
    kv_cache_dtype: torch.dtype

    def forward(self, forward_batch: object, /) -> Any: ...


class Request(Protocol):
    """`Req`."""

    origin_input_ids: MutableSequence[int]
    multimodal_inputs: object
    fill_ids: MutableSequence[int]
    full_untruncated_fill_ids: MutableSequence[int]
    fill_len: int
    extend_input_len: int
    extend_end: int

    def set_extend_range(self, start: int, end: int, /) -> None: ...


class Batch(Protocol):
    """`ScheduleBatch`."""

    device: str
    input_ids: torch.Tensor | None
    prefill_input_ids_cpu: torch.Tensor
    extend_lens: list[int]
    extend_logprob_start_lens: list[int]

    def prepare_for_extend(self) -> None: ...
    def get_model_worker_batch(self) -> object: ...


class Coordinator(Protocol):
    """`GroupCoordinator`."""

    rank_in_group: int
    world_size: int
    cpu_group: torch.distributed.ProcessGroup
    device_group: torch.distributed.ProcessGroup

    def destroy(self) -> None: ...
