"""A model in this process, from loading to closing. Everything here needs torch and SGLang."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from .._errors import refusal
from .._runtime.builders import sglang
from .._runtime.environment import commit, tracking_sglangs_writes
from . import inputs, memory, trainer_state
from .adapters.cleanup import forget_model
from .adapters.groups import Groups, refuse_second_model
from .adapters.runner import Builder
from .capture import Head, Padded, allocate, fill_logits, fill_states
from .options import TargetOptions, refuse_unsupported
from .peers import Peers
from .preparation import Preparation, warn_of_narrow_cache

_EMBEDDING_CALL = 0  # stands for the digest of a batch


class Session:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._groups: Groups | None = None
        self._runner: Any = None

    def load(
        self,
        options: TargetOptions,
        device: torch.device | None,
        method: str,
        choose_layers: Callable[[int], tuple[int, ...]],
    ) -> None:
        refuse_second_model()
        self._uses_graphs = options.uses_graphs
        commit(options.translation)
        with (
            trainer_state.on_device(device),
            trainer_state.preserved(),
            trainer_state.default_variables(options.variables),
            tracking_sglangs_writes(),
        ):
            self._groups = Groups(self._peers, options.timeout)
            server_args = sglang("server_args").ServerArgs(**options.translation.kwargs)
            builder = Builder(server_args, self._groups)
            refuse_unsupported(builder.option, set_by_sglang=True)
            config = builder.model_config
            preparation = Preparation(config, method, choose_layers)
            self.layers, self._hidden = preparation.layers, preparation.hidden_size
            self.config, self.device, self.dtype = config.hf_config, builder.device, config.dtype
            wide_logits = builder.option("enable_fp32_lm_head")
            self._logits_dtype = torch.float32 if wide_logits else self.dtype
            self._tf32 = bool(options.stated.get("enable_tf32_matmul"))
            page = builder.option("page_size") or 1
            with (
                self._isolated(),
                preparation.loading_weights(),
                memory.sized_by_need(config.context_len, page, options.stated),
            ):
                self._runner = builder.build(preparation.on_model, preparation.on_attention)
            with self._isolated():
                checked = preparation.check(self._runner, self._peers.gathered)
            self._prefill, self.limits, self.serving = checked
            self.is_quantised = config.quantization is not None
            self.attention_backend = type(self._runner.attn_backend).__name__
            if options.stated.get("kv_cache_dtype") in (None, "auto"):
                warn_of_narrow_cache(self._runner)

    def _isolated(self) -> AbstractContextManager[None]:
        return trainer_state.isolated(self.device, self._tf32)

    def capture(
        self, input_ids: Any, attention_mask: Any, logits: bool
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        def prepare() -> tuple[tuple[list[inputs.Sequence], Padded], int]:
            sequences = inputs.sequences_of(input_ids, attention_mask, self.limits)
            shapes = [(len(self.layers), self._hidden), (self._hidden,)]
            padded = (
                allocate(sequences, (*input_ids.shape, *shape), self.dtype, self.device)
                for shape in shapes
            )
            return (sequences, Padded(*padded)), inputs.digest_of(sequences, logits)

        with self._isolated():
            sequences, result = self._peers.agreed(prepare)
            with self._peers.together():
                head = fill_states(result, sequences, self._prefill, self.limits, self.layers)
            scores = self._logits(result.last_hidden, sequences, head) if logits else None
            if self._prefill.last_hidden_scale != 1:
                result.last_hidden.mul_(self._prefill.last_hidden_scale)
            return result.aux.flatten(2), result.last_hidden, scores

    def _logits(
        self, last_hidden: torch.Tensor, sequences: list[inputs.Sequence], head: Head | None
    ) -> torch.Tensor:
        """They are allocated after the passes, whose activations are then gone."""
        shape = (*last_hidden.shape[:2], self.limits.vocabulary)
        logits = self._peers.agreed(
            lambda: (allocate(sequences, shape, self._logits_dtype, self.device), 0)
        )
        if head is not None:
            with self._peers.together():
                fill_logits(logits, last_hidden, sequences, head)
        return logits

    def embedding_weight(self) -> torch.Tensor:
        assert self._groups is not None
        modules = self._runner.model.named_modules()
        names = ("embed_tokens", "word_embeddings")
        embedding = next((m for name, m in modules if name.endswith(names)), None)
        weight = getattr(embedding, "weight", None)
        if weight is None or weight.dtype != self.dtype:
            message = "This model has no plain input embedding. Read it from the checkpoint."
            raise refusal("unsupported", "model_path", message)
        self._peers.agreed(lambda: (None, _EMBEDDING_CALL))
        with self._isolated(), self._peers.together():
            if getattr(embedding, "tp_size", 1) > 1:
                shards = [torch.empty_like(weight) for _ in range(self._groups.size)]
                group = self._groups.tensor_parallel.device_group
                torch.distributed.all_gather(shards, weight.detach(), group=group)
                return torch.cat(shards)[: self.limits.vocabulary]
            whole: torch.Tensor = weight[: self.limits.vocabulary].detach().clone()
            return whole

    def close(self) -> None:
        groups, self._groups = self._groups, None
        if groups is None:
            return
        # Errors that SGLang keeps from its imports hold our frames, and so these objects.
        for holder in (self._runner, getattr(self, "_prefill", None)):
            if holder is not None:
                vars(holder).clear()
        try:
            groups.close(self._uses_graphs)
        finally:
            forget_model()
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
