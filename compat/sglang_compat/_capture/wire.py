"""What passes between the HTTP process, a scheduler and `CaptureServer.capture`.

A request's `custom_params` hold its destination, which says where its states must go. The reply's
`customized_info` holds a receipt: the result of that delivery, or its error.
"""

from __future__ import annotations

import base64
import json
import struct
import zlib
from collections.abc import Callable
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from .._base.errors import refusal
from .._model.inputs import IgnoredWindow, Image, Limits, Sequence, Vision, images_of
from .spec import Description

DESTINATION = "capture_destination"
SALT = "capture_salt"
IMAGES = "capture_images"
RECEIPT = "capture_receipt"
LARGEST_BODY = 128 << 20
CAPTURE_ROUTE = "/capture"
IDENTITY_HEADER = "x-capture-identity"
_LENGTH = struct.Struct("<I")


def probe_ids(vocabulary: int) -> list[int]:
    """The prompt of the test at start-up."""
    return [(100 + 37 * step) % vocabulary for step in range(4)]


def identity_of(description: Description) -> str:
    """Lets a client notice that another server now has the address."""
    values = [
        description["model"],
        description["layers"],
        description["hidden_size"],
        description["dtype"],
    ]
    return str(zlib.crc32(json.dumps(values).encode()))


def frame_header(row: int, size: int, error: str | None) -> bytes:
    """In a reply of /capture, each row is this header and then `size` bytes of safetensors."""
    header = json.dumps({"row": row, "size": size, "error": error}).encode()
    return _LENGTH.pack(len(header)) + header


def read_frame(read: Callable[[int], bytes]) -> tuple[dict[str, Any], bytes]:
    def exactly(size: int) -> bytes:
        data = read(size)
        if len(data) != size:
            raise ConnectionResetError("the reply was cut short")
        return data

    (length,) = _LENGTH.unpack(exactly(_LENGTH.size))
    header = json.loads(exactly(length))
    return header, exactly(header["size"])


def limits_in(description: Description) -> Limits:
    """Keys that a newer server adds are left out."""
    given = description["limits"]
    limits = Limits(**{name: given[name] for name in Limits._fields if name in given})
    # In JSON, these named tuples have become lists.
    window = IgnoredWindow(*limits.window) if limits.window else None
    vision = Vision(*limits.vision) if limits.vision else None
    return limits._replace(window=window, vision=vision)


def encode_images(images: list[Image]) -> str:
    """One prompt's images as text, which reaches every rank's scheduler."""
    tensors = {
        "pixel_values": torch.cat([image.pixels for image in images]),
        "image_grid_thw": torch.tensor([image.grid for image in images], device="cpu"),
    }
    return base64.b64encode(save(tensors)).decode()


def decode_images(text: Any, ids: list[int], limits: Limits) -> list[Image]:
    """Checked against the prompt's image tokens."""
    try:
        tensors = load(base64.b64decode(text, validate=True))
        pixels, grids = tensors["pixel_values"], tensors["image_grid_thw"]
    except (SafetensorError, ValueError, TypeError, KeyError):
        message = "images must be safetensors in base64, with pixel_values and image_grid_thw."
        raise refusal("invalid", "images", message) from None
    return images_of([Sequence(0, 0, ids)], pixels, grids, limits.vision).get(0, [])
