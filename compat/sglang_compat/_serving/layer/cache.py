"""The prefix cache of a scheduler whose weights change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._runtime.inspection import after_method, wrap_method
from ..._runtime.symbols import sglang


def guard_flushes() -> None:
    """In each scheduler. Newer releases look for every running request themselves."""
    scheduler = sglang("managers.scheduler.Scheduler")
    if not hasattr(scheduler, "is_fully_idle"):
        wrap_method(scheduler, "flush_cache", _flush_if_idle)


def _flush_if_idle(flush: Callable[[Any], object], scheduler: Any) -> bool:
    """SGLang dies of a flush between two chunks of a prompt, or drops a request just prefilled."""
    newest = scheduler.last_batch.reqs if scheduler.last_batch else ()
    is_idle = scheduler.chunked_req is None and all(request.finished() for request in newest)
    return is_idle and bool(flush(scheduler))


class Cache:
    """Keeps new requests from what was cached with earlier weights."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._passes_when_cleared = 0
        self._suffix = ""

    def invalidate(self, wants_flush: bool) -> None:
        scheduler = self._scheduler
        has_old_entries = scheduler.forward_ct != self._passes_when_cleared
        if (wants_flush or has_old_entries) and not scheduler.flush_cache() and has_old_entries:
            self._change_keys()
        self._passes_when_cleared = scheduler.forward_ct

    def _change_keys(self) -> None:
        """Running requests keep their entries. All others get a key that no entry has."""
        if not self._suffix:
            after_method(sglang("managers.schedule_batch.Req"), "__init__", self._add_suffix)
        self._suffix = f"|weights-{self._scheduler.forward_ct}"
        grammars = getattr(self._scheduler, "grammar_manager", self._scheduler)
        for request in (*self._scheduler.waiting_queue, *getattr(grammars, "grammar_queue", ())):
            self._add_suffix(request)

    def _add_suffix(self, request: Any) -> None:
        request.extra_key = f"{request.extra_key or ''}{self._suffix}"
