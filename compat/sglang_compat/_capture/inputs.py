"""Checks one prompt before SGLang gets it. A bad one could end the scheduler, and all others."""

from __future__ import annotations

from typing import Any

import torch

from .._base.errors import refusal
from .._model.inputs import Limits, sequences_of
from . import pixels

INPUTS = ("input_ids", "text", "image_data")


def check_prompt(inputs: dict[str, Any], limits: Limits, tokenizer: Any = None) -> None:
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
    ids = _tokens_of(inputs["text"], tokenizer) if "text" in inputs else inputs["input_ids"]
    _check_ids(ids, limits, with_images)


def check_row(ids: Any, images: Any, limits: Limits) -> None:
    """For /capture, whose images have already been through the model's processor."""
    _check_ids(ids, limits, with_images=images is not None)
    if images is not None:
        pixels.decoded(images, ids, limits)


def _tokens_of(text: str, tokenizer: Any) -> Any:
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
