"""Models and options that GPU kernels take."""

import importlib.metadata
import sys

import torch

from tests.models import reference, saved, token_ids

# The offline pack has stand-ins for the kernel libraries, and those have no metadata.
_INSTALLED = {
    name.replace("_", "-") for d in importlib.metadata.distributions() if (name := d.name)
}
HAS_ALL_KERNELS = bool({"sgl-kernel", "sglang-kernel"} & _INSTALLED)
HAS_FLASHINFER = "flashinfer-python" in _INSTALLED
IS_FAKED = "fake_h100" in sys.modules
LAYERS = [0, 1]
TOLERANCES = {"float32": 5e-3, "float16": 0.01, "bfloat16": 0.05}  # a wrong layer is off by 0.3
IDS = token_ids(3, 24)
MASK = torch.arange(24) < torch.tensor([[24], [9], [1]])


def model(architecture="Llama", **changes):
    """GPU attention kernels take no heads smaller than these."""
    shape = {"hidden_size": 256, "head_dim": 64, "num_hidden_layers": 3, "initializer_range": 0.05}
    return saved(architecture, **{**shape, **changes})


def options(device):
    return {**_kernel_options(device), "layers": LAYERS}


def server_options(device):
    small = {"max_total_tokens": 4096, "max_running_requests": 4, "sleep_on_idle": True}
    one_graph = {"cuda_graph_max_bs_decode": 1, "disable_prefill_cuda_graph": True}
    without_text = {"skip_tokenizer_init": True, "grammar_backend": "none"}
    return {**_kernel_options(device), **small, **one_graph, **without_text}


def _kernel_options(device):
    """A full install runs on whatever SGLang chooses."""
    chosen = {"device": device, "dtype": "float16" if device == "cuda" else "float32"}
    if device == "cpu" or not HAS_ALL_KERNELS:
        chosen |= {"attention_backend": "triton", "sampling_backend": "pytorch"}
    if not HAS_ALL_KERNELS:
        chosen |= {"disable_custom_all_reduce": True}
    return chosen


def error(path, target, out=None):
    """The worst error of any output and row."""
    out = target.capture(IDS, MASK, logits=True) if out is None else out
    outputs = [output.cpu() for output in out if output is not None]
    assert not any(output[~MASK].any() for output in outputs)
    return max(
        worst_error(path, target.layers, IDS[row][real], [output[row][real] for output in outputs])
        for row, real in enumerate(MASK)
    )


@torch.no_grad()
def worst_error(path, layers, ids, outputs):
    """The mean relative error of aux, last_hidden and any logits, against float32 Transformers."""
    result = reference(path)(ids[None], output_hidden_states=True)
    aux = torch.cat([result.hidden_states[layer + 1] for layer in layers], dim=-1)
    errors = []
    for ours, theirs in zip(outputs, (aux, result.hidden_states[-1], result.logits), strict=False):
        assert ours.shape == theirs[0].shape
        relative = (ours.float() - theirs[0]).norm(dim=-1) / theirs[0].norm(dim=-1)
        errors.append(relative.mean().nan_to_num(torch.inf).item())
    return max(errors)
