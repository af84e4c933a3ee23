"""Each launch of a Triton kernel is compiled for an H100, and then interpreted on the CPU."""

from __future__ import annotations

import functools
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from unittest import mock

import fake_tensors
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

_SHARED_MEMORY = 227 << 10
_compile = triton.JITFunction.run
_interpreted = functools.cache(interpreter.InterpretedFunction)


def _launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        compiled = _compile(kernel, *args, grid=grid, warmup=True, **kwargs)
        if warmup:
            return compiled
        if compiled.metadata.shared > _SHARED_MEMORY:
            raise triton.OutOfResources(compiled.metadata.shared, _SHARED_MEMORY, "shared memory")
        for tensor in fake_tensors.tensors_in((args, kwargs)):
            if tensor.numel() and not (fake_tensors.is_on_gpu(tensor) or _is_pinned(tensor)):
                raise ValueError(f"The kernel {kernel.__name__} got a tensor on the CPU")
        fake_tensors.run(lambda: _interpret(kernel, grid, args, kwargs))
    return compiled


def _is_pinned(tensor: torch.Tensor) -> bool:
    return hasattr(tensor.untyped_storage(), "pinned")


def _interpret(kernel: Any, grid: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """The interpreter cannot compute in bfloat16, so it gets float32 copies of those storages."""
    copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def widened(value: Any) -> Any:
        if value is tl.bfloat16:
            return tl.float32
        if not isinstance(value, torch.Tensor) or value.dtype != torch.bfloat16:
            return value
        storage = value.untyped_storage()
        if storage.data_ptr() not in copies:
            whole = value.new_empty(0).set_(storage)
            copies[storage.data_ptr()] = whole, whole.float()
        wide = copies[storage.data_ptr()][1]
        return wide.as_strided(value.shape, value.stride(), value.storage_offset())

    with torch.inference_mode(), ExitStack() as stack:
        _enter_interpreter(stack)
        keywords = {name: widened(value) for name, value in kwargs.items()}
        _interpreted(kernel.fn).run(*map(widened, args), grid=grid, warmup=False, **keywords)
        for whole, wide in copies.values():
            whole.copy_(wide)


def _enter_interpreter(stack: ExitStack) -> None:
    """The interpreter rewrites Triton's language, which the next compilation needs back."""
    patch_language = interpreter._patch_lang

    @functools.cache
    def patch_until_the_end(function: Any) -> Any:
        stack.callback(patch_language(function).restore)
        return SimpleNamespace(restore=lambda: None)

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        return _interpreted(function.fn)(*args, **kwargs)

    for owner, name, value in (
        (interpreter, "_patch_lang", patch_until_the_end),
        (triton.JITFunction, "__call__", call),
        # These two order the kernels of a stream, and compute nothing.
        (tl.extra.cuda, "gdc_wait", lambda: None),
        (tl.extra.cuda, "gdc_launch_dependents", lambda: None),
    ):
        stack.enter_context(mock.patch.object(owner, name, value))


def install() -> None:
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = _launch
