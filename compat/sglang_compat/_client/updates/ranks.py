"""One update call that all ranks of a trainer make together, each from its own device."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import NamedTuple

import torch
import torch.distributed as dist

from ..._base.errors import CompatError, refusal
from ..fields import ControlReply
from ..waiting import Work, in_thread
from .payloads import NamedTensors, Pairs, as_pairs

_ALIGNMENT = 256  # in bytes; it suits every dtype

# It gets a function that returns one payload for each rank of the server, or raises.
Send = Callable[[Callable[[], list[str]]], Work[ControlReply]]


class _Share(NamedTuple):
    outline: int  # a checksum of the names, shapes and dtypes
    handles: dict[int, str]  # by the server's rank


async def update_from_ranks(
    named_tensors: NamedTensors,
    group: dist.ProcessGroup | None,
    check: Callable[[Pairs], Work[int]],  # returns how many ranks the server has
    send: Send,
) -> ControlReply:
    """Rank `i` serves the server's ranks `i`, `i + size` and so on. Only rank 0 calls `send`."""
    if not dist.is_initialized() or dist.get_rank(group) < 0:
        message = "Call update_weights_from_ranks on every rank of group, and on no other."
        raise refusal("invalid", "group", message)
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    own: _Share | CompatError
    try:
        # The bucket must live until the server has read it.
        bucket = bucket_of(as_pairs(named_tensors))
        outline = [(name, tuple(tensor.shape), str(tensor.dtype)) for name, tensor in bucket]
        served = range(rank, await check(bucket), size)
        handles = {index: handles_of(bucket) for index in served}
        own = _Share(zlib.crc32(repr(sorted(outline)).encode()), handles)
    except Exception as error:
        own = refusal("invalid", "named_tensors", f"On rank {rank}: {error}")
    everyones = [own] * size
    await _together(lambda: dist.all_gather_object(everyones, own, group))
    outcome: list[ControlReply | Exception] = [refusal("invalid", "group", "Rank 0 was cancelled.")]
    first = dist.get_global_rank(group or dist.group.WORLD, 0)
    try:
        if rank == 0:
            outcome = [await send(lambda: _in_order(everyones))]
    except Exception as error:
        outcome = [error]
    finally:  # also after a cancellation, or the other ranks would wait
        await _together(lambda: dist.broadcast_object_list(outcome, first, group))
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


async def _together(collective: Callable[[], object]) -> None:
    """Off the event loop, which may be the one that serves the update."""
    device = torch.cuda.current_device() if torch.cuda.is_initialized() else -1

    def on_the_callers_device() -> None:
        with torch.cuda.device(device):  # NCCL sends objects from the thread's current one
            collective()

    await in_thread(on_the_callers_device)


def _in_order(everyones: list[_Share | CompatError]) -> list[str]:
    by_rank: dict[int, str] = {}
    outlines = set()
    for share in everyones:
        if isinstance(share, CompatError):
            raise share
        by_rank.update(share.handles)
        outlines.add(share.outline)
    if len(outlines) > 1:
        message = (
            "The ranks gave different names, shapes or dtypes. Each rank of the server reads from "
            "one of them, so gather the weights first, and give every rank the same ones."
        )
        raise refusal("invalid", "named_tensors", message)
    return [by_rank[index] for index in sorted(by_rank)]


def bucket_of(pairs: Pairs) -> Pairs:
    """Copies that lie in one allocation, so the server opens one handle."""
    sizes = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for _, tensor in pairs]
    device = pairs[0][1].device
    if device.type == "cpu":
        # By name. Torch's default passes a descriptor, which only its own children can receive.
        storage = torch.UntypedStorage._new_using_filename_cpu(max(1, sum(sizes)))
        memory = torch.empty(0, dtype=torch.uint8, device=device).set_(storage)[: sum(sizes)]
    else:
        memory = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
    copies = []
    for (name, tensor), part in zip(pairs, memory.split(sizes), strict=True):
        view = part[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        copies.append((name, view.copy_(tensor.detach())))
    if device.type != "cpu":
        torch.get_device_module(device).synchronize(device)
    return copies


def handles_of(bucket: Pairs) -> str:
    """Each result can be opened once."""
    strategy = torch.multiprocessing.get_sharing_strategy()
    torch.multiprocessing.set_sharing_strategy("file_system")
    try:
        return base64.b64encode(ForkingPickler.dumps(bucket)).decode()
    finally:
        torch.multiprocessing.set_sharing_strategy(strategy)
