"""The prefix cache of a scheduler whose weights change."""

from __future__ import annotations

from typing import Any

from ..._runtime.inspection import after_method
from ..._runtime.symbols import sglang


class Cache:
    """Keeps new requests from what was cached with earlier weights."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._passes_when_cleared = 0
        self._suffix = ""
        if not hasattr(scheduler, "is_fully_idle"):
            self._flush, scheduler.flush_cache = scheduler.flush_cache, self._flush_between_prompts

    def invalidate(self, wants_flush: bool) -> None:
        scheduler = self._scheduler
        has_old_entries = scheduler.forward_ct != self._passes_when_cleared
        if (wants_flush or has_old_entries) and not scheduler.flush_cache() and has_old_entries:
            self._change_keys()
        self._passes_when_cleared = scheduler.forward_ct

    def _flush_between_prompts(self) -> bool:
        """Up to 0.5.9, SGLang flushes under a prompt that is paused between chunks, and dies."""
        return self._scheduler.chunked_req is None and bool(self._flush())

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
