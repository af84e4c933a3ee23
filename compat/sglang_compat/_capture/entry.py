"""Puts capture into a server or an engine, in the process of its tokenizer manager."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from starlette.middleware import Middleware

from .._runtime.inspection import wrap_call
from .._runtime.symbols import sglang
from .channel import Inbox
from .middleware import CaptureMiddleware
from .scheduler import hook_scheduler, require_hook_points
from .service import Service
from .settings import Settings


class Entry:
    def __init__(self, settings: Settings, first_node: str | None) -> None:
        """Before SGLang starts."""
        require_hook_points()
        self._inbox, self._sink = Inbox(first_node), settings.sink
        self.hook = partial(hook_scheduler, settings, self._inbox.address)

    def into_server(self) -> None:
        server = sglang("entrypoints.http_server")
        middleware = self._middleware(lambda: server._global_state, tests_at_start=True)
        server.app.user_middleware.append(middleware)

    def into_engine(self, engine: Any) -> None:
        def shutdown(stop: Callable[[], None]) -> None:
            self.close()
            stop()

        engine.sglang_compat_middleware = [self._middleware(lambda: engine, tests_at_start=False)]
        wrap_call(engine, "shutdown", shutdown)

    def close(self) -> None:
        self._inbox.close()

    def _middleware(self, owner: Callable[[], Any], tests_at_start: bool) -> Middleware:
        service = cache(lambda: Service(owner().tokenizer_manager, self._inbox, self._sink))
        return Middleware(CaptureMiddleware, service=service, tests_at_start=tests_at_start)
