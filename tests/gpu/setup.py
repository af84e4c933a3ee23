"""Models and options that GPU kernels take."""

import importlib.metadata

import torch

from tests.models import reference, saved, token_ids

# The offline pack has stand-ins for the kernel libraries, and those have no metadata.
_INSTALLED = {
    name.replace("_", "-") for d in importlib.metadata.distributions() if (name := d.name)
}
HAS_ALL_KERNELS = bool({"sgl-kernel", "sglang-kernel"} & _INSTALLED)
HAS_FLASHINFER = "flashinfer-python" in _INSTALLED
LAYERS = [0, 1]
TOLERANCES = {"float32": 5e-3, "float16": 0.01, "bfloat16": 0.05}  # a wrong layer is off by 0.3
IDS = token_ids(3, 24)
MASK = torch.arange(24) < torch.tensor([[24], [9], [1]])


def model(architecture="Llama", **changes):
    """GPU attention kernels take no heads smaller than these."""
    shape = {"hidden_size": 256, "head_dim": 64, "num_hidden_layers": 3, "initializer_range": 0.05}
    return saved(architecture, **{**shape, **changes})


def options(device):
    """A full install runs on whatever SGLang chooses."""
    chosen = {"device": device, "dtype": "float16" if device == "cuda" else "float32"}
    if device == "cpu" or not HAS_ALL_KERNELS:
        chosen |= {"attention_backend": "triton", "sampling_backend": "pytorch"}
    return {**chosen, "layers": LAYERS}


@torch.no_grad()
def error(path, target, out=None):
    """The worst mean relative error of any output and row, against Transformers in float32."""
    out = target.capture(IDS, MASK, logits=True) if out is None else out
    errors = []
    for row, real in enumerate(MASK):
        result = reference(path)(IDS[row][real][None], output_hidden_states=True)
        aux = torch.cat([result.hidden_states[layer + 1] for layer in target.layers], dim=-1)
        for ours, theirs in zip(out, (aux, result.hidden_states[-1], result.logits), strict=True):
            ours = ours[row].float().cpu()
            assert not ours[~real].any()
            relative = (ours[real] - theirs[0]).norm(dim=-1) / theirs[0].norm(dim=-1)
            errors.append(relative.mean().nan_to_num(torch.inf).item())
    return max(errors)
