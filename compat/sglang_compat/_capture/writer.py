"""Delivers finished samples from threads of its own. The scheduler never waits for them."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from .._base.errors import CompatError

Receipt = dict[str, Any]
Job = Callable[[Callable[[], bool]], Receipt]  # it may ask whether it has been given up meanwhile
_POLL_SECONDS = 0.1


def failed(error: object) -> Receipt:
    """Another try may work."""
    return {"error": str(error), "status": "failed"}


def invalid(error: object) -> Receipt:
    """The prompt itself is at fault."""
    return {"error": str(error), "status": "invalid"}


def in_thread(work: Callable[..., None], *args: object) -> None:
    threading.Thread(target=work, args=args, name="capture", daemon=True).start()


class Writer:
    """Its queue is short, since the HTTP process admits only so many prompts at a time."""

    def __init__(self, threads: int, timeout: float | None = None) -> None:
        self._queue: queue.SimpleQueue[tuple[Job, Future[Receipt]]] = queue.SimpleQueue()
        self._started: dict[Future[Receipt], float] = {}
        for _ in range(threads):
            in_thread(self._work)
        if timeout is not None:
            in_thread(self._watch, threads, timeout)

    def submit(self, job: Job, report: Callable[[Receipt], None]) -> None:
        """`report` is called once, on one of the writer's threads."""
        future: Future[Receipt] = Future()
        future.add_done_callback(lambda done: report(done.result()))
        self._queue.put((job, future))

    def _work(self) -> None:
        while True:
            self._run(*self._queue.get())

    def _run(self, job: Job, future: Future[Receipt]) -> None:
        self._started[future] = time.monotonic()
        try:
            receipt = job(future.done)
        except CompatError as error:
            receipt = invalid(error)
        except BaseException as error:  # even a sink that calls sys.exit
            logging.getLogger(__name__).warning("A sample was not stored: %r", error)
            receipt = failed(f"Not stored: {type(error).__name__}: {error}")
        del self._started[future]
        _finish(future, receipt)

    def _watch(self, threads: int, timeout: float) -> None:
        timed_out = failed(
            f"The sink has not finished a write within {timeout:g} s. "
            "Check the store, or start the server with a longer sink timeout."
        )
        while True:
            time.sleep(_POLL_SECONDS)
            earliest = time.monotonic() - timeout
            late = [future for future, since in self._started.copy().items() if since < earliest]
            for future in late:
                _finish(future, timed_out)
            with suppress(queue.Empty):
                for _ in range(self._queue.qsize() if len(late) == threads else 0):
                    _finish(self._queue.get_nowait()[1], timed_out)


def _finish(future: Future[Receipt], receipt: Receipt) -> None:
    with suppress(InvalidStateError):  # only a job's first receipt counts
        future.set_result(receipt)
