"""Refuses the models that SGLang would build differently from their config, with no error."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch.nn import Module

from ..._base.errors import warn_once
from ..._runtime.symbols import sglang
from ..families.structure import attention_layers
from ..load_errors import refused
from ..parallel import Split
from ..protocols import ModelConfig

if TYPE_CHECKING:
    from transformers import PretrainedConfig

# For each key in the config, the attribute of SGLang's module.
_ROTARY_SETTINGS = {"rope_theta": "base", "attention_factor": "mscale"}


def native_class(model_config: ModelConfig) -> type:
    name = ", ".join(model_config.hf_config.architectures)
    model_class: type = sglang("model_loader.utils.get_model_architecture")(model_config)[0]
    if model_class.__name__.startswith("Transformers"):
        raise refused(name, "SGLang falls back to the Transformers implementation")
    if not model_config.is_generation or model_config.is_encoder_decoder:
        raise refused(name, "it is not a decoder-only language model")
    if (getattr(model_config.hf_text_config, "hc_mult", None) or 1) > 1:
        raise refused(name, "its layers carry several residual streams, not one output")
    if getattr(model_config.hf_text_config, "use_bidirectional_attention", None) in (True, "all"):
        raise refused(name, "its attention is not causal")
    return model_class


def check_built_as_configured(
    model: Module, config: PretrainedConfig, rotary: Mapping[str, float]
) -> None:
    _check_rotary(model, rotary)
    _check_layers_without_rope(model, config)
    _check_mlp(model, config)


def _check_rotary(model: Module, rotary: Mapping[str, float]) -> None:
    name = type(model).__name__
    modules = [module for module in model.modules() if "Rotary" in type(module).__name__]
    for key, attribute in _ROTARY_SETTINGS.items():
        configured = rotary.get(key)
        values = [getattr(module, attribute, None) for module in modules]
        used = [value for value in values if isinstance(value, (int, float))]
        if not configured or not used:
            continue
        if not any(math.isclose(configured, value, rel_tol=1e-4) for value in used):
            problem = f"its config means {key}={configured:g}, but SGLang used {min(used):g}"
            raise refused(name, problem)


def _check_layers_without_rope(model: Module, config: PretrainedConfig) -> None:
    """SGLang's Llama 4 leaves rope out of every fourth layer, whatever the config says."""
    for module in model.modules():
        if type(module).__name__ != "Llama4Attention":  # other families use this key differently
            continue
        layer = module.layer_id
        if bool(module.use_rope) != bool(config.no_rope_layers[layer]):  # there, 1 means rope
            problem = f"SGLang does not follow its config's no_rope_layers for layer {layer}"
            raise refused(type(model).__name__, problem)


def _check_mlp(model: Module, config: PretrainedConfig) -> None:
    name = type(model).__name__
    biases = [key for key, _ in model.named_parameters() if key.endswith("bias")]
    mlp_biases = [key for key in biases if "attn" not in key and "norm" not in key]
    if getattr(config, "mlp_bias", False) and not mlp_biases:
        raise refused(name, "its config says mlp_bias, but SGLang built no such biases")
    activation = str(getattr(config, "hidden_act", ""))
    experts = (getattr(module, "moe_runner_config", None) for module in model.modules())
    uses_silu = any(getattr(settings, "activation", None) == "silu" for settings in experts)
    if uses_silu and activation.startswith(("gelu", "relu")):
        raise refused(name, f"its config says hidden_act={activation!r}, but its experts use silu")
    has_identity_experts = config.model_type == "longcat_flash" and config.zero_expert_num
    if has_identity_experts and config.routed_scaling_factor != 1:
        warn_once(
            "SGLang applies routed_scaling_factor to this model's ordinary experts only, and "
            "Transformers also to its identity experts. The states follow SGLang, as in serving."
        )


def check_split(model: Module, config: PretrainedConfig, split: Split) -> None:
    """A model that ignores DP attention would add up the states of different sequences."""
    heads = [layer.tp_q_head_num for layer in attention_layers(model)]
    if split.attention_groups == 1 or not heads:
        return
    if max(heads) * split.attention_size < config.num_attention_heads:
        problem = "this SGLang has no DP attention for it"
        raise refused(
            type(model).__name__, problem, "Turn DP attention off, or try a newer release"
        )
