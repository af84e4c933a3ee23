"""Answers SGLang's hardware probes as one H100 would, so that `ServerArgs` resolves as on a GPU.

Nothing can be computed in such a process.
"""

from __future__ import annotations

import importlib
import os
from importlib.metadata import version
from types import SimpleNamespace

import cpu_standins
from packaging.version import Version

_MEMORY = 80 << 30


def answer_torch(devices: int = 8, cuda: str = "12.9") -> None:
    import torch

    torch.version.cuda = cuda
    properties = SimpleNamespace(
        name="NVIDIA H100",
        major=9,
        minor=0,
        total_memory=_MEMORY,
        multi_processor_count=132,
        is_integrated=False,
        warp_size=32,
        max_threads_per_block=1024,
    )
    for name, answer in {
        "is_available": True,
        "device_count": devices,
        "current_device": 0,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "mem_get_info": (_MEMORY, _MEMORY),
    }.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


def import_sglang_on_h100() -> None:
    os.environ.pop("SGLANG_USE_CPU_ENGINE", None)
    # Later releases settle on a platform at import; earlier ones would import kernels for it.
    decides_at_import = Version(version("sglang")) >= Version("0.5.14")
    for module in ("torch._dynamo", "torchvision", "transformers.modeling_utils"):
        importlib.import_module(module)  # these would try to use the device
    if decides_at_import:
        cpu_standins.IMPORT_ONLY.add("flashinfer")
        answer_torch()
    for module in ("server_args", "configs.model_config"):
        importlib.import_module(f"sglang.srt.{module}")
    answer_torch()
    utils = importlib.import_module("sglang.srt.utils")
    for holder in (utils, getattr(utils, "common", utils), getattr(utils, "device", utils)):
        vars(holder)["get_nvgpu_memory_capacity"] = lambda: _MEMORY >> 20
        for value in vars(holder).values():
            if type(value).__name__ == "_lru_cache_wrapper":
                value.cache_clear()
