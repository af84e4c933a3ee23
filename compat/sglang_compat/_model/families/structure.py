"""Finds the parts that have the same name in most models."""

from __future__ import annotations

from torch.nn import Module

from ..._runtime.symbols import sglang

_FINAL_NORM_NAMES = ("norm", "embedding_norm")
_INNER_BACKEND_NAMES = ("prefill_backend", "full_attn_backend")


def modules_named(model: Module, ending: str) -> list[Module]:
    """Modules of a vision tower may match too, but they do not run on text."""
    return [module for name, module in model.named_modules() if f".{name}".endswith(f".{ending}")]


def layer_stacks(model: Module) -> list[Module]:
    """The modules that hold a list of layers."""
    return [module for module in model.modules() if hasattr(module, "layers")]


def final_norms(model: Module) -> list[Module]:
    norms = []
    for stack in layer_stacks(model):
        for name in _FINAL_NORM_NAMES:
            norm = getattr(stack, name, None)
            if hasattr(norm, "forward"):
                norms.append(norm)
    return norms


def attention_layers(model: Module) -> list[Module]:
    return [module for module in model.modules() if hasattr(module, "tp_q_head_num")]


def logits_processors(model: Module) -> list[Module]:
    processor = sglang("layers.logits_processor.LogitsProcessor")
    return [module for module in model.modules() if isinstance(module, processor)]


def with_inner_backends(backend: object) -> list[object]:
    """An attention backend, and those that it wraps, as a hybrid model's does."""
    backends = [backend]
    for name in _INNER_BACKEND_NAMES:
        inner = getattr(backend, name, None)
        if hasattr(inner, "forward_extend"):
            backends += with_inner_backends(inner)
    return backends
