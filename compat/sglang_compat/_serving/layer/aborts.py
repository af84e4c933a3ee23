"""Runs in each scheduler. SGLang aborts by the start of an id, so `r1` would end `r10` too."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ..._runtime.inspection import wrap_method
from ..._runtime.symbols import sglang

_requests: weakref.WeakSet[Any] = weakref.WeakSet()


class _Spared(str):
    """The same id, which no abort matches."""

    def startswith(self, *_: object) -> bool:
        return False


def install() -> None:
    wrap_method(sglang("managers.schedule_batch.Req"), "__init__", _make_request)
    wrap_method(sglang("managers.scheduler.Scheduler"), "abort_request", _abort)


def _make_request(make: Callable[..., None], request: Any, *args: object, **kwargs: object) -> None:
    make(request, *args, **kwargs)
    _requests.add(request)


def _abort(abort: Callable[..., object], scheduler: object, order: Any) -> object:
    spared = {each: each.rid for each in _requests if _cuts_a_number(order.rid, each.rid)}
    for request, rid in spared.items():
        request.rid = _Spared(rid)
    try:
        return abort(scheduler, order)
    finally:
        for request, rid in spared.items():
            request.rid = rid


def _cuts_a_number(start: str | None, rid: object) -> bool:
    """Other starts may be meant, as `job` is for `job_0` and `job_1`."""
    if not start or not isinstance(rid, str) or rid == start or not rid.startswith(start):
        return False
    return rid[len(start) - 1 : len(start) + 1].isdigit()
