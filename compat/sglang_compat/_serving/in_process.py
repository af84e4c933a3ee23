"""The transport to an `Engine`. It calls SGLang's own handlers, with no socket and no HTTP.

So a call means the same on an engine as on a server, on every release.
"""

from __future__ import annotations

import asyncio
import importlib.util
import logging
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import unquote

from .._base.errors import ServerStoppedError, refusal
from .._base.tasks import in_background
from .._client.connection import Connection
from .._client.core import Peer
from .._client.transport import Head
from .._releases import get_release
from .._runtime.symbols import optional
from .app import attach
from .engine_loop import EngineLoop
from .engine_watch import EngineWatch
from .layer import entry

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HANDLERS = "sglang.srt.entrypoints.http_server"
_ATTRIBUTE = "sglang_compat_transport"
# An app does these when it starts. They are left to `http_app`.
_ONCE_IN_A_PROCESS = (
    "add_prometheus_middleware",
    "init_http_request_metrics",
    "process_tracing_init",
)
_END = {"type": "http.response.body"}


def peer_of(engine: Any, timeout: float) -> Peer:
    """It needs no key, since the caller holds the engine."""
    if _ATTRIBUTE not in vars(engine):
        setattr(engine, _ATTRIBUTE, _InProcess(engine))
    connection = Connection(getattr(engine, _ATTRIBUTE), "engine", timeout)
    written_for = entry.plan_of(engine.tokenizer_manager).written_for
    return Peer(connection, str(get_release().version), written_for=written_for)


class _InProcess:
    def __init__(self, engine: Any) -> None:
        self._app, self._watch = _PrivateApp(engine), EngineWatch(engine)
        self.run = EngineLoop(engine).run

    def exchange(self) -> _Exchange:
        return _Exchange(self._app, self._watch)

    def __reduce__(self) -> NoReturn:
        message = "A client of an engine cannot leave its process. Serve the engine with http_app."
        raise refusal("unsupported", "engine", message)


class _PrivateApp:
    """The handlers find their engine in a global of their module, so each engine gets a copy."""

    def __init__(self, engine: Any) -> None:
        spec: Any = importlib.util.find_spec(_HANDLERS)
        server, manager = importlib.util.module_from_spec(spec), engine.tokenizer_manager
        policy = asyncio.get_event_loop_policy()
        spec.loader.exec_module(server)
        asyncio.set_event_loop_policy(policy)  # it has set a new one, which knows no thread's loop
        vars(server).update(dict.fromkeys(_ONCE_IN_A_PROCESS, lambda *args, **kwargs: None))
        self._app = server.app
        self._app.user_middleware.clear()  # keys, CORS and HTTP metrics
        if find_manager := optional("entrypoints.v1_loads._get_tokenizer_manager"):
            self._app.dependency_overrides[find_manager] = lambda: manager
        attach(server, engine)
        self._starting = asyncio.Lock()
        self._has_started = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._starting:
            if not self._has_started:
                # Its start makes the objects that some handlers need, and they outlive its end.
                async with self._app.router.lifespan_context(self._app):
                    self._has_started = True
        await self._app(scope, receive, send)


class _Exchange:
    def __init__(self, app: ASGIApp, watch: EngineWatch) -> None:
        self._app, self._watch = app, watch
        self._has_left = asyncio.Event()
        self._unread: list[Message] = []
        self._sent: asyncio.Queue[Message] = asyncio.Queue()

    async def start(self, method: str, target: str, headers: dict[str, str], body: bytes) -> Head:
        path, _, query = target.partition("?")
        scope = {
            "type": "http",
            "method": method,
            "path": unquote(path),
            "query_string": query.encode(),
            "headers": [(name.lower().encode(), value.encode()) for name, value in headers.items()],
        }
        self._unread.append({"type": "http.request", "body": body})
        # A task of its own: cancelled halfway, a handler would leave the engine's state torn.
        in_background(self._serve(scope))
        start = await self._next_message()
        if start is _END:
            raise ConnectionResetError("the handler ended without a reply")
        return Head(start["status"], {n.decode(): value.decode() for n, value in start["headers"]})

    async def read(self) -> bytes:
        while not (message := await self._next_message()).get("body") and message.get("more_body"):
            pass
        return bytes(message.get("body", b""))

    async def close(self) -> None:
        self._has_left.set()

    async def _serve(self, scope: Scope) -> None:
        try:
            await self._app(scope, self._receive, self._sent.put)
        except ServerStoppedError:
            pass  # the caller gets its own
        except Exception:  # as a server does; the handler has answered 500 if it still could
            logging.getLogger(__name__).exception("%s failed in the engine", scope["path"])
        finally:
            self._sent.put_nowait(_END)

    async def _next_message(self) -> Message:
        with self._watch.guarding():
            return await self._sent.get()

    async def _receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._has_left.wait()
        return {"type": "http.disconnect"}
