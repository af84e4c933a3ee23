"""Lets SGLang's Triton kernels run on a CPU, under Triton's interpreter.

Nothing here computes a state. Each change chooses among SGLang's own code paths, answers a
hardware probe, or works around a fault of the interpreter.
"""

import contextlib
import functools
import importlib
import importlib.util
import sys
from pathlib import Path

import pytest
import torch

from tests import emulation
from tests.families import interpreter


def _first_module(*names):
    for name in names:
        with contextlib.suppress(ModuleNotFoundError):
            return importlib.import_module(f"sglang.{name}")
    raise ModuleNotFoundError(" or ".join(names))


def _import_as_on_a_gpu(*names):
    """These modules bind kernels for AMX, if they see a CPU when they are imported."""
    from sglang.srt import utils
    from sglang.srt.models.registry import ModelRegistry

    for name in (f"sglang.srt.{name}" for name in names):
        if importlib.util.find_spec(name) is None:
            continue
        sys.modules.pop(name, None)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(utils, "is_cpu", lambda: False)
            entries = getattr(importlib.import_module(name), "EntryClass", [])
        for entry in entries if isinstance(entries, list) else [entries]:
            ModelRegistry.models[entry.__name__] = entry


class _LoopIndex(int):
    """The interpreter counts with Python's integers, and the kernels convert them with `to`."""

    def to(self, dtype):
        return int(self)


def _linear_attention(name):
    return _first_module(f"kernels.ops.attention.fla.{name}", f"srt.layers.attention.fla.{name}")


@functools.cache
def _bind_gated_delta_kernels():
    import triton.language as tl

    interpreter.prepare()
    # It asserts that it gets half precision, so it is run again as `python -O` would run it.
    chunk = _linear_attention("chunk")
    exec(compile(Path(chunk.__file__).read_text(), chunk.__file__, "exec", optimize=1), vars(chunk))
    _import_as_on_a_gpu(
        "layers.attention.linear.kernels.gdn_triton",
        "layers.attention.linear.gdn_backend",
        *(f"models.{name}" for name in ("qwen3_next", "qwen3_5", "qwen3_5_text")),
    )
    _linear_attention("layernorm_gated")._get_sm_count = lambda device: 1
    for name, module in list(sys.modules.items()):
        if name.startswith("sglang.") and ".fla." in name:
            # The interpreter replaces these in `tl` only, after the modules took their aliases.
            for alias in ("exp", "exp2", "log", "log2"):
                if getattr(module, alias, None) is getattr(tl, alias):
                    setattr(module, alias, lambda x, alias=alias: getattr(tl, alias)(x))
            if ".fla.chunk" in name:
                module.range = lambda *bounds: map(_LoopIndex, range(*bounds))


def gated_delta(monkeypatch):
    """The linear attention of Qwen3-Next and Qwen3.5."""
    _bind_gated_delta_kernels()
    monkeypatch.setattr(torch.cpu, "device", lambda _: contextlib.nullcontext(), raising=False)
    monkeypatch.setenv("SGLANG_MAMBA_CONV_DTYPE", "float32")


def short_convolution(monkeypatch):
    """The convolution layers of LFM2."""
    interpreter.prepare()
    monkeypatch.setenv("SGLANG_MAMBA_CONV_DTYPE", "float32")


def fused_experts(monkeypatch):
    """SGLang's CPU loop has no expert parallelism, and cannot weight an expert's input."""
    import triton.language as tl
    from sglang.srt.layers.moe.moe_runner.triton_utils import fused_moe, fused_moe_triton_config
    from sglang.srt.layers.quantization.unquant import UnquantizedFusedMoEMethod as Method

    interpreter.prepare()
    for name in ("forward_cpu", "forward_native"):
        monkeypatch.setattr(Method, name, Method.forward_cuda)
    emulation.operators_on_a_cpu("inplace_fused_experts", "outplace_fused_experts")
    in_torch = _first_module(
        "kernels.ops.lora.moe.virtual_experts",
        "kernels.ops.moe.virtual_experts",
        "srt.lora.triton_ops.virtual_experts",
    )
    monkeypatch.setattr(fused_moe, "moe_align_block_size", in_torch._align_block_size_torch)
    monkeypatch.setattr(fused_moe_triton_config, "get_device_name", lambda *_: "cpu")
    launch, add_up = fused_moe.invoke_fused_moe_kernel, fused_moe.moe_sum_reduce_triton

    def launch_in_float32(*args, **kwargs):
        return launch(*args, **{**kwargs, "compute_type": tl.float32})

    def add_up_unscaled(parts, total, scale):
        """On a CPU the model applies the scale itself."""
        if parts.shape[1] > 1:  # one expert a token has written the total already
            add_up(parts, total, 1.0)

    monkeypatch.setattr(fused_moe, "invoke_fused_moe_kernel", launch_in_float32)
    monkeypatch.setattr(fused_moe, "moe_sum_reduce_triton", add_up_unscaled)


def rotary_in_place(monkeypatch):
    """Llama 4 drops the result, because the CUDA kernel also writes it into its inputs."""
    from sglang.srt.layers.rotary_embedding import RotaryEmbedding

    def forward(rotary, positions, *inputs, original=RotaryEmbedding.forward, **kwargs):
        rotated = original(rotary, positions, *inputs, **kwargs)
        return tuple(given.copy_(result) for given, result in zip(inputs, rotated, strict=True))

    monkeypatch.setattr(RotaryEmbedding, "forward", forward)


def block_fp8(monkeypatch):
    """SGLang's Triton kernels, in place of those for AMX."""
    import triton.language as tl
    from sglang.srt.layers.quantization import fp8, fp8_utils
    from triton.runtime import interpreter as triton_interpreter

    def convert(values, source, result, mode, original=triton_interpreter._convert_float):
        """The interpreter loses the carry when it rounds up to a power of two."""
        if (source, result) != (tl.float32, tl.float8e4nv):
            return original(values, source, result, mode)
        return torch.tensor(values).to(torch.float8_e4m3fn).view(torch.uint8).numpy()

    interpreter.prepare()
    monkeypatch.setattr(triton_interpreter, "_convert_float", convert)
    older = "srt.layers.quantization.fp8_kernel"
    rounding = _first_module("kernels.ops.quantization.fp8_kernel", older)
    product = _first_module(
        "kernels.ops.gemm.fp8_kernel", rounding.__name__.removeprefix("sglang.")
    )
    monkeypatch.setattr(fp8, "_is_cpu", False)
    monkeypatch.setattr(rounding, "_is_cpu", False)
    monkeypatch.setattr(
        fp8_utils, "per_token_group_quant_fp8", rounding._per_token_group_quant_8bit_raw
    )
    monkeypatch.setattr(product, "get_device_name", lambda *_: "cpu")
