"""A worker extension for `capture_server.py`: the CPU time of capture on the scheduler's thread."""

from __future__ import annotations

import time
from collections.abc import Callable

from sglang_compat._capture import recorder, scheduler, states
from sglang_compat._runtime.inspection import wrap_call, wrap_method


class Timer:
    def __init__(self, _worker: object) -> None:
        self._seconds = 0.0
        wrap_call(scheduler, "mark_for_capture", self._timed)
        wrap_call(recorder, "states_of_pass", self._timed)
        wrap_method(states.HostStates, "add", self._timed)
        for name in ("_find_rows", "_deliver"):
            wrap_method(recorder.Recorder, name, self._timed)

    def seconds(self) -> float:
        return self._seconds

    def _timed(self, call: Callable[..., object], *args: object) -> object:
        start = time.thread_time()
        result = call(*args)
        self._seconds += time.thread_time() - start
        return result
