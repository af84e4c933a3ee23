"""Puts a draft's config, as a trainer wrote it, into SGLang's spelling."""

from __future__ import annotations

from typing import Any, cast

from .._base.errors import CompatError, refusal
from .._model.layers import HOOKS, Method
from .._releases import drafts
from .files import Config

# The model of each algorithm that trainers build. Others belong to one family of targets.
USUAL: dict[Method, str] = {
    "eagle3": "LlamaForCausalLMEagle3",
    "dflash": "DFlashDraftModel",
    "dspark": "Qwen3DSparkModel",
}
VLLM_EAGLE3 = ("Eagle3LlamaForCausalLM", "Eagle3Speculator", "Eagle3DraftModel")
_OTHER_NAMES: dict[str, Method] = {
    **dict.fromkeys(VLLM_EAGLE3, "eagle3"),
    "DFlashSpeculator": "dflash",
    "DominoDraftModel": "dflash",
    "DSparkSpeculator": "dspark",
    "DSparkDraftModel": "dspark",
}
# Lists the keys that training used in SGLang's meaning, of those that have another.
CONFIRMED_KEY = "sglang_compat_confirmed"
_SPECULATORS_DECODER = "transformer_layer_config"
_SECTIONS = (
    *("eagle_config", "dflash_config", "rope_scaling", "rope_parameters", "text_config"),
    _SPECULATORS_DECODER,
)
_SIZES = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "head_dim", "vocab_size", "draft_vocab_size", "target_hidden_size"),
    *("num_aux_hidden_states", "num_target_layers", "target_num_hidden_layers", "block_size"),
)
DSPARK_HEAD_KEYS = (
    *("markov_rank", "markov_head_type", "enable_confidence_head", "confidence_head_with_markov"),
)


def is_speculators(config: Config) -> bool:
    return _SPECULATORS_DECODER in config


def architecture_of(config: Config) -> str | None:
    names = config.get("architectures")
    return str(names[0]) if isinstance(names, list) and names else None


def algorithm_of(config: Config) -> Method | None:
    """None for a model that is not an EAGLE3, DFlash or DSpark draft."""
    if is_speculators(config):
        name = config.get("speculators_model_type")
        if name is not None:
            return cast(Method, name) if name in tuple(HOOKS) else None
    architecture = architecture_of(config) or ""
    if architecture == "LlamaForCausalLM" and "draft_vocab_size" in config:
        return "eagle3"  # as the authors of EAGLE3 publish them
    known = (method for method in USUAL if drafts.releases_with(f"{method} drafts", architecture))
    method = _OTHER_NAMES.get(architecture) or next(known, None)
    is_dspark = method == "dflash" and setting(config, "projector_type") == "dspark"
    return "dspark" if is_dspark else method


def setting(config: Config, key: str) -> Any:
    """A key that may stand at the top level, or in the section of the draft's algorithm."""
    sections = (config.get("eagle_config"), config.get("dflash_config"), config)
    return next((part[key] for part in sections if isinstance(part, dict) and key in part), None)


def flattened(config: Config) -> Config:
    """With the decoder's keys at the top level, where speculators nests them."""
    _check_types(config)
    decoder = config.get(_SPECULATORS_DECODER) or {}
    _check_types(decoder)
    inherited = {k: v for k, v in decoder.items() if k not in ("architectures", "auto_map")}
    own = {k: v for k, v in config.items() if v is not None or k not in inherited}
    return {**own, **{k: v for k, v in inherited.items() if k not in own or k == "model_type"}}


def in_sglangs_spelling(flat: Config, algorithm: Method) -> Config:
    """All but the layer ids and the rope. It keeps the keys that it was given."""
    config = dict(flat)
    architecture = architecture_of(flat) or ""
    is_sglangs = drafts.releases_with(f"{algorithm} drafts", architecture)
    if not is_sglangs or architecture in _OTHER_NAMES:
        config["architectures"] = [USUAL[algorithm]]
    if algorithm != "eagle3" and architecture_of(config) == USUAL[algorithm]:
        config.update(_for_block_drafts(flat, algorithm))
    return config


def _for_block_drafts(flat: Config, algorithm: Method) -> Config:
    changes: Config = {}
    section = dict(flat.get("dflash_config") or {})
    if flat.get("mask_token_id") is not None:
        section.setdefault("mask_token_id", flat["mask_token_id"])
    if "target_num_hidden_layers" in flat:  # TorchSpec's num_target_layers counts the captured ones
        section.setdefault("num_target_layers", flat["target_num_hidden_layers"])
    if flat.get("model_type") == "dflash":  # TorchSpec's, which Transformers does not know
        changes["model_type"] = "qwen3"
        if flat.get("hidden_size") and flat.get("num_attention_heads") and "head_dim" not in flat:
            changes["head_dim"] = flat["hidden_size"] // flat["num_attention_heads"]
    if flat.get("sliding_window_non_causal") and "sliding_attention" in layer_types(flat):
        changes["is_causal"] = False
    if algorithm == "dspark":
        changes.update({key: section[key] for key in DSPARK_HEAD_KEYS if key in section})
    return {**changes, "dflash_config": section} if section else changes


def layer_types(config: Config) -> list[str]:
    return list(config.get("layer_types") or ())


def _check_types(config: Config) -> None:
    for key in _SECTIONS:
        if config.get(key) is not None and not isinstance(config[key], dict):
            raise bad_value(key, config[key], "a JSON object")
    for key in _SIZES:
        if config.get(key) is not None and (type(config[key]) is not int or config[key] < 1):
            raise bad_value(key, config[key], "a whole number above 0")
    for part in (config, config.get("rope_parameters") or {}, config.get("rope_scaling") or {}):
        if part.get("rope_theta") is not None and type(part["rope_theta"]) not in (int, float):
            raise bad_value("rope_theta", part["rope_theta"], "a number")
    for key in ("layer_types", CONFIRMED_KEY):
        if not isinstance(config.get(key) or [], list):
            raise bad_value(key, config[key], "a list")


def bad_value(key: str, value: object, expected: str) -> CompatError:
    message = f"In the draft's config, {key} is {value!r}. Make it {expected}."
    return refusal("invalid", "draft", message)
