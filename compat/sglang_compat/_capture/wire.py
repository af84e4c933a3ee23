"""What passes between the HTTP process, a scheduler and `CaptureServer.capture`.

A request's `custom_params` say where its states must go. Its receipt, the result of that delivery,
comes back through `channel`.
"""

from __future__ import annotations

import base64
import json
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from .._base.errors import refusal
from .._model.inputs import IgnoredWindow, Image, Limits, Sequence, Vision, images_of
from .spec import Description

IMAGES = "capture_images"
WEIGHT_VERSION = "capture_weight_version"
UPDATED = "The weights were updated in the middle of this prompt. Send it again."
LARGEST_BODY = 128 << 20
CAPTURE_ROUTE = "/capture"
STORE_ROUTES = {"sink": "/capture_to_sink", "caller": "/capture_samples"}
PIECE = 1 << 20  # small enough to stay in the CPU's cache between two copies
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


def frame_header(row: int, size: int, result: dict[str, Any]) -> bytes:
    """In a streamed reply, each row is this header and then `size` bytes of safetensors."""
    header = json.dumps({"row": row, "size": size, "error": None, **result}, default=str).encode()
    return _LENGTH.pack(len(header)) + header


class Frames:
    """The reader of a streamed reply."""

    def __init__(self, fill: Callable[[memoryview], None]) -> None:
        self._fill = fill

    def header(self) -> dict[str, Any]:
        (length,) = _LENGTH.unpack(self._exactly(_LENGTH.size))
        header: dict[str, Any] = json.loads(self._exactly(length))
        return header

    def pieces(self, size: int) -> Iterator[bytearray]:
        for start in range(0, size, PIECE):
            yield self._exactly(min(PIECE, size - start))

    def read_tensors(self, places: dict[str, memoryview]) -> None:
        """Each goes straight to its place."""
        entries = json.loads(self._exactly(int.from_bytes(self._exactly(8), "little")))
        for name in sorted(places, key=lambda name: entries[name]["data_offsets"]):
            start, end = entries[name]["data_offsets"]
            if end - start != len(places[name]):
                raise ConnectionResetError(f"the reply's {name} has another size than expected")
            self._fill(places[name])

    def _exactly(self, size: int) -> bytearray:
        data = bytearray(size)
        self._fill(memoryview(data))
        return data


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
