"""Sends prompts through SGLang's tokenizer manager, and returns the receipts."""

from __future__ import annotations

import asyncio
import json
import uuid
from typing import Any, NamedTuple

from .._runtime.symbols import sglang
from .protocols import Tokenizer, TokenizerManager
from .wire import DESTINATION, IMAGES, RECEIPT, SALT
from .writer import Receipt

_PAUSE_SECONDS = 0.05
_RESERVED_TOKENS = 8  # no release keeps more of the context for itself
_TASKS: set[asyncio.Task[None]] = set()  # the event loop alone would not keep them alive


class Answer(NamedTuple):
    receipt: Receipt
    reply: dict[str, Any]  # SGLang's own, for the one token that it generates


class _Prompt(NamedTuple):
    rid: str
    inputs: dict[str, object]
    sampling: dict[str, object]
    answer: asyncio.Future[Answer]


class Prompts:
    """The prompts of one HTTP request. Whatever goes wrong is an error for that prompt only."""

    def __init__(self, manager: TokenizerManager) -> None:
        self._manager = manager
        self._next_batch: list[_Prompt] = []
        self._running: set[str] = set()
        self._is_abandoned = False

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self._manager.tokenizer

    async def run(
        self, inputs: dict[str, object], destination: dict[str, Any], images: str | None = None
    ) -> Answer:
        rid = uuid.uuid4().hex
        params = {DESTINATION: json.dumps(destination), SALT: rid}
        if images:
            params[IMAGES] = images
        # One new token, since a request for none would lose its receipt.
        sampling = {"temperature": 0, "max_new_tokens": 1, "custom_params": params}
        prompt = _Prompt(rid, inputs, sampling, asyncio.get_running_loop().create_future())
        if not self._is_sure_to_be_accepted(inputs):
            await self._send([prompt])
            return await prompt.answer
        # Sent one by one, the first would start a pass of its own.
        self._next_batch.append(prompt)
        if len(self._next_batch) == 1:
            await asyncio.sleep(0)  # the prompts that were started with this one join it
            batch, self._next_batch = self._next_batch, []
            # In a task, so that this prompt's answer does not wait for the others.
            task = asyncio.create_task(self._send(batch))
            _TASKS.add(task)
            task.add_done_callback(_TASKS.discard)
        return await prompt.answer

    def abandon(self) -> None:
        self._is_abandoned = True
        for rid in list(self._running):
            self._manager.abort_request(rid)

    def _is_sure_to_be_accepted(self, inputs: dict[str, Any]) -> bool:
        """SGLang refuses a whole batch for one prompt."""
        longest: int = self._manager.max_req_input_len - _RESERVED_TOKENS
        return inputs.keys() == {"input_ids"} and len(inputs["input_ids"]) < longest

    async def _send(self, prompts: list[_Prompt]) -> None:
        error = "The request was aborted."
        waiting = {prompt.rid: prompt.answer for prompt in prompts}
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
                        waiting.pop(rid).set_result(_answer(reply))
        except Exception as failure:
            error = str(getattr(failure, "detail", failure)) or repr(failure)
        finally:
            self._running.difference_update(waiting)
            for answer in waiting.values():
                if not answer.done():
                    answer.set_result(Answer({"error": error}, {}))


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


def _answer(reply: dict[str, Any]) -> Answer:
    meta = reply["meta_info"]
    receipts = meta.pop(RECEIPT, None) or []
    if receipts and receipts[0]:
        receipt = receipts[0]
    else:
        receipt = {"error": f"No states were captured: {meta['finish_reason']}"}
    receipts.clear()  # SGLang may keep this list, and with it the bytes
    return Answer(receipt, {name: value for name, value in reply.items() if name != "index"})
