"""The caller's side of a capture server. It needs the `capture` extra, and no SGLang."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._base.errors import RequestRefusedError, ServerError
from .._client import waiting
from .._client.connection import Connection
from .._client.requests import Request
from .._model import inputs
from .._model.results import Capture
from .sample import bytes_of
from .sinks.folder import FolderSink, path_of
from .spares import Spares
from .spec import FIELD, MOST_PROMPTS, Description
from .store_rows import BYTES_PER_TOKEN, StoreRow
from .stored import Stored, StoreError
from .wire import (
    CAPTURE_ROUTE,
    IDENTITY_HEADER,
    LARGEST_BODY,
    STORE_ROUTES,
    Frames,
    encode_images,
    identity_of,
    limits_in,
)

_ONE_REQUEST = (LARGEST_BODY // 2, MOST_PROMPTS)
_ERRORS_SHOWN = 5


class CaptureClient:
    def __init__(self, connection: Connection, description: Description) -> None:
        self._connection = connection
        self._description = description
        self._limits = limits_in(description)
        self._spares = Spares()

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
            name: self._spares.empty((*input_ids.shape, width), dtype)
            for name, width in widths.items()
        }
        if attention_mask is not None:
            for states in padded.values():
                states[attention_mask.cpu() == 0] = 0

        def size_of(sequence: inputs.Sequence) -> int:
            return BYTES_PER_TOKEN * len(sequence.ids) + len(encoded_images.get(sequence.row, ""))

        for part in inputs.in_parts(sequences, size_of, *_ONE_REQUEST):
            self._fill(padded, part, encoded_images)
        return Capture(padded["aux"], padded["last_hidden"], None)

    def store(
        self, rows: list[StoreRow], sampling: dict[str, Any], folder: str | os.PathLike[str] | None
    ) -> list[Stored]:
        sink = None if folder is None else FolderSink(os.fspath(folder))
        route = STORE_ROUTES["caller" if sink else "sink"]
        results = [_without_sending(row, sink) for row in rows]
        to_send = [row for row, result in zip(rows, results, strict=True) if result is None]
        sent = {result.name: result for result in self._send(route, to_send, sampling, sink)}
        stored = [r or sent[row.spec["sample_id"]] for row, r in zip(rows, results, strict=True)]
        if failures := [f"{row.name}: {row.error}" for row in stored if row.error is not None]:
            text = f"{len(failures)} of {len(rows)} samples were not stored; the others were."
            text += "".join(f"\n  {line}" for line in failures[:_ERRORS_SHOWN])
            error = StoreError(text, route=route, status=200, message="\n".join(failures))
            error.results = stored
            raise error
        return stored

    def _send(
        self, route: str, rows: list[StoreRow], sampling: dict[str, Any], folder: FolderSink | None
    ) -> Iterator[Stored]:
        sequences = [inputs.Sequence(index, 0, row.ids) for index, row in enumerate(rows)]
        for part in inputs.in_parts(sequences, lambda s: rows[s.row].size, *_ONE_REQUEST):
            sent = [rows[sequence.row] for sequence in part]
            payload = {
                "input_ids": [row.ids for row in sent],
                FIELD: [row.spec for row in sent],
                "sampling_params": sampling,
            }
            with self._frames(route, payload) as frames:
                for _ in sent:
                    header = frames.header()
                    spec = sent[header["row"]].spec
                    if folder and header["size"]:
                        header |= _written(folder, spec, frames.pieces(header["size"]))
                    yield _stored(spec, header)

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
        with self._frames(CAPTURE_ROUTE, payload) as frames:
            for _ in sequences:
                header = frames.header()
                sequence, error = sequences[header["row"]], header["error"]
                if error is not None:
                    text = f"Row {sequence.row} was not captured: {error}"
                    raise RequestRefusedError(text, route=CAPTURE_ROUTE, status=200, message=error)
                frames.read_tensors(
                    {name: bytes_of(states[sequence.place]) for name, states in padded.items()}
                )

    @contextmanager
    def _frames(self, route: str, payload: object) -> Iterator[Frames]:
        request = Request("POST", route, payload, as_admin=False)
        with waiting.entered(self._connection.open(request)) as response:
            if response.head.headers.get(IDENTITY_HEADER) != identity_of(self._description):
                text = (
                    f"The server at {self._connection.url} was restarted with another model or "
                    "other layers. Connect again."
                )
                raise ServerError(text, route=route, status=response.head.status)
            # On the transport's own loop, since a change of threads for each piece is slow.
            run = self._connection.transport.run
            yield Frames(lambda place: waiting.run(run(response.read_into(place))))


def _without_sending(row: StoreRow, folder: FolderSink | None) -> Stored | None:
    name, may_skip = row.spec["sample_id"], row.spec["skip_existing"]
    if folder and may_skip and os.path.exists(path_of(folder.folder, name, row.spec["store_id"])):
        return Stored(name, "skipped", 0, None, {})
    return None if row.error is None else Stored(name, "invalid", 0, row.error, {})


def _written(
    folder: FolderSink, spec: dict[str, Any], pieces: Iterator[bytearray]
) -> dict[str, Any]:
    """A fault of the disk fails this sample only. One of the connection raises."""
    lost: list[Exception] = []

    def watched() -> Iterator[bytearray]:
        try:
            for piece in pieces:  # noqa: UP028  # `yield from` would close `pieces` with it
                yield piece
        except Exception as error:
            lost.append(error)
            raise

    try:
        path = path_of(folder.folder, spec["sample_id"], spec["store_id"])
        folder.write_file(path, watched(), spec["replace"])
    except OSError as error:
        if lost:
            raise
        for _ in pieces:
            pass
        if isinstance(error, FileExistsError) and spec["skip_existing"]:
            return {"status": "skipped"}
        return {"status": "failed", "error": f"Not stored: {type(error).__name__}: {error}"}
    return {}


def _stored(spec: dict[str, Any], header: dict[str, Any]) -> Stored:
    status = header.get("status", "stored")
    tokens = header["features"]["input_ids"]["shape"][1] if status == "stored" else 0
    meta_info = header["meta_info"] if spec["generate"] else {}
    return Stored(spec["sample_id"], status, tokens, header["error"], meta_info)
