"""Lets SGLang run on a GPU without sgl-kernel and FlashInfer, on its own native operators.

It computes nothing: it only chooses among the code paths that SGLang has.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import cpu_standins

_VARIABLES = {"SGLANG_IS_FLASHINFER_AVAILABLE": "false", "SGLANG_ENABLE_JIT_DEEPGEMM": "0"}


def _not_cuda(module: ModuleType) -> None:
    vars(module)["_is_cuda"] = False


def _no_platform(module: ModuleType) -> None:
    operator = module.BaseFusedOp
    if hasattr(operator, "_resolve_forward_method"):
        operator._resolve_forward_method = lambda self: self.forward_native


def _no_shapes_for_missing_kernels(library: ModuleType) -> None:
    """SGLang declares the output shapes of sgl-kernel's operators, which must exist for that."""
    register = library.register_fake

    def register_fake(operator: object, *args: object, **kwargs: object) -> object:
        if str(operator).startswith("sgl_kernel::"):
            return lambda function: function
        return register(operator, *args, **kwargs)

    vars(library)["register_fake"] = register_fake


_AFTER_IMPORT: dict[str, Callable[[ModuleType], None]] = {
    "torch.library": _no_shapes_for_missing_kernels,
    # Where each release chooses an operator's implementation.
    "sglang.srt.custom_op": _not_cuda,
    "sglang.srt.layers.utils.multi_platform": _not_cuda,
    "sglang.kernels.fused_op": _no_platform,
}


class _NativeOperators:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _AFTER_IMPORT else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_choose(module: ModuleType) -> None:
            execute(module)
            _AFTER_IMPORT[name](module)

        spec.loader.exec_module = execute_and_choose  # type: ignore[method-assign]
        return spec


def install() -> None:
    os.environ.update(_VARIABLES)
    cpu_standins.IMPORT_ONLY.add("flashinfer")
    cpu_standins.add_finders()
    sys.meta_path.insert(0, _NativeOperators())
