"""The names and shapes of a draft's weights. SGLang skips a name that it does not know."""

from __future__ import annotations

import re
from collections.abc import Collection

from .._model.layers import Method
from .._releases import Release, drafts
from .files import Config
from .formats import setting

Shapes = dict[str, tuple[int, ...]]
# Names that SGLang may know, by release.
_OLDER_NAMES = {
    "midlayer.": "layers.0.",
    "aux_norm_low.": "fc_norm.0.",
    "aux_norm_mid.": "fc_norm.1.",
    "aux_norm_high.": "fc_norm.2.",
}
# TorchSpec's DFlash, and SpecForge's first Domino and DSpark.
_TRAINERS_NAMES = {
    "context_proj.": "fc.",
    "context_norm.": "hidden_norm.",
    "final_norm.": "norm.",
    "logit_head.": "",
}
_LATER_INPUT_NORM = re.compile(r"(?<=layers\.)([1-9]\d*)\.input_layernorm\.")
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# Buffers, and copies of the target's weights.
_SPARE = re.compile(r"^(t2d|d2t|embed_tokens\.weight|lm_head\.weight|verifier_.*)$|rotary_emb\.")


def usual_name(name: str, algorithm: Method) -> str:
    name = name.removeprefix("model.")
    names = _OLDER_NAMES if algorithm == "eagle3" else _TRAINERS_NAMES
    old = next((prefix for prefix in names if name.startswith(prefix)), None)
    return name if old is None else names[old] + name.removeprefix(old)


def renamed_for(names: Collection[str], algorithm: Method, release: Release) -> dict[str, str]:
    """The stored names that this release would skip, each with the name that it takes."""
    usual = {name: usual_name(name, algorithm) for name in names}
    if algorithm != "eagle3":
        return {name: new for name, new in usual.items() if new != name.removeprefix("model.")}
    if not drafts.has(release, "eagle3 weights", "layers.0"):
        return {n: n.replace("layers.0.", "midlayer.") for n in names if "layers.0." in n}
    later = {name: _as_hidden_norm(name) for name in names}
    return {name: new for name, new in later.items() if new not in names}


def _as_hidden_norm(name: str) -> str:
    """After the first layer, speculators has only input_layernorm, and SGLang uses the other."""
    return _LATER_INPUT_NORM.sub(r"\1.hidden_norm.", name)


def unused_and_missing(
    names: Collection[str], expected: Collection[str], algorithm: Method
) -> tuple[list[str], list[str]]:
    present = {part for name in names for part in _unfused(name)}
    if algorithm == "eagle3":
        present = {_as_hidden_norm(name) for name in present}
    unused = [name for name in present if name not in expected and not _SPARE.search(name)]
    return sorted(unused), [name for name in expected if name not in present]


def _unfused(name: str) -> list[str]:
    for fused, parts in _FUSED.items():
        if fused in name:
            return [name.replace(fused, part) for part in parts]
    return [name]


def eagle3_shapes(config: Config, captured: int) -> Shapes:
    width = config["hidden_size"]
    target_width = config.get("target_hidden_size") or width
    shapes = {"fc.weight": (width, captured * target_width), "norm.weight": (width,)}
    for index in range(config["num_hidden_layers"]):
        layer = _decoder_layer(config, 2 * width if index == 0 else width)
        layer["hidden_norm.weight"] = (width,)
        if index == 0:
            layer["input_layernorm.weight"] = (width,)
        if config.get("attention_bias") or config.get("bias"):
            layer["self_attn.o_proj.bias"] = (width,)
        shapes.update({f"layers.{index}.{name}": shape for name, shape in layer.items()})
    if config.get("bias"):
        shapes["fc.bias"] = (width,)
    if config.get("fc_norm") or config.get("use_aux_norm"):
        shapes.update({f"fc_norm.{index}.weight": (target_width,) for index in range(captured)})
    if setting(config, "norm_before_fc"):
        shapes["input_norm.weight"] = (captured * target_width,)
    if target_width != width:  # otherwise it gets the target's
        shapes["embed_tokens.weight"] = (config["vocab_size"], width)
    if config.get("draft_vocab_size") and not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (config["draft_vocab_size"], width)
    return shapes


def dflash_shapes(config: Config, captured: int) -> Shapes:
    width = config["hidden_size"]
    layer = _decoder_layer(config, width)
    layer["input_layernorm.weight"] = (width,)
    layer.update({f"self_attn.{part}_norm.weight": (_head_width(config),) for part in "qk"})
    if config.get("attention_bias"):
        rows = {part: layer[f"self_attn.{part}_proj.weight"][0] for part in "qkvo"}
        layer.update({f"self_attn.{part}_proj.bias": (size,) for part, size in rows.items()})
    shapes: Shapes = {"fc.weight": (width, captured * width)}
    shapes |= {"hidden_norm.weight": (width,), "norm.weight": (width,)}
    for index in range(config["num_hidden_layers"]):
        shapes.update({f"layers.{index}.{name}": shape for name, shape in layer.items()})
    return shapes


def _decoder_layer(config: Config, input_width: int) -> Shapes:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    is_llama4 = config.get("model_type") == "llama4_text"
    inner = (is_llama4 and config.get("intermediate_size_mlp")) or config["intermediate_size"]
    queries = heads * _head_width(config)
    keys = (config.get("num_key_value_heads") or heads) * _head_width(config)
    return {
        "self_attn.q_proj.weight": (queries, input_width),
        "self_attn.k_proj.weight": (keys, input_width),
        "self_attn.v_proj.weight": (keys, input_width),
        "self_attn.o_proj.weight": (width, queries),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (inner, width),
        "mlp.up_proj.weight": (inner, width),
        "mlp.down_proj.weight": (width, inner),
    }


def _head_width(config: Config) -> int:
    by_default = config["hidden_size"] // config["num_attention_heads"]
    return int(
        config.get("head_dim") or (128 if config.get("model_type") == "qwen3" else by_default)
    )
