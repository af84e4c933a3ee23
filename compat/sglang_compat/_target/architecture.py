"""Refuses the models whose hidden states SGLang would get wrong without saying so."""

from __future__ import annotations

from typing import Any

from .._errors import CompatError, refusal
from .._runtime.builders import sglang
from .inputs import Limits
from .prefill import Prefill


def _refused(name: str, problem: str) -> CompatError:
    message = f"Cannot capture from {name}: {problem}. Use another model or release."
    return refusal("unsupported", "model_path", message)


def native_class(model_config: Any) -> type:
    name = ", ".join(model_config.hf_config.architectures)
    model_class: type = sglang("model_loader.utils").get_model_architecture(model_config)[0]
    if model_class.__name__.startswith("Transformers"):
        raise _refused(name, "SGLang falls back to the Transformers implementation")
    if not model_config.is_generation or model_config.is_encoder_decoder:
        raise _refused(name, "it is not a decoder-only language model")
    if (getattr(model_config.hf_text_config, "hc_mult", None) or 1) > 1:
        raise _refused(name, "its layers carry several residual streams, not one output")
    return model_class


def expose_rotary_base(config: Any) -> float | None:
    """Transformers 5 moved `rope_theta`. Models that miss it use a default of their own."""
    old = getattr(config, "rope_theta", None)
    base = (getattr(config, "rope_parameters", None) or {}).get("rope_theta", old)
    if base is not None and old is None:
        config.rope_theta = base
    return float(base) if isinstance(base, (int, float)) else None


def check_rotary_base(model: Any, base: float | None) -> None:
    rotary = (module for module in model.modules() if "Rotary" in type(module).__name__)
    used = {float(module.base) for module in rotary if hasattr(module, "base")}
    if base is not None and used and base not in used:
        problem = (
            f"its config says rope_theta={base:g}, but SGLang used {min(used):g} (a config saved "
            "by Transformers 5 needs rope_theta at its top level for Transformers 4)"
        )
        raise _refused(type(model).__name__, problem)


def check_passes_are_independent(prefill: Prefill, limits: Limits) -> None:
    """Also finds, at load rather than mid-training, a model that captures the wrong width."""
    tokens = min(4, limits.context, limits.tokens)
    probe, other = (list(range(start, start + tokens)) for start in (1, 5))
    passes = (prefill.run([ids], logits=False) for ids in (probe, other, probe))
    first, _, again = (states.aux.float().clone() for states in passes)
    if (first - again).norm() > 0.05 * first.norm():
        name = type(prefill.runner.model).__name__
        raise _refused(name, "it carries state from one pass to the next")
