"""How a call waits. Each call is written once, as a coroutine that awaits only what is here.

On an event loop, these waits suspend the task. Under `run`, they block the thread instead, so the
coroutine needs no loop, and keeps the caller's thread, CUDA device and Ctrl-C.
"""

from __future__ import annotations

import asyncio
import functools
import os
import socket
import threading
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")
Work = Coroutine[Any, Any, Result]


class _ThisThread(threading.local):
    is_blocking = False


_this_thread = _ThisThread()


def is_blocking() -> bool:
    return _this_thread.is_blocking


def run(work: Work[Result]) -> Result:
    was_blocking, _this_thread.is_blocking = _this_thread.is_blocking, True
    try:
        work.send(None)
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        _this_thread.is_blocking = was_blocking
    raise RuntimeError(f"{work} awaited something that needs an event loop")


def iterated(items: AsyncGenerator[Result, None]) -> Generator[Result, None, None]:
    pid = os.getpid()

    def close() -> None:
        if os.getpid() == pid and not getattr(items, "ag_running", False):
            run(items.aclose())

    # Also at exit, while the loop's thread still runs. Later, it would wait for that for ever.
    close_once = weakref.finalize(items, close)
    try:
        while True:
            yield run(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        if os.getpid() == pid:  # a fork keeps its parent's stream, and never closes it
            close_once()


@contextmanager
def entered(manager: AbstractAsyncContextManager[Result]) -> Iterator[Result]:
    """For a manager that swallows no error."""
    value = run(manager.__aenter__())
    try:
        yield value
    except BaseException as error:
        run(manager.__aexit__(type(error), error, error.__traceback__))
        raise
    run(manager.__aexit__(None, None, None))


async def sleep(seconds: float) -> None:
    if is_blocking():
        time.sleep(seconds)
    else:
        await asyncio.sleep(seconds)


async def result_of(future: Future[Result]) -> Result:
    """If the caller leaves, the future is cancelled, unless it is already running."""
    try:
        return future.result() if is_blocking() else await asyncio.wrap_future(future)
    finally:
        future.cancel()


async def in_thread(work: Callable[[], Result]) -> Result:
    """For work that blocks. It gets a thread of its own, since a pool may be full."""
    if is_blocking():
        return work()
    future: Future[Result] = _running_future()

    def settle() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=settle, name="sglang-compat-call", daemon=True).start()
    return await result_of(future)


async def on_loop(loop: asyncio.AbstractEventLoop, work: Work[Result]) -> Result:
    """`work` may use all of asyncio. `loop` runs the calling task, or runs in another thread."""
    if loop is not running_loop():
        return await result_of(asyncio.run_coroutine_threadsafe(work, loop))
    if is_blocking():  # the garbage collector may close a stream on any thread
        work.close()
        raise RuntimeError("A blocking call cannot wait for the event loop of its own thread.")
    return await work


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def loop_for_sockets() -> asyncio.AbstractEventLoop:
    return _background_loop(os.getpid()) if is_blocking() else asyncio.get_running_loop()


class _BackgroundLoop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        """asyncio's pool takes no work once the main thread has ended, and others may go on."""
        return await in_thread(functools.partial(socket.getaddrinfo, *args, **kwargs))


_background_loops: dict[int, _BackgroundLoop] = {}


def _background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork copies no thread. Several threads may ask first."""
    if pid not in _background_loops:
        new = _BackgroundLoop()
        if _background_loops.setdefault(pid, new) is new:
            threading.Thread(target=new.run_forever, name="sglang-compat", daemon=True).start()
        else:
            new.close()
    return _background_loops[pid]


class Turns:
    """A lock for threads and for the tasks of any loop. They get it in the order of asking."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._last: Future[None] = Future()
        self._last.set_result(None)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        own = _running_future()
        with self._guard:
            earlier, self._last = self._last, own
        try:
            if not earlier.done():
                await result_of(earlier)
            yield
        finally:
            earlier.add_done_callback(lambda _: own.set_result(None))


def _running_future() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future
