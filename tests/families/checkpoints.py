"""A tiny random checkpoint of each family, just as Transformers saves it."""

import copy
import functools
import inspect
import json
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from transformers.models.deepseek_v2 import modeling_deepseek_v2

from tests.models import SHAPE, damaged

IMAGE, VIDEO, VISION_START, VISION_END = 250, 251, 252, 253
# SpecForge pins 0.5.14. A family also runs on other releases if its hook has a form that these two
# lack. These are the forms, each from its first release, with the tested release in brackets:
# - DeepSeek-V2 and V3 (one class). 0.5.4.post2: read between layers (0.5.9). 0.5.11: a DFlash hook;
#   0.5.13: the EAGLE3 hook adds 1 only if the first id is 1; 0.5.14: read inside the next layer
#   (all 0.5.14). 0.5.17: packed into one tensor (0.5.19). 0.5.21: new residual code (0.5.21).
#   1.0.1: can read at the final norm (1.0.1).
# - Gemma 3. 0.5.12: an EAGLE3 hook (0.5.14). 0.5.17: the states lack the residual, which loading
#   corrects (1.0.1).
# - GLM-4 MoE. 0.5.5: read between layers (0.5.9, 0.5.14). 0.5.21: read inside the next layer
#   (1.0.1).
# - gpt-oss. 0.5.4 or earlier: read before a layer; 0.5.11: a DFlash hook (both 0.5.14). 0.5.17:
#   read after a layer (0.5.19). 0.5.21: read inside the next layer (1.0.1).
# - LFM2. 0.5.19: a DFlash hook (1.0.1).
# - Llama 4. 0.5.4 or earlier: read between layers (0.5.14). 0.5.21: read inside the next layer
#   (1.0.1).
# - LongCat-Flash. 0.5.6: read between layers (0.5.19). 0.5.21: new residual code (0.5.21). 0.5.22:
#   that code changes again (1.0.1).
# - Qwen2.5-VL. 0.5.4 or earlier: read between layers (0.5.14). 0.5.21: new residual code (0.5.21).
#   0.5.22: read inside the next layer (1.0.1).
# - Qwen3-Next. 0.5.9: an EAGLE3 hook; 0.5.11: a DFlash hook (both 0.5.14). 0.5.21: new residual
#   code (0.5.21). 0.5.22: that code changes again (1.0.1).
# - Qwen3-VL, dense and MoE. 0.5.11: both hooks (0.5.14). 0.5.19: read after the visual features are
#   added (0.5.19). 0.5.21: read inside the next layer; 0.5.22: a new EAGLE3 hook (both 1.0.1).
# - Qwen3.5, dense and MoE (one forward pass). 0.5.11: only the DFlash hook works (0.5.14). 0.5.21:
#   new residual code (0.5.21). 0.5.22: the EAGLE3 hook works too (1.0.1).
# - Qwen3.5, text only. 0.5.18: a DFlash hook that captures one layer too early (0.5.21). 0.5.22:
#   both hooks are correct (1.0.1).
USUAL = ("0.5.14", "newest")
ALSO_OLD = ("0.5.9", *USUAL)
_FOLDER = tempfile.TemporaryDirectory()


class Recipe(NamedTuple):
    architecture: str
    config: dict
    needs: tuple = ()  # functions in kernels.py
    attention: str = "torch_native"
    releases: tuple = USUAL


def _text(*, without=(), **changes):
    # Four layers keep Triton's interpreter quick.
    shape = {**SHAPE, "vocab_size": 256, "num_hidden_layers": 4, "tie_word_embeddings": False}
    return {key: value for key, value in {**shape, **changes}.items() if key not in without}


def _with_vision(text, tower):
    tokens = {
        "image_token_id": IMAGE,
        "video_token_id": VIDEO,
        "vision_start_token_id": VISION_START,
        "vision_end_token_id": VISION_END,
    }
    return {"text_config": text, "vision_config": tower, "tie_word_embeddings": False, **tokens}


def _multimodal_rope(sections, **others):
    return {"rope_type": "default", "rope_theta": 1e4, "mrope_section": sections, **others}


_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_SHARED_EXPERT = {**_EXPERTS, "shared_expert_intermediate_size": 32}
_GROUPED_EXPERTS = {
    "n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1,
    "moe_intermediate_size": 32, "first_k_dense_replace": 1, "routed_scaling_factor": 2.5, "norm_topk_prob": True,
}  # fmt: skip
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "beta_fast": 32.0, "beta_slow": 1.0}  # fmt: skip
_LATENT_ATTENTION = {
    "without": ["head_dim"], "num_attention_heads": 2, "num_key_value_heads": 2, "q_lora_rank": 32, "kv_lora_rank": 32,
    "qk_rope_head_dim": 16, "qk_nope_head_dim": 16, "v_head_dim": 16,
    "rope_scaling": {**_YARN, "mscale": 0.707, "mscale_all_dim": 0.707},
}  # fmt: skip
_DEEPSEEK_V2_LITE = {
    **_GROUPED_EXPERTS, **_LATENT_ATTENTION, "q_lora_rank": None, "n_group": 1, "n_shared_experts": 2,
    "routed_scaling_factor": 1.0, "norm_topk_prob": False,
}  # fmt: skip
if "mscale_all_dim" not in inspect.getsource(modeling_deepseek_v2):
    # This Transformers leaves that factor out of the attention's scale, unlike SGLang and later ones.
    _DEEPSEEK_V2_LITE["rope_scaling"] = _YARN
_GATED_DELTA = {
    "linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_num_key_heads": 1, "linear_num_value_heads": 2,
    "linear_conv_kernel_dim": 4, "head_dim": 32, "layer_types": ["linear_attention", "full_attention"] * 2,
}  # fmt: skip
_QWEN3_5 = {**_GATED_DELTA, "rope_parameters": _multimodal_rope([2, 1, 1], partial_rotary_factor=0.25, mrope_interleaved=True)}  # fmt: skip
_QWEN3_VL = {"rope_parameters": _multimodal_rope([4, 2, 2], mrope_interleaved=True)}
_TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64, "initializer_range": 0.1}  # fmt: skip
_QWEN3_TOWER = {**_TOWER, "depth": 3, "patch_size": 4, "num_position_embeddings": 16}
_DEEPSTACK_TOWER = {**_QWEN3_TOWER, "deepstack_visual_indexes": [0, 1, 2]}
_LLAMA_4 = {
    "text_config": _text(num_local_experts=4, num_experts_per_tok=1, intermediate_size=32, intermediate_size_mlp=128, attention_chunk_size=128, use_qk_norm=False),
    "vision_config": {
        "hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16,
        "patch_size": 4, "vision_output_dim": 32, "projector_input_dim": 32, "projector_output_dim": 32,
    },
    "image_token_index": IMAGE, "boi_token_index": VISION_START, "eoi_token_index": VISION_END,
}  # fmt: skip
# The kernel of the identity experts takes 256 values at a time.
_LONGCAT = _text(
    **{**_LATENT_ATTENTION, "without": ["num_hidden_layers", "intermediate_size", "rope_scaling"]}, hidden_size=256,
    initializer_range=0.05, num_layers=2, ffn_hidden_size=128, n_routed_experts=4, zero_expert_num=2, moe_topk=2,
    expert_ffn_hidden_size=32, routed_scaling_factor=1.0,
)  # fmt: skip
_HYBRID = ("gated_delta",)

# A name in brackets tells the variants of one family apart.
FAMILIES = {
    "Llama": Recipe("LlamaForCausalLM", _text(), releases=ALSO_OLD),
    "Phi-3": Recipe("Phi3ForCausalLM", _text(), releases=ALSO_OLD),
    "Qwen2": Recipe("Qwen2ForCausalLM", _text(), releases=ALSO_OLD),
    "Qwen3": Recipe("Qwen3ForCausalLM", _text(), releases=ALSO_OLD),
    "Qwen3-MoE": Recipe("Qwen3MoeForCausalLM", _text(**_EXPERTS), releases=ALSO_OLD),
    "Gemma 3": Recipe("Gemma3ForCausalLM", _text(query_pre_attn_scalar=16, sliding_window=8, layer_types=["sliding_attention", "full_attention"] * 2)),
    "GLM-4 MoE": Recipe("Glm4MoeForCausalLM", _text(**{**_GROUPED_EXPERTS, "n_group": 1}, use_qk_norm=True, attention_bias=True), releases=ALSO_OLD),
    "DeepSeek-V2": Recipe("DeepseekV2ForCausalLM", _text(**_DEEPSEEK_V2_LITE), attention="triton", releases=ALSO_OLD),
    "DeepSeek-V3": Recipe("DeepseekV3ForCausalLM", _text(**_GROUPED_EXPERTS, **_LATENT_ATTENTION), attention="triton", releases=(*ALSO_OLD, "0.5.19", "0.5.21")),
    "gpt-oss": Recipe("GptOssForCausalLM", _text(num_attention_heads=2, num_key_value_heads=1, num_local_experts=4, num_experts_per_tok=2, intermediate_size=64, sliding_window=8, rope_scaling={**_YARN, "truncate": False}), attention="triton", releases=(*USUAL, "0.5.19")),
    "Llama 4": Recipe("Llama4ForConditionalGeneration", _LLAMA_4, ("fused_experts", "rotary_in_place")),
    "Qwen3-Next": Recipe("Qwen3NextForCausalLM", _text(**_GATED_DELTA, **_SHARED_EXPERT), _HYBRID, releases=(*USUAL, "0.5.21")),
    "Qwen3.5": Recipe("Qwen3_5ForConditionalGeneration", _with_vision(_text(**_QWEN3_5), _QWEN3_TOWER), _HYBRID, releases=(*USUAL, "0.5.21")),
    "Qwen3.5 (text only)": Recipe("Qwen3_5ForCausalLM", _text(**_QWEN3_5), _HYBRID, releases=("0.5.21", "newest")),
    "Qwen3.5-MoE": Recipe("Qwen3_5MoeForConditionalGeneration", _with_vision(_text(without=["intermediate_size"], **_QWEN3_5, **_SHARED_EXPERT), _QWEN3_TOWER), _HYBRID),
    "Qwen2.5-VL": Recipe("Qwen2_5_VLForConditionalGeneration", _with_vision(_text(without=["head_dim"], rope_parameters=_multimodal_rope([4, 2, 2])), {**_TOWER, "depth": 2, "window_size": 56, "fullatt_block_indexes": [1]}), releases=(*USUAL, "0.5.21")),
    "Qwen3-VL": Recipe("Qwen3VLForConditionalGeneration", _with_vision(_text(**_QWEN3_VL), _DEEPSTACK_TOWER), releases=(*USUAL, "0.5.19")),
    "Qwen3-VL-MoE": Recipe("Qwen3VLMoeForConditionalGeneration", _with_vision(_text(**_QWEN3_VL, **{**_EXPERTS, "moe_intermediate_size": 96}), _DEEPSTACK_TOWER), releases=(*USUAL, "0.5.19")),
    "LongCat-Flash": Recipe("LongcatFlashForCausalLM", _LONGCAT, ("fused_experts",), "triton", releases=("0.5.19", "0.5.21", "newest")),
    "LFM2": Recipe("Lfm2ForCausalLM", _text(without=["head_dim"], layer_types=["conv", "full_attention"] * 2, block_auto_adjust_ff_dim=False, tie_word_embeddings=True), ("short_convolution",), releases=("newest",)),
}  # fmt: skip


@functools.cache
def checkpoint(name):
    architecture, shape, *_ = FAMILIES[name]
    model_class = getattr(transformers, architecture)
    config = model_class.config_class(**copy.deepcopy(shape))
    config.architectures = [architecture]
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = model_class(config)
        for key, weight in model.state_dict().items():
            _randomise(key, weight)
    folder = tempfile.mkdtemp(dir=_FOLDER.name)
    model.save_pretrained(folder)
    if name == "Qwen3-VL-MoE":
        return damaged(folder, Path(tempfile.mkdtemp(dir=_FOLDER.name)), _experts_as_published)
    if name == "LongCat-Flash":
        return with_config(folder, Path(tempfile.mkdtemp(dir=_FOLDER.name)), _depth_as_published)
    return folder


def with_config(path, folder, change):
    file = Path(shutil.copytree(path, folder / "model"), "config.json")
    config = json.loads(file.read_text())
    change(config)
    file.write_text(json.dumps(config))
    return str(file.parent)


def _depth_as_published(config):
    """Transformers 5.12 and older save twice the depth here, and SGLang builds that many layers."""
    config.pop("num_hidden_layers", None)


def _experts_as_published(weights):
    """Transformers reads both layouts, and some versions save the one that SGLang does not."""
    for down in [key for key in weights if key.endswith("experts.down_proj")]:
        if weights[down].shape[1] == SHAPE["hidden_size"]:
            for key in (down, down.replace("down_proj", "gate_up_proj")):
                weights[key] = weights[key].mT.contiguous()


def _randomise(key, weight):
    """Initial values of one and zero would hide mistakes."""
    if key.endswith("A_log"):
        weight.uniform_(0.02, 1).log_()  # a slow decay, so that early tokens still count
    elif any(part in key for part in ("norm", "bias", "sinks")):
        weight.add_(0.2 * torch.randn_like(weight))
    elif weight.dim() > 1 and not weight.any():
        weight.normal_(0, 0.1)
    if key.endswith("sinks"):
        weight.copy_(weight.bfloat16())  # SGLang holds them in bfloat16
