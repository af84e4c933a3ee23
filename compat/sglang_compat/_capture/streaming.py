"""A reply that sends each row's frame as soon as that row is done."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack

from starlette.types import Send

from .prompts import Prompts
from .routes import NamedRow, PlainRow, answer_to
from .spec import Description
from .wire import IDENTITY_HEADER, PIECE, frame_header, identity_of

_STALL_SECONDS = 120  # a caller who reads nothing holds memory that others need
_UNFINISHED_BODY = {"type": "http.response.body", "more_body": True}


class Stream:
    def __init__(self, send: Send, prompts: Prompts) -> None:
        self._send, self._prompts = send, prompts
        self._turn = asyncio.Lock()
        self._is_cut = False

    async def run(self, rows: Sequence[NamedRow | PlainRow], description: Description) -> None:
        identity = (IDENTITY_HEADER.encode(), identity_of(description).encode())
        headers = [(b"content-type", b"application/octet-stream"), identity]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await asyncio.gather(*map(self._send_row, range(len(rows)), rows))
        await self._send({"type": "http.response.body"})

    async def _send_row(self, index: int, row: NamedRow | PlainRow) -> None:
        with ExitStack() as held:
            receipt, reply, parts = await answer_to(row, self._prompts, held)
            result = {**receipt, "meta_info": reply.get("meta_info", {})}
            frame = [memoryview(frame_header(index, sum(map(len, parts)), result)), *parts]
            if parts:
                await self._send_frame(frame)
        if not parts:  # outside the block, so that the sink's buffer never waits for a caller
            await self._send_frame(frame)

    async def _send_frame(self, parts: list[memoryview]) -> None:
        pieces = (part[at : at + PIECE] for part in parts for at in range(0, len(part), PIECE))
        async with self._turn:
            try:
                for piece in () if self._is_cut else pieces:
                    message = {**_UNFINISHED_BODY, "body": bytes(piece)}
                    # As a task of its own, it also lets other replies go between two pieces.
                    sending = asyncio.ensure_future(self._send(message))
                    await asyncio.wait_for(sending, _STALL_SECONDS)
            except (asyncio.TimeoutError, OSError):
                self._is_cut = True
                self._prompts.abandon()
