"""One prefill pass over a loaded runner, the states that it leaves, and the head for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from ..._runtime.inspection import replaced, unknown_internals
from ..._runtime.symbols import sglang
from ..families.repairs import last_hidden_scale
from ..families.structure import logits_processors
from ..inputs import Image
from ..load_errors import refused
from ..parallel import split_of_runner
from ..protocols import Arguments, Keywords, Runner
from .batches import Batches

# The parameters of LogitsProcessor.forward, which is where the last hidden state can be seen.
LOGITS_PARAMETERS = (
    "input_ids",
    "hidden_states",
    "lm_head",
    "logits_metadata",
    "aux_hidden_states",
)
_GRAPH_RUNNERS = ("piecewise_cuda_graph_runner", "prefill_cuda_graph_runner")
_BETWEEN_ATTENTION_GROUPS = "do_tensor_parallel_all_gather_dp_attn"
_BETWEEN_SHARDS = "do_tensor_parallel_all_gather"


class States(NamedTuple):
    """One row per token. These may be SGLang's own buffers, so they must be copied."""

    aux: torch.Tensor  # [tokens, layers, hidden], by ascending layer
    last_hidden: torch.Tensor  # as the head gets it: see `Prefill.last_hidden_scale`


def logits_arguments(args: Arguments, kwargs: Keywords) -> dict[str, Any]:
    """What a pre-hook of `LogitsProcessor` gets, by name."""
    return dict(zip(LOGITS_PARAMETERS, args, strict=False), **kwargs)


def _is_graph_runner(graph_runner: object) -> bool:
    """Some releases put their eager runner there when graphs are off."""
    return graph_runner is not None and type(graph_runner).__name__ != "EagerRunner"


class Head:
    """SGLang's logits processor does the work, so a model's scale and soft cap apply."""

    def __init__(
        self,
        processor: Module,
        lm_head: Module,
        metadata: Any,
        scope: Callable[[], AbstractContextManager[object]],
    ) -> None:
        """The first three are what the processor had in a pass. Make this inside `scope`."""
        self.module, self._processor, self._scope = lm_head, processor, scope
        metadata_class = sglang("layers.logits_processor.LogitsMetadata")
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
        stock = sglang("layers.logits_processor.LogitsProcessor")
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


class Prefill:
    def __init__(self, runner: Runner, batches: Batches, shape: tuple[int, int]) -> None:
        """`shape` is the number of captured layers and the hidden size."""
        self.runner, self._shape = runner, shape
        self.batch_of = batches.maker(runner)
        self.last_hidden_scale = last_hidden_scale(runner.model_config.hf_text_config)
        self._graphs = [
            name for name in _GRAPH_RUNNERS if _is_graph_runner(getattr(runner, name, None))
        ]
        self.scope = getattr(runner, "model_context", nullcontext)
        self.split = split_of_runner(runner)
        self.head: Head | None = None  # known after the first pass
        if not hasattr(sglang("layers.logits_processor.LogitsProcessor"), "_get_logits"):
            raise unknown_internals("result", "LogitsProcessor has no _get_logits")
        self._processors = logits_processors(runner.model)

    @property
    def has_graphs(self) -> bool:
        return bool(self._graphs)

    @contextmanager
    def without_graphs(self) -> Iterator[None]:
        """A graph is replayed without its modules' hooks."""
        with ExitStack() as stack:
            for name in self._graphs:
                stack.enter_context(replaced(self.runner, name, None))
            yield

    def run(self, sequences: list[list[int]], images: list[list[Image]] | None = None) -> States:
        """Every rank must call it. Each attention group may give sequences of its own."""
        seen: dict[str, torch.Tensor] = {}

        def watch(processor: Module, args: Arguments, kwargs: Keywords) -> None:
            seen.update(logits_arguments(args, kwargs), processor=processor)

        hooks = [p.register_forward_pre_hook(watch, with_kwargs=True) for p in self._processors]
        try:
            with self.scope():
                result = self.runner.forward(self.batch_of(sequences, images))
                output = result[0] if isinstance(result, tuple) else result.logits_output
                tokens = sum(map(len, sequences))
                states = self._checked(output.hidden_states, seen, tokens)
                if self.head is None:
                    parts = (seen["processor"], seen["lm_head"], seen["logits_metadata"])
                    self.head = Head(*parts, self.scope)
                return states
        finally:
            for hook in hooks:
                hook.remove()
            self.runner.req_to_token_pool.clear()
            self.runner.token_to_kv_pool_allocator.clear()

    def _checked(self, aux: torch.Tensor, seen: dict[str, torch.Tensor], tokens: int) -> States:
        count, hidden = self._shape
        last_hidden = seen.get("hidden_states")
        if last_hidden is None:
            problem = "its last hidden state cannot be seen (turn prefill graphs off)"
        elif (
            seen.get("aux_hidden_states") is None
            or seen.get("hidden_states_before_norm") is not None
        ):
            problem = "it did not return the requested layers"
        elif aux.shape[1:] != (count * hidden,) or last_hidden.shape[1:] != (hidden,):
            problem = (
                f"it returned {aux.shape[-1]} values per token, not {count} layers of {hidden}"
            )
        elif min(len(aux), len(last_hidden)) < tokens:
            problem = f"it returned {min(len(aux), len(last_hidden))} of {tokens} tokens"
        else:  # graphs and DP attention pad the batch at its end
            return States(aux[:tokens].unflatten(1, self._shape), last_hidden[:tokens])
        raise refused(type(self.runner.model).__name__, problem, "Try another release")
