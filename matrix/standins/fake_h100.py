"""Makes SGLang and the tests take every CUDA branch, as on one H100, while the CPU computes."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import bare_image
import fake_tensors
import fake_triton
import gpu_probes
import torch
import torch.distributed as dist

_PYNCCL = "sglang.srt.distributed.device_communicators.pynccl"


class _InOrder:
    """A stream, an event or the choice of a device. The CPU is done before anyone waits."""

    device = torch.device("cuda", 0)

    def __init__(self, *_: object, **__: object) -> None:
        self.cuda_stream = id(self)

    def wait(self, *_: object, **__: object) -> None:
        pass

    record = synchronize = wait_event = wait_stream = __enter__ = __exit__ = wait

    def query(self) -> bool:
        return True

    def record_event(self, event: _InOrder | None = None) -> _InOrder:
        return event or _InOrder()


class _Generator(torch.Generator):  # type: ignore[misc]
    def __new__(cls, device: object = None) -> Any:
        return super().__new__(cls)


@contextmanager
def _capture(cuda_graph: fake_tensors.Graph, *_: object, **__: object) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()


def _answer_runtime() -> None:
    for name, answer in {
        "current_stream": _InOrder(),
        "default_stream": _InOrder(),
        "graph_pool_handle": (0, 1),
        "is_bf16_supported": True,
        "memory_allocated": 0,
        "memory_reserved": 0,
        "max_memory_allocated": 0,
        **dict.fromkeys(("set_device", "set_stream", "synchronize", "empty_cache", "ipc_collect")),
    }.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    generator = torch.Generator()
    vars(torch.cuda).update(
        Stream=_InOrder,
        Event=_InOrder,
        StreamContext=_InOrder,
        device=_InOrder,
        CUDAGraph=fake_tensors.Graph,
        graph=_capture,
        memory_stats=lambda device=None: {},
        is_current_stream_capturing=lambda: fake_tensors.Graph.capturing is not None,
        manual_seed=generator.manual_seed,
        manual_seed_all=generator.manual_seed,
        get_rng_state=lambda device=None: generator.get_state(),
        set_rng_state=lambda state, device=None: generator.set_state(state),
    )
    torch.Generator = _Generator
    torch.Tensor.record_stream = lambda tensor, stream: None


def _gloo_for_nccl() -> None:
    c10d = dist.distributed_c10d
    make_group, initialise = c10d._new_process_group_helper, dist.init_process_group

    def make_gloo_group(size: int, rank: int, ranks: Any, _: str, *args: Any, **kwargs: Any) -> Any:
        kwargs.update(backend_options=None, device_id=None)
        return make_group(size, rank, ranks, dist.Backend.GLOO, *args, **kwargs)

    def initialise_unbound(*args: Any, device_id: object = None, **kwargs: Any) -> None:
        initialise(*args, **kwargs)

    c10d._new_process_group_helper = make_gloo_group
    dist.init_process_group = initialise_unbound


def _no_own_communicator(pynccl: ModuleType) -> None:
    """Without one, SGLang leaves every collective to torch."""
    pynccl.PyNcclCommunicator.__new__ = lambda *_, **__: None


def install() -> None:
    for module in ("torch._dynamo", "torchvision"):
        importlib.import_module(module)  # these would try to use the device
    gpu_probes.answer_torch(devices=1, cuda=torch.version.cuda)
    _answer_runtime()
    _gloo_for_nccl()
    bare_image.AFTER_IMPORT[_PYNCCL] = _no_own_communicator
    fake_triton.install()
    fake_tensors.install()
