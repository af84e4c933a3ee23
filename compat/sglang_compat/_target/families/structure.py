"""Finds the parts of a model that families name alike."""

from __future__ import annotations

from typing import Any


def modules_named(model: Any, ending: str) -> list[Any]:
    """A vision tower may match too, but it does not run on text."""
    return [module for name, module in model.named_modules() if f".{name}".endswith(f".{ending}")]


def final_norms(model: Any) -> list[Any]:
    stacks = [module for module in model.modules() if hasattr(module, "layers")]
    norms = (getattr(stack, name, None) for stack in stacks for name in ("norm", "embedding_norm"))
    return [norm for norm in norms if hasattr(norm, "forward")]


def backends_of(runner: Any) -> list[Any]:
    """Hybrid models, and a separate prefill backend, wrap the one that does the work."""
    found = [runner.attn_backend]
    for backend in found:
        wrapped = (getattr(backend, n, None) for n in ("prefill_backend", "full_attn_backend"))
        found += [inner for inner in wrapped if hasattr(inner, "forward_extend")]
    return found
