"""Finds the parts that have the same name in most models."""

from __future__ import annotations

from typing import Any

_FINAL_NORM_NAMES = ("norm", "embedding_norm")
_INNER_BACKEND_NAMES = ("prefill_backend", "full_attn_backend")


def modules_named(model: Any, ending: str) -> list[Any]:
    """Modules of a vision tower may match too, but they do not run on text."""
    return [module for name, module in model.named_modules() if f".{name}".endswith(f".{ending}")]


def layer_stacks(model: Any) -> list[Any]:
    """The modules that hold a list of layers."""
    return [module for module in model.modules() if hasattr(module, "layers")]


def final_norms(model: Any) -> list[Any]:
    norms = []
    for stack in layer_stacks(model):
        for name in _FINAL_NORM_NAMES:
            norm = getattr(stack, name, None)
            if hasattr(norm, "forward"):
                norms.append(norm)
    return norms


def backends_of(runner: Any) -> list[Any]:
    """The runner's attention backend, and those that it wraps, as a hybrid model's does."""
    return _with_inner_backends(runner.attn_backend)


def _with_inner_backends(backend: Any) -> list[Any]:
    backends = [backend]
    for name in _INNER_BACKEND_NAMES:
        inner = getattr(backend, name, None)
        if hasattr(inner, "forward_extend"):
            backends += _with_inner_backends(inner)
    return backends
