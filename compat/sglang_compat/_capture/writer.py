"""Delivers finished samples from a thread of its own, while the next pass runs."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from .._base.errors import CompatError

Receipt = dict[str, Any]
_POLL_SECONDS = 0.05


class Job:
    """`deliver` gets a function that says whether the job has been given up meanwhile."""

    def __init__(self, deliver: Callable[[Callable[[], bool]], Receipt]) -> None:
        self.deliver = deliver
        self.receipt: Receipt | None = None
        self.done = threading.Event()


class Writer:
    """One job at a time. The scheduler waits for each batch's jobs, so the queue stays short."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._queue: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._busy_since: float | None = None
        threading.Thread(target=self._work, name="capture-writer", daemon=True).start()

    def submit(self, job: Job) -> Job:
        if self._is_stuck():  # queued, its tensors would stay for as long as the sink is stuck
            self._finish(job, self._timed_out())
        else:
            self._queue.put(job)
        return job

    def wait(self, job: Job, deadline: float) -> Receipt:
        """`deadline` is on the clock of `time.monotonic`."""
        while not job.done.wait(_POLL_SECONDS):
            if self._is_stuck():
                self._finish(job, self._timed_out())
            elif time.monotonic() > deadline:
                error = "The sink is too slow for this batch. Send fewer samples at a time."
                self._finish(job, {"error": error})
        assert job.receipt is not None
        return job.receipt

    def _is_stuck(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > self._timeout

    def _timed_out(self) -> Receipt:
        error = (
            f"The sink has not finished a write within {self._timeout:g} s. "
            "Check the store, or start the server with a longer sink timeout."
        )
        return {"error": error}

    def _finish(self, job: Job, receipt: Receipt) -> None:
        """Only a job's first receipt counts."""
        with self._lock:
            if not job.done.is_set():
                job.receipt = receipt
                job.done.set()

    def _work(self) -> None:
        while True:
            self._run(self._queue.get())

    def _run(self, job: Job) -> None:
        if job.done.is_set():
            return
        self._busy_since = time.monotonic()
        try:
            self._finish(job, job.deliver(job.done.is_set))
        except CompatError as error:
            self._finish(job, {"error": str(error)})
        except BaseException as error:  # even a sink that calls sys.exit
            logging.getLogger(__name__).warning("A sample was not stored: %r", error)
            self._finish(job, {"error": f"Not stored: {type(error).__name__}: {error}"})
        finally:
            self._busy_since = None
