"""The two ways to ask for states: as named samples, also in /generate, or plainly in /capture."""

from __future__ import annotations

import asyncio
import os
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from .._base.errors import CompatError, refusal
from .._model.inputs import sequences_of
from . import completion
from .prompts import Answer, Prompts
from .service import Service
from .sinks import SinkChoice
from .sinks.folder import path_of
from .spec import FIELD, MOST_PROMPTS, NO_SINK, Spec, parse_spec
from .wire import decode_images
from .writer import failed, invalid

INPUTS = ("input_ids", "text", "image_data")


class NamedRow(NamedTuple):
    inputs: dict[str, Any]
    spec: object
    sampling: dict[str, Any]  # only for a spec that generates


class PlainRow(NamedTuple):
    ids: Any
    images: Any  # they have already been through the model's processor


Row = NamedRow | PlainRow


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


def split_capture(body: Any) -> list[PlainRow]:
    if not isinstance(body, dict) or body.keys() - {"images"} != {"input_ids"}:
        raise refusal("invalid", "input_ids", "Send an object with input_ids. images is optional.")
    ids = body["input_ids"]
    _check_rows("input_ids", ids, len(ids) if isinstance(ids, list) else 0)
    images = body.get("images", [None] * len(ids))
    _check_rows("images", images, len(ids))
    return list(map(PlainRow, ids, images))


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


async def answer_to(row: Row, prompts: Prompts, held: ExitStack) -> Answer:
    try:
        if isinstance(row, NamedRow):
            return await _sample_of(row, prompts, held)
        # Unlike a sample, it is never truncated.
        _check_ids(row.ids, prompts.service, with_images=row.images is not None)
        if row.images is not None:
            decode_images(row.images, row.ids, prompts.service.limits)
        receipt, _, parts = await prompts.capture(held, {"input_ids": row.ids}, images=row.images)
        return Answer(receipt, {}, parts)
    except CompatError as error:
        return Answer(invalid(error), {})


async def _sample_of(row: NamedRow, prompts: Prompts, held: ExitStack) -> Answer:
    """The reply is that of the answer's generation, if there is one."""
    spec, service = parse_spec(row.spec), prompts.service
    if prompts.to == "sink":
        if service.sink is None:
            return Answer(failed(NO_SINK), {})
        if spec.skip_existing and await _is_stored(spec, service.sink):
            return Answer({"status": "skipped"}, {})
    ids = _ids_of(row.inputs, service)
    if row.inputs.get("image_data"):
        if spec.generate:
            raise refusal("unsupported", "generate", "generate does not work with image_data.")
        _check_ids(ids, service, with_images=True)
        return await prompts.capture(held, row.inputs, spec)
    if service.truncates and isinstance(ids, list) and len(ids) > service.longest_prompt:
        ids, spec = completion.cut(ids, spec, service.longest_prompt)
    _check_ids(ids, service, with_images=False)
    if not spec.generate:
        return await prompts.capture(held, {"input_ids": ids}, spec)
    ids, spec, generated = await completion.with_answer(prompts, ids, spec, row.sampling)
    if "error" in generated:
        return Answer(failed(generated["error"]), {})
    return (await prompts.capture(held, {"input_ids": ids}, spec))._replace(reply=generated)


async def _is_stored(spec: Spec, sink: SinkChoice) -> bool:
    """Other sinks than a folder say so only when they are given the sample."""
    path = path_of(sink.where, spec.sample_id, spec.store_id)
    return sink.kind == "folder" and await asyncio.to_thread(os.path.exists, path)  # it may hang


async def reply_to(row: NamedRow, prompts: Prompts, layers: list[int]) -> dict[str, object]:
    """One row of the reply to /generate, as SpecForge reads it."""
    with ExitStack() as held:
        answer = await answer_to(row, prompts, held)
    given = row.spec if isinstance(row.spec, dict) else {}
    name = given.get("sample_id")
    result = {"sample_id": name if isinstance(name, str) else None, **answer.receipt}
    if "error" not in answer.receipt:
        result |= {"store_id": given.get("store_id"), "gen": given.get("gen", 1)}
        result["aux_layer_ids"] = layers
    return {**answer.reply, "meta_info": {**answer.reply.get("meta_info", {}), FIELD: result}}


def _ids_of(inputs: dict[str, Any], service: Service) -> Any:
    vision, tokenizer = service.limits.vision, service.manager.tokenizer
    with_images = bool(inputs.get("image_data"))
    if with_images and vision is None:
        raise refusal("unsupported", "image_data", "Capture does not support images on this model.")
    if with_images and vision is not None and vision.problem:
        raise refusal("unsupported", "image_data", vision.problem)
    if ("text" in inputs or with_images) and tokenizer is None:
        message = "This server has no tokenizer for text or image_data. Give input_ids."
        raise refusal("unsupported", "text", message)
    has_exactly_one = ("text" in inputs) != ("input_ids" in inputs)
    if not has_exactly_one or not isinstance(inputs.get("text", ""), str):
        raise refusal("invalid", "input_ids", "Give either input_ids or text for each prompt.")
    if tokenizer is None or "text" not in inputs:
        return inputs["input_ids"]
    try:
        return tokenizer.encode(inputs["text"])
    except (TypeError, ValueError):  # such as half of a surrogate pair
        raise refusal("invalid", "text", "The tokenizer cannot read this text.") from None


def _check_ids(ids: Any, service: Service, *, with_images: bool) -> None:
    """Before SGLang gets them, since a bad prompt could end the scheduler and all others."""
    is_list_of_ints = isinstance(ids, list) and set(map(type, ids)) == {int}
    if not is_list_of_ints or max(map(abs, ids)) >= 2**63:
        message = (
            "A prompt must be a list of token ids, and not empty. For several prompts, "
            "make spec_capture a list too."
        )
        raise refusal("invalid", "input_ids", message)
    try:
        sequences_of(torch.tensor([ids]), None, service.limits, with_images=with_images)
    except CompatError as error:  # it was not row 0 for the caller
        raise CompatError(str(error).replace("Row 0", "The row", 1)) from None
    if len(ids) > (longest := service.longest_prompt):
        message = (
            f"The prompt has {len(ids)} tokens, and this server takes {longest}. Shorten it, or "
            "start the server with a larger context_length or max_total_tokens."
        )
        raise refusal("invalid", "input_ids", message)
