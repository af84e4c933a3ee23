"""The caller's side of a capture server. It needs torch and safetensors, and no SGLang."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from safetensors.torch import load

from .._base.errors import (
    RequestRefusedError,
    ServerError,
    refusal,
)
from .._client import waiting
from .._client.connection import Connection
from .._client.requests import Request
from .._model import inputs
from .._model.results import Capture, allocate
from .spec import FIELD, MOST_PROMPTS, Description, parse_spec
from .wire import (
    CAPTURE_ROUTE,
    IDENTITY_HEADER,
    LARGEST_BODY,
    encode_images,
    identity_of,
    limits_in,
    read_frame,
)

_CPU = torch.device("cpu")
_ERRORS_SHOWN = 5
_BYTES_PER_TOKEN = 7  # as JSON


class CaptureClient:
    def __init__(self, connection: Connection, description: Description) -> None:
        self._connection = connection
        self._description = description
        self._limits = limits_in(description)

    def capture(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None,
        pixel_values: torch.Tensor | None,
        image_grid_thw: torch.Tensor | None,
    ) -> Capture:
        sequences, images = inputs.batch_of(
            input_ids, attention_mask, pixel_values, image_grid_thw, self._limits
        )
        encoded_images = {row: encode_images(of_row) for row, of_row in images.items()}
        hidden = self._description["hidden_size"]
        dtype = getattr(torch, self._description["dtype"])
        widths = {"aux": len(self._description["layers"]) * hidden, "last_hidden": hidden}
        padded = {
            name: allocate(sequences, (*input_ids.shape, width), dtype, _CPU)
            for name, width in widths.items()
        }
        for part in _split_into_requests(sequences, encoded_images):
            self._fill(padded, part, encoded_images)
        return Capture(padded["aux"], padded["last_hidden"], None)

    def store(
        self,
        names: Sequence[str],
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None,
        store_id: str | None,
        replace: bool,
    ) -> None:
        sequences = inputs.sequences_of(input_ids, attention_mask, self._limits)
        are_unique = not isinstance(names, str) and len(set(names)) == len(names)
        if not are_unique or len(names) != len(input_ids) or len(sequences) != len(input_ids):
            message = "Give one unique name for each row. No row may be only padding."
            raise refusal("invalid", "names", message)
        specs = [
            {
                "store_id": store_id,
                "replace": replace,
                "sample_id": name,
                "passthrough": [{"name": "input_ids", "data": ids, "shape": [1, len(ids)]}],
            }
            for name, (_, _, ids) in zip(names, sequences, strict=True)
        ]
        for spec in specs:  # so that a bad name is refused before any sample is stored
            parse_spec(spec)
        failures = []
        for part in _split_into_requests(sequences, {}):
            payload = {
                "input_ids": [sequence.ids for sequence in part],
                FIELD: [specs[sequence.row] for sequence in part],
            }
            request = Request("POST", "/generate", payload, as_admin=False)
            for row in waiting.run(self._connection.call(request)):
                result = row["meta_info"][FIELD]
                if "error" in result:
                    failures.append(f"{result['sample_id']}: {result['error']}")
        if failures:
            text = f"{len(failures)} of {len(specs)} samples were not stored; the others were."
            text += "".join(f"\n  {line}" for line in failures[:_ERRORS_SHOWN])
            raise RequestRefusedError(
                text, route="/generate", status=200, message="\n".join(failures)
            )

    def _fill(
        self,
        padded: dict[str, torch.Tensor],
        sequences: list[inputs.Sequence],
        encoded_images: dict[int, str],
    ) -> None:
        """Sends one request, and copies each row's states into `padded` as they arrive."""
        payload = {
            "input_ids": [sequence.ids for sequence in sequences],
            "images": [encoded_images.get(sequence.row) for sequence in sequences],
        }
        request = Request("POST", CAPTURE_ROUTE, payload, as_admin=False)
        with waiting.entered(self._connection.open(request)) as response:
            if response.head.headers.get(IDENTITY_HEADER) != identity_of(self._description):
                text = (
                    f"The server at {self._connection.url} was restarted with another model or "
                    "other layers. Connect again."
                )
                raise ServerError(text, route=CAPTURE_ROUTE, status=response.head.status)
            for _ in sequences:
                header, data = read_frame(lambda size: waiting.run(response.read(size)))
                row, start, ids = sequences[header["row"]]
                error = header["error"]
                if error is not None:
                    text = f"Row {row} was not captured: {error}"
                    raise RequestRefusedError(text, route=CAPTURE_ROUTE, status=200, message=error)
                for name, states in load(data).items():
                    padded[name][row, start : start + len(ids)] = states.view(len(ids), -1)


def _split_into_requests(
    sequences: list[inputs.Sequence], encoded_images: dict[int, str]
) -> Iterator[list[inputs.Sequence]]:
    def bytes_of(sequence: inputs.Sequence) -> int:
        return _BYTES_PER_TOKEN * len(sequence.ids) + len(encoded_images.get(sequence.row, ""))

    return inputs.in_parts(sequences, bytes_of, LARGEST_BODY // 2, MOST_PROMPTS)
