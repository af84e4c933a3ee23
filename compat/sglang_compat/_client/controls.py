"""The calls that pause a server, end its requests, and free its cache or its memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

from .._base.errors import refusal
from .._releases import changes
from .connection import checked_timeout
from .core import Core, OwnedProcess, Peer
from .fields import ContinueFields, ControlFields, ControlReply, MemoryTag, PauseMode
from .updates.stock import BEGIN, StockUpdates

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Controls(Core):
    def __init__(self, peer: Peer, process: OwnedProcess | None = None) -> None:
        super().__init__(peer, process)
        self._stock = StockUpdates(self._control, self._has_sessions, self._connection)
        self._parts: set[MemoryTag] = set(get_args(MemoryTag))
        if not self._release.has(changes.FREES_CUDA_GRAPHS):
            self._parts.remove("cuda_graph")
        self._released: set[MemoryTag] = set()  # by this client

    async def flush_cache(self, timeout: float = 0) -> None:
        """Empty the prefix cache. It fails if requests still run after `timeout` seconds."""
        await self._stock.flush_cache(checked_timeout(timeout) if timeout else 0)

    async def pause_generation(
        self, *, mode: PauseMode | None = None, **fields: Unpack[ControlFields]
    ) -> ControlReply:
        """Hold new requests until `continue_generation`. `mode` is for those that are running.

        "abort", the default, ends them. "retract" frees their cache, and computes it again later.
        "in_place" keeps their cache.
        """
        route = "/pause_generation"
        is_implied = mode == "abort" and not (await self._requests()).has_field(route, "mode")
        reply = await self._control(
            route, fields if not mode or is_implied else {"mode": mode, **fields}
        )
        self._stock.pause_mode = mode or "abort"
        return reply

    async def continue_generation(self, **fields: Unpack[ContinueFields]) -> ControlReply:
        """End a pause."""
        self._stock.mixed.raise_if_any()
        reply = await self._control("/continue_generation", fields)
        self._stock.pause_mode = None
        return reply

    async def release_memory_occupation(
        self, tags: Sequence[MemoryTag] | None = None, **fields: Unpack[ControlFields]
    ) -> None:
        """Free the GPU memory of "kv_cache", "weights" and "cuda_graph", or of those in `tags`.

        It needs `enable_memory_saver`, and waits for the running requests. New ones fail until you
        resume the memory.
        """
        wanted = _checked_tags(tags, self._parts)
        if tags and not wanted:
            return
        if not await self._has_layer():
            require_memory_saver((await self._requests()).options["enable_memory_saver"])
            await self._stock.wait_until_idle()
        await self.request("/release_memory_occupation", {"tags": wanted, **fields})
        self._released.update(wanted or self._parts)

    async def resume_memory_occupation(
        self, tags: Sequence[MemoryTag] | None = None, **fields: Unpack[ControlFields]
    ) -> None:
        """Take back the memory that `release_memory_occupation` freed."""
        wanted = _checked_tags(tags, self._parts)
        if tags and not wanted:
            return
        # SGLang ends on a part that it has not freed.
        if not await self._has_layer() and self._released:
            wanted = sorted(self._released.intersection(wanted or self._released))
            if not wanted:
                return
        await self.request("/resume_memory_occupation", {"tags": wanted, **fields})
        self._released.difference_update(wanted or self._parts)

    async def _has_sessions(self) -> bool:
        return (await self._requests()).has_route(BEGIN)

    async def _has_layer(self) -> bool:
        return (await self._requests()).has_layer


def _checked_tags(
    tags: Sequence[MemoryTag] | None, parts: set[MemoryTag]
) -> list[MemoryTag] | None:
    """SGLang frees nothing for a tag that it does not know, and may end when that is resumed."""
    if tags is None:
        return None
    known = get_args(MemoryTag)
    if isinstance(tags, str) or not set(tags) <= set(known):
        message = f"tags={tags!r} must be a list of {', '.join(known)}."
        raise refusal("invalid", "tags", message)
    return [tag for tag in tags if tag in parts]


def require_memory_saver(is_enabled: object) -> None:
    if not is_enabled:
        message = "SGLang would free nothing. Start the server with enable_memory_saver=True."
        raise refusal("unsupported", "enable_memory_saver", message)
