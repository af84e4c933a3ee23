"""One prompt's images as text, for the way from `Server.capture` to every rank's scheduler."""

from __future__ import annotations

import base64
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from .._base.errors import refusal
from .._model.inputs import Image, Limits, Sequence, images_of


def encoded(images: list[Image]) -> str:
    tensors = {
        "pixel_values": torch.cat([image.pixels for image in images]),
        "image_grid_thw": torch.tensor([image.grid for image in images], device="cpu"),
    }
    return base64.b64encode(save(tensors)).decode()


def decoded(text: Any, ids: list[int], limits: Limits) -> list[Image]:
    """Checked against the prompt's image tokens."""
    try:
        tensors = load(base64.b64decode(text, validate=True))
        pixels, grids = tensors["pixel_values"], tensors["image_grid_thw"]
    except (SafetensorError, ValueError, TypeError, KeyError):
        message = "images must be safetensors in base64, with pixel_values and image_grid_thw."
        raise refusal("invalid", "images", message) from None
    return images_of([Sequence(0, 0, ids)], pixels, grids, limits.vision).get(0, [])
