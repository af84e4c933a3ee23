"""The caller's side of a capture server. It needs torch and safetensors, and no SGLang."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from safetensors.torch import load

from ..._errors import refusal, server_error
from ..._target import inputs
from ..._target.capture import allocate
from ..._target.images import images_of
from ..._target.target import Capture
from ..connection import Connection
from . import pixels
from .description import limits_in
from .messages import CAPTURE_ROUTE, IDENTITY_HEADER, LARGEST_BODY, identity_of, read_frame
from .protocol import FIELD, MOST_PROMPTS, parse_spec

_CPU = torch.device("cpu")
_ERRORS_SHOWN = 5
_BYTES_PER_TOKEN = 7  # as JSON


def capture(
    connection: Connection,
    description: dict[str, Any],
    input_ids: Any,
    attention_mask: Any,
    pixel_values: Any,
    image_grid_thw: Any,
) -> Capture:
    limits = limits_in(description)
    with_images = pixel_values is not None or image_grid_thw is not None
    sequences = inputs.sequences_of(input_ids, attention_mask, limits, with_images=with_images)
    images = (
        images_of(sequences, pixel_values, image_grid_thw, limits.vision) if with_images else {}
    )
    hidden, dtype = description["hidden_size"], getattr(torch, description["dtype"])
    widths = {"aux": len(description["layers"]) * hidden, "last_hidden": hidden}
    padded = {
        name: allocate(sequences, (*input_ids.shape, width), dtype, _CPU)
        for name, width in widths.items()
    }
    texts = {row: pixels.encoded(in_row) for row, in_row in images.items()}
    for part in _parts(sequences, texts):
        _fill(padded, part, texts, connection, description)
    return Capture(padded["aux"], padded["last_hidden"], None)


def _parts(
    sequences: list[inputs.Sequence], images: dict[int, str]
) -> Iterator[list[inputs.Sequence]]:
    """As many as one request may hold."""
    part: list[inputs.Sequence] = []
    used = 0
    for sequence in sequences:
        size = _BYTES_PER_TOKEN * len(sequence.ids) + len(images.get(sequence.row, ""))
        if part and (len(part) == MOST_PROMPTS or used + size > LARGEST_BODY // 2):
            yield part
            part, used = [], 0
        part.append(sequence)
        used += size
    if part:
        yield part


def _fill(
    padded: dict[str, torch.Tensor],
    sequences: list[inputs.Sequence],
    images: dict[int, str],
    connection: Connection,
    description: dict[str, Any],
) -> None:
    payload = {
        "input_ids": [sequence.ids for sequence in sequences],
        "images": [images.get(sequence.row) for sequence in sequences],
    }
    with connection.open("POST", CAPTURE_ROUTE, payload) as response:
        if response.getheader(IDENTITY_HEADER) != identity_of(description):
            text = (
                f"The server at {connection.url} was restarted with another model or other layers. "
                "Connect again."
            )
            raise server_error(text, route=CAPTURE_ROUTE, status=response.status)
        for _ in sequences:
            header, data = read_frame(response.read)
            row, start, ids = sequences[header["row"]]
            if header["error"] is not None:
                text = f"Row {row} was not captured: {header['error']}"
                raise server_error(text, route=CAPTURE_ROUTE, status=200, message=header["error"])
            for name, states in load(data).items():
                padded[name][row, start : start + len(ids)] = states.view(len(ids), -1)


def store(
    connection: Connection,
    description: dict[str, Any],
    names: Sequence[str],
    input_ids: Any,
    attention_mask: Any,
    shared: dict[str, Any],
) -> None:
    """`shared` goes into the spec of every sample."""
    sequences = inputs.sequences_of(input_ids, attention_mask, limits_in(description))
    has_a_name_each = not isinstance(names, str) and len(set(names)) == len(names) == len(input_ids)
    if not has_a_name_each or len(sequences) != len(names):
        message = "Give a name of its own for each row, and no row that is all padding."
        raise refusal("invalid", "names", message)
    specs = [
        {
            **shared,
            "sample_id": name,
            "passthrough": [{"name": "input_ids", "data": ids, "shape": [1, len(ids)]}],
        }
        for name, (_, _, ids) in zip(names, sequences, strict=True)
    ]
    for spec in specs:
        parse_spec(spec)
    failed = []
    for part in _parts(sequences, {}):
        payload = {"input_ids": [ids for _, _, ids in part], FIELD: [specs[s.row] for s in part]}
        results = (row["meta_info"][FIELD] for row in connection.call("POST", "/generate", payload))
        failed += [f"{r['sample_id']}: {r['error']}" for r in results if "error" in r]
    if failed:
        lines = "".join(f"\n  {line}" for line in failed[:_ERRORS_SHOWN])
        text = f"{len(failed)} of {len(specs)} samples were not stored; the others were.{lines}"
        raise server_error(text, route="/generate", status=200, message="\n".join(failed))
