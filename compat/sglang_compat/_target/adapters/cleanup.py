"""The process-wide state that SGLang keeps for its one model."""

from __future__ import annotations

import sys

import torch

from ..._runtime.builders import sglang
from ..._runtime.inspection import optional

# Caches of tensors that would outlive the model, or be handed to the next one.
_CACHES = (
    ("layers.rotary_embedding", "_ROPE_DICT"),
    ("layers.rotary_embedding.factory", "_ROPE_DICT"),
    ("model_executor.input_buffers", "_forward_input_buffer_pool"),
)


def forget_model() -> None:
    _free_attention_workspaces()
    for module, name in _CACHES:
        if cache := optional(module, name):
            cache.clear()
    if optional("eplb.expert_location", "_global_expert_location_metadata") is not None:
        sglang("eplb.expert_location")._global_expert_location_metadata = None
    # Loading edits the model's config in place, and SGLang would hand that copy out again.
    get_config = optional("configs.model_config", "get_config")
    if hasattr(get_config, "cache_clear"):
        get_config.cache_clear()
    if reset := optional("runtime_context", "reset_context"):
        reset()
    # Deterministic inference replaces torch's matrix products, the trainer's too.
    invariant = sys.modules.get("sglang.srt.batch_invariant_ops.batch_invariant_ops")
    if invariant is not None and invariant.is_batch_invariant_mode_enabled():
        invariant.disable_batch_invariant_mode()


def _free_attention_workspaces() -> None:
    """FlashInfer's, for one, has 384 MB. A backend makes a new one where it finds None."""
    for name, module in list(sys.modules.items()):
        if name.startswith("sglang.srt.layers.attention."):
            for attribute, value in list(vars(module).items()):
                if attribute.endswith("workspace_buffer") and isinstance(value, torch.Tensor):
                    setattr(module, attribute, None)
