"""A model in this process, from loading to closing. Everything here needs torch and SGLang."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from .._base.errors import refusal
from .._model import inputs
from .._model.adapters.prefill import Head
from .._model.layers import Method
from .._model.preparation import Preparation, warn_of_narrow_cache
from .._model.results import Capture
from .._model.validation.finite import require_finite
from .._runtime.environment import commit, tracking_sglangs_writes
from .._runtime.symbols import optional, sglang
from . import memory, trainer_state
from .groups import Groups, refuse_second_model
from .logits import Shard, fill_chosen_logits, fill_logits, fill_whole, shard_of
from .rank_sync import RankSync
from .runner import Builder, forget_model
from .states import Padded, allocate, fill_states
from .target_options import PCIE_ALL_REDUCE, TargetOptions, refuse_unsupported


class LoadedModel:
    def __init__(self, sync: RankSync) -> None:
        self._sync = sync
        self._groups: Groups | None = None

    def load(
        self,
        options: TargetOptions,
        device: torch.device | None,
        method: Method,
        choose_layers: Callable[[int], tuple[int, ...]],
    ) -> None:
        refuse_second_model()
        self._uses_graphs = options.uses_graphs
        commit(options.translation)
        with (
            trainer_state.on_device(device),
            trainer_state.preserved(),
            trainer_state.loading_variables(options.variables, [PCIE_ALL_REDUCE]),
            tracking_sglangs_writes(),
        ):
            if load_plugins := optional("plugins.load_plugins"):
                load_plugins()  # as in a server, or the draft would be served other states
            self._groups = Groups(self._sync, options.timeout)
            server_args = sglang("server_args.ServerArgs")(**options.translation.kwargs)
            builder = Builder(server_args, self._groups)
            refuse_unsupported(builder.option, set_by_sglang=True)
            config = builder.model_config
            preparation = Preparation(config, method, choose_layers)
            self.method, self.layers = method, preparation.layers
            self._hidden = preparation.hidden_size
            self.config = config.hf_config
            self.device = builder.device
            self.dtype = config.dtype
            wide_logits = builder.option("enable_fp32_lm_head")
            self._logits_dtype = torch.float32 if wide_logits else self.dtype
            self._tf32 = bool(options.user_options.get("enable_tf32_matmul"))
            page = builder.option("page_size") or 1
            with (
                self._isolated(),
                preparation.loading_weights(),
                memory.pools_sized_for_training(config.context_len, page, options.user_options),
            ):
                self._runner = builder.build(preparation.on_model, preparation.on_attention)
            with self._isolated():
                checked = preparation.check(self._runner, self._sync.gathered)
            self._prefill, self.limits, self.serving = checked
            self.is_quantised = config.quantization is not None
            self.attention_backend = type(self._runner.attn_backend).__name__
            if options.user_options.get("kv_cache_dtype") in (None, "auto"):
                warn_of_narrow_cache(self._runner)

    def _isolated(self) -> AbstractContextManager[None]:
        return trainer_state.isolated(self.device, self._tf32)

    @property
    def _head(self) -> Head:
        assert self._prefill.head is not None  # the load checks ran a pass
        return self._prefill.head

    def capture(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None,
        logits: bool,
        vocabulary: torch.Tensor | None,
        pixel_values: torch.Tensor | None,
        image_grid_thw: torch.Tensor | None,
    ) -> Capture:
        with self._isolated():
            with self._sync.local_step() as shared:
                sequences, images = inputs.batch_of(
                    input_ids, attention_mask, pixel_values, image_grid_thw, self.limits
                )
                chosen = None
                if vocabulary is not None:
                    chosen = inputs.vocabulary_of(vocabulary, self.limits).to(self.device)
                    shared.append(chosen.tolist())
                # Ranks with different batches would hang, or silently add up unrelated states.
                shared += [[logits], [image.digest for row in images.values() for image in row]]
                shared += [sequence.ids for sequence in sequences]
                batch, hidden, kind = input_ids.shape, self._hidden, (self.dtype, self.device)
                aux = allocate(sequences, (*batch, len(self.layers), hidden), *kind)
                last_hidden = allocate(sequences, (*batch, hidden), *kind)
            with self._sync.step():
                result = Padded(aux, last_hidden)
                fill_states(result, sequences, images, self._prefill, self.limits, self.layers)
            scores = self._logits(last_hidden, sequences, chosen) if logits else None
            if self._prefill.last_hidden_scale != 1:
                last_hidden.mul_(self._prefill.last_hidden_scale)
            capture = Capture(aux.flatten(2), last_hidden, scores)
            with self._sync.local_step():  # so that one rank's NaN raises on all of them
                require_finite(
                    {n: part for n, part in capture._asdict().items() if part is not None}
                )
        return capture

    def _logits(
        self,
        last_hidden: torch.Tensor,
        sequences: list[inputs.Sequence],
        chosen: torch.Tensor | None,
    ) -> torch.Tensor:
        """They are allocated after the passes, whose activations are then gone."""
        head, vocabulary = self._head, self.limits.vocabulary
        shape = (*last_hidden.shape[:2], vocabulary if chosen is None else len(chosen))
        with self._sync.local_step():
            logits = allocate(sequences, shape, self._logits_dtype, self.device)
        if not sequences:
            return logits
        shard = self._shard_of(head.module) if head.scores_each_token_alone else None
        with self._sync.step():
            if chosen is not None and shard is not None:
                fill_chosen_logits(logits, last_hidden, sequences, head, shard, chosen)
            else:
                fill_logits(logits, last_hidden, sequences, head, vocabulary, chosen)
        return logits

    def embedding_weight(self) -> torch.Tensor:
        modules = self._runner.model.named_modules()
        names = ("embed_tokens", "word_embeddings")
        embedding = next((m for name, m in modules if name.endswith(names)), None)
        return self._whole_weight(embedding, "input embedding")

    def head_weight(self) -> torch.Tensor:
        return self._whole_weight(self._head.module, "output head")

    def _whole_weight(self, module: torch.nn.Module, name: str) -> torch.Tensor:
        shard = self._shard_of(module)
        if shard is None:
            message = (
                f"This model's {name} is quantised, packed or missing. Read it from the checkpoint."
            )
            raise refusal("unsupported", "model_path", message)
        with self._isolated():
            with self._sync.local_step() as shared:
                shared.append(
                    list(name.encode())
                )  # so ranks that make different calls get an error
                whole = shard.weight.new_zeros(self.limits.vocabulary, shard.weight.shape[1])
            with self._sync.step():
                fill_whole(whole, shard)
        return whole

    def _shard_of(self, module: torch.nn.Module) -> Shard | None:
        return shard_of(module, self.limits.vocabulary, self._prefill.split)

    def close(self) -> None:
        groups, self._groups = self._groups, None
        if groups is None:
            return
        # SGLang keeps the errors of its failed imports, whose tracebacks keep these objects alive.
        for holder in (getattr(self, "_runner", None), getattr(self, "_prefill", None)):
            if holder is not None:
                vars(holder).clear()
        try:
            groups.close(self._uses_graphs)
        finally:
            forget_model()
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
