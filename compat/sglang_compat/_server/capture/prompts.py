"""Sends one prompt with its order through SGLang's tokenizer manager, and returns the receipt."""

from __future__ import annotations

import json
import uuid
from typing import Any, NamedTuple

import torch

from ..._errors import refusal
from ..._runtime.builders import sglang
from ..._target.inputs import Limits, sequences_of
from . import pixels
from .messages import IMAGES, ORDER, RECEIPT, SALT
from .writer import Receipt

INPUTS = ("input_ids", "text", "image_data")


class Answer(NamedTuple):
    receipt: Receipt
    reply: dict[str, Any]  # SGLang's own, for the one token that it generates


def checked_inputs(inputs: dict[str, Any], limits: Limits, images: Any = None) -> dict[str, Any]:
    """An id outside the vocabulary would end the scheduler, and every other request with it."""
    ids, text = inputs.get("input_ids"), inputs.get("text")
    if inputs.get("image_data") and (limits.vision is None or limits.vision.problem):
        problem = limits.vision and limits.vision.problem
        raise refusal("unsupported", "image_data", problem or "This model takes no images here.")
    if ids is None:
        if not isinstance(text, str) or not text:
            raise refusal("invalid", "input_ids", "Give input_ids or text, and not an empty one.")
        return inputs
    is_list = isinstance(ids, list) and set(map(type, ids)) == {int}
    if text is not None or not is_list or max(map(abs, ids)) >= 2**63:
        message = "input_ids must be a list of token ids, not empty, and without text beside it."
        raise refusal("invalid", "input_ids", message)
    with_images = images is not None or bool(inputs.get("image_data"))
    sequences_of(torch.tensor([ids]), None, limits, with_images=with_images)
    if images is not None:
        pixels.decoded(images, ids, limits)
    return inputs


class Prompts:
    """The prompts of one HTTP request."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._running: set[str] = set()
        self.is_abandoned = False

    async def run(
        self, inputs: dict[str, Any], order: dict[str, Any], images: str | None = None
    ) -> Answer:
        """Never raises: whatever goes wrong is an error for this prompt alone."""
        if self.is_abandoned:
            return Answer({"error": "The client has gone."}, {})
        rid = uuid.uuid4().hex
        params = {ORDER: json.dumps(order), SALT: rid, **({IMAGES: images} if images else {})}
        # One new token, since a request for none would lose its receipt.
        sampling = {"temperature": 0, "max_new_tokens": 1, "custom_params": params}
        self._running.add(rid)
        try:
            request = sglang("managers.io_struct").GenerateReqInput(
                **inputs, rid=rid, sampling_params=sampling
            )
            replies = [reply async for reply in self._manager.generate_request(request, None)]
        except Exception as error:
            return Answer({"error": str(getattr(error, "detail", error)) or repr(error)}, {})
        finally:
            self._running.discard(rid)
        meta = replies[-1]["meta_info"]
        entry = meta.pop(RECEIPT, None) or [None]
        receipt = entry[0] or {"error": f"No states were captured: {meta.get('finish_reason')}"}
        entry.clear()  # SGLang may keep this list, and with it the bytes
        return Answer(receipt, replies[-1])

    def abandon(self) -> None:
        self.is_abandoned = True
        for rid in list(self._running):
            self._manager.abort_request(rid)
