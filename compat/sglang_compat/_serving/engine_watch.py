"""Once an engine has a client, the death of a worker raises in each call, and the caller lives.

SGLang would end the caller's process, or on older releases leave its calls waiting for ever.
"""

from __future__ import annotations

import asyncio
import faulthandler
import functools
import inspect
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from .._base.errors import ServerStoppedError
from .._runtime.inspection import wrap_call
from .._runtime.resolution import lookup_in
from .engine_processes import EngineProcesses, end_all_engines, is_running

_POLL_SECONDS = 0.2
_ENDLESS_TASKS = ("handle_loop", "sigterm_watchdog", "watch_load_thread")
_HAS_STOPPED = (
    "The engine has stopped: it was shut down, or one of its workers died. "
    "The cause is in SGLang's log. Start a new engine."
)


class EngineWatch:
    def __init__(self, engine: Any) -> None:
        self._has_stopped = False
        self._waiting: set[asyncio.Task[Any]] = set()
        manager = engine.tokenizer_manager
        processes: EngineProcesses | None = getattr(engine, "sglang_compat_processes", None)
        if processes is None:  # the caller built it without us, so its workers are not known
            return
        # Elastic expert parallelism is made to lose schedulers.
        if lookup_in(manager.server_args)("elastic_ep_backend") not in (None, "none"):
            return
        self._guard_calls_of(manager)
        _outlive_a_crash(manager, processes)
        arguments = (processes, processes.workers())
        threading.Thread(target=self._watch, args=arguments, name="engine", daemon=True).start()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """What the task awaits in the block raises, once the engine has stopped."""
        task: Any = asyncio.current_task()
        is_outermost = task not in self._waiting
        self._waiting.add(task)
        try:
            if self._has_stopped:
                raise ServerStoppedError(_HAS_STOPPED)
            yield
        except asyncio.CancelledError:
            if not self._has_stopped:
                raise
            if sys.version_info >= (3, 11):
                task.uncancel()
            raise ServerStoppedError(_HAS_STOPPED) from None
        finally:
            if is_outermost:
                self._waiting.discard(task)

    def _guard_calls_of(self, manager: Any) -> None:
        """The engine's own methods and `http_app` call these too."""

        async def call(work: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
            with self.guarding():
                return await work(*args, **kwargs)

        async def generate(
            work: Callable[..., AsyncGenerator[Any, None]], *args: Any, **kwargs: Any
        ) -> AsyncIterator[Any]:
            async with aclosing(work(*args, **kwargs)) as replies:
                while (reply := await call(anext, replies, None)) is not None:
                    yield reply

        wrap_call(manager, "generate_request", generate)
        for name, _ in inspect.getmembers(type(manager), inspect.iscoroutinefunction):
            if not name.startswith("_") and name not in _ENDLESS_TASKS:
                wrap_call(manager, name, call)

    def _watch(self, processes: EngineProcesses, workers: list[Any]) -> None:
        while workers and all(map(is_running, workers)):
            time.sleep(_POLL_SECONDS)
        self._has_stopped = True
        for task in list(self._waiting):
            with suppress(RuntimeError):  # its loop is closed
                task.get_loop().call_soon_threadsafe(self._interrupt, task)
        processes.end()

    def _interrupt(self, task: asyncio.Task[Any]) -> None:
        if task in self._waiting:
            task.cancel()


def _outlive_a_crash(manager: Any, processes: EngineProcesses) -> None:
    """SGLang reports one to the caller's process with SIGQUIT."""
    processes.raises_after_a_crash = True
    if watchdog := getattr(manager, "_subprocess_watchdog", None):
        watchdog.stop()
    if signal.getsignal(signal.SIGQUIT) is signal.SIG_DFL:  # it started off the main thread
        _end_engines_at_sigquit()


@functools.cache
def _end_engines_at_sigquit() -> None:
    """A scheduler that has crashed may never exit. Any thread may set `faulthandler`'s handler."""
    from_handler, to_listener = os.pipe()

    def listen() -> None:
        while os.read(from_handler, 1 << 16):
            end_all_engines()

    faulthandler.register(signal.SIGQUIT, to_listener, all_threads=False)
    threading.Thread(target=listen, name="engine", daemon=True).start()
