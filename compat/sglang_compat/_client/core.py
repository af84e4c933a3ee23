"""What every call of a client needs, and how a coroutine becomes a method of `Server`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from .._base.errors import ServerError
from .._base.redaction import without_keys
from .._releases import get_release
from . import waiting
from .connection import Connection, checked_timeout
from .fields import ControlReply, HttpMethod
from .identity import build_at, info_at
from .requests import Build, Request, Requests
from .updates.loads import CheckpointChoice


class OwnedProcess(Protocol):
    """The processes of a server that this program launched."""

    def stop(self) -> None: ...
    def explain(self, error: ServerError) -> ServerError | None: ...


@dataclass
class Peer:
    """What a client knows of its server. A pickled copy of the client gets this, and no more."""

    connection: Connection
    version: str
    checkpoint: CheckpointChoice = None
    written_for: str | None = None
    own_generate_fields: tuple[str, ...] = ()  # those that the server adds to SGLang's
    build: Build | None = None  # read by the first call


class Client:
    """What the two clients have in common without waiting."""

    def __init__(self, peer: Peer) -> None:
        self._peer, self._connection = peer, peer.connection

    @property
    def version(self) -> str:
        """The server's SGLang version."""
        return self._peer.version

    @property
    def url(self) -> str:
        """The server's address, or "engine"."""
        return self._connection.url

    @property
    def api_key(self) -> str | None:
        """The key for routes such as `/generate`."""
        return self._connection.api_key

    @property
    def admin_api_key(self) -> str | None:
        """The key for updates, pausing and memory. Pass it to `connect` in other processes."""
        return self._connection.admin_api_key

    @property
    def timeout(self) -> float:
        """The seconds that a call waits for the server. You can set it."""
        return self._connection.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._connection.timeout = checked_timeout(seconds)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r}, version={self.version!r})"

    def __reduce__(self) -> tuple[object, ...]:
        """A copy only connects. It does not own the server's processes."""
        return type(self), (self._peer,)


class Core(Client):
    """The base of each group of calls."""

    def __init__(self, peer: Peer, process: OwnedProcess | None = None) -> None:
        super().__init__(peer)
        self._process, self._release = process, get_release(peer.version)
        self._is_closed = False
        self._first_calls = waiting.Turns()
        self._known_requests: Requests | None = None

    async def request(
        self,
        route: str,
        payload: object = None,
        *,
        method: HttpMethod | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Call any route, with the method and the key that it takes on this release."""
        requests = await self._requests()
        return await self._ask(requests.build(route, payload, method), timeout)

    async def info(self) -> dict[str, Any]:
        """The server's options and state, with its API keys hidden."""
        info = await self._read_info("server_info")
        if "weight_version" in info:  # some releases report the one that they started with
            info["weight_version"] = await self.weight_version()
        return without_keys(info)

    async def weight_version(self) -> str | None:
        """The version that the last complete weight update set."""
        version: str | None = (await self._read_info("model_info")).get("weight_version")
        return version

    async def close(self) -> None:
        """Kill a launched server's processes. A server or engine from `connect` keeps running."""
        self._is_closed = True
        if self._process is not None:
            await waiting.in_thread(self._process.stop)

    async def _requests(self) -> Requests:
        if self._known_requests is None:
            peer = self._peer
            async with self._first_calls.take():
                with self._checked_call():
                    peer.build = peer.build or await build_at(self._connection)
            self._known_requests = self._known_requests or Requests(
                peer.version, peer.build, peer.written_for, peer.own_generate_fields
            )
        return self._known_requests

    async def _control(self, route: str, fields: Mapping[str, object] | None) -> ControlReply:
        reply: ControlReply = await self.request(route, fields)
        return reply

    async def _ask(self, request: Request, timeout: float | None = None) -> Any:
        """For a request from `Requests.build`."""
        requests = await self._requests()
        with requests.explaining(request):
            return requests.translated(request, await self._send(request, timeout))

    async def _send(self, request: Request, timeout: float | None = None) -> Any:
        with self._checked_call():
            return await self._connection.call(request, timeout)

    @contextmanager
    def _checked_call(self) -> Iterator[None]:
        """Refuses if closed. If a launched server has stopped, the error gets its log."""
        if self._is_closed:
            raise ServerError("This client is closed. Launch or connect again.")
        try:
            yield
        except ServerError as error:
            if self._process is not None and (stopped := self._process.explain(error)):
                raise stopped from error.__cause__
            raise

    async def _read_info(self, name: str) -> dict[str, Any]:
        with self._checked_call():
            return await info_at(self._connection, name)
