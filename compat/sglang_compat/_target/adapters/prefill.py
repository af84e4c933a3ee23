"""One prefill pass over a loaded runner, and the states that it leaves."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from ..._runtime.inspection import required, unknown_seam
from ..errors import refused


class States(NamedTuple):
    """One row per token. These may be SGLang's own buffers, so they must be copied."""

    aux: torch.Tensor  # [tokens, layers, hidden], by ascending layer
    last_hidden: torch.Tensor
    logits: torch.Tensor | None


# The parameters of LogitsProcessor.forward, which is where the last hidden state can be seen.
_SEEN = ("input_ids", "hidden_states", "lm_head", "logits_metadata", "aux_hidden_states")


class Prefill:
    def __init__(
        self,
        runner: Any,
        make_request: Callable[[int, list[int]], Any],
        make_batch: Callable[[list[Any]], Any],
        shape: tuple[int, int],
    ) -> None:
        """`shape` is the number of captured layers and the hidden size."""
        self.runner, self._shape = runner, shape
        self._make_request, self._make_batch = make_request, make_batch
        self.scope = getattr(runner, "model_context", nullcontext)
        self._metadata = required("result", "layers.logits_processor", "LogitsMetadata")
        processor = required("result", "layers.logits_processor", "LogitsProcessor")
        if not hasattr(processor, "_get_logits"):
            raise unknown_seam("result", "LogitsProcessor has no _get_logits")
        self._processors = [m for m in runner.model.modules() if isinstance(m, processor)]

    def batch_of(self, sequences: list[list[int]]) -> Any:
        return self._make_batch([self._make_request(*pair) for pair in enumerate(sequences)])

    def run(self, sequences: list[list[int]], logits: bool) -> States:
        seen: dict[str, Any] = {}

        def watch(processor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            seen.update(zip(_SEEN, args, strict=False), **kwargs, processor=processor)

        hooks = [p.register_forward_pre_hook(watch, with_kwargs=True) for p in self._processors]
        try:
            with self.scope():
                result = self.runner.forward(self.batch_of(sequences))
                output = result[0] if isinstance(result, tuple) else result.logits_output
                tokens = sum(map(len, sequences))
                aux, last_hidden = self._checked(output.hidden_states, seen, tokens)
                return States(aux, last_hidden, self._logits(last_hidden, seen) if logits else None)
        finally:
            for hook in hooks:
                hook.remove()
            self.runner.req_to_token_pool.clear()
            self.runner.token_to_kv_pool_allocator.clear()

    def _checked(
        self, aux: Any, seen: dict[str, Any], tokens: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        count, hidden = self._shape
        last_hidden = seen.get("hidden_states")
        if last_hidden is None:
            problem = "its last hidden state cannot be seen (turn prefill graphs off)"
        elif (
            seen.get("aux_hidden_states") is None
            or seen.get("hidden_states_before_norm") is not None
        ):
            problem = "it did not return the layers that were asked for"
        elif aux.shape[1:] != (count * hidden,) or last_hidden.shape[1:] != (hidden,):
            problem = f"it returned {aux.shape[-1]} values a token, not {count} layers of {hidden}"
        elif min(len(aux), len(last_hidden)) < tokens:
            problem = f"it returned {min(len(aux), len(last_hidden))} of {tokens} tokens"
        else:  # graphs pad the batch at its end
            return aux[:tokens].unflatten(1, self._shape), last_hidden[:tokens]
        raise refused(type(self.runner.model).__name__, problem, "Try another release")

    def _logits(self, last_hidden: torch.Tensor, seen: dict[str, Any]) -> torch.Tensor:
        metadata = seen["logits_metadata"]
        if not isinstance(metadata, self._metadata):
            metadata = self._metadata.from_forward_batch(metadata)
        metadata.next_token_logits_buffer = None  # it is sized for one token a sequence
        logits: torch.Tensor = seen["processor"]._get_logits(last_hidden, seen["lm_head"], metadata)
        return logits
