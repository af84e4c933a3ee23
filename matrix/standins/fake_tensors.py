"""Tensors that say they are on a CUDA device, and are computed on the CPU.

A mark on its storage says where a tensor is. As on a GPU, a move copies, and mixing devices raises.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device

_GPU = torch.device("cuda", 0)
_ANSWERS = {"device": _GPU, "is_cuda": True, "is_cpu": False, "get_device": 0}
_MAY_MIX_DEVICES = {
    "__getitem__",
    "__setitem__",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "copy_",
    "_foreach_copy_",
    "expand_as",
    "index_put_",
    "view_as",
}
_READ_ON_THE_HOST = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero"}


class Graph:
    """A CUDA graph. A replay repeats the captured calls, on the same memory."""

    capturing: Graph | None = None

    def __init__(self, *_: object, **__: object) -> None:
        self.calls: list[tuple[Callable[[], object], list[torch.Tensor]]] = []

    def capture_begin(self, *_: object, **__: object) -> None:
        Graph.capturing = self

    def capture_end(self) -> None:
        Graph.capturing = None

    def raw_cuda_graph_exec(self) -> int:
        return 0  # the driver has nothing to upload

    def replay(self) -> None:
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            for call, results in self.calls:
                for kept, fresh in zip(results, tensors_in(call()), strict=True):
                    if kept.data_ptr() != fresh.data_ptr():
                        kept.copy_(fresh)


def run(call: Callable[[], Any]) -> Any:
    """Does some work of the device, which a graph may be capturing."""
    result = call()
    if Graph.capturing is not None:
        Graph.capturing.calls.append((call, list(tensors_in(result))))
    return result


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)


def is_on_gpu(tensor: torch.Tensor) -> bool:
    return hasattr(tensor.untyped_storage(), "on_gpu")


def _marked(result: Any, mark: str) -> Any:
    for tensor in tensors_in(result):
        setattr(tensor.untyped_storage(), mark, True)
    return result


def _names_gpu(device: Any) -> bool:
    return isinstance(device, int) or str(device).startswith("cuda")


def _to(tensor: torch.Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
    if args and isinstance(args[0], torch.Tensor):
        args = (_GPU if is_on_gpu(args[0]) else args[0].device, args[0].dtype, *args[1:])
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    to_gpu = is_on_gpu(tensor) if device is None else _names_gpu(device)
    options = {"copy": copy or to_gpu != is_on_gpu(tensor), "memory_format": layout}
    result = run(lambda: tensor.to("cpu" if to_gpu else device, dtype, **options))
    return _marked(result, "on_gpu") if to_gpu else result


_METHODS: dict[str, Callable[..., Any]] = {
    "to": _to,
    "type_as": _to,
    "cpu": lambda tensor: _to(tensor, "cpu"),
    "cuda": lambda tensor, *_, **__: _to(tensor, _GPU),
    "pin_memory": lambda tensor: _marked(tensor.clone(), "pinned"),
    "is_pinned": lambda tensor: hasattr(tensor.untyped_storage(), "pinned"),
}


def _compute(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    inputs = list(tensors_in((args, kwargs)))
    on_gpu = any(map(is_on_gpu, inputs))
    on_host = any(tensor.is_cpu and tensor.dim() and not is_on_gpu(tensor) for tensor in inputs)
    if on_gpu and on_host and name not in _MAY_MIX_DEVICES:
        raise RuntimeError(f"{name} got tensors on both cuda:0 and the CPU")
    if on_gpu and name in ("numpy", "__array__"):
        raise TypeError("A tensor on cuda:0 cannot become a NumPy array")
    if on_gpu and name in _READ_ON_THE_HOST and Graph.capturing is not None:
        raise RuntimeError(f"{name} waits for the device, which a CUDA graph cannot capture")
    device = kwargs.get("device")
    if device is None and function in _device._device_constructors():
        device = _device.CURRENT_DEVICE
    if device is not None:
        is_move = name in ("as_tensor", "asarray") and isinstance(args[0], torch.Tensor)
        if is_move:
            return _to(args[0], device, kwargs.get("dtype"))
        on_gpu = _names_gpu(device)
        kwargs["device"] = "cpu" if on_gpu else device
    if kwargs.pop("pin_memory", False):
        return _marked(function(*args, **kwargs), "pinned")
    if not on_gpu:
        return function(*args, **kwargs)
    result = run(lambda: function(*args, **kwargs))
    given = {id(tensor.untyped_storage()) for tensor in inputs}
    _marked([t for t in tensors_in(result) if id(t.untyped_storage()) not in given], "on_gpu")
    return result


class _FakeDevice(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        is_attribute = name == "__get__"
        if is_attribute:
            name = getattr(function.__self__, "__name__", "")
        if name in _ANSWERS and args and isinstance(args[0], torch.Tensor) and is_on_gpu(args[0]):
            return _ANSWERS[name]
        if is_attribute or function is torch.device or name == "_parse_to":
            return function(*args, **kwargs)
        if name in _METHODS:
            return _METHODS[name](*args, **kwargs)
        operator = getattr(function, "overloadpacket", function)
        if kernel := _PYTHON_KERNELS.get(getattr(operator, "_qualified_op_name", "")):
            with self:
                return kernel(*args, **kwargs)
        return _compute(function, name, args, kwargs)


_PYTHON_KERNELS: dict[str, Callable[..., Any]] = {}


def install() -> None:
    register = torch.library.Library.impl

    @functools.wraps(register)
    def remember(
        library: Any, name: Any, kernel: Any, dispatch_key: str = "", **options: Any
    ) -> None:
        if dispatch_key == "CUDA" and library.ns == "sglang":
            _PYTHON_KERNELS[f"sglang::{name}"] = kernel
        register(library, name, kernel, dispatch_key, **options)

    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_with_the_device(thread: threading.Thread) -> None:
        with _FakeDevice():  # a mode holds for one thread
            start_thread(thread)

    torch.library.Library.impl = remember
    threading.Thread._bootstrap_inner = start_with_the_device  # type: ignore[attr-defined]
    _FakeDevice().__enter__()
