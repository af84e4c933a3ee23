"""Drafts with the names and shapes that trainers save, and no values. They need no torch."""

import json
import math
import struct

IDS = "eagle_aux_hidden_state_layer_ids"
SIZES = {
    "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2,
    "num_key_value_heads": 1, "head_dim": 4, "vocab_size": 16, "rope_theta": 500000.0,
}  # fmt: skip
TARGET = {"architectures": ["Qwen3ForCausalLM"], **SIZES, "num_hidden_layers": 12}
EAGLE3 = {
    "architectures": ["LlamaForCausalLMEagle3"], "model_type": "llama", **SIZES, "draft_vocab_size": 4,
    "eagle_config": {IDS: [2, 3, 7]},
}  # fmt: skip
DFLASH = {
    "architectures": ["DFlashDraftModel"], "model_type": "qwen3", **SIZES, "block_size": 4,
    "num_target_layers": 12, "dflash_config": {"mask_token_id": 3, "target_layer_ids": [2, 7]},
}  # fmt: skip
KEPT = (1, 4, 5, 9)
_CODES = {"F32": "f", "I64": "q", "BOOL": "B"}


def layer(prefix, inputs):
    shapes = {
        "self_attn.q_proj": [8, inputs], "self_attn.k_proj": [4, inputs], "self_attn.v_proj": [4, inputs],
        "self_attn.o_proj": [8, 8], "mlp.gate_proj": [12, 8], "mlp.up_proj": [12, 8], "mlp.down_proj": [8, 12],
        "input_layernorm": [8], "post_attention_layernorm": [8],
    }  # fmt: skip
    return {f"{prefix}.{name}.weight": shape for name, shape in shapes.items()}


def eagle3_weights(prefix="midlayer"):
    """A list is a shape, and a tuple is a dtype with its values."""
    return {
        **layer(prefix, 16),
        f"{prefix}.hidden_norm.weight": [8],
        "fc.weight": [8, 24],
        "norm.weight": [8],
        "lm_head.weight": [4, 8],
        "d2t": ("I64", [token - index for index, token in enumerate(KEPT)]),
        "t2d": ("BOOL", [token in KEPT for token in range(16)]),
    }


def dflash_weights(fc="fc", hidden_norm="hidden_norm", norm="norm"):
    return {
        **layer("layers.0", 8),
        **{f"layers.0.self_attn.{part}_norm.weight": [4] for part in "qk"},
        f"{fc}.weight": [8, 16],
        f"{hidden_norm}.weight": [8],
        f"{norm}.weight": [8],
    }


def changed(values, **changes):
    """`...` removes a key."""
    return {key: value for key, value in {**values, **changes}.items() if value is not ...}


def save(folder, config, weights=None):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    if weights is None:
        return folder
    header, data = {}, b""
    for name, given in weights.items():
        dtype, values = given if isinstance(given, tuple) else ("F32", [0] * math.prod(given))
        packed = struct.pack(f"<{len(values)}{_CODES[dtype]}", *values)
        shape = [len(values)] if isinstance(given, tuple) else given
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(data), len(data + packed)],
        }
        data += packed
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder


def speculators(kind, **keys):
    decoder = changed(SIZES, model_type="llama" if kind == "eagle3" else "qwen3")
    return {
        "speculators_model_type": kind,
        "transformer_layer_config": decoder,
        "target_hidden_size": None,
        **keys,
    }
