"""Stands before the schedulers, and lets requests pass only while the model is fit for them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from ..._base.errors import refusal
from ..._client.requests import MEDIA_FIELDS, check_token_ids
from ..._client.updates.state import MixedWeights
from ..._runtime.inspection import wrap_call

_POLL_SECONDS = 0.002

Result = TypeVar("Result")
Call = Callable[..., Awaitable[Any]]


class Gate:
    """It takes the place of the lock that each request holds while it runs."""

    def __init__(self, manager: Any) -> None:
        self._manager, self._lock, self._turn = manager, manager.model_update_lock, asyncio.Lock()
        self._holds = 0
        self._is_frozen = False  # paused, with requests that are to go on afterwards
        self.mixed = MixedWeights()
        self.released: set[str] = set()  # the parts of the GPU's memory that are freed
        manager.model_update_lock = self
        wrap_call(manager, "generate_request", self._generate)
        wrap_call(manager, "pause_generation", self._pause)
        wrap_call(manager, "continue_generation", self._continue)

    def __getattr__(self, name: str) -> object:
        return getattr(self._lock, name)

    @property
    def reader_lock(self) -> object:
        return self._admitted()

    def close(self) -> None:
        self._holds += 1

    async def open(self) -> None:
        self._holds -= 1
        async with self._manager.is_pause_cond:
            self._manager.is_pause_cond.notify_all()

    async def drain(self) -> None:
        """Waits for the running requests, unless a pause keeps them from ending."""
        while not self._is_frozen and await self._lock.is_locked():
            await asyncio.sleep(_POLL_SECONDS)

    async def in_turn(
        self, work: Callable[..., Awaitable[Result]], *args: object, **kwargs: object
    ) -> Result:
        """Calls that change the model run one by one, and end even if the caller leaves."""

        async def run() -> Result:
            async with self._turn:
                return await work(*args, **kwargs)

        self._manager.auto_create_handle_loop()
        return await asyncio.shield(run())

    @asynccontextmanager
    async def _admitted(self) -> AsyncIterator[None]:
        while True:
            async with self._lock.reader_lock:
                if self._is_open():
                    self._require_a_fit_model()
                    yield
                    return
            async with self._manager.is_pause_cond:
                await self._manager.is_pause_cond.wait_for(self._is_open)

    def _is_open(self) -> bool:
        return not self._holds and not self._manager.is_pause

    def _require_a_fit_model(self) -> None:
        self.mixed.raise_if_any()
        if self.released:
            parts = ", ".join(sorted(self.released))
            message = f"The memory for {parts} is released. Call resume_memory_occupation first."
            raise refusal("invalid", "resume_memory_occupation", message)

    def _generate(
        self, generate: Callable[..., object], obj: Any, *args: object, **kwargs: object
    ) -> object:
        if self.released and str(obj.rid).startswith("HEALTH_CHECK"):
            return self._ask_for_a_sign_of_life()
        vocabulary = self._manager.model_config.vocab_size
        if all(getattr(obj, name, None) is None for name in MEDIA_FIELDS):
            check_token_ids("input_ids", obj.input_ids, vocabulary)
        check_token_ids("token_ids_logprob", getattr(obj, "token_ids_logprob", None), vocabulary)
        return generate(obj, *args, **kwargs)

    async def _ask_for_a_sign_of_life(self) -> AsyncIterator[object]:
        """Any reply of a scheduler passes the health check, and this one needs no memory."""
        yield await asyncio.shield(self._manager.get_internal_state())

    async def _pause(self, pause: Call, obj: Any) -> None:
        if obj.mode == "abort" and await self._has_frozen_requests():  # SGLang would wait for ever
            message = "Paused requests cannot end. Call continue_generation, and then pause again."
            raise refusal("conflict", "mode", message)
        await pause(obj)
        self._is_frozen |= obj.mode != "abort"

    async def _continue(self, go_on: Call, obj: object) -> None:
        if await self._has_frozen_requests():  # those are past the gate
            if self._holds:
                message = "A weight update is open. End or cancel it, and then continue."
                raise refusal("conflict", "weight_update", message)
            self._require_a_fit_model()
        await go_on(obj)
        self._is_frozen = False

    async def _has_frozen_requests(self) -> bool:
        return self._is_frozen and await self._lock.is_locked()
