"""Ends the requests of a call whose caller has left, or has waited too long."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

from .._base.errors import ServerError, ServerTimeoutError
from .._base.tasks import in_background
from .chunks import for_answer
from .connection import TIMEOUTS, Connection, Response
from .requests import Requests

_ABORT_SECONDS = 5
_SECONDS_FOR_LATE_IDS = 1

# A stock server ignores an abort with the `rid` of a batch, or of a request with `n` above 1.
# So this has the ids of each such `rid` that is running. They are empty if they are not known.
IdsByRid = dict[str, tuple[str, ...]]


class Aborting:
    """SGLang also notices that the connection is closed, but late, and not for every request."""

    def __init__(self, connection: Connection, requests: Requests, ids_by_rid: IdsByRid) -> None:
        self._connection, self._requests, self._of_all_calls = connection, requests, ids_by_rid
        self._replaced: IdsByRid = {}
        self._running: set[str] = set()
        self._unseen: set[int] = set()  # answers whose id comes only with their first chunk
        self._stream: Response | None = None

    def name_requests(self, fields: dict[str, Any]) -> None:
        """Gives each prompt a `rid`, as SGLang would, and notes the ids that SGLang will use."""
        count, samples = _batch_size(fields), _samples(fields)
        is_stock = not self._requests.aborts_by_rid
        if fields.get("rid") is None:
            one_each = [uuid4().hex for _ in range(count)] if count and samples == 1 else None
            fields["rid"] = one_each or uuid4().hex
        rid = fields["rid"]
        given = set(map(str, rid if isinstance(rid, (list, tuple)) else [rid]))
        if is_stock and samples > 1:  # it makes up an id for each answer
            self._unseen = set(range(samples * (count or 1)))
        elif is_stock and count is not None and isinstance(rid, str):
            self._running = {f"{rid}_{index}" for index in range(count)}
        else:
            self._running = given
        self._replaced = dict.fromkeys(given - self._running, tuple(self._running))

    def follow(self, stream: Response) -> None:
        self._stream = stream

    def note(self, chunk: Mapping[str, Any]) -> None:
        meta = chunk["meta_info"]
        (self._running.discard if meta.get("finish_reason") else self._running.add)(meta["id"])
        self._unseen.discard(chunk.get("index", 0))

    async def __aenter__(self) -> None:
        self._of_all_calls.update(self._replaced)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for rid in self._replaced:
            self._of_all_calls.pop(rid, None)
        is_cancelled = error is not None and not isinstance(error, Exception)
        has_left = is_cancelled or isinstance(error, (ServerTimeoutError, *TIMEOUTS))
        if has_left and (self._running or self._stream):
            await self._connection.transport.run(self._abort())

    async def _abort(self) -> None:
        stream, self._stream = self._stream, None
        await self._abort_the_known()
        if stream is not None and self._unseen:
            stream.is_kept_open = True
            task = in_background(self._abort_the_others(stream))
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


def _samples(fields: dict[str, Any]) -> int:
    params = for_answer(0, fields.get("sampling_params"))
    samples = params.get("n") if isinstance(params, Mapping) else None
    return samples if isinstance(samples, int) else 1


def _batch_size(fields: dict[str, Any]) -> int | None:
    """None for a single prompt."""
    for name, depth_of_one in {"text": 0, "input_ids": 1, "input_embeds": 2}.items():
        if (prompts := fields.get(name)) is not None:
            return len(prompts) if _depth(prompts) > depth_of_one else None
    return None


def _depth(value: object) -> int:
    if isinstance(value, (list, tuple)):
        return 1 + (_depth(value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))
