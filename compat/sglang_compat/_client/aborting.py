"""Ends the requests of a call whose caller has left, or has waited too long."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._base.errors import ServerError, ServerTimeoutError
from .connection import TIMEOUTS, Connection, Response
from .requests import Requests

_ABORT_SECONDS = 5
_SECONDS_FOR_LATE_IDS = 1
_reading: set[asyncio.Task[None]] = set()  # a loop keeps only weak references to its tasks


class Aborting:
    """SGLang also notices that the connection is closed, but late, and not for every request."""

    def __init__(self, connection: Connection, requests: Requests, rids: set[str]) -> None:
        self._connection, self._requests, self._running = connection, requests, rids
        self._stream: Response | None = None
        self._unseen: set[int] = set()

    def follow(self, stream: Response, unnamed_answers: int) -> None:
        """The id of such an answer comes only with its first chunk."""
        self._stream, self._unseen = stream, set(range(unnamed_answers))

    def note(self, chunk: Mapping[str, Any]) -> None:
        meta = chunk["meta_info"]
        (self._running.discard if meta.get("finish_reason") else self._running.add)(meta["id"])
        self._unseen.discard(chunk.get("index", 0))

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_cancelled = error is not None and not isinstance(error, Exception)
        has_left = is_cancelled or isinstance(error, (ServerTimeoutError, *TIMEOUTS))
        if has_left and (self._running or self._stream):
            await self._connection.transport.run(self._abort())

    async def _abort(self) -> None:
        stream, self._stream = self._stream, None
        await self._abort_the_known()
        if stream is not None and self._unseen:
            stream.is_kept_open = True
            task = asyncio.create_task(self._abort_the_others(stream))
            _reading.add(task)
            task.add_done_callback(_reading.discard)
            await asyncio.wait([task], timeout=_SECONDS_FOR_LATE_IDS)  # then it goes on alone

    async def _abort_the_known(self) -> None:
        seconds = min(self._connection.timeout, _ABORT_SECONDS)
        build = self._requests.build
        aborts = [build("/abort_request", {"rid": rid}, None) for rid in self._running]
        self._running.clear()
        calls = (self._connection.call(abort, seconds) for abort in aborts)
        await asyncio.gather(*calls, return_exceptions=True)

    async def _abort_the_others(self, stream: Response) -> None:
        try:
            with suppress(OSError, ServerError, *TIMEOUTS):
                while self._unseen and "meta_info" in (chunk := await stream.next_event() or {}):
                    if chunk.get("index", 0) in self._unseen:
                        self.note(chunk)
                        await self._abort_the_known()
        finally:
            await stream.close()
