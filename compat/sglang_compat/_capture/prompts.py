"""Sends prompts through SGLang's tokenizer manager, and waits for their receipts."""

from __future__ import annotations

import asyncio
import json
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from .._base.tasks import in_background
from .._runtime.symbols import sglang
from .budget import Budget
from .service import Service
from .spec import Spec
from .wire import IMAGES, UPDATED
from .writer import Receipt, failed

_PAUSE_SECONDS = 0.05
_TRIES = 5  # for a prompt that meets a weight update
_LEAST_TOKENS = 64  # what a short prompt counts for, which limits their number
_TOKENS_OF_IMAGES = 2048  # a guess, since SGLang has not processed them yet
_ABORTED = "The request was aborted."

Reply = dict[str, Any]  # SGLang's own, or else only "error"


class Answer(NamedTuple):
    receipt: Receipt
    reply: Reply
    parts: Sequence[memoryview] = ()  # of a safetensors file, for the caller


class _Prompt(NamedTuple):
    rid: str
    inputs: dict[str, Any]
    sampling: dict[str, object]
    reply: asyncio.Future[Reply]


class Prompts:
    """The prompts of one HTTP request. Whatever goes wrong is an error for that prompt only."""

    def __init__(self, service: Service, to: str) -> None:
        self.service, self.to, self._manager = service, to, service.manager
        shared = service.for_sink if to == "sink" else service.for_callers
        # Half, so that one caller who reads slowly leaves room for the others.
        self._budgets = [shared] if to == "sink" else [Budget(shared.size // 2), shared]
        self._turn = asyncio.Lock()  # so that a request with many prompts starves no other
        self._next_batch: list[_Prompt] = []
        self._running: set[str] = set()
        self._is_abandoned = False

    async def capture(
        self,
        held: ExitStack,
        inputs: dict[str, Any],
        spec: Spec | None = None,
        images: str | None = None,
    ) -> Answer:
        """Until `held` closes, the states count as waiting, and the answer's parts are valid."""
        inbox = self.service.inbox
        tokens = max(len(inputs.get("input_ids", ())), _LEAST_TOKENS)
        tokens += _TOKENS_OF_IMAGES if "image_data" in inputs else 0
        async with self._turn:
            for budget in () if self._is_abandoned else self._budgets:
                await budget.take(tokens)
                held.callback(budget.give_back, tokens)
        for _try in range(_TRIES):
            rid = uuid.uuid4().hex
            coming = held.enter_context(inbox.expecting(rid))
            params = {inbox.address.mark: json.dumps([rid, self.to, spec])}
            params |= {IMAGES: images} if images else {}
            sampling = {"temperature": 0, "max_new_tokens": 1, "custom_params": params}
            # SGLang may refuse an image, and with it a whole batch.
            reply = await self._run(rid, inputs, sampling, alone="image_data" in inputs)
            if "error" in reply:
                return Answer(failed(reply["error"]), {})
            receipt, parts, _ = await asyncio.wrap_future(coming)
            if receipt.get("error") != UPDATED:
                break
        return Answer(receipt, reply, parts)

    async def generate(self, ids: list[int], sampling: dict[str, object]) -> Reply:
        """Ordinary generation. It goes alone, since SGLang may refuse `sampling`."""
        return await self._run(uuid.uuid4().hex, {"input_ids": ids}, sampling, alone=True)

    def abandon(self) -> None:
        self._is_abandoned = True
        for rid in list(self._running):
            self._manager.abort_request(rid)

    async def _run(
        self, rid: str, inputs: dict[str, Any], sampling: dict[str, object], *, alone: bool
    ) -> Reply:
        prompt = _Prompt(rid, inputs, sampling, asyncio.get_running_loop().create_future())
        if alone:
            await self._send([prompt])
            return await prompt.reply
        # Sent one by one, the first would start a pass of its own.
        self._next_batch.append(prompt)
        if len(self._next_batch) == 1:
            # In a task, so that the prompts that were started with this one join it.
            in_background(self._send_batch())
        return await prompt.reply

    async def _send_batch(self) -> None:
        batch, self._next_batch = self._next_batch, []
        await self._send(batch)

    async def _send(self, prompts: list[_Prompt]) -> None:
        error = _ABORTED
        waiting = {prompt.rid: prompt.reply for prompt in prompts}
        try:
            # Not in SGLang's own wait, where old releases cannot abort a request.
            while self._manager.is_pause and not self._is_abandoned:
                await asyncio.sleep(_PAUSE_SECONDS)
            if not self._is_abandoned:
                self._running.update(waiting)
                async for reply in self._manager.generate_request(_request(prompts), None):
                    rid = reply["meta_info"]["id"]
                    if rid in waiting and reply["meta_info"].get("finish_reason"):
                        self._running.discard(rid)
                        _settle(waiting.pop(rid), _finished(reply))
        except Exception as failure:
            error = str(getattr(failure, "detail", failure)) or repr(failure)
        finally:
            self._running.difference_update(waiting)
            for future in waiting.values():
                _settle(future, {"error": error})


def _settle(future: asyncio.Future[Reply], reply: Reply) -> None:
    if not future.done():
        future.set_result(reply)


def _request(prompts: list[_Prompt]) -> Any:
    request = sglang("managers.io_struct.GenerateReqInput")
    if len(prompts) == 1:
        rid, inputs, sampling, _ = prompts[0]
        return request(**inputs, rid=rid, sampling_params=sampling)
    return request(
        input_ids=[prompt.inputs["input_ids"] for prompt in prompts],
        rid=[prompt.rid for prompt in prompts],
        sampling_params=[prompt.sampling for prompt in prompts],
        stream=True,  # then each reply comes when it is ready, and each prompt fails alone
    )


def _finished(reply: Reply) -> Reply:
    reason = reply["meta_info"]["finish_reason"]
    if reason.get("type") == "abort":
        return {"error": f"{_ABORTED} {reason.get('message') or ''}".strip()}
    return {name: value for name, value in reply.items() if name != "index"}
