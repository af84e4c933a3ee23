"""What passes between the HTTP process, a scheduler and `Server.capture`.

A request's `custom_params` hold its destination, which says where its states must go. The reply's
`customized_info` holds a receipt: the result of that delivery, or its error.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Callable
from typing import Any

DESTINATION = "capture_destination"
SALT = "capture_salt"
IMAGES = "capture_images"
RECEIPT = "capture_receipt"
LARGEST_BODY = 128 << 20
INFO_ROUTE = "/capture_info"
CAPTURE_ROUTE = "/capture"
IDENTITY_HEADER = "x-capture-identity"
WIRE_VERSION = 1
_LENGTH = struct.Struct("<I")


def probe_ids(vocabulary: int) -> list[int]:
    """The prompt of the test at start-up."""
    return [(100 + 37 * step) % vocabulary for step in range(4)]


def identity_of(description: dict[str, Any]) -> str:
    """Lets a client notice that another server now has the address."""
    values = [description[name] for name in ("model", "layers", "hidden_size", "dtype")]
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
