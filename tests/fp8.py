"""Checkpoints with block-wise FP8 weights."""

import json
from pathlib import Path

import torch

from tests import models

BLOCK = 128


def quantise(weights, *, keep_values=False):
    """With `keep_values`, the weights stay float32, and are only rounded alike."""
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        blocks = weights[name].unflatten(0, (-1, BLOCK)).unflatten(2, (-1, BLOCK))
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        narrow = (blocks / scales).to(torch.float8_e4m3fn)
        weights[name] = (narrow.float() * scales if keep_values else narrow).view_as(weights[name])
        if not keep_values:
            weights[f"{name}_scale_inv"] = scales[:, 0, :, 0].contiguous()


def fp8_copy(path, folder, damage=quantise):
    file = Path(models.damaged(path, folder, damage), "config.json")
    method = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [BLOCK] * 2,
    }
    file.write_text(json.dumps({**json.loads(file.read_text()), "quantization_config": method}))
    return str(file.parent)
