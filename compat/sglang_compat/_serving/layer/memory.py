"""Releasing and resuming memory. SGLang ends if a request runs, or a part is in the wrong state."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any, get_args

from ..._base.errors import refusal
from ..._client.controls import require_memory_saver
from ..._client.fields import MemoryTag
from ..._runtime.inspection import wrap_call
from ..._runtime.resolution import lookup_in
from .gate import Call, Gate

_TRIES_TO_FLUSH, _RETRY_SECONDS = 20, 0.1


class Memory:
    def __init__(self, manager: Any, gate: Gate) -> None:
        self._manager, self._gate = manager, gate
        wrap_call(manager, "release_memory_occupation", partial(gate.in_turn, self._release))
        wrap_call(manager, "resume_memory_occupation", partial(gate.in_turn, self._resume))

    async def _release(self, release: Call, obj: Any, request: object = None) -> None:
        require_memory_saver(lookup_in(self._manager.server_args)("enable_memory_saver"))
        obj.tags = sorted(set(obj.tags or get_args(MemoryTag)) - self._gate.released)
        if not obj.tags:
            return
        self._gate.close()
        try:
            await self._gate.drain()
            await self._wait_until_idle()
            await release(obj, request)
            self._gate.released.update(obj.tags)
        finally:
            await self._gate.open()

    async def _wait_until_idle(self) -> None:
        """A request that has ended stays in the scheduler for one more pass."""
        if "kv_cache" in self._gate.released:  # then none has run since
            return
        for _ in range(_TRIES_TO_FLUSH):
            if (await self._manager.flush_cache()).success:
                return
            await asyncio.sleep(_RETRY_SECONDS)
        message = "Paused requests still use the memory. Pause with mode='abort' instead."
        raise refusal("conflict", "pause_generation", message)

    async def _resume(self, resume: Call, obj: Any, request: object = None) -> None:
        obj.tags = sorted(self._gate.released.intersection(obj.tags or self._gate.released))
        if obj.tags:
            await resume(obj, request)
            self._gate.released.difference_update(obj.tags)
