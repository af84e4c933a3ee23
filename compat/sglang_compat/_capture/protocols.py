"""What the capture server uses of SGLang's objects, beyond what any loaded model does."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from typing import Any, Protocol

from .._model.protocols import ModelConfig, Request, Runner


class ServerRunner(Runner, Protocol):
    is_draft_worker: bool
    device: str


class ServerModelConfig(ModelConfig, Protocol):
    vocab_size: int


class SamplingParams(Protocol):
    custom_params: object


class ScheduledRequest(Request, Protocol):
    """`Req`."""

    sampling_params: SamplingParams
    extra_key: str | None
    to_finish: object

    def finished(self) -> bool: ...


class ForwardMode(Protocol):
    def is_extend(self) -> bool: ...


class ScheduledBatch(Protocol):
    """`ScheduleBatch`."""

    reqs: Sequence[ScheduledRequest]
    prefix_lens: Sequence[int]
    extend_lens: Sequence[int]
    forward_mode: ForwardMode


class Tokenizer(Protocol):
    def encode(self, text: str, /) -> list[int]: ...


class TokenizerManager(Protocol):
    tokenizer: Tokenizer | None
    server_args: object
    model_config: ServerModelConfig
    max_req_input_len: int
    is_pause: bool

    def abort_request(self, rid: str, /) -> None: ...
    def generate_request(self, request: object, http: None, /) -> AsyncIterator[dict[str, Any]]: ...
