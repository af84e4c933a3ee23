"""Keeps keys out of replies and of an engine's log, and limits the key that we make."""

from __future__ import annotations

import functools
import json
import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from .._base.redaction import scrub, without_keys
from .._releases import changes, get_release
from .._runtime.inspection import wrap_call
from .._runtime.symbols import sglang

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ROLLOUT_ROUTES = ("/abort_request", "/flush_cache")
_hidden_in_log: list[str] = []


def keep_rollout_routes_open() -> None:
    """For an admin key that the user did not ask for. They stay as they are without one.

    A router cannot send that key, and reports a refused flush as a partial success.
    """

    def decide(as_sglang_does: Callable[..., Any], **request: object) -> object:
        decision = as_sglang_does(**request)
        if decision.allowed or request["path"] not in _ROLLOUT_ROUTES:
            return decision
        return as_sglang_does(**{**request, "admin_api_key": None})

    if hasattr(auth := sglang("utils.auth"), "decide_request_auth"):
        wrap_call(auth, "decide_request_auth", decide)


def hide_in_replies() -> None:
    """Call it before SGLang's app starts."""
    if get_release().has(changes.SERVER_INFO_HIDES_KEYS):
        return
    from starlette.middleware import Middleware

    # Last is innermost, so it gets the reply before anything can compress it.
    sglang("entrypoints.http_server").app.user_middleware.append(Middleware(_RepliesWithoutKeys))


class _RepliesWithoutKeys:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The route has two names, and the app may be mounted below a prefix.
        if scope["type"] != "http" or "server_info" not in scope["path"]:
            await self._app(scope, receive, send)
            return
        messages: list[Message] = []

        async def hold(message: Message) -> None:
            messages.append(message)

        await self._app(scope, receive, hold)
        start, *parts = messages
        body = b"".join(part.get("body", b"") for part in parts)
        if body.startswith(b"{"):
            body = json.dumps(without_keys(json.loads(body))).encode()
        headers = [header for header in start["headers"] if header[0] != b"content-length"]
        await send({**start, "headers": [*headers, (b"content-length", b"%d" % len(body))]})
        await send({"type": "http.response.body", "body": body})


def hide_in_log(secrets: Iterable[str]) -> None:
    """From now on, in what SGLang logs in this process."""
    _hidden_in_log.extend(secrets)
    if _hidden_in_log:
        _scrub_new_records()


@functools.cache
def _scrub_new_records() -> None:
    """Not a filter on a handler: SGLang replaces the handlers, and the caller may add more."""
    make_record = logging.getLogRecordFactory()

    def make_scrubbed_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if str(record.name).partition(".")[0] == "sglang":
            _scrub_record(record)
        return record

    logging.setLogRecordFactory(make_scrubbed_record)


def _scrub_record(record: logging.LogRecord) -> None:
    try:
        text = record.getMessage()
    except (TypeError, ValueError):  # a wrong format, which must not raise in the code that logs
        text = f"{record.msg} {record.args}"
    record.msg, record.args = scrub(text, _hidden_in_log), ()
    if record.exc_info:
        traceback = logging.Formatter().formatException(record.exc_info)
        record.exc_text = scrub(traceback, _hidden_in_log)
