"""An abort ends all answers of the request that it names, and no other request.

SGLang's scheduler matches the start of an id, so `r1` would end `r10`. Its tokenizer manager
ignores the id of a batch, and with `n` above 1 gives each answer an id that no caller knows.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ..._runtime.inspection import after_method, wrap_call, wrap_method
from ..._runtime.symbols import sglang

_PROMPT = "sglang_compat_prompt"
_requests: weakref.WeakSet[Any] = weakref.WeakSet()


def _names(given: str, rid: str) -> bool:
    """SGLang calls the prompts of the batch `job` `job_0`, `job_1` and so on."""
    batch, _, index = str(rid).rpartition("_")
    return rid == given or (batch == given and index.isdigit())


class _Prompt:
    """One with `n` above 1. It lives as long as the requests for its answers."""

    def __init__(self, rid: str) -> None:
        self.rid = rid
        self.is_aborted = False  # SGLang may still be caching it, and then sends the answers
        self.answers: list[str] = []

    def __reduce__(self) -> tuple[object, ...]:
        return str, (self.rid,)  # SGLang's dumps of requests must open without this library


class Aborts:
    """Runs beside the tokenizer manager."""

    def __init__(self, manager: Any) -> None:
        self._manager, self._abort = manager, manager.abort_request
        self._prompts: weakref.WeakSet[_Prompt] = weakref.WeakSet()
        wrap_call(manager, "_tokenize_one_request", self._tokenize)
        wrap_call(manager, "_wait_one_response", self._wait)
        manager.abort_request = self._abort_request
        manager.create_abort_task = self._after_stream

    def _abort_request(self, rid: str = "", abort_all: bool = False, **more: object) -> None:
        if abort_all:
            for prompt in self._prompts:
                prompt.is_aborted = True
        # If none runs here, it may be another tokenizer worker's, or still be on its way.
        if abort_all or not self._abort_running(rid, **more):
            self._abort(rid, abort_all, **more)

    def _abort_running(self, rid: str, **more: object) -> bool:
        running = self._manager.rid_to_state
        prompts = [prompt for prompt in self._prompts if _names(rid, prompt.rid)]
        for prompt in prompts:
            prompt.is_aborted = True
        if prompts:
            answers = [each for prompt in prompts for each in prompt.answers if each in running]
        else:
            answers = [rid] if rid in running else [each for each in running if _names(rid, each)]
        for each in answers:
            self._abort(each, **more)
        return bool(answers)

    def _after_stream(self, obj: Any) -> object:
        """SGLang's own task waits 2 s, and would then end a new request with the same id."""
        from starlette.background import BackgroundTask

        async def abort_the_rest() -> None:
            running = self._manager.rid_to_state
            if isinstance(obj.rid, list):
                for rid in obj.rid:
                    self._abort_running(rid)
            elif obj.rid in running and running[obj.rid].obj is obj:  # and is no duplicate
                self._abort(obj.rid)

        return BackgroundTask(abort_the_rest)

    def _tokenize(self, tokenize: Callable[..., object], obj: Any, *args: Any, **kw: Any) -> object:
        if isinstance(obj.sampling_params, dict) and obj.sampling_params.get("n") not in (None, 1):
            self._prompts.add(prompt := _Prompt(obj.rid))
            setattr(obj, _PROMPT, prompt)  # each answer is a copy of `obj`, with a new id
        return tokenize(obj, *args, **kw)

    def _wait(self, wait: Callable[..., object], obj: Any, *args: Any, **kwargs: Any) -> object:
        """SGLang calls it when it has sent a request."""
        if prompt := getattr(obj, _PROMPT, None):
            prompt.answers.append(obj.rid)
            if prompt.is_aborted:
                self._abort(obj.rid)
        return wait(obj, *args, **kwargs)


def install() -> None:
    """In each scheduler."""
    after_method(sglang("managers.schedule_batch.Req"), "__init__", _requests.add)
    wrap_method(sglang("managers.scheduler.Scheduler"), "abort_request", _abort_only_the_named)


class _Spared(str):
    """The same id, which no abort matches."""

    def startswith(self, *_: object) -> bool:
        return False


def _abort_only_the_named(abort: Callable[..., object], scheduler: object, order: Any) -> object:
    given = order.rid or ""
    alike = (each for each in _requests if given and str(each.rid).startswith(given))
    spared = {each: each.rid for each in alike if not _names(given, each.rid)}
    for request, rid in spared.items():
        request.rid = _Spared(rid)
    try:
        return abort(scheduler, order)
    finally:
        for request, rid in spared.items():
            request.rid = rid
