"""A loaded model: everything that needs torch and SGLang, from loading to closing."""

from __future__ import annotations

import gc
import zlib
from array import array
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._errors import refusal
from .._runtime.builders import sglang
from .._runtime.environment import commit, tracking_sglangs_writes
from . import inputs, memory, trainer_state
from .adapters.batch import Batches
from .adapters.cleanup import forget_model
from .adapters.groups import Groups, refuse_second_model
from .adapters.prefill import Prefill, States
from .adapters.request import request_maker
from .adapters.runner import Builder
from .capture import place
from .families import hooks
from .families.rotary import expose_rotary
from .options import TargetOptions, refuse_unsupported
from .peers import Peers
from .validation import architecture, behaviour, weights


class Session:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._groups: Groups | None = None
        self._prefill: Prefill | None = None

    def load(
        self,
        options: TargetOptions,
        device: torch.device | None,
        method: str,
        choose_layers: Callable[[int], tuple[int, ...]],
    ) -> None:
        refuse_second_model()
        commit(options.translation)
        with (
            trainer_state.on_device(device),
            trainer_state.preserved(),
            trainer_state.default_variables(options.variables),
            tracking_sglangs_writes(),
        ):
            self._groups = Groups(self._peers, options.timeout)
            kwargs = options.translation.kwargs
            builder = Builder(sglang("server_args").ServerArgs(**kwargs), self._groups)
            refuse_unsupported(builder.option, set_by_sglang=True)
            make_request, batches = request_maker(), Batches()
            config = builder.model_config
            text = config.hf_text_config
            model_class = architecture.native_class(config)
            hook = hooks.hook_name(model_class, method)
            self.layers = choose_layers(text.num_hidden_layers)
            self.config, self.device, self.dtype = config.hf_config, builder.device, config.dtype
            self._tf32 = bool(options.stated.get("enable_tf32_matmul"))
            self._hidden, vocabulary = text.hidden_size, text.vocab_size
            wide_logits = builder.option("enable_fp32_lm_head")
            self._logits_dtype = torch.float32 if wide_logits else self.dtype
            rotary = expose_rotary(text)
            tied = any(getattr(c, "tie_word_embeddings", False) for c in (self.config, text))
            with trainer_state.isolated(self.device, self._tf32):
                page = builder.option("page_size") or 1
                with (
                    weights.watched(model_class, tied) as unfilled,
                    memory.sized_by_need(config.context_len, page, options.stated),
                ):
                    runner = builder.build(lambda model: hooks.mark(model, hook, self.layers))
                shape = (len(self.layers), self._hidden)
                self._prefill = Prefill(runner, make_request, batches.maker(runner), shape)
                window = architecture.ignored_window(runner)
                self._limits = inputs.limits_of(runner, vocabulary, window)
                architecture.check_built_as_configured(runner.model, text, rotary)
                behaviour.check(self._prefill, self._limits, self.layers, unfilled)

    def capture(self, input_ids: Any, attention_mask: Any, logits: bool) -> States:
        assert self._prefill is not None
        sequences = self._peers.agreed(partial(self._sequences, input_ids, attention_mask, logits))
        order = [sorted(self.layers).index(layer) for layer in self.layers]
        batch, length = input_ids.shape
        padded = sum(len(sequence.ids) for sequence in sequences) < batch * length
        allocate = torch.zeros if padded else torch.empty
        with trainer_state.isolated(self.device, self._tf32), self._peers.together():
            output = partial(allocate, batch, length, dtype=self.dtype, device=self.device)
            vocabulary = self._limits.vocabulary
            result = States(
                output(len(order), self._hidden),
                output(self._hidden),
                output(vocabulary, dtype=self._logits_dtype) if logits else None,
            )
            for group in inputs.passes(sequences, self._limits):
                ids = [sequence.ids for sequence in group]
                place(group, self._prefill.run(ids, logits), result, order)
            return result._replace(aux=result.aux.flatten(2))

    def _sequences(self, input_ids: Any, mask: Any, logits: bool) -> tuple[Any, int]:
        sequences = inputs.sequences_of(input_ids, mask, self._limits)
        digest = 1 + int(logits)
        for sequence in sequences:
            digest = zlib.crc32(array("q", [len(sequence.ids), *sequence.ids]), digest)
        return sequences, digest

    def embedding_weight(self) -> torch.Tensor:
        assert self._prefill is not None
        assert self._groups is not None
        modules = self._prefill.runner.model.named_modules()
        names = ("embed_tokens", "word_embeddings")
        embedding = next((m for name, m in modules if name.endswith(names)), None)
        weight = getattr(embedding, "weight", None)
        if weight is None or weight.dtype != self.dtype:
            message = "This model has no plain input embedding. Read it from the checkpoint."
            raise refusal("unsupported", "model_path", message)
        self._peers.agreed(lambda: (None, 0))
        with trainer_state.isolated(self.device, self._tf32), self._peers.together():
            if getattr(embedding, "tp_size", 1) > 1:
                shards = [torch.empty_like(weight) for _ in range(self._groups.size)]
                group = self._groups.tensor_parallel.device_group
                torch.distributed.all_gather(shards, weight.detach(), group=group)
                return torch.cat(shards)[: self._limits.vocabulary]
            whole: torch.Tensor = weight[: self._limits.vocabulary].detach().clone()
            return whole

    def close(self) -> None:
        groups, prefill, self._groups, self._prefill = self._groups, self._prefill, None, None
        if groups is None:
            return
        if prefill is not None:
            # Errors that SGLang keeps from its imports hold our frames, and so these objects.
            vars(prefill.runner).clear()
            vars(prefill).clear()
        groups.close()
        forget_model()
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
