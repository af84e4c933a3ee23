"""The transport to a URL, with aiohttp."""

from __future__ import annotations

import asyncio
import io
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar

import aiohttp
from yarl import URL

from . import waiting
from .transport import Head
from .waiting import Result, Work

_MANY_SOCKETS = 65535  # as SGLang asks for itself
_SMALL_BODY = 1 << 16
_READ_BUFFER = 1 << 22  # hidden states come in large pieces


def allow_many_sockets() -> None:
    """Each running call has one, and many systems allow only 1,024 unless a process asks."""
    if sys.platform == "win32":  # it has no such limit
        return
    import resource

    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MANY_SOCKETS if most == resource.RLIM_INFINITY else min(_MANY_SOCKETS, most)
    if 0 <= allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


class Sockets:
    """Each call has a connection of its own, and nothing is open between calls.

    So no call waits for another, none fails on a connection that the server has closed meanwhile,
    and threads, event loops and forks can share this object. It uses no proxy.
    """

    def __init__(self, url: str, certificate: str | None) -> None:
        self._url, self._certificate = url, certificate

    def __reduce__(self) -> tuple[object, ...]:
        return Sockets, (self._url, self._certificate)

    def exchange(self) -> _Exchange:
        return _Exchange(self._url, self._tls if self._url.startswith("https") else True)

    async def run(self, work: Work[Result]) -> Result:
        return await waiting.on_loop(waiting.loop_for_sockets(), work)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self._certificate)
        if self._certificate:  # that one certificate is trusted, whatever name it carries
            context.check_hostname = False
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


class _Session:
    """The small calls that run on one event loop share it, since it takes time to make."""

    _shared: ClassVar[dict[asyncio.AbstractEventLoop, _Session]] = {}

    def __init__(self, for_small_calls: bool) -> None:
        self._users = 0
        # The side that closes first cannot reuse its port for a minute, so that is the server.
        # But if it closed during a long upload, its refusal would be lost.
        self.client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=for_small_calls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # none: the connection has its own
            read_bufsize=_READ_BUFFER,
        )
        self.client._retry_connection = False  # SGLang also acts on GET and PUT

    @classmethod
    def take(cls, is_small: bool) -> _Session:
        loop = asyncio.get_running_loop()
        if is_small and loop not in cls._shared:
            cls._shared[loop] = cls(True)
        session = cls._shared[loop] if is_small else cls(False)
        session._users += 1
        return session

    async def give_back(self) -> None:
        self._users -= 1
        if not self._users:
            if self._shared.get(loop := asyncio.get_running_loop()) is self:
                del self._shared[loop]
            await self.client.close()


class _Exchange:
    def __init__(self, url: str, tls: ssl.SSLContext | bool) -> None:
        self._url, self._tls = url, tls
        self._session: _Session | None = None
        self._response: aiohttp.ClientResponse | None = None

    async def start(self, method: str, target: str, headers: dict[str, str], body: bytes) -> Head:
        is_small = len(body) < _SMALL_BODY
        self._session = _Session.take(is_small)
        with _as_os_errors():
            self._response = await self._session.client.request(
                method,
                URL(f"{URL(self._url)}".rstrip("/") + target, encoded=True),
                headers=headers,
                data=(body or None) if is_small else io.BytesIO(body),
                allow_redirects=False,
                ssl=self._tls,
            )
        return Head(self._response.status, self._response.headers)

    async def read(self) -> bytes:
        assert self._response is not None
        with _as_os_errors():
            return await self._response.content.readany()

    async def close(self) -> None:
        if self._response is not None:
            self._response.close()
        session, self._session = self._session, None
        if session is not None:
            await session.give_back()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """aiohttp's own errors hold the request's headers, and with them the key."""
    try:
        yield
    except aiohttp.ClientConnectorCertificateError as error:
        raise error.certificate_error from None
    except aiohttp.ClientConnectorError as error:
        raise error.os_error from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
        raise ConnectionError(str(error)) from None
