"""Pausing and waiting, as a client does them for a server without our layer."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..._base.errors import RequestRefusedError, refusal
from ..fields import ControlReply, PauseMode
from ..waiting import Work, sleep
from .loads import Fields
from .state import MixedWeights

_RETRY_SECONDS = 0.2
_LAST_PASS_SECONDS = 2  # a request that has ended stays in the scheduler for one more pass
_RUNNING_SECONDS = 30


class StockControls:
    def __init__(
        self,
        send: Callable[[str, Fields | None], Work[ControlReply]],
        timeout: Callable[[], float],
    ) -> None:
        self.send, self._timeout = send, timeout
        self.pause_mode: PauseMode | None = None  # by this client
        self.mixed = MixedWeights()  # by this client's updates

    async def flush_cache(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                await self.send("/flush_cache", None)
                return
            except RequestRefusedError as error:
                if error.status != 400 or time.monotonic() >= deadline:
                    raise
            await sleep(_RETRY_SECONDS)

    async def wait_until_idle(self) -> None:
        """SGLang flushes its cache only then."""
        limits = {None: min(self._timeout(), _RUNNING_SECONDS), "abort": self._timeout()}
        try:
            await self.flush_cache(limits.get(self.pause_mode, _LAST_PASS_SECONDS))
        except RequestRefusedError as error:
            if error.status != 400:
                raise
            message = (
                "Requests still use the cache, and only a server that sglang-compat started can "
                "work around them. First call pause_generation(mode='abort'), which ends them."
            )
            raise refusal("conflict", "pause_generation", message) from error


def require_memory_saver(is_enabled: object) -> None:
    if not is_enabled:
        message = "SGLang would free nothing. Start the server with enable_memory_saver=True."
        raise refusal("unsupported", "enable_memory_saver", message)
