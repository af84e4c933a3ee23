"""Calls to one server: keys, timeouts, JSON, and failures as `ServerError`."""

from __future__ import annotations

import asyncio
import json
import sys
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from .._base.errors import (
    RequestRefusedError,
    ServerError,
    ServerStoppedError,
    ServerTimeoutError,
    refusal,
)
from .._base.redaction import printable, scrub
from .requests import Request
from .transport import Exchange, Head, Transport
from .waiting import Result, Work

if sys.version_info >= (3, 11):
    from asyncio import timeout as time_limit
else:
    from async_timeout import timeout as time_limit  # aiohttp installs it

TIMEOUTS = (TimeoutError, asyncio.TimeoutError)  # two classes on Python 3.10
_LONGEST_MESSAGE = 2000
_PARTLY_DONE = 206
_REMEDIES = {
    _PARTLY_DONE: (
        "A router could not do this on every worker, and it does not pass admin_api_key on. "
        "Connect to each worker, and call it there."
    ),
    401: "Give the server's api_key, or its admin_api_key for an admin route.",
    403: "Start the server with admin_api_key, and give the same key here.",
}


def connection_to(
    url: str,
    timeout: float,
    api_key: str | None = None,
    admin_api_key: str | None = None,
    certificate: str | None = None,  # the server's own, for a server that we launched
) -> Connection:
    from .sockets import Sockets  # aiohttp is slow to import, and a scheduler does not need it

    url = checked_url(url)
    return Connection(Sockets(url, certificate), url, timeout, api_key, admin_api_key)


@dataclass
class Connection:
    transport: Transport
    url: str
    timeout: float
    api_key: str | None = field(default=None, repr=False)
    admin_api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.timeout = checked_timeout(self.timeout)
        check_key("api_key", self.api_key)
        check_key("admin_api_key", self.admin_api_key)

    async def call(self, request: Request, timeout: float | None = None) -> Any:
        """The reply: decoded if it is JSON, and else as text."""
        async with self.open(request, timeout) as response:
            reply = await response.decoded()
        if isinstance(reply, dict) and reply.get("success") is False:
            raise self.failure(request.name, response.head.status, reply)
        return reply

    async def get(self, route: str, timeout: float | None = None) -> Any:
        return await self.call(Request("GET", route, None, as_admin=False), timeout)

    def open(self, request: Request, timeout: float | None = None) -> Response:
        """For `async with`. `timeout` is for each wait."""
        seconds = self.timeout if timeout is None else checked_timeout(timeout)
        return Response(self, request, seconds)

    def failure(self, route: str, status: int, reply: object) -> ServerError:
        message = printable(self._scrubbed(_message_in(reply))[:_LONGEST_MESSAGE]).strip()
        text = f"{route} failed with status {status}: {message or 'no message'}"
        if status in _REMEDIES:
            text = f"{text.rstrip('.')}. {_REMEDIES[status]}"
        return RequestRefusedError(text, route=route, status=status, message=message)

    def no_answer(self, route: str, seconds: float, cause: Exception) -> ServerError:
        if isinstance(cause, TIMEOUTS):
            text = (
                f"{route} at {self.url} did not answer within {seconds:g} s. Give a longer "
                "timeout, or check that the server is not paused or stuck."
            )
            return ServerTimeoutError(text, route=route)
        text = f"No answer from {route} at {self.url}: {cause!r}. Check that the server is up."
        return ServerStoppedError(self._scrubbed(text), route=route)

    def keys_to_try(self, as_admin: bool) -> list[str | None]:
        """The keys to try, the likely one first. None is a request without a key."""
        keys = (
            (self.admin_api_key, self.api_key) if as_admin else (self.api_key, self.admin_api_key)
        )
        return list(dict.fromkeys(filter(None, keys))) or [None]

    def _scrubbed(self, text: str) -> str:
        return scrub(text, [key for key in (self.api_key, self.admin_api_key) if key])


class Response:
    """A successful one, whose body is read inside the block.

    It is no generator, since asyncio would close it apart from a stream that is using it.
    """

    head: Head
    is_kept_open = False  # whoever sets it reads on after the block, and then calls `close`
    _exchange: Exchange

    def __init__(self, connection: Connection, request: Request, seconds: float) -> None:
        self._connection, self._request, self._seconds = connection, request, seconds
        self._transport = connection.transport
        self._unread = memoryview(b"")
        self._lines = deque([b""])

    async def __aenter__(self) -> Response:
        request = self._request
        body = b"" if request.payload is None else _encoded(request.name, request.payload)
        keys = self._connection.keys_to_try(request.as_admin)
        self._exchange = self._transport.exchange()
        try:
            await self._start(keys[0], body)
            # A patched build may guard a route with the other key. It has run nothing yet.
            if self.head.status == 401 and len(keys) > 1:
                await self.close()
                self._exchange = self._transport.exchange()
                await self._start(keys[1], body)
            status = self.head.status
            if not 200 <= status < 300 or status == _PARTLY_DONE:
                raise self._connection.failure(request.name, status, await self.decoded())
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self.is_kept_open:
            await self.close()
        if isinstance(error, (OSError, *TIMEOUTS)):
            raise self._connection.no_answer(self._request.name, self._seconds, error) from error

    async def close(self) -> None:
        await self._transport.run(self._exchange.close())

    async def read_into(self, place: memoryview) -> None:
        while place:
            self._unread = self._unread or memoryview(await self._next_piece())
            if not self._unread:
                raise ConnectionResetError("the reply was cut short")
            size = min(len(place), len(self._unread))
            place[:size] = self._unread[:size]
            place, self._unread = place[size:], self._unread[size:]

    async def decoded(self) -> object:
        pieces = []
        while piece := await self._next_piece():
            pieces.append(piece)
        body = b"".join(pieces)
        if "json" in self.head.headers.get("content-type", ""):
            try:
                return json.loads(body)
            except ValueError:
                if self.head.status < 300:
                    raise ConnectionResetError("the reply was cut short") from None
        return body.decode(errors="replace") or None

    async def next_event(self) -> Any:
        """Of a stream, or None at its end. SGLang writes each on one line."""
        while True:
            while len(self._lines) < 2:  # the last one is not complete
                if not (piece := await self._next_piece()):
                    raise ConnectionResetError("the stream was cut short")
                self._lines = deque((self._lines[0] + piece).split(b"\n"))
            name, _, data = self._lines.popleft().partition(b":")
            if name == b"data":
                return None if data.strip() == b"[DONE]" else json.loads(data)

    async def _start(self, key: str | None, body: bytes) -> None:
        method, target = self._request.method, self._request.target
        headers = _headers(key, self._request.headers)
        self.head = await self._wait_for(self._exchange.start, method, target, headers, body)

    async def _next_piece(self) -> bytes:
        return await self._wait_for(self._exchange.read)

    async def _wait_for(self, step: Callable[..., Work[Result]], *arguments: object) -> Result:
        async def in_time() -> Result:
            async with time_limit(self._seconds):
                return await step(*arguments)

        return await self._transport.run(in_time())


def _headers(key: str | None, others: Mapping[str, str]) -> dict[str, str]:
    authorization = {"Authorization": f"Bearer {key}"} if key else {}
    usual = {"Content-Type": "application/json", "User-Agent": "sglang-compat"}
    return {**usual, **others, **authorization}


def _encoded(route: str, payload: object) -> bytes:
    def as_list(value: object) -> object:
        if hasattr(value, "tolist"):  # tensors and arrays
            return value.tolist()
        if isinstance(value, (set, frozenset)):  # as SGLang's own stop_token_ids
            return list(value)
        raise TypeError(f"a {type(value).__name__} is not JSON")

    try:
        return json.dumps(payload, default=as_list, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        message = f"Cannot send this to {route}: {error}. Use strings, numbers, lists and dicts."
        raise refusal("invalid", "payload", message) from None


def _message_in(reply: object) -> str:
    if isinstance(reply, dict):
        for name in ("message", "error_message", "error", "detail"):
            if reply.get(name):
                return _message_in(reply[name])
    return " ".join(str(reply or "").split())


def checked_url(url: object) -> str:
    example = "Give one like 'http://127.0.0.1:30000'."
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() else None
        if parts and parts.port == 0:
            parts = None
    except ValueError:
        parts = None
    if not parts or parts.scheme not in ("http", "https") or not parts.hostname:
        raise refusal("invalid", "url", f"url is not the address of a server. {example}")
    if parts.username or parts.password or parts.query or parts.fragment:
        message = "url must not contain a user, password or query. Pass the key as api_key."
        raise refusal("invalid", "url", message)
    return parts.geturl().rstrip("/")


def checked_timeout(timeout: object, name: str = "timeout") -> float:
    if isinstance(timeout, (int, float)) and not isinstance(timeout, bool) and 0 < timeout < 1e9:
        return float(timeout)
    raise refusal("invalid", name, f"{name}={timeout!r} must be a number of seconds above 0.")


def check_key(name: str, key: object) -> None:
    """SGLang treats an empty key as no key, and would accept every request."""
    if key is None:
        return
    is_text = isinstance(key, str) and key.isascii() and key.isprintable() and key == key.strip()
    if not is_text or not key:
        message = (
            f"{name} must be an ASCII string, not empty, with no line break, and with no space "
            "at its start or end. For no key, pass None."
        )
        raise refusal("invalid", name, message)
