"""Runs in each scheduler: every LoRA adapter that it loads gets the effect that PEFT gives it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..._client.lora.adapters import Adapter, as_plain, takes_no_tensors
from ..._client.updates.checkpoints import Weights, tensors_in
from ..._releases import get_release
from ..._runtime.inspection import wrap_method
from ..._runtime.symbols import optional

_VOCABULARY_BUFFERS = (
    *("embedding_A_buffer", "embedding_B_buffer"),
    *("lm_head_A_buffer", "lm_head_B_buffer"),
)


def install(base_weights: Callable[[], Weights]) -> None:
    manager, pool = (
        optional("lora.lora_manager.LoRAManager"),
        optional("lora.mem_pool.LoRAMemoryPool"),
    )
    if not hasattr(manager, "load_lora_weights"):
        return
    load_tensors = getattr(manager, "load_lora_weights_from_tensors", None)

    def load(original: Callable[..., None], owner: Any, reference: Any, *given: Any) -> None:
        config = owner.configs[reference.lora_id]
        tensors: Mapping[str, torch.Tensor] = given[0] if given else tensors_in(config.path)
        adapter = Adapter(dict(tensors), config.hf_config)
        plain = as_plain(adapter, base_weights(), get_release())
        if plain is adapter:
            original(owner, reference, *given)
            return
        if load_tensors is None:
            raise takes_no_tensors(get_release())
        config.hf_config = plain.config
        for name in ("r", "lora_alpha", "target_modules"):
            setattr(config, name, plain.config[name])
        owner.validate_new_adapter(config, reference)
        load_tensors(owner, reference, plain.tensors)

    wrap_method(manager, "validate_new_adapter", _validate)
    wrap_method(manager, "load_lora_weights", load)
    if load_tensors is not None:
        wrap_method(manager, "load_lora_weights_from_tensors", load)
    if not hasattr(pool, "_clear_embedding_slot"):
        wrap_method(pool, "load_lora_weight_to_buffer", _fill_slot)


def _validate(validate: Callable[..., None], manager: Any, config: Any, reference: object) -> None:
    if isinstance(config.target_modules, str):  # it is validated again, with the weights' names
        config.target_modules = []
    # A tokenizer that was saved beside the adapter lists tokens that the model has already.
    size = getattr(manager.base_hf_config, "vocab_size", 0)
    added = config.added_tokens_config or {}
    config.lora_added_tokens_size = sum(token >= size for token in added.values())
    validate(manager, config, reference)


def _fill_slot(
    fill: Callable[..., None], pool: Any, uid: object, slot: int, *args: object, **kwargs: object
) -> None:
    """An adapter without weights for the embedding or the head would use what the slot held."""
    for name in _VOCABULARY_BUFFERS:
        for buffer in getattr(pool, name, {}).values():
            buffer[slot].zero_()
    fill(pool, uid, slot, *args, **kwargs)
