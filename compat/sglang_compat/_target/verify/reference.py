"""What Transformers computes, for each sequence alone and without padding."""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch
import transformers
from transformers import PretrainedConfig

from ..._base.errors import refusal
from ..._model.families.configs import complete_rope
from ..._model.families.structure import final_norms
from ..._model.load_errors import summary
from .comparison import Row
from .sample import HubOptions, compared_part


def hub_options(options: dict[str, Any]) -> HubOptions:
    return {
        "trust_remote_code": bool(options.get("trust_remote_code")),
        "revision": options.get("revision"),
    }


def overrides_in(options: dict[str, Any]) -> dict[str, object]:
    try:
        overrides = json.loads(options.get("json_model_override_args") or "{}")
    except ValueError:
        overrides = None
    if not isinstance(overrides, dict):
        message = "--json-model-override-args must be a JSON object."
        raise refusal("invalid", "--json-model-override-args", message)
    return overrides


def load_config(path: str, overrides: dict[str, object], hub: HubOptions) -> PretrainedConfig:
    try:
        config = transformers.AutoConfig.from_pretrained(path, **hub)
    except Exception as error:  # its validators raise classes of their own
        message = (
            f"Transformers cannot read the config of {path}. Check the path or hub name and, for "
            f"a model with its own code, add `-- --trust-remote-code`. {summary(error)}"
        )
        raise refusal("invalid", "reference", message) from error
    if not config.architectures:
        message = f"The config of {path} has no architectures. Add the model's class name there."
        raise refusal("invalid", "model_path", message)
    # Once imported, SGLang answers with classes of its own, which Transformers' models reject.
    named = getattr(transformers, config.architectures[0], None)
    if named is not None and type(config).__module__.startswith("sglang."):
        config = named.config_class.from_pretrained(path, **hub)
    _override(config, overrides)
    complete_rope(config.get_text_config(), overrides, path, hub["revision"])
    return config


def _override(config: PretrainedConfig, overrides: dict[str, object]) -> None:
    for name, value in overrides.items():
        inner = getattr(config, name, None)
        if isinstance(value, dict) and isinstance(inner, PretrainedConfig):
            _override(inner, value)
        else:
            setattr(config, name, value)


def load_model(
    path: str,
    config: PretrainedConfig,
    dtype: torch.dtype,
    device: torch.device,
    hub: HubOptions,
) -> torch.nn.Module:
    """It runs on the CPU if the device cannot hold it, as under tensor parallelism."""
    is_remote = "AutoModelForCausalLM" in (getattr(config, "auto_map", None) or {})
    named = getattr(transformers, config.architectures[0], None)
    use_auto = named is None or (is_remote and hub["trust_remote_code"])
    model_class: Any = transformers.AutoModelForCausalLM if use_auto else named
    # The default attention leaves soft capping out.
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    eager = {"attn_implementation": "eager"} if capped else {}
    try:
        # Transformers 4.55 knows only this name of dtype.
        model = model_class.from_pretrained(path, config=config, torch_dtype=dtype, **eager, **hub)
    except Exception as error:
        message = (
            f"Transformers cannot load {path}, so nothing was compared. If it is too large, "
            f"give --depth. {summary(error)}"
        )
        raise refusal("invalid", "reference", message) from error
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        if model.get_memory_footprint() >= 0.85 * free_bytes:
            device = torch.device("cpu")
    return model.to(device).eval()


def states_of(model: torch.nn.Module, ids: list[int], layers: Collection[int]) -> Row:
    """Gives `layers` and their neighbours."""
    outputs, last_hidden, logits = all_states(model, ids)
    if max(layers) >= len(outputs):
        message = "Transformers does not return this model's last layer. Compare earlier layers."
        raise refusal("unsupported", "--layers", message)
    near = {layer + step for layer in layers for step in (-1, 0, 1)}
    kept = {k: compared_part(states) for k, states in outputs.items() if k in near}
    return Row(kept, compared_part(last_hidden), compared_part(logits))


def all_states(model: torch.nn.Module, ids: list[int]) -> Row:
    """Of every layer and every token, on the model's device."""
    input_ids = torch.tensor([ids], device=model.device)
    last_layer: list[torch.Tensor] = []

    def keep(_: object, args: tuple[torch.Tensor, ...]) -> None:
        last_layer[:] = [args[0][0]]

    with ExitStack() as stack:
        for norm in final_norms(model):
            stack.enter_context(norm.register_forward_pre_hook(keep))
        output = model(input_ids=input_ids, output_hidden_states=True, use_cache=False)
    # The first is the embedding, and the last has been through the final norm.
    _, *outputs, last_hidden = (states[0] for states in output.hidden_states)
    return Row(dict(enumerate(outputs + last_layer)), last_hidden, output.logits[0])
