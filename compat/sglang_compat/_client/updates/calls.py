"""The calls that update a server's weights."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from ..._base.errors import refusal
from ..._releases import catalogue, changes, routes
from ..controls import Controls
from ..core import OwnedProcess, Peer
from ..fields import (
    BroadcastFields,
    ControlFields,
    ControlReply,
    DiskFields,
    SessionFields,
    TensorFields,
    UpdateFields,
)
from ..waiting import Work, in_thread
from .loads import Load, Loads, Model
from .payloads import NamedTensors, Pairs, refuse_nan
from .stock import BEGIN, StockUpdates
from .with_layer import LayerUpdates

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack


class UpdateCalls(Controls):
    def __init__(self, peer: Peer, process: OwnedProcess | None = None) -> None:
        super().__init__(peer, process)
        self._layer_updates = LayerUpdates(self._control, self._send)
        self._known_loads: Loads | None = None

    async def init_weights_update_group(
        self,
        master_address: str,
        master_port: int,
        rank_offset: int,
        world_size: int,
        group_name: str = "weight_update_group",
        backend: str = "nccl",
        **fields: Unpack[ControlFields],
    ) -> ControlReply:
        """Let the server's ranks join a process group, for `update_weights_from_distributed`.

        It returns when every rank has joined, so the sender joins from another thread.
        """
        group = {
            "master_address": master_address,
            "master_port": master_port,
            "rank_offset": rank_offset,
            "world_size": world_size,
            "group_name": group_name,
            "backend": backend,
        }
        return await self._control("/init_weights_update_group", {**group, **fields})

    @asynccontextmanager
    async def weight_update(
        self, version: str | int | None = None, **fields: Unpack[SessionFields]
    ) -> AsyncIterator[None]:
        """As `Server.weight_update`."""
        await self.begin_weight_update(version, **fields)
        try:
            yield
        except BaseException as error:
            await (await self._updates()).cancel(error)
            raise
        await self.end_weight_update()

    async def begin_weight_update(
        self, version: str | int | None = None, **fields: Unpack[SessionFields]
    ) -> None:
        """Open an update where `with` does not fit. Any thread or client may send its calls."""
        if fields and not await self._has_sessions():
            having = catalogue.spans(routes.releases_with_route(BEGIN))
            message = (
                f"{self._release} has no weight update sessions; they exist in {having}. "
                f"Remove {', '.join(fields)}."
            )
            raise refusal("unsupported", next(iter(fields)), message)
        await (await self._updates()).begin(version, dict(fields))

    async def end_weight_update(self) -> None:
        """Finish the open update, and set its version. Raises if one of its calls failed."""
        await (await self._updates()).end()

    async def cancel_weight_update(self) -> None:
        """Close the open update, also one that a dead client has left. It sets no version."""
        await (await self._updates()).cancel(None)

    async def update_weights_from_disk(
        self,
        model_path: str | os.PathLike[str],
        *,
        model: Model = "target",
        **fields: Unpack[DiskFields],
    ) -> ControlReply:
        """Load a whole checkpoint, from a folder or a hub id that the server can read.

        One that lacks a weight, has a damaged file or has another rope is refused. NaN is found
        only after the load, and not on a stock server. The server keeps its config.
        """
        return await self._load(
            lambda loads: in_thread(partial(loads.from_disk, model_path, dict(fields))), model
        )

    async def update_weights_from_tensor(
        self,
        named_tensors: NamedTensors | None = None,
        *,
        model: Model = "target",
        **fields: Unpack[TensorFields],
    ) -> ControlReply:
        """Send whole tensors under their checkpoint names, as a dict or as (name, tensor) pairs.

        They are copied into the request, once for each rank. For CUDA IPC or a flattened bucket,
        give `serialized_named_tensors` instead: one output of SGLang's serializer for each rank.

        float16, bfloat16 and float32 may replace each other. A fused weight is accepted if the
        model's loader takes it whole, except with pipeline parallelism. Names that SGLang skips,
        such as a tied head, are accepted, but an update with no other names gets no new version.
        With a `load_format` such as "direct", nothing is checked.
        """

        async def make_load(loads: Loads) -> Load:
            return loads.from_tensor(named_tensors, dict(fields))  # on the caller's CUDA stream

        return await self._load(make_load, model)

    async def update_weights_from_distributed(
        self,
        names: Sequence[str],
        dtypes: Sequence[torch.dtype | str],
        shapes: Sequence[Sequence[int]],
        group_name: str = "weight_update_group",
        *,
        model: Model = "target",
        **fields: Unpack[BroadcastFields],
    ) -> ControlReply:
        """Receive these tensors from rank 0 of the group, which broadcasts while this call waits.

        A broadcast that never comes blocks the server until its sender exits, or a timeout.
        """
        given = {"group_name": group_name, **fields}
        return await self._load(
            lambda loads: in_thread(partial(loads.from_distributed, names, dtypes, shapes, given)),
            model,
        )

    async def update_weights_from_ranks(
        self,
        named_tensors: NamedTensors,
        group: torch.distributed.ProcessGroup | None = None,
        *,
        model: Model = "target",
        **fields: Unpack[UpdateFields],
    ) -> ControlReply:
        """Every rank of `group` calls this, with the same whole tensors on its own device.

        They reach the server by CUDA IPC or shared memory, so rank `i` must be on the machine and
        the GPU of the server's rank `i`. It returns on all ranks, or raises on all.
        """
        from .ranks import update_from_ranks

        async def send(payloads: Callable[[], list[str]]) -> ControlReply:
            async def make_load(loads: Loads) -> Load:
                return loads.from_tensor(None, {"serialized_named_tensors": payloads(), **fields})

            return await self._load(make_load, model)

        return await update_from_ranks(named_tensors, group, self._check_for_ranks, send)

    async def _check_for_ranks(self, pairs: Pairs) -> int:
        loads = await self._loads()
        if loads.checks_here:
            refuse_nan(pairs)
        if loads.stages > 1 and not self._release.has(changes.PAYLOAD_FOR_EACH_STAGE):
            message = (
                f"On {self._release}, every pipeline stage would open the first stage's tensors. "
                "Use update_weights_from_tensor."
            )
            raise refusal("unsupported", "pp_size", message)
        return loads.ranks

    async def _updates(self) -> LayerUpdates | StockUpdates:
        return self._layer_updates if await self._has_layer() else self._stock

    async def _loads(self) -> Loads:
        if self._known_loads is None:
            options = await self._read_info("server_info")  # its model_path may have changed
            self._known_loads = Loads(
                self._release, await self._requests(), options, self._peer.checkpoint
            )
        return self._known_loads

    async def _load(self, make_load: Callable[[Loads], Work[Load]], model: Model) -> ControlReply:
        async def checked_load() -> Load:
            loads = await self._loads()
            loads.require_model(model)
            load = loads.for_model(await make_load(loads), model)
            (await self._requests()).build(load.route, load.fields, None)  # before a session opens
            return load

        return await (await self._updates()).load(checked_load)
