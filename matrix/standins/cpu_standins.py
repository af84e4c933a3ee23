"""Lets SGLang import on a machine without GPU libraries.

A stand-in computes nothing: using one raises. Each applies only where the real module is missing,
because the finder that supplies them is asked last.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import fast_start

FORK_VARIABLE = "MATRIX_FORKS_WORKERS"
DRAFTS_VARIABLE = "MATRIX_SERVES_DRAFTS"
IMPORT_ONLY = {"sgl_kernel"}
# SGLang has its own fallback for this one, and would compute with ours.
_LEFT_MISSING = {"sgl_kernel.scalar_type"}
# Up to 0.5.7 a CPU without AMX borrows these layers from vLLM. It gets SGLang's own back.
_OWN_LAYERS = {
    "vllm.model_executor.layers.activation": "sglang.srt.layers.activation",
    "vllm.model_executor.layers.layernorm": "sglang.srt.layers.layernorm",
}
_TEXT_COMPARISON = 'str(torch.__version__) >= "2.6"'
_VLLM = {"vllm", "vllm._custom_ops", "vllm.model_executor", "vllm.model_executor.layers"}


class _Refuses(type):
    """A class, so that it can appear in annotations and as a base."""

    def __call__(cls, *args: object, **kwargs: object) -> None:
        raise RuntimeError(f"{cls.__name__} is an import-only stand-in and cannot be called")

    def __getattr__(cls, name: str) -> Any:
        return _placeholder(cls.__name__, name)


def _placeholder(owner: str, name: str) -> Any:
    if name.startswith("__") or f"{owner}.{name}" in _LEFT_MISSING:
        raise AttributeError(name)
    return _Refuses(f"{owner}.{name}", (), {})


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if self.__name__ in _OWN_LAYERS and not name.startswith("__"):
            return getattr(importlib.import_module(_OWN_LAYERS[self.__name__]), name)
        return _placeholder(self.__name__, name)


def _borrows_from_vllm() -> bool:
    sglang = PathFinder.find_spec("sglang")
    if sglang is None or sglang.origin is None:
        return False
    layers = Path(sglang.origin).parent / "srt" / "layers"
    sources = [(layers / name).read_text("utf-8") for name in ("activation.py", "layernorm.py")]
    return any("from vllm.model_executor.layers." in source for source in sources)


class _MissingModules:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if name in _LEFT_MISSING or (parent is not None and not isinstance(parent, _StandIn)):
            return None
        wanted = (
            name.partition(".")[0] in IMPORT_ONLY
            or ((name in _VLLM or name in _OWN_LAYERS) and _borrows_from_vllm())
            # Old releases import their own benchmarks on the way to downloading a model.
            or (name == "datasets" and "sglang.bench_serving" in sys.modules)
        )
        return ModuleSpec(name, self, is_package=True) if wanted else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A stand-in has no code to run."""


class _TorchvisionSchemas:
    """Declares two operators that torchvision registers against, if its own do not load."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> None:
        if name != "torchvision._meta_registrations":
            return
        import torch

        for operator in ("nms", "qnms"):
            if not hasattr(torch.ops.torchvision, operator):
                schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
                torch.library.define(f"torchvision::{operator}", schema)


class _AmxProbe:
    """The oldest releases ask torch about AMX through a function that it has since dropped."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "sglang.srt.utils":
            import torch

            if not hasattr(torch._C._cpu, "_is_amx_tile_supported"):
                torch._C._cpu._is_amx_tile_supported = lambda: False


class _GroupOptionsKeyword:
    """Old releases compare torch's version as text, take 2.13 for 2.1, and use its old keyword."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> None:
        if name != "sglang.srt.utils" or not path:
            return
        files = (Path(path[0], file) for file in ("utils.py", "utils/common.py"))
        if not any(_TEXT_COMPARISON in file.read_text("utf-8") for file in files if file.exists()):
            return
        from torch.distributed import distributed_c10d

        helper = distributed_c10d._new_process_group_helper

        def with_either_keyword(*args: Any, **kwargs: Any) -> Any:
            if "pg_options" in kwargs:
                kwargs["backend_options"] = kwargs.pop("pg_options")
            return helper(*args, **kwargs)

        distributed_c10d._new_process_group_helper = with_either_keyword


class _AmxOperators:
    """The Qwen image processor imports models that bind AMX kernels. It runs none of them."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> None:
        if name != "sglang.srt.multimodal.processors.qwen_vl" or not path:
            return
        import torch

        for file in Path(path[0]).parents[1].glob("models/*.py"):
            for operator in re.findall(r"torch\.ops\.sgl_kernel\.(\w+)", file.read_text("utf-8")):
                if not hasattr(torch.ops.sgl_kernel, operator):
                    setattr(torch.ops.sgl_kernel, operator, _placeholder("sgl_kernel", operator))


class _ForkedWorkers:
    """Each spawned worker imports SGLang again, which is two thirds of a server's start."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "sglang.launch_server" and os.environ.get(FORK_VARIABLE) == "1":
            import multiprocessing

            multiprocessing.set_start_method("fork", force=True)
            multiprocessing.set_start_method = lambda *args, **kwargs: None


def install() -> None:
    """Every process of a CPU environment calls this as it starts."""
    fast_start.install()
    add_finders()
    if os.environ.get(DRAFTS_VARIABLE) == "1":
        importlib.import_module("draft_standins").install()


def add_finders() -> None:
    if not any(isinstance(finder, _MissingModules) for finder in sys.meta_path):
        sys.meta_path[:0] = [
            _TorchvisionSchemas(),
            _AmxProbe(),
            _GroupOptionsKeyword(),
            _AmxOperators(),
            _ForkedWorkers(),
        ]
        sys.meta_path.append(_MissingModules())
