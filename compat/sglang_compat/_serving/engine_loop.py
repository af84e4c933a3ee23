"""Brings calls from any thread or event loop to the one loop on which an engine answers.

SGLang reads an engine's replies on the first loop that uses it. On another, a call would hang.
"""

from __future__ import annotations

import asyncio
import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._base.errors import refusal
from .._client import waiting
from .._client.waiting import Result, Work

# By release, one of these says that the task which reads replies has started.
_HAS_STARTED = ("event_loop", "_chosen_loop", "no_create_loop")
_OWN_LOOP = (
    "A blocking call would stop the event loop that this engine answers on. "
    "Use connect_async there, or make the call in another thread."
)


class EngineLoop:
    def __init__(self, engine: Any) -> None:
        self._manager, self._pid = engine.tokenizer_manager, os.getpid()
        self._of_blocking_methods = getattr(engine, "loop", None)
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._runner: threading.Thread | None = None  # runs a loop that nothing else runs
        self._calls_on_runner = 0

    async def run(self, work: Work[Result]) -> Result:
        async def with_replies_read() -> Result:
            self._manager.auto_create_handle_loop()
            return await work

        try:
            loop = self._chosen()
        except BaseException:
            work.close()
            raise
        if loop is waiting.running_loop():
            return await with_replies_read()
        with self._kept_running(loop):
            return await waiting.on_loop(loop, with_replies_read())

    def _chosen(self) -> asyncio.AbstractEventLoop:
        if os.getpid() != self._pid:
            message = "An engine answers only the process that started it. Serve it with http_app."
            raise refusal("unsupported", "engine", message)
        running = waiting.running_loop()
        with self._lock:
            loop = getattr(self._manager, "event_loop", None) or self._loop
            if loop is not None and loop.is_closed():  # as after asyncio.run
                _forget(loop, self._manager)
                loop = None
            self._loop = loop = loop or running or self._loop_for_blocking_calls()
        if loop is running and waiting.is_blocking():
            raise refusal("conflict", "engine", _OWN_LOOP)
        return loop

    def _loop_for_blocking_calls(self) -> asyncio.AbstractEventLoop:
        """That of `engine.generate`, so that the caller can use both."""
        try:
            loop = self._of_blocking_methods or asyncio.get_event_loop()
        except RuntimeError:  # this thread has none
            return asyncio.new_event_loop()
        return asyncio.new_event_loop() if loop.is_closed() else loop

    @contextmanager
    def _kept_running(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """A loop that stood still is left standing still, since its owner may run it next."""
        with self._lock:
            if self._runner is None and not loop.is_running():
                self._runner = threading.Thread(target=loop.run_forever, name="engine", daemon=True)
                self._runner.start()
            runner = self._runner
            self._calls_on_runner += runner is not None
        try:
            yield
        finally:
            with self._lock:
                self._calls_on_runner -= runner is not None
                if runner is not None and not self._calls_on_runner:
                    loop.call_soon_threadsafe(loop.stop)
                    runner.join()
                    self._runner = None


def _forget(closed: asyncio.AbstractEventLoop, manager: Any) -> None:
    """Lets the engine start again on another loop."""
    for name in vars(manager).keys() & _HAS_STARTED:
        setattr(manager, name, None)
    # A lock refuses every loop but the first that waited for it, and SGLang keeps many.
    for item in gc.get_objects():
        if type(item) in (asyncio.Lock, asyncio.Condition, asyncio.Event) and item._loop is closed:
            item._loop = None
