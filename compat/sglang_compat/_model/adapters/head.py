"""The model's output head, for hidden states that are the same on every rank."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch

from ..._runtime.inspection import replaced, required

_BETWEEN_ATTENTION_GROUPS = "do_tensor_parallel_all_gather_dp_attn"
_BETWEEN_SHARDS = "do_tensor_parallel_all_gather"


class Head:
    """SGLang's logits processor does the work, so a model's scale and soft cap apply."""

    def __init__(
        self,
        processor: Any,
        lm_head: Any,
        metadata: Any,
        scope: Callable[[], AbstractContextManager[object]],
    ) -> None:
        """The first three are what the processor had in a pass. Make this inside `scope`."""
        self.module, self._processor, self._scope = lm_head, processor, scope
        metadata_class = required("result", "layers.logits_processor", "LogitsMetadata")
        if not isinstance(metadata, metadata_class):
            metadata = metadata_class.from_forward_batch(metadata)
        metadata.next_token_logits_buffer = None  # it is sized for one token a sequence
        self._metadata = metadata

    def logits(self, last_hidden: torch.Tensor) -> torch.Tensor:
        """Of the whole vocabulary. Every rank must call it."""
        with self._without(_BETWEEN_ATTENTION_GROUPS):
            return self._processor._get_logits(last_hidden, self.module, self._metadata)

    @property
    def scores_each_token_alone(self) -> bool:
        """Whether a token's logit depends only on its own row of the weight."""
        stock = required("result", "layers.logits_processor", "LogitsProcessor")
        is_stock = type(self._processor) is stock
        return is_stock and getattr(self._processor, "valid_vocab_size", None) is None

    def logits_for_rows(self, last_hidden: torch.Tensor, weight_rows: torch.Tensor) -> torch.Tensor:
        """Of the tokens that have these rows of the weight. It does not communicate."""
        with self._without(_BETWEEN_ATTENTION_GROUPS, _BETWEEN_SHARDS):
            part = SimpleNamespace(weight=weight_rows)
            return self._processor._get_logits(last_hidden, part, self._metadata)

    @contextmanager
    def _without(self, *exchanges: str) -> Iterator[None]:
        with self._scope(), ExitStack() as stack:
            for exchange in exchanges:
                stack.enter_context(replaced(self._processor, exchange, False))
            yield
