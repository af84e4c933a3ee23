"""HTTP calls to one server: keys, timeouts, and failures as `ServerError`."""

from __future__ import annotations

import http.client
import json
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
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

_LONGEST_MESSAGE = 2000
_REMEDIES = {
    401: "Give the server's api_key, or its admin_api_key for an admin route.",
    403: "Start the server with admin_api_key, and give the same key here.",
}


@dataclass
class Connection:
    """Holds no socket, so threads may share it. It uses no proxy."""

    url: str
    timeout: float
    api_key: str | None = field(default=None, repr=False)
    admin_api_key: str | None = field(default=None, repr=False)
    certificate: str | None = None  # the server's own, for a server that we launched

    def __post_init__(self) -> None:
        self.url = checked_url(self.url)
        self.timeout = checked_timeout(self.timeout)
        check_key("api_key", self.api_key)
        check_key("admin_api_key", self.admin_api_key)

    def call(
        self,
        method: str,
        target: str,
        payload: Any = None,
        *,
        as_admin: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """The reply: decoded if it is JSON, and else as text. `target` may have a query."""
        with self.open(method, target, payload, as_admin=as_admin, timeout=timeout) as response:
            reply = _decoded(response)
        if isinstance(reply, dict) and reply.get("success") is False:
            raise self._failure(target, response.status, reply)
        return reply

    def optional_info(self, route: str) -> dict[str, Any]:
        """The reply of a route that only some servers have. It is empty on the others."""
        try:
            info = self.call("GET", route)
        except RequestRefusedError:  # a gateway has its own answers for a route that it hides
            return {}
        return info if isinstance(info, dict) else {}

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        payload: object = None,
        *,
        as_admin: bool = False,
        timeout: float | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """A successful response whose body is still to be read."""
        seconds = self.timeout if timeout is None else checked_timeout(timeout)
        body = None if payload is None else _encoded(target, payload)
        keys = self._keys_to_try(as_admin)
        try:
            for key in keys:
                with closing(self._socket(seconds)) as socket:
                    socket.request(method, urlsplit(self.url).path + target, body, _headers(key))
                    response = socket.getresponse()
                    # A patched build may guard a route with the other key.
                    if response.status == 401 and key != keys[-1]:
                        continue
                    if not 200 <= response.status < 300:
                        raise self._failure(target, response.status, _decoded(response))
                    yield response
                    return
        except TimeoutError as error:
            text = (
                f"{self.url}{target} did not answer within {seconds:g} s. Give a longer timeout, "
                "or check that the server is not paused or stuck."
            )
            raise ServerTimeoutError(text, route=_route(target)) from error
        except (OSError, http.client.HTTPException) as error:
            text = f"No answer from {self.url}{target}: {error!r}. Check that the server is up."
            raise ServerStoppedError(self._scrubbed(text), route=_route(target)) from error

    def _keys_to_try(self, as_admin: bool) -> list[str | None]:
        """The keys to try, the likely one first. None is a request without a key."""
        candidates = [self.api_key, self.admin_api_key]
        if as_admin:
            candidates.reverse()
        keys: list[str | None] = []
        for key in candidates:
            if key and key not in keys:
                keys.append(key)
        return keys or [None]

    def _socket(self, seconds: float) -> http.client.HTTPConnection:
        parts = urlsplit(self.url)
        if parts.scheme == "http":
            return http.client.HTTPConnection(parts.netloc, timeout=seconds)
        context = ssl.create_default_context(cafile=self.certificate)
        if self.certificate:  # that one certificate is trusted, whatever name it carries
            context.check_hostname = False
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return http.client.HTTPSConnection(parts.netloc, timeout=seconds, context=context)

    def _failure(self, target: str, status: int, reply: object) -> ServerError:
        message = printable(self._scrubbed(_message_in(reply))[:_LONGEST_MESSAGE]).strip()
        route = _route(target)
        text = f"{route} failed with status {status}: {message or 'no message'}"
        if status in _REMEDIES:
            text = f"{text.rstrip('.')}. {_REMEDIES[status]}"
        return RequestRefusedError(text, route=route, status=status, message=message)

    def _scrubbed(self, text: str) -> str:
        return scrub(text, [key for key in (self.api_key, self.admin_api_key) if key])


def _route(target: str) -> str:
    return target.partition("?")[0]


def _headers(key: str | None) -> dict[str, str]:
    authorization = {"Authorization": f"Bearer {key}"} if key else {}
    return {"Content-Type": "application/json", **authorization}


def _encoded(target: str, payload: object) -> bytes:
    def as_list(value: object) -> object:
        if hasattr(value, "tolist"):  # tensors and arrays
            return value.tolist()
        raise TypeError(f"a {type(value).__name__} is not JSON")

    try:
        return json.dumps(payload, default=as_list, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        message = f"Cannot send this to {target}: {error}. Use strings, numbers, lists and dicts."
        raise refusal("invalid", "payload", message) from None


def _decoded(response: http.client.HTTPResponse) -> object:
    body = response.read()
    if "json" in response.getheader("Content-Type", ""):
        try:
            return json.loads(body)
        except ValueError:
            if response.status < 300:
                raise http.client.IncompleteRead(b"") from None
    return body.decode(errors="replace") or None


def _message_in(reply: object) -> str:
    if isinstance(reply, dict):
        for name in ("message", "error", "detail"):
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
