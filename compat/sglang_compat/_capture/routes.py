"""The two ways to ask for states: SpecForge's field in /generate, and /capture."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import torch

from .._base.errors import CompatError, refusal
from .._model.inputs import Limits, sequences_of
from .prompts import Answer, Prompts
from .protocols import Tokenizer
from .spec import FIELD, MOST_PROMPTS, parse_spec
from .wire import decode_images, frame_header
from .writer import Receipt

# Limits on prompts that are running, or whose bytes a slow client has not read yet.
_TOKENS_IN_FLIGHT = 65536
_PROMPTS_IN_FLIGHT = 256
_IGNORED = ("extra_key", "sampling_params")  # the server sets its own
INPUTS = ("input_ids", "text", "image_data")


def split_generate(body: dict[str, Any]) -> list[tuple[dict[str, object], object]]:
    """The inputs and the spec of each prompt. Raises only for a fault of the whole request."""
    given = {name: value for name, value in body.items() if value not in (None, False)}
    if unsupported := given.keys() - {FIELD, *INPUTS, *_IGNORED}:
        name = min(unsupported)
        message = f"{name[:50]} cannot be used with {FIELD}. Give only {', '.join(INPUTS)}."
        raise refusal("unsupported", name, message)
    sampling = given.get("sampling_params", {})
    for params in sampling if isinstance(sampling, list) else [sampling]:
        if not isinstance(params, dict) or params.get("max_new_tokens", 1) not in (0, 1):
            message = f"A request with {FIELD} generates one token. Set max_new_tokens to 1."
            raise refusal("unsupported", "sampling_params", message)
    specs = body[FIELD]
    inputs = {name: given[name] for name in INPUTS if name in given}
    if not isinstance(specs, list):
        return [(inputs, specs)]
    for name, values in {FIELD: specs, **inputs}.items():
        _check_rows(name, values, len(specs))
    return [
        ({name: rows[index] for name, rows in inputs.items() if rows[index] is not None}, spec)
        for index, spec in enumerate(specs)
    ]


def _check_rows(name: str, rows: object, count: int) -> None:
    if not isinstance(rows, list) or len(rows) != count or not 0 < count <= MOST_PROMPTS:
        message = f"{name} must be a list with one entry for each of 1 to {MOST_PROMPTS} prompts."
        raise refusal("invalid", name, message)


async def store_sample(
    prompts: Prompts, inputs: dict[str, object], given: object, limits: Limits, layers: list[int]
) -> dict[str, object]:
    """One row of the reply to /generate."""
    try:
        spec = parse_spec(given)
        _check_prompt(inputs, limits, prompts.tokenizer)
        receipt, reply = await prompts.run(inputs, {"to": "sink", "spec": given})
    except CompatError as error:
        receipt, reply = Answer({"error": str(error)}, {})
    if "error" in receipt:
        name = given.get("sample_id") if isinstance(given, dict) else None
        result = {"sample_id": name if isinstance(name, str) else None, **receipt}
    else:
        names = {"sample_id": spec.sample_id, "store_id": spec.store_id, "gen": spec.gen}
        result = {**names, "aux_layer_ids": layers, **receipt}
    return {**reply, "meta_info": {**reply.get("meta_info", {}), FIELD: result}}


class Row(NamedTuple):
    ids: Any
    images: Any


def split_capture(body: Any) -> list[Row]:
    if not isinstance(body, dict) or body.keys() - {"images"} != {"input_ids"}:
        raise refusal("invalid", "input_ids", "Send an object with input_ids. images is optional.")
    ids = body["input_ids"]
    _check_rows("input_ids", ids, len(ids) if isinstance(ids, list) else 0)
    images = body.get("images", [None] * len(ids))
    _check_rows("images", images, len(ids))
    return list(map(Row, ids, images))


async def stream_states(prompts: Prompts, rows: list[Row], limits: Limits) -> AsyncIterator[bytes]:
    """The reply to /capture: each row's frame, as soon as that row is done."""

    async def capture(row: int) -> tuple[int, Receipt]:
        ids, images = rows[row]
        try:
            _check_row(ids, images, limits)
        except CompatError as error:
            return row, {"error": str(error)}
        return row, (await prompts.run({"input_ids": ids}, {"to": "caller"}, images)).receipt

    lengths = [len(ids) if isinstance(ids, list) else 0 for ids, _ in rows]
    running: set[asyncio.Task[tuple[int, Receipt]]] = set()
    started = tokens = 0
    while running or started < len(rows):
        while started < len(rows):
            if tokens >= _TOKENS_IN_FLIGHT or len(running) >= _PROMPTS_IN_FLIGHT:
                break
            running.add(asyncio.create_task(capture(started)))
            tokens += lengths[started]
            started += 1
        done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        while done:
            row, receipt = done.pop().result()
            data = receipt.get("bytes", b"")
            yield frame_header(row, len(data), receipt.get("error"))
            yield data
            tokens -= lengths[row]


def _check_prompt(inputs: dict[str, Any], limits: Limits, tokenizer: Tokenizer | None) -> None:
    """Before SGLang gets it, since a bad prompt could end the scheduler and all other prompts."""
    with_images = bool(inputs.get("image_data"))
    if with_images and limits.vision is None:
        raise refusal("unsupported", "image_data", "Capture does not support images on this model.")
    if with_images and limits.vision is not None and limits.vision.problem:
        raise refusal("unsupported", "image_data", limits.vision.problem)
    if ("text" in inputs or with_images) and tokenizer is None:
        message = "This server has no tokenizer for text or image_data. Give input_ids."
        raise refusal("unsupported", "text", message)
    has_exactly_one = ("text" in inputs) != ("input_ids" in inputs)
    if not has_exactly_one or not isinstance(inputs.get("text", ""), str):
        raise refusal("invalid", "input_ids", "Give either input_ids or text for each prompt.")
    ids = inputs.get("input_ids")
    if tokenizer is not None and "text" in inputs:
        ids = _tokens_of(inputs["text"], tokenizer)
    _check_ids(ids, limits, with_images)


def _check_row(ids: Any, images: object, limits: Limits) -> None:
    """For /capture, whose images have already been through the model's processor."""
    _check_ids(ids, limits, with_images=images is not None)
    if images is not None:
        decode_images(images, ids, limits)


def _tokens_of(text: str, tokenizer: Tokenizer) -> list[int]:
    try:
        return tokenizer.encode(text)
    except (TypeError, ValueError):  # such as half of a surrogate pair
        raise refusal("invalid", "text", "The tokenizer cannot read this text.") from None


def _check_ids(ids: Any, limits: Limits, with_images: bool) -> None:
    is_list_of_ints = isinstance(ids, list) and set(map(type, ids)) == {int}
    if not is_list_of_ints or max(map(abs, ids)) >= 2**63:
        message = (
            "A prompt must be a list of token ids, and not empty. For several prompts, "
            "make spec_capture a list too."
        )
        raise refusal("invalid", "input_ids", message)
    sequences_of(torch.tensor([ids]), None, limits, with_images=with_images)
