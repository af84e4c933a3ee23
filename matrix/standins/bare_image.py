"""Lets SGLang run on a GPU with no kernel library, and without compiling any CUDA source.

It chooses SGLang's Triton or native code where there is some, and else that of torch_kernels.py.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import cpu_standins

_VARIABLES = {
    "SGLANG_IS_FLASHINFER_AVAILABLE": "false",
    "SGLANG_ENABLE_JIT_DEEPGEMM": "0",
    "SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK": "1",
    "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND": "python",  # no rehearsal can run the Rust one on CUDA
}


def _not_cuda(module: ModuleType) -> None:
    vars(module)["_is_cuda"] = False


def _no_platform(module: ModuleType) -> None:
    operator = module.BaseFusedOp
    if hasattr(operator, "_resolve_forward_method"):
        operator._resolve_forward_method = lambda self: self.forward_native


def _no_dual_gemm(module: ModuleType) -> None:
    """It imports CUTLASS to find out whether it applies."""
    vars(module)["is_cuda"] = lambda: False


def _no_cuda_sources(loader: ModuleType) -> None:
    """A rehearsal cannot run such a kernel, so the GPU must not depend on one either."""

    def load_jit(*name: str, **_: object) -> None:
        raise RuntimeError(f"The pack does not compile SGLang's CUDA kernel {name}")

    vars(loader)["load_jit"] = load_jit


def _triton_experts(module: ModuleType) -> None:
    """The native experts know nothing of expert parallelism."""
    method = module.UnquantizedFusedMoEMethod
    method.forward_native = method.forward_cuda


def _activation_in_torch(module: ModuleType) -> None:
    vars(module)["silu_and_mul"] = importlib.import_module("torch_kernels").silu_and_mul


def _no_single_block_alignment(module: ModuleType) -> None:
    vars(module)["select_single_cta_threads"] = lambda *_, **__: None


def _supply_sgl_kernel(_: ModuleType) -> None:
    import torch
    import torch_kernels

    vars(importlib.import_module("sgl_kernel")).update(
        moe_align_block_size=torch_kernels.moe_align_block_size,
        moe_sum_reduce=torch_kernels.moe_sum_reduce,
        weak_ref_tensor=torch_kernels.weak_ref_tensor,
    )
    vars(importlib.import_module("sgl_kernel.utils")).update(
        is_arch_support_pdl=lambda: torch.cuda.get_device_capability() >= (9, 0)
    )


def _no_shapes_for_missing_kernels(library: ModuleType) -> None:
    """SGLang declares the output shapes of sgl-kernel's operators, which must exist for that."""
    register = library.register_fake

    def register_fake(operator: object, *args: object, **kwargs: object) -> object:
        if str(operator).startswith("sgl_kernel::"):
            return lambda function: function
        return register(operator, *args, **kwargs)

    vars(library)["register_fake"] = register_fake


_EXPERTS = "sglang.srt.layers.moe.moe_runner.triton_utils"
AFTER_IMPORT: dict[str, Callable[[ModuleType], None]] = {
    "torch.library": _no_shapes_for_missing_kernels,
    # Where each release chooses an operator's implementation.
    "sglang.srt.custom_op": _not_cuda,
    "sglang.srt.layers.utils.multi_platform": _not_cuda,
    "sglang.kernels.fused_op": _no_platform,
    "sglang.srt.layers.quantization.unquant": _triton_experts,
    # What does not go through that choice.
    "sglang.srt.utils": _supply_sgl_kernel,
    "sglang.kernels.jit.utils.compile.loader": _no_cuda_sources,
    "sglang.srt.layers.dual_gemm": _no_dual_gemm,
    f"{_EXPERTS}.fused_moe": _activation_in_torch,
    f"{_EXPERTS}.moe_align_block_size": _no_single_block_alignment,
}


class _NativeOperators:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in AFTER_IMPORT else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_choose(module: ModuleType) -> None:
            execute(module)
            AFTER_IMPORT[name](module)

        spec.loader.exec_module = execute_and_choose  # type: ignore[method-assign]
        return spec


def install() -> None:
    os.environ.update(_VARIABLES)
    cpu_standins.IMPORT_ONLY.update(("flashinfer", "zstandard"))
    cpu_standins.add_finders()
    sys.meta_path.insert(0, _NativeOperators())
