"""The two ways to ask for states: as named samples, also in /generate, or plainly in /capture."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import torch

from .._base.errors import CompatError, refusal
from .._model.inputs import Limits, sequences_of
from . import completion
from .prompts import Answer, Prompts, Reply
from .protocols import Tokenizer
from .sinks.folder import path_of
from .spec import FIELD, MOST_PROMPTS, NO_SINK, Spec, parse_spec
from .wire import decode_images
from .writer import failed, invalid

INPUTS = ("input_ids", "text", "image_data")


class NamedRow(NamedTuple):
    inputs: dict[str, Any]
    spec: object
    sampling: dict[str, Any]  # only for a spec that generates


def split_generate(body: object) -> list[NamedRow]:
    """Raises only for a fault of the whole request."""
    if not isinstance(body, dict) or FIELD not in body:
        raise refusal("invalid", FIELD, f"Send an object with {FIELD} and input_ids.")
    given = {name: value for name, value in body.items() if value not in (None, False)}
    # The server sets its own extra_key.
    if unsupported := given.keys() - {FIELD, *INPUTS, "sampling_params", "extra_key"}:
        name = min(unsupported)
        message = f"{name[:50]} cannot be used with {FIELD}. Give only {', '.join(INPUTS)}."
        raise refusal("unsupported", name, message)
    specs, sampling = body[FIELD], given.get("sampling_params", {})
    inputs = {name: given[name] for name in INPUTS if name in given}
    if not isinstance(specs, list):
        specs, inputs = [specs], {name: [value] for name, value in inputs.items()}
    samplings = sampling if isinstance(sampling, list) else [sampling] * len(specs)
    for name, values in {FIELD: specs, **inputs, "sampling_params": samplings}.items():
        _check_rows(name, values, len(specs))
    for spec, params in zip(specs, samplings, strict=True):
        _check_sampling(params, spec.get("generate") if isinstance(spec, dict) else None)
    return [
        NamedRow({name: rows[row] for name, rows in inputs.items() if rows[row] is not None}, *rest)
        for row, rest in enumerate(zip(specs, samplings, strict=True))
    ]


def _check_sampling(params: object, generate: object) -> None:
    allowed = (generate,) if generate else (0, 1)
    if not isinstance(params, dict) or params.get("max_new_tokens", allowed[0]) not in allowed:
        message = "To store an answer, give its length as generate, and not as max_new_tokens."
        raise refusal("unsupported", "sampling_params", message)
    if generate and params.get("n", 1) != 1:
        message = "A sample holds one answer. Remove n, and send the prompt under several names."
        raise refusal("unsupported", "sampling_params", message)


def _check_rows(name: str, rows: object, count: int) -> None:
    if not isinstance(rows, list) or len(rows) != count or not 0 < count <= MOST_PROMPTS:
        message = f"{name} must be a list with one entry for each of 1 to {MOST_PROMPTS} prompts."
        raise refusal("invalid", name, message)


@asynccontextmanager
async def sample_of(prompts: Prompts, row: NamedRow, limits: Limits) -> AsyncIterator[Answer]:
    """The reply is that of the answer's generation, if there is one."""
    try:
        spec = parse_spec(row.spec)
        if prompts.to == "sink" and prompts.service.sink is None:
            ready: Answer | _Ready = Answer(failed(NO_SINK), {})
        elif spec.skip_existing and await _is_stored(prompts, spec):
            ready = Answer({"status": "skipped"}, {})
        else:
            ready = await _prepared(prompts, row, spec, limits)
    except CompatError as error:
        ready = Answer(invalid(error), {})
    if isinstance(ready, Answer):
        yield ready
        return
    async with prompts.captured(ready.inputs, ready.spec) as (receipt, reply):
        yield Answer(receipt, ready.generated or reply)


class _Ready(NamedTuple):
    inputs: dict[str, Any]
    spec: Spec
    generated: Reply


async def _prepared(prompts: Prompts, row: NamedRow, spec: Spec, limits: Limits) -> _Ready | Answer:
    ids = _ids_of(row.inputs, limits, prompts.service.manager.tokenizer)
    longest = longest_prompt(prompts, limits)
    if row.inputs.get("image_data"):
        if spec.generate:
            raise refusal("unsupported", "generate", "generate does not work with image_data.")
        _check_ids(ids, limits, longest, with_images=True)
        return _Ready(row.inputs, spec, {})
    text, generated = completion.Text(ids, spec), Reply()
    if prompts.service.truncates and isinstance(ids, list):
        text = completion.cut(text, longest)
    _check_ids(text.ids, limits, longest, with_images=False)
    if spec.generate:
        text, generated = await completion.with_answer(prompts, text, row.sampling, longest)
        if "error" in generated:
            return Answer(failed(generated["error"]), {})
    return _Ready({"input_ids": text.ids}, text.spec, generated)


async def _is_stored(prompts: Prompts, spec: Spec) -> bool:
    """Other sinks say so only when they are given the sample."""
    sink = prompts.service.sink
    if prompts.to != "sink" or sink is None or sink.kind != "folder":
        return False
    path = path_of(sink.where, spec.sample_id, spec.store_id)
    return await asyncio.to_thread(os.path.exists, path)  # a disk may hang


def longest_prompt(prompts: Prompts, limits: Limits) -> int:
    window = [limits.window.size] if limits.window else []
    return min(prompts.service.longest_prompt, limits.tokens, *window)


def reply_row(row: NamedRow, answer: Answer, layers: list[int]) -> dict[str, object]:
    """One row of the reply to /generate, as SpecForge reads it."""
    receipt = {name: value for name, value in answer.receipt.items() if name != "parts"}
    given = row.spec if isinstance(row.spec, dict) else {}
    name = given.get("sample_id")
    result = {"sample_id": name if isinstance(name, str) else None, **receipt}
    if "error" not in receipt:
        result |= {"store_id": given.get("store_id"), "gen": given.get("gen", 1)}
        result["aux_layer_ids"] = layers
    return {**answer.reply, "meta_info": {**answer.reply.get("meta_info", {}), FIELD: result}}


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


@asynccontextmanager
async def states_of(prompts: Prompts, row: Row, limits: Limits) -> AsyncIterator[Answer]:
    """Its images have already been through the model's processor. It is never truncated."""
    ids, images = row
    try:
        _check_ids(ids, limits, longest_prompt(prompts, limits), with_images=images is not None)
        if images is not None:
            decode_images(images, ids, limits)
    except CompatError as error:
        yield Answer(invalid(error), {})
        return
    async with prompts.captured({"input_ids": ids}, images=images) as (receipt, _):
        yield Answer(receipt, {})


def _ids_of(inputs: dict[str, Any], limits: Limits, tokenizer: Tokenizer | None) -> Any:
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
    if tokenizer is not None and "text" in inputs:
        return _tokens_of(inputs["text"], tokenizer)
    return inputs["input_ids"]


def _tokens_of(text: str, tokenizer: Tokenizer) -> list[int]:
    try:
        return tokenizer.encode(text)
    except (TypeError, ValueError):  # such as half of a surrogate pair
        raise refusal("invalid", "text", "The tokenizer cannot read this text.") from None


def _check_ids(ids: Any, limits: Limits, longest: int, *, with_images: bool) -> None:
    """Before SGLang gets them, since a bad prompt could end the scheduler and all others."""
    is_list_of_ints = isinstance(ids, list) and set(map(type, ids)) == {int}
    if not is_list_of_ints or max(map(abs, ids)) >= 2**63:
        message = (
            "A prompt must be a list of token ids, and not empty. For several prompts, "
            "make spec_capture a list too."
        )
        raise refusal("invalid", "input_ids", message)
    try:
        sequences_of(torch.tensor([ids]), None, limits, with_images=with_images)
    except CompatError as error:  # it was not row 0 for the caller
        raise CompatError(str(error).replace("Row 0", "The row", 1)) from None
    if len(ids) > longest:
        message = (
            f"The prompt has {len(ids)} tokens, and this server takes {longest}. Shorten it, or "
            "start the server with a larger context_length or max_total_tokens."
        )
        raise refusal("invalid", "input_ids", message)
