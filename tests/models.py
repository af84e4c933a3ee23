"""Tiny models with random weights, and what Transformers computes with them."""

import contextlib
import copy
import functools
import json
import shutil
import tempfile
from pathlib import Path

import safetensors.torch
import torch
import transformers

VOCABULARY, HIDDEN, DEPTH = 250, 64, 8
CPU = {"device": "cpu", "attention_backend": "torch_native", "dtype": torch.float32}
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": 128,
    "num_hidden_layers": DEPTH,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,  # large enough that neighbouring layers differ plainly
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_EXTRA = {
    "Qwen3Moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    # With narrower experts, the CPU path pads them so that a second rank holds only zeros.
    "Glm4Moe": {
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "first_k_dense_replace": 1,
    },
    "GptOss": {"num_local_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 7.0},
    "Gemma3": {"query_pre_attn_scalar": 16, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "Qwen3Next": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
}
_FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def saved(architecture="Llama", *, weights=True, **changes):
    """The folder of a tiny model."""
    shape = copy.deepcopy({**SHAPE, **_EXTRA.get(architecture, {}), **changes})
    config = getattr(transformers, f"{architecture}ForCausalLM").config_class(**shape)
    config.architectures = [f"{architecture}ForCausalLM"]
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    if not weights:
        config.save_pretrained(folder)
        return str(folder)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = getattr(transformers, config.architectures[0])(config)
        for name, parameter in model.named_parameters():
            if "norm" in name or "bias" in name:  # as ones and zeros they would hide mistakes
                parameter.add_(0.2 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return str(folder)


def with_rope(folder, architecture="Llama", **rope):
    """A copy of a tiny model, whose config has these rope keys and no others."""
    file = Path(shutil.copytree(saved(architecture), folder), "config.json")
    config = json.loads(file.read_text())
    others = {key: value for key, value in config.items() if not key.startswith("rope_")}
    file.write_text(json.dumps({**others, **rope}))
    return str(folder)


@functools.cache
def reference(path):
    """By the class's name, since SGLang registers config classes of its own."""
    config, _ = transformers.PretrainedConfig.get_config_dict(path)
    return getattr(transformers, config["architectures"][0]).from_pretrained(path).float().eval()


def runner_of(target):
    return target._model._runner


def token_ids(rows, length, seed=0):
    return torch.randint(VOCABULARY, (rows, length), generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def distance(path, layers, captured, ids, mask=None, vocabulary=None):
    """The largest difference from Transformers, which runs each row alone and without padding."""
    mask = torch.ones_like(ids).bool() if mask is None else mask.bool()
    outputs = [output.cpu().float() for output in captured if output is not None]
    assert all(output.shape[:2] == ids.shape and not output[~mask].any() for output in outputs)
    worst = 0.0
    for row in (row for row in range(len(ids)) if mask[row].any()):
        by_layer, last_hidden, logits = states(path, ids[row][mask[row]])
        aux = torch.cat([by_layer[layer] for layer in layers], dim=-1)
        logits = logits if vocabulary is None else logits[:, vocabulary]
        for output, expected in zip(outputs, (aux, last_hidden, logits), strict=False):
            difference = (output[row][mask[row]] - expected).abs().nan_to_num(torch.inf)
            worst = max(worst, difference.max().item())
    return worst


@torch.no_grad()
def states(path, ids, **inputs):
    """For one sequence: each layer's output, the last hidden state and the logits."""
    model, by_layer = reference(path), []
    stacks = (module for name, module in model.named_modules() if name.endswith("model.layers"))

    def keep(_, args, output):
        output = output[0] if isinstance(output, tuple) else output
        by_layer.append(output.reshape(len(ids), -1).clone())

    with contextlib.ExitStack() as stack:
        for layer in list(stacks)[-1]:
            stack.enter_context(layer.register_forward_hook(keep))
        result = model(ids[None].long(), output_hidden_states=True, use_cache=False, **inputs)
    return by_layer, result.hidden_states[-1][0], result.logits[0]


def damaged(path, folder, damage):
    """A copy of the model at `path`, after `damage` has changed its dict of weights."""
    file = Path(shutil.copytree(path, folder / "model"), "model.safetensors")
    weights = safetensors.torch.load(file.read_bytes())
    damage(weights)
    safetensors.torch.save_file(weights, file, {"format": "pt"})
    return str(file.parent)
