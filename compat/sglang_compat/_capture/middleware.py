"""Runs in the HTTP process: an ASGI middleware just inside SGLang's own, so behind its keys."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._base.errors import CompatError, refusal
from . import routes
from .prompts import Prompts
from .service import Service
from .spec import FIELD, INFO_ROUTE, Description
from .wire import (
    CAPTURE_ROUTE,
    IDENTITY_HEADER,
    LARGEST_BODY,
    PIECE,
    STORE_ROUTES,
    frame_header,
    identity_of,
    probe_ids,
)

_STALL_SECONDS = 120  # a caller who reads nothing holds memory that others need
_UNFINISHED_BODY = {"type": "http.response.body", "more_body": True}
_TOO_LARGE = f"The request is larger than {LARGEST_BODY >> 20} MiB. Send fewer prompts."
_DESTINATIONS = {
    "/generate": "sink",
    CAPTURE_ROUTE: "caller",
    **{route: to for to, route in STORE_ROUTES.items()},
}


class CaptureMiddleware:
    def __init__(self, app: ASGIApp, service: Callable[[], Service], tests_at_start: bool) -> None:
        """An engine is tested at its first call, since the first event loop keeps it for good."""
        self._app, self._service, self._tests_at_start = app, service, tests_at_start

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, functools.partial(self._after_start_up, send))
            return
        method, path = scope.get("method"), scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            if (method, path) == ("GET", INFO_ROUTE):
                await _json(await self._described())(scope, receive, send)
                return
            if method in ("POST", "PUT") and path in _DESTINATIONS:
                body = await _read_body(receive)
                if body is None:
                    await _error(413, _TOO_LARGE)(scope, receive, send)
                    return
                request = _request_with_spec(body) if path == "/generate" else _parsed(body)
                if path != "/generate" or request is not None:
                    await self._handle(path, request, scope, receive, send)
                    return
                receive = _replaying(body, receive)
        except CompatError as error:
            await _error(400, str(error))(scope, receive, send)
            return
        await self._app(scope, receive, send)

    async def _after_start_up(self, send: Send, message: Message) -> None:
        if self._tests_at_start and message["type"] == "lifespan.startup.complete":
            await self._described()
        await send(message)

    async def _described(self) -> Description:
        """Nothing is captured until one prompt has passed every hook with correct states."""
        service = self._service()
        if service.description is not None:
            return service.description
        ids = probe_ids(service.manager.model_config.vocab_size)
        with ExitStack() as held:
            receipt, _, _ = await Prompts(service, "probe").capture(held, {"input_ids": ids})
        if "error" in receipt:
            text = f"The capture server's self-test failed: {receipt['error']}. Use load_target."
            raise refusal("unsupported", "model_path", text)
        return service.describe(receipt["description"])

    async def _handle(
        self, path: str, request: Any, scope: Scope, receive: Receive, send: Send
    ) -> None:
        description = await self._described()
        prompts = Prompts(self._service(), _DESTINATIONS[path])
        watching = asyncio.create_task(_abandon_on_disconnect(prompts, receive))
        try:
            if path == "/generate":
                rows = routes.split_generate(request)
                layers = description["layers"]
                replies = await asyncio.gather(*(routes.reply_to(r, prompts, layers) for r in rows))
                is_list = isinstance(request[FIELD], list)
                await _json(replies if is_list else replies[0])(scope, receive, send)
            else:
                split = routes.split_capture if path == CAPTURE_ROUTE else routes.split_generate
                await _Stream(send, prompts).run(split(request), description)
        finally:
            watching.cancel()
            prompts.abandon()


async def _abandon_on_disconnect(prompts: Prompts, receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    prompts.abandon()


async def _read_body(receive: Receive) -> bytes | None:
    """None if it is too large. It is still read to its end, or the client would see no reply."""
    parts = []
    size, has_more = 0, True
    while has_more:
        message = await receive()
        part, has_more = message.get("body", b""), message.get("more_body", False)
        size += len(part)
        if size <= LARGEST_BODY:
            parts.append(part)
    return b"".join(parts) if size <= LARGEST_BODY else None


def _parsed(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise refusal("invalid", "body", f"The request is not JSON: {error}.") from None


def _request_with_spec(body: bytes) -> dict[str, object] | None:
    if f'"{FIELD}"'.encode() not in body:
        return None
    request = _parsed(body)
    return request if isinstance(request, dict) and request.get(FIELD) is not None else None


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content, default=str), status, media_type="application/json")


def _error(status: int, message: str) -> Response:
    return _json({"error": {"message": message}}, status)


class _Stream:
    """A reply that sends each row's frame as soon as that row is done."""

    def __init__(self, send: Send, prompts: Prompts) -> None:
        self._send, self._prompts = send, prompts
        self._turn = asyncio.Lock()
        self._is_cut = False

    async def run(self, rows: Sequence[routes.Row], description: Description) -> None:
        identity = (IDENTITY_HEADER.encode(), identity_of(description).encode())
        headers = [(b"content-type", b"application/octet-stream"), identity]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await asyncio.gather(*map(self._send_row, range(len(rows)), rows))
        await self._send({"type": "http.response.body"})

    async def _send_row(self, index: int, row: routes.Row) -> None:
        with ExitStack() as held:
            receipt, reply, parts = await routes.answer_to(row, self._prompts, held)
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
