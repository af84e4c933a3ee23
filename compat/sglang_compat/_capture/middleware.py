"""Runs in the HTTP process: an ASGI middleware just inside SGLang's own, so behind its keys."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._base.errors import CompatError, refusal
from .._runtime.symbols import sglang
from .._serving.process.plan import SchedulerHook
from . import routes
from .prompts import Prompts
from .scheduler import hook_scheduler, require_hook_points
from .settings import Settings
from .spec import FIELD, INFO_ROUTE
from .wire import (
    CAPTURE_ROUTE,
    IDENTITY_HEADER,
    LARGEST_BODY,
    identity_of,
    limits_in,
    probe_ids,
)


def install(settings: Settings) -> SchedulerHook:
    require_hook_points()
    server = sglang("entrypoints.http_server")
    server.app.user_middleware.append(Middleware(CaptureMiddleware))
    return functools.partial(hook_scheduler, settings)


class CaptureMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, functools.partial(self._after_start_up, send))
            return
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        call = (scope.get("method"), path)
        if call == ("GET", INFO_ROUTE):
            await _json(self._description)(scope, receive, send)
        elif call in (("POST", "/generate"), ("PUT", "/generate"), ("POST", CAPTURE_ROUTE)):
            await self._handle_prompts(path, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _after_start_up(self, send: Send, message: Message) -> None:
        """The port opens only after one prompt has passed every hook with correct states."""
        if message["type"] == "lifespan.startup.complete":
            self._manager = sglang("entrypoints.http_server")._global_state.tokenizer_manager
            ids = probe_ids(self._manager.model_config.vocab_size)
            receipt, _ = await Prompts(self._manager).run({"input_ids": ids}, {"to": "probe"})
            if "error" in receipt:
                text = (
                    f"The capture server's self-test failed: {receipt['error']}. Use load_target."
                )
                raise refusal("unsupported", "model_path", text)
            self._description = receipt["description"]
            self._limits = limits_in(self._description)
        await send(message)

    async def _handle_prompts(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        body = await _read_body(receive)
        if body is None:
            text = f"The request is larger than {LARGEST_BODY >> 20} MiB. Send fewer prompts."
            await _error(413, text)(scope, receive, send)
            return
        try:
            if path == CAPTURE_ROUTE:
                await self._capture(routes.split_capture(_parsed(body)), receive, send)
            elif (request := _request_with_spec(body)) is not None:
                await _json(await self._store(request, receive))(scope, receive, send)
            else:
                await self._app(scope, _replaying(body, receive), send)
        except CompatError as error:
            await _error(400, str(error))(scope, receive, send)

    async def _store(self, request: dict[str, object], receive: Receive) -> object:
        samples, layers = routes.split_generate(request), self._description["layers"]
        async with self._prompts(receive) as prompts:
            rows = await asyncio.gather(
                *(routes.store_sample(prompts, *sample, self._limits, layers) for sample in samples)
            )
        return rows if isinstance(request[FIELD], list) else rows[0]

    async def _capture(self, rows: list[routes.Row], receive: Receive, send: Send) -> None:
        identity = (IDENTITY_HEADER.encode(), identity_of(self._description).encode())
        headers = [(b"content-type", b"application/octet-stream"), identity]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async with self._prompts(receive) as prompts:
            async for data in routes.stream_states(prompts, rows, self._limits):
                await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body"})

    @asynccontextmanager
    async def _prompts(self, receive: Receive) -> AsyncIterator[Prompts]:
        prompts = Prompts(self._manager)

        async def abandon_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            prompts.abandon()

        watching = asyncio.create_task(abandon_on_disconnect())
        try:
            yield prompts
        finally:
            watching.cancel()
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
